"""`tvm.testing`. Only its decorators and `main` need pytest."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from te.frontend.classic import devices
from te.frontend.classic.contrib import tools
from te.runtime import Device

__all__ = [
    "assert_allclose", "check_numerical_grads", "device_enabled", "enabled_targets",
    "exclude_targets", "fixture", "install_request_hook", "known_failing_targets", "main",
    "parameter", "parameters", "parametrize_targets", "skip_if_32bit", "skip_if_wheel_test", "slow",
]  # fmt: skip


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check, but the shapes must be equal too."""
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"The shape is {actual.shape}, expected {desired.shape}.")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Compares gradients, in a list or by name, with central differences of a scalar function."""
    named = isinstance(input_values, Mapping)
    inputs: dict[Any, Any] = dict(input_values if named else enumerate(input_values))

    def moved(key: Any, index: tuple[int, ...], step: float) -> float:
        values = inputs | {key: np.array(inputs[key])}
        values[key][index] += step
        return float(function(**values) if named else function(*values.values()))

    for key, given in grad_values.items() if named else enumerate(grad_values):
        shape = np.shape(inputs[key])
        if np.shape(given) != shape:
            raise AssertionError(f"The gradient {key} has shape {np.shape(given)}, not {shape}.")
        rises = [moved(key, x, delta) - moved(key, x, -delta) for x in np.ndindex(shape)]
        numerical = np.reshape(rises, shape) / (2 * delta)
        distance = np.linalg.norm(numerical - given)
        if not distance <= atol * np.sqrt(numerical.size) + rtol * np.linalg.norm(numerical):
            raise AssertionError(f"The gradient {key} is\n{given}\nbut numerically\n{numerical}")


# Tests also ask about their host and their device, and skip themselves on a no.
_SERVED_BY = {"cpu": "llvm", "stackvm": "llvm", "gpu": "cuda"}


def _wanted_targets() -> list[str]:
    listed = os.environ.get("TVM_TEST_TARGETS", "").strip() or "llvm;cuda"
    return [target.strip() for target in listed.split(";") if target.strip()]


def kind_of(target: Any) -> str:
    return str(target).split()[0]


def device_enabled(target: Any) -> bool:
    """Whether tests are to run on this kind of target, and can."""
    kinds, kind = set(map(kind_of, _wanted_targets())), kind_of(target)
    return bool(kinds & {kind, _SERVED_BY.get(kind)}) and devices.enabled(target)


def enabled_targets() -> list[tuple[str, Device]]:
    return [(x, devices.device(x)) for x in _wanted_targets() if devices.enabled(x)]


_FEATURES: dict[str, Callable[[], bool]] = {
    "gpu": lambda: device_enabled("cuda"),
    "tensorcore": lambda: device_enabled("cuda") and tools.have_tensorcore(),
    "x86": lambda: os.uname().machine == "x86_64",
    "cblas": lambda: True,
}


def _skipped_unless(condition: bool, reason: str) -> Callable[[Any], Any]:
    if condition or importlib.util.find_spec("pytest") is None:
        return lambda test: test
    import pytest

    return pytest.mark.skip(reason=reason)


def _requires_compute_version(major_version: int, minor_version: int = 0) -> Callable[[Any], Any]:
    found = tools.parse_compute_version(tools.get_target_compute_version())
    enough = device_enabled("cuda") and found >= (major_version, minor_version)
    return _skipped_unless(enough, f"needs compute capability {major_version}.{minor_version}")


def _requires_package(*packages: str) -> Callable[[Any], Any]:
    return _skipped_unless(all(map(importlib.util.find_spec, packages)), f"needs {packages}")


def decorator_named(name: str) -> Any:
    """`requires_<feature>`, which skips a test where that is absent, or `uses_<feature>`."""
    verb, _, feature = name.partition("_")
    special = {"cuda_compute_version": _requires_compute_version, "package": _requires_package}
    if verb not in ("requires", "uses") or feature in special:
        return special.get(feature)

    def decorator(test: Any = None, **options: Any) -> Any:
        present = _FEATURES.get(feature, lambda: device_enabled(feature))
        mark = _skipped_unless(verb == "uses" or present(), f"{feature} is absent")
        return mark if test is None else mark(test)

    def marks(**options: Any) -> list[Any]:
        """For `pytest.param`."""
        return [mark for mark in [decorator()] if hasattr(mark, "mark")]

    vars(decorator)["marks"] = marks
    return decorator


def skip_if_32bit(reason: Any = "") -> Any:
    """te runs only on 64 bits, so the test stays. The mark is also used without a reason."""
    return reason if callable(reason) else lambda test: test


skip_if_wheel_test = slow = skip_if_32bit  # these skip only in some jobs of TVM's own CI


def _noting(attribute: str) -> Callable[..., Any]:
    """A decorator that leaves its targets on a test, for the plugin to read."""

    def with_targets(*targets: Any) -> Any:
        if len(targets) == 1 and callable(targets[0]):
            return targets[0]

        def note(test: Any) -> Any:
            setattr(test, attribute, getattr(test, attribute, ()) + targets)
            return test

        return note

    return with_targets


parametrize_targets = _noting("classic_targets")
exclude_targets = _noting("classic_excluded")
known_failing_targets = _noting("classic_failing")


@dataclass(frozen=True, eq=False)
class Parameter:
    """A column of `rows`. Tests take it by the name of the variable that holds it."""

    rows: Sequence[Sequence[Any]]
    column: int
    ids: Sequence[str] | None


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Parameter]:
    """Parameters that vary together."""
    return [Parameter(value_sets, column, ids) for column in range(len(value_sets[0]))]


def parameter(*values: Any, ids: Any = None, by_dict: Mapping[str, Any] | None = None) -> Parameter:
    if by_dict is not None:
        values, ids = tuple(by_dict.values()), list(by_dict)
    return Parameter([(value,) for value in values], 0, ids)


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    import pytest

    return pytest.fixture if func is None else pytest.fixture(func)


def install_request_hook(depth: int) -> None:
    """Tutorials open with this. It acts only in TVM's own CI, where it mirrors downloads."""


def main() -> NoReturn:
    """Runs the tests of the calling file."""
    import pytest

    path = sys._getframe(1).f_code.co_filename
    sys.exit(pytest.main([path, "-p", "te.frontend.classic.pytest_plugin", *sys.argv[1:]]))
