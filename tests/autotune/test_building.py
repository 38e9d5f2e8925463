"""`te.auto_build`: its cache must serve other weights, and never another computation."""

import gc
import weakref

import numpy as np
import pytest

import te
import topi
from te.autotune import structure
from te.codegen.llvm.recipes import Recipe
from te.frontend import building
from tests.auto.gpu_checks import small
from tests.autotune.tuning import Pretence, check_matmul, matmul, pretend


@pytest.fixture
def lowered(monkeypatch, tmp_path):
    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path / "cache"))
    found, lower = [], building.lower_for_build
    monkeypatch.setattr(building, "lower_for_build", lambda s, *x: found.append(s) or lower(s, *x))
    return found


def test_other_weights_use_the_same_code(lowered, tmp_path):
    x = small(20, 30)
    for seed in range(3):
        w, b = small(40, 30, seed=seed), small(40, seed=seed)
        X = te.placeholder((20, 30), name="X")
        kernel = te.auto_build(Y := topi.nn.dense(X, te.constant(w), te.constant(b) * 2))
        np.testing.assert_array_equal(kernel(X=x), x @ w.T + 2 * b)
        assert kernel.args == (X, Y)
    assert len(lowered) == 1
    kernel.export_library(tmp_path / "k.so")
    np.testing.assert_array_equal(te.load_module(tmp_path / "k.so")(x), kernel(x))
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    np.testing.assert_array_equal(te.auto_build(Y)(x), kernel(x))


@pytest.mark.parametrize("target", ["llvm", "cuda -emulate"])
def test_a_stripped_kernel_lets_the_unpacked_weights_go(target):
    x, w = small(20, 60), small(40, 30)
    W = te.constant(w) * 2
    original = weakref.ref(W.op.input_tensors[0].op)
    kernel = te.auto_build(topi.nn.dense(te.placeholder((20, 30), name="X"), W), target).stripped()
    del W
    gc.collect()
    assert original() is None
    np.testing.assert_array_equal(kernel(X=x[:, :30]), x[:, :30] @ (2 * w).T)
    assert te.compose([(kernel, kernel.args)], kernel.args).stripped().arena_bytes == 0


def test_layers_that_are_built_one_by_one_share_their_code():
    X = te.placeholder((20, 30))
    kernels = [te.auto_build(topi.nn.dense(X, te.constant(small(9, 30) + n))) for n in range(3)]
    assert kernels[1].program.host is kernels[2].program.host


def test_what_a_kernel_depends_on_is_in_the_key():
    def key(name="A", size=te.var, scalar="int32", flip=False, scratch=1, other=(1,)):
        A, x = te.placeholder((size("n"),), name=name), te.var("x", scalar)

        def body(ins, outs):
            builder = te.tir.ir_builder.create()
            builder.allocate("float32", (scratch,))[0] = 0
            builder.buffer_ptr(outs[0])[0] = ins[0][x]
            return builder.get()

        B = te.extern((1,), [A], body)
        args = [A, x, te.placeholder(other), B]
        return structure.exact_key([B.op], args[::-1] if flip else args)

    changes = [
        {}, {"name": "Z"}, {"size": te.size_var}, {"scalar": "int64"}, {"flip": True},
        {"scratch": 2}, {"other": (2,)},
    ]  # fmt: skip
    assert key() == key()
    assert len({key(**change) for change in changes}) == len(changes)


def test_records_choose_the_schedule(lowered, tmp_path):
    log, pool = tmp_path / "log", Pretence(lambda s: 0.9 ** len(s.trace.steps))
    te.auto_build(matmul(), log=log)
    (tuned,) = pretend(matmul(), pool, trials=8, log=log).schedules
    te.auto_build(matmul(), log=log)
    assert lowered[0].as_python() != lowered[1].as_python() == tuned.as_python()
    check_matmul(lowered[1])


@pytest.mark.parametrize("target", ["llvm", "interpret", "cuda -emulate"])
def test_an_intermediate_may_be_an_argument(target):
    A = te.placeholder((te.var("n"),))
    C = (B := A + 1) * 2
    found = te.auto_build(C, [A, B, C], target)(np.float32([1, 2]))
    np.testing.assert_array_equal(found, [[2, 3], [4, 6]])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_weights_that_are_in_order_already_are_copied_without_a_kernel(order, lowered):
    W = te.constant(w := small(4, 4))
    Y = te.placeholder((4, 4)) + te.compute((4, 4), lambda *i: W[i[order[0]], i[order[1]]])
    function = te.lower(te.create_schedule(Y.op))
    recipe = Recipe.of("key", function, list(function.constants.values()), te.Target("llvm"))
    np.testing.assert_array_equal(recipe.program([w + 1]).constants, [w.transpose(order) + 1])
    assert len(recipe.parts) == 1 + order[0]
