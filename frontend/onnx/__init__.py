"""Compiles ONNX models: `te.frontend.onnx.compile(path).run({"input": x})`."""

import importlib
import importlib.util
from types import ModuleType

import te

if importlib.util.find_spec("onnx") is None:
    raise te.Error('ONNX models need the onnx package. Use pip install "te-compiler[onnx]".')

from te.frontend.onnx.model import Model, compile
from te.frontend.onnx.quantizer import Quantization, quantize

__all__ = ["Model", "Quantization", "backend", "compile", "quantize"]


def __getattr__(name: str) -> ModuleType:
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.backend")
