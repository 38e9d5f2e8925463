"""Reads a model with its weight files, and checks that it is whole."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_tensor

import te
from te.frontend.onnx import structure


def load(model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> onnx.ModelProto:
    """A model with all of its weights inside. A ModelProto is returned as it is."""
    path = None
    if isinstance(model, onnx.ModelProto):
        proto, source = model, "The model"
    elif isinstance(model, bytes | bytearray | memoryview):
        source = "The model"
        proto = _parse(bytes(model), source)
    elif isinstance(model, str | os.PathLike):
        path, source = Path(model), f"The file {os.fspath(model)!r}"
        try:
            proto = _parse(path.read_bytes(), source)
        except (OSError, ValueError) as error:
            raise te.Error(f"{source} cannot be read: {_reason(error)}.") from None
    else:
        kind = type(model).__name__
        raise te.ArgumentError(f"A model is a path, bytes or an onnx.ModelProto, not a {kind}.")
    _check(proto, source)
    for tensor in _tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _read_weights(tensor, path)
    return proto


def _reason(error: Exception) -> str:
    reason = str(getattr(error, "strerror", None) or error)
    return reason[:1].lower() + reason[1:]


def _parse(data: bytes, source: str) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise te.Error(f"{source} is a Git LFS pointer. Fetch the model with `git lfs pull`.")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise te.Error(f"{source} is cut short, damaged, or no ONNX model.") from None
    return model


def _check(proto: onnx.ModelProto, source: str) -> None:
    # A file that is cut between two fields still parses.
    graph = proto.graph
    for part, found in (("outputs", graph.output), ("opset", proto.opset_import)):
        if not found:
            raise te.Error(f"{source} is cut short, damaged, or no ONNX model: it has no {part}.")
    names = [x.name for x in graph.input]
    if len(set(names)) < len(names) or not all(isinstance(x, str) and x for x in names):
        raise te.Error(f"{source} is damaged: its inputs are named {names}.")
    results = (x.name for x in graph.output)
    structure.check_links(graph.node, structure.given_names(graph), results, set())
    for function in proto.functions:
        structure.check_links(function.node, set(function.input), function.output, set())


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def of_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        yield from of_nodes(graph.node)

    def of_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for node in nodes:
            yield from (x.t for x in node.attribute if x.HasField("t"))
            for graph in structure.subgraphs(node):
                yield from of_graph(graph)

    yield from of_graph(proto.graph)
    for function in proto.functions:
        yield from of_nodes(function.node)


def _read_weights(tensor: onnx.TensorProto, model: Path | None) -> None:
    entries = {entry.key: entry for entry in tensor.external_data}
    location = str(entries["location"].value) if "location" in entries else ""
    subject = f"The weights of {tensor.name!r} are in the file {location!r}"
    if model is None:
        raise te.Error(f"{subject}. Give the model's path, so that it can be found.")
    try:
        # A model from a stranger must not read other files of the user. A download cache may hold
        # links to both the model and its weights, which then lead to one folder.
        file = (model.parent / location).resolve()
        folders = model.parent.resolve(), model.resolve().parent
        if Path(location).anchor or not any(map(file.is_relative_to, folders)):
            raise te.Error(f"{subject}, which is outside the model's folder.")
        if not stat.S_ISREG(file.stat().st_mode):
            raise te.Error(f"{subject}, which is no regular file.")
        entries["location"].value = file.name  # onnx follows no link, and refuses hard ones
        load_external_data_for_tensor(tensor, str(file.parent))
    except (OSError, ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise te.Error(f"{subject}, which cannot be read: {_reason(error).rstrip('.')}.") from None
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
