"""Compositions of CUDA kernels, in the emulator or with --gpu on a GPU."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from te.runtime.gpu import discovery, nvcc
from tests.compose import parts
from tests.compose.parts import PICKS, ROWS, TABLE
from tests.export import kernels
from tests.support import description


def on_device(size):
    return te.nd.empty((size,), "uint8", te.cuda())


def test_a_network_built_and_stored(cuda_target, tmp_path):
    network = parts.network(cuda_target)
    parts.check_network(network, on_device)
    assert network.get_source().count("namespace te_part") == 2
    network.export_library(tmp_path / "network.so")
    parts.check_network(te.load_module(tmp_path / "network.so"), on_device)
    assert description(pickle.loads(pickle.dumps(network))) == description(network)
    assert not nvcc.find() or len(network.resources) == 4


def test_only_the_arguments_travel(cuda_target, monkeypatch):
    network = parts.network(cuda_target)
    network(TABLE, ROWS, PICKS)  # uploads the constants
    gpu, moved = discovery.find(0, network.runner.is_emulated), []
    upload, download = gpu.upload, gpu.download
    monkeypatch.setattr(gpu, "upload", lambda at, x, s: (moved.append(x.shape), upload(at, x, s)))
    monkeypatch.setattr(gpu, "download", lambda x, *to: (moved.append(x.shape), download(x, *to)))
    parts.check(network(TABLE, ROWS, PICKS))
    assert moved == [(50, 4), (6,), (2,), (2, 5), (2, 4)]  # two steps have a status

    with pytest.raises(te.ArgumentError, match="workspace is not in GPU memory"):
        network(TABLE, ROWS, PICKS, workspace=bytearray(1 << 16))
    table = te.nd.array(TABLE, te.cuda())
    with pytest.raises(te.ArgumentError, match="table overlaps the workspace"):
        network(table, ROWS, PICKS, workspace=table)
    parts.check(network(table, ROWS, PICKS).numpy())


def test_loops_on_the_host_shared_memory_halves_and_nesting(cuda_target):
    X, scale = te.placeholder((te.var("n"), 4), name="X"), te.var("scale", "float16")
    state = te.placeholder(X.shape, name="state")
    first = te.compute((1, 4), lambda _, i: X[0, i], name="first")
    later = te.compute(X.shape, lambda t, i: state[t - 1, 3 - i] + X[t, i], name="later")
    total = te.scan(first, later, state, inputs=[X])
    crossed = te.build(te.create_schedule(total.op), [X, total], cuda_target)

    Y = te.compute(X.shape, lambda i, j: X[i, 3 - j] * scale.astype("float32"), name="Y")
    s = te.create_schedule(Y.op)
    shared = s.cache_read(X, "shared", [Y])
    s[shared].compute_at(s[Y], Y.op.axis[0])
    s[Y].bind(Y.op.axis[0], te.thread_axis("blockIdx.x"))
    s[Y].bind(Y.op.axis[1], te.thread_axis("threadIdx.x"))
    flip = te.build(s, [X, scale, Y], cuda_target)

    a, b, c, d = (te.placeholder((5, 4), name=name) for name in "abcd")
    inner = te.compose([(crossed, [a, b]), (flip, [b, -1.5, c])], [a, c])
    outer = te.compose([(flip, [a, 2, b]), (inner, [b, c]), (crossed, [c, d])], [a, d])

    def cross(x):
        rows = [x[0]]
        for row in x[1:]:
            rows.append(rows[-1][::-1] + row)
        return np.array(rows)

    x = kernels.TABLE
    assert " in range(" in crossed.get_source("host")
    assert_array_equal(outer(x), cross(cross(x[:, ::-1] * 2)[:, ::-1] * -1.5))
    assert not nvcc.find() or outer.resources
