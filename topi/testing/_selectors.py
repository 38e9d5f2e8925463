"""Chooses and runs by target, for tests that run on several."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

import te
from topi import _checks, _schedules

_Choice = TypeVar("_Choice")
_KEYS = {"llvm": ("cpu", "generic"), "cuda": ("cuda", "gpu", "generic"), "interpret": ("generic",)}


def dispatch(target: str | te.Target, dispatch_map: Mapping[str, _Choice]) -> _Choice:
    """The entry for a target: "cpu" for LLVM, "cuda" or else "gpu" for CUDA, or else "generic"."""
    keys = _KEYS[str(te.Target(target)).split()[0]]
    for key in keys:
        if key in dispatch_map:
            return dispatch_map[key]
    raise _checks.error("testing.dispatch", f"dispatch_map needs one of {keys} for {target}")


def get_injective_schedule(target: str | te.Target) -> Callable[..., te.Schedule]:
    """The function that schedules outputs for this kind of target."""
    return dispatch(target, {"gpu": _schedules.for_gpu, "generic": _schedules.for_cpu})


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def compare_numpy_tvm(
    inputs: Sequence[Any],
    output: Any,
    target: str | te.Target,
    device: Any,
    compute: Callable[..., te.Tensor],
    schedule: Callable[..., te.Schedule],
) -> None:
    """Asserts that `compute` of the arrays `inputs` gives `output`: its shape, dtype and values."""
    placeholders = [te.placeholder(x.shape, x.dtype.name) for x in inputs]
    with target if isinstance(target, te.Target) else te.Target(target):
        result = compute(*placeholders)
        kernel = te.build(schedule([result]), [*placeholders, result])
    actual = te.nd.empty(output.shape, output.dtype, device)
    kernel(*(te.nd.array(x, device) for x in inputs), actual)
    np.testing.assert_allclose(actual.numpy(), output, rtol=1e-4, atol=1e-4)
