"""The kernels of a function, and which of its sizes and numbers each leaves symbolic.

A size is fixed until it changes. Sizes of 0 and 1 stay fixed, since they broadcast. Those that
change and are equal share a variable, for as long as they stay equal.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from te import dtypes, functions
from te.autotune.structure import exact_key
from te.codegen.driver import build
from te.declare import placeholder
from te.errors import DefinitionError, user_frame
from te.frontend.arrays.operands import tensor
from te.frontend.building import Scheduler, auto_build, users_schedule
from te.frontend.jit import structures, tracing
from te.frontend.jit.captured import Snapshot
from te.frontend.jit.numbers import Number
from te.frontend.jit.numbers import number as stand_in
from te.frontend.jit.places import Described, is_array
from te.frontend.jit.structures import Structure
from te.frontend.torch import operator
from te.frontend.torch.computation import joint_gradient
from te.frontend.torch.rewriting import as_stages
from te.ir.expr import Const, Expr, Var
from te.ir.operand import Operand
from te.runtime.kernel import Kernel
from te.targets.target import Target
from te.tensor import ConstantOp, Tensor, producers_first

# A number's place among the leaves of a call, or a size's leaf and axis.
Slot: TypeAlias = tuple[int, ...]
Evaluator: TypeAlias = Callable[[Expr, Mapping[Var, Any]], Any]

_FIXED_INTEGERS = 3  # An argument with no more values than this is likely an axis or a mode.
_KEPT_VARIANTS = 64
_QUIET_COMPILES = 8


class Options(NamedTuple):
    schedule: Scheduler | None
    target: Target | None
    log: str | os.PathLike[str] | None


@dataclass(eq=False)
class Program:
    """What a trace computes, and the kernels that have been built of it."""

    name: str
    inputs: list[Any]  # placeholders and variables
    outputs: list[Tensor]
    options: Options
    kernels: dict[Target, Kernel] = field(default_factory=dict)
    gradients: dict[tuple[int, ...], "Program"] = field(default_factory=dict)

    @property
    def args(self) -> list[Any]:
        return [*self.inputs, *self.outputs]

    def kernel(self, target: Target) -> Kernel:
        if target not in self.kernels:
            scheduler, _, log = self.options
            if scheduler and (own := users_schedule(scheduler, self.outputs, target, self.name)):
                built = build(own, self.args, target, name=self.name)
            else:
                log = log if log and os.path.exists(os.path.expanduser(log)) else None
                built = auto_build(self.outputs, self.args, target, name=self.name, log=log)
            self.kernels[target] = built
        return self.kernels[target]

    @functools.cached_property
    def operator(self) -> Callable[..., Any]:
        return operator(self.outputs, self.inputs, name=self.name, schedule=self.options.schedule)

    def gradient(self, wanted: tuple[int, ...]) -> "Program":
        """Of the inputs at `wanted`. It takes the inputs, and a head for each float output."""
        if wanted not in self.gradients:
            floats = [x for x in self.outputs if dtypes.is_float(x.dtype)]
            heads = [placeholder(x.shape, x.dtype, f"{x.name}.head") for x in floats]
            found = joint_gradient(floats, heads, [self.inputs[n] for n in wanted])
            self.gradients[wanted] = Program(
                f"{self.name}_backward",
                [*self.inputs, *heads],
                as_stages(found),
                self.options._replace(log=None),
            )
        return self.gradients[wanted]

    def key(self) -> object:
        """It is shared by the programs that may share their kernels."""
        ops = producers_first(x.op for x in self.outputs)
        values = [
            hashlib.sha1(x.value.tobytes()).digest() for x in ops if isinstance(x, ConstantOp)
        ]
        rules = (x.gradient_rule.function for x in ops if x.gradient_rule)
        own_rules = [x for x in rules if not getattr(x, "__module__", "").startswith("topi.")]
        return exact_key([x.op for x in self.outputs], self.args), *values, *own_rules


@dataclass(eq=False)
class Variant:
    program: Program
    slots: dict[Slot, Any]  # a number or a variable for each
    conditions: list[Expr]
    exact: list[tracing.Exact]
    picked: list[int]  # the leaves that the program takes
    learned: list[Any]  # the PyTorch tensors that it takes after those
    structure: Structure  # of the result
    results: list[Any]  # its leaves, with `Tensor` for each output, and an `Expr` for a number

    def bind(
        self, numbers: Mapping[Slot, Any], evaluate: Evaluator = tracing.evaluate
    ) -> dict[Var, Any] | None:
        """The values of its variables, if it serves a call with these sizes and numbers."""
        values: dict[Var, Any] = {}
        for slot, number in numbers.items():
            own = self.slots[slot]
            if isinstance(own, Var):
                if own.type == dtypes.INDEX and not _is_in_range(number, own):
                    return None
                own = values.setdefault(own, number)
            if repr(own) != repr(number) if type(number) is float else own != number:
                return None
        are_known = all(type(x) in (int, float) for x in values.values())  # not PyTorch's symbols
        if are_known and not all(x.holds(values) for x in self.exact):
            return None
        return values if all(evaluate(x, values) for x in self.conditions) else None

    def depends_on(self, slot: Slot) -> bool:
        """Whether another number may need another variant, or give other shapes or numbers."""
        own, shapes = self.slots[slot], (n for x in self.program.outputs for n in x.shape)
        is_free = isinstance(own, Var) and own.type == "float64"
        return not is_free or any(
            own in x.variables for x in (*self.conditions, *shapes, *self.numbers)
        )

    @property
    def numbers(self) -> list[Expr]:
        return [x for x in self.results if isinstance(x, Expr)]

    def result(self, outputs: Sequence[Any], numbers: Sequence[Any] = ()) -> Any:
        arrays, others = iter(outputs), iter(numbers)
        leaves = [
            next(arrays) if x is Tensor else next(others) if isinstance(x, Expr) else x
            for x in self.results
        ]
        return structures.rebuild(self.structure, iter(leaves))


def _is_in_range(number: Any, var: Var) -> bool:
    low, high = dtypes.integer_range(var.dtype)
    return not isinstance(number, int) or (2 if var.nonnegative else low) <= number <= high


def slots_of(leaves: Sequence[Any]) -> dict[Slot, Any]:
    """The sizes and numbers among leaves whose arrays are `Described`."""
    slots: dict[Slot, Any] = {}
    for n, leaf in enumerate(leaves):
        if isinstance(leaf, Described):
            slots.update({(n, axis): size for axis, size in enumerate(leaf.shape)})
        elif type(leaf) in (int, float):
            slots[n,] = leaf
    return slots


class Family:
    """The variants for calls that differ only in their sizes and numbers."""

    def __init__(
        self, function: Any, name: str, options: Options, programs: dict[Any, Program]
    ) -> None:
        self._function, self._name, self._options, self._programs = (
            function,
            name,
            options,
            programs,
        )
        self.variants: list[Variant] = []
        self.snapshot = Snapshot(())  # of the arguments that are objects
        self._seen: defaultdict[Slot, set[str]] = defaultdict(set)
        self._fixed_compiles = 0

    def find(self, numbers: Mapping[Slot, Any]) -> Variant | None:
        return next((x for x in self.variants if x.bind(numbers) is not None), None)

    def changing(self, numbers: Mapping[Slot, Any]) -> set[Slot]:
        """Notes a call that no variant serves, and returns what should be symbolic for it."""
        found = set()
        for slot, number in numbers.items():
            limit = _FIXED_INTEGERS if len(slot) == 1 and type(number) is int else 1
            if len(seen := self._seen[slot]) <= limit:
                seen.add(repr(number))
            if len(seen) > limit and (number > 1 if len(slot) == 2 else not abs(number) >= 2**62):
                found.add(slot)
        return found

    def add(self, structure: Structure, leaves: Sequence[Any], free: set[Slot]) -> Variant:
        """A variant for this call, with as much of `free` symbolic as the function allows."""
        fixed_at = ""
        while True:
            trace, slots = _symbols(leaves, free)
            variant = None
            # With numbers, the same call may work, or else fails in the user's own terms.
            with contextlib.suppress(*([Exception] if free else [])):
                variant = self._traced(structure, leaves, trace, slots)
            if trace.fixed:
                free = {x for x in free if slots[x] not in trace.fixed}
                fixed_at = trace.fixed_at
            elif variant and (not free or variant.bind(slots_of(leaves)) is not None):
                break
            else:
                sizes: set[Slot] = {x for x in free if len(x) == 2}
                free = sizes if sizes < free else set()
        self._fixed_compiles += bool(fixed_at)
        if fixed_at and self._fixed_compiles == _QUIET_COMPILES:
            warnings.warn(
                f"{self._name} compiles again for each size or number, since {fixed_at} needs one "
                "as a Python number. Arithmetic and comparisons on it do not.",
                stacklevel=user_frame()[1],
            )
        # A tensor that PyTorch derived during the trace is part of that call's graph alone.
        if all(x.is_leaf for x in variant.learned):
            self.variants = [*self.variants[-_KEPT_VARIANTS:], variant]
        return variant

    def _traced(
        self,
        structure: Structure,
        leaves: Sequence[Any],
        trace: tracing.Trace,
        slots: dict[Slot, Any],
    ) -> Variant:
        given, inputs = list(leaves), dict[int, Any]()
        for n, (leaf, name) in enumerate(
            zip(leaves, _names(self._function, structure), strict=True)
        ):
            if isinstance(leaf, Described):
                shape = [slots[n, axis] for axis in range(len(leaf.shape))]
                inputs[n] = given[n] = placeholder(shape, leaf.dtype, name)
            elif isinstance(leaf, Tensor | Var):
                inputs[n] = leaf
            elif isinstance(var := slots.get((n,)), Var):
                var.name = name
                inputs[n], given[n] = var, stand_in(var)
        returned = trace.call(self._function, *structures.rebuild(structure, iter(given)))
        results: list[Any] = []
        result_structure = structures.flatten(returned, results)
        places = []
        for n, leaf in enumerate(results):
            if isinstance(leaf, Number):
                results[n] = leaf.exact
                tracing.evaluate(leaf.exact, trace.values)  # if that fails, it will be fixed
            elif isinstance(leaf, Tensor | Operand) or is_array(leaf):
                places.append(n)
            elif _holds_tensors(leaf):
                raise DefinitionError(
                    f"{self._name} returns arrays inside a {type(leaf).__name__}. "
                    "Return them in tuples, named tuples, lists or dicts."
                )
        if not places:
            raise DefinitionError(f"{self._name} must return an array, but returns {returned!r}.")
        with trace.running():
            outputs = as_stages([tensor(results[n]) for n in places])
        learned = trace.learned_tensors.values()
        program = Program(
            self._name, [*inputs.values(), *(x for _, x in learned)], outputs, self._options
        )
        checks = (y for op in producers_first(x.op for x in outputs) for y in op.conditions)
        conditions = [x for x in (*trace.conditions, *checks) if trace.knows(x)]
        variant = Variant(
            program,
            slots,
            list({x.serial: x for x in conditions if not isinstance(x, Const)}.values()),
            trace.exact,
            list(inputs),
            [x for x, _ in learned],
            result_structure,
            [Tensor if n in places else x for n, x in enumerate(results)],
        )
        _share_kernels(program, self._programs)
        return variant


def _holds_tensors(value: object) -> bool:
    if callable(value):
        return False
    return inspect.isgenerator(value) or Snapshot([value], ["vars"]).has_tensors


def _share_kernels(program: Program, programs: dict[Any, Program]) -> None:
    """A change that the trace does not show, such as a step of an optimizer, compiles nothing."""
    if (earlier := programs.pop(key := program.key(), None)) is not None:
        program.kernels, program.gradients = earlier.kernels, earlier.gradients
        if "operator" in vars(earlier):
            program.operator = earlier.operator
    programs[key] = program
    if len(programs) > _QUIET_COMPILES:
        del programs[next(iter(programs))]


def _symbols(leaves: Sequence[Any], free: set[Slot]) -> tuple[tracing.Trace, dict[Slot, Any]]:
    slots, values, sizes = slots_of(leaves), dict[Var, Any](), dict[int, Var]()
    for slot in sorted(free):
        number = slots[slot]
        dtype = "float64" if type(number) is float else "int32" if abs(number) < 2**31 else "int64"
        if len(slot) == 1:
            var = functions.var("number", dtype)
        else:
            var = sizes.setdefault(number, functions.size_var(f"n{len(sizes)}", dtype))
        slots[slot], values[var] = var, number
    return tracing.Trace(values), slots


def _names(function: Any, structure: Structure) -> list[str]:
    """For each leaf of `(args, keywords)`, after the function's parameters."""
    assert structure is not None
    (_, _, *positional), (_, keywords, *by_keyword) = structure[2:]
    try:
        parameters = inspect.signature(function).parameters.values()
        named = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    except ValueError:  # some built-in functions have no signature
        named = []
    prefixes = [named[n] if n < len(named) else f"args[{n}]" for n in range(len(positional))]
    parts = zip([*prefixes, *keywords], [*positional, *by_keyword], strict=True)
    return [name for prefix, part in parts for name in structures.names(part, prefix)]
