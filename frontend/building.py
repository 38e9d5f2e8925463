"""From tensors straight to a kernel, by the best schedule that is known without measuring."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from te.autotune import serialization, structure
from te.autotune.lookup import best_steps
from te.autotune.measuring import hardware
from te.autotune.tasks import Outputs
from te.codegen import backend, driver
from te.codegen.versions import join_versions
from te.ir.expr import TRUE, Expr
from te.ir.stmt import Function
from te.runtime.kernel import Kernel
from te.schedule import Schedule, create_schedule
from te.schedule.auto.versions import versions
from te.schedule.lowering import lower_for_build
from te.schedule.lowering.arguments import make_interface
from te.targets.target import Target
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
    tuned = None if log is None else best_steps(plain, chosen, log)

    def schedules() -> Iterable[tuple[Expr, Schedule]]:
        if tuned is not None:
            return [(TRUE, serialization.replay(plain.outputs, tuned))]
        # An argument that is computed on the way must not be inlined.
        computed = [x.op for x in args if isinstance(x, Tensor) and x.op.input_tensors]
        return versions([*plain.outputs, *computed], chosen)

    def lowered() -> Function:
        return join_versions(
            [(when, lower_for_build(s, args, str(name), None)) for when, s in schedules()]
        )

    def key() -> str:
        computation = structure.exact_key(plain.outputs, args)
        return structure.digest([computation, str(name), hardware.pinned(chosen), tuned])

    weights = [stage.op.value for stage in plain.stages if isinstance(stage.op, ConstantOp)]
    with driver.collector_paused():
        cached = backend.named(chosen.backend.name).build_cached(
            key, lowered, weights, args, chosen
        )
        return driver.build(lowered(), target=chosen) if cached is None else cached
