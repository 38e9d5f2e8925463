"""Operators on IR values, so that an algorithm reads as the formula that it is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from te.codegen.llvm.builder import Function, Value, constant

SIGN_BIT = -(1 << 31)
MANTISSA_BITS = 23
EXPONENT_BIAS = 127

# Floats from 2**23 to 2**24 are one apart. Adding this rounds a number to an integer, which can
# then be read from the low bits of the sum. Unlike fptosi, that is defined for NaN too.
ROUNDER = 1.5 * 2**MANTISSA_BITS


@dataclass(frozen=True)
class Lanes:
    """A scalar or vector in a function. Each operation on it emits an instruction there."""

    function: Function
    value: Value

    def like(self, other: "Lanes | float") -> "Lanes":
        """`other`, as a constant of this type if it is a number."""
        if isinstance(other, Lanes):
            return other
        return self._wrap(constant(self.value.type, other))

    def _wrap(self, value: Value) -> "Lanes":
        return Lanes(self.function, value)

    def _binary(self, opcode: str, other: "Lanes | float") -> "Lanes":
        return self._wrap(self.function.binary(opcode, self.value, self.like(other).value))

    def _arithmetic(self, opcode: str, other: "Lanes | float") -> "Lanes":
        is_float = self.value.type.element in ("float", "double")
        return self._binary("f" + opcode if is_float else opcode, other)

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._arithmetic("add", other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._binary("fdiv", other)

    def __and__(self, other: "Lanes | int") -> "Lanes":
        return self._binary("and", other)

    def __or__(self, other: "Lanes | int") -> "Lanes":
        return self._binary("or", other)

    def __xor__(self, other: "Lanes | int") -> "Lanes":
        return self._binary("xor", other)

    def __lshift__(self, count: int) -> "Lanes":
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> "Lanes":
        """Keeps the sign, as in Python."""
        return self._binary("ashr", count)

    def __neg__(self) -> "Lanes":
        return self._wrap(self.function.emit(self.value.type, f"fneg {self.value}"))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: "Lanes | float") -> "Lanes":
        operands = [self.like(other).value for other in others]
        return self._wrap(self.function.intrinsic(name, self.value, *operands))

    def convert(self, opcode: str, element: str) -> "Lanes":
        return self._wrap(self.function.convert(opcode, self.value, element))

    def as_bits(self) -> "Lanes":
        return self.convert("bitcast", "i64" if self.value.type.element == "double" else "i32")

    def as_float(self) -> "Lanes":
        return self.convert("bitcast", "double" if self.value.type.element == "i64" else "float")

    def compare(self, predicate: str, other: "Lanes | float") -> "Lanes":
        return self._wrap(self.function.compare(predicate, self.value, self.like(other).value))

    def where(self, condition: "Lanes", replacement: "Lanes | float") -> "Lanes":
        """This, with the lanes in which `condition` holds replaced."""
        chosen = self.like(replacement).value
        return self._wrap(self.function.select(condition.value, chosen, self.value))

    def where_any(self, condition: "Lanes", replacement: Callable[[], "Lanes"]) -> "Lanes":
        """`where`, with a replacement that is only computed if some lane needs it."""
        function = self.function
        is_needed, before = function.any(condition.value), function.block
        with function.when(is_needed):
            mended = self.where(condition, replacement())
            inside = function.block
        return self._wrap(function.phi((self.value, before), (mended.value, inside)))

    def at_most(self, limit: float) -> "Lanes":
        """Keeps NaN. This order of operands is a single instruction on x86."""
        return self.where(self.compare("ogt", limit), limit)

    def at_least(self, limit: float) -> "Lanes":
        return self.where(self.compare("olt", limit), limit)

    def flip_sign_by(self, other: "Lanes") -> "Lanes":
        """This float, negated in the lanes where the sign bit of `other` is set."""
        sign = SIGN_BIT << 32 if self.value.type.element == "double" else SIGN_BIT
        return (self.as_bits() ^ (other.as_bits() & sign)).as_float()

    def multiply_add(self, factor: "Lanes | float", addend: "Lanes | float") -> "Lanes":
        """Fused where the CPU can, since elsewhere the intrinsic is a slow library call."""
        if self.function.module.has_fma:
            return self.intrinsic("fma", factor, addend)
        return self * factor + addend

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """Horner's rule. The constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.multiply_add(self, coefficient)
        return total


def split_constant(number: float, bits: int) -> tuple[float, float]:
    """The leading `bits` of a number, whose small multiples are exact in float32, and the rest."""
    fraction, exponent = math.frexp(number)
    high = math.ldexp(round(fraction * 2**bits), exponent - bits)
    return high, number - high
