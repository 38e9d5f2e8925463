"""Files, weight files, and what may be wrong with them."""

import contextlib
import os

import numpy as np
import onnx
import pytest

import te
from te.frontend.onnx.importer import declared_inputs, import_graph
from te.frontend.onnx.loading import load
from tests.onnx.small_models import one_node, parse, random, run

X, WEIGHT = random(2, 3), random(3, 4)


@pytest.fixture
def path(tmp_path):
    """Of a model whose weight is in the file weights.bin."""
    model, _ = one_node("MatMul", 18, [X, WEIGHT.tolist()])
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **options)
    return tmp_path / "model.onnx"


def test_a_model_is_a_path_or_bytes_or_a_proto_which_stays_as_it_is(path):
    proto = onnx.load(path)
    data = proto.SerializeToString()
    for model in (path, str(path), data, proto):
        np.testing.assert_allclose(run(model, [X])[0], X @ WEIGHT, atol=1e-6)
    assert proto.SerializeToString() == data
    with pytest.raises(te.ArgumentError, match="not a list"):
        load([])


def test_a_weight_file_must_be_there_and_whole(path):
    with pytest.raises(te.Error, match=r"'weights\.bin'\. Give the model's path"):
        load(path.read_bytes())
    path.with_name("weights.bin").write_bytes(bytes(47))
    with pytest.raises(te.Error, match=r"cannot be read: .*length \(48\) exceeds"):
        load(path)
    path.with_name("weights.bin").unlink()
    with pytest.raises(te.Error, match=r"weights of 'x1' are in .* no such file"):
        load(path)


def test_a_weight_file_must_be_in_the_folder_of_the_model(path):
    proto, moved = onnx.load(path, load_external_data=False), path.parent / "inner/model.onnx"
    moved.parent.mkdir()
    for location in ("../weights.bin", str(path.with_name("weights.bin"))):
        proto.graph.initializer[0].external_data[0].value = location
        moved.write_bytes(proto.SerializeToString())
        with pytest.raises(te.Error, match="outside the model's folder"):
            load(moved)


def test_a_link_must_not_lead_outside_the_folder_of_the_model(path):
    proto, moved = onnx.load(path, load_external_data=False), path.parent / "inner/model.onnx"
    moved.parent.mkdir()
    moved.with_name("file").symlink_to("../weights.bin")
    moved.with_name("folder").symlink_to("..")
    moved.with_name("loop").symlink_to("loop")
    moved.with_name("hard").hardlink_to(path.with_name("weights.bin"))
    os.mkfifo(moved.with_name("pipe"))
    for location, message in {
        "file": "outside the model's folder",
        "folder/weights.bin": "outside the model's folder",
        "loop": "cannot be read",
        "hard": "hard link",
        "pipe": "no regular file",
        "": "no regular file",
    }.items():
        proto.graph.initializer[0].external_data[0].value = location
        moved.write_bytes(proto.SerializeToString())
        with pytest.raises(te.Error, match=message):
            load(moved)


def test_a_model_and_its_weights_may_be_links_into_one_folder(path):
    (links := path.parent / "snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        (links / name).symlink_to(f"../{name}")
    assert load(links / "model.onnx") == load(path)


@pytest.mark.parametrize("key", ["offset", "length"])
def test_a_damaged_place_in_a_weight_file_is_an_error(path, key):
    for value in "-1", "many", "4", str(2**70):
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[0].external_data.add(key=key, value=value)
        path.with_name("damaged.onnx").write_bytes(proto.SerializeToString())
        with pytest.raises(te.Error, match="'x1'"):
            run(path.with_name("damaged.onnx"), [X])


def test_a_file_that_is_no_model_is_named(tmp_path):
    with pytest.raises(te.Error, match=r"absent\.onnx' cannot be read: no such file"):
        load(tmp_path / "absent.onnx")
    for data, message in (
        (b"<html>", "no ONNX model"),
        (b"version https://git-lfs", "LFS pointer"),
    ):
        (tmp_path / "model.onnx").write_bytes(data)
        with pytest.raises(te.Error, match=rf"model\.onnx' is .*{message}"):
            load(tmp_path / "model.onnx")


def test_a_cut_or_changed_file_never_ends_in_another_exception():
    model, feeds = one_node("Conv", 18, [random(1, 1, 4), [[[1.0, 2.0]]]], pads=[1, 0], group=1)
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(te.Error, match="cut short"):
            load(data[:length])
    for place, byte in enumerate(data):
        for other in (0, 255, byte ^ 1, byte ^ 8):
            with contextlib.suppress(te.Error):
                proto = load(data[:place] + bytes([other]) + data[place + 1 :])
                declared_inputs(proto)
                import_graph(proto, {name: x.shape for name, x in feeds.items()}, {})


def test_a_weight_of_the_wrong_length_is_named():
    model, feeds = one_node("MatMul", 18, [X, WEIGHT.tolist()])
    model.graph.initializer[0].raw_data = bytes(44)
    with pytest.raises(te.Error, match=r"the data of 'x1' is not a float32\[3, 4\]"):
        run(model, feeds)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, a) a = Neg(y)", "form a cycle"),
        ("y = Add(x, a)", "node 'y' reads 'a', which nothing defines"),
        ("a = Neg(x)", "nothing defines the output 'y'"),
        ("y = Neg(x) y = Abs(x)", "redefines 'y'"),
        ("y = IsNaN(x)", "declared as float32, but is bool"),
    ],
)
def test_a_graph_that_does_not_hold_together_is_an_error(nodes, message):
    with pytest.raises(te.Error, match=message):
        run(parse(f"(float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"), [X])


def test_nodes_may_be_out_of_order_and_weights_sparse():
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Add(a, w) a = Neg(x) }")
    values = onnx.numpy_helper.from_array(np.float32([7]), "w")
    places = onnx.numpy_helper.from_array(np.int64([[1, 2]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 3]))
    np.testing.assert_allclose(run(model, [X])[0], [[0, 0, 0], [0, 0, 7]] - X, rtol=1e-6)
