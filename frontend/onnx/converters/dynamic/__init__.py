"""Operators whose results have no fixed number of elements or of tensors."""

from te.frontend.onnx.converters.dynamic import selection, sequences  # noqa: F401
