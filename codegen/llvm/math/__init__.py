"""Math functions and 16-bit float conversions, written as LLVM IR for any number of lanes."""

from te.codegen.llvm.math.dispatch import call
from te.codegen.llvm.math.half import narrow, widen

__all__ = ["call", "narrow", "widen"]
