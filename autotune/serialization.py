"""A schedule as JSON: the public primitives that made it.

Records hold this beside the decisions, so they give the very same schedule after the automatic
scheduler has changed. A step is `[receiver, method, arguments, keywords, results]`.
"""

from collections.abc import Sequence
from typing import Any

from te.dtypes import INDEX
from te.ir import make, walk
from te.ir.expr import Const, Expr, Var, const
from te.schedule import Schedule, create_schedule
from te.schedule.layout import Layout
from te.schedule.trace import Reference, Source
from te.tensor import Operation
from te.tensor_cores import TileIntrin, mma_intrinsics, wmma_intrinsics
from te.threads import thread_axis

_OF_SCHEDULE = frozenset(
    ["cache_read", "recompute", "compute_gathered", "cache_write", "rfactor", "rolling_update"]
)
_OF_STAGE = frozenset(
    """split tile skew fuse reorder vectorize unroll parallel bind set_store_predicate env_threads
    pragma prefetch tensorize compute_at compute_inline compute_root rolling_buffer double_buffer
    compute_with
    pipeline swizzle set_scope storage_align transform_layout""".split()  # noqa: SIM905
)
_AXES = frozenset(["op.axis", "op.reduce_axis", "op.scan_axis"])
_INTRINSICS = frozenset(["load_a", "load_b", "mma", "store"])


def steps_of(schedule: Schedule) -> list[Any]:
    trace = schedule.trace

    def expression(root: Expr) -> Any:
        done: dict[int, Any] = {}
        for expr in walk.postorder([root]):
            if isinstance(expr, Var):
                done[expr.serial] = {"axis": trace.numbers[expr]}
            elif isinstance(expr, Const):
                done[expr.serial] = expr.value if expr.type == INDEX else [repr(expr.value)]
            else:
                done[expr.serial] = [expr.op, *(done[arg.serial] for arg in expr.args)]
        return done[root.serial]

    def plain(value: Any) -> Any:
        if isinstance(value, Reference):
            return "te" if value.kind == "module" else {value.kind: value.number}
        if not isinstance(value, Source):
            return list(map(plain, value)) if isinstance(value, list | tuple) else value
        if isinstance(value.meaning, Layout):
            indices = [trace.numbers[axis] for axis in value.meaning.logical]
            return {"map": indices, "to": list(map(expression, value.meaning.forward))}
        if isinstance(value.meaning, Expr):
            return {"expression": expression(value.meaning)}
        family = "mma" if isinstance(value.meaning, TileIntrin) else "wmma"
        return {family: plain(value.meaning.options), "step": value.meaning.name}

    steps = [
        [None, "stages", [position, tensor.value_index], {}, {"tensor": trace.numbers[tensor]}]
        for position, stage in enumerate(trace.first_stages)
        for tensor in stage.origin_op.output_tensors
        if tensor in trace.numbers
    ]
    for receiver, method, arguments, keywords, results in trace.steps:
        named = {name: plain(value) for name, value in keywords.items()}
        steps.append([plain(receiver), method, plain(arguments), named, plain(results)])
    return steps


def replay(outputs: Sequence[Operation], steps: Sequence[Any]) -> Schedule:
    """Raises `ValueError`, or a `ScheduleError`, if the steps are not for this computation."""
    player = _Player(create_schedule(outputs))
    try:
        for step in steps:
            player.play(*step)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a step is malformed ({error!r})") from None
    return player.schedule


class _Player:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.first_stages = schedule, schedule.stages
        self.known: dict[int, Any] = {}

    def play(self, receiver: Any, method: str, arguments: Any, keywords: Any, results: Any) -> None:
        given = self.value(arguments) or []
        named = {name: self.value(value) for name, value in keywords.items()}
        found: Any
        if receiver is None and method == "stages":
            found = self.first_stages[given[0]].origin_op.output(given[1])
        elif receiver is None and method in _OF_SCHEDULE:
            found = getattr(self.schedule, method)(*given, **named)
        elif receiver == "te" and method == "thread_axis":
            found = thread_axis(*given, **named)
        elif method in _AXES:
            found = getattr(self.value(receiver).op, method.removeprefix("op."))
        elif method in _OF_STAGE:
            found = getattr(self.value(receiver), method)(*given, **named)
        else:
            raise ValueError(f"there is no primitive {method!r}")
        listed = isinstance(results, list)
        for name, value in zip(
            *((results, found) if listed else ([results], [found])), strict=True
        ):
            self.known |= dict.fromkeys((name or {}).values(), value)

    def value(self, item: Any) -> Any:
        if not isinstance(item, dict):
            return list(map(self.value, item)) if isinstance(item, list) else item
        if "map" in item:
            return lambda *indices: [
                _expression(each, dict(zip(item["map"], indices, strict=True)))
                for each in item["to"]
            ]
        if "expression" in item:
            return _expression(item["expression"], self.known)
        if item.get("step") in ("mma", "load") and "mma" in item:
            return getattr(mma_intrinsics(*item["mma"]), item["step"])
        if item.get("step") in _INTRINSICS:
            return getattr(wmma_intrinsics(*item["wmma"]), item["step"])
        ((kind, number),) = item.items()
        return self.schedule[self.known[number]] if kind == "stage" else self.known[number]


def _expression(item: Any, variables: dict[int, Any]) -> Expr:
    if isinstance(item, list):
        return make.apply(item[0], *(_expression(arg, variables) for arg in item[1:]))
    found: Expr = variables[item["axis"]] if isinstance(item, dict) else const(item)
    return found
