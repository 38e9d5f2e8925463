"""The functions that turn ATen's operators into nodes of the graph. Importing registers them."""

from te.frontend.torch.dynamo.converters import (
    elementwise,
    indexing,
    normalization,
    products,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "elementwise", "indexing", "normalization", "products", "reductions", "shapes", "windows",
]  # fmt: skip
