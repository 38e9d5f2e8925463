"""Functions, control flow, inputs that decide shapes, and the list of what is unsupported."""

import numpy as np
import onnx
import pytest

import te
from te.frontend.onnx import backend, importer, operation
from te.frontend.onnx.errors import NeedsValues, Unsupported
from tests.onnx.small_models import assert_agrees_with_onnxruntime, one_node, parse, random, run

X = random(2, 3)
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_inputs_are_declared_with_their_dimensions_and_defaults():
    model = parse("""(float[n, 3, ?] a, int64[] b, float c = {2}) => (float y) { y = Neg(c) }""")
    assert importer.declared_inputs(model) == [
        importer.Input("a", "float32", ("n", 3, None), False),
        importer.Input("b", "int64", None, False),
        importer.Input("c", "float32", (), True),
    ]


def test_sizes_with_a_placeholder_for_a_name_need_not_be_equal():
    model = parse("(float[None, None] x) => (float[None, None] y) { y = Neg(x) }")
    np.testing.assert_array_equal(run(model, [X])[0], -X)
    assert te.frontend.onnx.compile(model, shapes={"None": 2}).graph.inputs[0].shape == (2, 2)


def test_all_inputs_that_decide_attributes_are_asked_for_at_once():
    model = parse("""(float[6] x, int64[2] a, int64[1] b) => (float[?, ?, ?] y, float[?] z) {
        axes = Abs(a)
        y = Unsqueeze(x, axes)
        z = ReduceSum(x, b)
    }""")
    with pytest.raises(NeedsValues) as raised:
        importer.import_graph(model, {"x": (6,), "a": (2,), "b": (1,)}, {})
    assert raised.value.names == ("a", "b")
    graph = importer.import_graph(model, {"x": (6,)}, {"a": np.int64([0, 2]), "b": np.int64([0])})
    assert [x.name for x in graph.inputs] == ["x"]
    assert [x.shape for x in graph.outputs.values()] == [(1, 6, 1), (1,)]


def test_shapes_are_computed_with_no_kernel(monkeypatch):
    model = parse("""(float[2, 3, 4] x) => (float[?, ?] y)
        <int64 zero = {0}, int64[1] front = {0}, int64[1] rest = {-1}> {
            shape = Shape(x)
            batch = Gather(shape, zero)
            listed = Unsqueeze(batch, front)
            wanted = Concat<axis = 0>(listed, rest)
            is_open = Equal(wanted, rest)
            count = ReduceProd(shape)
            other = Div(count, batch)
            chosen = Where(is_open, other, wanted)
            y = Reshape(x, chosen)
        }""")
    monkeypatch.setattr(te, "build", None)
    graph = importer.import_graph(model, {"x": (2, 3, 4)}, {})
    assert [node.operator.name for node in graph.nodes] == ["reshape"]
    assert graph.outputs["y"].shape == (2, 12)


def test_an_axis_that_depends_on_data_is_refused():
    model = parse("""(int64[100] mask, float[100] x) => (float[?, ?] y) {
        axes = ReduceSum(mask)
        y = Unsqueeze(x, axes)
    }""")
    with pytest.raises(
        Unsupported, match="Unsqueeze with an operand that depends on the data in 'mask'"
    ):
        te.frontend.onnx.compile(model)


def test_functions_nest_and_take_attributes_defaults_and_optional_inputs():
    functions = f"""
        {LOCAL} Inner <slope: float = 0.25> (x, top) => (y) {{
            leaky = LeakyRelu<alpha: float = @slope>(x)
            y = Clip(leaky, , top)
        }}
        {LOCAL} Outer <slope> (x) => (y, z) {{
            y = local.Inner<slope: float = @slope>(x)
            top = Constant<value_float = 0.5>()
            z = local.Inner(x, top)
        }}"""
    graph = (
        "(float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { y, z = local.Outer<slope = 3.0>(x) }"
    )
    y, z = run(parse(graph, functions=functions), [X])
    np.testing.assert_allclose(y, np.where(X < 0, X * 3, X))
    np.testing.assert_allclose(z, np.where(X < 0, X / 4, X).clip(max=0.5))


