"""The reference interpreter: it runs the lowered loop IR slowly, and checks every access."""

from te.codegen.interpreter.machine import build_interpreted

__all__ = ["build_interpreted"]
