"""Instructions that add several products of narrow integers to each 32-bit lane.

One is chosen only where it is exact for all values that its operands can take.
"""

from collections.abc import Callable
from typing import NamedTuple

from te import dtypes
from te.arith.value_ranges import Span, magnitude, within
from te.ir.expr import Expr, const
from te.targets.hardware import Processor

_MOST_TERMS = 32


class DotProduct(NamedTuple):
    name: str
    signs: str  # of the operands as it reads them: "s" for signed and "u" for unsigned
    group: int  # the terms of one instruction
    cost: float  # of one, in multiply-adds of floats
    swaps: bool = False  # whether it takes the second factor first
    run: int = 1  # so many of its results may be added in 16 bits

    @property
    def bits(self) -> int:
        return 32 // self.group

    @property
    def temporaries(self) -> int:
        """The registers for partial sums and for constants."""
        return {"pmaddwd": 1, "pmaddubsw": 2, "offset sdot": 2}.get(self.name, 0)

    @property
    def terms(self) -> int:
        """How many it takes at once, at its best."""
        return self.group * (2 if self.name == "mmla" else self.run)


def factors(term: Expr, span: Callable[[Expr], Span]) -> tuple[Expr, Expr] | None:
    """Those of an integer term whose product is exact, without the casts that change no value."""
    if not dtypes.is_integer(term.type) or dtypes.BITS[term.type] < 32 or term.type == dtypes.INDEX:
        return None
    inner = _uncast(term, span)
    if inner.op != "mul":
        return (inner, const(1, inner.type)) if within(span(inner), "int16") else None
    a, b = (_uncast(x, span) for x in inner.args)
    corners = [x * y for x in span(a) for y in span(b)]
    wraps_alike = dtypes.BITS[inner.type] == dtypes.BITS[term.type]
    return (a, b) if wraps_alike or within((min(corners), max(corners)), inner.type) else None


def _uncast(expr: Expr, span: Callable[[Expr], Span]) -> Expr:
    while expr.op == "cast" and dtypes.is_integer(expr.args[0].type):
        if not within(span(expr.args[0]), expr.type):
            break
        expr = expr.args[0]
    return expr


def _forms(a: Span, b: Span, signs: str) -> list[bool]:
    """For each order in which the two are bytes of these signs, whether it swaps them."""
    first, second = ("int8" if sign == "s" else "uint8" for sign in signs)
    return [
        swaps
        for swaps, (x, y) in ((False, (a, b)), (True, (b, a)))
        if within(x, first) and within(y, second)
    ]


def for_cpu(processor: Processor, a: Span, b: Span) -> DotProduct | None:
    """The fastest for factors in these ranges. In a tile, `b` is the one that the rows share."""
    return (_for_x86 if processor.is_x86 else _for_arm)(processor.features, a, b)


def _for_x86(features: frozenset[str], a: Span, b: Span) -> DotProduct | None:
    has_vnni = "avxvnni" in features or {"avx512vnni", "avx512vl"} <= features
    pair = max(2 * magnitude(a) * magnitude(b), 1)
    for swaps in _forms(a, b, "us"):
        if has_vnni:
            return DotProduct("vpdpbusd", "us", 4, 1, swaps)
        if "ssse3" in features and pair < 2**15:  # or it would saturate
            run = min(1 << ((2**15 - 1) // pair).bit_length() - 1, _MOST_TERMS // 4)
            return DotProduct("pmaddubsw", "us", 4, 1.25 + 0.8 / run, swaps, run)
    if within(a, "int16") and within(b, "int16"):
        return (
            DotProduct("vpdpwssd", "ss", 2, 1) if has_vnni else DotProduct("pmaddwd", "ss", 2, 1.25)
        )
    return None


def _for_arm(features: frozenset[str], a: Span, b: Span) -> DotProduct | None:
    for signs in ("ss", "uu", "us") if "dotprod" in features else ():
        for swaps in _forms(a, b, signs):
            if signs == "us" and "i8mm" not in features:
                return DotProduct("offset sdot", signs, 4, 2, swaps)
            if "i8mm" in features:
                return DotProduct("mmla", signs, 4, 0.5, swaps)
            return DotProduct("dot", signs, 4, 1, swaps)
    return None


def for_gpu(a: Span, b: Span) -> DotProduct | None:
    fitting = (x for x in ("ss", "uu", "us", "su") if False in _forms(a, b, x))
    return next((DotProduct("dp4a", signs, 4, 1) for signs in fitting), None)
