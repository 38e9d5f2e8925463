"""`compile`, and the model that it returns."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import te
from te.frontend.onnx import feeds
from te.frontend.onnx.containers import from_outputs
from te.frontend.onnx.importer import declared_inputs
from te.frontend.onnx.loading import load_apart
from te.frontend.onnx.own_operators import checked_operators
from te.frontend.onnx.programs import Case, Fixed, Outcome, Programs
from te.frontend.onnx.scope import Operators
from te.frontend.onnx.support import check_supported
from te.graph.compiler import PASSES, Options, partition
from te.graph.control import is_control
from te.graph.execution import CompiledGraph
from te.graph.ir import Array, Graph
from te.graph.profiles import Profile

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
    operators: Mapping[tuple[str, str], Callable[..., Any]] | None = None,
    passes: Iterable[Callable[[Graph], Graph]] = (),
    loop_passes: Iterable[Callable[[te.loops.Function], te.loops.Function]] = (),
) -> "Model":
    """Compiles an ONNX model, given as a path, as bytes or as a `ModelProto`.

    `shapes` fixes inputs' shapes, or named dimensions' sizes. Those that stay open are
    symbolic. `disable` names passes to switch off, and `log` a
    file of tuning records to use. `name` is that of the kernel and of its C functions, by default
    the file's.

    `operators` defines operators, each by a function on tensors under its (domain, name).
    `passes` rewrite the graph before te's own passes do, and `loop_passes` each kernel.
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
    options = Options(
        chosen, frozenset(disabled), log, te.loops.Passes(passes), te.loops.Passes(loop_passes)
    )
    own = checked_operators(operators)
    name = name_from(model) if name is None else name
    return Model(*load_apart(model), shapes, options, progress, name, own)


def name_from(source: object) -> str | None:
    """The name that a file gives a model, if it gives one."""
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else ""
    # C names are ASCII, where all other letters would become the same underscore.
    name = re.sub(r"[^ -~]", lambda letter: f"u{ord(letter[0]):04x}", stem)
    return None if name in ("", _UNNAMED) else name


class _Usual(NamedTuple):
    """What served the latest run. One with the same kinds of arrays needs no checks in Python."""

    kinds: object
    program: CompiledGraph
    inputs: list[str]
    outputs: list[str]


class Model:
    """A model that `compile` has made. Several threads may run it."""

    def __init__(
        self,
        proto: Any,
        weights: dict[str, Array],
        shapes: Mapping[str, Any] | None,
        options: Options,
        progress: bool,
        name: str | None,
        operators: Operators,
    ) -> None:
        check_supported(proto, operators)
        self._name = name
        self.declared = feeds.narrowed(declared_inputs(proto), shapes)
        tensors = [x for each in self.declared for x in each.tensors]
        self._programs = Programs(
            proto, weights, tensors, options, name or _UNNAMED, progress, operators
        )
        # The case of the latest run, with the values of its dimensions.
        self._latest = self._programs.prepare(), dict[str, int]()
        self._usual: _Usual | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_usual": None}

    @property
    def input_names(self) -> list[str]:
        """Of the inputs that a run needs. Those with a default in the model may be given too."""
        return [each.name for each in self.declared if not each.has_default]

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._programs.proto.graph.output]

    def run(self, inputs: Any = ()) -> list[Any]:
        """The outputs for these inputs, which are a dict by name, or a list, or one array."""
        kinds = feeds.kinds_of(inputs)
        if (usual := self._usual) is not None and usual.kinds == kinds:
            try:
                results = usual.program.run([inputs[name] for name in usual.inputs])
                return [from_outputs(name, results) for name in usual.outputs]
            except (te.ArgumentError, te.BoundsError):
                pass  # the long way words the error, or finds another program
        results, program, case, _ = self._apply(inputs, CompiledGraph.run)
        names = [name for name, _ in case.shapes]
        if kinds is not None and not case.values and inputs.keys() == {*names}:
            self._usual = _Usual(kinds, program, names, self.output_names)
        return [from_outputs(name, results) for name in self.output_names]

    def benchmark(self, inputs: Any = ()) -> Any:
        """The timing of the whole model, on these inputs."""
        return self._apply(inputs, lambda x, arrays: x.apply(x.kernel.benchmark, arrays)).result

    def profile(self, inputs: Any = ()) -> Profile:
        """The time of each kernel, on these inputs."""
        found = self._apply(inputs, lambda x, arrays: x.apply(x.kernel.profile, arrays))
        return Profile.of(found.program.groups, found.result)

    @property
    def graph(self) -> Graph:
        """The graph after the passes, for printing. Like `kernel`, it is that of the latest run."""
        return self._current().graph

    @property
    def kernel(self) -> Any:
        """The whole model as one kernel, which takes the inputs and then the outputs."""
        return self._current().kernel

    def export_library(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Writes `kernel`, with its weights, for `te.load_module` or for a C program.

        A model without a name takes that of the library, so that several link into one program.
        """
        name = self._name is None and name_from(path)
        program = self._programs.compile(self._case(), name) if name else self._current()
        program.kernel.export_library(path, **options)

    def tune(self, log: str | os.PathLike[str], trials: int | None = 256, **options: Any) -> Any:
        """Tunes the kernels within one budget, and uses the records in `log` from now on.

        The options and the result are those of `te.autotune.Tuner`.
        """
        if log is None:
            raise te.ArgumentError("A model takes its tuned schedules from a log. Name a file.")
        case, sizes, programs = self._case(), self._latest[1], self._programs
        if not sizes:
            feeds.require_shapes([each for each in self.declared if not each.has_default])
        self._latest, self._usual = (case.fixed(sizes), sizes), None  # a record is for fixed sizes
        with_log = replace(programs.options, log=log)
        groups = partition(self._current().graph, with_log)
        groups = [x for x in groups if not x.dimensions and not is_control(x.nodes[-1])]
        tasks = [te.autotune.Task(x.define()[1], name=x.name) for x in groups]
        options = {"progress": programs.progress} | options
        target = programs.options.target
        try:
            return te.autotune.Tuner(tasks, target, trials, log=log, **options).run()
        finally:
            self._programs = replace(programs, options=with_log)

    def __repr__(self) -> str:
        names = ", ".join(self.input_names), ", ".join(self.output_names)
        return f"<Model ({names[0]}) -> ({names[1]}) for {self._programs.options.target}>"

    def _case(self) -> Case:
        if (case := self._latest[0]) is None:
            feeds.require_shapes([each for each in self.declared if not each.has_default])
            names = sorted(self._programs.needs(Fixed()).values)
            raise te.Error(
                f"The model is not compiled yet, since the values of {names} "
                "decide its shapes. Run it once, or store those values in the model."
            )
        return case

    def _current(self) -> CompiledGraph:
        return self._programs.get(self._case())

    def _apply(self, inputs: Any, work: Callable[[CompiledGraph, list[Any]], Any]) -> Outcome:
        found = self._programs.apply(feeds.checked_arrays(self.declared, inputs), work)
        self._latest, self._usual = (found.case, found.sizes), None
        return found
