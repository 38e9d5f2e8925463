"""Applies a scalar function to whole tensors, which broadcast as in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import te
from topi import _checks, tag
from topi._checks import Scalar, Size


def common_dtype(tensors: Sequence[te.Tensor]) -> str:
    """The dtype in which the elements of these tensors meet."""
    return str(reduce(te.max, (te.const(0, x.dtype) for x in tensors)).dtype)


def signed_dtype(operator: str, tensors: Sequence[te.Tensor]) -> str:
    """As `common_dtype`, but NumPy's where a negative element would wrap into an unsigned type."""
    dtype = common_dtype(tensors)
    if not dtype.startswith("uint") or not any(x.dtype.startswith("int") for x in tensors):
        return dtype
    for wider in "int16", "int32", "int64":
        if _checks.holds(wider, dtype):
            return wider
    raise _checks.error(operator, "no dtype holds both uint64 and signed integers. Use topi.cast")


def common_size(sizes: Sequence[Size]) -> Size | None:
    """The size that these broadcast to, a fixed one if possible. None if there is none."""
    stretched = [size for size in sizes if _checks.fixed(size) != 1]
    known = {_checks.fixed(size) for size in stretched} - {None}
    return None if len(known) > 1 else next(iter([*known, *stretched, 1]))


def common_shape(operator: str, tensors: Mapping[str, te.Tensor]) -> list[Size]:
    """The shape that these named tensors broadcast to."""
    shapes = [_checks.shape_of(x) for x in tensors.values()]
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    shape = [common_size(sizes) for sizes in zip(*padded, strict=True)]
    if any(size is None for size in shape):
        described = " and ".join(f"{name} of shape {x.shape}" for name, x in tensors.items())
        raise _checks.error(operator, f"{described} cannot be broadcast together")
    return shape


def reader(
    operator: str, argument: str, tensor: te.Tensor, shape: Sequence[Size]
) -> Callable[[Sequence[Scalar]], Scalar]:
    """A function from indices into `shape` to the element of `tensor` that is broadcast there."""
    first = len(shape) - tensor.ndim
    repeats = [_checks.fixed(size) == 1 for size in tensor.shape]
    wanted = [1 if same else size for same, size in zip(repeats, shape[first:], strict=True)]
    source = _checks.shaped(operator, argument, tensor, wanted)
    return lambda indices: source(
        *(0 if same else index for same, index in zip(repeats, indices[first:], strict=True))
    )


def apply(operator: str, function: Callable[..., Scalar], **operands: object) -> Scalar:
    """The tensor of `function` of the operands' elements, or an expression if all are scalars."""
    tensors = {name: x for name, x in operands.items() if isinstance(x, te.Tensor)}
    for name, operand in operands.items():
        if getattr(operand, "ndim", 0):
            _checks.tensor(operator, name, operand)
        else:
            _checks.scalar(operator, name, operand)
    shape = common_shape(operator, tensors)
    readers = {name: reader(operator, name, x, shape) for name, x in tensors.items()}

    def element(*indices: Scalar) -> Scalar:
        values = (readers[name](indices) if name in readers else x for name, x in operands.items())
        try:
            return function(*values)
        except te.DefinitionError as cause:  # of a dtype that the function does not take
            raise _checks.error(operator, str(cause).rstrip(".")) from None

    if not tensors:
        return element()
    with te.tag_scope(tag.BROADCAST if len(tensors) > 1 else tag.ELEMWISE):
        return te.compute(shape, element, f"T_{operator}")
