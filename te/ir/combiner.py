"""The operator of a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from te import dtypes
from te.ir import make, walk
from te.ir.expr import Expr, Var, const


@dataclass(frozen=True, eq=False)
class Combiner:
    """How a reducer folds a tuple of values into a tuple of accumulators."""

    name: str
    accumulators: tuple[Var, ...]
    values: tuple[Var, ...]
    results: tuple[Expr, ...]
    identities: tuple[Expr, ...]
    builtin: bool  # known to be associative and commutative

    def combine(self, accumulators: Sequence[Expr], values: Sequence[Expr]) -> tuple[Expr, ...]:
        given = dict(zip(self.accumulators + self.values, [*accumulators, *values], strict=True))
        return tuple(walk.substitute(result, given) for result in self.results)

    @cached_property
    def slot_operators(self) -> tuple[str, ...] | None:
        """The operator of each component, if each is just `accumulator op value`."""
        triples = zip(self.results, self.accumulators, self.values, strict=True)
        for result, *operands in triples:
            if sorted(x.serial for x in result.args) != sorted(x.serial for x in operands):
                return None
        return tuple(result.op for result in self.results)

    @cached_property
    def float_sums(self) -> tuple[bool, ...]:
        """For each component, whether it is a plain sum of floats that starts from 0."""
        ops = self.slot_operators or [""] * len(self.results)
        return tuple(
            op == "add" and dtypes.is_float(start.type) and start.payload == 0
            for op, start in zip(ops, self.identities, strict=True)
        )

    @cached_property
    def widened(self) -> Combiner:
        """This combiner, with its sums of 16-bit floats in float32."""
        slots = zip(self.float_sums, self.values, strict=True)
        narrow = [is_sum and dtypes.BITS[var.type] == 16 for is_sum, var in slots]
        if True not in narrow:
            return self
        rows = list(zip(self.accumulators, self.values, self.results, self.identities, strict=True))
        for slot in (slot for slot, is_narrow in enumerate(narrow) if is_narrow):
            x, y = Var("x", "float32"), Var("y", "float32")
            rows[slot] = x, y, make.add(x, y), const(0, "float32")
        accumulators, values, results, identities = zip(*rows, strict=True)
        return Combiner(self.name, accumulators, values, results, identities, self.builtin)
