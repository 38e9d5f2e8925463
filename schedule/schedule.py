"""A schedule: one stage for each operation, and the primitives that add stages."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from te import dtypes
from te.displayed import ShownAsHtml
from te.errors import ScheduleError
from te.ir import stmt as ir
from te.ir import walk
from te.ir.dialect import Hook
from te.ir.expr import Expr, IterVar, Var
from te.schedule import rewrites
from te.schedule.calls import Call, checked_scope, describe_call
from te.schedule.gathers import compute_gathered
from te.schedule.loop_caches import cache_by_loops
from te.schedule.scans.rolling_update import Fold, rolling_update
from te.schedule.stage import Stage
from te.schedule.trace import Trace
from te.tensor import ComputeOp, ExternOp, Operation, ScanOp, Tensor, producers_first


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _expressions(op: Operation) -> Sequence[Expr]:
    shapes = [extent for tensor in op.output_tensors for extent in tensor.shape]
    if isinstance(op, ComputeOp):
        return [*shapes, *op.axis, *op.reduce_axis, *op.formula.operands]
    return [*shapes, *(ir.all_expressions(op.body) if isinstance(op, ExternOp) else ())]


def _after(*unpickled: object) -> Schedule:
    return object.__new__(Schedule)


class Schedule(ShownAsHtml):
    """How a computation runs. `s[tensor]` is the stage of a tensor. See `te.create_schedule`."""

    normalize, create_group = Hook(), Hook()

    def __init__(self, ops: Operation | Tensor | Sequence[Operation | Tensor]) -> None:
        outputs = [item.op if isinstance(item, Tensor) else item for item in _listed(ops)]
        if not outputs or not all(isinstance(op, Operation) for op in outputs):
            raise ScheduleError(f"create_schedule needs operations, such as C.op; got {ops!r}.")
        self._outputs = dict.fromkeys(outputs)
        reached = producers_first(outputs)
        # A state that no update reads is still a tensor of the scan.
        states = [s.op for op in reached if isinstance(op, ScanOp) for s in op.state_placeholder]
        self._stages = [
            Stage(self, op, op in self._outputs) for op in producers_first(reached + states)
        ]
        self.stage_by_op = {stage.op: stage for stage in self._stages}
        self.trace = Trace(self._stages)

    @property
    def outputs(self) -> list[Operation]:
        return list(self._outputs)

    @property
    def stages(self) -> list[Stage]:
        """The stages, each after those that it reads."""
        return list(self._stages)

    @property
    def stage_map(self) -> dict[Operation, Stage]:
        return {stage.origin_op: stage for stage in self._stages}

    def __repr__(self) -> str:
        names = [stage.name for stage in self._stages]
        if len(names) > 12:
            names[10:-1] = [f"... {len(names) - 11} more"]
        return f"Schedule({', '.join(names)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Schedule:
        """It shares the tensors and axes of the original, so the user's variables apply to it."""
        shared: list[object] = [*self.trace.steps]
        for stage in self._stages:
            shared += [stage.intrinsic, stage.layout, *stage.relations, *stage.calls.values()]
        made = memo[id(self)] = object.__new__(type(self))
        memo.update((id(thing), thing) for thing in shared)
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        # Each thing precedes what refers to it, so that pickle need not recurse along the graph.
        ordered: list[Any] = []
        for stage in self._stages:
            for op in dict.fromkeys([stage.origin_op, stage.op]):
                ordered += [*walk.postorder(_expressions(op)), op]
        # Sums are sorted by the age of their variables, and the code should stay the same.
        variables = sorted({x for x in ordered if isinstance(x, Var)}, key=lambda var: var.serial)
        return _after, (variables, ordered), vars(self)

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        return self._stage_of(key, Call(f"s[{getattr(key, 'name', key)}]", ""))

    def _stage_of(self, key: Any, call: Call) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if isinstance(op, Stage):
            call.refuse(f"expected a tensor or an operation, got the stage s[{op.name}].")
        if not isinstance(op, Operation):
            call.refuse(f"expected a tensor or an operation, got {key!r}.")
        if op not in self.stage_by_op:
            names = ", ".join(output.name for output in self._outputs)
            call.refuse(f"that {op.name} is not a part of this schedule, which computes {names}.")
        return self.stage_by_op[op]

    def _original(self, tensor: Tensor) -> Tensor:
        """The tensor by which formulas refer to this one, whatever rewrites its stage has had."""
        return self.stage_by_op[tensor.op].origin_op.output(tensor.value_index)

    def _add(self, op: Operation, position: int, scope: str) -> Stage:
        stage = self.stage_by_op[op] = Stage(self, op)
        stage.scope = scope
        self._stages.insert(position, stage)
        return stage

    def cache_read(
        self,
        tensor: Tensor,
        scope: str,
        readers: Any,
        loops: Sequence[IterVar] | None = None,
        *,
        dtype: Any = None,
    ) -> Tensor:
        """Adds a stage that copies `tensor`, and makes `readers` read the copy.

        With `compute_at` and `transform_layout`, this packs a tile of an operand. With `loops`
        of one reader, the copy has a dimension for each, and holds what is read there: for fused
        loops of a convolution, that is the matrix of its windows. With `dtype`, the copy holds
        the same values in another type.
        """
        call = describe_call("s", "cache_read", tensor, scope, readers)
        if not isinstance(tensor, Tensor):
            call.refuse("the first argument must be a tensor.")
        self._stage_of(tensor, call)
        stages = list(dict.fromkeys(self._stage_of(reader, call) for reader in _listed(readers)))
        original = self._original(tensor)
        arguments: list[Any] = [original, scope, [stage.origin_op.output(0) for stage in stages]]
        named = {} if dtype is None else {"dtype": dtypes.normalize(dtype)}
        if loops is None:
            stored = named.get("dtype", original.dtype)
            copy = rewrites.cache_read(
                self, original, checked_scope(scope, call), stages, call, stored
            )
        elif len(stages) != 1 or named:
            call.refuse("loops are those of one reader, and do not go with dtype.")
        else:
            arguments.append(listed := _listed(loops))
            copy = cache_by_loops(
                self, original, checked_scope(scope, call), stages[0], listed, call
            )
            self.trace.introduce(stages[0], listed)
        self.trace.record(None, "cache_read", arguments, copy, **named)
        return copy

    def recompute(self, tensor: Tensor, readers: Any) -> Any:
        """Adds a second stage with the formula of `tensor`, and makes `readers` read that.

        Each of the two can then be attached to its own readers, so that neither is stored whole.
        If the operation has several tensors, the result is a list.
        """
        call = describe_call("s", "recompute", tensor, readers)
        stage = self._stage_of(tensor, call)
        stages = list(dict.fromkeys(self._stage_of(reader, call) for reader in _listed(readers)))
        op = rewrites.recompute(self, stage, stages, call)
        result = list(op.output_tensors) if op.num_outputs > 1 else op.output(0)
        named = [reader.origin_op.output(0) for reader in stages]
        self.trace.record(None, "recompute", [stage.origin_op.output(0), named], result)
        return result

    def compute_gathered(self, tensor: Tensor, reader: Tensor) -> Any:
        """Adds a stage with just the rows of `tensor` that `reader` picks by a loaded index.

        If nothing else reads `tensor`, it leaves the schedule. With several tensors, the result
        is a list.
        """
        call = describe_call("s", "compute_gathered", tensor, reader)
        stages = self._stage_of(tensor, call), self._stage_of(reader, call)
        op = compute_gathered(*stages, call)
        result = list(op.output_tensors) if op.num_outputs > 1 else op.output(0)
        self.trace.record(None, "compute_gathered", [x.origin_op.output(0) for x in stages], result)
        return result

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """Moves the computation of `tensor` to a new stage, which the old one copies out.

        The new stage has an axis for each spatial loop that the old one has now, and takes over
        the reduction axes. The old one gets its plain loops back, and keeps any arithmetic
        around a reduction. With several tensors, the result is a list.
        """
        call = describe_call("s", "cache_write", tensor, scope)
        stages = {self._stage_of(item, call) for item in _listed(tensor)}
        if len(stages) != 1:
            call.refuse("the tensors must be the outputs of one operation.")
        (stage,) = stages
        op = rewrites.cache_write(self, stage, checked_scope(scope, call), call)
        first = stage.origin_op.output(0)
        listed = isinstance(tensor, list | tuple)
        result = list(op.output_tensors) if listed or op.num_outputs > 1 else op.output(0)
        self.trace.record(None, "cache_write", [[first] if listed else first, scope], result)
        return result

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """Adds a stage of partial results, one for each iteration of the reduction loop `axis`.

        That loop becomes dimension `factor_axis` of the new stage, where it can be vectorized or
        parallel. The old stage gets new axes, and reduces the partial results.
        """
        call = describe_call("s", "rfactor", tensor, axis)
        stage = self._stage_of(tensor, call)
        stage._position(axis, call)
        before = stage.op
        op = rewrites.rfactor(self, stage, axis, factor_axis, call)
        result = list(op.output_tensors) if op.num_outputs > 1 else op.output(0)
        self.trace.introduce(stage, [axis], before)
        arguments = [stage.origin_op.output(0), axis]
        self.trace.record(None, "rfactor", arguments, result, factor_axis=int(factor_axis))
        return result

    def rolling_update(
        self, tensors: Tensor | Sequence[Tensor], earlier: Tensor, axis: IterVar
    ) -> Fold:
        """Fuses reductions into the loop `axis` of an `earlier` one, on which they depend.

        Their partial results are repaired as that one changes, by a factor that is derived from the
        definitions. Reductions on the way are fused too. The loop becomes a scan, `fold.scan`, and
        `fold.step(T)` reduces one block for `T`. If `earlier` came from `rfactor`, each part has
        states of its own. With no `tensors`, the scan has `earlier` alone.
        """
        call = describe_call("s", "rolling_update", tensors, earlier, axis)
        later = [self._stage_of(tensor, call) for tensor in _listed(tensors)]
        stage = self._stage_of(earlier, call)
        stage._position(axis, call)
        named, before = [x.origin_op.output(0) for x in later], stage.op
        fold = rolling_update(self, later, stage, axis, call)
        self.trace.introduce(stage, [axis], before)
        self.trace.record(None, "rolling_update", [named, stage.origin_op.output(0), axis], fold)
        return fold

    def as_python(self) -> str:
        """Source that rebuilds this schedule as `s`.

        It needs `te`, the output tensors, and any symbolic factors and tensor intrinsics of
        your own, each in a variable of its own name.
        """
        return self.trace.as_python([op.output(0) for op in self._outputs])


def create_schedule(ops: Operation | Tensor | Sequence[Operation | Tensor]) -> Schedule:
    """The plain schedule of these outputs: each stage on its own, with loops in declared order."""
    return Schedule(ops)
