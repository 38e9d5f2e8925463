"""Follows one warp through each CUDA kernel, to see how its accesses meet the memory system."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.codegen.cuda.backend import split
from te.codegen.cuda.geometry import BLOCK, GRID
from te.codegen.cuda.kernel import Kernel
from te.frontend.notebook.explain.report import Section
from te.frontend.notebook.explain.sites import Site, evaluate, sites
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.units import counted
from te.ir import stmt as ir
from te.ir.expr import Access, Var
from te.ir.rebind import free_variables
from te.targets import gpus

_SECTOR_BYTES, _BANKS, _BANK_BYTES = 32, 32, 4
# A sector of global memory against a pass over the banks, in time.
_SECTOR_COST = 2


class Traffic(NamedTuple):
    """One access by one warp."""

    stage: str
    buffer: ir.Buffer
    writes: bool
    width: int  # the bytes of one thread
    # Sectors of global memory, or passes over the banks of shared memory. 0 if data decide.
    taken: int
    least: int  # for as many distinct bytes
    repeats: int  # by all warps in a launch

    @property
    def is_shared(self) -> bool:
        return self.buffer.scope in ir.SHARED

    @property
    def is_wasteful(self) -> bool:
        """A run that only straddles one more sector does not count."""
        return self.taken > self.least + (not self.is_shared)


def kernels_of(subject: Subject) -> list[Kernel]:
    return split(subject.function, gpus.most_shared_bytes(subject.target.capability))[1].kernels


def traffic_of(subject: Subject, kernels: list[Kernel]) -> list[Traffic]:
    found = []
    for kernel in kernels:
        allocations = (x for x in ir.statements(kernel.body) if isinstance(x, ir.Allocate))
        private = {x.buffer for x in allocations if x.buffer.scope not in ir.SHARED}
        # What else is free counts the steps of a loop on the host.
        sizes = dict.fromkeys(free_variables(kernel.body), 1) | subject.sizes
        for site in sites(kernel.body):
            accesses = [pair for pair in site.accesses if pair[0].buffer not in private]
            if not accesses:
                continue
            # The edge of a padded tensor may idle the first iteration's threads.
            samples = (_warp(site, kernel, sizes, part) for part in (0, 0.5))
            values, active, repeats = max(samples, key=lambda sample: int(sample[1].sum()))
            for access, writes in accesses if active.any() else ():
                count = site.stmt.count if isinstance(site.stmt, ir.Copy) else 1
                width = count * dtypes.itemsize(access.type)
                cost = _transactions(access, width, values, active)
                name = site.stage.name if site.stage else kernel.stage
                found.append(Traffic(name, access.buffer, writes, width, *cost, repeats))
    return found


def cost_of(traffic: list[Traffic]) -> int:
    return sum(x.taken * x.repeats * (1 if x.is_shared else _SECTOR_COST) for x in traffic)


def _warp(
    site: Site, kernel: Kernel, sizes: dict[Var, int], part: float
) -> tuple[dict[Var, Any], Any, int]:
    """The variables of a block's first warp, that `part` of the way through each loop.

    Also which of its threads reach the statement, and how often some warp does.
    """
    extents = {k: max(int(evaluate(x, sizes) or 1), 1) for k, x in kernel.geometry.extents.items()}
    block = [extents[kind] for kind in BLOCK]
    lanes = np.arange(min(gpus.WARP_SIZE, math.prod(block)))
    hardware: dict[ir.LoopKind, Any] = {kind: int(extents[kind] * part) for kind in GRID}
    hardware |= dict(zip(BLOCK, np.unravel_index(lanes, block, order="F"), strict=True))
    values: dict[Var, Any] = {**sizes}
    values |= {var: hardware[kind] for kind, var in kernel.geometry.indices.items()}
    repeats = math.prod(extents[kind] for kind in GRID) * -(-math.prod(block) // gpus.WARP_SIZE)
    for loop in site.loops:
        if loop.kind in hardware:
            values[loop.var] = hardware[loop.kind]
            continue
        begin, end = evaluate(loop.begin, values), evaluate(loop.end, values)
        count = 1 if begin is None or end is None else max(int(np.max(end - begin)), 1)
        values[loop.var] = None if begin is None else begin + int(count * part)
        repeats *= count
    for let in site.lets:
        values[let.var] = evaluate(let.value, values)
    active = np.ones(len(lanes), bool)
    for condition in site.conditions:
        holds = evaluate(condition, values)
        active &= True if holds is None else holds
    return values, active, repeats


def _transactions(
    access: Access, width: int, values: dict[Var, Any], active: Any
) -> tuple[int, int]:
    offsets = evaluate(access.buffer.offset(access.args), values)
    if offsets is None:
        return 0, 0
    starts = np.broadcast_to(offsets, active.shape) * dtypes.itemsize(access.type)
    if access.buffer.scope not in ir.SHARED:
        distinct = np.unique(starts[active])
        return len(np.unique(distinct // _SECTOR_BYTES)), -(-len(distinct) * width // _SECTOR_BYTES)
    # Wide accesses are served half a warp or a quarter of one at a time.
    group = min(_BANKS * _BANK_BYTES // width, gpus.WARP_SIZE)
    passes = []
    for first in range(0, len(starts), group):
        words = np.unique(
            starts[first : first + group][active[first : first + group]] // _BANK_BYTES
        )
        passes += [max(Counter(words % _BANKS).values())] if len(words) else []
    return sum(passes), len(passes)


def memory_accesses(traffic: list[Traffic]) -> Section:
    worst: dict[tuple[str, ir.Buffer, bool], Traffic] = {}
    for each in sorted(traffic, key=lambda x: (not x.is_wasteful, -x.taken * x.repeats)):
        worst.setdefault((each.stage, each.buffer, each.writes), each)
    rows = [("Stage", "Access", "Memory", "Per thread", "For one warp")]
    for each in worst.values():
        access = f"{'writes' if each.writes else 'reads'} {each.buffer.name}"
        memory = "shared" if each.is_shared else "global"
        rows.append((each.stage, access, memory, f"{each.width} B", _verdict(each)))
    return Section("Memory accesses", [], rows)


def _verdict(traffic: Traffic) -> str:
    if not traffic.taken:
        return "depends on the data"
    if traffic.is_shared:
        ways = -(-traffic.taken // traffic.least)
        return f"{ways}-way bank conflict" if ways > 1 else "no bank conflict"
    sectors = counted(traffic.taken, "sector")
    if traffic.is_wasteful:
        return f"not coalesced: {sectors} of 32 bytes, where {traffic.least} would do"
    return f"coalesced: {sectors}"
