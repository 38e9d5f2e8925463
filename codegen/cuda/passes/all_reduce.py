"""Folds the accumulators of a block's threads, by shuffles within a warp and memory between warps.

    all_reduce(sum, threadIdx.x, t)      ->      t += shuffle_xor(t, 16)
                                                 ...
                                                 t += shuffle_xor(t, 1)

The threads of one group lie `stride` apart, and a group may begin and end anywhere in a warp.
"""

from collections.abc import Sequence

from te import dtypes
from te.codegen.cuda.geometry import BLOCK, Geometry
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import ONE, TRUE, Call, Callee, Expr, Var, const, integer, load, node
from te.targets.gpus import WARP_SIZE

_ALL_LANES = const(2**WARP_SIZE - 1, "uint32")


def lower_all_reduces(body: ir.Body, geometry: Geometry) -> ir.Body:
    return ir.transform(
        body, lambda s: _Fold(s, geometry).build() if isinstance(s, ir.AllReduce) else (s,)
    )


def _powers_below(limit: int) -> list[int]:
    return [1 << n for n in range((limit - 1).bit_length())]


class _Fold:
    def __init__(self, stmt: ir.AllReduce, geometry: Geometry) -> None:
        self.values, self.combiner = stmt.accumulators, stmt.combiner
        self.width, self.member = geometry.extents[stmt.axis], geometry.indices[stmt.axis]
        self.stride = geometry.count(BLOCK[: BLOCK.index(stmt.axis)])
        self.thread, self.threads = geometry.position(BLOCK), geometry.count(BLOCK)
        self.lane = make.floormod(self.thread, WARP_SIZE)
        self.warp = make.floordiv(self.thread, WARP_SIZE)
        later = BLOCK[BLOCK.index(stmt.axis) + 1 :]
        self.group, self.groups = geometry.position(later), geometry.count(later)
        self.first = make.sub(self.thread, make.mul(self.member, self.stride))

    def build(self) -> ir.Body:
        width, stride = integer(self.width), integer(self.stride)
        if width == 1:
            return ()
        aligned = width is not None and stride is not None and WARP_SIZE % (width * stride) == 0
        # A butterfly leaves the result in every lane, but each lane folds in an order of its own.
        if self.combiner.builtin and width is not None and stride is not None:
            if aligned:
                return self.butterfly(width, stride)
            if stride == 1 and width % WARP_SIZE == 0:
                return self.whole_warps(width // WARP_SIZE)
        if aligned or (integer(self.threads) or WARP_SIZE + 1) <= WARP_SIZE:
            head = make.floormod(self.first, WARP_SIZE)
            results = [self.shuffle("__shfl_sync", value, head) for value in self.values]
            return (*self.toward_heads(), *map(ir.Store, self.values, results))
        return (*self.toward_heads(), *(self.dense_heads() if stride == 1 else self.spaced_heads()))

    def shuffle(self, name: str, value: Expr, amount: Expr | int) -> Expr:
        mask: Expr = _ALL_LANES
        if (partial := make.floormod(self.threads, WARP_SIZE)) is not make.index(0):
            some = make.cast(make.sub(make.apply("shift_left", ONE, partial), 1), "uint32")
            mask = make.select(make.lt(self.thread, make.sub(self.threads, partial)), mask, some)
        carrier = value.type
        if dtypes.BITS[carrier] < 32:
            carrier = "float32" if dtypes.is_float(carrier) else "int32"
        operands = [mask, make.cast(value, carrier), make.index(amount)]
        call = node(Call, "call", carrier, operands, Callee(name, False, object()))
        return make.cast(call, value.type)

    def fold(self, others: Sequence[Expr], condition: Expr = TRUE) -> ir.Body:
        """Folds in values that come later. All lanes evaluate them, whatever the condition."""
        names = [Var("other", other.type) for other in others]
        results = self.combiner.combine(self.values, names)
        # Truth values fold by || and &&, which would let some lanes skip a shuffle.
        if self.combiner.builtin and condition is TRUE and others[0].type != "bool":
            return (ir.Store(self.values[0], self.combiner.combine(self.values, others)[0]),)
        stores: ir.Body = (ir.Store(self.values[0], results[0]),)
        if len(results) > 1:
            new = [Var("next", result.type) for result in results]
            stores = (*map(ir.Let, new, results), *map(ir.Store, self.values, new))
        return (*map(ir.Let, names, others), *ir.guarded(condition, stores))

    def butterfly(self, width: int, stride: int) -> ir.Body:
        steps = [step * stride for step in reversed(_powers_below(width))]
        others = (self.shuffle("__shfl_xor_sync", self.values[0], step) for step in steps)
        return tuple(stmt for other in others for stmt in self.fold([other]))

    def toward_heads(self) -> ir.Body:
        """Folds a group's members in each warp into the first of them, its head."""
        body: list[ir.Stmt] = []
        most = -(-WARP_SIZE // (integer(self.stride) or 1))
        for step in _powers_below(min(integer(self.width) or most, most)):
            distance = make.mul(self.stride, step)
            in_group = make.lt(make.add(self.member, step), self.width)
            in_warp = make.lt(make.add(self.lane, distance), WARP_SIZE)
            others = [self.shuffle("__shfl_down_sync", value, distance) for value in self.values]
            body += self.fold(others, make.all_of([in_group, in_warp]))
        return tuple(body)

    def publish(self, size: Expr, slot: Expr, condition: Expr) -> tuple[ir.Body, list[ir.Buffer]]:
        """Stores the accumulators of some threads in shared memory."""
        names = (f"{value.buffer.name}s" for value in self.values)
        buffers = [
            ir.Buffer(name, value.type, (size,), "shared")
            for name, value in zip(names, self.values, strict=True)
        ]
        stores = tuple(map(ir.Store, (load(buffer, [slot]) for buffer in buffers), self.values))
        role = ir.Role(outputs=tuple(buffers), spans=ir.THREADS)
        produce = ir.Produce(buffers[0].name, (ir.If(condition, stores),), role)
        return (*map(ir.Allocate, buffers), produce), buffers

    def whole_warps(self, count: int) -> ir.Body:
        warps = make.floordiv(self.threads, WARP_SIZE)
        publish, (parts,) = self.publish(warps, self.warp, make.eq(self.lane, 0))
        lanes = 1 << (count - 1).bit_length()
        part = make.floormod(self.lane, lanes)
        value: Expr = load(parts, [make.add(make.mul(self.group, count), part)])
        if lanes != count:
            value = make.select(make.lt(part, count), value, self.combiner.identities[0])
        gather = ir.Store(self.values[0], value)
        return (*self.butterfly(WARP_SIZE, 1), *publish, gather, *self.butterfly(lanes, 1))

    def dense_heads(self) -> ir.Body:
        # From one head to the next, the group or the warp goes up, so their sum is a free slot.
        size = make.add(self.groups, make.ceildiv(self.threads, WARP_SIZE))
        is_head = make.any_of([make.eq(self.member, 0), make.eq(self.lane, 0)])
        publish, parts = self.publish(size, make.add(self.group, self.warp), is_head)
        begin = make.floordiv(self.first, WARP_SIZE)
        end = make.ceildiv(make.add(self.first, self.width), WARP_SIZE)
        warp = Var("warp")
        start = [load(buffer, [make.add(self.group, begin)]) for buffer in parts]
        step = self.fold([load(buffer, [make.add(self.group, warp)]) for buffer in parts])
        rest = ir.For(warp, make.add(begin, 1), end, ir.LoopKind.SERIAL, step)
        return (*publish, *map(ir.Store, self.values, start), rest)

    def spaced_heads(self) -> ir.Body:
        is_head = make.any_of([make.eq(self.member, 0), make.lt(self.lane, self.stride)])
        publish, parts = self.publish(self.threads, self.thread, is_head)
        member = Var("member")
        other = make.add(self.first, make.mul(member, self.stride))
        step = self.fold([load(buffer, [other]) for buffer in parts])
        step = (ir.If(make.lt(make.floormod(other, WARP_SIZE), self.stride), step),)
        start = [load(buffer, [self.first]) for buffer in parts]
        rest = ir.For(member, ONE, self.width, ir.LoopKind.SERIAL, step)
        return (*publish, *map(ir.Store, self.values, start), rest)
