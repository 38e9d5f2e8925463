"""A compiled model: one compiled graph for each set of shapes that it has met."""

import os
import re
import sys
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import te
from te.frontend.onnx import feeds
from te.frontend.onnx.errors import NeedsValues
from te.frontend.onnx.importer import declared_inputs, import_graph
from te.frontend.onnx.loading import load
from te.frontend.onnx.support import check_supported
from te.graph.compiler import PASSES, CompiledGraph, Options, compile_graph
from te.graph.ir import Array, Graph, Shape
from te.graph.kernels import FusedGroup
from te.graph.profiles import Profile

_QUIET_SECONDS = 2  # a shorter compile shows no progress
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

    `shapes` fixes inputs' shapes, or named dimensions' sizes. If some stay open, the model is
    compiled at its first run with each shape. `disable` names passes to switch off, and `log` a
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
    proto, options = load(model), Options(chosen, frozenset(disabled), log)
    return Model(proto, shapes, options, progress, name_from(model) if name is None else name)


def name_from(source: object) -> str | None:
    """The name that a file gives a model, if it gives one."""
    stem = Path(source).stem if isinstance(source, str | os.PathLike) else ""
    # C names are ASCII, where all other letters would become the same underscore.
    name = re.sub(r"[^ -~]", lambda letter: f"u{ord(letter[0]):04x}", stem)
    return None if name in ("", _UNNAMED) else name


class Model:
    """See `compile`. Several threads may run one model."""

    def __init__(
        self,
        proto: Any,
        shapes: Mapping[str, Any] | None,
        options: Options,
        progress: bool,
        name: str | None,
    ) -> None:
        check_supported(proto)
        self._proto, self._options, self._progress = proto, options, progress
        self._name = name
        self._inputs = feeds.narrowed(declared_inputs(proto), shapes)
        self._fixed: frozenset[str] = frozenset()  # the inputs whose values decide shapes
        self._programs: dict[Hashable, CompiledGraph] = {}
        self._latest: tuple[dict[str, Shape], dict[str, Array]] | None = None
        self._lock = te.runtime.fork_safe_lock()
        required = [each for each in self._inputs if not each.has_default]
        if not any(each.is_open for each in required):
            known: dict[str, Any] = {each.name: each.shape for each in required}
            try:
                self._program(known, {})
            except NeedsValues as needed:
                self._fixed = frozenset(needed.names)

    @property
    def input_names(self) -> list[str]:
        """Of the inputs that a run needs. Those with a default in the model may be given too."""
        return [each.name for each in self._inputs if not each.has_default]

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._proto.graph.output]

    def run(self, inputs: Any = ()) -> list[Any]:
        """The outputs for these inputs, which are a dict by name, or a list, or one array."""
        program, arrays = self._prepare(inputs)
        try:
            found = program.kernel(*arrays)
        except te.BoundsError as error:
            # A composition names its step, which means nothing to the author of a model.
            if error.step is not None:
                nodes = ", ".join(map(repr, program.groups[error.step].origins))
                error.args = (f"{error} That step computes the nodes {nodes}.",)
            raise
        results = dict(
            zip(program.graph.outputs, found if isinstance(found, tuple) else [found], strict=True)
        )
        return [results[name] for name in self.output_names]

    def profile(self, inputs: Any = ()) -> Profile:
        """The time of each kernel, on these inputs."""
        program, arrays = self._prepare(inputs)
        return Profile.of(program.groups, program.kernel.profile(*arrays))

    @property
    def graph(self) -> Graph:
        """After the passes, for printing. This and what follows are for the latest shapes."""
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
            program = self._compile(*self._latest, name)
        program.kernel.export_library(path, **options)

    def tune(self, log: str | os.PathLike[str], trials: int | None = 256, **options: Any) -> Any:
        """Tunes the kernels within one budget, and uses the records in `log` from now on.

        The options and the result are those of `te.autotune.Tuner`.
        """
        if log is None:
            raise te.ArgumentError("A model takes its tuned schedules from a log. Name a file.")
        tasks = [te.autotune.Task(x.define()[1], name=x.name) for x in self._current().groups]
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
        vars(self).update(state, _lock=te.runtime.fork_safe_lock())

    def _current(self) -> CompiledGraph:
        if self._latest is None:
            feeds.require_shapes([each for each in self._inputs if not each.has_default])
            raise te.Error(
                f"The model is not compiled yet, since the values of {sorted(self._fixed)} "
                "decide its shapes. Run it once, or store those values in the model."
            )
        return self._program(*self._latest)

    def _prepare(self, inputs: Any) -> tuple[CompiledGraph, list[Any]]:
        arrays = feeds.checked_arrays(self._inputs, inputs)
        while True:
            fixed = {name: _copied(x) for name, x in arrays.items() if name in self._fixed}
            shapes = {name: tuple(x.shape) for name, x in arrays.items() if name not in fixed}
            try:
                return self._program(shapes, fixed), [arrays[name] for name in shapes]
            except NeedsValues as needed:
                if set(needed.names) <= fixed.keys():
                    raise
                with self._lock:
                    self._fixed |= set(needed.names)

    def _program(self, shapes: dict[str, Shape], fixed: dict[str, Array]) -> CompiledGraph:
        key = *shapes.items(), *((name, x.shape, x.tobytes()) for name, x in fixed.items())
        if (program := self._programs.get(key)) is None:
            with self._lock:
                if (program := self._programs.get(key)) is None:
                    program = self._compile(shapes, fixed, self._name or _UNNAMED)
                    self._programs[key] = program
        self._latest = shapes, fixed
        return program

    def _compile(
        self, shapes: dict[str, Shape], fixed: dict[str, Array], name: str
    ) -> CompiledGraph:
        graph = import_graph(self._proto, shapes, fixed)
        return compile_graph(graph, self._options, name, self._tracked)

    def _tracked(self, groups: Sequence[FusedGroup]) -> Iterable[FusedGroup]:
        from tqdm import tqdm

        # A notebook shows standard error as a warning.
        file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
        is_hidden = not self._progress
        return tqdm(
            groups, "Compiling", unit="kernel", file=file, delay=_QUIET_SECONDS, disable=is_hidden
        )


def _copied(array: Any) -> Array:
    """On the host, and safe from what the caller does to it later."""
    return np.array(
        array.cpu() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
    )
