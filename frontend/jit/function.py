"""The function that `te.jit` returns."""

import functools
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import te
from te.autotune.lookup import best_steps
from te.autotune.serialization import replay
from te.forks import await_at_fork
from te.frontend.arrays.operands import tensor
from te.frontend.building import users_schedule
from te.frontend.jit import places, structures, tracing
from te.frontend.jit.captured import Snapshot
from te.frontend.jit.places import Described, Place
from te.frontend.jit.structures import Structure
from te.frontend.jit.variants import Family, Options, Program, Slot, Variant, slots_of
from te.frontend.torch import torch_calls
from te.ir import arrays
from te.ir.operand import Operand, is_tracing
from te.runtime.kernel import Kernel
from te.runtime.timing import Timing

_KEPT_PLANS = 4096
_KEPT_FAMILIES = 256
_NDARRAY, _MODULES, _ACTIVE = np.ndarray, sys.modules, arrays.active  # each call looks at these
_PLAIN = bool, str, type(None)
_TUNING_OPTIONS = "trials", "seconds", "seed", "timeout", "progress", "executor"
_lock = await_at_fork(threading.RLock())  # around traces, which run the user's code


@dataclass(slots=True)
class _Plan:
    """All that calls with one set of shapes have in common."""

    run: Callable[[Sequence[Any]], Any]
    numbers: Callable[[Sequence[Any]], Any] | None  # picks those that it depends on
    expected: Any
    # Its own, since another thread may replace those of the function during a call.
    snapshot: Snapshot
    objects: Snapshot | None  # of the arguments


class _Call(NamedTuple):
    family: Family
    variant: Variant
    structure: Structure
    leaves: list[Any]
    described: list[Any]
    place: Place
    snapshots: tuple[Snapshot, Snapshot]  # of the function and of the arguments


def _exact_key(value: Any) -> object:
    """It tells apart what `==` does not: 1 and 1.0, the zeros, or fields that are not compared."""
    kind: Any = type(value)
    if kind is slice:
        return kind, _exact_key((value.start, value.stop, value.step))
    if isinstance(value, tuple | frozenset):
        return kind, *map(_exact_key, value)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    if np.isscalar(value):
        return kind, value if isinstance(value, str | bytes) else repr(value)
    if not isinstance(kind.__eq__, types.FunctionType):
        return kind, value
    state = object.__getstate__(value)  # a dict of attributes, or one of those and one of slots
    parts: list[Any] = [x or {} for x in (state if isinstance(state, tuple) else [state])]
    return kind, value, *(_exact_key(tuple(x.items())) for x in parts)


@dataclass(frozen=True)
class _Identity:
    value: object  # held, so that no other object gets its address

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


class _Object:
    """An argument that is no array, number or container, as a part of a key."""

    def __init__(self, value: object) -> None:
        self.value = value
        try:
            self._key = _exact_key(value)
        except RecursionError:
            self._key = id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Object) and self._key == other._key


