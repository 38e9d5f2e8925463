"""Which loops the CPU's passes turn into vector code, and how their lanes reach memory."""

import warnings
from dataclasses import dataclass, field

import te
from te.arith.form import form_of
from te.codegen.llvm.memory import WIDEST_STRIDE
from te.codegen.llvm.program import refuse_threads
from te.codegen.passes import run_cpu_passes
from te.codegen.passes.place_in_memories import place_in_memories
from te.codegen.passes.vectorize import find_obstacle
from te.frontend.notebook.explain.report import Section
from te.frontend.notebook.explain.sites import Site, most_iterations, sites
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.units import listing
from te.ir import stmt as ir
from te.ir.expr import Access, integer
from te.ir.stmt import LoopKind


@dataclass
class VectorLoop:
    name: str
    lanes: int
    # By buffer, what is worth saying of its accesses.
    remarks: dict[str, None] = field(default_factory=dict)
    gathers: int = 0  # and scatters


def loop_of_kind(site: Site, kind: LoopKind) -> ir.For | None:
    return next((loop for loop in site.loops if loop.kind is kind), None)


def vector_loops(subject: Subject) -> dict[te.Stage, VectorLoop]:
    """The stages that run as vectors once the passes are through."""
    function, target = place_in_memories(subject.function), subject.target
    refuse_threads(function.body, target)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", te.ScheduleWarning)  # the explanation says the same
        body = run_cpu_passes(function, target.processor)
    found: dict[te.Stage, VectorLoop] = {}
    transposing = []
    for site in sites(body):
        loop = loop_of_kind(site, LoopKind.VECTORIZED)
        if isinstance(site.stmt, ir.Transpose):
            transposing.append(site.stage)
        if loop is None or site.stage is None or not isinstance(site.stmt, ir.Store):
            continue
        vector = found.setdefault(site.stage, VectorLoop(loop.var.name, 0))
        # The last is the stage's own: a transposed tile is filled by a loop before it.
        vector.name, vector.lanes = loop.var.name, max(vector.lanes, integer(loop.end) or 0)
        for access, writes in site.accesses:
            remark, is_slow = _describe(access, writes, loop, site)
            if remark and remark not in vector.remarks:
                vector.remarks[remark] = None
                vector.gathers += is_slow
    for stage in found.keys() & transposing:
        found[stage].remarks["transposes a tile in registers"] = None
    return found


def _describe(access: Access, writes: bool, loop: ir.For, site: Site) -> tuple[str, bool]:
    varying = {loop.var}
    for let in site.lets:
        varying |= {let.var} if let.value.variables & varying else set()
    offset, name = form_of(access.args[0]), access.buffer.name
    stride = None if offset.variables & (varying - {loop.var}) else offset.slope(loop.var)
    if stride in (0, 1, -1):
        return "", False
    if stride is not None and not writes and 1 < stride <= WIDEST_STRIDE:
        return f"shuffles {name} (stride {stride})", False
    why = f"stride {stride}" if stride else "no constant stride"
    why = "indexed by data" if offset.expr().reads_memory else why
    return f"{'scatters' if writes else 'gathers'} {name} ({why})", True


def _why_scalar(stage: te.Stage, site: Site) -> str:
    if loop := loop_of_kind(site, LoopKind.VECTORIZED):
        obstacle = find_obstacle(loop.body)
        reason = f"it holds {obstacle}" if obstacle else "it has one iteration"
        return f"scalar: {loop.var.name} is not vectorized, since {reason}"
    if stage.intrinsic:
        return f"the intrinsic {stage.intrinsic[1].name}"
    if marked := [x.name for x, kind in stage.loop_kinds.items() if kind is LoopKind.VECTORIZED]:
        return f"scalar: {marked[0]} has one iteration"
    if stage.leaf_iter_vars and all(loop.reduces for loop in stage.leaf_iter_vars):
        return "scalar: a reduction loop needs rfactor to be vectorized"
    return "scalar: no loop is marked with vectorize"


def loops(subject: Subject, vectors: dict[te.Stage, VectorLoop]) -> Section:
    rows = [("Stage", "Threads", "Vector code")]
    for stage, site in subject.busiest.items():
        threads = "one"
        if parallel := loop_of_kind(site, LoopKind.PARALLEL):
            most = most_iterations(parallel, site, subject.sizes)
            threads = f"{parallel.var.name}, {most:,} tasks"
        if vector := vectors.get(stage):
            remarks = listing(list(vector.remarks), 4) or "contiguous"
            rows.append((stage.name, threads, f"{vector.name}, {vector.lanes} lanes: {remarks}"))
        else:
            rows.append((stage.name, threads, _why_scalar(stage, site)))
    for stage in subject.schedule.stages:
        if stage.intrinsic and stage not in subject.busiest:  # the intrinsic does all its stores
            rows.append((stage.name, "", f"the intrinsic {stage.intrinsic[1].name}"))
    target = subject.target
    machine = f"{target.vector_registers} vector registers of {target.vector_bytes} bytes"
    return Section("Loops", [f"The target has {machine}, and {target.num_cores} cores."], rows)
