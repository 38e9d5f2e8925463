"""What the array functions take, and NumPy's rules for the dtypes in which those meet.

An operand is a tensor or a weak number. As in NumPy 2, a weak number has a kind and no dtype: it
is Python's, or an expression that stands for one, such as a symbolic size.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

import te
from te import dtypes
from te.broadcast import elementwise
from te.ir import arrays
from te.ir.expr import Const, Expr
from te.ir.operand import Operand
from te.tensor import Tensor

Axes: TypeAlias = int | Sequence[int] | None
Weak: TypeAlias = bool | int | float | Expr


def operand(value: Any) -> Tensor | Weak:
    trace: Any = arrays.active.trace
    if isinstance(value, Tensor):
        if trace:
            trace.check_current(value)
        return value
    if isinstance(value, Operand):
        return _from_expression(value)
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return value
    if isinstance(value, list | tuple) and any(map(_is_symbolic, value)):
        return arrays.library().stack(value)  # type: ignore[no-any-return]
    if trace and getattr(value, "requires_grad", False):
        return trace.learned(value)  # type: ignore[no-any-return]
    if isinstance(value, np.generic | np.ndarray) and not value.ndim and value.dtype.kind in "biuf":
        return _filled(te.const(value.item(), value.dtype))
    is_on_device = hasattr(value, "__cuda_array_interface__") and not hasattr(value, "detach")
    return te.constant(te.nd.array(value).numpy() if is_on_device else value)


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Tensor | Operand)


def _from_expression(value: Operand) -> Tensor | Weak:
    expr = value.weak[1] if isinstance(value, Expr) and value.weak else value.as_expr()
    is_weak = expr.type in (dtypes.INDEX, "bool") or expr is not value.as_expr()
    if expr.reads_memory or not is_weak:
        return _filled(expr)
    return expr.value if isinstance(expr, Const) else expr


def _filled(value: Expr) -> Tensor:
    result: Tensor = te.compute((), lambda: value, "T_scalar")
    return result


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """A weak number gets NumPy's default dtype."""
    found = operand(value)
    name = result_type(found) if dtype is None else dtype_name(dtype)
    converted = convert(found, name)
    return converted if isinstance(converted, Tensor) else _filled(converted)


def dtype_name(dtype: Any) -> str:
    return dtypes.normalize(str(dtype).removeprefix("torch.") if _is_torch(dtype) else dtype)


def _is_torch(dtype: object) -> bool:
    return type(dtype).__module__ == "torch"


def convert(value: Tensor | Weak, dtype: str) -> Any:
    """A tensor or an expression of this dtype. An integer that does not fit is refused."""
    if isinstance(value, Tensor):
        return value if value.dtype == dtype else value.astype(dtype)
    if not isinstance(value, Expr):
        return te.const(float(value) if dtypes.is_float(dtype) else value, dtype)
    if value.type != dtypes.INDEX or not dtypes.is_integer(dtype) or dtype == "int64":
        return value.astype(dtype)
    low, high = dtypes.integer_range(dtype)
    fits = te.all(value >= low, value <= min(high, 2**62))
    return te.require(_filled(value.astype(dtype)), fits, f"{value} does not fit in {dtype}.")


def _kind(value: Tensor | Weak) -> Any:
    """What `ufunc.resolve_dtypes` takes. NumPy lacks bfloat16, which follows float16's rules."""
    if isinstance(value, Tensor):
        return np.dtype("float16" if value.dtype == "bfloat16" else value.dtype)
    if isinstance(value, bool) or getattr(value, "type", None) == "bool":
        return np.dtype("bool")
    return float if isinstance(value, float) or getattr(value, "type", "") == "float64" else int


def _restored(dtype: np.dtype[Any], operands: Iterable[Tensor | Weak]) -> str:
    own = {x.dtype for x in operands if isinstance(x, Tensor)}
    if dtype.name == "float16" and "bfloat16" in own:
        return "float32" if "float16" in own else "bfloat16"
    return dtype.name


def result_type(*operands: Tensor | Weak) -> str:
    kinds = [kind() if isinstance(kind, type) else kind for kind in map(_kind, operands)]
    return _restored(np.result_type(*kinds), operands)


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Tensor | Weak]) -> list[str]:
    """The dtype that NumPy converts each operand to, and last that of the result."""
    try:
        found = ufunc.resolve_dtypes((*map(_kind, operands), None))
    except TypeError as error:
        names = " and ".join(result_type(x) for x in operands)
        raise te.DefinitionError(f"{ufunc.__name__} does not take {names}: {error}") from None
    return [_restored(dtype, operands) for dtype in found]


def mapped(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    """`function` of the elements of tensors, which broadcast, and of expressions."""
    if any(isinstance(x, Tensor) for x in operands):
        return elementwise(name, function, *operands)
    return _filled(function(*operands))


def view_of(base: Tensor, result: Tensor) -> Tensor:
    """`result`, which in NumPy would share the memory of `base`."""
    if trace := arrays.active.trace:
        trace.note_view(result, base)
    return result


def axis_of(axis: Any, rank: int) -> int:
    try:
        number = operator.index(axis)
    except TypeError:
        raise te.DefinitionError(f"An axis must be a fixed integer, got {axis!r}.") from None
    if not -rank <= number < rank:
        raise te.DefinitionError(f"Axis {number} is out of range for rank {rank}.")
    return number % rank


def axes_of(axis: Axes, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    found = tuple(axis_of(x, rank) for x in (axis if isinstance(axis, Sequence) else [axis]))
    if len(set(found)) < len(found):
        raise te.DefinitionError(f"{axis!r} names an axis twice.")
    return found


def sizes_of(shape: Any) -> tuple[Any, ...]:
    is_listed = isinstance(shape, Sequence) or (isinstance(shape, np.ndarray) and shape.ndim)
    return tuple(shape) if is_listed else (shape,)
