"""A composition for the CPU behaves like a kernel."""

import gc
import itertools
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te.runtime.native import compiler
from te.runtime.pool import threads
from tests.compose import parts
from tests.compose.parts import PICKS, ROWS, TABLE, add, check, vector

ONES = np.ones(4, "float32")


@pytest.fixture(scope="module")
def network():
    return parts.network()


def test_a_network(network):
    parts.check_network(network)
    assert isinstance(network, te.runtime.Kernel) and isinstance(network, te.runtime.Composition)
    assert [each.name for each in network.args] == ["table", "rows", "picks", "out"]
    check(network(np.asfortranarray(TABLE), ROWS, PICKS, workspace=None))
    assert isinstance(network(te.nd.array(TABLE), ROWS, PICKS), te.nd.NDArray)
    assert len(re.findall(r"define internal .*@te\.step\.", network.get_source())) == 2
    assert "te_network:" in network.get_source("asm")


def test_timing(network):
    timer = network.time_evaluator("network", te.cpu(), repeat=2)
    timing = timer(TABLE, ROWS, PICKS, workspace=bytearray(network.workspace_bytes))
    assert len(timing.results) == 2
    assert timing.flops == sum(each.flops for each in network.profile(TABLE, ROWS, PICKS))
    assert network.benchmark(TABLE, ROWS, PICKS).median > 0


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shift", [0, 1, 63])
def test_a_workspace_may_start_anywhere_and_is_not_exceeded(network, monkeypatch, count, shift):
    monkeypatch.setattr(threads.count, "value", count)
    size, storage = network.workspace_bytes, np.asarray(te.nd.empty((4096,), "uint8"))
    storage[:] = 0xFF
    check(network(TABLE, ROWS, PICKS, workspace=storage[64 + shift :][:size]))
    (written,) = np.nonzero(storage != 0xFF)
    assert 64 + shift <= written[0] and written[-1] < 64 + shift + size


