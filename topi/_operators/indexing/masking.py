"""Operators that keep, replace or move elements by their positions."""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks, tag
from topi._checks import Scalar, Size
from topi._indices import compute, inserted, spliced, widened

_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def _matrices(operator: str, data: te.Tensor) -> tuple[Size, ...]:
    if _checks.tensor(operator, "data", data).ndim < 2:
        raise _checks.error(operator, f"data must hold matrices, but has shape {data.shape}")
    return _checks.shape_of(data)


@te.tag_scope(tag.INJECTIVE)
def trilu(data: te.Tensor, k: Scalar = 0, upper: bool = True) -> te.Tensor:
    """Zeros below diagonal `k` of the last two axes, as in `np.triu`, or above it if not `upper`.

    `k` is an integer, an expression or a tensor of one element.
    """
    shape = _matrices("trilu", data)
    offset = _checks.size("trilu", "k", _checks.lone("trilu", "k", k))
    offset = offset if isinstance(offset, int) else widened(offset)

    def element(*at: Scalar) -> Scalar:
        diagonal = at[-1] - at[-2]
        is_kept = diagonal >= offset if upper else diagonal <= offset
        return te.if_then_else(is_kept, data(*at), te.const(0, data.dtype))

    return compute(shape, element, "T_trilu")


@te.tag_scope(tag.INJECTIVE)
def matrix_set_diag(
    data: te.Tensor, diagonal: te.Tensor, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT"
) -> te.Tensor:
    """`data` with diagonal `k` of its last two axes replaced, or with those from k[0] to k[1].

    For a band, `diagonal` has a row for each, the highest first. `align` says at which end of its
    row a short diagonal lies: the first word is for those above the main one, the second below.
    """
    name = "matrix_set_diag"
    *batch, rows, columns = _matrices(name, data)
    _checks.one_of(name, "align", align, _ALIGNMENTS)
    band = _checks.integers(name, "k", k)
    if len(band) not in (1, 2) or band[0] > band[-1]:
        raise _checks.error(name, f"k must be one diagonal, or the lowest and highest, got {k!r}")
    low, high = band[0], band[-1]

    def length(below: Scalar, above: Scalar) -> Scalar:
        return te.min(rows + te.min(below, 0), columns - te.max(above, 0))

    longest = te.tir.simplify(length(high, low))
    if any((_checks.fixed(length(x, x)) or 0) < 0 for x in band):
        raise _checks.error(name, f"k is {k!r}, which is outside {rows} x {columns} matrices")
    has_rows = low < high or getattr(diagonal, "ndim", 0) == data.ndim
    wanted = (*batch, *[high - low + 1] * has_rows, longest)
    diagonal = _checks.shaped(name, "diagonal", diagonal, wanted)
    _checks.same_dtype(name, "diagonal", diagonal, data)
    above, below = (side == "RIGHT" for side in align.split("_"))

    def element(*at: Scalar) -> Scalar:
        *outer, i, j = at
        place = te.min(i, j)
        if low < high:
            is_right = te.if_then_else(j >= i, above, below)
            place += te.if_then_else(is_right, longest - length(j - i, j - i), 0)
        new = diagonal(*outer, *[high - (j - i)] * has_rows, place)
        return te.if_then_else(te.all(j - i >= low, j - i <= high), new, data(*at))

    return compute(data.shape, element, "T_matrix_set_diag")


@te.tag_scope(tag.INJECTIVE)
def one_hot(
    indices: te.Tensor, on_value: Scalar, off_value: Scalar, depth: Size, axis: int, dtype: Any
) -> te.Tensor:
    """out[p..., k, q...] is `on_value` where indices[p..., q...] is k, and `off_value` elsewhere.

    The new axis has `depth` elements. An index outside it, such as -1, turns none of them on.
    """
    _checks.indices("one_hot", "indices", indices)
    axis = _checks.axis("one_hot", "axis", axis, indices.ndim + 1)
    name = _checks.dtype("one_hot", "dtype", dtype)
    on = _checks.scalar_as("one_hot", "on_value", on_value, name)
    off = _checks.scalar_as("one_hot", "off_value", off_value, name)

    def element(*at: Scalar) -> Scalar:
        return te.if_then_else(widened(indices(*spliced(at, axis))).equal(at[axis]), on, off)

    shape = inserted(indices.shape, axis, _checks.size("one_hot", "depth", depth, least=0))
    return compute(shape, element, "T_one_hot")


def _lengths(operator: str, argument: str, lengths: te.Tensor, count: Size) -> te.Tensor:
    """One for each sequence, as int64. Floats are truncated."""
    given = _checks.shaped(operator, argument, lengths, [count])
    return compute([count], lambda i: widened(given(i)), "T_lengths")


@te.tag_scope(tag.INJECTIVE)
def sequence_mask(
    data: te.Tensor, valid_length: te.Tensor, mask_value: Scalar = 0, axis: int = 0
) -> te.Tensor:
    """`data` with `mask_value` from each sequence's length on.

    Of the first two axes, `axis` is time, and the other has an entry in `valid_length`.
    """
    name = "sequence_mask"
    if _checks.tensor(name, "data", data).ndim < 2:
        raise _checks.error(name, f"data needs a time axis and a batch axis, but is {data.shape}")
    axis = _checks.integer(name, "axis", axis)
    _checks.one_of(name, "axis", axis, (0, 1))
    lengths = _lengths(name, "valid_length", valid_length, _checks.shape_of(data)[1 - axis])
    fill = _checks.scalar_as(name, "mask_value", mask_value, data.dtype)

    def element(*at: Scalar) -> Scalar:
        return te.if_then_else(at[axis] < lengths(at[1 - axis]), data(*at), fill)

    return compute(data.shape, element, "T_sequence_mask")


@te.tag_scope(tag.INJECTIVE)
def reverse_sequence(
    a: te.Tensor, seq_lengths: te.Tensor, seq_axis: int = 1, batch_axis: int = 0
) -> te.Tensor:
    """`a` with the first `seq_lengths[b]` steps of each sequence `b` in reverse order.

    A length beyond the axis reverses all steps, and one below 2 none.
    """
    name = "reverse_sequence"
    shape = _checks.shape_of(_checks.tensor(name, "a", a))
    time = _checks.axis(name, "seq_axis", seq_axis, a.ndim)
    batch = _checks.axis(name, "batch_axis", batch_axis, a.ndim)
    if time == batch:
        raise _checks.error(name, f"seq_axis and batch_axis are both {time}")
    lengths = _lengths(name, "seq_lengths", seq_lengths, shape[batch])

    def element(*at: Scalar) -> Scalar:
        length, step = te.min(lengths(at[batch]), shape[time]), at[time]
        return a(*spliced(at, time, te.if_then_else(step < length, length - 1 - step, step)))

    return compute(shape, element, "T_reverse_sequence")
