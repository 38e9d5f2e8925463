"""Writes one kernel as a `__global__` function, and describes it to the runtime."""

import math
import re
from collections.abc import Callable

from te import dtypes
from te.arith.form import form_of
from te.codegen.cuda.calls import calls_in
from te.codegen.cuda.expressions import ExpressionWriter, Scope, index_type
from te.codegen.cuda.geometry import BLOCK, GRID
from te.codegen.cuda.kernel import Kernel
from te.codegen.cuda.names import Names
from te.codegen.cuda.statements import LINE_LENGTH, StatementWriter
from te.codegen.cuda.support import C_TYPES
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Address, Call, Failure, Var, integer
from te.ir.rebind import free_variables
from te.runtime.gpu.functions import Argument, Function, SharedBuffer
from te.targets import gpus


def write_function(
    kernel: Kernel,
    symbol: str,
    failures: dict[Failure, int],
    rank: Callable[[ir.Buffer | Var], tuple[int, int]],
) -> tuple[str, Function, list[ir.Buffer | Var]]:
    """Its text, its description, and what a launch passes to it, sorted by `rank`."""
    nodes = list(walk.memory_nodes(ir.all_expressions(kernel.body)))
    scope = Scope(Names(x.callee.name for x in nodes if isinstance(x, Call)), failures)
    arguments, parameters = [], []
    written = _written(kernel, {x.buffer for x in nodes if isinstance(x, Address)})
    inputs = sorted(_inputs(kernel), key=rank)
    for thing in inputs:
        name = scope.names.declare(thing, thing.name)
        if isinstance(thing, Var):
            is_index = thing.type == dtypes.INDEX
            dtype = scope.types[thing] = index_type(kernel.facts, thing) if is_index else thing.type
            parameters.append(f"{C_TYPES[dtype]} {name}")
            arguments.append(Argument(thing.name, "value", dtype))
        else:
            dtype, changes = thing.dtype, thing in written
            # nvcc keeps what it has read through a __restrict__ pointer across a barrier.
            restrict = "" if changes and kernel.talks_through_memory else "__restrict__ "
            parameters.append(f"{'' if changes else 'const '}{C_TYPES[dtype]}* {restrict}{name}")
            arguments.append(Argument(thing.name, "pointer", dtype, written=changes))

    writer = StatementWriter(kernel, scope)
    shared = _declare_shared(kernel, writer)
    writer.body(kernel.body, kernel.facts)
    if scope.fails:
        parameters.append("unsigned long long* te_status")
        arguments.append(Argument("status", "status", "uint64", written=True))

    gpus.check_parameters(kernel.stage, [argument.bytes for argument in arguments])

    most = (kernel.facts.limits(form_of(kernel.geometry.extents[kind]))[1] for kind in BLOCK)
    threads = int(min(math.prod(most), gpus.MOST_THREADS))
    # Left to itself, ptxas may spill a tile to fit a third block. Two still get all 255 registers.
    has_tiles = threads <= 128 and any(calls_in(kernel.body, x) for x in ("te_mma", "te_wgmma"))
    head = f'extern "C" __global__ void __launch_bounds__({threads}{", 2" * has_tiles})\n{symbol}('
    listed = ", ".join(parameters)
    if len(symbol) + len(listed) > LINE_LENGTH:
        listed = f",\n{' ' * (len(symbol) + 1)}".join(parameters)
    text = "\n".join([_launch_note(kernel), f"{head}{listed}) {{", *writer.lines, "}\n"])
    dynamic = integer(kernel.shared.total) if kernel.shared.offsets else 0
    return text, Function(symbol, kernel.stage, tuple(arguments), shared, dynamic or 0), inputs


def _launch_note(kernel: Kernel) -> str:
    extents = kernel.geometry.extents
    grid, block = (", ".join(str(extents[kind]) for kind in axes) for axes in (GRID, BLOCK))
    dynamic = f", {kernel.shared.total} bytes of dynamic shared memory" * bool(
        kernel.shared.offsets
    )
    note = f"// Grid ({grid}), block ({block}){dynamic}."
    return re.sub(r"[^ -\[\]-~]", "_", note)  # a name must not end the comment, or extend it


def _inputs(kernel: Kernel) -> list[ir.Buffer | Var]:
    own = {stmt.buffer for stmt in ir.statements(kernel.body) if isinstance(stmt, ir.Allocate)}
    buffers = [buffer for buffer in ir.used_buffers(kernel.body) if buffer not in own]
    # Offsets are still to be computed from the indices, and a range check needs the whole size.
    variables = free_variables(kernel.body).union(
        *(x.variables for buffer in ir.used_buffers(kernel.body) for x in buffer.shape),
        *(buffer.view_variables for buffer in buffers),
        *(offset.variables for offset in kernel.shared.offsets.values()),
    )
    return [*buffers, *sorted(variables, key=lambda var: var.serial)]


def _written(kernel: Kernel, addressed: set[ir.Buffer]) -> set[ir.Buffer]:
    stores = (stmt for stmt in ir.statements(kernel.body) if isinstance(stmt, ir.Store | ir.Copy))
    return {stmt.target.buffer for stmt in stores} | (
        addressed & {*kernel.outputs, *kernel.scratch}
    )


def _declare_shared(kernel: Kernel, writer: StatementWriter) -> tuple[SharedBuffer, ...]:
    plan, described = kernel.shared, []
    if plan.offsets:
        writer.write("extern __shared__ __align__(1024) unsigned char te_shared[];")
    for buffer, size in plan.sizes.items():
        name, type_ = writer.names.declare(buffer, buffer.name), C_TYPES[buffer.dtype]
        offset = plan.offsets.get(buffer)
        if offset is None:
            count = max(int(size) // dtypes.itemsize(buffer.dtype), 1)
            writer.write(f"__shared__ {writer.alignment(buffer)}{type_} {name}[{count}];")
        else:
            (start,) = ExpressionWriter(writer.scope, kernel.facts, writer.write, False)(offset)
            writer.write(
                f"{type_}* {name} = reinterpret_cast<{type_}*>(te_shared + {start.within(13)});"
            )
        static_bytes = int(size) if offset is None else None
        described.append(SharedBuffer(buffer.name, name, buffer.dtype, static_bytes))
    return tuple(described)
