"""Experimental operators that ONNX dropped in opset 10. Exporters for older opsets write them."""

from te.frontend.onnx.converters.shapes import broadcast
from te.frontend.onnx.operation import CONVERTERS, Operation, converter
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Value

converter("DynamicSlice")(CONVERTERS["Slice"].convert)


@converter("ConstantFill")
def _constant_fill(op: Operation) -> Value:
    like, is_shape = op.optional(0), op["input_as_shape"]
    if like is None:
        shape = op["shape"] or ()
    else:
        shape = (*((op.numbers(0) or ()) if is_shape else like.shape), *(op["extra_shape"] or ()))
    return broadcast(op, op.constant(op["value"], dtype_of(op["dtype"])), shape)


@converter("ImageScaler")
def _scale_image(op: Operation) -> Value:
    x, bias = op.input(), op["bias"]
    op.require(x.ndim == 4, "it takes images")
    found = op.call(ops.multiply, x, op["scale"])
    if not bias:
        return found
    return op.call(ops.add, found, op.along(op.constant(bias, "float32"), 1, x))
