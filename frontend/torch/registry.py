"""Registers operators with PyTorch's dispatcher.

A registration is never withdrawn: PyTorch's graphs and caches would be left with dangling pointers.
It refers weakly to the implementation, which holds all that is large, and it is used again when the
same definition returns.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from te.errors import ArgumentError, Error
from te.forks import await_at_fork
from te.frontend.building import Scheduler
from te.frontend.torch import naming
from te.frontend.torch.autograd import Pass, record, untraced
from te.frontend.torch.computation import Computation
from te.frontend.torch.interface import Interface
from te.frontend.torch.kernels import Kernels
from te.ir.expr import Var

_DEVICE_KEYS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_identify = getattr(torch._C.DispatchKeySet, "raw_repr", repr)
_last_stops: dict[object, bool] = {}
_TAGS = [
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "needs_contiguous_strides")
    if hasattr(torch.Tag, name)
]

_library = torch.library.Library("te", "FRAGMENT")
_lock = await_at_fork(threading.RLock())  # PyTorch refuses to define an operator twice
_registrations: dict[str, "_Registration"] = {}
# The last of each name stays, for graphs that know it only by name.
_newest: dict[str, "_Implementation"] = {}


def register(interface: Interface, scheduler: Scheduler | None) -> Callable[..., Any]:
    implementation = _Implementation(interface, scheduler)
    base = naming.unique_name(interface, implementation.forward)
    with _lock:
        _newest[interface.name] = implementation
        names = (f"{base}_{n}" if n else base for n in itertools.count())
        name = next(x for x in names if x not in _registrations or not _registrations[x].owner())
        if name not in _registrations:
            _registrations[name] = _Registration(name, implementation)
        registration = _registrations[name]
        registration.owner = weakref.ref(implementation)
        implementation.backward_op = registration.backward_op
    return Operator(registration.forward_op, implementation)


class _Implementation:
    backward_op: Any

    def __init__(self, interface: Interface, scheduler: Scheduler | None) -> None:
        self.interface, self._scheduler = interface, scheduler
        self.forward = Computation(interface.tensors, interface.outputs)
        self.forward_kernels = Kernels(interface, self.forward, scheduler)
        self._backward_kernels: dict[str, Kernels] = {}

    def backward_kernels(self, label: str) -> Kernels:
        if label not in self._backward_kernels:
            kernels = Kernels(self.interface, self.forward.find(label), self._scheduler)
            self._backward_kernels.setdefault(label, kernels)
        return self._backward_kernels[label]

    def dispatch(self, computation: Computation, tensors: list[Any], values: Sequence[Any]) -> Any:
        if forward_ad._current_level >= 0:
            self.refuse_tangents(tensors)
        return self.backward_op(tensors, computation.label, *values)

    def refuse_tangents(self, tensors: Sequence[Any]) -> None:
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise Error(
                f"{self.interface.name} has no forward-mode derivative. "
                "torch.autograd.functional.jvp gets the same result from two backward passes."
            )


class Operator(torch._ops.OpOverload):  # type: ignore[misc]
    """PyTorch's own object for the operator, but one that keeps the implementation alive."""

    def __init__(self, registered: Any, implementation: _Implementation) -> None:
        self.__dict__.update(vars(registered))
        self._implementation = implementation
        self._keywords = [argument.name for argument in self._schema.arguments]
        self._has_scalars = any(isinstance(x, Var) for x in implementation.interface.parameters)

    @untraced
    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        if self._has_scalars:
            self._refuse_learned_scalars(positional, keywords)
        try:
            return self._op(*positional, **keywords)
        except RuntimeError as error:
            if not isinstance(error, Error):
                self._implementation.interface.check_form(positional, keywords, self._keywords)
            raise

    def _refuse_learned_scalars(self, positional: Sequence[Any], keywords: dict[str, Any]) -> None:
        """PyTorch would make such a tensor into a number, and it would never be trained."""
        interface = self._implementation.interface
        for place, declared in enumerate(interface.parameters):
            if isinstance(declared, Var):
                keyword = self._keywords[place]
                value = positional[place] if place < len(positional) else keywords.get(keyword)
                if getattr(value, "requires_grad", False) is True and torch.is_grad_enabled():
                    raise ArgumentError(
                        f"{interface.name}: argument {declared.name} requires a gradient, and a "
                        "te.var gets none. Declare it as te.placeholder(()), or detach it."
                    )

    def __copy__(self) -> "Operator":
        return self

    def __reduce__(self) -> Any:
        raise Error(
            f"The operator {self._implementation.interface.name} cannot be pickled. Keep it out of "
            "a module's attributes, or save the module's state_dict()."
        )


class _Registration:
    def __init__(self, name: str, implementation: _Implementation) -> None:
        interface, backward = implementation.interface, f"{name}_backward"
        self._name = interface.name
        self.owner = weakref.ref(implementation)
        for each, schema, run, pretend in (
            (name, naming.forward_schema(interface), self._run, self._pretend),
            (backward, naming.backward_schema(interface), self._run_back, self._pretend_back),
        ):
            _library.define(each + schema, tags=_TAGS)
            _library.impl(each, run, "CompositeExplicitAutograd")
            torch.library.register_fake(f"te::{each}", pretend, lib=_library)
        # `torch.library.register_autograd` costs more, and would drop tangents in silence.
        _library.impl(name, self._record, "Autograd", with_keyset=True)
        # `Recorded` differentiates a backward pass, as it has operands that the pass does not read.
        _library.impl(backward, torch.library.fallthrough_kernel, "Autograd")
        self.forward_op = getattr(torch.ops.te, name).default
        self.backward_op = getattr(torch.ops.te, backward).default

    def _implementation(self) -> _Implementation:
        if (found := self.owner()) is None:
            raise Error(
                f"The operator {self._name} that this graph calls has been replaced by another of "
                "that name. Keep what operator() returned, or give each its own name."
            )
        return found

    @untraced
    def _run(self, *arguments: Any) -> Any:
        own = self._implementation()
        return _returned(own.forward_kernels.run(*own.interface.bind(arguments)))

    def _pretend(self, *arguments: Any) -> Any:
        own = self._implementation()
        return _returned(own.forward_kernels.pretend(*own.interface.bind(arguments)))

    @untraced
    def _run_back(self, tensors: list[Any], label: str, *values: Any) -> list[Any]:
        return self._implementation().backward_kernels(label).run(tensors, values)

    def _pretend_back(self, tensors: list[Any], label: str, *values: Any) -> list[Any]:
        return self._implementation().backward_kernels(label).pretend(tensors, values)

    @untraced
    def _record(self, keys: Any, *arguments: Any) -> Any:
        own = self._implementation()
        tensors, values = own.interface.bind(arguments)
        if forward_ad._current_level >= 0:
            own.refuse_tangents(tensors)

        def run() -> Any:
            if _is_last_stop(keys):
                return own.forward_kernels.run(tensors, values)
            with torch._C._AutoDispatchBelowAutograd():
                results = self.forward_op.redispatch(keys & _BELOW_AUTOGRAD, *arguments)
            return results if isinstance(results, tuple | list) else [results]

        is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if is_tracked and own.forward.float_outputs:
            return _returned(record(Pass(own.forward, values, own.dispatch), run, tensors))
        return _returned(run())


def _is_last_stop(keys: Any) -> bool:
    """Whether no mode, subclass or transform is waiting to see the call after autograd."""
    if (identity := _identify(keys)) not in _last_stops:
        _last_stops[identity] = (keys & _BELOW_AUTOGRAD).highestPriorityTypeId() in _DEVICE_KEYS
    return _last_stops[identity]


def _returned(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
