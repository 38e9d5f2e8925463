"""Activations. Each is one elementwise operator."""

from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value
from te.graph.sizes import broadcast_shapes

# The operator, and ONNX's name for each of its attributes.
ACTIVATIONS = {
    "Affine": (ops.affine, {"slope": "alpha", "offset": "beta"}),
    "Celu": (ops.celu, {"alpha": "alpha"}),
    "Elu": (ops.selu, {"alpha": "alpha"}),
    "Gelu": (ops.gelu, {"approximate": "approximate"}),
    "HardSigmoid": (ops.hard_sigmoid, {"slope": "alpha", "offset": "beta"}),
    "HardSwish": (ops.hard_swish, {}),
    "LeakyRelu": (ops.leaky_relu, {"slope": "alpha"}),
    "Mish": (ops.mish, {}),
    "ParametricSoftplus": (ops.scaled_softplus, {"outer": "alpha", "inner": "beta"}),
    "Relu": (ops.relu, {}),
    "ScaledTanh": (ops.scaled_tanh, {"outer": "alpha", "inner": "beta"}),
    "Selu": (ops.selu, {"alpha": "alpha", "scale": "gamma"}),
    "Shrink": (ops.shrink, {"bias": "bias", "threshold": "lambd"}),
    "Softplus": (ops.softplus, {}),
    "Softsign": (ops.softsign, {}),
    "Swish": (ops.swish, {"beta": "alpha"}),
    "ThresholdedRelu": (ops.thresholded_relu, {"threshold": "alpha"}),
}


@converter(*ACTIVATIONS, approximate=("none", "tanh"))
def _activation(op: Operation) -> Value:
    operator, names = ACTIVATIONS[op.type]
    for name in names.values():
        op.require(op[name] is not None, f"it needs the attribute {name}")
    return op.call(operator, op.input(), **{key: op[name] for key, name in names.items()})


@converter("PRelu")
def _parametric_relu(op: Operation) -> Value:
    x, slope = op.inputs()
    op.require_same(broadcast_shapes(x.shape, slope.shape), x.shape, "the slope is too large")
    return op.call(ops.leaky_relu, x, slope)


@converter("Dropout")
def _dropout(op: Operation) -> list[Value]:
    x, ratio = op.input(), op.optional(1)
    op.has_no_effect("ratio", "seed")
    if op.number(2, default=False) and (ratio is None or op.fixed(ratio).any()):
        raise Unsupported("Dropout in training mode, which is random")
    return [x, broadcast(op, op.constant(1, x.dtype if op.version < 10 else "bool"), x.shape)]
