"""Drops operations that change nothing, and replaces costly ones by cheap ones.

A power may round differently. Zeros, NaN and infinity behave as they did, so there is no rule for
`x * 0` or `x - x`, and only -0.0 can be added to a float without effect.
"""

import numpy as np

from te.graph import operators as ops
from te.graph.ir import Array, Graph, Node, Value, call, constant
from te.graph.rewriting import Rewriter

_NEUTRAL = {ops.add: -0.0, ops.subtract: 0, ops.multiply: 1, ops.divide: 1, ops.power: 1}
_LARGEST_POWER = 4


def simplify_algebra(graph: Graph) -> Graph:
    return Rewriter(graph).run(_simplified)


def _holds_only(array: Array, number: float) -> bool:
    if not (array == number).all():
        return False
    return array.dtype.kind in "iu" or bool((np.signbit(array) == np.signbit(number)).all())


def _simplified(node: Node) -> Value | None:
    operator, result = node.operator, node.output
    if operator in (ops.identity, ops.cast) and node.inputs[0].type == result.type:
        return node.inputs[0]
    if operator not in _NEUTRAL:
        return None
    a, b = node.inputs
    if a.array is not None and operator in (ops.add, ops.multiply):
        a, b = b, a
    if b.array is None or a.type != result.type:
        return None
    if _holds_only(b.array, _NEUTRAL[operator]):
        return a
    if (
        operator is ops.power
        and b.size == 1
        and (count := b.array.item()) in range(2, _LARGEST_POWER + 1)
    ):
        product = a
        for _ in range(int(count) - 1):
            product = call(ops.multiply, product, a, name=node.name)
        return product
    if operator is ops.divide and b.dtype in ("float32", "float64"):
        with np.errstate(all="ignore"):
            reciprocal = 1 / b.array
        # Only a power of two has an exact one. With 1 / 41, floor(41 / 41) would be 0.
        is_exact = np.abs(np.frexp(b.array)[0]) == 0.5
        is_normal = np.isfinite(reciprocal) & (np.abs(reciprocal) >= np.finfo(b.dtype).tiny)
        if (is_exact & is_normal).all():
            return call(ops.multiply, a, constant(reciprocal), name=node.name)
    return None
