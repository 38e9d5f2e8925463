"""On Hopper, gives the fills of a pipeline to one more warp, which drives the copy engine.

    for k in range(n):          producer:                        consumers:
        fill S            ->    for k in range(n):               for k in range(n):
        use S                       wait until a slot is empty       wait until the slot is full
                                    start to fill it                 use it, and mark it empty

Each side counts its iterations through all the loops around, so the producer runs on into a
block's next tile while the consumers store this one.
"""

from dataclasses import replace

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify_body import transform_with_facts
from te.codegen.cuda.calls import instruction
from te.codegen.cuda.tiles.fills import as_fill
from te.codegen.cuda.tiles.tensor_maps import MAP_BYTES, TensorMap, as_tensor_map
from te.dtypes import INDEX
from te.ir import make
from te.ir import stmt as ir
from te.ir.divergence import holds
from te.ir.expr import ZERO, Expr, Var, address, const, load
from te.ir.rebind import Move, free_variables, rebind
from te.targets.gpus import WARP_SIZE


def _is_pipelined(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Produce) and stmt.role.slots > 1


def add_producer_warp(
    kernel: ir.Produce, threads: int, group: Var, facts: Facts
) -> tuple[ir.Produce, list[ir.Buffer]] | None:
    """None unless all of the kernel's shared memory is one pipeline that the engine can fill."""
    sizes, maps = free_variables(kernel.body), list[TensorMap | None]()

    def survey(stmt: ir.Stmt, known: Facts) -> ir.Body:
        if _is_pipelined(stmt):
            maps.append((fill := as_fill(stmt)) and as_tensor_map(fill, sizes, known))
        return (stmt,)

    transform_with_facts(kernel.body, facts, survey)
    blocks, body = [], kernel.body
    while len(body) == 1 and isinstance(body[0], ir.For) and body[0].kind in ir.BLOCKS:
        blocks.append(body[0])
        body = body[0].body
    statements, found = list(ir.statements(body)), [x for x in maps if x is not None]
    homes = [x for x in statements if any(map(_is_pipelined, ir.children(x)))]
    shared = {x for x in ir.used_buffers(body) if x.scope in ir.SHARED}
    ways = [x for x in statements if holds(ir.children(x), _is_pipelined)]
    bound = (x for x in statements if isinstance(x, ir.For) and x.kind in ir.BOUND)
    if (
        not found
        or len(homes) != 1
        or isinstance(homes[0], ir.Produce)
        or shared != {each.target for each in found}
        or any(x.reads_memory for way in ways for x in ir.expressions(way))
        or any(isinstance(x, ir.Let) and x.var.type == INDEX for x in statements)
        or any(
            x.kind is not ir.LoopKind.THREAD_X or x.end is not make.index(threads) for x in bound
        )
    ):
        return None
    slots = max(x.role.slots for x in statements if isinstance(x, ir.Produce))
    writer = _Writer(found, slots, threads, blocks)
    body = writer.both_sides(body, group)
    for loop in reversed(blocks):
        body = (replace(loop, body=body),)
    return ir.Produce(kernel.name, body, replace(kernel.role, mapping="written")), [writer.maps]


