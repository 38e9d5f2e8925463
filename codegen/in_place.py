"""Proves that a function may write an output over an input: no element is read once it is written.

    for o in parallel(n):                      Safe. If the read and the write touch one element,
        for k: total += X[o, k]                they have the same `o`, and within an iteration
        for j: Y[o, j] = X[o, j] / total       they have the same `j` or the read comes first.

This is a dependence test on each read and write. It may fail on a safe pair, and then te copies.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from te.arith.facts import Facts
from te.arith.form import Form, form_of
from te.arith.simplify import simple_form
from te.arith.simplify_body import inside
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Expr, Var


class _Site(NamedTuple):
    access: Access
    is_write: bool
    order: int  # of its statement in the text
    around: tuple[ir.Stmt, ...]  # the enclosing statements, outermost first
    facts: Facts


class _Term(NamedTuple):
    """A part of the read's index minus the write's."""

    step: int  # of which it is a multiple
    low: float
    high: float
    atom: Expr | None  # if it is the difference between this atom's values in the two


def loads_first(function: ir.Function) -> ir.Body:
    """The body, in which a stage with several outputs computes all before it stores any."""
    outputs = {x.target for x in function.parameters if x.role == "output"}

    def is_plain_store(stmt: ir.Stmt) -> bool:
        return isinstance(stmt, ir.Store) and stmt.target.buffer in outputs

    def reordered(body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for is_store, group in itertools.groupby(body, is_plain_store):
            run = [ir.map_bodies(stmt, reordered) for stmt in group]
            stores = [stmt for stmt in run if isinstance(stmt, ir.Store)]
            operands = [x for stmt in stores for x in (stmt.value, *stmt.target.args)]
            read = {x.buffer for x in walk.memory_nodes(operands) if isinstance(x, Access)}
            if is_store and len(run) > 1 and read.isdisjoint(x.target.buffer for x in stores):
                lets = [ir.Let(Var("result", x.value.type), x.value) for x in stores]
                run = [*lets, *map(ir.Store, (x.target for x in stores), (x.var for x in lets))]
            result += run
        return tuple(result)

    return reordered(function.body)


def without_self_copies(body: ir.Body) -> ir.Body:
    """Skips the stores of elements to themselves, so appending to a cache does not copy it."""

    def stores(target: Access, value: Expr) -> ir.Body:
        if value is target:
            return ()
        if value.op == "select" and not value.args[0].reads_memory:
            then, otherwise = (stores(target, arm) for arm in value.args[1:])
            if not then:
                return ir.guarded(make.negate(value.args[0]), otherwise)
            if not otherwise:
                return ir.guarded(value.args[0], then)
        return (ir.Store(target, value),)

    def change(stmt: ir.Stmt) -> ir.Body:
        return stores(stmt.target, stmt.value) if isinstance(stmt, ir.Store) else (stmt,)

    return ir.transform(body, change)


def is_safe(body: ir.Body, source: ir.Buffer, result: ir.Buffer, facts: Facts) -> bool:
    """Both buffers are only accessed by their indices, and equal indices give one element."""
    sites = list(_sites(body, (), facts, itertools.count()))
    reads = [x for x in sites if x.access.buffer is source]
    writes = [x for x in sites if x.access.buffer is result and x.is_write]
    defined = {stmt.var for stmt in ir.statements(body) if isinstance(stmt, ir.For | ir.Let)}
    return all(_is_read_first(read, write, defined) for read in reads for write in writes)


def _sites(
    body: ir.Body, around: tuple[ir.Stmt, ...], facts: Facts, clock: Iterator[int]
) -> Iterator[_Site]:
    for stmt in body:
        order, within = next(clock), (*around, stmt)
        yield from _sites(getattr(stmt, "body", ()), within, inside(facts, stmt), clock)
        yield from _sites(getattr(stmt, "otherwise", ()), within, facts, clock)
        if isinstance(stmt, ir.For | ir.While):  # its test may be made again after each iteration
            order = next(clock)
        for expr in walk.memory_nodes(
            () if isinstance(stmt, ir.Prefetch) else ir.expressions(stmt)
        ):
            if isinstance(expr, Access):
                is_write = isinstance(stmt, ir.Store) and expr is stmt.target
                yield _Site(expr, is_write, order, within, facts)
        facts = inside(facts, stmt) if isinstance(stmt, ir.Let) else facts


def _is_read_first(read: _Site, write: _Site, defined: set[Var]) -> bool:
    if read.order > write.order:
        return False
    pairs = zip(read.around, write.around, strict=False)
    common = [a for a, _ in itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)]
    if not common:
        return True
    # On a GPU nothing makes the threads of one loop wait for those of another in the same kernel.
    own = (*read.around[len(common) :], *write.around[len(common) :])
    concurrent = ir.BOUND | {ir.LoopKind.PARALLEL}
    if any(isinstance(x, ir.For) and x.kind in concurrent for x in own):
        return False
    if any(isinstance(stmt, ir.While) for stmt in common):
        return False
    loops = {stmt.var for stmt in common if isinstance(stmt, ir.For)}
    equal = _Equalities(read, write, loops, defined).solve()
    return all(var in equal or len(set(write.facts.limits(form_of(var)))) == 1 for var in loops)


class _Equalities:
    """Finds the atoms that have one value in the read and the write if those touch one element."""

    def __init__(self, read: _Site, write: _Site, loops: set[Var], defined: set[Var]) -> None:
        self._read, self._write = read, write
        self._loops, self._own = loops, defined - loops
        self._equal: set[Expr] = set()

    def solve(self) -> set[Expr]:
        buffer, sites = self._write.access.buffer, (self._read, self._write)
        indices = zip(self._read.access.args, self._write.access.args, strict=True)
        equations = [(form_of(a), form_of(b)) for a, b in indices]
        # The position in a dense array undoes a fusion of all axes.
        not_empty = [form_of(size) - 1 for size in buffer.shape]
        a, b = (simple_form(buffer.offset(x.access.args), x.facts.adding(not_empty)) for x in sites)
        equations.append((a, b))
        count = -1
        while count < len(self._equal):
            count = len(self._equal)
            for a, b in (*equations, *((form, form) for form in self._dividends())):
                self._equal.update(_lone_atoms(self._terms(a, b), a.constant - b.constant))
        return self._equal

    def _is_equal(self, atom: Expr) -> bool:
        varying = (self._loops - self._equal) | self._own
        return atom in self._equal or (not atom.reads_memory and atom.variables.isdisjoint(varying))

    def _dividends(self) -> Iterator[Form]:
        """Those whose quotient and remainder are both equal."""
        for atom in [x for x in self._equal if x.op == "floormod"]:
            quotient = simple_form(make.floordiv(*atom.args), self._write.facts)
            is_nonzero = self._write.facts.nonnegative(form_of(atom.args[1]) - 1)
            if is_nonzero and all(map(self._is_equal, (*quotient.terms, atom.args[1]))):
                yield form_of(atom.args[0])

    def _terms(self, read: Form, write: Form) -> list[_Term]:
        terms = []
        for atom in {*read.terms, *write.terms}:
            a, b = read.terms.get(atom, 0), write.terms.get(atom, 0)
            if a == b and self._is_equal(atom):
                continue
            first = self._read.facts.limits(Form({atom: a})) if a else (0, 0)
            second = self._write.facts.limits(Form({atom: b})) if b else (0, 0)
            is_common = a == b and not atom.reads_memory and atom.variables.isdisjoint(self._own)
            low, high = first[0] - second[1], first[1] - second[0]
            terms.append(_Term(math.gcd(a, b), low, high, atom if is_common else None))
        return sorted(terms, key=lambda term: term.step)


def _lone_atoms(terms: Sequence[_Term], constant: int) -> Iterator[Expr]:
    """The terms and the constant add up to 0. Yields the atoms whose term is 0 by itself.

    As with the digits of a number, where the lower terms cannot make up for one step of the
    higher ones, each part is 0.
    """
    start, low, high = 0, float(constant), float(constant)
    for end, term in enumerate(terms, 1):
        low, high = low + term.low, high + term.high
        step = math.gcd(*(x.step for x in terms[end:])) or math.inf
        if end == len(terms) or (-step < low and high < step):
            if end == start + 1 and term.atom is not None and (start or not constant):
                yield term.atom
            start, low, high = end, 0, 0
