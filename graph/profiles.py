"""Where a model's time goes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from te.graph.kernels import FusedGroup


class KernelProfile(NamedTuple):
    name: str  # its operators
    nodes: tuple[str, ...]  # the model's names for what it computes
    result: str  # the type
    timing: Any


class Profile(tuple[KernelProfile, ...]):
    """One entry for each kernel, in order. It prints as a table."""

    @staticmethod
    def of(groups: Sequence[FusedGroup], timings: Sequence[Any]) -> "Profile":
        pairs = zip(groups, timings, strict=True)
        return Profile(KernelProfile(x.name, x.origins, x.outputs[0].type, t) for x, t in pairs)

    def __repr__(self) -> str:
        total = sum(x.timing.median for x in self)
        rows = [("step", "µs", "share", "GFLOP/s", "kernel", "result", "first node")]
        for number, (name, nodes, result, timing) in enumerate(self):
            share, rate = timing.median / (total or 1), timing.flops / (timing.median or 1) / 1e9
            figures = f"{timing.median * 1e6:.1f}", f"{share:.1%}", f"{rate:.1f}"
            rows.append((str(number), *figures, name[:40], result, nodes[0]))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if n < 4 else cell.ljust(width)
                for n, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        is_emulated = any(x.timing.emulated for x in self)
        note = ", emulated on the CPU, which says nothing about a GPU" * is_emulated
        count = f"{len(self)} kernel{'s' * (len(self) != 1)}"
        return "\n".join([*lines, f"{total * 1e3:.4g} ms in {count}{note}"])
