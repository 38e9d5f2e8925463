"""Runs a user's passes on a lowered function, and checks what each returns."""

import dataclasses
from collections.abc import Callable, Iterable

from te.errors import DefinitionError
from te.ir import stmt as ir
from te.ir.verify import fault_of_pass
from te.loops.passes import Passes
from te.loops.written import as_body
from te.schedule.lowering import limits
from te.schedule.lowering.user_passes.repairs import repaired

Pass = Callable[[ir.Function], ir.Function]


def run_user_passes(function: ir.Function, passes: Iterable[Pass]) -> ir.Function:
    return Passes(passes).run(function, _checked)


def _checked(result: object, before: ir.Function) -> ir.Function:
    if result is before:
        return before
    if not isinstance(result, ir.Function):
        raise DefinitionError(
            f"It returned {'None' if result is None else f'a {type(result).__name__}'}. "
            "Return the function that it is given, or function.with_body(...)."
        )
    for name in (field.name for field in dataclasses.fields(before)):
        if name != "body" and getattr(result, name) is not getattr(before, name):
            raise DefinitionError(
                f"It changed the function's {name}, and may only change its body."
            )
    body = as_body(result.body)
    limits.check_depth(body)
    if fault := fault_of_pass(before, body):
        raise DefinitionError(f"In its result, {fault}.")
    limits.check_unrolling(body, {})
    return before.with_body(repaired(body, before.body))
