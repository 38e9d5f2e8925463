"""Checks that kernels and functions give the same results."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

import te
from te.runtime.arrays import pytorch
from te.runtime.kernel import Kernel

Contestant = Callable[..., Any]
# What a regrouped sum of some thousands of terms may lose.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
# Outputs start as this, so that a result left there by an earlier call is not taken for a new one.
_UNWRITTEN = 113


def output_positions(contestants: Mapping[str, Contestant], count: int) -> list[int]:
    """Which of `count` arguments the first kernel writes."""
    kernel = next((x for x in contestants.values() if isinstance(x, Kernel)), None)
    return [x for x in kernel.runner.binder.outputs if x < count] if kernel else []


def copies(arrays: Sequence[Any], outputs: Sequence[int]) -> list[Any]:
    result = []
    for position, array in enumerate(arrays):
        if isinstance(array, te.nd.NDArray):
            values = array.numpy()
            values = np.full_like(values, _UNWRITTEN) if position in outputs else values
            array = te.nd.array(values, array.device)
        elif isinstance(array, np.ndarray) or pytorch.is_tensor(array):
            array = array.copy("K") if isinstance(array, np.ndarray) else array.detach().clone()
            if position in outputs:
                array[...] = _UNWRITTEN
        result.append(array)
    return result


def arguments_for(contestant: Contestant, arrays: list[Any], outputs: Sequence[int]) -> list[Any]:
    """All the arrays, or the inputs alone for one that has no place for the outputs."""
    if outputs and not isinstance(contestant, Kernel | np.ufunc):
        try:
            inspect.signature(contestant).bind(*arrays)
        except (TypeError, ValueError):  # the second is from a builtin, such as torch.matmul
            return [array for position, array in enumerate(arrays) if position not in outputs]
    return arrays


def results_of(
    name: str, contestant: Contestant, arrays: Sequence[Any], outputs: Sequence[int]
) -> list[tuple[npt.NDArray[Any], str]]:
    """Each result of one call on copies of the arrays, with its dtype."""
    own = copies(arrays, outputs)
    returned = contestant(*arguments_for(contestant, own, outputs))
    found = (
        [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
    )
    if returned is None or isinstance(contestant, Kernel):
        found = [*(own[position] for position in outputs), *found]
    if not found:
        raise te.ArgumentError(f"compare: {name} returns nothing, so its result cannot be checked.")
    return [_on_host(value) for value in found]


def _on_host(value: Any) -> tuple[npt.NDArray[Any], str]:
    if pytorch.is_tensor(value):
        dtype, value = str(value.dtype).removeprefix("torch."), value.detach().cpu()
        return (value.float() if dtype == "bfloat16" else value).numpy(), dtype
    # CuPy refuses to be converted unasked.
    array = np.asarray(value.get() if type(value).__module__ == "cupy" else value)
    return array, array.dtype.name


def check_agreement(
    contestants: Mapping[str, Contestant], arrays: Sequence[Any], tolerance: float | None
) -> str:
    """Raises unless all agree with the first. Returns the dtype of its first result."""
    outputs = output_positions(contestants, len(arrays))
    (first, reference), *others = contestants.items()
    expected = results_of(first, reference, arrays, outputs)
    for name, contestant in others:
        found = results_of(name, contestant, arrays, outputs)
        problem = f"compare: {name} disagrees with {first}"
        if len(found) != len(expected):
            raise te.Error(f"{problem}: it has {len(found)} results, not {len(expected)}.")
        for number, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
            usual = max(_TOLERANCES.get(actual[1], 0), _TOLERANCES.get(wanted[1], 0))
            if why := _difference(actual[0], wanted[0], usual if tolerance is None else tolerance):
                raise te.Error(f"{problem}{f' in result {number}' * (len(found) > 1)}: {why}")
    return expected[0][1]


def _difference(actual: npt.NDArray[Any], wanted: npt.NDArray[Any], tolerance: float) -> str:
    if actual.shape != wanted.shape:
        return f"its shape is {actual.shape}, not {wanted.shape}."
    if tolerance:
        a, b = actual.astype("float64"), wanted.astype("float64")
        # A sum that cancels to nearly zero has the error of its terms, not of its value.
        finite = np.abs(b[np.isfinite(b)])
        typical = float(np.median(finite)) if finite.size else 0.0
        wrong = ~np.isclose(a, b, tolerance, tolerance * typical, equal_nan=True)
    else:
        wrong = (actual != wanted) & ((actual == actual) | (wanted == wanted))
    if not wrong.any():
        return ""
    place = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    advice = f" If that is only rounding, pass a tolerance above {tolerance:g}." * bool(tolerance)
    return (
        f"{wrong.sum():,} of {wrong.size:,} elements differ. "
        f"At {list(place)} it has {actual[place]!s}, not {wanted[place]!s}.{advice}"
    )
