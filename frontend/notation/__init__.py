"""Index notation, as in Tensor Comprehensions. Each statement becomes a compute."""

from te.frontend.notation.program import define

__all__ = ["define"]
