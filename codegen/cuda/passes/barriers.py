"""Puts a barrier between any two accesses to shared memory that may race.

    for k in range(n):              for k in range(n):
        fill S                          barrier()      # the last reads of S are done
        read S              ->          fill S
                                        barrier()      # all of S is there
                                        read S

This runs after memory is laid out, since buffers that share a place conflict too. A barrier only
ever stands where all threads come by equally often.
"""

from typing import NamedTuple

from te.codegen.cuda.passes.shared_memory import SharedPlan
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.divergence import holds, is_joint, uneven_loop
from te.ir.expr import Access, Address, Call, Expr, Var, integer


class _Use(NamedTuple):
    buffer: ir.Buffer
    writes: bool
    # By the stage that is computing the buffer, in which each element belongs to one thread.
    own: bool = False
    # Of a slot of a pipeline that this iteration does not read.
    ahead: bool = False


_Uses = frozenset[_Use]


class _Fenced(NamedTuple):
    body: ir.Body
    head: _Uses  # what may happen before its first barrier
    tail: _Uses  # and after its last
    waits: bool  # whether it is sure to reach one


def place_barriers(body: ir.Body, plan: SharedPlan, stage: str) -> ir.Body:
    return _Placer(body, plan, stage).sequence(body, frozenset()).body if plan.sizes else body


class _Placer:
    def __init__(self, body: ir.Body, plan: SharedPlan, stage: str) -> None:
        self.plan, self.stage = plan, stage
        stages = (stmt for stmt in ir.statements(body) if isinstance(stmt, ir.Produce))
        self.produced = {buffer for stmt in stages for buffer in stmt.role.outputs}
        self.varying: set[Var] = set()

    def differs(self, expr: Expr) -> bool:
        """Whether threads of one block may see different values."""
        return not expr.variables.isdisjoint(self.varying) or any(
            (isinstance(x, Access) and x.buffer.scope == "local")
            or (isinstance(x, Call) and not x.callee.pure)  # an atomic gives each its own ticket
            for x in walk.memory_nodes([expr])
        )

    def conflict(self, earlier: _Uses, later: _Uses) -> bool:
        return any(
            (a.writes or b.writes)
            and self.plan.overlap(a.buffer, b.buffer)
            and not (a.buffer is b.buffer and a.buffer.scope == ir.WARP_SHARED)
            and not (a.buffer is b.buffer and ((a.own and b.own) or a.ahead or b.ahead))
            for a in earlier
            for b in later
        )

    def sequence(self, body: ir.Body, making: frozenset[ir.Buffer]) -> _Fenced:
        """`making` has the buffers of the stages that `body` is a part of."""
        return self.join([self.statement(stmt, making) for stmt in body], _Uses())

    def join(self, parts: list[_Fenced], carried: _Uses) -> _Fenced:
        """`carried` is what the iteration before may have left unfinished."""
        body: list[ir.Stmt] = []
        head, pending, waits = _Uses(), _Uses(), False
        for part in parts:
            if self.conflict(pending, part.head) or self.conflict(carried, _settled(part.head)):
                body.append(ir.Barrier())
                pending, carried, waits = _Uses(), _Uses(), True
            body += part.body
            head |= _Uses() if waits else part.head
            if part.waits:
                pending, carried, waits = _Uses(), _Uses(), True
            pending |= part.tail
        return _Fenced(tuple(body), head, pending, waits)

    def statement(self, stmt: ir.Stmt, making: frozenset[ir.Buffer]) -> _Fenced:
        differs = any(map(self.differs, ir.expressions(stmt)))
        if isinstance(stmt, ir.Barrier):
            return _Fenced((stmt,), _Uses(), _Uses(), True)
        if (isinstance(stmt, ir.Let) and differs) or (
            isinstance(stmt, ir.For) and stmt.kind in ir.THREADS
        ):
            self.varying.add(stmt.var)
        if isinstance(stmt, ir.Produce):
            return self.stage_of(stmt, making)
        if isinstance(stmt, ir.For) and differs and holds(stmt.body, is_joint):
            raise uneven_loop(stmt, self.stage)
        uses = self.uses((stmt,), making)
        if differs or not ir.children(stmt) or not uses:
            return _Fenced((stmt,), uses, uses, False)
        tested = self.uses((ir.map_bodies(stmt, lambda _: ()),), making)
        count = integer(make.sub(stmt.end, stmt.begin)) if isinstance(stmt, ir.For) else None
        count = 1 if isinstance(stmt, ir.For) and stmt.kind in ir.BOUND else count
        repeats = not isinstance(stmt, ir.If) and count != 1
        branches: list[_Fenced] = []

        def fence(body: ir.Body) -> ir.Body:
            # What the statement itself reads comes before its body, and in a loop after it too.
            test = _Fenced((), tested, tested, False)
            parts = [test, *(self.statement(each, making) for each in body)]
            parts += [test] if isinstance(stmt, ir.While) else []
            once = self.join(parts, _Uses())
            branches.append(self.join(parts, _settled(once.tail)) if repeats else once)
            return branches[-1].body

        changed = ir.map_bodies(stmt, fence)
        head = _Uses().union(*(branch.head for branch in branches))
        tail = _Uses().union(*(branch.tail for branch in branches))
        if repeats:
            head, tail = _settled(head), _settled(tail)
        return _Fenced((changed,), head, tail, branches[0].waits and (count or 0) > 0)

    def stage_of(self, stage: ir.Produce, making: frozenset[ir.Buffer]) -> _Fenced:
        outputs, ahead = stage.role.outputs, stage.role.ahead
        inner = self.sequence(stage.body, making | frozenset(outputs))

        def finished(uses: _Uses) -> _Uses:
            return _Uses(
                _Use(x.buffer, True, False, ahead) if x.buffer in outputs else x for x in uses
            )

        body = (ir.Produce(stage.name, inner.body, stage.role),)
        return _Fenced(body, finished(inner.head), finished(inner.tail), inner.waits)

    def uses(self, body: ir.Body, making: frozenset[ir.Buffer]) -> _Uses:
        found = set()
        for stmt in ir.statements(body):
            target = stmt.target if isinstance(stmt, ir.Store | ir.Copy) else None
            for expr in walk.memory_nodes(ir.expressions(stmt)):
                if isinstance(expr, Access) and expr.buffer in self.plan.sizes:
                    lent = isinstance(expr, Address) and expr.buffer not in self.produced
                    own = expr.buffer in making
                    found.add(_Use(expr.buffer, own or lent or expr is target, own))
        return _Uses(found)


def _settled(uses: _Uses) -> _Uses:
    """Seen from another iteration, the slots of a pipeline have changed places."""
    return _Uses(use._replace(ahead=False) for use in uses)
