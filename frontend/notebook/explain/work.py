"""What a schedule costs on any target: arithmetic, bytes, buffers and recomputation."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import te
from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.frontend.notebook.explain.report import Section
from te.frontend.notebook.explain.sites import executions
from te.frontend.notebook.explain.subject import ASSUMED_SIZE, Subject
from te.frontend.notebook.units import byte_size, listing, rounded
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Const, Expr, Read, Var
from te.schedule.lowering.flops import operation_count

# Reads of inlined stages are followed this far for each consumer.
_MOST_READS = 2000


def formula(root: Expr) -> str:
    """A count in terms of the sizes, factored."""
    if isinstance(root, Const):
        return f"{root.value:,}"
    import sympy

    rules: dict[str, Any] = {
        "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg,
        "floordiv": operator.floordiv, "floormod": operator.mod, "min": sympy.Min,
        # Counts are clamped at zero for the sake of empty tensors, which only clutters them.
        "max": lambda a, b: a if b == 0 else b if a == 0 else sympy.Max(a, b),
    }  # fmt: skip
    found: dict[int, Any] = {}
    for expr in walk.postorder([root]):
        if isinstance(expr, Const) and isinstance(expr.value, int):
            found[expr.serial] = sympy.Integer(int(expr.value))
        elif expr.op in rules:
            found[expr.serial] = rules[expr.op](*(found[arg.serial] for arg in expr.args))
        else:
            name = expr.name if isinstance(expr, Var) else f"({expr})"
            found[expr.serial] = sympy.Symbol(name, integer=True, positive=True)
    return str(sympy.factor_terms(found[root.serial]))


def bytes_of(buffer: ir.Buffer) -> Expr:
    return make.mul(buffer.size, dtypes.itemsize(buffer.dtype))


def totals(subject: Subject) -> Section:
    flops = subject.function.flops
    moved = simplify(make.total(map(bytes_of, subject.arrays)), Facts())
    operations, size = subject.number(flops), subject.number(moved)
    line = (
        f"{formula(flops)} FLOPs by the definition, "
        f"on {formula(moved)} bytes of arguments and constants."
    )
    ratio = f"{rounded(operations / max(size, 1))} FLOPs per byte"
    if not subject.sizes:
        return Section("Work", [line, f"That is {byte_size(size)}, and {ratio}."])
    names = listing([var.name for var in subject.sizes])
    assumed = f"The figures below take {names} as {ASSUMED_SIZE}"
    return Section("Work", [line, f"{assumed}: {byte_size(size)}, and {ratio}."])


def buffers(subject: Subject) -> Section:
    roles = {x.target: x.role for x in subject.function.parameters}
    places = {array: roles[array] for array in subject.arrays}
    for site in subject.sites:
        if isinstance(site.stmt, ir.Allocate):
            inside = site.loops and site.stage and f"{site.stage.name}, {site.loops[-1].var.name}"
            places[site.stmt.buffer] = f"in {inside}" if inside else "root"
    piped = (x.role for x in subject.sites if x.role.slots > 1 and _on_gpu(subject))
    slots = {buffer: role.slots for role in piped for buffer in role.outputs}
    sizes = {buffer: subject.number(bytes_of(buffer)) for buffer in places}
    rows = [("Buffer", "Shape", "Place", "Size", "Lives in" if _on_gpu(subject) else "Fits in")]
    for buffer in sorted(places, key=lambda buffer: -sizes[buffer]):
        shape = f"{buffer.dtype}[{', '.join(map(str, buffer.shape))}]"
        home = _home(buffer, sizes[buffer], places[buffer].startswith("in "), subject)
        home += f", {slots[buffer]} times over for its pipeline" if buffer in slots else ""
        rows.append((buffer.name, shape, places[buffer], byte_size(sizes[buffer]), home))
    if _on_gpu(subject):
        return Section("Buffers", [], rows)
    caches = (f"L{n} {byte_size(size)}" for n, size in enumerate(subject.target.cache_bytes, 1))
    return Section("Buffers", [f"The caches are {', '.join(caches)}."], rows)


def _on_gpu(subject: Subject) -> bool:
    return subject.target.backend.is_gpu


def _home(buffer: ir.Buffer, size: int, is_attached: bool, subject: Subject) -> str:
    target = subject.target
    if _on_gpu(subject):
        if not is_attached:
            return "global memory"
        if buffer.scope == ir.FRAGMENT:
            return "the registers of a block"
        return "shared memory" if buffer.scope in ir.SHARED else "registers or local memory"
    if buffer.scope == ir.REGISTER:
        fits = size <= target.vector_bytes * target.vector_registers
        return "registers" if fits else "L1, spilled from registers"
    levels = (f"L{n}" for n, limit in enumerate(target.cache_bytes, 1) if size <= limit)
    return next(levels, "main memory")


def arithmetic_of(stage: te.Stage) -> int:
    """The operations for one element or one term of a stage."""
    return operation_count(stage.op.formula.operands) if isinstance(stage.op, te.ComputeOp) else 0


def recomputation_factors(subject: Subject) -> dict[te.Stage, float]:
    """How many elements each stage computes in a call, for each that its tensor has."""
    counts: Counter[te.Stage] = Counter()
    # Threads that share a reduction each start a part of one element.
    sharing = {(x.stage, x.stmt.axis) for x in subject.sites if isinstance(x.stmt, ir.AllReduce)}
    for stage, stores in subject.stores.items():
        if not isinstance(stage.op, te.ComputeOp) or stage.intrinsic:
            continue
        ignored = {axis for owner, axis in sharing if owner is stage}
        first = stores[0]
        elements = executions(_own_threads(first), subject.sizes, ignored) or 0
        counts[stage] = elements
        parts = stage.op.formula
        terms = math.prod(subject.number(x.extent) for x in getattr(parts.reduction, "ranges", ()))
        sources = parts.reduction.sources if parts.reduction else ()
        for roots, each in (parts.values, elements), (sources, elements * terms):
            for inlined in _inlined_reads(roots, subject.schedule):
                counts[inlined] += each
    return {
        stage: count / max(subject.number(make.product(stage.origin_op.output(0).shape)), 1)
        for stage, count in counts.items()
    }


def _own_threads(site: Any) -> Any:
    """Without the consumer's thread loops, all of which take part in one computation of this."""
    outer = [x for x in site.loops if x.kind in site.role.spans and x.var not in site.role.spatial]
    return site._replace(bindings=tuple(x for x in site.bindings if x not in outer))


