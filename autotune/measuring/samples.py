"""Arguments to try candidates on, and the results that they must give."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from te import dtypes
from te.errors import BoundsError
from te.ir import walk
from te.ir.expr import Var
from te.runtime.kernel import Kernel
from te.schedule import Schedule
from te.schedule.auto.pipeline import guess
from te.tensor import ComputeOp, PlaceholderOp, Tensor

_EPSILONS = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
# The least of the floats, and the end of the integers. Signed terms show a missing one best, but
# a logarithm needs positive ones, and an index must stay inside its tensor.
_RANGES = (-1.0, 8), (0.25, 8), (0.25, 2), (0.25, 1)
_UNWRITTEN = 113
_NUDGES = 3


class Sample:
    def __init__(
        self, reference: Kernel, schedule: Schedule, args: Sequence[Any], values: Mapping[Any, Any]
    ) -> None:
        self.outputs = [n for n, arg in enumerate(args) if _is_output(arg)]
        self.floats = [  # the inputs that are made up. Given ones may have to be exact.
            n
            for n, arg in enumerate(args)
            if isinstance(arg, Tensor) and dtypes.is_float(arg.dtype)
            if n not in self.outputs and arg not in values
        ]
        self.reference = reference
        self.tolerance = _tolerance(schedule, values)
        tried: list[tuple[int, list[Any], list[Any]]] = []
        for lowest, end in _RANGES:
            self.arguments = [_argument(x, n, values, lowest, end) for n, x in enumerate(args)]
            try:
                results = self._run(reference, self.arguments)
            except BoundsError:
                if end == 1:
                    raise
                continue
            lost = sum(int((~np.isfinite(x.astype("float64"))).sum()) for x in results)
            tried.append((lost, self.arguments, results))
            if not lost or lowest > 0:
                break
        _, self.arguments, self.expected = min(tried, key=lambda each: each[0])

    def _run(self, kernel: Kernel, arguments: Sequence[Any]) -> list[npt.NDArray[Any]]:
        results = [arguments[n] for n in self.outputs]
        for array in results:  # or else an earlier result would pass for this one's
            array.fill(_UNWRITTEN)
        kernel(*arguments)
        return [array.copy() for array in results]

    def _differences(self, found: npt.NDArray[Any], wanted: npt.NDArray[Any]) -> Any:
        unequal = found != wanted
        if wanted.dtype.name not in _EPSILONS or not unequal.any():
            return unequal
        wide = "float64" if wanted.dtype == "float64" else "float32"
        a, b = found.astype(wide), wanted.astype(wide)
        # A sum that cancels to nearly zero has the error of its terms, not of its value.
        some = np.abs(b.ravel()[:: b.size // 4099 + 1])
        some = some[np.isfinite(some) & (some > 0)]
        typical = float(np.median(some)) if some.size else 0.0
        return ~np.isclose(a, b, self.tolerance, self.tolerance * typical, equal_nan=True)

    @cached_property
    def _unsteady(self) -> list[Any]:
        """Where the reference itself has other results for inputs that differ in their last digits.

        A regrouped sum may fall on the other side of a threshold, a tie or a pole there.
        """
        masks = [np.zeros(wanted.shape, bool) for wanted in self.expected]
        for seed, sign in itertools.product(range(_NUDGES), (1, -1)):
            nudged, random = list(self.arguments), np.random.default_rng(seed)
            for n in self.floats:
                noise = random.standard_normal(nudged[n].shape, "float32")
                step = sign * max(self.tolerance / 16, _EPSILONS[nudged[n].dtype.name] / 2)
                nudged[n] = np.asarray(nudged[n] + nudged[n] * noise * step).astype(nudged[n].dtype)
            with contextlib.suppress(BoundsError):
                results = self._run(self.reference, nudged)
                for mask, found, wanted in zip(masks, results, self.expected, strict=True):
                    mask |= self._differences(found, wanted)
        return masks

    def complaint(self, kernel: Kernel) -> str:
        """Runs the kernel, and says how its results are wrong, if they are."""
        for n, found in enumerate(self._run(kernel, self.arguments)):
            wanted = self.expected[n]
            wrong = self._differences(found, wanted)
            if wrong.any():
                wrong = wrong & (~self._unsteady[n] | (found == _UNWRITTEN))
            if wrong.any():
                place = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
                return (
                    f"{wrong.sum()} of {wrong.size} elements differ from the reference. "
                    f"At {list(place)} it has {found[place]!s}, not {wanted[place]!s}."
                )
        return ""


def _is_output(arg: Tensor | Var) -> bool:
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def shape_at(tensor: Tensor, values: Mapping[Any, Any]) -> tuple[int, ...]:
    sizes = {var: value for var, value in values.items() if isinstance(var, Var)}
    return tuple(map(int, walk.evaluate(tensor.shape, sizes)))


def _argument(
    arg: Tensor | Var, seed: int, values: Mapping[Any, Any], lowest: float, end: int
) -> Any:
    if isinstance(arg, Var) or arg in values:
        return values.get(arg, 1)
    shape, dtype = shape_at(arg, values), dtypes.to_numpy(arg.dtype)
    random = np.random.default_rng(seed)
    if _is_output(arg):
        return np.empty(shape, dtype)
    if dtypes.is_float(arg.dtype):
        return np.asarray(random.random(shape, "float32") * (1 - lowest) + lowest).astype(dtype)
    return np.asarray(random.integers(0, 2 if arg.dtype == "bool" else end, shape)).astype(dtype)


def _tolerance(schedule: Schedule, values: Mapping[Any, Any]) -> float:
    """What regrouped sums and fused multiply-adds may change, relative to a typical element."""
    sizes = {var: value for var, value in values.items() if isinstance(var, Var)}
    largest = 0.0
    for op in (stage.origin_op for stage in schedule.stages):
        for tensor in op.output_tensors:
            epsilon = _EPSILONS.get(tensor.dtype, 0)
            largest = max(largest, min(4096 * epsilon, max(4 * epsilon, 1e-3)))
        if isinstance(op, ComputeOp) and (reduction := op.formula.reduction):
            extents = (pair.extent for pair in reduction.ranges)
            terms = math.prod(
                guess(x)
                if x.reads_memory or x.variables - sizes.keys()
                else walk.evaluate([x], sizes)[0]
                for x in extents
            )
            epsilon = max(_EPSILONS.get(source.type, 0) for source in reduction.sources)
            largest = max(largest, 8 * epsilon * math.sqrt(max(terms, 1)))
    return largest
