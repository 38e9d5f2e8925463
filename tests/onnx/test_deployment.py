"""Models of any size as they are deployed: their memory, their libraries and their weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import te
from tests.export.kernels import compile_program, python, run
from tests.onnx.test_any_size import compare, compiles, floats, parse  # noqa: F401

MERGED = """(float[b, s, 128] x, float[b, p, 128] past, bool[1] use_cache_branch)
    => (float[?, ?, 128] present) {
    present = If(use_cache_branch) <
        then_branch = with_past () => (float[?, ?, 128] p) {
            keys = MatMul(x, w)
            p = Concat<axis = 1>(past, keys)
        },
        else_branch = first () => (float[?, ?, 128] q) { q = MatMul(x, w) }>
}"""

RESIDENT = """
import resource, sys
import numpy as np, te
from tests.onnx.test_any_size import CASES, floats

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
"""


def test_a_merged_decoder_holds_its_weights_once(compiles):  # noqa: F811
    model = te.frontend.onnx.compile(proto := parse(MERGED, w=(w := floats(128, 128) / 9)))
    steps = [(5, 0), (1, 5)]
    compare(proto, model, [(floats(2, s, 128), floats(2, p, 128), np.bool_([p])) for s, p in steps])
    assert len(compiles) == 1
    held = {x.ctypes.data: x.nbytes for x in model.kernel.program.constants}
    assert w.nbytes <= sum(held.values()) < 1.5 * w.nbytes


def test_weights_in_constant_nodes_and_in_branches_leave_the_proto():
    proto = parse(MERGED)
    with_past, first = (x.g for x in proto.graph.node[0].attribute)
    weights = (onnx.numpy_helper.from_array(floats(128, 128) / n, "w") for n in (9, -9))
    with_past.initializer.append(next(weights))
    first.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=next(weights)))
    model = te.frontend.onnx.compile(proto)
    assert model._programs.proto.ByteSize() < 1000 < proto.ByteSize()
    compare(proto, model, [(floats(1, 2, 128), floats(1, 3, 128), np.bool_([x])) for x in (0, 1)])


def test_a_c_program_calls_one_library_with_two_sizes(tmp_path):
    text = "(float[n, 2] x) => (float[?, 2] y) { h = MatMul(x, w) y = Concat<axis = 0>(x, h) }"
    model = te.frontend.onnx.compile(parse(text, w=(w := np.float32([[1, 2], [3, -4]]))))
    model.export_library(library := tmp_path / "rows.so")
    lines = run(compile_program(Path(__file__).with_name("rows.c"), tmp_path, library)).splitlines()
    for line, rows in zip(lines, (1, 3), strict=True):
        x = np.arange(1, 2 * rows + 1).reshape(rows, 2)
        assert list(map(float, line.split())) == np.concatenate([x, x @ w], None).tolist()


@pytest.mark.long
def test_memory_stays_flat_over_a_thousand_shapes():
    script = """
model = te.frontend.onnx.compile(CASES["attention with a past"][0], progress=False)
model.run([floats(5, 40, 8), floats(5, 1000, 8)])
before = resident()
for n in range(1000):
    model.run([floats(1 + n % 5, 1 + n % 40, 8), floats(1 + n % 5, n, 8)])
print(resident() - before)
"""
    assert int(python(RESIDENT + script)) < 8 << 20


@pytest.mark.long
def test_a_model_above_2_gb_holds_its_weights_once(tmp_path):
    count, width = 9, 8192
    layers = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(count))
    proto = parse(f"(float[n, {width}] h0) => (float[n, {width}] h{count}) {{ {layers} }}")
    with (tmp_path / "weights").open("wb") as file:
        for n in range(count):  # each moves the columns by n + 1
            weight = np.roll(np.eye(width, dtype="float32"), n + 1, 1)
            tensor = proto.graph.initializer.add(name=f"w{n}", dims=weight.shape, data_type=1)
            tensor.data_location = tensor.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(weight.data)
        size = file.tell()
    onnx.save(proto, tmp_path / "large.onnx")
    script = f"""
before = resident()
model = te.frontend.onnx.compile(sys.argv[1], progress=False)
for x in floats(1, {width}), floats(3, {width}):
    assert (model.run(x)[0] == np.roll(x, {count * (count + 1) // 2}, 1)).all()
print(resident() - before)
"""
    assert 2**31 < size < int(python(RESIDENT + script, tmp_path / "large.onnx")) < 1.3 * size
    (tmp_path / "weights").unlink()