class Jitted:
    """A function of arrays that runs as a kernel. See `te.jit`.

    The methods take the arguments of a call, in which placeholders may stand for arrays.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", type(function).__name__)
        self._name, self._options = name if name.isidentifier() else "function", options
        self._snapshot = Snapshot(())
        self._families: dict[object, Family] = {}
        self._programs: dict[object, Program] = {}
        self._plans: dict[object, _Plan] = {}
        self.token = str(torch_calls.register(self))  # Dynamo may make an int symbolic

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        torch = _MODULES.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from te.frontend.torch import jitted

            return jitted.call_in_graph(self, args, keywords)
        leaves: Sequence[Any] = args
        key: tuple[Any, ...] = ()
        if keywords:
            leaves, key = (*args, *keywords.values()), (*keywords,)
        for leaf in leaves:
            if (kind := type(leaf)) is _NDARRAY:
                key += leaf.shape, leaf.dtype
            elif kind is float or kind is int:
                key += (kind if leaf else repr(leaf),)  # which tells -0.0 from 0.0
            elif torch is not None and (kind is torch.Tensor or kind is torch.nn.Parameter):
                key += leaf.shape, leaf.dtype, leaf.device
            elif kind in _PLAIN:
                key += kind, leaf
            else:
                structure = structures.flatten((args, keywords), leaves := [])
                if any(isinstance(x, te.Tensor | Operand) for x in leaves):
                    return self._call_on_tensors(structure, leaves)
                if torch is not None and torch_calls.has_stand_ins(leaves):
                    from te.frontend.torch import jitted

                    return jitted.call_on_stand_ins(self, structure, leaves)
                key = structure, *map(self._key_of, leaves)
                break
        if _ACTIVE.trace is not None:
            return self._call_on_tensors(structures.flatten((args, keywords), given := []), given)  # type: ignore[var-annotated]
        plan = self._plans.get(key)
        if plan is not None and plan.numbers is not None and plan.numbers(leaves) != plan.expected:
            plan = self._plans.get((key, *_numbers(leaves)))
        if (
            plan is None
            or not plan.snapshot.is_current()
            or (plan.objects is not None and not plan.objects.is_current())
        ):
            plan = self._plan(key, args, keywords)
        return plan.run(leaves)

    def _key_of(self, leaf: Any) -> object:
        if places.is_array(leaf):
            return places.describe(leaf, self._options.target)
        return (type(leaf) if leaf else repr(leaf)) if type(leaf) in (int, float) else _Object(leaf)

    def _call_on_tensors(self, structure: Structure, leaves: Sequence[Any]) -> Any:
        trace: Any = arrays.active.trace
        if trace is None:
            trace = tracing.Trace({})
            trace.is_compiled = False
        with trace.running():
            given = [tensor(x) if places.is_array(x) and not is_tracing() else x for x in leaves]
        return trace.call(self.__wrapped__, *structures.rebuild(structure, iter(given)))

    def resolve(
        self,
        structure: Structure,
        leaves: list[Any],
        described: list[Any],
        free: set[Slot] | None = None,
    ) -> _Call:
        """For the rest of te: the variant that serves a call. With `free`, it is traced anew."""
        kinds = tuple(
            (len(x.shape), x.dtype) if isinstance(x, Described)
            else type(x) if type(x) in (int, float) else _Object(x)
            for x in described
        )  # fmt: skip
        with _lock:
            if not self._snapshot.is_current():
                self._plans.clear()
                for each in self._families.values():
                    each.variants.clear()
            if (family := self._families.get((structure, kinds))) is None:
                if len(self._families) >= _KEPT_FAMILIES:
                    self._families.clear()
                family = Family(self.__wrapped__, self._name, self._options, self._programs)
                self._families[structure, kinds] = family
            if not family.snapshot.is_current():
                self._plans.clear()
                family.variants.clear()
            numbers = slots_of(described)
            if free is not None or (variant := family.find(numbers)) is None:
                variant = family.add(
                    structure, described, family.changing(numbers) if free is None else free
                )
                # They are taken afterwards, so that the function's own effects do not count.
                objects = [x.value for x in kinds if isinstance(x, _Object)]
                names = self._snapshot.names
                if objects:  # their code may read the function's globals, and the reverse
                    names = Snapshot([self.__wrapped__, *objects], names).names
                self._snapshot = Snapshot([self.__wrapped__], names)
                family.snapshot = Snapshot(objects, self._snapshot.names)
            snapshots = self._snapshot, family.snapshot
        found = [x.place for x in described if isinstance(x, Described)]
        place = places.leading([*found, *(Place("torch", x.device) for x in variant.learned)])
        return _Call(family, variant, structure, leaves, described, place, snapshots)

    def _resolved(self, args: Sequence[Any], keywords: dict[str, Any]) -> _Call:
        leaves: list[Any] = []
        structure = structures.flatten((args, keywords), leaves)
        target = self._options.target
        described = [places.describe(x, target) if places.is_array(x) else x for x in leaves]
        return self.resolve(structure, leaves, described)

    def has_learned_tensors(self) -> bool:
        """For the rest of te: whether it reads a PyTorch parameter that is no argument."""
        return Snapshot([self.__wrapped__]).has_learned_tensors

    def _target(self, call: _Call) -> te.Target:
        return self._options.target or call.place.target

    def _plan(self, key: object, args: Sequence[Any], keywords: dict[str, Any]) -> _Plan:
        call = self._resolved(args, keywords)
        try:
            run = _runner(call, self._target(call))
        except te.ScheduleError:  # as when a loop is unrolled whose length has become symbolic
            if not any(isinstance(x, Operand) for x in call.variant.slots.values()):
                raise
            call.family.variants[:] = [x for x in call.family.variants if x is not call.variant]
            call = self.resolve(call.structure, call.leaves, call.described, set())
            run = _runner(call, self._target(call))
        pinned = [x[0] for x in call.variant.slots if len(x) == 1 and call.variant.depends_on(x)]
        numbers = operator.itemgetter(*pinned) if pinned else None
        has_objects = not all(
            isinstance(x, (Described, int, float, *_PLAIN)) for x in call.described
        )
        plan = _Plan(
            run,
            numbers,
            numbers and numbers(call.leaves),
            call.snapshots[0],
            call.snapshots[1] if has_objects else None,
        )
        if call.variant in call.family.variants:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = self._plans[key, *_numbers(call.leaves)] = plan
        return plan

    def build(self, /, *args: Any, **keywords: Any) -> Kernel:
        """The kernel, to call, inspect or export. It takes the arrays, and any symbolic numbers."""
        call = self._resolved(args, keywords)
        return call.variant.program.kernel(self._target(call))

    def schedule(self, /, *args: Any, **keywords: Any) -> te.Schedule:
        """A copy of the schedule: your own, the best in `log`, or the automatic one."""
        call = self._resolved(args, keywords)
        outputs, target, (scheduler, _, log) = (
            call.variant.program.outputs,
            self._target(call),
            self._options,
        )
        if scheduler and (own := users_schedule(scheduler, outputs, target, self._name)):
            return own
        plain = te.create_schedule(outputs)
        if (
            log
            and os.path.exists(os.path.expanduser(log))
            and (steps := best_steps(plain, target, log)) is not None
        ):
            return replay(plain.outputs, steps)
        return te.auto_schedule(outputs, target)

    def lower(self, /, *args: Any, **keywords: Any) -> Any:
        """The loops, as `te.lower` gives them."""
        program = self._resolved(args, keywords).variant.program
        return te.lower(self.schedule(*args, **keywords), program.args, name=self._name)

    def explain(self, /, *args: Any, **keywords: Any) -> Any:
        """What `te.explain` says of the schedule."""
        return te.explain(
            self.schedule(*args, **keywords), self._target(self._resolved(args, keywords))
        )

    def benchmark(self, /, *args: Any, **keywords: Any) -> Timing:
        """Times the kernel on these arrays."""
        call = self._resolved(args, keywords)
        inputs = [call.leaves[n] for n in call.variant.picked] + call.variant.learned
        return self.build(*args, **keywords).benchmark(*inputs)

    def tune(self, /, *args: Any, **keywords: Any) -> te.Schedule:
        """Searches for a faster schedule at these sizes, which later calls with them use.

        `trials`, `seconds`, `seed`, `timeout`, `progress` and `executor` go to `te.tune`.
        """
        options = {name: keywords.pop(name) for name in _TUNING_OPTIONS if name in keywords}
        call = self._resolved(args, keywords)
        call = self.resolve(call.structure, call.leaves, call.described, set())
        program, target = call.variant.program, self._target(call)
        best = te.tune(program.outputs, target, log=self._options.log, **options)
        program.kernels[target] = te.build(best, program.args, target, name=self._name)
        call.family.variants.insert(0, call.variant)
        self._plans.clear()
        return best

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name, as a function is, or else as the call of `te.jit` that made it."""
        path = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        return path if found is self else (Jitted, (self.__wrapped__, self._options))

    def __repr__(self) -> str:
        return f"<te.jit {self._name}>"


