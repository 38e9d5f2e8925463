"""Tiles in the scope "fragment", scheduled by hand."""

import numpy as np
import pytest

import te
from te.tensor_cores import MMA_TYPES
from tests.auto.gpu_checks import rebuilt
from tests.cuda import kernels
from tests.cuda.kernels import HOPPER_FEATURES, Case, bind, on_fragments, small, widened_product

ARCHES = {"sm_80": "cuda", "sm_90a": "cuda -emulate -arch=sm_90a"}


def body(kernel):
    return kernel.get_source().partition("// Grid")[2]


def operands(m, n, k, dtype="float16"):
    return small(m, k, dtype=dtype), small(k, n, dtype=dtype, seed=1)


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("dtype", MMA_TYPES)
def test_every_type_and_transposition_at_any_size(dtype, flips, arch):
    stored, summed, _ = MMA_TYPES[dtype]
    C = widened_product([te.var(x) for x in "mnk"], stored, summed, *flips)[2]
    s = te.create_schedule(C.op)
    on_fragments(s, C, C, dtype, (64, 32, 32), (4, 1))
    kernel = te.build(s, target=ARCHES[arch])
    assert ("te_wgmma" in body(kernel)) == (arch == "sm_90a" and "float16" in dtype)
    for shape in (64, 32, 128), (67, 35, 101), (1, 1, 1), (16, 16, 0), (0, 16, 16):
        a, b = operands(*shape, stored)
        given = [x.T.copy() if flip else x for x, flip in zip((a, b), flips, strict=True)]
        Case(s, given, a.astype(summed) @ b.astype(summed)).check(kernel)


@pytest.mark.no_gpu
@pytest.mark.parametrize("feature", HOPPER_FEATURES)
def test_each_feature_of_hopper(feature):
    source = body(HOPPER_FEATURES[feature]().check())
    assert ("te_load_tile" in source) == ("producer" in feature)
    assert ("te_wgmma" in source) == ("mma.sync" not in feature)


def test_tfloat32_rounds_its_operands():
    case = kernels.fragment_gemm(16, 16, 16, "tfloat32")
    a, b = np.full((16, 16), 1 + 2**-10 + 2**-13, "float32"), np.eye(16, dtype="float32")
    np.testing.assert_array_equal(case.build()(a, b), 1 + 2**-10)


def test_an_epilogue_and_a_mask_run_in_registers():
    C, bias = widened_product((40, 50, 70))[2], te.placeholder((50,), name="bias")
    D = te.compute(C.shape, lambda i, j: te.if_then_else(j <= i, te.max(C[i, j] + bias[j], 0), -1))
    s = te.create_schedule(D.op)
    on_fragments(s, C, D, warps=(2, 2))
    (a, b), c = operands(40, 50, 70), small(50)
    expected = np.where(np.tri(40, 50), np.maximum(a.astype("float32") @ b + c, 0), -1)
    assert body(Case(s, [a, b, c], expected).check()).count("__shared__") == 2
    assert rebuilt(s, [D]).as_python() == s.as_python()


def reduced_rows(reducer, warps=(2, 1), columns=27):
    C = widened_product((40, columns, 70))[2]
    j = te.reduce_axis((0, columns), "j")
    R = te.compute((40,), lambda i: reducer(C[i, j], axis=j), "R")
    D = te.compute(C.shape, lambda i, j: C[i, j] - R[i], "D")
    s = te.create_schedule(D.op)
    on_fragments(s, C, D, warps=warps)
    s[R].set_scope("fragment")
    s[R].compute_at(s[D], s[D].leaf_iter_vars[0])
    return s


@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_rows_are_reduced_in_registers_without_their_padding(name):
    a, b = operands(40, 27, 70)
    a, b = abs(a) + 1, (abs(b) + 1) * (-1 if name == "max" else 1)  # so that a zero would show
    c = a.astype("float32") @ b.astype("float32")
    expected = c - getattr(c, name)(axis=1, keepdims=True)
    source = body(Case(reduced_rows(getattr(te, name)), [a, b], expected).check())
    assert "__shfl_xor_sync" in source and source.count("__shared__") == 2


