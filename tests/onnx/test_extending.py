"""Operators and graph passes of a user's own."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

import te
import topi
from te.frontend.onnx import backend
from te.frontend.onnx.importer import import_graph
from te.graph import operators as ops
from te.graph.ir import Kind
from tests.onnx.small_models import one_node, parse, random

X = random(3, 2)
LAYER = """(float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
    h = MatMul(x, w)
    y = %s(h)
}"""
H = X @ np.float32([[1, 2], [3, -4]])


def compiled(model, **options):
    return te.frontend.onnx.compile(model, progress=False, **options)


def own(function):
    return {("local", "Own"): function}


def scaled(x, alpha=1.0):
    return te.compute(x.shape, lambda *at: te.tanh(x(*at)) * alpha)


def test_an_operator_fuses_and_serves_every_size():
    model = compiled(parse(LAYER % "local.Own <alpha = 3.0>"), operators=own(scaled))
    kernel = model.kernel
    for rows in 3, 1:
        np.testing.assert_allclose(model.run(X[:rows])[0], np.tanh(H[:rows]) * 3, rtol=1e-5)
    assert model.kernel is kernel and [x.name for x in model.profile(X)] == ["matmul_Own"]
    assert (pickle.loads(pickle.dumps(model)).run(X)[0] == model.run(X)[0]).all()


def test_a_changed_operator_never_meets_a_stale_cache():
    proto, width = parse("(float[3, 2] x) => (float[3, n] y) { y = local.Own(x) }"), [0]

    def repeated(x):
        return te.compute((3, width[0]), lambda i, j: x[i, j % 2] * width[0])

    for width[0] in 2, 4:
        (y,) = compiled(proto, operators=own(repeated)).run(X)
        assert (y == np.tile(X, (1, width[0] // 2)) * width[0]).all()


def test_optional_inputs_attributes_and_several_outputs(cuda_target):
    def parts(x, missing, bias, *, axis, mode, table):
        assert missing is None and mode == "fast"
        return x.sum(axis) + bias, x * te.constant(table)

    table = numpy_helper.from_array(np.float32([2, 3]))
    model, feeds = one_node("local.Own", 18, [X, None, [1.0]], 2, axis=1, mode="fast", table=table)
    total, product = compiled(model, target=cuda_target, operators=own(parts)).run(feeds)
    np.testing.assert_allclose(total, X.sum(1) + 1, rtol=1e-6)
    assert (product == X * np.float32([2, 3])).all()


def test_an_operator_that_needs_a_size_gets_it_and_replaces_a_standard_one():
    def by_rows(x):
        return x * float(int(x.shape[0]))

    model = compiled(parse(LAYER % "Relu"), operators={("", "Relu"): by_rows})
    np.testing.assert_allclose(model.run(X)[0], H * 3, rtol=1e-5)


@pytest.mark.parametrize("along_channels", [False, True])
def test_only_an_elementwise_operator_runs_on_blocks(along_channels):
    def shifted(x):
        return te.compute(
            x.shape, lambda n, c, i, j: x[n, c, i, j] * 2 + (c if along_channels else 1)
        )

    model = parse(
        "(float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) { h = Conv(x, w) y = local.Own(h) }"
    )
    x, w = random(1, 16, 4, 4), random(16, 16, 1, 1)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    found = compiled(model, operators=own(shifted))
    offset = np.arange(16).reshape(16, 1, 1) if along_channels else 1
    wanted = np.einsum("fc,ncij->nfij", w[..., 0, 0], x) * 2 + offset
    np.testing.assert_allclose(found.run(x)[0], wanted, atol=1e-4)
    (node,) = (x for x in found.graph.nodes if x.operator.name == "Own")
    assert node.output.ndim == (4 if along_channels else 5)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x, v, n: te.sigmoid(x) * v + n.astype("float32"), Kind.ELEMENTWISE),
        (lambda x, v, n: x.T + v, Kind.INJECTIVE),
        (lambda x, v, n: v * 2, Kind.INJECTIVE),
        (lambda x, v, n: topi.nn.softmax(x) * v, Kind.REDUCTION),
        (lambda x, v, n: x @ x, Kind.CONTRACTION),
        (lambda x, v, n: topi.cumsum(x, 0), Kind.OPAQUE),
    ],
)
def test_the_kind_is_read_off_the_stages(function, kind):
    model, feeds = one_node("local.Own", 18, [random(4, 4), random(4), np.int64([1])])
    shapes = {name: x.shape for name, x in feeds.items()}
    (node,) = import_graph(model, shapes, {}, operators={"local.Own": function}).nodes
    assert node.operator.kind is kind


@pytest.mark.parametrize(
    ("operators", "complaint"),
    [
        ({}, "the operator Own of the domain local"),
        ({"Own": scaled}, r"maps each \(domain, name\) to a function"),
        (own(lambda x: x), "does not take .*alpha"),
        (own(lambda x, alpha: None), "Node 'y', Own.* must return a tensor"),
        (own(lambda x, alpha: x + te.placeholder((2,), name="P")), "reads P, which is none of"),
        (own(lambda x, alpha: x.astype("int32")), "declared as float32, but is int32"),
    ],
)
def test_a_wrong_operator(operators, complaint):
    with pytest.raises(te.Error, match=complaint):
        compiled(parse(LAYER % "local.Own <alpha = 3.0>"), shapes={"batch": 3}, operators=operators)


def test_the_backend_counts_own_operators_as_supported():
    model = parse(LAYER % "local.Own")
    assert backend.is_compatible(model, operators=own(scaled)) and not backend.is_compatible(model)


def tanh_to_clip(graph):
    def rule(node):
        if node.operator is not ops.tanh:
            return None
        return te.graph.call(ops.clip, node.inputs[0], low=-1.0, high=1.0)

    return te.graph.rewrite(graph, rule)


def test_passes_see_weights_and_their_nodes_are_folded_and_fused():
    def negated_weights(graph):
        def rule(node):
            if node.operator is not ops.matmul:
                return None
            x, w = node.inputs
            assert w.array.tolist() == [[1, 2], [3, -4]]
            return te.graph.call(ops.matmul, x, te.graph.call(lambda w, by: w * by, w, by=-1))

        return te.graph.rewrite(graph, rule)

    model = compiled(parse(LAYER % "Tanh"), passes=[tanh_to_clip, negated_weights])
    np.testing.assert_allclose(model.run(X)[0], np.clip(-H, -1, 1), rtol=1e-5)
    assert [x.name for x in model.profile(X)] == ["matmul_clip"]


def test_passes_reach_branches_and_sizes_from_data():
    model = parse("""(bool c, float[n] x) => (float[m] y) {
        y = If(c) <then_branch = a () => (float[m] p) {
            zero = Constant <value = float {0}> ()
            keep = Greater(x, zero)
            kept = Compress(x, keep)
            p = Tanh(kept)
        }, else_branch = b () => (float[n] q) { q = Neg(x) }>
    }""")
    feeds = {"c": np.array(True), "x": np.float32([-1, 0.5, 3])}
    assert compiled(model, passes=[tanh_to_clip]).run(feeds)[0].tolist() == [0.5, 1]


def test_loop_passes_reach_the_kernels():
    def without_tanh(function):
        return te.loops.rewrite(function, lambda x: x.args[0] if x.op == "tanh" else None)

    (y,) = compiled(parse(LAYER % "Tanh"), loop_passes=[without_tanh]).run(X)
    np.testing.assert_allclose(y, H, rtol=1e-5)


def last_reads(value):
    def change(graph):
        graph.nodes[-1].inputs = (value(graph),)
        return graph

    return change


def last_becomes(value):
    return lambda graph: te.graph.rewrite(graph, lambda x: value(x) if x.name == "y" else None)


MISTAKES = {
    "It returned None": lambda graph: None,
    "changed the graph's inputs": lambda graph: replace(graph, inputs=[]),
    "changed the outputs": lambda graph: replace(graph, outputs={"z": graph.outputs["y"]}),
    r"gives float32\[batch, 2\], and the rule returned float32\[2, batch\]": last_becomes(
        lambda x: te.graph.call(ops.transpose, x.output, axes=(1, 0))
    ),
    "the rule returned a Node": last_becomes(lambda node: node),
    "An operand must be a value": last_becomes(lambda x: te.graph.call(ops.add, x.output, 1)),
    "'stray', which is no input": last_reads(lambda g: replace(g.inputs[0], name="stray")),
    "is not computed before": last_reads(lambda graph: graph.outputs["y"]),
    r"gives float32\[3, 2\], but is typed": last_reads(lambda graph: te.graph.constant(X)),
    "whose array is": last_reads(lambda graph: replace(graph.inputs[0], array=X)),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_is_reported_with_the_name_of_its_pass(complaint):
    def mistaken(graph):
        return MISTAKES[complaint](graph)

    with pytest.raises(te.PassError, match=f"The pass mistaken .*{complaint}"):
        compiled(parse(LAYER % "Tanh"), passes=[mistaken])
