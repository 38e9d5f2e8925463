"""One run of the user's function on tensors."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from te.declare import placeholder
from te.errors import DefinitionError, user_frame
from te.frontend.arrays.operands import dtype_name
from te.frontend.jit import numbers
from te.frontend.jit.shadows import with_shadows
from te.ir import arrays, make, walk
from te.ir.expr import Const, Expr, Var, const
from te.tensor import PlaceholderOp, Tensor
from te.tracebacks import place_of


def evaluate(expr: Expr, values: Mapping[Var, Any]) -> Any:
    known = {var: const(values[var], var.type) for var in expr.variables}
    found = walk.substitute(expr, known)
    assert isinstance(found, Const), found
    return found.value


class Exact(NamedTuple):
    """An operator on integers, which a kernel may compute only where Python's gives the same."""

    function: Callable[[Any, Any], Any]
    a: Expr
    b: Expr

    def holds(self, values: Mapping[Var, Any]) -> bool:
        a, b = evaluate(self.a, values), evaluate(self.b, values)
        if self.function in (operator.pow, operator.lshift, operator.rshift) and not 0 <= b < 63:
            return False
        is_division = self.function in (operator.floordiv, operator.mod)
        return b != 0 if is_division else bool(abs(self.function(a, b)) < 2**62)


class Trace:
    """`values` has the numbers that the variables stand for in this call."""

    def __init__(self, values: Mapping[Var, Any]) -> None:
        self.values = values
        self.conditions: list[Expr] = []  # that the function's branches took
        self.exact: list[Exact] = []
        self.fixed: set[Var] = set()  # that it needs as numbers
        self.fixed_at = ""
        self.learned_tensors: dict[int, tuple[Any, Tensor]] = {}
        self._bases: dict[Tensor, Tensor] = {}
        self._updated: dict[Tensor, str] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        outer, arrays.active.trace = arrays.active.trace, self
        try:
            yield
        finally:
            arrays.active.trace = outer

    def call(self, function: Callable[..., Any], args: Any, keywords: Any) -> Any:
        with self.running():
            return (with_shadows(function) if self.values else function)(*args, **keywords)

    def knows(self, expr: Expr) -> bool:
        return not expr.reads_memory and all(var in self.values for var in expr.variables)

    def decide(self, condition: Expr) -> bool:
        test = make.cast(condition, "bool")
        holds = bool(evaluate(test, self.values))
        self.conditions.append(test if holds else make.negate(test))
        return holds

    def require_exact(self, function: Callable[[Any, Any], Any], a: Expr, b: Expr) -> None:
        self.exact.append(step := Exact(function, a, b))
        if not step.holds(self.values):
            self.fixed |= a.variables
            self.fix(b)

    def number(self, size: Any) -> Any:
        is_known = isinstance(size, Expr) and self.knows(size)
        return numbers.number(size) if is_known else size

    def fix(self, expr: Expr) -> NoReturn:
        # It is recorded as well as raised, since the function or NumPy may catch the error.
        self.fixed |= expr.variables
        self.fixed_at = place_of(user_frame()[0])
        raise DefinitionError(f"{expr} is needed as a number.")

    def learned(self, tensor: Any) -> Tensor:
        """A PyTorch tensor that is no argument but needs a gradient becomes a further input."""
        if not self.is_compiled:
            raise DefinitionError("A PyTorch tensor that requires a gradient cannot be a constant.")
        if id(tensor) not in self.learned_tensors:
            made = placeholder(tuple(tensor.shape), dtype_name(tensor.dtype), "parameter")
            self.learned_tensors[id(tensor)] = tensor, made
        return self.learned_tensors[id(tensor)][1]

    is_compiled = True  # and not just called on tensors

    def note_view(self, view: Tensor, base: Tensor) -> None:
        self._bases[view] = self._bases.get(base, base)

    def note_update(self, tensor: Tensor) -> None:
        """`+=` gives a new tensor. In NumPy, other names for the same memory would see it too."""
        base = self._bases.get(tensor, tensor)
        if isinstance(base.op, PlaceholderOp):
            raise DefinitionError(
                f"A function under te.jit cannot change its argument {base.name}. "
                "Write x = x + y for x += y, and return the result."
            )
        self._updated[base] = place_of(user_frame()[0])

    def check_current(self, tensor: Tensor) -> None:
        if self._updated and (place := self._updated.get(self._bases.get(tensor, tensor))):
            raise DefinitionError(
                f"This array was updated in place under another name, at {place}. Tensors never "
                "change, so this name would not see that. Write x = x + y there."
            )
