"""A stage, and the primitives that arrange its loops and storage.

A primitive checks all that it can before it changes anything, so a refusal leaves the schedule
as it was. What involves several stages is checked by lowering, which cites the recorded line.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from te import operators
from te.dtypes import INDEX
from te.external import TensorIntrin
from te.ir.dialect import Hook
from te.ir.expr import TRUE, Const, Expr, IterVar, Var, const
from te.ir.stmt import LoopKind
from te.reduction import Reduction
from te.schedule import binding, reassociation
from te.schedule.calls import (
    Call,
    as_int,
    axis_names,
    checked_scope,
    describe_call,
    llvm_text,
    plain,
)
from te.schedule.layout import Layout, make_layout
from te.schedule.relations import (
    Fuse,
    Relation,
    Singleton,
    Skew,
    Split,
    inputs_and_outputs,
    mixes_kinds,
)
from te.schedule.scans.dependences import Order
from te.tensor import ComputeOp, ExternOp, Operation, ScanOp, Tensor
from te.tensor_cores import TileIntrin

_MOST_SLOTS = 16


class Factoring(NamedTuple):
    """Which term of the user's reduction a stage of partial results takes, by its own axes."""

    position: int  # of the axis of the parts
    point: Mapping[Var, Expr]  # the user's reduction axes
    exists: Expr
    rest: Operation  # what reduces the parts


