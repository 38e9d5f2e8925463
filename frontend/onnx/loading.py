"""Reads a model with its weight files, and checks that it is whole."""

import copy
import itertools
import math
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_tensor

import te
from te.frontend.onnx import structure
from te.frontend.onnx.scope import operator_of
from te.frontend.onnx.tensors import DTYPES, array_of
from te.graph import storage
from te.graph.ir import Array

Source = str | os.PathLike[str] | bytes | onnx.ModelProto
_TENSOR = onnx.AttributeProto.TENSOR


def load(model: Source) -> onnx.ModelProto:
    """A model with all of its weights inside. A ModelProto is returned as it is."""
    proto, path = _read(model)
    _read_all_weights(_tensors(proto), path)
    return proto


def load_apart(model: Source) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A copy of the model without the data of its large tensors, and that data in a file."""
    proto, path = _read(model)
    light = onnx.ModelProto(**fields_but(proto, "graph"))
    light.graph.CopyFrom(onnx.GraphProto(**fields_but(proto.graph, "initializer")))
    large = {x.name: x for x in proto.graph.initializer if _is_large(x)}
    light.graph.initializer.extend(x for x in proto.graph.initializer if x.name not in large)
    taken = {*names_in(proto.graph)}
    names = (name for n in itertools.count() if (name := f"weight#{n}") not in taken)
    if hoisted := dict(_hoist(light.graph, names)):
        large |= hoisted
        light = copy.deepcopy(light)  # a message frees its memory only as a whole
    _read_all_weights(_tensors(light), path)

    def array(tensor: onnx.TensorProto) -> Array:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor = copy.copy(tensor)  # so that its data is freed with it
            _read_weights(tensor, path)
        return array_of(tensor)

    for name, tensor in large.items():
        light.graph.initializer.add(name=name, dims=tensor.dims, data_type=tensor.data_type)
    return light, dict(zip(large, storage.stored(map(array, large.values())), strict=True))


def names_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from structure.given_names(graph)
    for node in graph.node:
        yield from node.output
        for inner in structure.subgraphs(node):
            yield from names_in(inner)


def _hoist(graph: onnx.GraphProto, names: Iterator[str]) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Takes the large tensors out of Constant nodes and subgraphs, which then read them by name."""
    for node in graph.node:
        is_constant = operator_of(node) == "Constant" and not node.input
        given = [(x.name, x.type) for x in node.attribute]
        if is_constant and given == [("value", _TENSOR)] and _is_large(node.attribute[0].t):
            yield (name := next(names)), node.attribute.pop().t
            node.op_type, node.input[:] = "Identity", [name]
        for inner in structure.subgraphs(node):
            yield from _hoist(inner, names)
            arguments = {x.name for x in inner.input}
            for n, tensor in reversed(list(enumerate(inner.initializer))):
                if _is_large(tensor) and tensor.name not in arguments:
                    yield (name := next(names)), inner.initializer.pop(n)
                    inner.node.insert(0, onnx.helper.make_node("Identity", [name], [tensor.name]))


def fields_but(message: Any, left_out: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != left_out}


def _is_large(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in DTYPES and math.prod(tensor.dims) >= storage.SMALLEST_BYTES // 4


def _read(model: Source) -> tuple[onnx.ModelProto, Path | None]:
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
    return proto, path


def _read_all_weights(tensors: Iterable[onnx.TensorProto], model: Path | None) -> None:
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _read_weights(tensor, model)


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
