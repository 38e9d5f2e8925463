"""Takes the statements of one kernel through the passes, in order."""

from collections.abc import Callable
from dataclasses import dataclass

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify_body import simplify_body
from te.codegen.cuda.calls import alignments_in
from te.codegen.cuda.geometry import Geometry
from te.codegen.cuda.passes import fragments
from te.codegen.cuda.passes.align_tiles import align_tiles
from te.codegen.cuda.passes.all_reduce import lower_all_reduces
from te.codegen.cuda.passes.barriers import place_barriers
from te.codegen.cuda.passes.guard_threads import find_geometry, guard_threads, uses_tensor_cores
from te.codegen.cuda.passes.pipeline import pipeline
from te.codegen.cuda.passes.private_memory import place_private
from te.codegen.cuda.passes.shared_memory import SharedPlan, plan_shared
from te.codegen.cuda.passes.warp_groups import finish_groups
from te.codegen.cuda.passes.wide_accesses import widen_accesses
from te.codegen.cuda.tiles import deal_tiles
from te.codegen.passes.group_terms import group_terms
from te.codegen.passes.virtual_threads import expand_virtual_threads
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Address, Call, Expr, Var
from te.ir.rebind import free_variables
from te.ir.verify import verify
from te.targets import gpus
from te.targets.dot_products import for_gpu


@dataclass(frozen=True)
class Kernel:
    """A kernel that is ready to be written out."""

    stage: str
    body: ir.Body
    outputs: tuple[ir.Buffer, ...]
    host_facts: Facts  # hold where it is launched
    facts: Facts  # hold once the launch has passed its checks
    geometry: Geometry
    shared: SharedPlan
    fragments: dict[ir.Buffer, fragments.Fragment]
    alignments: dict[ir.Buffer, int]  # in bytes, where an element's is not enough
    scratch: list[ir.Buffer]  # global memory that lasts for one launch
    talks_through_memory: bool  # whether threads may pass each other values in global memory


def prepare_kernel(
    function: ir.Function,
    stage: ir.Produce,
    host_facts: Facts,
    is_known: Callable[[Expr], bool],
    arch: str | None,
) -> Kernel:
    """`stage` is of `function`. The host can evaluate what `is_known` accepts."""
    is_written = stage.role.mapping == "written"
    # First, since it decides how many threads there are.
    stage, maps = deal_tiles(stage, host_facts, is_hopper=arch == "sm_90a")
    geometry = find_geometry(stage, host_facts, is_known)
    # No launch gets past the hardware's limits, so many indices are known to be small.
    facts = host_facts.adding(
        -form_of(extent) + gpus.LARGEST_EXTENTS[kind.value]
        for kind, extent in geometry.extents.items()
    )
    used = ir.used_buffers(stage.body)
    strides = [stride for buffer in used for stride in buffer.view_variables]
    given: list[Var | ir.Buffer] = [*free_variables(stage.body), *strides, *used]
    given += geometry.indices.values()
    given += [var for buffer in used for size in buffer.shape for var in size.variables]

    def checked(name: str, body: ir.Body) -> ir.Body:
        return verify(name, function, body, given)

    # While each stage is in one piece and it is plain which threads it is meant for.
    body = checked("guard_threads", guard_threads(stage, geometry, facts))
    # While a sum is one statement, which virtual threads would repeat.
    body = checked("group_terms", group_terms(body, function.spans, for_gpu, needs_lanes=False))
    body = checked("virtual_threads", expand_virtual_threads(body))
    body = checked("all_reduce", lower_all_reduces(body, geometry))
    has_async = arch is None or gpus.capability_of(arch) >= gpus.FIRST_ASYNCHRONOUS
    body = checked("pipeline", finish_groups(pipeline(body, facts, has_async)))
    # After the passes that add arrays, or repeat them.
    body, scratch = place_private(body, geometry, facts)
    given += scratch
    body = checked("private_memory", simplify_body(body, facts))
    # These three read alignment off the simplified indices.
    body = checked("align_tiles", align_tiles(body, geometry, facts))
    body, fragment_types = fragments.make_fragments(body, facts)
    uniform = frozenset(free_variables(checked("fragments", body))).union(strides)
    body = checked("wide_accesses", simplify_body(widen_accesses(body, facts, uniform), facts))
    alignments = _alignments(body)
    shared = plan_shared(body, facts, alignments)
    # Last, so that nothing moves across a barrier and every overlap is known.
    body = checked("barriers", place_barriers(body, shared, stage.name))
    return Kernel(
        stage.name,
        body,
        stage.role.outputs,
        host_facts,
        facts,
        geometry,
        shared,
        fragment_types,
        alignments,
        [*maps, *scratch],
        is_written and _may_synchronize(body),
    )


def _may_synchronize(body: ir.Body) -> bool:
    nodes = walk.memory_nodes(ir.all_expressions(body))
    return any(isinstance(expr, Call) and not expr.callee.pure for expr in nodes) or any(
        isinstance(stmt, ir.Barrier) for stmt in ir.statements(body)
    )


def _alignments(body: ir.Body) -> dict[ir.Buffer, int]:
    needs = list(alignments_in(body))
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Copy):
            size = stmt.count * dtypes.itemsize(stmt.target.type)
            needs += (stmt.target.buffer, size), (stmt.source.buffer, size)
        elif isinstance(stmt, ir.Evaluate) and uses_tensor_cores(stmt):
            addresses = (x for x in stmt.value.args if isinstance(x, Address))
            needs += ((x.buffer, fragments.ALIGNMENT) for x in addresses)
    return dict(sorted(needs, key=lambda need: need[1]))
