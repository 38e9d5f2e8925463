"""Builds small models, and runs them in te and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import te


def random(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def parse(text, opset=18, functions=""):
    """A model from ONNX's text syntax. `local` is the domain of its own functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} model {text} {functions}")


def one_node(op_type, opset, inputs, /, outputs=1, **attributes):
    """A model and its feeds. An array is an input, a list an initializer, and None is left out."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    feeds, declared, stored = {}, [], []
    for name, x in zip(names, inputs, strict=True):
        if isinstance(x, np.ndarray):
            feeds[name], dtype = x, helper.np_dtype_to_tensor_dtype(x.dtype)
            declared.append(helper.make_tensor_value_info(name, dtype, x.shape))
        elif x is not None:
            x = np.array(x)
            x = x.astype("float32") if x.dtype == "float64" else x
            stored.append(onnx.numpy_helper.from_array(x, name))
    domain, _, op_type = op_type.rpartition(".")
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph([node], op_type, declared, untyped, stored)
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 1)] * bool(domain)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run(model, feeds):
    return te.frontend.onnx.compile(model, progress=False).run(feeds)


def run_in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_agrees_with_onnxruntime(model, feeds):
    for found, wanted in zip(run(model, feeds), run_in_onnxruntime(model, feeds), strict=True):
        rtol, atol = (5e-3, 5e-3) if wanted.dtype == "float16" else (1e-4, 1e-5)
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=atol, strict=True)
