"""The auto-scheduler's workloads: functions that return the tensors of a computation."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import te
from te.errors import ArgumentError
from te.frontend.classic.tuning.arguments import deserialize_args, flop_of, serialize_args
from te.tensor import producers_first

_workloads: dict[str, Callable[..., Any]] = {}


def register_workload(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """A name may be registered again, as when a notebook's cell is rerun."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if f is None:
        return functools.partial(register_workload, func_name)
    _workloads[func_name] = f
    return f


def make_workload_key(func: Any, args: Iterable[Any]) -> str:
    if callable(func):
        names = (name for name, known in _workloads.items() if known is func)
        func = next(names, None) or register_workload(func).__name__
    return json.dumps([func, *serialize_args(args)])


def workload_key_to_tensors(workload_key: str) -> Any:
    try:
        name, *args = json.loads(workload_key)
        function = _workloads[name]
    except (ValueError, KeyError, TypeError):
        known = ", ".join(_workloads) or "none"
        raise ArgumentError(f"{workload_key} is no registered workload. Those: {known}.") from None
    return function(*deserialize_args(serialize_args(args)))


class ComputeDAG:
    def __init__(self, compute_or_sche: Any) -> None:
        given = compute_or_sche
        if isinstance(given, str):
            given = workload_key_to_tensors(given)
        listed = list(given) if isinstance(given, list | tuple) else []
        # An argument that another stage reads is an output too, so that it is never inlined.
        computed = (x for x in listed if isinstance(x, te.Tensor))
        self._outputs = [x for x in computed if not isinstance(x.op, te.PlaceholderOp)]
        if not self._outputs or not all(isinstance(x, te.Tensor) for x in listed):
            raise ArgumentError(
                f"A workload must return a list of its input and output tensors, got {given!r}."
            )
        self.tensors: list[te.Tensor] = listed
        self.ops = list(producers_first([tensor.op for tensor in self._outputs]))

    @functools.cached_property
    def flop_ct(self) -> float:
        return float(flop_of(self._outputs))

    def __repr__(self) -> str:
        return "".join(f"{line}\n" for op in self.ops for line in _definitions(op))


def _definitions(op: te.Operation) -> Iterator[str]:
    if isinstance(op, te.ComputeOp):
        indices = ", ".join(axis.name for axis in op.axis)
        for n, body in enumerate(op.body):
            yield f"{op.output(n).name}[{indices}] = {body}"
    else:
        kind = type(op).__name__.removesuffix("Op").lower()
        yield from (f"{x.name} = {kind}({list(x.shape)}, {x.dtype})" for x in op.output_tensors)