class _Writer:
    def __init__(
        self, found: list[TensorMap], slots: int, threads: int, blocks: list[ir.For]
    ) -> None:
        self.found, self.slots, self.threads, self.thread = found, slots, threads, Var("thread")
        count, size = make.index(slots), make.index(len(found) * MAP_BYTES)
        self.rings = {
            x.target: ir.Buffer(x.target.name, x.target.dtype, (count, x.target.size), "shared.dyn")
            for x in found
        }
        self.full, self.empty = (
            ir.Buffer(x, "uint64", (count,), "shared.dyn") for x in ("full", "empty")
        )
        self.staging = ir.Buffer("staging", "uint8", (size,), "shared.dyn")
        self.maps = ir.Buffer("maps", "uint8", (*(loop.end for loop in blocks), size))
        self.block: list[Expr] = [loop.var for loop in blocks]
        # The slot and the parity of its round, as one number below twice the slots.
        self.turn = load(ir.Buffer("turn", "uint8", (), "local"), [])
        self.slot, self.parity = Var("slot"), Var("parity")

    def map_at(self, n: int) -> Expr:
        return address(self.maps, [*self.block, make.index(n * MAP_BYTES)])

    def iteration(self, *body: ir.Stmt) -> ir.Body:
        turn, slots = make.cast(self.turn, INDEX), self.slots
        following = make.select(make.eq(turn, 2 * slots - 1), 0, make.add(turn, 1))
        return (
            ir.Let(self.slot, make.floormod(turn, slots)),
            ir.Let(self.parity, make.floordiv(turn, slots)),
            *body,
            ir.Store(self.turn, make.cast(following, "uint8")),
        )

    def both_sides(self, body: ir.Body, group: Var) -> ir.Body:
        slot, is_leader = Var("slot"), make.eq(self.thread, self.threads)
        groups, odd = divmod(self.threads, 4 * WARP_SIZE)
        is_consumer = make.lt(self.thread, self.threads) if odd else make.lt(group, groups)
        counts = (self.full, 1), (self.empty, self.threads // WARP_SIZE)
        inits = tuple(
            instruction("te_barrier_init", address(x, [slot]), n, aligned=(8,)) for x, n in counts
        )
        start = ir.For(slot, ZERO, make.index(self.slots), ir.LoopKind.UNROLLED, inits)
        staged = [
            address(self.staging, [make.index(n * MAP_BYTES)]) for n in range(len(self.found))
        ]
        describe = (
            x for each, at in zip(self.found, staged, strict=True) for x in each.describe(at)
        )
        publish = (
            instruction("te_map_publish", self.map_at(n), at, aligned=(MAP_BYTES,))
            for n, at in enumerate(staged)
        )
        producer = (
            ir.If(is_leader, tuple(describe)),
            *publish,
            ir.If(is_leader, self.producer(body)),
        )
        body = (
            *map(
                ir.Allocate,
                (*self.rings.values(), self.full, self.empty, self.staging, self.turn.buffer),
            ),
            ir.Store(self.turn, const(0, "uint8")),
            ir.If(is_leader, (start, instruction("te_fence_proxy"))),
            ir.Barrier(),
            ir.If(is_consumer, self.consumer(body), producer),
        )
        end = make.index(self.threads + WARP_SIZE)
        return (ir.For(self.thread, ZERO, end, ir.LoopKind.THREAD_X, body),)

    def producer(self, body: ir.Body) -> ir.Body:
        """Only the loops and tests that lead to the fills."""
        if not any(map(_is_pipelined, body)):
            ways = (stmt for stmt in body if holds((stmt,), _is_pipelined))
            changed = (ir.map_bodies(stmt, self.producer) for stmt in ways)
            return tuple(
                y for x in changed for y in (x.body if isinstance(x, ir.Produce) else (x,))
            )
        full = address(self.full, [self.slot])
        size = sum(int(x.size) * dtypes.itemsize(x.dtype) for x in self.rings)
        loads = (
            stmt
            for n, each in enumerate(self.found)
            for stmt in each.load(self.rings[each.target], self.slot, self.map_at(n), full)
        )
        # In the first round this waits for the phase before the barrier's first, which has passed.
        empty = instruction(
            "te_barrier_wait", address(self.empty, [self.slot]), make.sub(1, self.parity)
        )
        return self.iteration(empty, instruction("te_barrier_expect", full, size), *loads)

    def consumer(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.THREAD_X:
                result += rebind(stmt.body, {stmt.var: self.thread}, {})
            elif isinstance(stmt, ir.Produce) and not _is_pipelined(stmt):
                result.append(ir.Produce(stmt.name, self.consumer(stmt.body)))
            elif not _is_pipelined(stmt) and getattr(stmt, "buffer", None) not in self.rings:
                result.append(ir.map_bodies(stmt, self.consumer))
        if not any(map(_is_pipelined, body)):
            return tuple(result)
        arrive = instruction("te_barrier_arrive", address(self.empty, [self.slot]))
        return self.iteration(
            instruction("te_barrier_wait", address(self.full, [self.slot]), self.parity),
            *rebind(tuple(result), {}, {x: self.in_slot(x) for x in self.rings}),
            instruction("__syncwarp"),
            ir.If(make.eq(make.floormod(self.thread, WARP_SIZE), 0), (arrive,)),
        )

    def in_slot(self, buffer: ir.Buffer) -> Move:
        return self.rings[buffer], lambda indices: [self.slot, buffer.offset(indices)]
