"""Checks of arguments. Each takes the names of the operator and of the argument, for its error."""

import numbers
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, TypeAlias

import te

# A Python number or an expression. Their classes are not among te's public names.
Scalar: TypeAlias = Any
# A Python int, or an expression of symbolic sizes.
Size: TypeAlias = Any

# A float holds every whole number up to these.
_EXACT = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


def error(operator: str, problem: str) -> te.DefinitionError:
    return te.DefinitionError(f"topi.{operator}: {problem}.")


def fixed(size: Size) -> int | None:
    """The value of an integer, or None if it is symbolic or no integer."""
    try:
        return index(size)
    except TypeError:
        return None


def shape_of(value: te.Tensor) -> tuple[Size, ...]:
    """The shape, with Python ints for its fixed sizes."""
    return tuple(size if fixed(size) is None else fixed(size) for size in value.shape)


def is_same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal."""
    if fixed(a) is not None and fixed(b) is not None:
        return fixed(a) == fixed(b)
    return fixed(te.placeholder((te.abs(a - b),)).shape[0]) == 0  # a shape is simplified


def is_float(dtype: str) -> bool:
    return "float" in dtype


def accumulator(dtype: str) -> str:
    """The dtype to add up values in. A 16-bit float would stall after a few thousand terms."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def whole_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest of the consecutive whole numbers that a dtype holds."""
    if dtype in _EXACT:
        return -_EXACT[dtype], _EXACT[dtype]
    return int(te.min_value(dtype)), int(te.max_value(dtype))


def holds(wide: str, narrow: str) -> bool:
    """Whether every value of an integer dtype is one of another dtype."""
    (low, high), (least, greatest) = whole_range(wide), whole_range(narrow)
    return not is_float(narrow) and low <= least and greatest <= high


def require_held(operator: str, result: te.Tensor, extreme: Size, what: str) -> te.Tensor:
    """`result`, whose dtype must hold whole numbers as far as `extreme`, which may be symbolic."""
    low, high = whole_range(result.dtype)
    value = fixed(extreme)
    if value is None:  # no size comes near the ends of 64 bits, where comparisons overflow
        value, low, high = extreme, max(low, -(2**62)), min(high, 2**62)
    fits = te.all(value >= low, value <= high)
    problem = f'{result.dtype} cannot hold {what} as far as {value}. Pass dtype="int64"'
    return te.require(result, fits, str(error(operator, problem)))


def dtype(operator: str, argument: str, value: object) -> str:
    """The name of a dtype."""
    try:
        return str(te.const(0, "" if value is None else value).dtype)
    except te.DefinitionError as cause:
        raise error(operator, f"{argument}: {str(cause).rstrip('.')}") from None


def tensor(operator: str, argument: str, value: object, rank: int | None = None) -> te.Tensor:
    """`value`, which must be a tensor, and have this rank if one is given."""
    if not isinstance(value, te.Tensor):
        hint = ". Make one of an array with te.constant" if hasattr(value, "__array__") else ""
        raise error(operator, f"{argument} must be a tensor, got {type(value).__name__}{hint}")
    if rank is not None and value.ndim != rank:
        raise error(operator, f"{argument} must have rank {rank}, but has shape {value.shape}")
    return value


def floats(operator: str, argument: str, value: object, rank: int | None = None) -> te.Tensor:
    """`value`, which must be a tensor of floats."""
    found = tensor(operator, argument, value, rank)
    if not is_float(found.dtype):
        raise error(operator, f"{argument} must hold floats, not {found.dtype}. Use topi.cast")
    return found


def indices(operator: str, argument: str, value: object, rank: int | None = None) -> te.Tensor:
    """`value`, which must be a tensor of integers."""
    found = tensor(operator, argument, value, rank)
    if "int" not in found.dtype:
        raise error(operator, f"{argument} must hold integers, not {found.dtype}")
    return found


def same_dtype(operator: str, argument: str, value: te.Tensor, data: te.Tensor) -> None:
    if value.dtype != data.dtype:
        raise error(operator, f"{argument} is {value.dtype}, but data is {data.dtype}")


def tensors(operator: str, argument: str, values: object) -> list[te.Tensor]:
    """A list of at least one tensor."""
    if not isinstance(values, tuple | list) or not values:
        raise error(operator, f"{argument} must be a list of at least one tensor, got {values!r}")
    return [tensor(operator, f"{argument}[{n}]", value) for n, value in enumerate(values)]


def scalar(operator: str, argument: str, value: object) -> Scalar:
    """`value`, which must be a number, an expression or a tensor of rank 0."""
    try:
        te.tir.Cast("bool", value)
    except te.DefinitionError:
        raise error(operator, f"{argument} must be a scalar, got {value!r}") from None
    return value() if isinstance(value, te.Tensor) else value


