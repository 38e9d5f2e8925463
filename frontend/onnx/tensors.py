"""ONNX's element types and stored tensors, as te's dtypes and NumPy's arrays."""

import numpy as np
import onnx
from onnx import TensorProto

import te
from te.frontend.onnx.errors import Unsupported
from te.graph.ir import Array

DTYPES: dict[int, str] = {
    TensorProto.BOOL: "bool",
    TensorProto.INT4: "int4",
    TensorProto.INT8: "int8",
    TensorProto.INT16: "int16",
    TensorProto.INT32: "int32",
    TensorProto.INT64: "int64",
    TensorProto.UINT4: "uint4",
    TensorProto.UINT8: "uint8",
    TensorProto.UINT16: "uint16",
    TensorProto.UINT32: "uint32",
    TensorProto.UINT64: "uint64",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}
ELEMENT_TYPES = {dtype: number for number, dtype in DTYPES.items()}


def describe_dtype(number: int) -> str:
    is_known = number in TensorProto.DataType.values()
    return f"the dtype {TensorProto.DataType.Name(number).lower() if is_known else number}"


def dtype_of(number: int) -> str:
    if number not in DTYPES:
        raise Unsupported(describe_dtype(number))
    return DTYPES[number]


def array_of(tensor: TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor)
    dtype, shape = dtype_of(tensor.data_type), list(tensor.dims)
    damage = f"The model is damaged: the data of {tensor.name!r} is not a {dtype}{shape}."
    if min(shape, default=0) < 0 or tensor.data_location == TensorProto.EXTERNAL:
        raise te.Error(damage)
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, OverflowError, onnx.checker.ValidationError):
        raise te.Error(damage) from None


def _dense(tensor: onnx.SparseTensorProto) -> Array:
    values, places, shape = array_of(tensor.values), array_of(tensor.indices), tuple(tensor.dims)
    try:
        result = np.zeros(shape, values.dtype)
        rows, sizes = (places.T, shape) if places.ndim == 2 else (places[None], (result.size,))
        result.reshape(-1)[np.ravel_multi_index(tuple(rows), sizes)] = values
    except (ValueError, TypeError):
        problem = f"the indices of {tensor.values.name!r} do not fit the shape {list(shape)}"
        raise te.Error(f"The model is damaged: {problem}.") from None
    return result
