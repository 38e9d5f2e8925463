"""A compiled model: one kernel for all sizes, and others only where that cannot serve."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import te
from te.frontend.onnx import feeds
from te.frontend.onnx.containers import from_outputs
from te.frontend.onnx.errors import NeedsSizes, NeedsValues, Unsupported
from te.frontend.onnx.importer import declared_inputs, import_graph
from te.frontend.onnx.loading import load_apart
from te.frontend.onnx.support import check_supported
from te.graph import storage
from te.graph.compiler import PASSES, Options, compile_graph
from te.graph.control import is_control
from te.graph.execution import CompiledGraph
from te.graph.ir import Array, Graph
from te.graph.kernels import FusedGroup
from te.graph.profiles import Profile
from te.graph.sizes import dimension, dimensions_in, substituted

_QUIET_SECONDS = 2  # a shorter compile shows no progress
_MOST_PROGRAMS = 32  # that a model keeps
_PLACES_SHOWN = 6
_UNNAMED = "model"  # also what most exporters call the file, so it tells no two models apart


def compile(
    model: Any,
    target: str | te.Target | None = None,
    shapes: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    disable: Collection[str] = (),
    log: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> "Model":
    """Compiles an ONNX model, given as a path, as bytes or as a `ModelProto`.

    `shapes` fixes inputs' shapes, or named dimensions' sizes. Those that stay open are
    symbolic. `disable` names passes to switch off, and `log` a
    file of tuning records to use. `name` is that of the kernel and of its C functions, by default
    the file's.
    """
    chosen = te.Target((te.Target.current() or "llvm") if target is None else target)
    if str(chosen) == "interpret":
        raise te.ArgumentError('A model is compiled for "llvm" or "cuda", and not interpreted.')
    disabled = (
        list(disable)
        if isinstance(disable, Iterable) and not isinstance(disable, str)
        else [disable]
    )
    if unknown := [each for each in disabled if each not in PASSES]:
        raise te.ArgumentError(
            f"There is no pass {unknown[0]!r}. The passes are {', '.join(PASSES)}."
        )
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[ -~]+", name)):
        raise te.ArgumentError(f"name must be ASCII text, for C functions. It is {name!r}.")
    options = Options(chosen, frozenset(disabled), log)
    name = name_from(model) if name is None else name
    return Model(*load_apart(model), shapes, options, progress, name)


def name_from(source: object) -> str | None:
    """The name that a file gives a model, if it gives one."""
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else ""
    # C names are ASCII, where all other letters would become the same underscore.
    name = re.sub(r"[^ -~]", lambda letter: f"u{ord(letter[0]):04x}", stem)
    return None if name in ("", _UNNAMED) else name


class _Case(NamedTuple):
    """What one compile is for."""

    shapes: tuple[tuple[str, tuple[int | str, ...]], ...]  # of each input; a name is symbolic
    values: tuple[
        tuple[str, str, tuple[int, ...], bytes], ...
    ] = ()  # of those that became constants
    unrolls: bool = False


class Model:
    """See `compile`. Several threads may run one model."""

    def __init__(
        self,
        proto: Any,
        weights: dict[str, Array],
        shapes: Mapping[str, Any] | None,
        options: Options,
        progress: bool,
        name: str | None,
    ) -> None:
        check_supported(proto)
        self._proto, self._options, self._progress = proto, options, progress
        self._name, self._weights = name, weights
        self._inputs = feeds.narrowed(declared_inputs(proto), shapes)
        self._fixed: frozenset[str] = frozenset()  # the inputs whose values decide shapes
        self._fixed_sizes: frozenset[str] = frozenset()  # the dimensions that cannot be symbolic
        self._programs: dict[_Case, CompiledGraph] = {}
        self._latest: _Case | None = None
        self._latest_fixed: _Case | None = None  # the same with all sizes fixed
        self._lock = te.runtime.fork_safe_lock()
        required = [each for each in self._inputs if not each.has_default]
        is_open = any(each.is_open for each in required)
        if any(each.shape is None for each in required) or (is_open and options.log is not None):
            return
        case = _Case(tuple((x.name, tuple(feeds.dimension_names(x, 0))) for x in required))
        try:
            self._program(case)
        except NeedsSizes as needed:
            self._fixed_sizes = frozenset(needed.names)
        except NeedsValues as needed:
            self._fixed = frozenset(needed.names)
        else:
            self._latest, self._latest_fixed = case, None if is_open else case

    @property
    def input_names(self) -> list[str]:
        """Of the inputs that a run needs. Those with a default in the model may be given too."""
        return [each.name for each in self._inputs if not each.has_default]

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._proto.graph.output]

    def run(self, inputs: Any = ()) -> list[Any]:
        """The outputs for these inputs, which are a dict by name, or a list, or one array."""
        _, results = self._apply(inputs, CompiledGraph.run)
        return [from_outputs(name, results) for name in self.output_names]

    def benchmark(self, inputs: Any = ()) -> Any:
        """The timing of the whole model, on these inputs."""
        return self._apply(inputs, lambda x, arrays: x.apply(x.kernel.benchmark, arrays))[1]

    def profile(self, inputs: Any = ()) -> Profile:
        """The time of each kernel, on these inputs."""
        program, timings = self._apply(inputs, lambda x, arrays: x.apply(x.kernel.profile, arrays))
        return Profile.of(program.groups, timings)

    @property
    def graph(self) -> Graph:
        """After the passes, for printing. This and what follows are for the latest run."""
        return self._current().graph

    @property
    def kernel(self) -> Any:
        """The whole model as one kernel, which takes the inputs and then the outputs."""
        return self._current().kernel

    def export_library(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Writes `kernel`, with its weights, for `te.load_module` or for a C program.

        A model without a name takes that of the library, so that several link into one program.
        """
        program = self._current()
        if self._name is None and (name := name_from(path)):
            assert self._latest is not None
            program = self._compile(self._latest, name)
        program.kernel.export_library(path, **options)

    def tune(self, log: str | os.PathLike[str], trials: int | None = 256, **options: Any) -> Any:
        """Tunes the kernels within one budget, and uses the records in `log` from now on.

        The options and the result are those of `te.autotune.Tuner`.
        """
        if log is None:
            raise te.ArgumentError("A model takes its tuned schedules from a log. Name a file.")
        self._current()
        if self._latest_fixed is None:
            feeds.require_shapes([each for each in self._inputs if not each.has_default])
        assert self._latest_fixed is not None
        self._latest = self._latest_fixed  # a record is for fixed sizes
        groups = (
            x for x in self._current().groups if not x.dimensions and not is_control(x.nodes[-1])
        )
        tasks = [te.autotune.Task(x.define()[1], name=x.name) for x in groups]
        options = {"progress": self._progress} | options
        try:
            return te.autotune.Tuner(tasks, self._options.target, trials, log=log, **options).run()
        finally:
            with self._lock:
                self._options, self._programs = replace(self._options, log=log), {}

    def __repr__(self) -> str:
        names = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"<Model ({names[0]}) -> ({names[1]}) for {self._options.target}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles again when it is used, which the cache makes quick."""
        return vars(self) | {"_programs": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = dict(
            zip(state["_weights"], storage.stored(state["_weights"].values()), strict=True)
        )
        vars(self).update(state, _weights=weights, _lock=te.runtime.fork_safe_lock())

    def _current(self) -> CompiledGraph:
        if self._latest is None:
            feeds.require_shapes([each for each in self._inputs if not each.has_default])
            raise te.Error(
                f"The model is not compiled yet, since the values of {sorted(self._fixed)} "
                "decide its shapes. Run it once, or store those values in the model."
            )
        return self._program(self._latest)

    def _apply(
        self, inputs: Any, work: Callable[[Any, list[Any]], Any]
    ) -> tuple[CompiledGraph, Any]:
        """Does `work` with the most general kernel that takes these inputs."""
        arrays = feeds.checked_arrays(self._inputs, inputs)
        is_general, general, decisive = self._options.log is None, None, frozenset[str]()
        refusal: te.Error | None = None  # of the last kernel that still had loops
        while True:
            case, fixed = self._cases(arrays, self._fixed | decisive)
            case = case if is_general else fixed._replace(unrolls=refusal is not None)
            try:
                program = self._program(case)
            except (NeedsSizes, NeedsValues) as needed:
                self._fix(needed)
                continue
            except (te.DefinitionError, Unsupported) as error:
                if refusal is not None:
                    raise refusal from None
                if isinstance(error, Unsupported):
                    raise
                if not any(each.is_open for each in self._inputs):
                    raise
                sizes = self._misfit(arrays, general)
                raise te.ArgumentError(f"The model does not take {sizes}. {error}") from None
            try:
                found = work(program, [arrays[name] for name, _ in case.shapes])
            except (te.ArgumentError, te.BoundsError) as error:
                # Sizes that break an assumption may be valid, such as a 1 that broadcasts.
                can_narrow = case.shapes != fixed.shapes or not program.graph.decisive <= decisive
                has_loops = refusal is None and any(map(is_control, program.graph.nodes))
                if (can_narrow or has_loops) and isinstance(error, te.ArgumentError):
                    is_general, general = False, general or program
                    refusal = refusal if can_narrow else error
                    decisive |= program.graph.decisive
                    continue
                # A composition names its step, which means nothing to the author of a model.
                if error.step is not None:
                    nodes = ", ".join(map(repr, program.groups[error.step].origins))
                    error.args = (f"{error} That step computes the nodes {nodes}.",)
                raise
            self._latest, self._latest_fixed = case, fixed
            return program, found

    def _cases(self, arrays: Mapping[str, Any], constants: Collection[str]) -> tuple[_Case, _Case]:
        """With as many symbolic sizes as there can be, and with none."""
        general, fixed, values = [], [], []
        for each in self._inputs:
            if (array := arrays.get(each.name)) is None:
                continue
            shape = tuple(array.shape)
            if each.name in constants:
                values.append((each.name, each.dtype, shape, _on_host(array).tobytes()))
                continue
            names = zip(feeds.dimension_names(each, len(shape)), shape, strict=True)
            general.append((each.name, tuple(n if x in self._fixed_sizes else x for x, n in names)))
            fixed.append((each.name, shape))
        return _Case(tuple(general), tuple(values)), _Case(tuple(fixed), tuple(values))

    def _fix(self, needed: NeedsSizes | NeedsValues) -> None:
        with self._lock:
            if isinstance(needed, NeedsSizes):
                self._fixed_sizes |= set(needed.names)
            else:
                self._fixed |= set(needed.names)

    def _misfit(self, arrays: Mapping[str, Any], general: CompiledGraph | None) -> str:
        """Names the sizes that break an assumption of the general kernel, or else all open ones."""
        places = [
            (dimension(name), size, f"{name} = {size} on axis {axis} of {each.name}")
            for each in self._inputs
            if (array := arrays.get(each.name)) is not None
            for axis, (name, size) in enumerate(
                zip(feeds.dimension_names(each, len(array.shape)), array.shape, strict=True)
            )
            if isinstance(name, str)
        ]
        values = {x: size for x, size, _ in places}
        assumptions = general.graph.assumptions if general else ()
        broken = [x for x in assumptions if substituted(x, values) is False]
        blamed = set(dimensions_in(broken[:1]) or values)
        texts = [text for x, _, text in places if x in blamed]
        return ", ".join(texts[:_PLACES_SHOWN])

    def _program(self, case: _Case) -> CompiledGraph:
        if (program := self._programs.get(case)) is None:
            with self._lock:
                if (program := self._programs.get(case)) is None:
                    program = self._compile(case, self._name or _UNNAMED)
                    kept = list(self._programs.items())
                    # The first is the most general.
                    self._programs = dict([*kept[:1], *kept[1:][2 - _MOST_PROGRAMS :]])
                    self._programs[case] = program
        return program

    def _compile(self, case: _Case, name: str) -> CompiledGraph:
        shapes = {
            x: tuple(dimension(n) if isinstance(n, str) else n for n in shape)
            for x, shape in case.shapes
        }
        fixed = {
            x: np.frombuffer(data, dtype).reshape(shape) for x, dtype, shape, data in case.values
        }
        try:
            graph = import_graph(self._proto, shapes, fixed, self._weights, case.unrolls)
            return compile_graph(graph, self._options, name, self._tracked)
        finally:
            storage.release(self._weights.values())

    def _tracked(self, groups: Sequence[FusedGroup]) -> Iterable[FusedGroup]:
        from tqdm import tqdm

        # A notebook shows standard error as a warning.
        file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
        is_hidden = not self._progress
        return tqdm(
            groups, "Compiling", unit="kernel", file=file, delay=_QUIET_SECONDS, disable=is_hidden
        )


def _on_host(array: Any) -> Array:
    return np.asarray(
        array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    )
