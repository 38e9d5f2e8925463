"""Chooses the tiles of a contraction's result: that of a block, and that of a thread.

The rows and the columns each offer their best shapes of every size, and an estimate of the time
picks a pair. Large tiles reuse the most, small ones fill the GPU, and partial ones are waste.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from te import dtypes
from te.ir.expr import IterVar, Var
from te.schedule.auto.gpu import device
from te.schedule.auto.gpu.contractions import Contraction
from te.schedule.auto.gpu.operands import Operand
from te.schedule.auto.gpu.reducers import reduction_of
from te.schedule.auto.gpu.reduction_tiles import Tiling, fit_step, shallowest_step
from te.schedule.auto.pipeline import StageInfo
from te.targets import gpus

_LONGEST_SIDE, _MOST_AXES = 128, 3
_LARGE = 2048  # what a side of symbolic size is taken to be
_MOST_ACCUMULATOR_WORDS = 64
_MOST_INSTRUCTIONS = 512  # for one reduction iteration of a thread's tile
# In instructions of one thread.
_SHARED_READ_COST, _FETCH_COST_OF_BYTE, _STEP_COST = 2, 4, 40


def choose_tiling(
    gpu: gpus.Properties, contraction: Contraction, operands: Sequence[Operand]
) -> Tiling | None:
    """None if no tiles of the operands fit shared memory."""
    sides = contraction.rows, contraction.columns
    large = [x[0] for x in sides if len(x) == 1 and not contraction.info.is_exact(x[0])]
    info = replace(
        contraction.info, extents=contraction.info.extents | dict.fromkeys(large, _LARGE)
    )
    contraction = replace(contraction, info=info)
    words = sum(max(dtypes.itemsize(x.type) // 4, 1) for x in reduction_of(info.stage).sources)
    most = max(min(_MOST_ACCUMULATOR_WORDS / words, _MOST_INSTRUCTIONS / info.iteration_cost), 1)
    depth = shallowest_step(info, operands)
    offers = [_sides(contraction, axes, operands, depth) for axes in sides]
    pairs = [
        (_time(gpu, info, rows, columns, depth), n, rows, columns)
        for n, (rows, columns) in enumerate(itertools.product(*offers))
        if rows.threads * columns.threads <= device.BLOCK_THREADS
        and rows.elements * columns.elements <= most
    ]
    pairs.sort()
    if pairs:
        wanted = info.decide.among(
            pairs,
            lambda pair: pair[0],
            rows=lambda pair: pair[2].threads * pair[2].elements,
            columns=lambda pair: pair[3].threads * pair[3].elements,
            thread_rows=lambda pair: pair[2].elements,
            thread_columns=lambda pair: pair[3].elements,
        )
        pairs.insert(0, wanted)
    for _, _, rows, columns in pairs:
        tiling = Tiling(rows.tile | columns.tile | depth, rows.registers | columns.registers)
        if fit_step(info, operands, tiling):
            return tiling
    return None


@dataclass(frozen=True)
class _Side:
    tile: dict[Var, int]
    registers: dict[Var, int]
    threads: int
    elements: int
    blocks: int
    traffic: float  # in one step


def _lengths(contraction: Contraction, axis: IterVar) -> list[int]:
    """Powers of two and divisors. A tile stays inside one group, where it has reuse."""
    info, group = contraction.info, contraction.groups.get(axis)
    extent = group or info.extents[axis]
    powers = {1 << n for n in range(min(extent, _LONGEST_SIDE).bit_length())}
    divisors = {n for n in range(1, min(extent, _LONGEST_SIDE) + 1) if not extent % n}
    return sorted(divisors if group else powers | divisors if info.is_exact(axis) else powers)


def _shapes(lengths: Sequence[tuple[IterVar, list[int]]], room: int) -> Iterator[dict[Var, int]]:
    if not lengths:
        yield {}
        return
    *outer, (axis, options) = lengths
    for length in (option for option in options if option <= room):
        # Tiling an outer axis only helps once the inner one fills most of a sector.
        is_short = length < min(options[-1], 4)
        for rest in _shapes(outer, 1 if is_short else room // length):
            yield rest | {axis: length}


def _sides(
    contraction: Contraction,
    axes: Sequence[IterVar],
    operands: Sequence[Operand],
    depth: dict[Var, int],
) -> list[_Side]:
    """For each size up to a power of two: the shapes that fetch least, in all thread layouts."""
    info = contraction.info
    own = [each for each in operands if any(x.low.terms.keys() & axes for x in each.covered)]

    def traffic_of(tile: dict[Var, int]) -> float:
        uncached = math.prod((tile | depth).values()) * info.itemsize
        return sum(operand.traffic(tile | depth) for operand in own) or uncached

    sized: dict[int, list[tuple[float, int, dict[Var, int]]]] = {}
    for tile in _shapes([(x, _lengths(contraction, x)) for x in axes[-_MOST_AXES:]], _LONGEST_SIDE):
        blocks = math.prod(device.ceildiv(info.extents[a], tile.get(a, 1)) for a in axes)
        sized.setdefault(device.power_at_least(math.prod(tile.values())), []).append(
            (blocks * math.prod(tile.values()), blocks, tile)
        )
    sides = []
    for shapes in sized.values():
        least = min(covered for covered, _, _ in shapes)
        snug = [(n, tile) for covered, n, tile in shapes if covered <= least * 1.15]
        priced = [(traffic_of(tile), n, tile) for n, tile in snug]
        priced.sort(key=lambda item: item[0] * item[1])
        for (traffic, blocks, tile), most in itertools.product(priced[:2], (1, 2, 4, 8)):
            registers = _registers(tile, most)
            size, elements = math.prod(tile.values()), math.prod(registers.values())
            if elements * 2 > most:
                sides.append(_Side(tile, registers, size // elements, elements, blocks, traffic))
    return sides


def _registers(tile: dict[Var, int], most: int) -> dict[Var, int]:
    registers = dict.fromkeys(tile, 1)
    for axis, length in reversed(tile.items()):
        registers[axis] = max(n for n in range(1, most + 1) if not length % n)
        most //= registers[axis]
    return registers


def _time(
    gpu: gpus.Properties, info: StageInfo, rows: _Side, columns: _Side, depth: dict[Var, int]
) -> float:
    """The time of one reduction step of all blocks."""
    tiled = rows.tile | columns.tile
    batch = math.prod(info.extents[axis] for axis in info.axes if axis not in tiled)
    blocks = batch * math.prod(device.ceildiv(info.extents[a], n) for a, n in tiled.items())
    warps = device.ceildiv(rows.threads * columns.threads, gpus.WARP_SIZE)
    # The multiply and the add are one instruction.
    iteration = rows.elements * columns.elements * max(info.iteration_cost - 1, 1)
    iteration += (rows.elements + columns.elements) * _SHARED_READ_COST
    step = (iteration * math.prod(depth.values()) + _STEP_COST) * warps * gpus.WARP_SIZE
    step += (rows.traffic + columns.traffic) * _FETCH_COST_OF_BYTE
    return device.time_of_grid(gpu, blocks, warps, step)
