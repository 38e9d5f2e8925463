"""Operators that make one tensor of several."""

import itertools
from collections.abc import Sequence

import te
from topi import _checks, _mapping, tag
from topi._checks import Scalar, Size
from topi._indices import compute, inserted, spliced


def _choose(index: Scalar, starts: Sequence[Size], values: Sequence[Scalar]) -> Scalar:
    """The value of the last part that starts at or before `index`, found by bisection."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    low, high = (_choose(index, starts[s], values[s]) for s in (slice(half), slice(half, None)))
    return te.if_then_else(index < starts[half], low, high)


@te.tag_scope(tag.INJECTIVE)
def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    """The tensors one after another along `axis`. Their other sizes must agree."""
    parts = _checks.tensors("concatenate", "a_tuple", a_tuple)
    axis = _checks.axis("concatenate", "axis", axis, parts[0].ndim)
    shape, dtype = _checks.shape_of(parts[0]), _mapping.signed_dtype("concatenate", parts)
    wanted = spliced(shape, axis, None)
    parts = [_checks.shaped("concatenate", f"a_tuple[{n}]", x, wanted) for n, x in enumerate(parts)]
    *starts, total = itertools.accumulate((x.shape[axis] for x in parts), initial=0)

    def element(*indices: Scalar) -> Scalar:
        values = [
            part(*spliced(indices, axis, indices[axis] - start)).astype(dtype)
            for part, start in zip(parts, starts, strict=True)
        ]
        return _choose(indices[axis], starts, values)

    return compute(spliced(shape, axis, total), element, "T_concat")


@te.tag_scope(tag.INJECTIVE)
def stack(a: Sequence[te.Tensor], axis: int) -> te.Tensor:
    """out[..., n, ...] = a[n][..., ...], for tensors of one shape. `axis` is the new axis."""
    parts = _checks.tensors("stack", "a", a)
    axis = _checks.axis("stack", "axis", axis, parts[0].ndim + 1)
    shape, dtype = _checks.shape_of(parts[0]), _mapping.signed_dtype("stack", parts)
    parts = [_checks.shaped("stack", f"a[{n}]", x, shape) for n, x in enumerate(parts)]

    def element(*indices: Scalar) -> Scalar:
        values = [part(*spliced(indices, axis)).astype(dtype) for part in parts]
        return _choose(indices[axis], range(len(parts)), values)

    return compute(inserted(shape, axis, len(parts)), element, "T_stack")