def with_loads(dtype="float16", transpose_b=False):
    stored, summed, _ = MMA_TYPES[dtype]
    C = widened_product((40, 50, 70), stored, summed, transpose_b=transpose_b)[2]
    s = te.create_schedule(C.op)
    sums, copies = on_fragments(s, C, C, dtype, warps=(2, 2))
    for copy in copies:
        held = s[s.cache_read(copy.op.output(0), "fragment", [sums.origin_op])]
        held.compute_at(sums, sums.leaf_iter_vars[0])
        held.tensorize(held.op.axis[0], te.mma_intrinsics(dtype, (2, 2)).load)
    a, b = operands(40, 50, 70, stored)
    return Case(s, [a, b.T.copy() if transpose_b else b], a.astype(summed) @ b.astype(summed))


@pytest.mark.parametrize("dtype, transpose_b", [("float16", False), ("int8", True)])
def test_operands_may_be_loaded_into_fragments(dtype, transpose_b):
    assert body(with_loads(dtype, transpose_b).check()).count("te_load_matrices<") == 2


def test_the_loop_of_steps_may_be_split_with_a_remainder():
    case = kernels.fragment_gemm(20, 20, 150)
    sums = next(x for x in case.schedule.stages if x.scope == "fragment")
    _, inner = sums.split(sums.leaf_iter_vars[0], 3)
    for copy in (x for x in case.schedule.stages if x.scope == "shared"):
        copy.compute_at(sums, inner)
    case.check()


def test_the_interpreter_runs_a_schedule_with_fragments():
    kernels.fragment_gemm(5, 3, 20, target="interpret", tile=(16, 16, 16)).check()


def scheduled(element=None, reader=None, dtype="float16", change=None, **options):
    """A product of 32 x 32 x 32, with another term or an epilogue."""
    A, B = (te.placeholder((32, 32), "float16", name) for name in "AB")
    k = te.reduce_axis((0, 32), "k")
    element = element or (lambda a, b, k: te.sum(a * b, axis=k))
    C = te.compute(
        (32, 32), lambda i, j: element(*(x.astype("float32") for x in (A[i, k], B[k, j])), k), "C"
    )
    root = te.compute(C.shape, lambda i, j: reader(C, i, j), "D") if reader else C
    s = te.create_schedule(root.op)
    sums, _ = on_fragments(s, C, root, dtype, **options)
    if change:
        change(sums)
    return s


def untensorized():
    C = widened_product((32, 32, 32))[2]
    s = te.create_schedule(C.op)
    sums = s[s.cache_write(C, "fragment")]
    bind(s[C], bx=(block := s[C].split(C.op.axis[0], 16)[0]))
    sums.compute_at(s[C], block)
    return s


REFUSALS = {
    "Tensor cores take float16, .*, not float64": lambda: te.mma_intrinsics("float64"),
    "warps must be two counts, with at most 16": lambda: te.mma_intrinsics(warps=(8, 4)),
    r"warps must be two counts.* got 4\.": lambda: te.mma_intrinsics(warps=4),
    "has 32 iterations, and .* needs a multiple of 64": lambda: scheduled(warps=(4, 1)),
    "sums products of two bfloat16 elements": lambda: scheduled(dtype="bfloat16"),
    "sums products of two float16 elements": lambda: scheduled(
        lambda a, b, k: te.max(a * b, axis=k)
    ),
    "take every term, and .* leaves some out": lambda: scheduled(
        lambda a, b, k: te.sum(a * b, axis=k, where=k % 2 == 0)
    ),
    "must be the rows, columns and terms": lambda: scheduled(
        change=lambda x: x.reorder(*x.leaf_iter_vars[:1:-1])
    ),
    'must be attached, in the scope "fragment"': lambda: scheduled(
        change=lambda x: x.set_scope("shared")
    ),
    "a thread has only its own elements": lambda: scheduled(reader=lambda C, i, j: C[i, 31 - j]),
    "different threads hold|in other threads": lambda: scheduled(
        reader=lambda C, i, j: C[i, j] + C[j, i]
    ),
    "need a product that is tensorized": untensorized,
    "with all the warps along the other axis": lambda: reduced_rows(te.sum, warps=(1, 2)),
    "ldmatrix cannot load B.*transposes only 16 bits": lambda: with_loads("int8").schedule,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((te.ScheduleError, te.DefinitionError), match=message):
        te.build(REFUSALS[message](), target="cuda")
