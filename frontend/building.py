"""From tensors straight to kernels, by the best schedule that is known without measuring."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from te.autotune import serialization, structure
from te.autotune.lookup import best_steps
from te.autotune.measuring import hardware, transport
from te.autotune.tasks import Outputs
from te.codegen import backend, driver
from te.codegen.llvm.backend import CpuBackend
from te.codegen.llvm.recipes import Recipe, recipe_key
from te.codegen.versions import join_versions
from te.errors import ArgumentError, ScheduleError
from te.frontend.build_workers import Workers
from te.ir import make
from te.ir.expr import TRUE, Expr, Var
from te.ir.stmt import Function
from te.loops.passes import Passes
from te.runtime.arrays.memory import Array
from te.runtime.kernel import Kernel
from te.schedule import Schedule, create_schedule
from te.schedule.auto.versions import versions
from te.schedule.lowering import lower_for_build
from te.schedule.lowering.arguments import make_interface
from te.schedule.lowering.user_passes import Pass
from te.targets.target import Target
from te.tensor import ConstantOp, Tensor

_Log = str | os.PathLike[str] | None
Scheduler = Callable[[list[Tensor], Target], Schedule | None]


@dataclass(frozen=True, eq=False)
class Computation:
    """What `te.auto_build_all` makes one kernel of.

    `constants` maps some of its `te.constant`s to others of the same shape and dtype, whose values
    the kernel gets. So layers that differ only in their weights can share one definition.
    """

    outputs: Outputs
    args: Sequence[Any] | None = None
    name: str = "default_function"
    constants: Mapping[Tensor, Tensor] = field(default_factory=dict)


def auto_build(
    outputs: Outputs,
    args: Sequence[Any] | None = None,
    target: str | Target | None = None,
    *,
    name: str = "default_function",
    log: _Log = None,
    passes: Iterable[Pass] = (),
) -> Kernel:
    """Builds the automatic schedule, or the best one in the tuning records of `log`.

    For a CPU it is cached by the computation, whatever the values of its constants. So from the
    second time on, in any process, it only packs the weights. With `passes`, it is lowered anew.
    """
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    (kernel,) = auto_build_all([Computation(outputs, args, name)], target, log=log, passes=passes)
    return kernel


def auto_build_all(
    computations: Iterable[Computation],
    target: str | Target | None = None,
    *,
    log: _Log = None,
    passes: Iterable[Pass] = (),
    isolated: bool = False,
) -> Generator[Kernel, None, None]:
    """Yields the kernels that `auto_build` would give, in order.

    For a CPU, if many are not in the cache, worker processes compile them on all cores. With
    `isolated` they compile all, so that this process does not keep the memory which that takes.
    """
    chosen = Target((Target.current() or "llvm") if target is None else target)
    if not isinstance(computations, Iterable) or isinstance(computations, Tensor):
        raise ArgumentError(f"Expected a list of te.Computation, got {computations!r}.")
    compiler, passes = backend.named(chosen.backend.name), Passes(passes)
    # A recipe is found before lowering, and no key could hold all that a pass depends on.
    if passes or not isinstance(compiler, CpuBackend):
        return _in_turn(_builds(computations, chosen, log), passes)
    # The affinity may change between a key and its schedule.
    builds = _builds(computations, Target(hardware.pinned(chosen)), log)
    return _by_recipes(builds, compiler, isolated)


def users_schedule(
    scheduler: Scheduler, outputs: list[Tensor], target: Target, name: str
) -> Schedule | None:
    """What a function that was given as `schedule=` makes of these outputs."""
    schedule = scheduler(outputs.copy(), target)
    if schedule is None:
        return None
    if not isinstance(schedule, Schedule):
        raise ScheduleError(
            f"{name}: the schedule function must return a schedule or None, got {schedule!r}."
        )
    if others := [x.name for x in outputs if x.op not in schedule.stage_by_op]:
        raise ScheduleError(
            f"{name}: the schedule does not compute {', '.join(others)}. Schedule the "
            "outputs that the function is given, or return None to leave a pass to te."
        )
    return schedule


@dataclass(eq=False)
class _Definition:
    plain: Schedule
    args: Sequence[Tensor | Var]
    name: str
    target: Target
    tuned: list[Any] | None  # the steps of a recorded schedule

    @functools.cached_property
    def constants(self) -> list[ConstantOp]:
        return [stage.op for stage in self.plain.stages if isinstance(stage.op, ConstantOp)]

    @functools.cached_property
    def key(self) -> str:
        computation = structure.exact_key(self.plain.outputs, self.args)
        parts = [computation, self.name, str(self.target), self.tuned]
        return recipe_key(structure.digest(parts), self.target.processor)

    def weights(self, replacements: Mapping[Tensor, Tensor]) -> list[Array]:
        if not isinstance(replacements, Mapping):
            raise ArgumentError(f"constants must be a dict of te.constants, got {replacements!r}.")
        values = {op: op.value for op in self.constants}
        for old, new in replacements.items():
            if not (
                isinstance(was := getattr(old, "op", None), ConstantOp)
                and isinstance(now := getattr(new, "op", None), ConstantOp)
                and old.dtype == new.dtype
                and make.same(old.shape, new.shape)
            ):
                raise ArgumentError(
                    f"constants replaces {old!r} by {new!r}. Both must come from te.constant, "
                    "with one shape and dtype."
                )
            values[was] = now.value
        return [values[op] for op in self.constants]

    def _schedules(self) -> Iterable[tuple[Expr, Schedule]]:
        if self.tuned is not None:
            return [(TRUE, serialization.replay(self.plain.outputs, self.tuned))]
        # An argument that is computed on the way must not be inlined.
        computed = [x.op for x in self.args if isinstance(x, Tensor) and x.op.input_tensors]
        return versions([*self.plain.outputs, *computed], self.target)

    def lowered(self, weights: Sequence[Array]) -> Function:
        function = join_versions(
            [(x, lower_for_build(s, self.args, self.name, None)) for x, s in self._schedules()]
        )
        new = {id(op.value): array for op, array in zip(self.constants, weights, strict=True)}
        constants = {buffer: new[id(array)] for buffer, array in function.constants.items()}
        prelude = function.prelude and replace(function.prelude, constants=constants)
        return replace(function, constants=constants, prelude=prelude)

    def compiled(self) -> Recipe:
        with driver.collector_paused():
            weights = self.weights({})
            return Recipe.of(self.key, self.lowered(weights), weights, self.target)

    def packed(self) -> bytes:
        rest = self.args, self.name, str(self.target), self.tuned, self.key
        return transport.pack(self.plain, *rest, with_constants=False)


def _compile_packed(packed: bytes) -> Recipe | None:
    """In a worker. Its key differs if it has found another te, or sees another machine."""
    plain, args, name, target, tuned, key = transport.unpack(packed)
    definition = _Definition(plain, args, name, Target(target), tuned)
    return definition.compiled() if definition.key == key else None


_Build = tuple[_Definition, list[Array]]


def _builds(computations: Iterable[Computation], target: Target, log: _Log) -> Iterable[_Build]:
    known: dict[object, _Definition] = {}
    for each in computations:
        if not isinstance(each, Computation):
            raise ArgumentError(f"Expected a te.Computation, got {each!r}.")
        plain = create_schedule(each.outputs)
        args = make_interface(plain, each.args, None, False).args
        if (same := (tuple(plain.outputs), tuple(map(id, args)), str(each.name))) not in known:
            tuned = None if log is None else best_steps(plain, target, log)
            known[same] = _Definition(plain, args, str(each.name), target, tuned)
        weights = known[same].weights(each.constants)
        # The instructions that are exact for the first weights may not be for these.
        pairs: list[Any] = [(old.op, new.op) for old, new in each.constants.items()]
        if sum(old.admit(new) for old, new in pairs):
            known = {key: replace(x) for key, x in known.items()}
        yield known[same], weights


def _in_turn(builds: Iterable[_Build], passes: Iterable[Pass]) -> Generator[Kernel, None, None]:
    for definition, weights in builds:
        with driver.collector_paused():
            kernel = driver.build(
                definition.lowered(weights), target=definition.target, passes=passes
            )
        yield kernel


def _by_recipes(
    builds: Iterable[_Build], compiler: CpuBackend, isolated: bool
) -> Generator[Kernel, None, None]:
    listed = []
    with contextlib.closing(_Recipes()) as recipes:
        with driver.collector_paused():
            for definition, weights in builds:
                recipes.request(definition)
                listed.append((definition, weights))
        for definition, weights in listed:
            lowered = functools.partial(definition.lowered, weights)
            recipe = recipes.get(definition, isolated)
            yield compiler.fill(recipe, lowered, weights, definition.args, definition.target)


class _Recipes:
    """Gets each from the cache, from a worker, or by compiling it here."""

    def __init__(self) -> None:
        self._workers = Workers(_compile_packed)
        self._ready: dict[str, Recipe] = {}
        self._jobs: dict[str, tuple[_Definition, Future[Recipe | None]]] = {}

    def request(self, definition: _Definition) -> None:
        if (key := definition.key) in self._ready or key in self._jobs:
            return
        if (recipe := Recipe.load(key, definition.target.processor)) is not None:
            self._ready[key] = recipe
        else:
            cost = len(definition.plain.stages)
            self._jobs[key] = definition, self._workers.submit(definition.packed, cost)

    def get(self, definition: _Definition, isolated: bool) -> Recipe:
        if (key := definition.key) in self._jobs:
            _, future = self._jobs.pop(key)
            if isolated:
                self._workers.wait_for(future)
            if not future.cancel():
                self._work_until(future)
                if (recipe := future.result()) is not None:
                    self._ready[key] = recipe
            if not self._jobs:
                self.close()
        if key not in self._ready:
            self._ready[key] = definition.compiled()
        return self._ready[key]

    def _work_until(self, awaited: Future[Any]) -> None:
        for key, (definition, future) in list(self._jobs.items()):
            if not awaited.done() and future.cancel():
                del self._jobs[key]
                with contextlib.suppress(Exception):  # it is raised again in its turn
                    self._ready[key] = definition.compiled()

    def close(self) -> None:
        self._workers.close()
