"""The kernel of a band, such as attention.

A block has some rows, and takes their terms in steps. The products of a step, what is made of them
and the running results all stay in fragments. Only the other operands go through shared memory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from te import dtypes
from te.ir import walk
from te.ir.expr import IterVar, Read, Var, integer
from te.recurrence import cell_of
from te.schedule.auto.decisions import Decisions
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.planner import Planner
from te.schedule.auto.gpu.tensor_cores.bands import Band, find_band, padded
from te.schedule.auto.gpu.tensor_cores.operands import avoid_conflicts, fetch
from te.schedule.auto.gpu.tensor_cores.products import INSTRUCTION, find_factors
from te.schedule.auto.gpu.tensor_cores.tiles import GROUP_ROWS, shared_room
from te.schedule.auto.gpu.threads import arrange, bind, fused
from te.schedule.auto.pipeline import Pipeline, guess, guessed_shape
from te.schedule.auto.recomputation import Consumer, recompute_wide_stages
from te.schedule.auto.rolling import find_chains
from te.schedule.loop_caches import padded_read
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.targets import gpus
from te.targets.target import Target
from te.tensor import ComputeOp, ScanOp, topological
from te.tensor_cores import mma_intrinsics

# Of a thread: the most for fragments, and those for addresses and operands on their way.
_FRAGMENT_REGISTERS, _OTHER_REGISTERS = 176, 64
_REGISTER_FILE = 1 << 16
_CACHE_BYTES = 32 << 20  # a larger product is computed again, and not stored
_UNKNOWN_ROWS = 4096
# The warps of a block keep step, so tensor cores rest during their other work unless another runs.
_ALONE_COST = 1.15


class Sizes(NamedTuple):
    rows: int
    warps: int
    terms: int
    stages: int
    holds: bool  # whether the operands that stay are in registers


def schedule_bands(schedule: Schedule, target: Target, decisions: Decisions) -> set[Stage]:
    """Returns the stages that it has placed."""
    placed = set[Stage]()

    def planned(
        leader: Stage, followers: Sequence[Stage], sources: Sequence[Stage]
    ) -> tuple[Band, Sizes] | None:
        planner = Planner(Pipeline(schedule, decisions), target, placed)
        band = find_band(planner, leader, followers, sources)
        sizes = band and _choose_sizes(band, target, decisions)
        return (band, sizes) if band and sizes else None

    def can_stand_alone(consumer: Consumer) -> bool:
        return planned(consumer.stage, [], consumer.sources) is not None

    def place(leader: Stage, followers: Sequence[Stage], sources: Sequence[Stage]) -> None:
        found = planned(leader, followers, sources)
        if found and decisions.about(leader).whether("roll", True):
            placed.update(_Kernel(*found, target).stages)

    for chain in find_chains(schedule):
        if chain.products and chain.is_closed:
            place(chain.leader, chain.followers, chain.sources)
    # A kernel has one result, so reductions that are needed apart each get a copy of the product.
    for consumer in recompute_wide_stages(schedule, _CACHE_BYTES, decisions, can_stand_alone):
        place(consumer.stage, [], consumer.sources)
    return placed


def _choose_sizes(band: Band, target: Target, decisions: Decisions) -> Sizes | None:
    """None if even the smallest tiles do not fit."""
    gpu, leader = target.gpu, band.leader
    by_groups = target.gpu_arch == "sm_90a" and band.is_narrow
    height = guess(band.row.bounds.extent, _UNKNOWN_ROWS, decisions.sizes)
    length = integer(band.term.bounds.extent) or _UNKNOWN_ROWS
    shape = zip(
        leader.storage_axes, guessed_shape(leader.op.output(0), decisions.sizes), strict=True
    )
    batch = math.prod(n for axis, n in shape if axis not in {*band.axes[leader]})

    padding = 0 if band.is_narrow else 2 * device.WIDEST_BYTES
    held, streamed = (sum(x + padding for x in sizes) for sizes in (band.held, band.streamed))

    def time(sizes: Sizes) -> float:
        rows, warps, terms, stages, holds = sizes
        threads = warps * gpus.WARP_SIZE
        shared = (
            rows * held * (not holds) * (1 if band.stays else stages) + terms * stages * streamed
        )
        words = band.width + terms * (len(band.inner) + 0.5) + held / 4 * holds
        registers = rows * words / threads
        most = _FRAGMENT_REGISTERS if warps < 8 or not by_groups else 168 - _OTHER_REGISTERS / 2
        if shared > shared_room(target) or registers > most or terms > length:
            return math.inf
        # Each warp, or on Hopper each four, loads all of a step's tiles.
        is_grouped = by_groups and warps % 4 == 0
        loads = rows / GROUP_ROWS if is_grouped else warps * (1 + by_groups)
        step = rows / INSTRUCTION * (1 if holds else 1.15 + by_groups / 4) + loads / 2 + 1
        fitting = min(
            gpu.shared_bytes // shared, _REGISTER_FILE // ((registers + _OTHER_REGISTERS) * threads)
        )
        waits = (1 + 16 / terms + 0.02 / (stages - 1)) / math.sqrt(
            min(max(fitting, 1) * warps / 8, 1)
        )
        waits *= 1 if fitting > 1 else _ALONE_COST
        work = step * waits * device.ceildiv(length, terms) * terms
        return device.time_of_grid(gpu, batch * device.ceildiv(height, rows), warps, work)

    options = [
        Sizes(warps * rows, warps, terms, stages, holds)
        for warps in (4, 8, 2, 1)
        for rows in (32, 16)
        for terms in (64, 128, 32, 16)
        for stages in ((2, 3) if gpu.capability >= gpus.FIRST_ASYNCHRONOUS else (2,))
        for holds in ((True, False) if band.is_narrow and band.stays else (False,))
    ]
    sizes = decisions.about(leader).among(
        options,
        time,
        rows=lambda x: x.rows,
        warps=lambda x: x.warps,
        terms=lambda x: x.terms,
        stages=lambda x: x.stages,
        holds=lambda x: x.holds,
    )
    return sizes if time(sizes) < math.inf else None


class _Kernel:
    def __init__(self, band: Band, sizes: Sizes, target: Target) -> None:
        self.band, self.sizes, self.target = band, sizes, target
        self.schedule: Schedule = band.leader._schedule
        schedule, leader = self.schedule, band.leader
        members = [leader, *band.followers]
        # By position, since `rolling_update` gives the members new axes.
        axes = {
            x: [_position(x.storage_axes, y) for y in band.axes[x]] for x in (band.root, leader)
        }
        rows = [x for x in leader.storage_axes if integer(x.bounds.extent) != 1]
        row, column = (_position(rows, x) for x in band.axes[leader])
        products = [x for x in members if band.axes[x].other is not None]

        outer = [x for x in leader.leaf_iter_vars if x.reduces and x is not band.term]
        if leader.leaf_iter_vars[-1] is not band.term:
            leader.reorder(*outer, band.term)
        step = fused(leader, [*outer, leader.split(band.term, sizes.terms)[0]])
        later = [stage.origin_op.output(0) for stage in band.followers]
        fold = schedule.rolling_update(later, leader.origin_op.output(0), step)
        self.scan = scan = schedule[fold.scan]
        self.time, self.block = scan.leaf_iter_vars[0], self.bind_root(*axes[band.root])
        self.stages = {band.root, scan}
        self.place_stages()
        for stage in band.inner:
            self.multiply(stage, *band.axes[stage])
        assert row is not None
        for stage in (schedule[fold.step(x.origin_op.output(0))] for x in products):
            own = stage.storage_axes[1:]
            self.multiply(stage, own[row], own[-1 if column is None else column])

    def bind_root(self, row: int | None, column: int | None) -> IterVar:
        root = self.band.root
        assert row is not None
        axes, columns = root.storage_axes, [] if column is None else [root.storage_axes[column]]
        batch = [x for n, x in enumerate(axes) if n not in (row, column)]
        outside, rows = root.split(axes[row], self.sizes.rows)
        arrange(root, [*batch, outside, rows, *columns])
        return bind(root, fused(root, [*batch, outside]), "blockIdx.x")

    def place_stages(self) -> None:
        schedule, scan, band = self.schedule, self.scan, self.band
        assert isinstance(scan.op, ScanOp)
        scan.compute_at(band.root, self.block)
        scan.set_scope("fragment")
        after = {scan}
        needed = topological([band.root], lambda x: [schedule[y] for y in x.op.input_tensors])
        for stage in needed[:-1]:
            if any(schedule[x] in after for x in stage.op.input_tensors):
                after.add(stage)
                stage.compute_inline()
        cell = [schedule[op] for op in cell_of(scan.op)]
        own = {schedule[x] for x in scan.op.input_tensors}
        for stage in band.sources:
            assert isinstance(stage.op, ComputeOp)
            readers = [
                x for x in schedule._stages if stage.origin_op.output(0) in x.op.input_tensors
            ]
            is_used = len(readers) > 1 or any(x in cell or x.reduction for x in readers)
            is_used |= dtypes.itemsize(stage.op.output(0).dtype) == 2
            if stage.reduction or (is_used and padded_read(stage.op.formula.values[0]) is None):
                stage.compute_at(scan, self.time)
                cell.append(stage)
            else:
                stage.compute_inline()
        for stage in (x for x in cell if x not in own):
            stage.set_scope("fragment")
        self.stages.update(cell, own, after)

    def multiply(self, stage: Stage, row: Var, column: Var | None) -> None:
        assert stage.reduction is not None
        factors = find_factors(self.schedule, stage.reduction, self.target)
        assert factors is not None
        *others, term = stage.leaf_iter_vars
        rows, columns = (next(x for x in others if x is axis) for axis in (row, column))
        batch = [x for x in others if x is not row and x is not column]
        depth, is_inner = padded(term.bounds.extent), stage in self.band.sources
        for read in factors[:2]:
            own = [x for x in batch if x in read.variables]
            if row not in read.variables:
                extents = self.sizes.terms if is_inner else padded(columns.bounds.extent), depth
                copy = self.shared(stage, read, batch, (columns, term), extents, factors.operands)
                copy.compute_at(self.scan, self.time)
                copy.pipeline(self.sizes.stages)
            elif is_inner and self.sizes.holds:
                loops = [*own, rows, term]
                copy = self.schedule[
                    self.schedule.cache_read(read.tensor, "fragment", [stage.origin_op], loops)
                ]
                copy.compute_at(self.band.root, self.block)
            elif is_inner:
                extents = self.sizes.rows, depth
                copy = self.shared(stage, read, own, (rows, term), extents, factors.operands)
                if self.band.stays:
                    copy.compute_at(self.band.root, self.block)
                else:
                    copy.compute_at(self.scan, self.time)
                    copy.pipeline(self.sizes.stages)
            else:
                continue
            self.stages.add(copy)
        outside: list[IterVar] = []
        if depth != int(term.bounds.extent):
            *outside, term = stage.split(term, depth)
        arrange(stage, [*batch, *outside, rows, columns, term])
        stage.tensorize(rows, mma_intrinsics(factors.operands, (self.sizes.warps, 1)).mma)

    def shared(
        self,
        stage: Stage,
        read: Read,
        batch: list[IterVar],
        loops: tuple[IterVar, IterVar],
        extents: tuple[int, int],
        operands: str,
    ) -> Stage:
        """Its rows run the way that those of the tensor do."""
        order = 1 if loops[1] in _stored(self.schedule, read).args[-1].variables else -1
        copy = fetch(stage, read, [*batch, *loops[::order]])
        if operands == "float32":  # threads read columns, 16 bytes at a time
            chunk = device.WIDEST_BYTES // dtypes.itemsize(read.type)
            copy.storage_align(copy.leaf_iter_vars[-2], 2 * chunk, chunk)
        else:
            avoid_conflicts(copy, extents[::order][1])
        return copy


def _position(axes: Sequence[IterVar], axis: Var | None) -> int | None:
    return next((n for n, x in enumerate(axes) if x is axis), None)


def _stored(schedule: Schedule, read: Read) -> Read:
    """What it reads through the stages that only move elements, which will be inlined."""
    while isinstance(op := (stage := schedule[read.tensor]).op, ComputeOp) and not stage.is_output:
        if op.num_outputs > 1 or (shown := padded_read(op.formula.values[0])) is None:
            break
        moved = walk.substitute(shown, dict(zip(op.axis, read.args, strict=True)))
        assert isinstance(moved, Read)
        read = moved
    return read