def scalar_as(operator: str, argument: str, value: object, dtype: str) -> Scalar:
    """A number or a scalar expression, in `dtype`. A number must not wrap into an integer type."""
    found = scalar(operator, argument, value)
    number = getattr(found, "value", found)
    if "int" in dtype and isinstance(number, numbers.Real):
        low, high = whole_range(dtype)
        if not low - 1 < number < high + 1:  # type: ignore[operator]
            raise error(operator, f"{argument} is {number}, which {dtype} cannot hold")
    return te.tir.Cast(dtype, found)


def one_of(operator: str, argument: str, value: object, choices: Sequence[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise error(operator, f"{argument} must be one of {listed}, got {value!r}")


def integer(operator: str, argument: str, value: object, least: int | None = None) -> int:
    """A fixed integer as a Python int."""
    found = fixed(value)
    if found is None:
        raise error(operator, f"{argument} must be a fixed integer, got {value!r}")
    if least is not None and found < least:
        raise error(operator, f"{argument} must be at least {least}, got {found}")
    return found


def _listed(value: Any) -> list[Any] | None:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | te.Tensor)
    return list(value) if is_list and getattr(value, "ndim", 1) != 0 else None


def integers(
    operator: str, argument: str, value: object, count: int | None = None, least: int | None = None
) -> tuple[int, ...]:
    """Fixed integers, and `count` of them if it is given. A lone one stands for them all."""
    items = _listed(value)
    if items is None:
        return (integer(operator, argument, value, least),) * (1 if count is None else count)
    if count is not None and len(items) != count:
        raise error(operator, f"{argument} must have {count} entries, got {value!r}")
    return tuple(integer(operator, f"each of {argument}", item, least) for item in items)


def size(operator: str, argument: str, value: object, least: int | None = None) -> Size:
    """An integer that may be symbolic. A fixed one becomes a Python int."""
    if fixed(value) is not None:
        return integer(operator, argument, value, least)
    if not hasattr(value, "equal") or "int" not in str(getattr(value, "dtype", "")):
        raise error(operator, f"{argument} must be an integer or a symbolic size, got {value!r}")
    return value


def lone(operator: str, argument: str, value: object) -> object:
    """The element of a tensor, which must have only one. Anything else stays as it is."""
    if not isinstance(value, te.Tensor):
        return value
    return shaped(operator, argument, value, [1] * value.ndim)(*[0] * value.ndim)


def sizes(
    operator: str, argument: str, value: object, least: int | None = None
) -> tuple[Size, ...]:
    """Integers that may be symbolic. A lone one stands for a tuple of one."""
    items = _listed(value)
    if items is None:
        return (size(operator, argument, value, least),)
    return tuple(size(operator, f"each of {argument}", item, least) for item in items)


def entries(operator: str, argument: str, value: object) -> tuple[Size, ...]:
    """`sizes`, or the elements of a vector of integers, as int64."""
    if not isinstance(value, te.Tensor):
        return sizes(operator, argument, value)
    vector = indices(operator, argument, value, 1)
    count = integer(operator, f"the length of {argument}", vector.shape[0])
    largest = te.const(min(whole_range(vector.dtype)[1], 2**63 - 1), vector.dtype)
    return tuple(te.min(vector(n), largest).astype("int64") for n in range(count))


def axis(operator: str, argument: str, value: object, rank: int) -> int:
    """An axis counted from the front. A negative one counts from the back."""
    found = integer(operator, argument, value)
    if not -rank <= found < rank:
        raise error(operator, f"{argument} is {found}, which is out of range for rank {rank}")
    return found % rank


def axes(operator: str, argument: str, value: object, rank: int) -> tuple[int, ...]:
    """Distinct axes, in the order given. None stands for all."""
    if value is None:
        return tuple(range(rank))
    found = tuple(axis(operator, argument, x, rank) for x in integers(operator, argument, value))
    if len(set(found)) != len(found):
        raise error(operator, f"{argument} names an axis twice: {value!r}")
    return found


def shaped(operator: str, argument: str, value: object, shape: Sequence[Size | None]) -> te.Tensor:
    """The tensor to read in place of `value`, which must have this shape. None is any size.

    It is `value` itself, unless a symbolic size meets a different one. Then it is a copy that
    makes the kernel compare the two at the call.
    """
    found = tensor(operator, argument, value, len(shape))
    own = shape_of(found)
    wanted = tuple(a if b is None else b for a, b in zip(own, shape, strict=True))
    unsettled = [(a, b) for a, b in zip(own, wanted, strict=True) if not is_same(a, b)]
    if not unsettled:
        return found
    for pair in unsettled:
        known = set(map(fixed, pair))
        if None not in known or 1 in known:  # below, a fixed 1 would broadcast unchecked
            raise error(operator, f"{argument} must have shape {wanted}, but has {own}")
    # An operator on whole tensors checks symbolic sizes, and adding -0 changes no value.
    zero = te.const(-0.0 if is_float(found.dtype) else 0, found.dtype)
    name = f"{operator}'s expected {argument}"  # the error at the call starts with it
    with te.tag_scope("elemwise"):
        checked: te.Tensor = te.compute(wanted, lambda *_: zero, name) + found
    return checked