def test_a_function_that_calls_itself_is_an_error():
    function = f"{LOCAL} Again (x) => (y) {{ half = local.Again(x) y = local.Again(half) }}"
    with pytest.raises(te.Error, match="the function Again calls itself"):
        run(parse("(float x) => (float y) { y = local.Again(x) }", functions=function), [])


def test_a_branch_is_chosen_by_a_shape_and_a_loop_is_unrolled():
    model = parse("""(float[n, 3] x) => (float[n, 3] y, float[?, n, 3] all) <int64 three = {3}> {
        size = Size(x)
        is_large = Greater(size, three)
        start = If(is_large) <
            then_branch = a () => (float[n, 3] negated) { negated = Neg(x) },
            else_branch = b () => (float[n, 3] same) { same = Identity(x) }
        >
        y, all = Loop(three, , start) <
            body = c (int64 i, bool go, float[n, 3] old)
            => (bool on, float[n, 3] new, float[n, 3] row) {
                on = Identity(go)
                new = Mul(old, x)
                row = Identity(old)
            }
        >
    }""")
    for x in (X, X[:1]):
        assert_agrees_with_onnxruntime(model, {"x": x})


def test_one_error_lists_all_that_is_unsupported():
    function = f"{LOCAL} Noisy (x) => (y) {{ y = RandomNormalLike(x) }}"
    model = parse(
        """(float[2, 3] x, string[1] s, optional(seq(float[1])) q) => (float[2, 3] y) {
            a = Multinomial(x)
            b = Multinomial(x)
            c = com.example.Fancy(x)
            d = Relu<slope = 1.0>(x)
            e = Cast<to = 17>(x)
            f = Pad<mode = "mirror">(x, a)
            g = Softmax<axis = 1.0>(x)
            h = Concat(x, x)
            i = Gelu(x)
            y = local.Noisy(x)
        }""",
        functions=function,
    )
    with pytest.raises(Unsupported) as raised:
        te.frontend.onnx.compile(model)
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "the dtype string: input 's'",
        "the operator Multinomial: node 'a', node 'b'",
        "the operator Fancy of the domain com.example: node 'c'",
        "the attribute slope of Relu: node 'd'",
        "the dtype float8e4m3fn: node 'e'",
        "Pad with mode='mirror': node 'f'",
        "the attribute axis of Softmax with a value of the wrong type: node 'g'",
        "Concat without its attribute axis: node 'h'",
        "the operator Gelu, which opset 18 does not have: node 'i'",
        "the operator RandomNormalLike: node 'y/y'",
        "an optional sequence: input 'q'",
    ]
    assert not backend.is_compatible(model)


@pytest.mark.parametrize(("opset", "message"), [(6, "Add of opset 6"), (999, "opset 999, which")])
def test_an_opset_out_of_range_is_refused(opset, message):
    with pytest.raises(Unsupported, match=message):
        run(*one_node("Add", opset, [X, X]))


def test_what_a_converter_does_not_look_at_is_refused(monkeypatch):
    careless = operation.Converter(lambda op: op.input(), {})
    monkeypatch.setitem(operation.CONVERTERS, "Dropout", careless)
    with pytest.raises(
        Unsupported, match=r"(?s)attribute seed of.*input 1 of.*output 1 of Dropout"
    ):
        run(*one_node("Dropout", 13, [X, 0.5], outputs=2, seed=1))


def test_the_backend_runs_a_node_and_names_its_outputs():
    node = onnx.helper.make_node("TopK", ["x", "k"], ["values", "places"])
    outputs = backend.run_node(node, [np.float32([1, 3, 2]), np.int64([2])])
    assert outputs["values"].tolist() == [3, 2] and outputs[1].tolist() == [1, 2]
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    with pytest.raises(te.DeviceError, match="no device 'TPU'"):
        backend.run_node(node, [X, np.int64([2])], "TPU")
