"""From LLVM IR text to object code, through the disk cache."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from te.errors import DefinitionError, InternalError
from te.runtime import cache
from te.targets.hardware import Processor, baseline, binding, run_passes

# A target machine is costly to set up, so builds share one, and take turns with it.
_machines: dict[Processor, Any] = {}


class ObjectCode(NamedTuple):
    """A relocatable, position-independent object file that defines one kernel."""

    data: bytes
    symbol: str
    triple: str
    features: tuple[str, ...]  # CPU features that the code may use, by LLVM's names
    imports: tuple[str, ...]  # symbols that it leaves undefined
    parts: tuple[tuple[str, ObjectCode], ...] = ()  # the kernels that stand for some of those


class LinkedCode(NamedTuple):
    """The addresses of functions in a library that stays loaded."""

    kernel: int
    driver: int  # of what runs its work: `parallel_for`, or for a GPU `te_run_on_gpu`


@dataclass(frozen=True, eq=False)
class Source:
    text: str
    symbol: str
    processor: Processor | None = None  # None is any CPU of this machine's architecture
    libraries: Sequence[str] = ()  # the user's own LLVM IR, to link in
    has_user_calls: bool = False
    parts: tuple[Source, ...] = ()  # the kernels that it calls, each by its `part_symbol`
    listing: str = ""  # of a host program, in the loop IR

    @property
    def _processor(self) -> Processor:
        return self.processor or baseline()

    @functools.cached_property
    def part_symbol(self) -> str:
        """Named by its content, so that equal kernels are linked once."""
        return f"te.step.{cache.make_key(self.text, *self.libraries)[:24]}"

    @functools.cached_property
    def object_code(self) -> ObjectCode:
        """The loader joins it to its parts, which are not compiled again."""
        processor = self._processor
        version = str(binding().llvm_version_info)
        described = version, processor.triple, processor.cpu, processor.flags
        key = cache.make_key("llvm-O2", *described, self.text, *self.libraries)
        if (entry := cache.load(key)) is None:
            with self._optimized() as (module, machine, _):
                symbols = (*module.functions, *module.global_variables)
                imports = [x.name for x in symbols if x.is_declaration and not _is_intrinsic(x)]
                entry = {"imports": imports}, machine.emit_object(module)
            cache.store(key, *entry)
        return ObjectCode(
            entry[1],
            self.symbol,
            processor.triple,
            tuple(sorted(processor.features)),
            tuple(entry[0]["imports"]),
            tuple((part.part_symbol, part.object_code) for part in self.parts),
        )

    def show(self, language: str) -> str:
        if language == "host" and self.listing:
            return self.listing
        if language not in ("", "ll", "asm", "s"):
            known = '"host", ' * bool(self.listing) + '"ll" or "asm"'
            raise DefinitionError(f"The source of this CPU kernel is {known}, not {language!r}.")
        with self._linked() as (module, machine, _):
            return str(module if language in ("", "ll") else machine.emit_assembly(module))

    def link_into(self, text: str, symbol: str, form: str) -> bytes:
        """The module `text`, with the kernel as its private function `symbol`: "o", "ll" or "s".

        They are joined after optimization, so the kernel's code is the same as when it is built.
        """
        with (
            self._linked() as (module, machine, context),
            binding().parse_assembly(text, context) as outer,
        ):
            _hide_all_but(module, self.symbol, symbol)
            outer.triple, outer.data_layout = module.triple, module.data_layout
            outer.link_in(module, preserve=True)
            outer.get_function(symbol).linkage = "internal"
            outer.verify()
            if form == "o":
                return bytes(machine.emit_object(outer))
            return str(outer if form == "ll" else machine.emit_assembly(outer)).encode()

    @contextmanager
    def _linked(self) -> Iterator[tuple[Any, Any, Any]]:
        """The optimized module, with its parts inside."""
        with self._optimized() as (module, machine, context):
            for part in self.parts:
                with part._linked() as (inner, _, _):
                    _hide_all_but(inner, part.symbol, part.part_symbol)
                    bitcode = inner.as_bitcode()  # the way into another context
                module.link_in(binding().parse_bitcode(bitcode, context))
                module.get_function(part.part_symbol).linkage = "internal"
            yield module, machine, context

    @contextmanager
    def _optimized(self) -> Iterator[tuple[Any, Any, Any]]:
        llvm, processor = binding(), self._processor
        with llvm.ffi.lib._lock, ExitStack() as stack:
            if processor not in _machines:
                _machines[processor] = processor.machine()
            machine = _machines[processor]
            # Types and constants live as long as their context, so each build has its own.
            context = stack.enter_context(llvm.create_context())
            module = self._parse(llvm, context, machine, stack)
            # The runtime and a GPU's host program would gain nothing, and their first call waits.
            if self.processor is not None:
                # The schedule decides what is vectorized and unrolled.
                tuning = stack.enter_context(llvm.create_pipeline_tuning_options(2))
                tuning.loop_vectorization = tuning.slp_vectorization = False
                tuning.loop_unrolling = tuning.loop_interleaving = False
                run_passes(stack.enter_context(llvm.create_pass_builder(machine, tuning)), module)
            yield module, machine, context

    def _parse(self, llvm: Any, context: Any, machine: Any, stack: ExitStack) -> Any:
        try:
            module = stack.enter_context(llvm.parse_assembly(self.text, context))
            module.triple, module.data_layout = self._processor.triple, str(machine.target_data)
            for text in self.libraries:
                library = stack.enter_context(llvm.parse_assembly(text, context))
                library.triple, library.data_layout = module.triple, module.data_layout
                module.link_in(library, preserve=True)
            module.verify()
        except RuntimeError as error:
            if self.libraries or self.has_user_calls:
                raise DefinitionError(
                    f"LLVM refuses an external call or imported code: {error}"
                ) from None
            raise InternalError(f"te generated invalid LLVM IR: {error}") from None
        return module


def _is_intrinsic(symbol: Any) -> bool:
    # LLVM gives attributes to the intrinsics that it knows, and none to a misspelt one.
    return bool(symbol.name.startswith("llvm.") and list(symbol.attributes))


def _hide_all_but(module: Any, symbol: str, new_name: str) -> None:
    """Readies a module to be linked into another, which sees one function under a new name."""
    for each in (*module.functions, *module.global_variables):
        is_own = not each.is_declaration and not each.name.startswith("llvm.")
        if is_own and each.name != symbol and each.linkage.name != "private":
            each.linkage = "internal"
    module.get_function(symbol).name = new_name
