"""The grid and the block that a kernel is launched with."""

from dataclasses import dataclass, field

from te.ir import make
from te.ir.expr import ONE, Expr, Var
from te.ir.stmt import LoopKind
from te.targets import gpus

GRID = tuple(map(LoopKind, gpus.GRID_TAGS))
BLOCK = tuple(map(LoopKind, gpus.BLOCK_TAGS))


def _indices() -> dict[LoopKind, Var]:
    return {kind: Var(kind.value.replace("Idx.", "_")) for kind in GRID + BLOCK}


@dataclass(frozen=True)
class Geometry:
    extents: dict[LoopKind, Expr]  # of every hardware axis
    indices: dict[LoopKind, Var] = field(default_factory=_indices)

    def count(self, axes: tuple[LoopKind, ...]) -> Expr:
        return make.product(self.extents[kind] for kind in axes)

    def position(self, axes: tuple[LoopKind, ...]) -> Expr:
        """The number of a thread or a block along these axes, of which the first moves fastest."""
        return make.total(
            make.mul(self.indices[kind], self.count(axes[:n]))
            for n, kind in enumerate(axes)
            if self.extents[kind] is not ONE
        )
