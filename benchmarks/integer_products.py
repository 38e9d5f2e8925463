"""int8 products and convolutions beside ONNX Runtime and OpenVINO.

python -m benchmarks.integer_products [--largest 64]

Each is one layer in the QDQ form, from bytes to bytes, with a scale for each output channel. The
inputs stay below 128, where the peers' products cannot saturate, so that results can be compared.
te is not told so.
"""

import argparse
import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.sweep.pieces import Piece
from benchmarks.sweep.race import rank

# Rows, terms and columns.
PRODUCTS = (1, 4096, 4096), (128, 384, 1536), (128, 3072, 768), (997, 511, 1003), (1024, 1024, 1024)
# Input and output channels, size, window and stride.
CONVOLUTIONS = (
    (64, 64, 56, 3, 1), (256, 256, 14, 3, 1), (128, 128, 56, 3, 2), (64, 256, 56, 1, 1),
    (1024, 256, 14, 1, 1), (3, 64, 224, 7, 2),
)  # fmt: skip


def layer(
    label: str, data: tuple[int, ...], weights: tuple[int, ...], largest: int, **attributes: Any
) -> Piece:
    rng, axis = np.random.default_rng(0), 0 if attributes else 1
    channels, terms = weights[axis], math.prod(weights) // weights[axis]
    constants = {
        "w": rng.integers(-largest, largest + 1, weights, "int8"),
        "w_scale": np.float32(rng.uniform(0.5, 1, channels) / (largest * math.sqrt(terms))),
        "w_zero": np.zeros(channels, "int8"),
        "scale": np.float32(0.05),
        "x_zero": np.uint8(64),
        "y_zero": np.uint8(128),
    }
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scale", "x_zero"], ["real_x"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["real_w"], axis=axis),
        helper.make_node(
            "Conv" if attributes else "MatMul", ["real_x", "real_w"], ["real_y"], **attributes
        ),
        helper.make_node("QuantizeLinear", ["real_y", "scale", "y_zero"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.UINT8, s)
        for n, s in (("x", data), ("y", [None] * len(data)))
    )
    held = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, label, [x], [y], held),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    return Piece(label, model.SerializeToString(), {"x": rng.integers(0, 128, data, "uint8")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--largest", type=int, default=127, help="the magnitude of the weights")
    largest = parser.parse_args().largest
    pieces = [layer(f"matmul M {m}, N {n}, K {k}", (m, k), (k, n), largest) for m, k, n in PRODUCTS]
    for inputs, outputs, size, window, stride in CONVOLUTIONS:
        label = f"conv {window}x{window}, {inputs} to {outputs}, {size}x{size}, stride {stride}"
        shapes = (1, inputs, size, size), (outputs, inputs, window, window)
        pieces.append(layer(label, *shapes, largest, pads=[window // 2] * 4, strides=[stride] * 2))
    rank(pieces, threads=2, turns=5, tolerance=1e-3)


if __name__ == "__main__":
    main()
