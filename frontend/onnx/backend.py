"""ONNX's standard Backend interface. `onnx.backend.test.BackendTest` takes this module."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import te
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.loading import load
from te.frontend.onnx.model import Model, compile
from te.frontend.onnx.own_operators import checked_operators
from te.frontend.onnx.schemas import NEWEST_OPSET
from te.frontend.onnx.support import check_supported
from te.frontend.onnx.tensors import ELEMENT_TYPES

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "llvm", "CPU:0": "llvm", "CUDA": "cuda", "CUDA:0": "cuda"}
# ONNX's test runner gives its own options to the back end too.
_TOLERANCES = "rtol", "atol"


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of inputs."""
        if options:
            raise te.ArgumentError(f"run takes no options, but got {', '.join(options)}.")
        return self._outputs(*self.model.run(inputs))


def supports_device(device: str) -> bool:
    """Whether "CPU" or "CUDA" can run models here."""
    return device in _TARGETS and (_TARGETS[device] == "llvm" or bool(te.cuda().exist))


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    """Whether te supports all that the model uses, as far as that needs no shapes."""
    try:
        check_supported(load(model), checked_operators(options.get("operators")))
    except Unsupported:
        return False
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
    """Compiles a model. The options are those of `te.frontend.onnx.compile`."""
    if device not in _TARGETS:
        raise te.DeviceError(f'There is no device {device!r}. Use "CPU" or "CUDA".')
    own = {name: value for name, value in options.items() if name not in _TOLERANCES}
    return PreparedModel(compile(model, **{"target": _TARGETS[device], **own}))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Compiles a model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int = NEWEST_OPSET,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node. The types of its outputs are inferred, so `outputs_info` is not needed."""
    names = list(filter(None, node.input))
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise te.ArgumentError(f"The node takes {len(names)} inputs, and got {len(inputs)}.")
        inputs = dict(zip(names, inputs, strict=True))
    arrays, declared = {name: np.asarray(x) for name, x in inputs.items()}, []
    for name, x in arrays.items():
        if x.dtype.name not in ELEMENT_TYPES:
            raise Unsupported(f"The input {name!r} has the dtype {x.dtype}, which te does not.")
        declared.append(
            onnx.helper.make_tensor_value_info(name, ELEMENT_TYPES[x.dtype.name], x.shape)
        )
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = {"": opset_version, node.domain: opset_version}
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[onnx.helper.make_opsetid(*item) for item in opsets.items()],
    )
    return run_model(model, arrays, device, **options)
