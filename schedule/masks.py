"""Turns a mask on the terms of a reduction into its condition, which can narrow its loops.

sum(A[i, k] * B[k, j] if k <= i else 0)    ->    sum(A[i, k] * B[k, j], where=k <= i)

A float that is multiplied by a masked 0 is no such case, since it might not be finite.
"""

from dataclasses import replace

from te import dtypes
from te.arith.form import margin
from te.ir import make
from te.ir.expr import Const, Expr, integer
from te.tensor import Formula

# A shorter axis, such as that of a window over padding, is unrolled and has no tile to skip.
_SHORTEST = 16


def with_masks_as_conditions(formula: Formula) -> Formula:
    reduction = formula.reduction
    if reduction is None or not reduction.combiner.builtin:
        return formula
    pairs = zip(reduction.axes, reduction.ranges, strict=True)
    long = {axis for axis, x in pairs if (integer(x.extent) or _SHORTEST) >= _SHORTEST}
    tests: list[Expr] = []

    def unmasked(term: Expr, identity: object) -> Expr:
        op, args = term.op, term.args
        if op == "cast" and (identity == 0 or all(dtypes.is_float(x.type) for x in (term, *args))):
            return make.cast(unmasked(args[0], identity), term.type)
        if op == "mul" and identity == 0 and dtypes.is_integer(term.type):
            return make.rebuild(term, [unmasked(x, 0) for x in args])
        for kept, other in (1, 2), (2, 1):
            if (
                op == "select"
                and isinstance(args[other], Const)
                and args[other].payload == identity
            ):
                parts = _inequalities(args[0], kept == 1)
                if parts and any(x.variables & long for x in parts):
                    tests.extend(parts)
                    return unmasked(args[kept], identity)
        return term

    source = unmasked(reduction.sources[0], reduction.combiner.identities[0].payload)
    where = make.all_of([reduction.where, *tests])
    return replace(formula, reduction=replace(reduction, sources=(source,), where=where))


def _inequalities(condition: Expr, truth: bool) -> list[Expr] | None:
    """Comparisons of indices that all hold just when `condition` has this value."""
    if condition.op == "not":
        return _inequalities(condition.args[0], not truth)
    if condition.op == ("and" if truth else "or"):
        first, second = (_inequalities(x, truth) for x in condition.args)
        return first and second and first + second
    if condition.reads_memory or margin(condition) is None:
        return None
    return [condition if truth else make.negate(condition)]
