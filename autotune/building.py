"""From tensors straight to a kernel, by the best schedule that is known without measuring."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from te.autotune import serialization, structure
from te.autotune.measuring import hardware
from te.autotune.records import Log
from te.autotune.standings import Standings
from te.autotune.tasks import Outputs
from te.codegen import backend, driver
from te.codegen.variants import FunctionVariants
from te.ir import stmt as ir
from te.runtime.kernel import Kernel
from te.schedule import Schedule, create_schedule
from te.schedule.auto import auto_schedule
from te.schedule.lowering import lower_for_build
from te.schedule.lowering.arguments import make_interface
from te.target import Target
from te.tensor import ConstantOp, Tensor


def auto_build(
    outputs: Outputs,
    args: Sequence[Any] | None = None,
    target: str | Target | None = None,
    *,
    name: str = "default_function",
    log: str | os.PathLike[str] | None = None,
) -> Kernel:
    """Builds the automatic schedule, or the best one in the tuning records of `log`.

    For a CPU it is cached by the computation, whatever the values of its constants. So from the
    second time on, in any process, it only packs the weights.
    """
    if isinstance(args, str | Target) and target is None:
        args, target = None, args
    chosen = Target((Target.current() or "llvm") if target is None else target)
    plain = create_schedule(outputs)
    args = make_interface(plain, args, None, False).args
    tuned = _tuned_steps(plain, chosen, log)

    def schedule() -> Schedule:
        if tuned is not None:
            return serialization.replay(plain.outputs, tuned)
        # An argument that is computed on the way must not be inlined.
        computed = [x.op for x in args if isinstance(x, Tensor) and x.op.input_tensors]
        return auto_schedule([*plain.outputs, *computed], chosen)

    compiler = backend.named(chosen._kind)
    if not isinstance(compiler, backend.Compiler) or not compiler.has_recipes:
        return driver.build(schedule(), args, chosen, name=name)
    from te.codegen.llvm.backend import refuse_threads
    from te.codegen.recipes import Recipe

    processor, pinned = chosen._processor, hardware.pinned(chosen)
    machine = [pinned, processor.cpu, processor.flags, processor.cache_bytes]
    machine += [compiler.constant_folder._processor.flags]  # which packs the weights
    key = structure.digest([structure.exact_key(plain.outputs, args), str(name), machine, tuned])
    weights = [stage.op.value for stage in plain.stages if isinstance(stage.op, ConstantOp)]

    def lowered() -> ir.Function:
        return lower_for_build(schedule(), args, str(name), None)

    with driver.collector_paused():
        if (recipe := Recipe.load(key, processor)) is None:
            function = lowered()
            refuse_threads(function.body, chosen)
            recipe = Recipe.of(function, weights, processor)
            recipe.store(key)
        program = recipe.program(weights)

    def lowered_again() -> tuple[ir.Function, list[Any]]:
        # The number of threads may have changed, and with it the packing of the weights.
        function = lowered()
        return function, driver.constants_of(function, compiler.constant_folder)

    variants = FunctionVariants(lowered_again, compiler.compiler(chosen))
    return compiler.kernel(replace(program, variants=variants), args)


def _tuned_steps(plain: Schedule, target: Target, log: Any) -> list[Any] | None:
    if log is None:
        return None
    key = structure.structure_key(plain.outputs, {})
    best = Standings(_read(log, _stamp(log)), key, "", hardware.record_key(target)).best()
    return None if best is None else best.steps


def _stamp(path: Any) -> object:
    try:
        status = os.stat(os.path.expanduser(path))
    except (OSError, TypeError):
        return object()  # `Log` says what is wrong
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=1)
def _read(path: Any, stamp: object) -> Log:
    """A model builds many kernels by one log."""
    return Log(path)
