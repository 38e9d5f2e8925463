"""Translates Python's expression nodes into te's. Nothing in the text is executed."""

import ast
import difflib
import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from te import dtypes, functions, operators, tir
from te.errors import DefinitionError
from te.frontend.notation.syntax import Text, subscripts_of
from te.ir import make
from te.ir.expr import Expr
from te.tensor import Tensor

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Invert: lambda x: operators.apply("bit_not", x),
    ast.Not: lambda x: make.negate(operators.as_condition(x, "The operand of not")),
    ast.And: functions.all, ast.Or: functions.any, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}


def _extremum(op: str) -> Callable[..., Expr]:
    # te.max would take a reduction index among its operands for the axis.
    return lambda a, b, *more: functools.reduce(
        functools.partial(operators.apply, op), (b, *more), a
    )


def _cast(dtype: str) -> Callable[[Any], Expr]:
    return lambda x: operators.cast(x, dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(functions, name)
        for name in tir.__all__
        if getattr(tir, name) is getattr(functions, name, None)
    },
    **{name: _cast(name) for name in ("bool", *dtypes.SIGNED, *dtypes.UNSIGNED, *dtypes.FLOATS)},
    "max": _extremum("max"),
    "min": _extremum("min"),
    "where": functions.if_then_else,
}
_REDUCING = {"sum": "+=", "prod": "*=", "max": "max=", "min": "min="}


@dataclass(frozen=True)
class Unfinished:
    """A tensor with no value yet. A size is None until a later statement settles it."""

    shape: tuple[Expr | None, ...]
    error: DefinitionError | None = None  # why a size is not known


def function_name(node: ast.Call) -> str:
    return ast.unparse(node.func).removeprefix("te.").removeprefix("tir.")


def is_shape(node: ast.AST) -> bool:
    """Whether it has the form `A.shape[0]`."""
    return isinstance(node, ast.Subscript) and getattr(node.value, "attr", None) == "shape"


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""


@dataclass(frozen=True)
class Scope:
    """What the names of a text stand for: tensors, scalars, functions and indices."""

    text: Text
    names: Mapping[str, Any]

    def adding(self, names: Mapping[str, Any]) -> "Scope":
        return Scope(self.text, {**self.names, **names})

    def lookup(self, node: ast.Name) -> Any:
        if node.id not in self.names:
            if node.id in _CONSTANTS:
                return _CONSTANTS[node.id]
            raise self.text.error(
                node,
                f"{node.id} is not defined. Pass it as {node.id}=..., or define it in an earlier "
                f"statement.{_suggestion(node.id, self.names)}",
            )
        return self.names[node.id]

    def shape(self, node: ast.expr, rank: int | None = None) -> tuple[Expr | None, ...]:
        """The shape of the tensor that `node` names, which is used with `rank` indices."""
        if not isinstance(node, ast.Name):
            raise self.text.error(node, "Index a tensor by its name and at once, as in A[i, j].")
        found = self.lookup(node)
        if not isinstance(found, Tensor | Unfinished):
            raise self.text.error(
                node,
                f"{node.id} must be a tensor, but is of type {type(found).__name__}. "
                "Make one with te.placeholder or te.constant.",
            )
        if rank not in (None, len(found.shape)):
            raise self.text.error(
                node,
                f"{node.id} has rank {len(found.shape)}, but is used with {rank} "
                f"{'index' if rank == 1 else 'indices'}. Give it one for each dimension.",
            )
        return found.shape

    def index(self, node: ast.expr) -> Expr:
        value = self.value(node)
        with self.text.blaming(node):
            return operators.as_index(value, "An index")

    def condition(self, node: ast.expr) -> Expr:
        value = self.value(node)
        with self.text.blaming(node):
            return operators.as_condition(value, "A condition")

    def value(self, node: ast.expr) -> Any:
        """An expression, or a Python number, which keeps its digits until it meets a dtype."""
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name():
                return self._named(node)
            case ast.Subscript(ast.Attribute(tensor, "shape"), position):
                return self._size(tensor, position)
            case ast.Subscript(tensor):
                return self._element(tensor, subscripts_of(node))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._apply(node, _OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return self._apply(node, _OPERATORS[type(op)], self.value(operand))
            case ast.BoolOp(op, parts):
                return _OPERATORS[type(op)](*map(self.condition, parts))
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                values = [self.value(x) for x in (left, *others)]
                links = zip(ops, values, values[1:], strict=False)
                return functions.all(
                    *(self._apply(node, _OPERATORS[type(op)], a, b) for op, a, b in links)
                )
            case ast.IfExp(test, chosen, other):
                operands = self.condition(test), self.value(chosen), self.value(other)
                return self._apply(node, functions.if_then_else, *operands)
            case ast.Call(ast.Attribute(operand, "astype"), [ast.Constant(str() as dtype)], []):
                return self._apply(node, operators.cast, self.value(operand), dtype)
            case ast.Call(_, _, []):
                return self._call(node)
            case ast.Slice():
                raise self.text.error(node, "There are no slices. Write an index, as in A[i + 1].")
        raise self.text.error(
            node,
            "The notation does not have this. Use numbers, elements such as A[i, j], scalar "
            "operators, x if condition else y, and calls such as exp(x).",
        )

    def _apply(self, node: ast.expr, function: Callable[..., Any], *operands: Any) -> Any:
        with self.text.blaming(node):
            return function(*operands)

    def _named(self, node: ast.Name) -> Any:
        found = self.lookup(node)
        if isinstance(found, Tensor | Unfinished):
            return self._element(node, [])
        with self.text.blaming(node):
            expr = operators.as_expr(found, node.id)
        return found if isinstance(found, int | float | Expr) else expr

    def _size(self, tensor: ast.expr, position: ast.expr) -> Expr:
        shape, axis = self.shape(tensor), self.value(position)
        name = ast.unparse(tensor)
        if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
            raise self.text.error(position, f"{name} has rank {len(shape)}, so no such dimension.")
        if (size := shape[axis]) is None:
            raise self.names[name].error
        return size

    def _element(self, tensor: ast.expr, subscripts: list[ast.expr]) -> Expr:
        self.shape(tensor, len(subscripts))
        name = ast.unparse(tensor)
        found: Tensor | Unfinished = self.names[name]
        if isinstance(found, Unfinished):
            message = f"{name} has a shape, but no value yet. Define it in an earlier statement."
            raise found.error or self.text.error(tensor, message)
        return found(*map(self.index, subscripts))

    def _call(self, node: ast.Call) -> Any:
        name = function_name(node)
        given = self.names.get(name)
        if isinstance(given, Tensor | Unfinished):
            raise self.text.error(node, f"Read {name} with square brackets, as in {name}[i].")
        function = given if callable(given) else _FUNCTIONS.get(name)
        if name in _REDUCING and len(node.args) == 1 and not callable(given):
            message = f"Reduce in a statement of its own, as in R[i] {_REDUCING[name]} A[i, k]."
            raise self.text.error(node, message)
        if function is None:
            hint = _suggestion(name.rpartition(".")[2], _FUNCTIONS)
            message = f"{name} is no function of te. Pass one of your own by keyword.{hint}"
            raise self.text.error(node.func, message)
        operands = [
            x.value if isinstance(x, ast.Constant) and isinstance(x.value, str) else self.value(x)
            for x in node.args
        ]
        try:
            inspect.signature(function).bind(*operands)
        except TypeError as error:
            raise self.text.error(node, f"Wrong number of operands for {name}: {error}.") from None
        result = self._apply(node, function, *operands)
        with self.text.blaming(node):
            operators.as_expr(result, f"The result of {name}")
        return result