def _inlined_reads(roots: Iterable[Expr], schedule: te.Schedule) -> Iterator[te.Stage]:
    """An inlined stage, once for each of its elements that `roots` come to use."""
    pending, seen = list(roots), set[Expr]()
    while pending and len(seen) < _MOST_READS:
        for read in walk.memory_nodes([pending.pop()]):
            if not isinstance(read, Read) or not (stage := schedule[read.tensor]).is_inlined:
                continue
            read = read.with_args([simplify(index, Facts()) for index in read.args])
            if read not in seen and isinstance(stage.op, te.ComputeOp):
                seen.add(read)
                yield stage
                indices = dict[Var, Expr](zip(stage.op.axis, read.args, strict=True))
                pending += [walk.substitute(value, indices) for value in stage.op.formula.values]


def recomputation(factors: dict[te.Stage, float]) -> Section:
    lines = []
    for stage, factor in sorted(factors.items(), key=lambda pair: -pair[1]):
        if factor < 1.005:
            break
        times = f"{rounded(factor)} times"
        if not stage.is_inlined:
            verb = "computed" if arithmetic_of(stage) or stage.reduction else "copied"
            lines.append(f"Each element of {stage.name} is {verb} {times}, on average.")
        elif arithmetic_of(stage):
            lines.append(f"{stage.name} is inlined, so each element is computed up to {times}.")
    return Section("Recomputation", lines or ["None was found."])
