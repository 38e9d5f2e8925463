"""Each workload as an ONNX model, for the contestants that take one."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.operators import workloads
from benchmarks.operators.arrays import Array


def as_onnx(
    workload: workloads.Workload, operands: list[Array], result: Array
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, which holds the constant operands, and the others by name."""
    inputs, constants = {}, []
    for operand, array in zip(workload.operands, operands, strict=True):
        if operand.is_constant:
            constants.append(numpy_helper.from_array(array, operand.name))
        else:
            inputs[operand.name] = array
    nodes = _nodes(workload)
    output = nodes[-1].output[0]
    graph = helper.make_graph(
        nodes, "workload", _declare(inputs), _declare({output: result}), constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    return model, inputs


def _declare(arrays: dict[str, Array]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
        for name, array in arrays.items()
    ]


def _node(kind: str, *inputs: str, **attributes: object) -> onnx.NodeProto:
    """Its output has the name of its kind."""
    return helper.make_node(kind, inputs, [kind], **attributes)


def _nodes(workload: workloads.Workload) -> list[onnx.NodeProto]:
    names = [operand.name for operand in workload.operands]
    match workload:
        case workloads.Product(is_transposed=False):
            return [_node("MatMul", *names)]
        case workloads.Product(batch=()):
            return [_node("Gemm", *names, transB=1)]
        case workloads.Product():
            return [
                _node("Transpose", "weight", perm=[0, 2, 1]),
                _node("MatMul", "data", "Transpose"),
            ]
        case workloads.Convolution():
            strides, pads = [workload.stride] * 2, [workload.padding] * 4
            convolution = _node("Conv", *names, strides=strides, pads=pads, group=workload.groups)
            return [convolution, *_activation(workload.activation)]
        case workloads.Softmax():
            return [_node("Softmax", *names)]
        case workloads.LayerNorm():
            return [_node("LayerNormalization", *names, epsilon=workloads.EPSILON)]
        case workloads.BiasGelu():
            return [_node("Add", *names), _node("Gelu", "Add")]
        case workloads.Transpose():
            return [_node("Transpose", *names)]
        case workloads.Blur():  # a convolution is faster than one average pool or two
            ninths = numpy_helper.from_array(np.full((1, 1, 3, 3), 1 / 9, np.float32))
            return [
                helper.make_node("Constant", [], ["ninths"], value=ninths),
                _node("Constant", value_ints=[0, 1]),
                _node("Unsqueeze", "data", "Constant"),
                _node("Conv", "Unsqueeze", "ninths"),
                _node("Squeeze", "Conv", "Constant"),
            ]
        case workloads.Attention():
            return [_node("Attention", *names)]
    raise TypeError(f"{workload} has no ONNX form.")


def _activation(name: str | None) -> list[onnx.NodeProto]:
    if name == "relu6":
        return [
            helper.make_node("Constant", [], ["low"], value_float=0.0),
            helper.make_node("Constant", [], ["high"], value_float=6.0),
            _node("Clip", "Conv", "low", "high"),
        ]
    return [_node("Relu", "Conv")] if name else []
