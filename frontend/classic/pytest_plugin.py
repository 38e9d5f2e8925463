"""Runs classic tests: `pytest -p te.frontend.classic.pytest_plugin`. PYTEST_DONT_REWRITE"""

from typing import Any

import pytest

from te.errors import Error
from te.frontend.classic import devices, install, testing
from te.runtime import Device


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    install()  # this early, since a conftest.py may import tvm


@pytest.fixture
def dev(target: str) -> Device:
    return devices.device(target)


@pytest.fixture
def ctx(dev: Device) -> Device:
    return dev


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Skips the cases of absent targets, also where `pytest.mark.parametrize` lists them."""
    for item in items:
        target = getattr(getattr(item, "callspec", None), "params", {}).get("target")
        if _is_absent(target):
            item.add_marker(pytest.mark.skip(reason=f"{testing.kind_of(target)} is absent"))


def _is_absent(target: Any) -> bool:
    try:
        return target is not None and not devices.device(target).exist
    except Error:  # the parameter means something else, or the test is about a wrong target
        return False


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    names = set(metafunc.fixturenames)
    for mark in metafunc.definition.iter_markers("parametrize"):
        given = mark.args[0] if mark.args else mark.kwargs["argnames"]
        names -= set(given.replace(",", " ").split() if isinstance(given, str) else given)
    scope = vars(metafunc.module) | {x: getattr(metafunc.cls, x) for x in dir(metafunc.cls)}
    groups: dict[int, dict[str, testing.Parameter]] = {}
    for name, value in scope.items():
        if name in names and isinstance(value, testing.Parameter):
            groups.setdefault(id(value.rows), {})[name] = value
            names.remove(name)
    for group in groups.values():
        first = next(iter(group.values()))
        rows = [tuple(row[x.column] for x in group.values()) for row in first.rows]
        metafunc.parametrize(list(group), rows, ids=first.ids)
    if "target" in names:
        metafunc.parametrize("target", _targets(metafunc.function))


def _targets(test: Any) -> list[Any]:
    listed = getattr(test, "classic_targets", None) or [x for x, _ in testing.enabled_targets()]
    cases = []
    for target in listed:
        kind, marks = testing.kind_of(target), []
        if not devices.enabled(target):
            marks.append(pytest.mark.skip(reason=f"{kind} is absent"))
        if kind in getattr(test, "classic_failing", ()):
            marks.append(pytest.mark.xfail(reason=f"known to fail on {kind}"))
        if kind not in getattr(test, "classic_excluded", ()):
            cases.append(pytest.param(target, marks=marks))
    return cases
