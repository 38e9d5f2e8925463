"""The fused operators that ONNX Runtime's optimizer writes. Each is taken apart again."""

from te.frontend.onnx.converters.microsoft import (  # noqa: F401
    attention,
    fused,
    low_bits,
    normalization,
    quantized,
    rotary,
)
