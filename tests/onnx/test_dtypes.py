"""A node test of each operator, moved to each dtype that its schema allows.

Floats are compared with ONNX's reference in float64, and must be rounded about once.
"""

import functools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.tensors import DTYPES, ELEMENT_TYPES
from tests.onnx.conformance import node_tests
from tests.onnx.small_models import one_node, random, run

_NAMES = {f"tensor({onnx.TensorProto.DataType.Name(x).lower()})": y for x, y in DTYPES.items()}

# The reference has no Scatter, and leaves a float outside an integer's range to the machine.
# BitCast's operand must keep its width.
_LEFT_OUT = {"BitCast", "CastLike", "Scatter"}
# For these it has the digits of a float32 only, and it truncates GridSample's terms one by one.
_ROUGH = {
    "Adam", "DeformConv", "Erf", "FlexAttention", "Gelu", "GridSample", "GroupNormalization",
    "HardSwish", "LRN", "LayerNormalization", "RMSNormalization",
}  # fmt: skip


def _is_plain(case):
    graph = case.model.graph
    kinds = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
    has_graph = any(x.HasField("g") for x in graph.node[0].attribute)
    is_wanted = len(graph.node) == 1 and graph.node[0].op_type not in _LEFT_OUT
    return is_wanted and kinds <= DTYPES.keys() and not has_graph


@functools.cache
def _cases():
    """For each operator, the test with the most operands and attributes, and none of them empty."""

    def merit(case):
        node, (inputs, _) = case.model.graph.node[0], case.data_sets[0]
        return all(np.size(x) for x in inputs), len(node.input) + len(node.attribute)

    ranked = sorted(filter(_is_plain, node_tests().values()), key=merit)
    return {case.model.graph.node[0].op_type: case for case in ranked}


def _variants(case):
    """Feeds in which the operands of one type variable have another dtype."""
    node, (inputs, _) = case.model.graph.node[0], case.data_sets[0]
    schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version, node.domain)
    arrays = (onnx.numpy_helper.to_array(x) if hasattr(x, "raw_data") else x for x in inputs)
    feeds = {x.name: np.asarray(y) for x, y in zip(case.model.graph.input, arrays, strict=True)}
    formals = [schema.inputs[min(n, len(schema.inputs) - 1)] for n in range(len(node.input))]
    for rule in schema.type_constraints:
        pairs = zip(node.input, formals, strict=True)
        own = [name for name, formal in pairs if name and formal.type_str == rule.type_param_str]
        for dtype in filter(None, map(_NAMES.get, rule.allowed_type_strs)) if own else ():
            if node.op_type in ("GridSample", "Resize") and dtype == "bool":
                continue
            changed = {name: _converted(feeds[name], dtype) for name in own}
            yield f"{rule.type_param_str}={dtype}", feeds | changed


def _converted(x, dtype):
    if "int" in dtype and x.dtype.kind not in "iub":
        x = np.nan_to_num(x.astype("float64") * 4).clip(-100, 100)
    return (abs(x) if "uint" in dtype and x.dtype != bool else x).astype(dtype)


def _retyped(model, feeds):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for value in copy.graph.input:
        value.type.tensor_type.elem_type = ELEMENT_TYPES[feeds[value.name].dtype.name]
    for value in copy.graph.output:
        value.ClearField("type")
    return copy


def _check(case, feeds):
    model = _retyped(case.model, feeds)
    wide = {x: y.astype("float64") if "float" in y.dtype.name else y for x, y in feeds.items()}
    found = run(model, feeds)
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for x, value in zip(found, inferred, strict=True):
        assert DTYPES.get(value.type.tensor_type.elem_type, x.dtype.name) == x.dtype.name
    op_type = model.graph.node[0].op_type
    if op_type == "GridSample":
        wide = {x: y.astype("float64") for x, y in wide.items()}
    expected = ReferenceEvaluator(_retyped(model, wide)).run(None, wide)
    for x, wanted in zip(found, expected, strict=True):
        if "float" not in x.dtype.name:
            if op_type == "GridSample":
                np.testing.assert_allclose(x, wanted, atol=1)
            else:
                np.testing.assert_array_equal(x, wanted)
            continue
        wanted = np.asarray(wanted, "float64")
        noise = 1e-12 if x.dtype == "float64" and op_type not in _ROUGH else 2e-6
        limits, largest = ml_dtypes.finfo(x.dtype), abs(wanted[np.isfinite(wanted)]).max(initial=0)
        floor = noise * largest + float(limits.smallest_subnormal)
        wanted = np.where(abs(wanted) > float(limits.max), wanted.astype(x.dtype), wanted)
        np.testing.assert_allclose(x.astype("float64"), wanted, float(limits.eps), floor)


@pytest.mark.long
def test_float64_has_all_its_digits_where_the_reference_has_not():
    import torch
    from torch.nn import functional

    x, grid = random(1, 4, 3, 3, dtype="float64"), random(1, 2, 2, 2, dtype="float64")
    t, ones = torch.from_numpy(x), np.ones(4)
    for op_type, operands, attributes, wanted in [
        ("Erf", [], {}, torch.erf(t)),
        ("Gelu", [], {}, functional.gelu(t)),
        ("Gelu", [], {"approximate": "tanh"}, functional.gelu(t, approximate="tanh")),
        ("HardSwish", [], {}, functional.hardswish(t)),
        (
            "GridSample",
            [grid],
            {},
            functional.grid_sample(t, torch.tensor(grid), align_corners=False),
        ),
        ("LRN", [], {"size": 3, "alpha": 0.5}, functional.local_response_norm(t, 3, 0.5)),
        (
            "LayerNormalization",
            [ones[:3]],
            {"epsilon": 0.5},
            functional.layer_norm(t, [3], eps=0.5),
        ),
        ("RMSNormalization", [ones[:3]], {"epsilon": 0.5}, functional.rms_norm(t, [3], eps=0.5)),
        (
            "GroupNormalization",
            [ones, ones],
            {"epsilon": 0.5, "num_groups": 2},
            functional.group_norm(t, 2, eps=0.5) + 1,
        ),
    ]:
        (found,) = run(*one_node(op_type, 23, [x, *operands], **attributes))
        np.testing.assert_allclose(found, wanted, 1e-14, 1e-14, err_msg=op_type)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_operator_in_each_dtype():
    wrong, count = {}, 0
    for name, case in _cases().items():
        for label, feeds in _variants(case):
            try:
                _check(case, feeds)
                count += 1
            except Unsupported:
                pass
            except Exception as error:
                wrong[f"{name} {label}"] = f"{type(error).__name__}: {error}"
    assert not wrong
    assert count > 1000
