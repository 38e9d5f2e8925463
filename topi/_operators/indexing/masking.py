"""Operators that keep or replace elements by their positions."""

import te
from topi import _checks, tag
from topi._checks import Scalar
from topi._indices import compute, widened


@te.tag_scope(tag.INJECTIVE)
def trilu(data: te.Tensor, k: Scalar = 0, upper: bool = True) -> te.Tensor:
    """Zeros below diagonal `k` of the last two axes, as in `np.triu`, or above it if not `upper`.

    `k` is an integer, an expression or a tensor of one element.
    """
    if _checks.tensor("trilu", "data", data).ndim < 2:
        raise _checks.error("trilu", f"data must hold matrices, but has shape {data.shape}")
    offset = _checks.whole("trilu", "k", k)
    offset = offset if isinstance(offset, int) else widened(offset)

    def element(*at: Scalar) -> Scalar:
        diagonal = at[-1] - at[-2]
        is_kept = diagonal >= offset if upper else diagonal <= offset
        return te.if_then_else(is_kept, data(*at), te.const(0, data.dtype))

    return compute(data.shape, element, "T_trilu")
