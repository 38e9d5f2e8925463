"""Kernels that are stored and loaded, and a whole model."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import te
from tests.export import kernels
from tools.gpu_report.accuracy import require_close
from tools.gpu_report.findings import Check, need
from topi import testing

_LOAD = """
import sys, numpy, te
from te.runtime.gpu import nvcc
from tests.export.kernels import LOOKED_UP, ROWS, TABLE
nvcc.find = lambda: None  # the stored machine code has to do
numpy.testing.assert_array_equal(te.load_module(sys.argv[1])(TABLE, ROWS, 0.5), LOOKED_UP)
"""
_MODEL = """
<ir_version: 9, opset_import: ["" : 17]>
network (float[2, 3, 12, 12] x) => (float[2, 10] y) {
    convolved = Conv <pads = [1, 1, 1, 1]> (x, filters)
    rectified = Relu(convolved)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (rectified)
    flat = Flatten(pooled)
    scores = Gemm(flat, weights, bias)
    y = Softmax(scores)
}
"""


def archive() -> None:
    kernel = kernels.lookup("cuda")
    with tempfile.TemporaryDirectory() as folder:
        for path in Path(folder, "lookup.tar"), Path(folder, "lookup.so"):
            kernel.export_library(path)
            subprocess.run([sys.executable, "-c", _LOAD, path], check=True)


def model() -> str:
    onnx, random = need("onnx"), np.random.default_rng(0)
    shapes = {"filters": (8, 3, 3, 3), "weights": (288, 10), "bias": (10,)}
    constants = {name: random.normal(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
    proto = onnx.parser.parse_model(_MODEL)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in constants.items())
    x = random.normal(size=(2, 3, 12, 12)).astype("float32")
    (found,) = te.frontend.onnx.compile(proto, "cuda", progress=False).run(x)

    convolved = testing.conv2d_nchw_python(x.astype("float64"), constants["filters"], 1, 1)
    flat = convolved.clip(0).reshape(2, 8, 6, 2, 6, 2).max((3, 5)).reshape(2, -1)
    scores = flat @ constants["weights"] + constants["bias"]
    return require_close(found, testing.softmax_python(scores))


CHECKS: dict[str, Check] = {"exported, and loaded without nvcc": archive, "ONNX model": model}