class Stage:
    """The schedule of one operation. Get it with `s[tensor]`."""

    same_as = Hook()

    def __init__(self, schedule: Any, op: Operation, is_output: bool = False) -> None:
        self.origin_op = op
        # What its elements are. `recompute` and `rolling_update` give a stage another.
        self.definition = op
        self.is_repeat = False  # if `recompute` added this stage
        self.factoring: Factoring | None = None  # if `rfactor` added this stage
        self.is_output = is_output
        self.scope = "global"
        self._schedule = schedule  # the `Schedule` that holds it
        # The user's operation of which this stage computes or copies a part, and the element
        # of it in terms of this stage's axes. None means the same element.
        self.source_op = op
        self._source_slot: int | None = None  # which output, if it copies just one
        self._coordinates: tuple[Expr, ...] | None = None
        # What else an element must meet to exist: the range of an axis that `rfactor` added.
        self._guards: tuple[Expr, ...] = ()
        self._is_padded = False  # then it has zeros where there is no such element
        self._loop_reader: tuple[Operation, Call] | None = None  # of a `cache_read` with loops
        self.attachment: tuple[Stage, IterVar] | None = None
        self.partner: Stage | None = None  # whose outermost loop this shares
        self.is_inlined = False
        self._rolling = False
        self.slots = 1  # of its pipeline
        self.active: Expr = TRUE  # of a scan: where this fails, a step changes no state
        self.layout: Layout | None = None
        self._alignments: dict[int, tuple[int, int]] = {}
        self.calls: dict[object, Call] = {}
        self._restart(op)

    def _restart(self, op: Operation) -> None:
        """Takes on a new operation, with its plain loops."""
        self.op = op
        self.relations: list[Relation] = []
        self._leaves = self._roots
        self.loop_kinds: dict[IterVar, LoopKind] = {}
        self.pragmas: dict[IterVar, dict[str, Any]] = {}
        self._prefetches: list[tuple[Tensor, IterVar, int, Call]] = []
        self.intrinsic: tuple[IterVar, TensorIntrin] | None = None
        self.tile_intrinsic: tuple[IterVar, TileIntrin] | None = None
        self._predicate: Expr | None = None

    @property
    def name(self) -> str:
        return self.origin_op.name

    def __repr__(self) -> str:
        return f"Stage({self.name}, loops=[{', '.join(axis.name for axis in self._leaves)}])"

    @property
    def leaf_iter_vars(self) -> list[IterVar]:
        """The loops, outermost first."""
        return list(self._leaves)

    @property
    def all_iter_vars(self) -> list[IterVar]:
        """The axes, and every loop that was made from them."""
        return self._roots + [a for r in self.relations for a in inputs_and_outputs(r)[1]]

    @property
    def storage_axes(self) -> list[IterVar]:
        if self.layout is not None:
            return list(self.layout.axes)
        return self.op.axis if isinstance(self.op, ComputeOp | ScanOp) else []

    @property
    def _roots(self) -> list[IterVar]:
        if isinstance(self.op, ScanOp):
            return [self.op.scan_axis, *self.op.axis]
        if self.reduction is None:
            return self.storage_axes
        # Inside the loops over the terms, a loop that they pick from takes just one iteration.
        picked = set(self.reduction.scattered)
        axes = [*self.storage_axes, *self.reduction.axes]
        return sorted(axes, key=picked.__contains__)

    @property
    def reduction(self) -> Reduction | None:
        return self.op.formula.reduction if isinstance(self.op, ComputeOp) else None

    @property
    def order(self) -> Order:
        """Of a scan."""
        assert isinstance(self.op, ScanOp)
        return Order(self.op, self.relations, self._leaves, self.loop_kinds)

    def _require_legal(self, call: Call, **changes: Any) -> None:
        """Refuses a change to the loops of a scan that breaks a dependence."""
        if isinstance(self.op, ScanOp) and (reason := self.order._replace(**changes).objection()):
            call.refuse(reason)

    def _call(self, method: str, *arguments: Any) -> Call:
        return describe_call(self.name, method, *arguments)

    def _record(
        self, method: str, arguments: Sequence[Any], results: Any = None, **more: Any
    ) -> None:
        trace = self._schedule.trace
        flat = [x for item in arguments for x in (item if isinstance(item, list) else [item])]
        used = {var: None for x in flat if isinstance(x, Expr) for var in x.variables}
        axes = sorted((var for var in used if isinstance(var, IterVar)), key=lambda x: x.serial)
        trace.introduce(self, axes)
        trace.record(self, method, arguments, results, **more)

    def _position(self, axis: Any, call: Call) -> int:
        """The place of `axis` among the loops."""
        for position, leaf in enumerate(self._leaves):
            if leaf is axis:
                return position
        loops = f"The loops of {self.name} are: {axis_names(self._leaves)}."
        if isinstance(axis, list | tuple):
            call.refuse(f"expected an axis, got a list. Pick one, or unpack it with *. {loops}")
        if not isinstance(axis, IterVar):
            call.refuse(f"expected an axis, got {axis!r}. {loops}")
        if self.layout and axis in set(getattr(self.op, "axis", ())):
            call.refuse(
                f"{self.name} has a new layout, so use the axes that transform_layout returned. "
                + loops
            )
        for inputs, outputs in map(inputs_and_outputs, self.relations):
            if axis in set(inputs):
                call.refuse(f"{axis.name} has been replaced by {axis_names(outputs)}. {loops}")
        for stage in self._schedule._stages:
            if axis in set(stage._leaves):
                call.refuse(f"that {axis.name} is a loop of {stage.name}. {loops}")
        call.refuse(
            f"that {axis.name} is not a loop of {self.name}. If the stage was rewritten, take its "
            f"axes from s[{self.name}].op or s[{self.name}].leaf_iter_vars. {loops}"
        )

    def position_of(self, axis: IterVar, outermost: bool = False) -> int | None:
        """The loop that now stands for `axis`: the inner piece of a split, or else the outer."""
        for inputs, outputs in map(inputs_and_outputs, self.relations):
            if axis in set(inputs):
                axis = outputs[0 if outermost else -1]
        return next((n for n, leaf in enumerate(self._leaves) if leaf is axis), None)

    def _require_compute(self, call: Call) -> ComputeOp:
        if not isinstance(self.op, ComputeOp):
            kind = type(self.op).__name__.removesuffix("Op").lower()
            call.refuse(
                f"{self.name} is not a compute, but of kind {kind}. To schedule a copy of it, "
                "make one with s.cache_read."
            )
        return self.op

    def _require_inner(self, call: Call, advice: str) -> None:
        if self.is_output:
            call.refuse(f"{self.name} is an output, so all of it is stored as declared. {advice}")

    def _amount(self, value: Any, what: str, call: Call) -> Expr:
        if isinstance(value, Expr) and not isinstance(value, Const):
            axes = any(isinstance(var, IterVar) for var in value.variables)
            if value.type != INDEX or value.reads_memory or axes:
                call.refuse(f"{what} must be an integer or an expression of sizes, got {value}.")
            return value
        return const(as_int(value, what, 1, call))

    def _split(self, parent: IterVar, amount: Expr, by_factor: bool) -> tuple[IterVar, IterVar]:
        outer = IterVar(f"{parent.name}.outer", None, parent.iter_type)
        inner = IterVar(f"{parent.name}.inner", None, parent.iter_type)
        position = next(n for n, leaf in enumerate(self._leaves) if leaf is parent)
        self._leaves[position : position + 1] = outer, inner
        self.relations.append(Split(parent, outer, inner, amount, by_factor))
        kind = self.loop_kinds.pop(parent, None)
        if kind is LoopKind.UNROLLED and isinstance(amount, Const):
            self.loop_kinds[inner if by_factor else outer] = kind
        elif kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED):
            self.loop_kinds[outer if kind is LoopKind.PARALLEL else inner] = kind
        if parent in self.calls:
            self.calls[outer] = self.calls[inner] = self.calls[parent]
        self.pragmas[outer] = self.pragmas.pop(parent, {})
        return outer, inner

    def split(
        self,
        parent: IterVar,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
    ) -> tuple[IterVar, IterVar]:
        """Splits a loop in two: the inner has `factor` iterations, or the outer `nparts`.

            for i in range(10):    ->    for i_outer in range(3):
                                             for i_inner in range(min(4, 10 - i_outer * 4)):

        Any amount works on any extent. With `disable_predication`, lowering refuses the split
        unless it can prove that there is no partial tile.
        """
        call = self._call("split", parent, nparts if factor is None else factor)
        self._position(parent, call)
        binding.require_unbound(self, parent, call)
        if (factor is None) == (nparts is None):
            call.refuse("give either factor or nparts.")
        if not isinstance(plain(disable_predication), int | None):
            call.refuse(f"disable_predication must be True or False, got {disable_predication!r}.")
        keyword = "nparts" if factor is None else "factor"
        amount = self._amount(nparts if factor is None else factor, keyword, call)
        results = self._split(parent, amount, factor is not None)
        keywords: dict[str, Any] = {keyword: amount}
        if disable_predication:
            self.calls[self.relations[-1]] = call
            keywords["disable_predication"] = True
        self._record("split", [parent], results, **keywords)
        return results

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Splits two loops into x.outer, y.outer, x.inner and y.inner, in that order."""
        call = self._call("tile", x_parent, y_parent, x_factor, y_factor)
        self._slots([x_parent, y_parent], call)
        for parent in x_parent, y_parent:
            binding.require_unbound(self, parent, call)
        amounts = self._amount(x_factor, "x_factor", call), self._amount(y_factor, "y_factor", call)
        # The pieces take the places of their parents, so the new order is known in advance.
        order = [a for leaf in self._leaves for a in [leaf] * (1 + (leaf in {x_parent, y_parent}))]
        pieces = iter([x_parent, y_parent] * 2)
        order = [next(pieces) if a in {x_parent, y_parent} else a for a in order]
        if isinstance(self.op, ScanOp):
            self._tiled_copy(x_parent, y_parent, amounts, call)._require_legal(call)
        else:
            self._check_order(order, call)
        x_outer, x_inner = self._split(x_parent, amounts[0], True)
        y_outer, y_inner = self._split(y_parent, amounts[1], True)
        results = x_outer, y_outer, x_inner, y_inner
        self._leaves = self._permuted(results, call)
        self._record("tile", [x_parent, y_parent, *amounts], results)
        return results

    def _tiled_copy(self, x: IterVar, y: IterVar, amounts: Sequence[Expr], call: Call) -> Stage:
        trial = copy.copy(self)
        for name in "relations", "_leaves", "loop_kinds", "pragmas", "calls":
            setattr(trial, name, copy.copy(getattr(self, name)))
        pieces = [trial._split(axis, n, True) for axis, n in zip((x, y), amounts, strict=True)]
        trial._leaves = trial._permuted([pair[n] for n in (0, 1) for pair in pieces], call)
        return trial

    def skew(self, axis: IterVar, along: IterVar, factor: Any = 1) -> IterVar:
        """Shifts a loop of a scan by `factor` for each iteration of another, and returns it.

            for t in range(4):        ->    for t in range(4):
                for x in range(8):              for x_skewed in range(t, t + 8):

        Skewed along time, the axes of a stencil can be tiled together with time. A loop over tiles
        that is skewed along the others counts wavefronts, whose tiles can run in parallel.
        """
        call = self._call("skew", axis, along, factor)
        position, _ = self._slots([axis, along], call)
        if not isinstance(self.op, ScanOp):
            call.refuse(f"{self.name} is not a scan, so no dependence holds its loops in order.")
        if axis in self.loop_kinds:
            call.refuse(f"{axis.name} is {self.loop_kinds[axis].value} already. Skew it first.")
        skewed = IterVar(f"{axis.name}.skewed", None, axis.iter_type)
        relation = Skew(axis, along, as_int(factor, "the factor", 1, call), skewed)
        leaves = [*self._leaves[:position], skewed, *self._leaves[position + 1 :]]
        self._require_legal(call, relations=[*self.relations, relation], leaves=leaves)
        self.relations.append(relation)
        self._leaves = leaves
        self.pragmas[skewed] = self.pragmas.pop(axis, {})
        self._record("skew", [axis, along, relation.factor], skewed)
        return skewed

    def fuse(self, *args: IterVar) -> IterVar:
        """Joins adjacent loops into one. With no loops, adds an outermost loop of one iteration.

        for i in range(3):        ->    for f in range(12):
            for j in range(4):              i, j = f // 4, f % 4
        """
        call = self._call("fuse", *args)
        slots = self._slots(args, call)
        for axis in args if len(args) > 1 else ():
            binding.require_unbound(self, axis, call)
        if not args:
            self._require_compute(call)
            self.relations.append(Singleton(IterVar("singleton", None, IterVar.DataPar)))
            self._leaves.insert(0, inputs_and_outputs(self.relations[-1])[1][0])
            slots = [0]
        first, last = min(slots), max(slots)
        if last - first != len(slots) - 1:
            call.refuse(
                f"the loops are not adjacent in {axis_names(self._leaves)}. Reorder them first."
            )
        fused = self._leaves[first]
        for inner in self._leaves[first + 1 : last + 1]:
            outer, kind = fused, max(fused.iter_type, inner.iter_type)
            fused = IterVar(f"{outer.name}.{inner.name}.fused", None, kind)
            self.relations.append(Fuse(outer, inner, fused))
            kinds = self.loop_kinds.pop(outer, None), self.loop_kinds.pop(inner, None)
            is_free = kinds[1] is LoopKind.PARALLEL or not isinstance(self.op, ScanOp)
            if kinds[0] is LoopKind.PARALLEL and is_free and not fused.reduces:
                self.loop_kinds[fused] = LoopKind.PARALLEL
            self.pragmas[fused] = self.pragmas.pop(outer, {}) | self.pragmas.pop(inner, {})
        self._leaves[first : last + 1] = [fused]
        self._record("fuse", args, fused)
        return fused

    def _slots(self, axes: Sequence[IterVar], call: Call) -> list[int]:
        slots = [self._position(axis, call) for axis in axes]
        for count, slot in enumerate(slots):
            if slot in slots[:count]:
                call.refuse(f"{axes[count].name} is listed twice.")
        return slots

    def _permuted(self, axes: Sequence[IterVar], call: Call) -> list[IterVar]:
        leaves = list(self._leaves)
        for slot, axis in zip(sorted(self._slots(axes, call)), axes, strict=True):
            leaves[slot] = axis
        return leaves

    def _check_order(self, leaves: Sequence[IterVar], call: Call) -> None:
        """Refuses a new order of the loops that would change the result."""
        self._require_legal(call, leaves=leaves)
        old = {axis: position for position, axis in enumerate(self._leaves)}
        places = [old[axis] for axis in leaves if axis.iter_type != IterVar.DataPar]
        is_moved = self.reduction is not None and places != sorted(places)
        if is_moved and (reason := reassociation.objection(self, False, True)):
            call.refuse(f"this changes the order of the terms, and {reason}.")

    def reorder(self, *args: IterVar) -> None:
        """Puts these loops in this order, in the places that they hold. Others stay."""
        call = self._call("reorder", *args)
        leaves = self._permuted(args, call)
        self._check_order(leaves, call)
        self._leaves = leaves
        self._record("reorder", args)

    def _annotate(self, method: str, axis: IterVar, kind: LoopKind) -> None:
        call = self._call(method, axis)
        self._position(axis, call)
        binding.require_unbound(self, axis, call)
        if kind is not LoopKind.UNROLLED and axis.reduces:
            verb = "parallelize" if kind is LoopKind.PARALLEL else "vectorize"
            others = " or ".join(leaf.name for leaf in self._leaves if not leaf.reduces)
            remedy = f"Use s.rfactor({self.name}, {axis.name}) and {verb} the new stage"
            if mixes_kinds(self.relations):  # which rfactor refuses
                remedy = "Fuse only loops of one kind, and use s.rfactor on a reduction loop"
            call.refuse(
                f"{axis.name} is a reduction axis, so iterations would race on {self.name}.\n"
                + remedy
                + (f", or {verb} {others}." if others else ".")
            )
        self._require_legal(call, kinds={**self.loop_kinds, axis: kind})
        self.loop_kinds[axis] = kind
        self.calls[axis] = call
        self._record(method, [axis])

    def vectorize(self, var: IterVar) -> None:
        """Runs the iterations of a loop as the lanes of vectors. Partial vectors are masked."""
        self._annotate("vectorize", var, LoopKind.VECTORIZED)

    def unroll(self, var: IterVar) -> None:
        """Repeats the body of a loop of constant extent, once for each iteration."""
        self._annotate("unroll", var, LoopKind.UNROLLED)

    def parallel(self, var: IterVar) -> None:
        """Shares the iterations of a loop among threads."""
        self._annotate("parallel", var, LoopKind.PARALLEL)

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Gives each iteration of a loop to one GPU block, thread or virtual thread.

            for i in range(64):    ->    i = threadIdx.x

        The threads that a reduction loop is bound to combine their results.
        """
        call = self._call("bind", ivar, thread_ivar)
        self._position(ivar, call)
        kind = binding.checked_thread(thread_ivar, call)
        self._require_legal(call, kinds={**self.loop_kinds, ivar: kind})
        binding.check_binding(self, ivar, kind, call)
        self.loop_kinds[ivar] = kind
        self.calls[ivar] = call
        self._record("bind", [ivar, thread_ivar])

    def set_store_predicate(self, predicate: Any) -> None:
        """Says which of the threads that hold a result stores it, such as `tx.var.equal(0)`.

        One thread stores it in any case. Lowering refuses a condition that would leave none.
        """
        call = self._call("set_store_predicate", predicate)
        self._require_compute(call)
        condition = operators.as_condition(predicate, f"The store predicate of {self.name}")
        if condition.reads_memory:
            call.refuse("the condition reads a tensor. For a conditional value, use if_then_else.")
        self._predicate = condition
        self.calls["predicate"] = call
        self._record("set_store_predicate", [condition])

    def env_threads(self, threads: IterVar | Sequence[IterVar]) -> None:
        """Makes thread axes the outermost loops of a scan, as places for `compute_at`."""
        axes: list[Any] = list(threads) if isinstance(threads, list | tuple) else [threads]
        call = self._call("env_threads", axes)
        if not isinstance(self.op, ScanOp):
            call.refuse(f"{self.name} is not a scan. Use bind on its loops.")
        for count, axis in enumerate(axes):
            binding.checked_thread(axis, call)
            if axis in {*self._leaves, *axes[:count]}:
                call.refuse(f"{axis.name} is listed twice.")
        self.relations += map(Singleton, axes)
        self._leaves = axes + self._leaves
        self._record("env_threads", [axes])

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Marks a loop. A key that te does not know is kept, and has no effect.

        `auto_unroll_max_step` unrolls the loops at or inside it that make at most that many
        copies of their body. `import_llvm` links LLVM IR, given as text or as a `.ll` file.
        `import_c` adds text to the CUDA source. `unroll` and `vectorize` are the methods of those
        names.
        """
        call = self._call("pragma", var, pragma_type)
        self._position(var, call)
        pragma_type, value = plain(pragma_type), plain(pragma_value)
        if not isinstance(pragma_type, str):
            call.refuse('the key must be a string, such as "auto_unroll_max_step".')
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
            return
        if pragma_type == "auto_unroll_max_step":
            value = as_int(value, "the number of steps", 0, call)
        elif pragma_type == "import_llvm":
            value = llvm_text(value, call)
        if not isinstance(value, str | int | float | None):
            call.refuse(f"the value must be a number or a string, got {value!r}.")
        self.pragmas.setdefault(var, {})[pragma_type] = value
        self._record("pragma", [var, pragma_type, value])

    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """At each iteration of a loop, prefetches what the one `offset` later uses of `tensor`."""
        call = self._call("prefetch", tensor, var, offset)
        self._position(var, call)
        self._schedule._stage_of(tensor, call)
        distance = as_int(offset, "the offset", 0, call)
        tensor = tensor if isinstance(tensor, Tensor) else tensor.output(0)
        self._prefetches.append((tensor, var, distance, call))
        self._record("prefetch", [self._schedule._original(tensor), var, distance])

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin | TileIntrin) -> None:
        """Replaces a loop and those inside it by an intrinsic. Partial tiles keep plain loops."""
        call = self._call("tensorize", var, tensor_intrin)
        self._require_compute(call)
        self._position(var, call)
        if isinstance(tensor_intrin, TileIntrin):
            self.intrinsic, self.tile_intrinsic = None, (var, tensor_intrin)
        elif isinstance(tensor_intrin, TensorIntrin):
            self.intrinsic, self.tile_intrinsic = (var, tensor_intrin), None
        else:
            call.refuse("the intrinsic must come from te.decl_tensor_intrin or te.mma_intrinsics.")
        self.calls["tensorize"] = call
        self._record("tensorize", [var, tensor_intrin])

    def _place(self, call: Call, attachment: tuple[Stage, IterVar] | None, inlined: bool) -> None:
        self.attachment, self.is_inlined, self.partner = attachment, inlined, None
        self.calls["place"] = call

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Computes this stage inside a loop of `parent`, over just the part that is read there.

            B = allocate(float32[64])          for i_outer in range(8):
            for i in range(64): B[i] = ...  ->     B = allocate(float32[8])
            for i_outer in range(8): ...           for i in range(8): B[i] = ...

        Every stage that reads this one must end up inside that loop.
        """
        call = self._call("compute_at", parent, scope)
        if not isinstance(self.op, ScanOp | ExternOp):
            self._require_compute(call)
        self._require_inner(call, "Use cache_write, and attach the stage that it returns.")
        if not isinstance(parent, Stage):
            name = parent.name if isinstance(parent, Tensor | Operation) else "C"
            call.refuse(f"the first argument must be a stage, such as s[{name}].")
        if parent._schedule is not self._schedule:
            call.refuse(f"that stage {parent.name} belongs to another schedule. Use this one's.")
        outer: Stage | None = parent
        while outer is not None:
            if outer is self:
                call.refuse(
                    f"{self.name} would be computed inside itself. Attach it to a stage that "
                    "reads it."
                )
            outer = outer.attachment[0] if outer.attachment else None
        parent._position(scope, call)
        self._place(call, (parent, scope), False)
        self._schedule.trace.introduce(parent, [scope])
        self._schedule.trace.record(self, "compute_at", [parent, scope])

    def compute_with(self, other: Stage) -> None:
        """Makes one loop of the outermost loops of this stage and `other`, on a CPU.

            for i in range(64): B[i] = f(A[i])          for i in range(64):
            for i in range(64): C[i] = g(A[i])    ->        B[i] = f(A[i]); C[i] = g(A[i])

        What both read then comes from memory once. Both are at the root, and neither may need
        the other. The two loops may differ in length.
        """
        call = self._call("compute_with", other)
        self._require_compute(call)
        if not isinstance(other, Stage) or other._schedule is not self._schedule or other is self:
            call.refuse("the argument must be another stage of this schedule, such as s[C].")
        other._require_compute(call)
        self._place(call, None, False)
        self.partner = other
        self._schedule.trace.record(self, "compute_with", [other])

    def compute_inline(self) -> None:
        """Stores nothing: each read of this stage computes the element that it needs."""
        call = self._call("compute_inline")
        self._require_compute(call)
        self._require_inner(call, "Only the stages that it reads can be inlined.")
        if self.reduction is not None:
            call.refuse(
                f"{self.name} is a reduction, which needs its own stage. Use compute_at with "
                "the innermost loop of its consumer to keep it in a register."
            )
        self._place(call, None, True)
        self._record("compute_inline", [])

    def compute_root(self) -> None:
        """Computes this stage on its own, before its consumers. This is the default."""
        self._place(self._call("compute_root"), None, False)
        self._record("compute_root", [])

    def rolling_buffer(self) -> None:
        """Keeps what earlier iterations of the attach loop computed, in a buffer that wraps around.

        A stencil then computes each row of this stage once, and stores only a window of rows.
        """
        call = self._call("rolling_buffer")
        self._require_compute(call)
        self._require_inner(call, "Only an attached stage has a window.")
        self._rolling = True
        self.calls["rolling"] = call
        self._record("rolling_buffer", [])

    def pipeline(self, stages: Any) -> None:
        """Fetches a shared stage `stages - 1` iterations ahead, into a ring of that many buffers.

        The compiler places the waits and barriers. A plain copy is asynchronous from sm_80.
        """
        self._pipeline(stages, self._call("pipeline", stages))
        self._record("pipeline", [self.slots])

    def double_buffer(self) -> None:
        """A pipeline of two stages."""
        self._pipeline(2, self._call("double_buffer"))
        self._record("double_buffer", [])

    def _pipeline(self, stages: Any, call: Call) -> None:
        self._require_compute(call)
        self._require_inner(call, "Use it on a shared stage from cache_read.")
        if (count := as_int(stages, "the number of stages", 1, call)) > _MOST_SLOTS:
            call.refuse(f"the number of stages must be at most {_MOST_SLOTS}, got {count}.")
        self.slots = count

    def swizzle(self) -> None:
        """Permutes the 16-byte pieces of each row of a shared stage, against bank conflicts."""
        call = self._call("swizzle")
        self._require_compute(call)
        self._require_inner(call, "Use it on a shared stage from cache_read.")
        self.calls["swizzle"] = call
        self._record("swizzle", [])

    def set_scope(self, scope: str) -> None:
        """Chooses a kind of GPU memory, which on a CPU is only a label, or a `te.Memory`."""
        self.scope = checked_scope(scope, self._call("set_scope", scope))
        self._record("set_scope", [scope])

    def storage_align(self, axis: IterVar, factor: Any, offset: Any) -> None:
        """Pads the buffer until the stride of `axis`, modulo `factor`, is `offset`."""
        call = self._call("storage_align", axis, factor, offset)
        if not (is_scan := isinstance(self.op, ScanOp)):
            self._require_compute(call)
        self._require_inner(call, "Use cache_write, and align the stage that it returns.")
        dimensions = {item: position for position, item in enumerate(self.storage_axes, is_scan)}
        if not isinstance(axis, IterVar) or axis not in dimensions:
            call.refuse(f"the dimensions of {self.name} are: {axis_names(self.storage_axes)}.")
        numbers = as_int(factor, "the factor", 1, call), as_int(offset, "the offset", 0, call)
        self._alignments[dimensions[axis]] = numbers[0], numbers[1] % numbers[0]
        self.calls["storage"] = call
        self._record("storage_align", [axis, *numbers])

    def transform_layout(self, mapping_function: Callable[..., Any]) -> list[IterVar]:
        """Stores element `indices` at `mapping_function(*indices)`, and returns the new axes.

            panel, k, lane = s[P].transform_layout(lambda k, j: (j // 16, k, j % 16))

        The loops follow the new layout, which is padded where the map does not divide.
        """
        call = self._call("transform_layout")._replace(text=f"{self.name}.transform_layout(...)")
        if not isinstance(self.op, ComputeOp) or self.is_output:
            call.refuse(
                f"{self.name} keeps its layout, since it is not an intermediate compute. Make a "
                "copy with s.cache_read or s.cache_write, and transform that."
            )
        old = self.storage_axes
        if not set(self._leaves).issuperset(old) or self._alignments:
            call.refuse(
                "the axes were already split, fused or aligned. Transform the layout first."
            )
        layout = make_layout(mapping_function, [axis.bounds.extent for axis in old], call.text)
        self.layout = layout if self.layout is None else self.layout.then(layout)
        replaced = set(old)
        self._leaves = [*layout.axes, *(leaf for leaf in self._leaves if leaf not in replaced)]
        self.calls["storage"] = call
        self._record("transform_layout", [layout], layout.axes)
        return list(layout.axes)