def _numbers(leaves: Sequence[Any]) -> list[Any]:
    return [x for x in leaves if type(x) is float or type(x) is int]


def _runner(call: _Call, target: te.Target) -> Callable[[Sequence[Any]], Any]:
    """The function from a call's leaves to its result."""
    variant, place = call.variant, call.place
    values = variant.bind(slots_of(call.described))
    assert values is not None
    outputs, picked, learned = variant.program.outputs, variant.picked, variant.learned
    shapes = [tuple(tracing.evaluate(size, values) for size in x.shape) for x in outputs]
    if any(size < 0 for shape in shapes for size in shape):
        raise te.ArgumentError(
            f"{variant.program.name}: a result would have a negative size: {shapes}."
        )
    allocators = [place.allocator(shape, x.dtype) for shape, x in zip(shapes, outputs, strict=True)]
    numbers = [tracing.evaluate(x, values) for x in variant.numbers]
    takes_all = len(picked) == len(call.leaves) and not learned
    # As in NumPy, a result of rank 0 is a scalar.
    has_scalars = place.library == "numpy" and () in shapes

    def launch(leaves: Sequence[Any]) -> Any:
        made = [allocate() for allocate in allocators]
        variant.program.kernel(target)(*[leaves[n] for n in picked], *learned, *made)
        return variant.result(
            [x if x.ndim else x[()] for x in made] if has_scalars else made, numbers
        )

    run = launch
    if place.library != "torch" or not torch_calls.needs_operator([*call.leaves, *learned]):
        kernel = variant.program.kernel(target)
        if variant.structure is None and takes_all and not has_scalars:
            (allocate,), entry_point = allocators, kernel.runner.entry_point()

            def run(leaves: Sequence[Any]) -> Any:
                entry_point(*leaves, output := allocate())
                return output

    if place.library != "torch":
        return run

    def run_in_pytorch(leaves: Sequence[Any]) -> Any:
        if torch_calls.needs_operator([*leaves, *learned] if learned else leaves):
            inputs = [*(leaves[n] for n in picked), *learned]
            return variant.result(
                torch_calls.through_operator(variant.program.operator, inputs, place.device),
                numbers,
            )
        return run(leaves)

    return run_in_pytorch
