"""The typing rules of the language: how Python values and expressions meet in an operator."""

import inspect
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

import numpy as np

from te import dtypes
from te.dtypes import HANDLE, INDEX
from te.errors import DefinitionError
from te.ir import arrays, make, operand
from te.ir.expr import FALSE, Const, Expr, const
from te.ir.operand import Indexable, Operand, is_tracing

_INTEGER_ONLY = {
    "floordiv": "//", "floormod": "%", "truncdiv": "truncdiv", "truncmod": "truncmod",
    "shift_left": "<<", "shift_right": ">>", "bit_and": "&", "bit_or": "|", "bit_xor": "^",
    "bit_not": "~", "popcount": "popcount", "clz": "clz",
}  # fmt: skip
# On bools these keep the type, as in NumPy. Other arithmetic is done in int32.
_LOGICAL = {
    "bit_and": "and", "bit_or": "or", "bit_xor": "ne", "bit_not": "not", "eq": "eq", "ne": "ne",
    "add": "or", "mul": "and", "max": "or", "min": "and",
}  # fmt: skip


def is_scalar(value: object) -> bool:
    if isinstance(value, Indexable):
        return bool(value.ndim == 0) and is_tracing()
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, Operand | int | float | np.number | np.bool_)


def as_expr(value: Any, what: str = "An operand") -> Expr:
    """A Python or NumPy number, or anything else that stands for a scalar, as an expression."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, Operand):
        return value.as_expr()
    if isinstance(value, bool | np.bool_):
        return const(value, "bool")
    if isinstance(value, int | np.integer):
        if not -(2**63) <= int(value) < 2**64:
            raise DefinitionError(f"{value} does not fit in 64 bits.")
        return const(value, INDEX if int(value) < 2**63 else "uint64")
    if isinstance(value, float):
        return const(value, "float32")
    if isinstance(value, np.generic) and value.dtype.name in dtypes.FLOATS:
        return const(value, value.dtype.name)
    if isinstance(value, Indexable):
        if value.ndim == 0:
            return as_expr(value())
        raise DefinitionError(f"{value.name} is a whole tensor, where an element is needed.")
    hint = " Make a tensor of it with te.constant." if isinstance(value, np.ndarray) else ""
    raise DefinitionError(
        f"{what} must be a number or an expression, got {type(value).__name__}.{hint}"
    )


def check_callable(function: object, what: str, parameters: Sequence[str]) -> None:
    """Refuses what cannot be called with one value for each of `parameters`."""
    wanted = f"{what} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise DefinitionError(f"{wanted}, got {function!r}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        raise DefinitionError(f"{wanted}, but it takes {signature}.") from None


def as_index(value: Any, what: str) -> Expr:
    expr = as_expr(value, what)
    if dtypes.is_float(expr.type) or expr.type == HANDLE:
        raise DefinitionError(f"{what} must be an integer, but {expr} is {expr.dtype}.")
    return make.cast(expr, INDEX)


def as_condition(value: Any, what: str) -> Expr:
    expr = as_expr(value, what)
    if expr.type != "bool":
        raise DefinitionError(
            f"{what} must be a bool, but {expr} is {expr.dtype}. Compare it, as in x != 0."
        )
    return expr


def as_value(value: Any, what: str = "An operand") -> Expr:
    """An expression as it is stored: an index wraps to its dtype."""
    expr = as_expr(value, what)
    return make.cast(expr, expr.dtype)


def cast(value: Any, dtype: Any) -> Expr:
    return _convert(value, dtypes.normalize(dtype))


def _precise(value: Any) -> Expr | None:
    """The float64 form of a Python float, or of an expression whose only floats are those."""
    if type(value) in (float, np.float64):
        return const(value, "float64")
    return value.weak[1] if isinstance(value, Expr) and value.weak else None


def keeps_digits(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """Lets a result that is float32 only because of Python floats become float64 later."""

    @wraps(function)
    def typed(*values: Any, **named: Any) -> Expr:
        result = function(*values, **named)
        if result.type != "float32" or type(result) not in (Expr, Const):
            return result
        given = inspect.signature(function).bind(*values, **named).args if named else values
        wide = [x if (precise := _precise(x)) is None else precise for x in given]
        others = (x for x, same in zip(given, wide, strict=True) if x is same)
        if any(not isinstance(x, str) and dtypes.is_float(as_expr(x).type) for x in others):
            return result
        return result.as_expr().weakly_typed(function(*wide).as_expr())

    return typed


def on_tensors(function: Callable[..., Expr]) -> Callable[..., Any]:
    """Lets a scalar function take whole tensors too, which broadcast."""

    @wraps(function)
    def mapped(*values: Any, **named: Any) -> Any:
        if named:
            values = inspect.signature(function).bind(*values, **named).args
        is_in_body = is_tracing() or any(map(operand.is_element, values))
        if any(map(operand.is_whole, values)) and not is_in_body:
            return arrays.library().apply_scalar_function(function, values)
        return function(*values)

    return mapped


def _convert(value: Any, type_: str) -> Expr:
    if type_ in dtypes.NIBBLES and as_expr(value).type == type_:
        return as_expr(value)
    # A Python float is rounded once, to the type that it meets.
    precise = _precise(value)
    is_used = precise is not None and (type_ == "float64" or not isinstance(value, Expr))
    return make.cast(precise if precise is not None and is_used else _as_number(value), type_)


def _as_number(value: Any) -> Expr:
    expr = as_expr(value)
    if expr.type == HANDLE:
        raise DefinitionError("An address can only be passed to an external call.")
    return make.cast(expr, f"{expr.type[:-1]}8") if expr.type in dtypes.NIBBLES else expr


def unify(values: Sequence[Any], comparing: bool = False) -> tuple[list[Expr], str]:
    """The operands converted to one type, and the dtype that users see of it."""
    exprs = list(map(_as_number, values))
    dtype = reduce(dtypes.promote, (expr.dtype for expr in exprs))
    indices = [expr for expr in exprs if expr.type == INDEX]
    data = [expr for expr in exprs if expr.type != INDEX]
    # Arithmetic on axes stays exact beside typed constants, and is compared unwrapped.
    symbolic = any(not isinstance(expr, Const) for expr in indices) and dtype in dtypes.SIGNED
    exact = not data or (symbolic and (comparing or all(isinstance(x, Const) for x in data)))
    return [_convert(value, INDEX if exact else dtype) for value in values], dtype


def _is_negative(expr: Expr) -> Expr:
    return make.lt(expr, const(0, expr.type))


def _compare_signs(op: str, a: Expr, b: Expr) -> Expr:
    """A signed and an unsigned integer compare by their values, as in NumPy."""
    if "uint64" not in (a.type, b.type):
        return make.apply(op, make.cast(a, "int64"), make.cast(b, "int64"))
    signed = a if dtypes.is_signed(a.type) else b
    if_negative = const(op == "ne" or (op != "eq" and signed is a), "bool")
    unsigned = make.apply(op, make.cast(a, "uint64"), make.cast(b, "uint64"))
    return make.select(_is_negative(signed), if_negative, unsigned)


def _keeping_signs(op: str, values: Sequence[Any], args: list[Expr], dtype: str) -> list[Expr]:
    """`args`, or the values in NumPy's signed type if a negative one would wrap in `dtype`.

    A sum or a product wraps to the same bits whatever the signs. Nothing else does.
    """
    exprs = list(map(as_expr, values)) if dtype in dtypes.UNSIGNED else []
    for expr in exprs:
        is_data = (
            expr.type in dtypes.SIGNED and not isinstance(expr, Const) and op != "if_then_else"
        )
        if is_data and op == "max":  # whose result is never negative
            args = [make.cast(make.maximum(x, const(0, x.type)), dtype) for x in exprs]
        elif is_data and dtype != "uint64":
            return [make.cast(x, f"int{2 * dtypes.BITS[dtype]}") for x in exprs]
        elif is_data or (isinstance(expr, Const) and expr.value < 0):
            raise DefinitionError(
                f"{expr} does not fit in {dtype}, the type of this {op}. "
                "Convert one operand with .astype."
            )
    return args


def _is_rounded(value: Any, dtype: str) -> bool:
    """Whether `value` is integer data that loses digits in the float type `dtype`."""
    expr = as_expr(value)
    is_data = expr.type in (*dtypes.SIGNED, *dtypes.UNSIGNED) and not isinstance(expr, Const)
    return is_data and dtypes.BITS[expr.type] >= dtypes.BITS[dtype]


@keeps_digits
def apply(op: str, *values: Any) -> Expr:
    """An operator on anything that stands for scalars."""
    args, dtype = unify(values, comparing=op in make.COMPARISONS)
    if op == "true_divide":
        if not dtypes.is_float(dtype):
            if arrays.active.trace and all(
                x.type == INDEX and not operand.is_element(x) for x in args
            ):
                # Under te.jit, sizes stand for Python's integers.
                return apply(op, apply("mul", values[0], 1.0), values[1])
            raise DefinitionError(
                f"({args[0]}) / ({args[1]}) divides integers, which is ambiguous. Use // to "
                "floor, te.truncdiv to truncate, or .astype('float32') for a fraction."
            )
        op = "div"
    if op in make.COMPARISONS and dtype in dtypes.UNSIGNED:
        a, b = map(as_expr, values)
        if any(dtypes.is_signed(x.type) and _is_negative(x) is not FALSE for x in (a, b)):
            return _compare_signs(op, a, b)
    if (
        op in make.COMPARISONS
        and dtypes.is_float(dtype)
        and any(_is_rounded(x, dtype) for x in values)
    ):
        args = [_convert(value, "float64") for value in values]  # as in NumPy
    if op in ("min", "max") or op.endswith(("div", "mod")):
        args = _keeping_signs(op, values, args, dtype)
    if op == "div" and not dtypes.is_float(dtype):
        op = "truncdiv"
    if op in _INTEGER_ONLY and dtypes.is_float(dtype):
        raise DefinitionError(
            f"{_INTEGER_ONLY[op]} needs integers, got {' and '.join(map(str, args))} of {dtype}. "
            "For floats there are te.floor(a / b) and te.fmod(a, b)."
        )
    if dtype == "bool":
        if op in _LOGICAL:
            return make.apply(_LOGICAL[op], *args)
        args = [make.cast(arg, "int32") for arg in args]
    if op in ("popcount", "clz"):
        args = [as_value(args[0])]
    return make.apply(op, *args, dtype=_shown(dtype, args, op))


def _shown(dtype: str, args: Sequence[Expr], op: str) -> str | None:
    return dtype if args[-1].type == INDEX and op not in make.COMPARISONS else None


@keeps_digits
def select(condition: Any, when_true: Any, when_false: Any) -> Expr:
    test = as_condition(condition, "The condition of if_then_else")
    arms, dtype = unify([when_true, when_false])
    arms = _keeping_signs("if_then_else", [when_true, when_false], arms, dtype)
    return make.apply("select", test, *arms, dtype=_shown(dtype, arms, "select"))


operand.rules = operand.TypingRules(is_scalar, apply, cast)
