"""Describes a lowered function's parameters to the runtime."""

from collections.abc import Callable
from typing import Any, cast

from te import dtypes
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Const, Expr, Var
from te.runtime import signature as abi

_SIZE_OPERATORS = frozenset(
    ["add", "sub", "mul", "neg", "floordiv", "floormod", "truncdiv", "truncmod", "min", "max",
     *make.COMPARISONS, "and", "or", "not", "select"]
)  # fmt: skip


def describe(function: ir.Function) -> abi.Signature:
    restate = in_terms_of_arguments(function)
    parameters = []
    for parameter in function.parameters:
        target = parameter.target
        shape = () if isinstance(target, Var) else target.shape
        if isinstance(target, ir.Buffer) and target.alignments:  # a padded constant
            shape = (target.size,)
        for size in shape:
            check_size(size)
        described = abi.Parameter(
            parameter.name,
            cast(Any, parameter.role),
            target.dtype if isinstance(target, Var) else target.declared or target.dtype,
            tuple(map(restate, shape)),
            tuple(map(str, shape)),
            is_strided=isinstance(target, ir.Buffer) and target.view is not None,
            alias=parameter.alias,
        )
        parameters.append(described)
    check_size(function.flops)
    return abi.Signature(function.name, tuple(parameters), flops=restate(function.flops))


def in_terms_of_arguments(function: ir.Function) -> Callable[[Expr], Expr]:
    """Restates an expression of the function's sizes in the variables of a signature."""
    memo: dict[int, Expr] = {}

    def restate(expr: Expr) -> Expr:
        return walk.rewrite(expr, lambda same: same, memo=memo)

    for position, parameter in enumerate(function.parameters):
        if isinstance(var := parameter.target, Var):
            memo[var.serial] = make.cast(abi.scalar(position, var.dtype), var.type)
        for axis, extent in enumerate(parameter.extents):
            memo[extent.serial] = abi.dimension(position, axis)
    for let in function.sizes:
        memo[let.var.serial] = restate(let.value)
    return restate


def check_size(size: Expr) -> None:
    """Refuses what is no integer arithmetic. Only solving for a size takes a root."""
    for expr in walk.postorder([size]):
        is_float = dtypes.is_float((expr.args or [expr])[-1].type)
        is_plain = (isinstance(expr, Const) or expr.op in _SIZE_OPERATORS) and not is_float
        if not is_plain and expr.op not in ("var", "cast", "sqrt"):
            raise DefinitionError(
                f"A shape or a range uses {expr}. It may use arithmetic, min, max and conditions."
            )
