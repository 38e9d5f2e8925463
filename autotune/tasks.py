"""What can be tuned: a computation, with the automatic scheduler's decisions, or a template."""

import abc
import math
import numbers
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from te import dtypes, operators
from te.autotune import serialization, structure
from te.autotune.knobs import Knobs
from te.autotune.measuring import transport
from te.autotune.measuring.samples import shape_at
from te.autotune.records import Record, warn
from te.errors import ArgumentError, ScheduleError, ScheduleWarning
from te.external import TensorIntrin
from te.ir.expr import Var
from te.schedule import Schedule, create_schedule
from te.schedule.auto import construct
from te.schedule.auto.decisions import Decisions, Value
from te.schedule.lowering.arguments import make_interface
from te.targets.target import Target
from te.tensor import Operation, PlaceholderOp, Tensor

Outputs = Tensor | Operation | Sequence[Tensor | Operation]


@dataclass(eq=False)
class Candidate:
    schedule: Schedule
    args: tuple[Tensor | Var, ...]
    values: dict[Tensor | Var, Any]  # of sizes, and of the inputs that must not be made up
    decisions: Decisions
    computation: str = ""  # its key, where that may differ between the candidates of a task
    knobs: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def steps(self) -> list[Any]:
        return serialization.steps_of(self.schedule)

    @cached_property
    def id(self) -> str:
        """Different decisions often lead to one schedule, which is measured once."""
        return structure.digest([self.computation, self.steps])

    @property
    def is_possible(self) -> bool:
        return self.decisions.estimate < math.inf

    @property
    def changes(self) -> dict[str, Value]:
        """The decisions that differ from the usual ones. They are all it takes to make this."""
        return {name: x.taken for name, x in self.decisions.offers.items() if x.taken != x.usual}

    @property
    def taken(self) -> dict[str, Value]:
        return {name: offer.taken for name, offer in self.decisions.offers.items()}

    @property
    def signature(self) -> str:
        """Candidates with the same one can be called with the same arguments."""
        shapes = [isinstance(x, Tensor) and shape_at(x, self.values) for x in self.args]
        return structure.digest([shapes, [(x.dtype, _is_computed(x)) for x in self.args]])

    def packed(self, with_values: bool) -> bytes:
        return transport.pack(self.schedule, self.args, self.values if with_values else {})


class Tunable(abc.ABC):
    _is_template: bool
    _has_estimates = False  # by a model of the hardware
    _target: Target | None
    _weight: float
    _values: dict[Any, Any]

    def __init__(
        self, target: str | Target | None, weight: float, values: Mapping[Any, Any] | None
    ) -> None:
        if not (isinstance(weight, numbers.Real) and 0 < weight < math.inf):
            raise ArgumentError(f"A task's weight must be a positive number, got {weight!r}.")
        if not isinstance(values, Mapping | None):
            raise ArgumentError(f"values must map sizes and inputs to values, got {values!r}.")
        self._target = None if target is None else Target(target)
        self._weight, self._values = float(weight), dict(values or {})

    @property
    @abc.abstractmethod
    def _name(self) -> str: ...

    @abc.abstractmethod
    def _make(self, decisions: Decisions, target: Target) -> Candidate:
        """Raises `ScheduleError` if those decisions give no schedule."""

    @abc.abstractmethod
    def _keys(self, default: Candidate) -> tuple[str, str]:
        """That of its own records, and that of the records which may warm its search."""

    def _restore(self, record: Record, target: Target) -> Candidate:
        """The candidate that a record is of."""
        return self._make(Decisions(record.changes), target)

    def _is_outdated(self, record: Record, target: Target) -> bool:
        """Whether the schedule that it timed can no longer be made."""
        return False


