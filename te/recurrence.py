"""Declaring a scan."""

from collections.abc import Sequence
from typing import Any

from te.arith.form import form_of
from te.declare import resolve_tag
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import FALSE, TRUE, Failure, IterVar, Range, escaped
from te.tensor import Operation, PlaceholderOp, Requirement, ScanOp, Tensor, producers_first


def _listed(value: Any, what: str) -> list[Tensor]:
    items = list(value) if isinstance(value, tuple | list) else [value]
    if not items or not all(isinstance(item, Tensor) and item.ndim for item in items):
        raise DefinitionError(f"{what} must be tensors with time as dimension 0, got {value!r}.")
    return items


def scan(
    init: Tensor | Sequence[Tensor],
    update: Tensor | Sequence[Tensor],
    state_placeholder: Tensor | Sequence[Tensor],
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """A recurrence along dimension 0.

    `init` gives the first steps. `update` gives each later one, and reads earlier steps through
    `state_placeholder`. With lists there are several states, and the result is a list.
    `inputs` is accepted for the classic API; the inputs are found from `update`.
    """
    inits = _listed(init, f"The init of {name}")
    updates = _listed(update, f"The update of {name}")
    states = _listed(state_placeholder, f"The state of {name}")
    if not len(inits) == len(updates) == len(states) == len(set(states)):
        raise DefinitionError(f"{name} needs one init and one update for each distinct state.")
    steps, first = states[0].shape[0], inits[0].shape[0]
    checks = [(make.le(first, steps), inits[0], states[0], first, steps)]
    for start, step, state in zip(inits, updates, states, strict=True):
        if not isinstance(state.op, PlaceholderOp):
            raise DefinitionError(f"The state {state.name} of {name} must be a placeholder.")
        for tensor, length in ((start, first), (step, steps), (state, steps)):
            if tensor.dtype != state.dtype or tensor.ndim != state.ndim:
                raise DefinitionError(f"In {name}, {tensor!r} does not match the state {state!r}.")
            for a, b in zip(tensor.shape, (length, *state.shape[1:]), strict=True):
                checks.append((TRUE if a is b else make.eq(a, b), tensor, state, a, b))
    requirements = []
    for condition, tensor, state, a, b in checks:
        text = f"In {name}, {tensor.name} does not fit the state {state.name}: sizes "
        if condition is FALSE:
            raise DefinitionError(f"{text}{a} and {b}.")
        if condition is not TRUE:
            message = escaped(text) + "{0} and {1}."
            requirements.append(Requirement(condition, Failure("argument", message), (a, b)))
    before = set(producers_first(tensor.op for tensor in inits))
    for state in states:
        if state.op in before:
            raise DefinitionError(f"The init of {name} reads {state.name}, which has no value yet.")

    remaining = (form_of(steps) - form_of(first)).expr()
    axis = IterVar(f"{name}.idx", Range(first, remaining), IterVar.Ordered)
    op = ScanOp(name, resolve_tag(tag, name), attrs, axis, inits, updates, states)
    op.requirements = tuple(requirements)
    return op.output(0) if op.num_outputs == 1 else list(op.output_tensors)


def cell_of(op: ScanOp) -> list[Operation]:
    """The operations that depend on the state, and so run at each step; producers first."""
    cell = dict.fromkeys(state.op for state in op.state_placeholder)
    for item in producers_first(tensor.op for tensor in op.update):
        if any(tensor.op in cell for tensor in item.input_tensors):
            cell[item] = None
    return list(cell)[len(op.state_placeholder) :]
