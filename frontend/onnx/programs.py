"""The compiles of a model: one for all sizes, and others only where that cannot serve."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import te
from te.frontend.onnx import feeds
from te.frontend.onnx.errors import NeedsSizes, NeedsValues, Unsupported
from te.frontend.onnx.importer import Input, import_graph
from te.frontend.onnx.scope import Operators
from te.graph import storage
from te.graph.compiler import Options, compile_graph
from te.graph.control import is_control
from te.graph.execution import CompiledGraph
from te.graph.ir import Array
from te.graph.kernels import FusedGroup
from te.graph.sizes import dimension, dimensions_in, substituted

_QUIET_SECONDS = 2  # a shorter compile shows no progress
_MOST_PROGRAMS = 32  # that a model keeps
_PLACES_SHOWN = 6
_Arrays = Mapping[str, Any]
_Work = Callable[[CompiledGraph, list[Any]], Any]


class Case(NamedTuple):
    """What one compile is for."""

    shapes: tuple[tuple[str, tuple[int | str, ...]], ...]  # of each input; a name is symbolic
    values: tuple[tuple[str, str, tuple[int, ...], bytes], ...] = ()  # of the inputs made constant
    unrolls: bool = False

    def fixed(self, sizes: Mapping[str, int]) -> "Case":
        """With values for some dimensions."""
        shapes = (
            (name, tuple(sizes.get(x, x) if isinstance(x, str) else x for x in shape))
            for name, shape in self.shapes
        )
        return self._replace(shapes=tuple(shapes))


class Fixed(NamedTuple):
    """What a compile takes from the call, by name."""

    sizes: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()  # of inputs
    unrolls: bool = False

    def adding(self, sizes: Iterable[str] = (), values: Iterable[str] = ()) -> "Fixed":
        return Fixed(self.sizes.union(sizes), self.values.union(values), self.unrolls)


class Outcome(NamedTuple):
    result: Any
    program: CompiledGraph
    case: Case
    sizes: dict[str, int]  # of the call


@dataclass
class Programs:
    """Compiles each case when it is first needed. Several threads may use it."""

    proto: Any
    weights: dict[str, Array]
    inputs: Sequence[Input]  # tensors only
    options: Options
    name: str
    progress: bool
    operators: Operators
    # For each choice, what its import could not do without. That must not burden the other
    # choices: unrolling a loop for one call needs values that the real loop does not.
    _needs: dict[Fixed, Fixed] = field(default_factory=dict)
    _kept: dict[Case, CompiledGraph] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=te.runtime.fork_safe_lock, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles again when it is used, which the cache makes quick."""
        return vars(self) | {"_needs": self._needs.copy(), "_kept": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = state["weights"]
        weights = dict(zip(given, storage.stored(given.values()), strict=True))
        vars(self).update(state, weights=weights, _lock=te.runtime.fork_safe_lock())

    def needs(self, chosen: Fixed) -> Fixed:
        """That choice, and what has turned out to be needed with it."""
        return self._needs.get(chosen, chosen)

    def prepare(self) -> Case | None:
        """Compiles for the declared inputs, unless that needs something from a call."""
        required = [each for each in self.inputs if not each.has_default]
        if any(x.shape is None or (x.is_open and self.options.log is not None) for x in required):
            return None
        case = Case(tuple((x.name, tuple(feeds.dimension_names(x, 0))) for x in required))
        return case if self._tried(case, Fixed()) else None

    def apply(self, arrays: _Arrays, work: _Work) -> Outcome:
        """Does `work` with the most general program that takes these inputs."""
        sizes = {name: size for name, size, _ in self._places(arrays)}
        refusals: dict[Case, te.ArgumentError] = {}
        for case, program in self._candidates(arrays, sizes):
            if case in refusals:
                continue
            try:
                result = work(program, [arrays[name] for name, _ in case.shapes])
            except te.ArgumentError as error:  # the sizes may be valid, like a 1 that broadcasts
                refusals[case] = _name_nodes(error, program)
            except te.BoundsError as error:
                raise _name_nodes(error, program) from None
            else:
                return Outcome(result, program, case, sizes)
        raise refusals.popitem()[1]

    def _candidates(
        self, arrays: _Arrays, sizes: Mapping[str, int]
    ) -> Iterator[tuple[Case, CompiledGraph]]:
        """Ever more specialized programs. Each is compiled once the one before has refused."""
        blamed: list[str] = []
        # Tuning records are for fixed sizes.
        chosen = Fixed().adding(sizes if self.options.log is not None else ())
        try:
            while True:
                case, program = self._compiled(arrays, sizes, chosen)
                yield case, program
                broken = _broken_dimensions(program, sizes)
                blamed = blamed or broken
                # A 0 or a 1 is the usual reason. With that fixed, one compile serves other sizes.
                more = chosen.adding(x for x in broken if sizes[x] <= 1)
                if more == chosen:
                    more = chosen.adding(sizes, program.graph.decisive)
                if more == chosen:
                    break
                chosen = more
        except te.DefinitionError as error:
            if not sizes:
                raise
            places = [text for x, _, text in self._places(arrays) if x in (blamed or sizes)]
            listed = ", ".join(places[:_PLACES_SHOWN])
            raise te.ArgumentError(f"The model does not take {listed}. {error}") from None
        if any(map(is_control, program.graph.nodes)):
            try:
                yield self._compiled(arrays, sizes, chosen._replace(unrolls=True))
            except (te.DefinitionError, Unsupported):
                return

    def _compiled(
        self, arrays: _Arrays, sizes: Mapping[str, int], chosen: Fixed
    ) -> tuple[Case, CompiledGraph]:
        """With these dimensions and inputs fixed, and those that turn out to be needed."""
        while True:
            fixed, shapes, values = self.needs(chosen), [], []
            for each in (each for each in self.inputs if each.name in arrays):
                shape = tuple((array := arrays[each.name]).shape)
                if each.name in fixed.values:
                    values.append((each.name, each.dtype, shape, feeds.on_host(array).tobytes()))
                else:
                    shapes.append((each.name, tuple(feeds.dimension_names(each, len(shape)))))
            case = Case(tuple(shapes), tuple(values), fixed.unrolls)
            if known := {x: sizes[x] for x in fixed.sizes if x in sizes}:
                case = case.fixed(known)
            if program := self._tried(case, chosen):
                return case, program

    def _tried(self, case: Case, chosen: Fixed) -> CompiledGraph | None:
        """None if more must be fixed, which is noted."""
        try:
            return self.get(case)
        except NeedsSizes as needed:
            with self._lock:
                self._needs[chosen] = self.needs(chosen).adding(sizes=needed.names)
        except NeedsValues as needed:
            with self._lock:
                self._needs[chosen] = self.needs(chosen).adding(values=needed.names)
        return None

    def _places(self, arrays: _Arrays) -> Iterator[tuple[str, int, str]]:
        """Each open dimension of each input, with its size, and both in words."""
        for each in (each for each in self.inputs if each.is_open and each.name in arrays):
            shape = arrays[each.name].shape
            for axis, name in enumerate(feeds.dimension_names(each, len(shape))):
                if isinstance(name, str):
                    yield name, shape[axis], f"{name} = {shape[axis]} on axis {axis} of {each.name}"

    def get(self, case: Case) -> CompiledGraph:
        if (program := self._kept.get(case)) is None:
            with self._lock:
                if (program := self._kept.get(case)) is None:
                    program = self.compile(case, self.name)
                    kept = list(self._kept.items())
                    # The first is the most general.
                    self._kept = dict([*kept[:1], *kept[1:][2 - _MOST_PROGRAMS :], (case, program)])
        return program

    def compile(self, case: Case, name: str) -> CompiledGraph:
        shapes = {
            x: tuple(dimension(n) if isinstance(n, str) else n for n in shape)
            for x, shape in case.shapes
        }
        fixed = {
            x: np.frombuffer(data, dtype).reshape(shape) for x, dtype, shape, data in case.values
        }
        try:
            graph = import_graph(
                self.proto, shapes, fixed, self.weights, case.unrolls, self.operators
            )
            return compile_graph(graph, self.options, name, self._tracked)
        finally:
            storage.release(self.weights.values())

    def _tracked(self, groups: Sequence[FusedGroup]) -> Iterable[FusedGroup]:
        from tqdm import tqdm

        # A notebook shows standard error as a warning.
        file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
        is_hidden = not self.progress
        return tqdm(
            groups, "Compiling", unit="kernel", file=file, delay=_QUIET_SECONDS, disable=is_hidden
        )


def _broken_dimensions(program: CompiledGraph, sizes: Mapping[str, int]) -> list[str]:
    """Those of the first assumption that these sizes break."""
    values = {dimension(name): size for name, size in sizes.items()}
    broken = (x for x in program.graph.assumptions if substituted(x, values) is False)
    return [x.name for x in dimensions_in(next(broken, ()))]


def _name_nodes(error: Any, program: CompiledGraph) -> Any:
    """A composition names its step, which means nothing to the author of a model."""
    if error.step is not None:
        nodes = ", ".join(map(repr, program.groups[error.step].origins))
        error.args = (f"{error} That step computes the nodes {nodes}.",)
    return error
