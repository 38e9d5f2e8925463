"""Random graphs against intervals from NumPy, with each pass on and off."""

import numpy as np
import pytest

import te
from te.frontend.onnx import operation
from te.frontend.onnx.importer import import_graph
from te.graph import compiler, operators
from te.graph.ir import call, constant
from te.graph.passes import cancel_views, fold_batch_norm, fold_constants, simplify_algebra
from te.graph.rewriting import Rewriter
from tests.onnx.random_graphs import RandomGraph

_SWEEP, _CHUNK = 2000, 100


def outline(graph, disabled=()):
    """What would be built, which takes no build to find out."""
    options = compiler.Options(te.Target("llvm"), disabled)
    imported = import_graph(graph.model, {x: y.shape for x, y in graph.feeds.items()}, {})
    found = compiler.optimize(imported, options)
    arrays = (x.array for node in found.nodes for x in node.inputs if x.array is not None)
    groups = [(x.name, len(x.weights)) for x in compiler.partition(found, options)]
    return str(found), [x.tobytes() for x in arrays], groups


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph(seed):
    graph = RandomGraph(seed)
    graph.check()
    graph.check(disable=compiler.PASSES[seed % 3 :: 3])


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, _SWEEP, _CHUNK))
def test_random_graphs_without_each_pass(first):
    for graph in map(RandomGraph, range(first, first + _CHUNK)):
        usual = outline(graph)
        graph.check()
        graph.check(disable=compiler.PASSES)
        for name in compiler.PASSES:
            if outline(graph, [name]) != usual:
                graph.check(disable=[name])


@pytest.mark.long
def test_random_graphs_on_a_gpu(cuda_target):
    for seed in range(_SWEEP, _SWEEP + 40):
        RandomGraph(seed).check(cuda_target, disable=["narrow_products"])


def _also_simplify(patch, operator, rule):
    """`rule` takes the operands of a node whose second operand is a constant."""
    usual = simplify_algebra._simplified

    def simplified(node):
        applies = node.operator is operator and node.inputs[1].array is not None
        with np.errstate(all="ignore"):
            found = rule(*node.inputs) if applies else None
        return found if found and found.type == node.output.type else usual(node)

    patch.setattr(simplify_algebra, "_simplified", simplified)


def times_zero_is_zero(patch):
    def rule(a, b):
        return None if b.array.any() else constant(np.zeros(a.shape, a.dtype))

    _also_simplify(patch, operators.multiply, rule)


def plus_zero_is_dropped(patch):
    _also_simplify(patch, operators.add, lambda a, b: None if b.array.any() else a)


def every_division_is_a_product(patch):
    def rule(a, b):
        return call(operators.multiply, a, constant(1 / b.array))

    _also_simplify(patch, operators.divide, rule)


def a_norm_scales_before_it_subtracts(patch):
    def folded(x, mean, scale, beta, _):
        with np.errstate(all="ignore"):
            factor, shift = (constant(y.astype(x.dtype)) for y in (scale, beta - mean * scale))
        return call(operators.multiply, x, factor), shift

    patch.setattr(fold_batch_norm, "_folded", folded)


def folding_flushes_subnormals(patch):
    usual = fold_constants.evaluate

    def flushed(x):
        is_wide = x.dtype in ("float32", "float64")
        return np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x) if is_wide else x

    patch.setattr(fold_constants, "evaluate", lambda *given: list(map(flushed, usual(*given))))


def transposes_are_reshapes(patch):
    def transposed(x, axes, name=""):
        return cancel_views.reshaped(x, tuple(x.shape[axis] for axis in axes), name)

    patch.setattr(cancel_views, "transposed", transposed)


def nodes_with_equal_inputs_are_equal(patch):
    def common_subexpressions(graph):
        known = {}
        return Rewriter(graph).run(lambda x: known.setdefault((x.inputs, x.output.type), x).outputs)

    patch.setattr(compiler, "_REWRITES", (*compiler._REWRITES, common_subexpressions))


def every_16_bit_result_is_rounded(patch):
    patch.setattr(operation, "unrounded", lambda x: x)


def a_cast_does_not_round(patch):
    usual = simplify_algebra._simplified

    def simplified(node):
        inner = node.inputs[0].made_by(operators.cast) if node.operator is operators.cast else None
        return (
            inner.inputs[0] if inner and inner.inputs[0].type == node.output.type else usual(node)
        )

    patch.setattr(simplify_algebra, "_simplified", simplified)


@pytest.mark.parametrize(
    "plant",
    [
        transposes_are_reshapes,
        every_16_bit_result_is_rounded,
        *(
            pytest.param(plant, marks=pytest.mark.long)
            for plant in (
                times_zero_is_zero,
                plus_zero_is_dropped,
                every_division_is_a_product,
                a_norm_scales_before_it_subtracts,
                folding_flushes_subnormals,
                nodes_with_equal_inputs_are_equal,
                a_cast_does_not_round,
            )
        ),
    ],
)
def test_a_planted_fault_is_caught(plant):
    for graph in map(RandomGraph, range(_SWEEP)):
        usual = outline(graph)
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            if outline(graph) == usual:
                continue
            try:
                graph.check()
            except AssertionError as error:
                assert f"Seed {graph.seed} " in str(error)
                break
    else:
        pytest.fail("No graph shows the fault.")
    graph.check()
