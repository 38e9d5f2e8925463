"""Gives each compute at most one reduction, by moving the others into stages of their own.

C[i] = sum(A[i, k]) / max(A[i, r])    ->    C.max[i] = max(A[i, r])
                                            C[i] = sum(A[i, k]) / C.max[i]
"""

from collections.abc import Sequence

from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.arith.simplify import simplify
from te.dtypes import HANDLE
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir.expr import TRUE, ZERO, Call, Expr, IterVar, Range, Read, Var, read
from te.reduction import Reduce, Reduction
from te.tensor import ComputeOp, Formula

_Scope = dict[IterVar, Range]


def make_formula(name: str, axes: Sequence[IterVar], values: Sequence[Expr]) -> Formula:
    """The formula of a compute whose body is `values`."""
    own = frozenset(axes)
    for value in values:
        for var in value.variables - own:
            if isinstance(var, IterVar):
                advice = "Reduce over it, as in te.sum(x, axis=...)." if var.reduces else ""
                raise DefinitionError(
                    f"{name} uses the axis {var.name}, which is not its own. {advice}".strip()
                )
    for expr in walk.memory_nodes(values):
        if (
            expr.op == "load"
            or expr.type == HANDLE
            or (isinstance(expr, Call) and not expr.callee.pure)
        ):
            raise DefinitionError(
                f"{name} uses {expr}, which belongs in te.extern. "
                "A compute may only read tensors and call te.tir.call_pure_extern."
            )
    return _formula(name, {axis: axis.bounds for axis in axes}, values)


def _formula(name: str, scope: _Scope, values: Sequence[Expr]) -> Formula:
    found = _outermost(scope, [(value, TRUE) for value in values])
    if not found:
        return Formula(tuple(values))
    # The reduction that varies with the most axes stays, so the least is recomputed.
    kept = max(found, key=lambda pair: len(pair[0].components()[0].variables & scope.keys()))
    replacements = _hoist(name, scope, [pair for pair in found if pair is not kept])
    reduction = kept[0].restricted(kept[1])
    inside = scope | dict(zip(reduction.axes, reduction.ranges, strict=True))
    sources = [(source, reduction.where) for source in reduction.sources]
    others = [(operand, TRUE) for operand in reduction.operands[len(sources) :]]
    nested = _outermost(inside, sources + others)
    inner = _hoist(name, inside, nested)
    plain = Formula.reducing(reduction.map(lambda expr: walk.replace(expr, inner)))
    replacements |= _standing_for(kept[0], plain.results)
    finished = tuple(walk.replace(value, replacements) for value in values)
    return Formula(finished, plain.reduction, plain.results)


def _standing_for(reduction: Reduction, results: Sequence[Expr]) -> dict[int, Expr]:
    return {old.serial: new for old, new in zip(reduction.components(), results, strict=True)}


def _has_reduction(expr: Expr) -> bool:
    return any(isinstance(item, Reduce) for item in walk.memory_nodes([expr]))


def _is_safe(reduction: Reduction, scope: _Scope) -> bool:
    """Whether the reduction stays inside its tensors even where its result is not used."""
    nodes = list(walk.memory_nodes(reduction.components()[:1]))
    ranges = dict(scope)
    for item in (expr.reduction for expr in reversed(nodes) if isinstance(expr, Reduce)):
        ranges |= dict(zip(item.axes, item.ranges, strict=True))
    facts = Facts()
    for axis, bounds in ranges.items():
        facts = facts.bind(axis, *bounds)
    return all(
        simplify(make.within(index, 0, extent), facts) is TRUE
        for expr in nodes
        if isinstance(expr, Read)
        for index, extent in zip(expr.args, expr.tensor.shape, strict=True)
    )


def _outermost(scope: _Scope, roots: Sequence[tuple[Expr, Expr]]) -> list[tuple[Reduction, Expr]]:
    """The reductions that lie in no other, each with a condition that holds where it is used."""
    found: dict[tuple[object, ...], tuple[Reduction, list[Expr]]] = {}
    for root, outer in roots:
        if not _has_reduction(root):
            continue
        nodes = walk.postorder([root], lambda e: () if isinstance(e, Reduce) else e.args)
        visible = {expr.serial for expr in nodes if isinstance(expr, Reduce)}
        for expr, condition in walk.reaching_conditions(root, lambda e: isinstance(e, Reduce)):
            if isinstance(expr, Reduce) and expr.serial in visible:
                parts = make.conjuncts(make.all_of([outer, condition]))
                bound = frozenset(expr.payload.axes)
                usable = [part for part in parts if not part.variables & bound]
                # Keeping such a condition computes its reduction again, so it takes a reason.
                if any(map(_has_reduction, usable)) and _is_safe(expr.reduction, scope):
                    usable = [part for part in usable if not _has_reduction(part)]
                key = (expr.payload.combiner, *(x.serial for x in expr.payload.axes + expr.args))
                found.setdefault(key, (expr.reduction, []))[1].append(make.all_of(usable))
    return [(item, make.any_of({c.serial: c for c in cs}.values())) for item, cs in found.values()]


def _hoist(name: str, scope: _Scope, found: list[tuple[Reduction, Expr]]) -> dict[int, Expr]:
    """Makes a stage of each reduction, and maps its results to reads of that stage."""
    replacements: dict[int, Expr] = {}
    for reduction, condition in found:
        needed = set(reduction.components()[0].variables)
        if not condition.variables <= needed and not _is_safe(reduction, scope):
            needed |= condition.variables
        for axis in reversed(scope):
            if axis in needed:
                needed |= scope[axis].min.variables | scope[axis].extent.variables
        used = {axis: bounds for axis, bounds in scope.items() if axis in needed}
        unused = frozenset(scope.keys() - needed)
        parts = [part for part in make.conjuncts(condition) if part.variables.isdisjoint(unused)]

        axes, indices, values = [], [], dict[Var, Expr]()
        for axis, hull in _hulls(name, used).items():
            axes.append(IterVar(axis.name, Range(ZERO, hull.extent), IterVar.DataPar))
            indices.append(make.sub(axis, hull.min))
            values[axis] = make.add(axes[-1], hull.min)
            if any(bound.variables & scope.keys() for bound in used[axis]):
                parts.insert(0, make.within(axis, used[axis].min, make.add(*used[axis])))
        moved = reduction.restricted(make.all_of(parts)).components()
        label = f"{name}.{reduction.combiner.name}"
        body = [walk.substitute(component, values) for component in moved]
        op = ComputeOp(label, axes, _formula(label, {a: a.bounds for a in axes}, body))
        replacements |= _standing_for(reduction, [read(x, indices) for x in op.output_tensors])
    return replacements


def _hulls(name: str, scope: _Scope) -> _Scope:
    """For each axis, a range that holds it whatever the other axes are."""
    relaxer = Relaxer({}, Facts())
    hulls: _Scope = {}
    for axis, bounds in scope.items():
        relaxer.relax(axis, *bounds)
        interval = relaxer.of(form_of(axis))
        if interval.low is None or interval.high is None or any(b.reads_memory for b in bounds):
            raise DefinitionError(
                f"A reduction inside {name} depends on {axis.name}, whose range is loaded from a "
                "tensor, so it has no shape. Declare it as a compute of its own."
            )
        hulls[axis] = Range(interval.low.expr(), (interval.high - interval.low + 1).expr())
    return hulls
