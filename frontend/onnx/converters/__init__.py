"""What each ONNX operator is in the graph. Importing a family registers its converters."""

from te.frontend.onnx.converters import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    control,
    convolution,
    dynamic,
    indexing,
    microsoft,
    normalization,
    obsolete,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    signals,
    training,
)
from te.frontend.onnx.operation import CONVERTERS

__all__ = ["CONVERTERS"]
