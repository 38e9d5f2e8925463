"""A CPU kernel without its weights, which the cache can hold and other weights can fill."""

import functools
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import te
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.arith.simplify_body import inside
from te.codegen.constants import shared
from te.codegen.driver import aligned_zeros, stored_shape
from te.codegen.llvm.program import cpu_kernel, refuse_threads
from te.ir import stmt as ir
from te.ir.expr import Load
from te.runtime import cache
from te.runtime.cpu_kernel import kernel_of
from te.runtime.export import metadata
from te.runtime.native.compiler import Source
from te.runtime.program import Program
from te.targets.hardware import Processor
from te.targets.target import Target

# Layers that are built one by one would each hold a copy of their text, a megabyte or so.
_sources: weakref.WeakValueDictionary[object, Source] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Recipe:
    """Arrays are numbered: first the weights, and then those that are computed from them."""

    key: str
    parts: Sequence[Program]  # the kernel, and then its prelude if it has one
    constants: Sequence[Sequence[int]]  # the arrays that each part holds
    computed: Sequence[tuple[Sequence[int], str]]  # the shapes and dtypes of the prelude's results
    copied: Sequence[int]  # the weights that those are, if the prelude only copies and is left out

    @staticmethod
    def of(key: str, function: ir.Function, weights: Sequence[Any], target: Target) -> "Recipe":
        """Compiles it down to object code, and stores it."""
        refuse_threads(function.body, target)
        places = {id(array): number for number, array in enumerate(weights)}
        numbers: dict[object, int] = {
            x: places[id(array)] for x, array in function.constants.items()
        }
        functions = [(function, target.processor)]
        computed: list[Any] = []
        copied = []
        if function.prelude is not None:
            results = [x.target for x in function.prelude.parameters if x.role == "output"]
            for buffer in results:
                assert isinstance(buffer, ir.Buffer)
                numbers[buffer] = len(weights) + len(computed)
                computed.append((stored_shape(buffer), buffer.dtype))
            copies = dict(filter(None, map(_plain_copy, function.prelude.body)))
            if all(copies.get(x) in function.constants for x in results):
                copied = [numbers[copies[x]] for x in results]
            else:
                functions.append((function.prelude, Target("llvm").processor))
        constants = [
            [numbers[x.target] for x in each.parameters if x.role == "constant"]
            for each, _ in functions
        ]
        parts = [cpu_kernel(each, (), own) for each, own in functions]
        for part in parts:
            _ = part.host.object_code  # it stays with the source, also in a pickle
        recipe = Recipe(key, parts, constants, computed, copied)
        texts = "\0".join(part.host.text for part in parts)
        cache.store(key, recipe._described(), texts.encode())
        return recipe

    def program(self, weights: Sequence[Any]) -> Program:
        results = [aligned_zeros(shape, dtype) for shape, dtype in self.computed]
        arrays = [*weights, *results]
        held = [[arrays[number] for number in numbers] for numbers in self.constants]
        for result, number in zip(results, self.copied, strict=False):
            result[...] = weights[number].reshape(result.shape)
        if len(self.parts) > 1:
            kernel_of(replace(self.parts[1], constants=held[1]), ())(*results)
        return replace(self.parts[0], constants=list(map(shared, held[0])))

    def _described(self) -> dict[str, Any]:
        parts = [
            [metadata.Writer().kernel(x.signature, ()), x.host.symbol, x.host.has_user_calls]
            for x in self.parts
        ]
        return {"parts": parts, "arrays": [self.constants, self.computed, self.copied]}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.key, self._described(), [part.host for part in self.parts])

    @staticmethod
    def load(key: str, processor: Processor) -> "Recipe | None":
        """It has LLVM IR, whose object code the cache holds too."""
        if (entry := cache.load(key)) is None:
            return None
        described, texts = entry[0], entry[1].decode().split("\0")
        processors = processor, Target("llvm").processor
        sources = [
            _sources.setdefault((key, symbol), Source(text, symbol, own, (), calls))
            for (_, symbol, calls), text, own in zip(
                described["parts"], texts, processors, strict=False
            )
        ]
        return _restore(key, described, sources)


def _restore(key: str, described: dict[str, Any], sources: Sequence[Source]) -> Recipe:
    parts = [
        Program(metadata.Reader(signature, memoryview(b"")).signature(), source)
        for (signature, *_), source in zip(described["parts"], sources, strict=True)
    ]
    return Recipe(key, parts, *described["arrays"])


def _plain_copy(nest: ir.Stmt) -> tuple[object, object] | None:
    """The target and the source of a stage that puts every element where it was.

    That is the packing of weights which come in the right order.
    """
    facts = Facts()
    while isinstance(nest, ir.Produce | ir.For) and len(nest.body) == 1:
        facts, nest = inside(facts, nest), nest.body[0]
    if not (isinstance(nest, ir.Store) and isinstance(source := nest.value, Load)):
        return None
    ends = nest.target, source
    to, origin = (simplify(x.buffer.offset(x.args), facts) for x in ends)
    is_same = to is origin and nest.target.buffer.size is source.buffer.size
    return (nest.target.buffer, source.buffer) if is_same else None


def recipe_key(computation: str, processor: Processor) -> str:
    machine = [processor.cpu, processor.flags, processor.cache_bytes]
    machine += [Target("llvm").processor.flags]  # which packs the weights
    return cache.make_key("recipe", _compiler_version(), computation, str(machine))


@functools.cache
def _compiler_version() -> str:
    """A recipe skips the compiler, so any change to that must make it stale."""
    stamps = [te.__version__]
    for folder, folders, names in os.walk(os.path.dirname(te.__file__), followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "frontend", "graph"})
        for status in (os.stat(os.path.join(folder, name)) for name in sorted(names)):
            stamps.append(f"{status.st_size} {status.st_mtime_ns}")
    return cache.make_key(*stamps)
