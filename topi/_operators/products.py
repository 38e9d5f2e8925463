"""Products of two tensors. 16-bit floats are multiplied and added in float32."""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks, _mapping
from topi._operators.contraction import Factor, contract


@te.tag_scope("matmul")
def _product(
    operator: str, a: te.Tensor, b: te.Tensor, a_axes: Sequence[int], b_axes: Sequence[int]
) -> te.Tensor:
    summed = ["k"] if len(a_axes) == 1 else [f"k{n}" for n in range(len(a_axes))]
    left = [summed[a_axes.index(n)] if n in a_axes else f"a{n}" for n in range(a.ndim)]
    right = [summed[b_axes.index(n)] if n in b_axes else f"b{n}" for n in range(b.ndim)]
    sizes = dict(zip(right + left, _checks.shape_of(b) + _checks.shape_of(a), strict=True))
    b = _checks.shaped(operator, "b", b, [sizes[label] for label in right])
    kept = [label for label in left + right if label not in summed]
    factors = [Factor(a, left), Factor(b, right)]
    return contract(factors, kept, sizes, _mapping.common_dtype([a, b]), f"T_{operator}")


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    """out[i, j] = sum over k of a[i, k] * b[k, j], after the transposes that are asked for."""
    _checks.tensor("matmul", "a", a, rank=2)
    _checks.tensor("matmul", "b", b, rank=2)
    return _product("matmul", a, b, [0 if transp_a else 1], [1 if transp_b else 0])


def tensordot(a: te.Tensor, b: te.Tensor, axes: Any) -> te.Tensor:
    """The sum of a * b over pairs of axes. The other axes of `a` come first, then those of `b`.

    `axes` is (axes of a, axes of b), or a count: that many last axes of `a` and first of `b`.
    """
    _checks.tensor("tensordot", "a", a)
    _checks.tensor("tensordot", "b", b)
    if not isinstance(axes, tuple | list):
        count = _checks.integer("tensordot", "axes", axes, least=0)
        if count > min(a.ndim, b.ndim):
            raise _checks.error("tensordot", f"axes is {count}, for ranks {a.ndim} and {b.ndim}")
        axes = range(a.ndim - count, a.ndim), range(count)
    if len(axes) != 2:
        raise _checks.error("tensordot", f"axes must be a count or a pair, got {axes!r}")
    a_axes = _checks.axes("tensordot", "axes[0]", axes[0], a.ndim)
    b_axes = _checks.axes("tensordot", "axes[1]", axes[1], b.ndim)
    if len(a_axes) != len(b_axes):
        raise _checks.error("tensordot", f"axes must name as many of a as of b, got {axes!r}")
    return _product("tensordot", a, b, a_axes, b_axes)
