"""The determinant, by Gaussian elimination with partial pivoting."""

import te
import topi
from te.graph.ir import Kind, operator
from te.graph.operators.common import Scalar, compute, shape_of

_first_largest = te.comm_reducer(
    lambda a, b: (te.if_then_else(b[1] > a[1], b[0], a[0]), te.max(a[1], b[1])),
    lambda index, value: (te.const(0, index), te.const(-1, value)),
    "pivot",
)


@operator(Kind.OPAQUE)
def determinant(x: te.Tensor) -> te.Tensor:
    """Of (batch, n, n). Step `t` clears column `t - 1` below the diagonal."""
    batch, size, _ = shape_of(x)
    shape = size, batch, size, size
    state, row = te.placeholder(shape, x.dtype, "eliminated"), te.reduce_axis((0, size), "row")

    def largest(t: Scalar, b: Scalar) -> Scalar:
        magnitude = te.if_then_else(row >= t - 1, te.abs(state(t - 1, b, row, t - 1)), -1)
        return _first_largest((row, magnitude), row)

    pivots, _ = te.compute((size, batch), largest, "pivots")

    def step(t: Scalar, b: Scalar, i: Scalar, j: Scalar) -> Scalar:
        k = t - 1
        pivot = te.min(te.max(pivots(t, b), k), size - 1)
        top, lead = state(k, b, pivot, j), state(k, b, pivot, k)
        source = te.if_then_else(i == pivot, k, i)
        factor = te.if_then_else(lead == 0, 0, state(k, b, source, k) / lead)
        # Swapping two rows and negating one keeps the determinant.
        above = te.if_then_else(i < k, state(k, b, i, j), te.if_then_else(pivot == k, top, -top))
        return te.if_then_else(i > k, state(k, b, source, j) - factor * top, above)

    steps = te.scan(topi.expand_dims(x, 0), compute(shape, step, "step"), state)
    diagonal = compute((batch, size), lambda b, i: steps(size - 1, b, i, i), "diagonal")
    return topi.prod(diagonal, 1)
