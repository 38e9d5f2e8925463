"""Evaluates the addresses that sample warps use, in the final statements of a CUDA kernel."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from te import dtypes
from te.codegen.cuda.calls import calls_in
from te.codegen.cuda.geometry import BLOCK, GRID
from te.codegen.cuda.kernel import Kernel
from te.frontend.notebook.explain.sites import Site, evaluate, sites
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, TRUE, ZERO, Access, Call, Expr, Load, Var
from te.ir.layouts import CHUNK_BYTES
from te.targets.gpus import WARP_SIZE
from te.tir.wmma import operation_of

_SAMPLES = 128
_LANE = Var("lane")
# Picks a number below each of the counts, for each sample.
_Pick = Callable[[Any], Any]


class Request(NamedTuple):
    """One memory access of a statement."""

    buffer: ir.Buffer
    writes: bool
    offset: Expr  # of a thread's first element
    width: int  # the bytes of one thread. 0 if the hardware moves whole tiles.
    condition: Expr = TRUE
    instruction: str = ""  # unless it is a plain load or store


class Warps(NamedTuple):
    """Runs of one statement. Arrays have a row for each run, and a column for each lane."""

    values: Mapping[Expr, Any]
    active: Any
    weights: Any  # how many runs of a launch each stands for


def requests(site: Site) -> Iterator[Request]:
    stmt = site.stmt
    if isinstance(stmt, ir.Copy):
        width = stmt.count * dtypes.itemsize(stmt.target.type)
        yield from (_request(stmt.source, False, width), _request(stmt.target, True, width))
        return
    roots = ir.expressions(stmt)
    if isinstance(stmt, ir.Store):
        roots = (stmt.value, *stmt.target.args)
        yield _request(stmt.target, True, dtypes.itemsize(stmt.target.type))
    for root in roots:
        for read, reached in walk.reaching_conditions(root, lambda x: isinstance(x, Load)):
            assert isinstance(read, Load)
            yield _request(read, False, dtypes.itemsize(read.type))._replace(condition=reached)
    for call in walk.memory_nodes(roots):
        if isinstance(call, Call):
            yield from _of_instruction(call)


def _request(place: Expr, writes: bool, width: int, instruction: str = "") -> Request:
    assert isinstance(place, Access)
    offset = place.buffer.offset(place.args) if place.args else ZERO
    return Request(place.buffer, writes, offset, width, TRUE, instruction)


def _of_instruction(call: Call) -> Iterator[Request]:
    name, _, parameters = call.callee.name.removesuffix(">").partition("<")
    match name:
        case "te_copy_async":
            target, source, valid = call.args
            read = _request(source, False, int(parameters), "cp.async")
            yield read._replace(condition=make.lt(0, valid))
            yield _request(target, True, int(parameters), "cp.async")
        case "te_load_matrices":
            yield _request(call.args[-1], False, CHUNK_BYTES, "ldmatrix")
        case "te_descriptor":
            yield _request(call.args[0], False, 0, "wgmma")
        case "te_map_start":
            yield _request(call.args[1], False, 0, "TMA")
        case "te_load_tile":
            yield _request(call.args[0], True, 0, "TMA")
        case "wmma.load_matrix_sync":
            yield from _of_wmma_load(call)


def _of_wmma_load(call: Call) -> Iterator[Request]:
    """Its layout is opaque, but nvcc loads a 16-bit operand from shared memory by ldmatrix."""
    fragment, _, start, stride = call.args
    request, operation = _request(start, False, CHUNK_BYTES, "WMMA"), operation_of(call)
    assert operation and operation.shape
    m, n, k = operation.shape
    shape = {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(fragment.payload.scope)
    if shape and request.buffer.scope in ir.SHARED and dtypes.itemsize(request.buffer.dtype) == 2:
        rows = shape[operation.layouts[0] == "col_major"]
        row, column = make.floormod(_LANE, rows), make.mul(make.floordiv(_LANE, rows), 8)
        offset = make.total([request.offset, make.mul(row, stride), column])
        yield request._replace(offset=offset, condition=make.lt(_LANE, math.prod(shape) // 8))


def counters(kernel: Kernel) -> dict[Expr, int]:
    """The first value of each private scalar that only counts, as the slot of a ring does."""
    found: dict[Expr, int] = {}
    others: set[ir.Buffer] = set()
    for site in sites(kernel.body):
        if not isinstance(site.stmt, ir.Store):
            continue
        target, value = site.stmt.target, site.stmt.value
        is_scalar = target.buffer.scope == "local" and target.buffer.size is ONE
        number = evaluate(value, {target: found.get(target)})
        tests = (*site.conditions, *(loop.end for loop in site.loops))
        if not is_scalar or number is None or any(x.reads_memory for x in tests):
            others.add(target.buffer)
        else:
            found.setdefault(target, number)
    return {element: x for element, x in found.items() if element.payload not in others}


def sample(site: Site, kernel: Kernel, sizes: Mapping[Any, int]) -> Warps:
    """At random blocks, warps and iterations, which are the same at each call."""
    random, shape = np.random.default_rng(0), (_SAMPLES, 1)
    warps = _sample(site, kernel, sizes, lambda counts: random.integers(0, counts, shape))
    if warps.active.any():
        return warps
    # What runs that rarely is mostly guarded to a first or a last iteration.
    warps = _sample(site, kernel, sizes, lambda counts: random.integers(0, 2, shape) * (counts - 1))
    return warps._replace(weights=warps.weights / _SAMPLES)


def _sample(site: Site, kernel: Kernel, sizes: Mapping[Any, int], pick: _Pick) -> Warps:
    extents = {k: max(int(evaluate(x, sizes) or 1), 1) for k, x in kernel.geometry.extents.items()}
    block = [extents[kind] for kind in BLOCK]
    count, lanes = -(-math.prod(block) // WARP_SIZE), np.arange(WARP_SIZE)
    warp = pick(count)
    threads = warp * WARP_SIZE + lanes
    active = threads < math.prod(block)
    hardware = {kind: pick(extents[kind]) for kind in GRID}
    hardware |= {kind: threads // math.prod(block[:n]) % block[n] for n, kind in enumerate(BLOCK)}
    values: dict[Expr, Any] = {**sizes, _LANE: lanes}
    values.update((var, hardware[kind]) for kind, var in kernel.geometry.indices.items())
    values.update((call, warp // 4) for call in calls_in(site.lets, "te_warp_group"))
    weights = np.full(warp.shape, count * math.prod(extents[kind] for kind in GRID) / _SAMPLES)
    for binding in site.bindings:
        if isinstance(binding, ir.Let):
            values[binding.var] = evaluate(binding.value, values)
        elif binding.kind in hardware:
            values[binding.var] = hardware[binding.kind]
        else:
            begin, end = evaluate(binding.begin, values), evaluate(binding.end, values)
            values[binding.var] = begin
            if begin is not None and end is not None:
                steps = np.where(active, end - begin, 1).max(1, keepdims=True).clip(1)
                values[binding.var] = begin + pick(steps)
                active, weights = active & (values[binding.var] < end), weights * steps
    return Warps(values, where(active, make.all_of(site.conditions), values), weights[:, 0])


def where(active: Any, condition: Expr, values: Mapping[Expr, Any]) -> Any:
    """The active lanes that pass a test. A part of it that data decide lets all pass."""
    for part in make.conjuncts(condition):
        if (holds := evaluate(part, values)) is not None:
            active = active & holds
    return active
