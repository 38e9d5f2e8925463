"""Activations that are fused with a bias, a product or a convolution."""

from te.frontend.onnx.converters.activations import ACTIVATIONS
from te.frontend.onnx.converters.convolution import convolve
from te.frontend.onnx.converters.microsoft.operands import require_shape
from te.frontend.onnx.converters.products import matrix_product
from te.frontend.onnx.converters.windows import AUTO_PADS
from te.frontend.onnx.operation import CONVERTERS, Operation, converter
from te.graph import operators as ops
from te.graph.ir import Value

_SHARED = "HardSigmoid", "HardSwish", "LeakyRelu", "Relu"
_OF_GEMM = "Elu", "ParametricSoftplus", "ScaledTanh", "Selu", "Softplus", "Softsign"
_FUSED = {
    **{name: ACTIVATIONS[name] for name in (*_SHARED, *_OF_GEMM, "ThresholdedRelu")},
    "Clip": (ops.clip, {"low": "min", "high": "max"}),
    "Sigmoid": (ops.sigmoid, {}),
    "Tanh": (ops.tanh, {}),
}


@converter("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(op: Operation) -> Value:
    x, bias = op.input(), op.optional(1)
    x = x if bias is None else op.call(ops.add, x, op.along(bias, x.ndim - 1, x))
    return op.call(ops.gelu, x, approximate="tanh" if op.type == "FastGelu" else "none")


@converter("com.microsoft.QuickGelu")
def _quick_gelu(op: Operation) -> Value:
    return op.call(ops.swish, op.input(), beta=op["alpha"])


@converter("com.microsoft.FusedMatMul")
def _fused_matmul(op: Operation) -> Value:
    def operand(x: Value, name: str) -> Value:
        axes = list(range(x.ndim))
        if op[f"transBatch{name}"]:  # its rows come before its batch axes
            op.require(x.ndim >= 3, f"transBatch{name} needs a batch")
            axes = [*axes[1:-1], 0, axes[-1]]
        if op[f"trans{name}"]:
            axes[-2:] = axes[-2:][::-1]
        return op.transpose(x, axes)

    found = matrix_product(op, operand(op.input(0), "A"), operand(op.input(1), "B"))
    return found if op["alpha"] == 1 else op.call(ops.multiply, found, op["alpha"])


@converter("com.microsoft.FusedGemm", activation=_FUSED.keys() - {"Clip", "HardSwish"})
def _fused_gemm(op: Operation) -> Value:
    found = CONVERTERS["Gemm"].convert(op)
    assert isinstance(found, Value)
    if not op["activation"]:
        return found
    operator, names = _FUSED[op["activation"]]
    parameters = {key: op[f"activation_{name}"] for key, name in names.items()}
    op.require(None not in parameters.values(), f"{op['activation']} lacks a parameter")
    return op.call(operator, found, **parameters)


@converter(
    "com.microsoft.FusedConv", auto_pad=AUTO_PADS, activation=(*_SHARED, "Clip", "Sigmoid", "Tanh")
)
def _fused_conv(op: Operation) -> Value:
    found, residual = convolve(op, op.input(0), op.input(1), op.optional(2)), op.optional(3)
    if residual is not None:
        require_shape(op, residual, found.shape)
        found = op.call(ops.add, found, residual)
    if not op["activation"]:
        return found
    (operator, names), given = _FUSED[op["activation"]], op["activation_params"] or ()
    op.require(len(given) == len(names), f"{op['activation']} takes {len(names)} parameters")
    return op.call(operator, found, **dict(zip(names, given, strict=True)))
