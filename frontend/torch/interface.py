"""What an operator takes and returns: the check of its definition, and of each call."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from te.codegen.signatures import check_size
from te.errors import ArgumentError, DefinitionError
from te.frontend.torch import sizes
from te.frontend.torch.rewriting import as_stages
from te.ir.expr import IterVar, Var
from te.runtime.calls.values import Refusal, read_scalar
from te.runtime.signature import Parameter
from te.schedule import create_schedule
from te.schedule.lowering.arguments import make_interface
from te.tensor import PlaceholderOp, Tensor

_KEPT_CALLS = 1024


class Interface:
    """`variables` holds every size and scalar: first the `size_count` that are part of a shape."""

    def __init__(self, outputs: Any, inputs: Any, name: str | None) -> None:
        self.outputs = as_stages(_checked_outputs(outputs))
        self.parameters = _checked_inputs(inputs)
        if not isinstance(name, str | None):
            raise DefinitionError(f"operator: name must be a string, got {name!r}.")
        self.name = name or self.outputs[0].op.name
        self.tensors = [x for x in self.parameters if isinstance(x, Tensor)]
        self._find_variables()
        self._tensor_places = [n for n, x in enumerate(self.parameters) if isinstance(x, Tensor)]
        scalars = {x: n for n, x in enumerate(self.parameters) if isinstance(x, Var)}
        self._size_places = [scalars[x] for x in self.variables[: self.size_count] if x in scalars]
        self._other_places = [scalars[x] for x in self.variables[self.size_count :]]
        self._solved: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def _find_variables(self) -> None:
        found = make_interface(create_schedule(self.outputs), self.parameters, None, complete=True)
        self._extents = [found.extents[tensor] for tensor in self.tensors]
        self._lets = found.sizes
        added = found.args[len(self.parameters) :]
        lacking = [x for x in added if isinstance(x, Var) or isinstance(x.op, PlaceholderOp)]
        of_outputs = {x for t in added if isinstance(t, Tensor) for x in found.extents[t]}
        if not any(isinstance(x, Tensor) for x in lacking):  # or its shape may tell the size
            lacking += [let.var for let in self._lets if let.value.variables & of_outputs]
        if lacking:
            names = ", ".join(x.name for x in lacking)
            raise DefinitionError(f"operator: {self.name} depends on {names}. Add that to inputs.")
        shapes = [size for tensor in self.tensors + self.outputs for size in tensor.shape]
        in_shapes = {var for size in shapes for var in size.variables}
        for size in shapes:
            check_size(size)
        scalars = [x for x in self.parameters if isinstance(x, Var)]
        self.variables = [let.var for let in self._lets] + [x for x in scalars if x in in_shapes]
        self.size_count = len(self.variables)
        self.variables += [x for x in scalars if x not in in_shapes]

    def bind(self, arguments: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
        """The tensors of a call, checked, and the values of `variables`."""
        tensors = [arguments[place] for place in self._tensor_places]
        try:
            key = tuple([(x.shape, x.dtype, x.device, x.layout) for x in tensors])
            if self._size_places:
                key += tuple([arguments[place] for place in self._size_places])
            solved = self._solved.get(key)
        except (AttributeError, RuntimeError, TypeError):  # no dense tensor, or a SymInt
            solved = self._solve(arguments, tensors)
        if solved is None:
            if len(self._solved) >= _KEPT_CALLS:
                self._solved.clear()
            solved = self._solved[key] = self._solve(arguments, tensors)
        if self._other_places:
            solved += tuple([arguments[place] for place in self._other_places])
        return tensors, solved

    def _solve(self, arguments: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        values = {x: y for x, y in zip(self.parameters, arguments, strict=True) if type(x) is Var}
        for declared, extents, tensor in zip(self.tensors, self._extents, tensors, strict=True):
            self._check_kind(declared, tensor, tensors[0])
            values.update(zip(extents, tensor.shape, strict=True))
        for let in self._lets:
            (values[let.var],) = sizes.evaluate([let.value], values)
        variables = self.variables[: self.size_count]
        for declared, tensor in zip(self.tensors, tensors, strict=True):
            expected = sizes.evaluate(declared.shape, values)
            if not all(sizes.holds(a == b) for a, b in zip(tensor.shape, expected, strict=True)):
                complaint = f"has shape {tuple(tensor.shape)}, expected {expected}"
                raise self._error(declared, complaint + _origin(declared, values))
        for output in self.outputs:
            shape = sizes.evaluate(output.shape, values)
            if not all(sizes.holds(size >= 0) for size in shape):
                raise ArgumentError(
                    f"{self.name}: {output.name} would have a negative size: "
                    f"{shape}{_origin(output, values)}."
                )
        return tuple(values[var] for var in variables)

    def _check_kind(self, declared: Tensor, tensor: Any, first: Any) -> None:
        self._check_type(declared, tensor)
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise self._error(
                declared, "is a sparse, nested or opaque tensor, expected a dense one"
            )
        if (dtype := str(tensor.dtype).removeprefix("torch.")) != declared.dtype:
            raise self._error(declared, f"has dtype {dtype}, expected {declared.dtype}")
        if tensor.device != first.device:
            where = f"{first.device}, where {self.tensors[0].name} is"
            raise self._error(declared, f"is on {tensor.device}, expected {where}")
        if tensor.ndim != declared.ndim:
            raise self._error(
                declared,
                f"has rank {tensor.ndim} and shape {tuple(tensor.shape)}, "
                f"expected rank {declared.ndim} and shape {declared.shape}",
            )

    def _check_type(self, declared: Tensor, value: object) -> None:
        if not isinstance(value, torch.Tensor):
            raise self._error(declared, f"has type {type(value).__name__}, expected a torch.Tensor")

    def check_form(
        self, positional: Sequence[object], keywords: Mapping[str, object], names: Sequence[str]
    ) -> None:
        """Words the common reasons for which PyTorch cannot match a call to the schema, in which
        the parameters have `names`."""
        called, count = f"{self.name}({', '.join(names)})", len(positional) + len(keywords)
        if count != len(self.parameters):
            raise ArgumentError(f"{called} takes {len(names)} arguments, got {count}.") from None
        remaining = names[len(positional) :]
        for keyword in keywords:
            if keyword not in remaining:
                complaint = "got two values for" if keyword in names else "has no argument"
                raise ArgumentError(f"{called} {complaint} {keyword}.") from None
        arguments = [*positional, *(keywords[name] for name in remaining)]
        for declared, value in zip(self.parameters, arguments, strict=True):
            if isinstance(declared, Tensor):
                self._check_type(declared, value)
            elif not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
                try:
                    read_scalar(Parameter(declared.name, "scalar", declared.dtype), value)
                except Refusal as refusal:
                    raise self._error(declared, str(refusal)) from None

    def _error(self, declared: Tensor | Var, complaint: str) -> ArgumentError:
        error = ArgumentError(f"{self.name}: argument {declared.name} {complaint}.")
        error.__suppress_context__ = True
        return error


def _origin(tensor: Tensor, values: dict[Var, Any]) -> str:
    variables = sorted({x for size in tensor.shape for x in size.variables}, key=lambda x: x.serial)
    facts = " and ".join(f"{var.name} is {values[var]}" for var in variables)
    return f". It is declared as {tensor.shape}, and {facts}" if facts else ""


def _checked_outputs(outputs: Any) -> list[Tensor]:
    listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not listed or not all(isinstance(item, Tensor) for item in listed):
        raise DefinitionError(
            f"operator: outputs must be a te tensor or a list of them, got {outputs!r}."
        )
    return listed


def _checked_inputs(inputs: Any) -> list[Tensor | Var]:
    listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for item in listed:
        is_placeholder = isinstance(item, Tensor) and isinstance(item.op, PlaceholderOp)
        if not is_placeholder and (not isinstance(item, Var) or isinstance(item, IterVar)):
            raise DefinitionError(
                f"operator: an input must be a te.placeholder or a te.var, got {item!r}."
            )
    if not any(isinstance(item, Tensor) for item in listed):
        raise DefinitionError("operator: one input at least must be a tensor, to tell the device.")
    return listed
