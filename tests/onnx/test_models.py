"""Compiled models as users meet them: runs, shapes, threads, tuning, export and the shell."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import te
from te.frontend import cli
from tests.onnx.networks import check, checked, convolutional, network, normal, transformer

compile = te.frontend.onnx.compile


def layers(count=1):
    body = " ".join(f"p{n} = MatMul(h{n}, w{n}) h{n + 1} = Tanh(p{n})" for n in range(count))
    text = f"(float[batch, 16] h0) => (float[batch, 16] h{count}) {{ {body} }}"
    return network(text, **{f"w{n}": (16, 16) for n in range(count)})


@pytest.mark.parametrize("make", [lambda: convolutional(8, 6), transformer])
def test_a_network_on_a_gpu(make, cuda_target):
    checked(*make(), cuda_target)


def test_all_shapes_share_one_kernel():
    model, kernels = compile(proto := layers()), []
    with pytest.raises(te.Error, match=r"open in h0\(batch, 16\)"):
        model.tune("unused.log")
    for batch in 2, 0, 5, 2:
        check(model, proto, {"h0": normal(batch, 16)})
        kernels.append(model.kernel)
    assert kernels[0] is kernels[1] is kernels[2] is kernels[3]


def test_equal_kernels_are_compiled_once_and_a_second_compile_lowers_nothing(monkeypatch, tmp_path):
    from te.frontend import building

    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path))
    lowered, lower = [], building.lower_for_build
    monkeypatch.setattr(building, "lower_for_build", lambda *x: lowered.append(x) or lower(*x))
    for count in 4, 3:
        checked(layers(count), {"h0": normal(3, 16)})
    assert len(lowered) == 1


def test_threads_share_a_model():
    model, inputs = compile(layers(3)), [normal(40 + n % 2, 16) * n for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.run, inputs * 10))
    for result, x in zip(found, inputs * 10, strict=True):
        np.testing.assert_array_equal(result, model.run(x))


def test_a_pickled_model_keeps_its_shapes_and_takes_new_ones():
    model = checked(proto := layers(), {"h0": normal(2, 16)})
    copy = pickle.loads(pickle.dumps(model))
    assert repr(copy.kernel) == repr(model.kernel)
    check(copy, proto, {"h0": normal(5, 16)})


def test_outputs_that_are_inputs_constants_views_or_the_same():
    text = """(float[2, 3] x, float[1] unused) => (float[] x, float[] w, float[] a, float[] b,
        float[] c, float[] d, float[] a) {
        a = Abs(x) b = Identity(a) c = Flatten <axis = 0> (a) d = Flatten <axis = 0> (x)
    }"""
    x, w = normal(2, 3), np.float32([1, 2])
    found = compile(network(text, w=w)).run([x, normal(1)])
    expected = [x, w, abs(x), abs(x), abs(x).reshape(1, 6), x.reshape(1, 6), abs(x)]
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
        assert not np.shares_memory(result, x)


def test_values_that_decide_shapes_and_defaults():
    text = """(float[6] x, int64[2] shape, float[1] w) => (float[] y) {
        a = Mul(x, w) y = Reshape(a, shape)
    }"""
    model, x = compile(network(text, w=np.float32([2]))), normal(6)
    assert model.input_names == ["x", "shape"]
    assert [each.name for each in model.kernel.args] == ["x", "shape", "capacity", "y", "te.shapes"]
    np.testing.assert_array_equal(model.run([x, [2, 3]])[0], 2 * x.reshape(2, 3))
    np.testing.assert_array_equal(
        model.run({"x": x, "shape": [3, -1], "w": [3]})[0], 3 * x.reshape(3, 2)
    )


PAIR = network("(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { y = Add(a, b) }")
A = normal(3, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: compile(PAIR).run({"a": A}), "also needs 'b'"),
        (lambda: compile(PAIR).run({"a": A, "b": A, "c": A}), "no input 'c'"),
        (lambda: compile(PAIR).run(A), "takes the inputs"),
        (lambda: compile(PAIR).run([A, A.astype("float64")]), "b has the dtype float64"),
        (lambda: compile(PAIR).run([A, A[0]]), r"\(2,\), expected \(n, 2\)"),
        (lambda: compile(PAIR).run([A, A[:1]]), "n is 3 elsewhere"),
        (lambda: compile(PAIR).run([A, "text"]), "b has the dtype"),
        (lambda: compile(PAIR).run([A, [[1], [1, 2]]]), "b is not an array"),
        (lambda: compile(PAIR, shapes={"a": (4, 2)}).run([A, A]), r"expected \(4, 2\)"),
        (lambda: compile(PAIR, shapes={"a": (4, 3)}), r"expected \(n, 2\)"),
        (lambda: compile(PAIR, shapes={"m": 4}), r"dimensions \['n'\]"),
        (lambda: compile(PAIR, shapes={"n": -1}), "0 or more"),
        (lambda: compile(PAIR, shapes=[1]), "shapes must map"),
        (lambda: compile(PAIR, disable=["fusion"]), "fuse_operators"),
        (lambda: compile(PAIR, "interpret"), "not interpreted"),
        (
            lambda: compile(transformer()[0], shapes={"length": 1}).run(np.int64([[50]])),
            "50.*the nodes '",
        ),
    ],
)
def test_a_mistake_gets_a_clear_error(call, words):
    with pytest.raises(te.Error, match=words):
        call()


def test_the_profile_names_the_nodes():
    proto = layers(2)
    for number, node in enumerate(proto.graph.node):
        node.name = f"node{number}"
    profile = compile(proto).profile(normal(4, 16))
    assert [step.nodes for step in profile] == [("node0", "node1"), ("node2", "node3")]
    assert all(step.timing.median > 0 for step in profile)
    assert "in 2 kernels" in repr(profile)


def test_the_profile_names_a_transpose():
    proto = network("(float[2, 3] x) => (float[] y) { t = Transpose(x) y = Abs(t) }")
    assert compile(proto).profile(normal(2, 3))[0].nodes == ("y", "t")


def test_a_tuned_model_uses_its_records(tmp_path, monkeypatch):
    from te.autotune import Tuner
    from tests.autotune.tuning import Pretence

    pool = Pretence(lambda schedule: 1e-3 * 1.1 ** len(schedule.trace.steps))
    monkeypatch.setattr(Tuner, "_pool", lambda *_: pool)
    proto, inputs, log = layers(2), {"h0": normal(24, 16)}, tmp_path / "log"
    model = checked(proto, inputs)
    before = model.kernel.get_source()
    result = model.tune(log, 16, seed=0)
    assert result.speedups[0] > 1
    assert f"trials. {model._current().groups[0].name}: " in repr(result)
    check(model, proto, inputs)
    assert (
        before != model.kernel.get_source() == checked(proto, inputs, log=log).kernel.get_source()
    )


def test_from_a_shell(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layers(2), "net.onnx")
    np.save("x.npy", x := normal(3, 16))
    assert cli.main(["compile", "net.onnx", "--shape", "batch=3", "--graph"]) == 0
    assert "tanh(" in capsys.readouterr().out
    for model in "net.onnx", "net.so":
        assert cli.main(["run", model, "-i", "h0=x.npy", "-o", "out.npz"]) == 0
        np.testing.assert_array_equal(np.load("out.npz")["h2"], compile("net.onnx").run(x)[0])
        shape = ["--shape", "h0=3x16"] * (model == "net.onnx")
        assert cli.main(["bench", model, "--profile", *shape]) == 0
        assert "median" in capsys.readouterr().out
    for arguments, words in [
        (["bench", "net.onnx"], "--shape"),
        (["compile", "net.onnx", "--shape", "batch"], "--shape takes"),
        (["compile", "net.onnx", "-o", "net.onnx"], "must be a new"),
        (["compile", "none.onnx"], "none.onnx"),
        (["run", "net.onnx"], "needs 'h0'"),
        (["run", "net.onnx", "-i", "h0=net.onnx"], "cannot be read"),
        (["run", "net.onnx", "-i", "x.npy"], "no input 'x'"),
        (["run", "net.so", "-i", "x.npy"], "no input 'x'"),
        (["run", "net.so", "-i", "h0=x.npy", "-i", "h2=x.npy"], "are not those"),
        (["run", "net.so", "-i", "h0=x.npy", "-i", "h0=x.npy"], "given twice"),
        (["run", "net.so", "-i", "h0=out.npz"], "leave out h0="),
        (["bench", "net.onnx"], "open in h0(batch, 16)"),
        (["bench", "net.onnx", "--log", "typo"], "no log typo"),
        (["bench", "net.so", "--tune", "4"], "compiled already"),
    ]:
        assert cli.main(arguments) == 1
        assert words in capsys.readouterr().err
    script = (
        "import sys, te; te.load_module('net.so'); print({'onnx', 'llvmlite'} & {*sys.modules})"
    )
    own_te = os.environ | {"PYTHONPATH": os.path.dirname(te.__path__[0])}
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, env=own_te) == "set()\n"
    )


def test_a_shell_takes_any_kind_of_input_and_output(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=np.float32([[1], [2]]))
    np.savez("others.npz", shape=np.int64([1, 2]), w=np.float32([3]))
    text = "(float[2, 1] x) => (float[] x, bfloat16[] y) { y = Cast <to = 16> (x) }"
    onnx.save(network(text), "echo.onnx")
    assert cli.main(["compile", "echo.onnx"]) == cli.main(["bench", "echo.so", "-i", "x.npz"]) == 0
    assert cli.main(["run", "echo.so", "-i", "x.npz", "-o", "out.npz"]) == 0
    assert [x.tolist() for x in np.load("out.npz").values()] == [[[1], [2]]] * 2

    text = """(float[2, 1] x, int64[2] shape, float[1] w) => (float[] y) {
        a = Mul(x, w) y = Reshape(a, shape)
    }"""
    onnx.save(network(text, w=np.float32([2])), "values.onnx")
    assert cli.main(["bench", "values.onnx", "-i", "others.npz"]) == 0
    assert cli.main(["bench", "values.onnx"]) == 1
    assert "['shape'] decide shapes" in capsys.readouterr().err
