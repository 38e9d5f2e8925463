"""Finds the statements of each stage in the loop IR, and counts how often they run."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from te.dtypes import INDEX
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Expr, Load, Var
from te.schedule import Stage

# A count that would have to visit more iterations than this is given up.
_MOST_POINTS = 1 << 22
_OPERATORS: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative,
    "floordiv": np.floor_divide, "floormod": np.mod, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "select": np.where,
    "bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift, "shift_right": np.right_shift,
    "cast": lambda value: np.asarray(value).astype("int64"),
}  # fmt: skip


class Site(NamedTuple):
    """A statement, with what is around it."""

    stmt: ir.Stmt
    role: ir.Role
    bindings: tuple[ir.For | ir.Let, ...]  # outermost first
    conditions: tuple[Expr, ...]
    name: str = ""  # of the innermost `Produce`

    @property
    def loops(self) -> tuple[ir.For, ...]:
        return tuple(x for x in self.bindings if isinstance(x, ir.For))

    @property
    def lets(self) -> tuple[ir.Let, ...]:
        return tuple(x for x in self.bindings if isinstance(x, ir.Let))

    @property
    def stage(self) -> Stage | None:
        return self.role.origin if isinstance(self.role.origin, Stage) else None

    @property
    def accesses(self) -> list[tuple[Access, bool]]:
        """Each element that the statement touches, and whether it writes it."""
        target = self.stmt.target if isinstance(self.stmt, ir.Store | ir.Copy) else None
        roots = ir.expressions(self.stmt)[target is not None :]
        reads = [(x, False) for x in walk.memory_nodes(roots) if isinstance(x, Load)]
        return [*reads, (target, True)] if target is not None else list(reads)


def sites(body: ir.Body, outer: Site | None = None) -> Iterator[Site]:
    here = outer or Site(ir.Barrier(), ir.Role(), (), ())
    for stmt in body:
        here = here._replace(stmt=stmt)
        yield here
        if isinstance(stmt, ir.Let):
            here = here._replace(bindings=(*here.bindings, stmt))
        elif isinstance(stmt, ir.Produce):
            yield from sites(stmt.body, here._replace(role=stmt.role, name=stmt.name))
        elif isinstance(stmt, ir.For):
            yield from sites(stmt.body, here._replace(bindings=(*here.bindings, stmt)))
        elif isinstance(stmt, ir.If):
            for branch, test in (stmt.body, stmt.condition), (stmt.otherwise, None):
                test = make.negate(stmt.condition) if test is None else test
                yield from sites(branch, here._replace(conditions=(*here.conditions, test)))
        else:
            yield from sites(ir.children(stmt), here)


def evaluate(root: Expr, values: Mapping[Any, Any]) -> Any:
    """An index or a condition, on numbers or arrays. None if it depends on anything else."""
    found: dict[int, Any] = {}
    for expr in walk.postorder([root]):
        if values.get(expr) is not None:
            found[expr.serial] = values[expr]
        elif expr.op == "const":
            found[expr.serial] = expr.payload
        elif expr.op in _OPERATORS and expr.type.startswith((INDEX, "bool", "int", "uint")):
            with np.errstate(all="ignore"):
                found[expr.serial] = _OPERATORS[expr.op](*(found[x.serial] for x in expr.args))
        else:
            return None
    return found[root.serial]


def executions(
    site: Site, sizes: Mapping[Var, int], ignored: Collection[ir.LoopKind] = ()
) -> int | None:
    """How often a statement runs. A loop of an `ignored` kind counts once."""
    loops = [loop for loop in site.loops if loop.kind not in ignored]
    known = {loop.var for loop in loops} | sizes.keys()
    parts = (part for condition in site.conditions for part in make.conjuncts(condition))
    tests = [part for part in parts if part.variables <= known and not part.reads_memory]
    # Loops that no bound or guard ties together are counted apart, and multiplied.
    groups = [{loop.var} for loop in loops]
    ties = [x.begin.variables | x.end.variables | {x.var} for x in loops]
    for tie in ties + [test.variables for test in tests]:
        joined = set().union(*(group for group in groups if group & tie))
        groups = [group for group in groups if not group & tie] + [joined] * bool(joined)
    total = int(all(evaluate(x, sizes) for x in tests if x.variables <= sizes.keys()))
    for group in groups:
        own = [test for test in tests if test.variables & group]
        count = _count([loop for loop in loops if loop.var in group], own, sizes)
        if count is None:
            return None
        total *= count
    return total


def _count(loops: Sequence[ir.For], tests: Sequence[Expr], sizes: Mapping[Var, int]) -> int | None:
    values: dict[Var, Any] = {}
    points = 1
    for loop in loops:
        begin, end = (evaluate(bound, {**sizes, **values}) for bound in (loop.begin, loop.end))
        if begin is None or end is None:
            return None
        extents = np.broadcast_to(np.maximum(end - begin, 0), points)
        total = int(extents.sum())
        if loop is loops[-1] and not tests:
            return total
        if total > _MOST_POINTS:
            return None
        starts = np.repeat(np.cumsum(extents) - extents - begin, extents)
        values = {var: np.repeat(value, extents) for var, value in values.items()}
        values[loop.var], points = np.arange(total) - starts, total
    runs = np.ones(points, bool)
    for test in tests:
        holds = evaluate(test, {**sizes, **values})
        runs &= True if holds is None else holds
    return int(runs.sum())


def extent_of(loop: ir.For, site: Site, sizes: Mapping[Var, int]) -> int:
    """The iterations of a loop around `site`, the first time that it runs. 1 if data decide."""
    firsts: dict[Var, int] = {**{x.var: 0 for x in site.loops}, **sizes}
    return max(int(evaluate(make.sub(loop.end, loop.begin), firsts) or 1), 1)


def most_iterations(loop: ir.For, site: Site, sizes: Mapping[Var, int]) -> int:
    """Of a loop that grows and shrinks with the one around it, as a wavefront does."""
    most, extent = extent_of(loop, site, sizes), make.sub(loop.end, loop.begin)
    values: dict[Var, Any] = {**{x.var: 0 for x in site.loops}, **sizes}
    for outer in [x for x in site.loops if x.var in extent.variables][-1:]:
        values[outer.var] = np.arange(min(extent_of(outer, site, sizes), _MOST_POINTS))
        if (extents := evaluate(extent, values)) is not None:
            most = max(most, int(np.max(extents)))
    return most


def weight(site: Site, sizes: Mapping[Var, int]) -> int:
    """Roughly how often a statement runs, whatever its guards."""
    return math.prod(extent_of(loop, site, sizes) for loop in site.loops)