class Task(Tunable):
    """Outputs to tune, with the automatic scheduler's decisions as the space.

    `weight` is how often it runs, beside other tasks. `values` gives each symbolic size a number,
    and may give inputs an array, where random ones would not be typical. Its keys are variables
    and placeholders, or their names. `name` is what results and records call it.
    """

    _is_template, _has_estimates = False, True

    def __init__(
        self,
        outputs: Outputs,
        target: str | Target | None = None,
        *,
        weight: float = 1,
        values: Mapping[Any, Any] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(target, weight, values)
        if not isinstance(name, str | None):
            raise ArgumentError(f"A task's name is a string, got {name!r}.")
        self._given_name = name
        self._memories: dict[tuple[Target, int], dict[Hashable, Any]] = {}
        plain = create_schedule(outputs)
        self._outputs = plain.outputs
        self._args = make_interface(plain, None, None, True).args
        self._values = resolve_values(self._values, self._args)

    @property
    def _name(self) -> str:
        return self._given_name or ", ".join(op.name for op in self._outputs)

    def _make(self, decisions: Decisions, target: Target) -> Candidate:
        decisions.memory = self._memories.setdefault((target, target.num_cores), {})
        schedule = construct(create_schedule(self._outputs), target, decisions)
        candidate = Candidate(schedule, self._args, self._values, decisions)
        candidate.knobs = candidate.taken
        return candidate

    def _keys(self, default: Candidate) -> tuple[str, str]:
        key = structure.structure_key(self._outputs, _sizes(self._values))
        return key, structure.family_key(self._outputs)

    def _restore(self, record: Record, target: Target) -> Candidate:
        candidate = super()._restore(record, target)
        if candidate.id == record.id:
            return candidate
        try:  # another version made it, or one that knew other cache sizes
            schedule = serialization.replay(self._outputs, record.steps)
        except ValueError as error:
            warn(f"The steps in a record of {self._name} do not apply: {error}. Using its knobs.")
            return candidate
        return Candidate(schedule, self._args, self._values, candidate.decisions, "", record.taken)


class Template(Tunable):
    """A function of `Knobs` that returns a schedule, or a schedule and its arguments.

    It may raise `te.ScheduleError` for values that make no sense together, which are then skipped.
    `weight` and `values` are as for a `Task`.
    """

    _is_template = True

    def __init__(
        self,
        function: Callable[[Knobs], Any],
        target: str | Target | None = None,
        *,
        weight: float = 1,
        values: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(target, weight, values)
        operators.check_callable(function, "A template", ["knobs"])
        self._function = function

    @property
    def _name(self) -> str:
        return str(getattr(getattr(self._function, "func", self._function), "__name__", "template"))

    def _make(self, decisions: Decisions, target: Target) -> Candidate:
        knobs = Knobs(decisions)
        with target, warnings.catch_warnings():
            warnings.simplefilter("ignore", ScheduleWarning)
            made = self._function(knobs)
        schedule, args = made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
        if not isinstance(schedule, Schedule):
            raise ArgumentError(
                f"The template {self._name} must return a schedule, or a schedule and its "
                f"arguments. It returned {made!r}."
            )
        args = make_interface(schedule, args, None, False).args
        values = resolve_values(self._values, args)
        computation = structure.structure_key(schedule.outputs, _sizes(values))
        # Steps do not say what a user's intrinsic does, and a knob may choose just that.
        if intrinsics := [x for x in schedule.trace.numbers if isinstance(x, TensorIntrin)]:
            computation += structure.intrinsics_key(intrinsics)
        return Candidate(schedule, args, values, decisions, computation, knobs._chosen)

    def _keys(self, default: Candidate) -> tuple[str, str]:
        # Once the template is edited, its old times are only hints.
        options = {name: offer.options for name, offer in default.decisions.offers.items()}
        family = structure.family_key(default.schedule.outputs)
        return structure.digest([default.id, options]), structure.digest(["template", family])

    def _is_outdated(self, record: Record, target: Target) -> bool:
        # The key misses an edit to a branch that the default does not take.
        made = try_making(self, Decisions(record.changes), target)
        return made is None or made.id != record.id


def try_making(task: Tunable, decisions: Decisions, target: Target) -> Candidate | None:
    try:
        return task._make(decisions, target)
    except ScheduleError:
        return None


def _sizes(values: Mapping[Tensor | Var, Any]) -> dict[Var, float]:
    return {key: value for key, value in values.items() if isinstance(key, Var)}


def resolve_values(
    given: Mapping[Any, Any], args: Sequence[Tensor | Var]
) -> dict[Tensor | Var, Any]:
    """`given`, by the variables and placeholders themselves, and checked."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    sizes = {var for tensor in tensors for extent in tensor.shape for var in extent.variables}
    sizes |= {x for x in args if isinstance(x, Var) and not dtypes.is_float(x.type)}
    known: list[Tensor | Var] = [*sorted(sizes, key=lambda var: var.serial)]
    known += [x for x in args if x not in sizes and not _is_computed(x)]
    values: dict[Tensor | Var, Any] = {}
    for key, value in given.items():
        found = [x for x in known if x is key or (isinstance(key, str) and x.name == key)]
        if not found:
            names = ", ".join(x.name for x in known)
            raise ArgumentError(f"values has {key!r}. The sizes and inputs are: {names}.")
        values |= {x: _checked(x, value) for x in found}
    if missing := [x.name for x in known if x in sizes and x not in values]:
        raise ArgumentError(
            f"Tuning measures at fixed sizes, and needs a value for {', '.join(missing)}. "
            f"Tune te.autotune.Task(outputs, values={{{missing[0]!r}: 1024}}) or the like."
        )
    for tensor in tensors:
        if min(shape := shape_at(tensor, values), default=0) < 0:
            raise ArgumentError(f"With these values, {tensor.name} would have the shape {shape}.")
        if tensor in values and values[tensor].shape != shape:
            raise ArgumentError(
                f"The value of {tensor.name} has the shape {values[tensor].shape}, not {shape}."
            )
    return values


def _is_computed(arg: Tensor | Var) -> bool:
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def _checked(key: Tensor | Var, value: Any) -> Any:
    try:
        array = np.asarray(value)
        is_float = dtypes.is_float(key.dtype)
        fits = array.dtype.kind in ("biufV" if is_float else "biu")
    except (TypeError, ValueError, RuntimeError):
        fits = False
    if not fits or (isinstance(key, Var) and array.ndim):
        what = "a number" if isinstance(key, Var) else "an array"
        raise ArgumentError(
            f"The value of {key.name} must be {what} of {key.dtype}, got {value!r}."
        )
    return array.item() if isinstance(key, Var) else array.astype(dtypes.to_numpy(key.dtype), "C")
