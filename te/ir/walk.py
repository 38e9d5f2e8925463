"""Walks over expressions. They visit a shared node once, and never recurse."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from te.ir import make, semantics
from te.ir.expr import Expr, Var


def postorder(
    roots: Iterable[Expr], operands: Callable[[Expr], Sequence[Expr]] | None = None
) -> list[Expr]:
    """Every node once, operands first and from left to right."""
    order: list[Expr] = []
    seen: set[int] = set()
    parents: list[tuple[Expr, Iterator[Expr]]] = []  # each with the nodes that follow it
    rest = iter(list(roots))
    while True:
        for expr in rest:
            if expr.serial not in seen:
                seen.add(expr.serial)
                if args := expr.args if operands is None else operands(expr):
                    parents.append((expr, rest))
                    rest = iter(args)
                    break
                order.append(expr)
        else:
            if not parents:
                return order
            expr, rest = parents.pop()
            order.append(expr)


def memory_nodes(roots: Iterable[Expr]) -> Iterator[Expr]:
    """The nodes that read memory or stand on one that does."""
    reading = [root for root in roots if root.reads_memory]
    return iter(postorder(reading, lambda expr: [arg for arg in expr.args if arg.reads_memory]))


class Again(NamedTuple):
    """A rule's answer that is itself to be rewritten."""

    expr: Expr


def rewrite(
    root: Expr,
    rule: Callable[[Expr], Expr | Again],
    keep: Callable[[Expr], bool] | None = None,
    memo: dict[int, Expr] | None = None,
) -> Expr:
    """Applies `rule` to each node, after its operands. Nodes that `keep` accepts stay whole."""
    done = {} if memo is None else memo
    forwards: dict[int, Expr] = {}
    pending = [root]
    while pending:
        expr = pending[-1]
        if expr.serial in done:
            pending.pop()
        elif expr.serial in forwards:
            done[expr.serial] = done[forwards[expr.serial].serial]
        elif keep is not None and keep(expr):
            done[expr.serial] = expr
        elif waiting := [arg for arg in expr.args if arg.serial not in done]:
            pending += waiting[::-1]
        else:
            result = rule(make.rebuild(expr, [done[arg.serial] for arg in expr.args]))
            if isinstance(result, Again):
                forwards[expr.serial] = result.expr
                pending.append(result.expr)
            else:
                done[expr.serial] = result
    return done[root.serial]


def replace(root: Expr, replacements: Mapping[int, Expr]) -> Expr:
    """Replaces the nodes with these serials."""
    return rewrite(root, lambda expr: expr, memo=dict(replacements))


def substitute(root: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Replaces variables, all at once."""
    if not values:
        return root
    memo = {var.serial: values[var] for var in root.variables if var in values}
    if not memo:
        return root
    names = frozenset(values)

    def changing(expr: Expr) -> list[Expr]:
        return [x for x in expr.args if x.args and not names.isdisjoint(x.variables)]

    for expr in postorder([root], changing) if root.args else ():
        memo[expr.serial] = make.rebuild(expr, [memo.get(x.serial, x) for x in expr.args])
    return memo[root.serial]


Path = tuple[tuple[Expr, bool], ...]

# With more ways to a node than this, only the conditions that they share are kept.
_MOST_PATHS = 8
# Conditions beyond this many are dropped, which can only make a proof fail.
_LONGEST_PATH = 24


def guard_of(expr: Expr, position: int) -> tuple[Expr, bool] | None:
    """The condition, and its value, under which a lazy operator evaluates an operand."""
    if position == 0 or expr.op not in ("select", "and", "or"):
        return None
    return expr.args[0], position == 1 and expr.op != "or"


class Reached(NamedTuple):
    expr: Expr
    path: Path  # conditions that hold when `expr` is evaluated this way
    complete: bool  # whether they also suffice


def accesses(roots: Iterable[tuple[Expr, Path]]) -> list[Reached]:
    """Each read of memory, with each set of conditions under which it is evaluated."""
    roots = list(roots)
    ways: dict[int, list[Reached]] = {}

    def reach(expr: Expr, path: Path, complete: bool) -> None:
        known = ways.setdefault(expr.serial, [])
        if any(_contains(path, way.path) and way.complete >= complete for way in known):
            return
        known.append(Reached(expr, path, complete))
        if len(known) > _MOST_PATHS:
            shared = tuple(c for c in path if all(_contains(way.path, (c,)) for way in known))
            known[:] = [Reached(expr, shared, False)]

    for root, path in roots:
        reach(root, path, True)
    nodes = list(memory_nodes(root for root, _ in roots))
    for expr in reversed(nodes):
        for position, arg in enumerate(expr.args):
            if arg.reads_memory:
                guard = guard_of(expr, position)
                for _, path, complete in ways[expr.serial]:
                    path = path if guard is None else (*path, guard)
                    reach(arg, path[-_LONGEST_PATH:], complete and len(path) <= _LONGEST_PATH)
    return [way for expr in nodes if expr.op in ("read", "load") for way in ways[expr.serial]]


def _contains(path: Path, part: Path) -> bool:
    return all(any(a is b and x == y for a, x in path) for b, y in part)


def eager_operands(expr: Expr) -> list[Expr]:
    """Those that are evaluated whenever `expr` is."""
    return [arg for position, arg in enumerate(expr.args) if guard_of(expr, position) is None]


def reaching_conditions(root: Expr, wanted: Callable[[Expr], bool]) -> list[tuple[Expr, Expr]]:
    """Each wanted node, operands first, with the exact condition for its being evaluated."""
    nodes = postorder([root])
    leads: set[int] = set()
    for expr in nodes:
        if wanted(expr) or any(arg.serial in leads for arg in expr.args):
            leads.add(expr.serial)
    ways: dict[int, dict[int, Expr]] = {root.serial: {0: make.all_of([])}}
    found = []
    for expr in reversed(nodes):
        if expr.serial not in leads:
            continue
        condition = make.any_of(ways[expr.serial].values())
        if wanted(expr):
            found.append((expr, condition))
        for position, arg in enumerate(expr.args):
            if arg.serial in leads:
                way = condition
                if guard := guard_of(expr, position):
                    way = make.all_of([way, guard[0] if guard[1] else make.negate(guard[0])])
                ways.setdefault(arg.serial, {})[way.serial] = way
    return found[::-1]


def evaluate(roots: Sequence[Expr], values: Mapping[Var, Any]) -> list[Any]:
    """The values of expressions that read no memory."""
    found = {var.serial: value for var, value in values.items()}
    for expr in postorder(roots):
        if expr.op == "const":
            found[expr.serial] = expr.payload
        elif expr.op != "var":
            operands = [found[arg.serial] for arg in expr.args]
            found[expr.serial] = semantics.evaluate(expr.op, expr.type, operands)
    return [found[root.serial] for root in roots]
