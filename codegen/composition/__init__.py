"""`te.compose`: checks the steps, and compiles the host program that calls them in turn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from te import operators
from te.codegen import backend
from te.codegen.composition.control import read_program
from te.codegen.composition.linker import Linker
from te.codegen.composition.offsets import read_offsets
from te.codegen.composition.steps import Step, lifetimes, read_arguments
from te.codegen.composition.variants import CompositionVariants
from te.errors import ArgumentError
from te.ir.expr import Var
from te.runtime.composition import Composition
from te.steps import Require
from te.tensor import Tensor


def compose(
    steps: Iterable[Any],
    args: Sequence[Tensor | Var],
    *,
    offsets: Mapping[Tensor, int] | None = None,
    scratch: Any = 0,
    name: str = "composition",
) -> Composition:
    """Links built kernels into one, which runs them in turn.

    A step is a kernel and an operand for each of its `args`: a tensor, `(tensor, shape)` for its
    elements under another shape, or a number or an expression for a scalar. The tensors and
    variables in `args` are the arguments of the result, whose shapes give the symbolic sizes.
    Constants are carried along, and all other tensors live in one workspace: at the byte that
    `offsets` gives, or else where there is room. `te.steps` has branches, loops and sizes that are
    read from data. `scratch` is the bytes for the stages of each step that has such sizes.
    """
    if not isinstance(steps, Iterable) or isinstance(steps, Tensor):
        raise ArgumentError(f"compose takes a list of (kernel, [tensors]), not {steps!r}.")
    arguments = read_arguments(args)
    block, checked = read_program(steps, arguments)
    if not checked:
        raise ArgumentError("A composition needs at least one step.")
    compiler = _common_compiler(checked)
    lives = {x: life for x, life in lifetimes(checked, arguments).items() if x not in arguments}
    if offsets and not all(isinstance(entry, int | Require) for entry in block):
        raise ArgumentError("offsets is for steps that run in turn, with no branch, loop or read.")
    reserved = operators.as_index(scratch, "scratch")
    linker = Linker(str(name), arguments, block, read_offsets(offsets, lives), reserved, compiler)
    program = replace(linker.link(checked), variants=CompositionVariants(linker, checked))
    composition = compiler.kernel(program, list(arguments))
    assert isinstance(composition, Composition)
    return composition


def _common_compiler(steps: Sequence[Step]) -> backend.Compiler:
    compilers = [backend.compiler_of(step.program) for step in steps]
    titles = [compiler.title for compiler in compilers]
    targets = [x.describe(step.program) for x, step in zip(compilers, steps, strict=True)]
    for built in titles, targets:
        if other := next((n for n in range(len(steps)) if built[n] != built[0]), 0):
            first, second = (0, other) if built is titles else (other, 0)
            raise ArgumentError(
                f"{steps[first].label} is built for {built[first]}, but step {second} for "
                f"{built[second]}. Build all steps for one target."
            )
    return compilers[0]
