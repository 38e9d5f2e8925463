"""A thread's share of each fragment, as an array of its own."""

from collections.abc import Mapping

from te.codegen.cuda.tiles.spreads import Spreads
from te.ir import layouts, make
from te.ir import stmt as ir
from te.ir.expr import ONE, ZERO, Access, Expr, Load, Var, load
from te.targets.gpus import WARP_SIZE


class Registers:
    def __init__(self, spreads: Spreads) -> None:
        self.spreads, self.thread = spreads, Var("thread")
        self.lane = make.floormod(self.thread, WARP_SIZE)
        self.warp = make.floordiv(self.thread, WARP_SIZE)
        self.group = Var("group")  # of four warps, in a form that nvcc knows a warp to share
        self._arrays: dict[ir.Buffer, ir.Buffer] = {}

    def index(self, layout: layouts.Layout, register: Expr, lane: Expr | None = None) -> Expr:
        """Of the element that the thread, or that lane of its warp, has in a register."""
        lane = self.lane if lane is None else lane
        return layout.index(
            {layouts.REGISTER: register, layouts.LANE: lane, layouts.WARP: self.warp}
        )

    def _order(self, buffer: ir.Buffer) -> list[int]:
        """The dimension whose neighbours share a word comes last."""
        long = (n for n, extent in enumerate(buffer.shape) if extent is not ONE)
        return sorted(long, key=lambda n: self.spreads.of(buffer, n).run)

    def array(self, buffer: ir.Buffer) -> ir.Buffer:
        if buffer not in self._arrays:
            counts = (
                self.spreads.layout(buffer, n).count(layouts.REGISTER) for n in self._order(buffer)
            )
            shape = tuple(map(make.index, counts))
            self._arrays[buffer] = ir.Buffer(buffer.name, buffer.dtype, shape, "local")
        return self._arrays[buffer]

    def element(self, access: Access, registers: Mapping[Var, Expr]) -> Load:
        """`registers` has the number of the register along each spread loop."""
        loops = (var for n in self._order(access.buffer) for var in access.args[n].variables)
        return load(self.array(access.buffer), [registers[var] for var in loops])


def unrolled(var: Var, count: int, *body: ir.Stmt) -> ir.For:
    return ir.For(var, ZERO, make.index(count), ir.LoopKind.UNROLLED, body)