def test_threads_call_at_once(network):
    def work(number):
        table = TABLE + number
        options = {"workspace": bytearray(network.workspace_bytes)} if number % 2 else {}
        results = [network(table, ROWS, PICKS, **options) for _ in range(200)]
        assert all(np.array_equal(each, results[0]) for each in results)
        check(results[0], table)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_given_offsets_are_kept_and_the_others_planned_around_them():
    a, b, c, d, e = map(vector, "abcde")
    steps = [(add(1), pair) for pair in ([a, b], [b, c], [c, d], [d, e])]
    chain = te.compose(steps, [a, e], offsets={b: 128, d: 128})
    workspace = te.nd.empty((chain.workspace_bytes // 4,))
    assert_array_equal(chain(ONES, workspace=workspace), [5] * 4)
    assert chain.arena_bytes == 192 and workspace.numpy()[[0, 32]].tolist() == [3, 4]


def test_outputs_may_be_read_and_tensors_written_again():
    a, b, c, d = map(vector, "abcd")
    steps = [(add(1), pair) for pair in ([a, b], [b, c], [c, b], [b, d])]
    assert [x[0] for x in te.compose(steps, [a, c, d])(ONES)] == [3, 5]


def test_no_inputs_no_intermediates_and_empty_tensors():
    b = vector("b")
    constant = te.compose([(add(1), [te.constant(ONES), b])], [b])
    assert constant.workspace_bytes == 0
    assert_array_equal(constant(workspace=bytearray()), [2] * 4)
    x, y, z = (te.placeholder((0, 8)) for _ in range(3))
    w = te.constant(parts.WEIGHTS[0])
    empty = te.compose([(parts.dense(), [x, w, y]), (parts.dense(), [y, w, z])], [x, z])
    assert empty(np.ones((0, 8), "float32")).shape == (0, 8)


def test_a_composition_is_a_step_and_names_are_only_labels():
    a, b, c = vector("workspace"), vector("clock"), vector("c")
    inner = te.compose([(add(1), [a, b]), (add(1), [b, c])], [a, c], name="{x}")
    outer = te.compose([(inner, [a, b]), (add(1), [b, c])], [a, c], name="{x}")
    assert_array_equal(outer(workspace=ONES, workspace_=bytearray(outer.workspace_bytes)), [4] * 4)
    assert outer.get_source()


def test_the_workspace_of_a_step_may_depend_on_a_scalar_and_its_loops_on_data():
    n, count = te.var("n"), te.var("count")
    X, ends = te.placeholder((n,), name="X"), vector("ends", 4, "int32")
    ramp = te.compute((count * n // 3,), lambda i: X[i % n] + i, name="ramp")

    def total(i):
        k = te.reduce_axis((0, ends[i]), name="k")
        return te.sum(ramp[k], axis=k)

    Y = te.compute((4,), total, name="Y")
    x, stops = np.ones(6, "float32"), np.array([0, 5, 2000, 1], "int32")
    for attach in False, True:
        s = te.create_schedule(Y.op)
        s[Y].parallel(Y.op.axis[0])
        if attach:
            s[ramp].compute_at(s[Y], Y.op.axis[0])
        kernel, a = te.build(s, [X, ends, count, Y]), vector("a", 6)
        composition = te.compose([(kernel, [a, ends, 1000, Y])], [a, ends, Y])
        assert composition.workspace_bytes >= 8000
        assert_array_equal(composition(x, stops), kernel(x, stops, 1000))


def test_each_step_calls_its_own_python_function():
    def calling(name, function):
        te.register_func(name, function, override=True)
        a = vector("a")
        b = te.extern((4,), [a], lambda ins, outs: te.tir.call_packed(name, ins[0], outs[0]))
        return te.build(te.create_schedule(b.op), [a, b])

    def halve(a, b):
        if a.numpy()[0] < 0:
            raise KeyError("negative")
        b.copyfrom(a.numpy() / 2)

    cube = calling("compose.cube", lambda a, b: b.copyfrom(a.numpy() ** 3))
    a, b, c = map(vector, "abc")
    both = te.compose([(cube, [a, b]), (calling("compose.halve", halve), [b, c])], [a, c])
    assert_array_equal(both(ONES * 2), [4] * 4)
    with pytest.raises(KeyError, match="negative"):
        both(-ONES, workspace=bytearray(both.workspace_bytes))


def test_only_the_host_program_is_compiled_and_no_weight_is_copied(monkeypatch):
    twins = [parts.kernels.add(1), parts.kernels.add(1)]
    optimized = []
    run_passes = compiler.run_passes
    monkeypatch.setattr(compiler, "run_passes", lambda *x: optimized.append(run_passes(*x)))
    weight = te.constant(np.eye(2, dtype="float32"))
    tensors = [vector(f"t{number}") for number in range(201)]
    steps = [
        (twins[n % 2], [a, b]) if n % 4 else (parts.dense(), [(a, (2, 2)), weight, (b, (2, 2))])
        for n, (a, b) in enumerate(itertools.pairwise(tensors))
    ]
    optimized.clear()
    chain = te.compose(steps, [tensors[0], tensors[-1]])
    assert_array_equal(chain(ONES), [151] * 4)
    assert len(optimized) == 1 and len(chain.program.host.parts) == 2
    (held,) = [each for each in chain.runner.constants if each.size]
    assert held is weight.op.value and held.ctypes.data % 64 == 0


def test_it_outlives_its_steps_and_is_freed_at_once():
    a, b = vector("a"), vector("b")
    alone = te.compose([(parts.kernels.add(7), [a, b])], [a, b])
    gc.collect()
    assert alone(ONES)[0] == alone(ONES, workspace=bytearray())[0] == 8
    library = weakref.ref(alone.runner._library)
    gc.disable()
    try:
        del alone
        assert library() is None
    finally:
        gc.enable()
