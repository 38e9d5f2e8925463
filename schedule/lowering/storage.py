"""Where an element of a stage lies in its buffer."""

from collections.abc import Sequence

from te.ir import make, walk
from te.ir.expr import ZERO, Expr, Load, load
from te.schedule.lowering.graph import Graph, Node


class Storage:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.folded: dict[Node, int] = {}  # the dimension that wraps around, in a rolling buffer
        self._memo: dict[int, Expr] = {}

    def element(self, node: Node, slot: int, indices: Sequence[Expr]) -> Load:
        buffer = node.buffers[slot]
        scan, state = (node, slot) if node.scan is None else (node.scan, node.state)
        if scan.windows:
            (time, *space), window = indices, scan.windows[state]
            for n, dimension in enumerate(scan.region.dimensions):
                space[n] = make.sub(space[n], dimension.base)
            if window is not None:
                time = ZERO if window == 1 else make.floormod(time, window)
            return load(buffer, [time, *space])
        if node.formula is None:
            return load(buffer, indices)
        position = [
            make.floormod(index, d.size) if self.folded.get(node) == n else make.sub(index, d.base)
            for n, (index, d) in enumerate(zip(indices, node.region.dimensions, strict=True))
        ]
        return load(buffer, position + [ZERO] * (len(buffer.shape) - len(position)))

    def resolve(self, expr: Expr) -> Expr:
        """`expr` with its loads from whole tensors turned into loads from buffers."""
        return walk.rewrite(expr, self._resolve, lambda x: not x.reads_memory, self._memo)

    def _resolve(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer in self.graph.owners:
            return self.element(*self.graph.owners[expr.buffer], expr.args)
        return expr
