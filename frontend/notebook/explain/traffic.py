"""Counts the bank conflicts and the sectors of each memory access of the CUDA kernels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.codegen.cuda.backend import split
from te.codegen.cuda.kernel import Kernel
from te.frontend.notebook.explain import warps
from te.frontend.notebook.explain.report import Section
from te.frontend.notebook.explain.sites import evaluate, sites
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.units import rounded
from te.ir import stmt as ir
from te.ir.rebind import free_variables
from te.targets import gpus

_SECTOR_BYTES, _BANKS, _BANK_BYTES = 32, 32, 4
# A sector of global memory against a wavefront of shared memory, in time.
_SECTOR_COST = 2


class Access(NamedTuple):
    """The accesses that make one row of the table."""

    stage: str
    buffer: ir.Buffer
    writes: bool
    width: int
    instruction: str
    is_known: bool  # unless data decide the addresses

    @property
    def is_shared(self) -> bool:
        return self.buffer.scope in ir.SHARED


class Traffic(NamedTuple):
    """What one warp's access takes, on average: global sectors, or shared wavefronts."""

    access: Access
    repeats: float  # by all warps in a launch
    taken: float
    least: float
    ways: int  # of the worst bank conflict

    @property
    def is_wasteful(self) -> bool:
        """A run that only straddles one more sector does not count."""
        return self.ways > 1 if self.access.is_shared else round(self.taken - self.least, 6) > 1

    @property
    def cost(self) -> float:
        return self.taken * self.repeats * (1 if self.access.is_shared else _SECTOR_COST)


def kernels_of(subject: Subject) -> list[Kernel]:
    target = subject.target
    limit = gpus.most_shared_bytes(target.capability)
    return split(subject.function, limit, target.gpu_arch)[1].kernels


def traffic_of(subject: Subject, kernels: list[Kernel]) -> list[Traffic]:
    """The wasteful accesses first, and the costly ones first among those."""
    samples: dict[Access, list[Any]] = {}
    for kernel in kernels:
        for access, counts in _counts(kernel, subject):
            samples.setdefault(access, []).append(counts)
    found = []
    for access, parts in samples.items():
        weights, taken, least, ways = np.concatenate(parts, axis=1)
        means = (float(np.average(x, weights=weights)) for x in (taken, least))
        found.append(Traffic(access, weights.sum(), next(means), next(means), int(ways.max())))
    return sorted(found, key=lambda x: (not x.is_wasteful, -x.cost))


def cost_of(traffic: list[Traffic]) -> float:
    return sum(x.cost for x in traffic)


def _counts(kernel: Kernel, subject: Subject) -> Iterator[tuple[Access, Any]]:
    """Of each access: the weight, and the counts of `Traffic`, for each sample that makes it."""
    allocations = (x for x in ir.statements(kernel.body) if isinstance(x, ir.Allocate))
    private = {x.buffer for x in allocations if x.buffer.scope not in ir.SHARED}
    # What else is free counts the steps of a loop on the host.
    sizes = dict.fromkeys(free_variables(kernel.body), 1) | subject.sizes | warps.counters(kernel)
    for site in sites(kernel.body):
        if not (requests := [x for x in warps.requests(site) if x.buffer not in private]):
            continue
        values, running, weights = warps.sample(site, kernel, sizes)
        rings = {x for x in site.role.outputs if x.scope in ir.SHARED}
        # A pipeline fills the first slots of all its stages under one name.
        filled = (x.buffer.name for x in requests if x.writes and x.buffer in rings)
        stage = site.stage.name if site.stage else next(filled, site.name or kernel.stage)
        for buffer, writes, offset, width, condition, instruction in requests:
            active = warps.where(running, condition, values)
            offsets = evaluate(offset, values) if width else 0
            access = Access(stage, buffer, writes, width, instruction, offsets is not None)
            counts = np.zeros((3, len(weights)))
            if width and offsets is not None:
                starts = np.where(active, offsets * dtypes.itemsize(buffer.dtype), -1)
                counts = (wavefronts if access.is_shared else sectors)(starts, width)
            if active.any():
                yield access, np.vstack([weights, counts])[:, active.any(1)]


def _distinct(numbers: Any) -> Any:
    """With -1 for the repeats along the last axis."""
    numbers = np.sort(numbers)
    return np.where(np.diff(numbers, prepend=-1) > 0, numbers, -1)


def sectors(starts: Any, width: int) -> Any:
    """`starts` has each warp's byte addresses, with -1 for an idle lane. They are aligned."""
    taken, distinct = ((_distinct(x) >= 0).sum(1) for x in (starts // _SECTOR_BYTES, starts))
    return np.stack([taken, -(-distinct * width // _SECTOR_BYTES), np.zeros_like(taken)])


def wavefronts(starts: Any, width: int) -> Any:
    """A bank serves one word at a time, to all the lanes that want it.

    Accesses of 8 bytes go in two phases of 16 lanes, and those of 16 bytes in four phases of 8.
    Such an access is aligned, so its other words conflict just as its first does.
    """
    lanes = min(_BANKS * _BANK_BYTES // width, gpus.WARP_SIZE)
    words = _distinct(starts.reshape(len(starts), -1, lanes) // _BANK_BYTES)
    banks = np.where(words >= 0, words % _BANKS, -1)
    ways = (banks[..., None] == np.arange(_BANKS)).sum(2).max(2)
    return np.stack([ways.sum(1), (ways > 0).sum(1), ways.max(1)])


def memory_accesses(traffic: list[Traffic], remedies: list[str]) -> Section:
    rows = [("Stage", "Access", "Memory", "Per thread", "For one warp")]
    for each in traffic:
        access = each.access
        what = f"{'writes' if access.writes else 'reads'} {access.buffer.name}"
        what += f" by {access.instruction}" * bool(access.instruction)
        memory = "shared" if access.is_shared else "global"
        width = f"{access.width} B" if access.width else "whole tiles"
        rows.append((access.stage, what, memory, width, _verdict(each)))
    return Section("Memory accesses", remedies, rows)


def _verdict(traffic: Traffic) -> str:
    if not traffic.access.is_known:
        return "unknown: the addresses depend on the data"
    taken, least = rounded(traffic.taken), rounded(traffic.least)
    if traffic.access.is_shared:
        conflict = f"{traffic.ways}-way bank conflict: {taken} wavefronts, where {least} would do"
        return conflict if traffic.is_wasteful else "no bank conflict"
    if traffic.is_wasteful:
        return f"not coalesced: {taken} sectors of 32 bytes, where {least} would do"
    return "coalesced" + f": {taken} sector{'s' * (taken != '1')}" * bool(traffic.taken)
