"""The most arithmetic and the most bytes that this CPU manages in a second, by te's own kernels."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

import te
from te.runtime import timing
from te.runtime.kernel import Kernel

_SECONDS = 0.08
_LARGEST_SWEEP = 512 << 20
_Subject = TypeVar("_Subject", str, int)
# The best rate that each probe has reached in this process, by its arguments.
_records: dict[tuple[str | int, int], float] = {}


class Ceilings(NamedTuple):
    dtype: str
    threads: int
    gflops: float
    memory_gb_per_s: float
    # For as much data as the compared kernels have, if that stays in a cache.
    cached_gb_per_s: float | None
    # The contestants that beat te's probes, and whose rates stand in their place.
    raised_by: tuple[str, ...] = ()

    def holds(self, point: timing.Timing) -> bool:
        bandwidth = self.cached_gb_per_s or self.memory_gb_per_s
        return point.gflops <= self.gflops and point.gb_per_s <= bandwidth


def measure_ceilings(dtype: str, points: Mapping[str, timing.Timing]) -> Ceilings:
    """Ceilings that no point lies above.

    A measured rate is only a lower bound on the machine's, since other work may have slowed the
    probe. So if a point beats one, the probes run again, and the best rate of all counts.
    """
    data_bytes = min(point.bytes for point in points.values())
    found = _probe(dtype, data_bytes, again=False)
    if not all(map(found.holds, points.values())):
        found = _probe(dtype, data_bytes, again=True)
    # The points' own rates are not kept: they are credited with work that they may have skipped.
    for name, point in sorted(points.items(), key=lambda item: item[1].median):
        if found.holds(point):
            continue
        found = found._replace(
            gflops=max(found.gflops, point.gflops), raised_by=(*found.raised_by, name)
        )
        if found.holds(point):
            continue
        if _fits_a_cache(data_bytes):
            found = found._replace(cached_gb_per_s=point.gb_per_s)
        else:
            found = found._replace(memory_gb_per_s=point.gb_per_s)
    return found


def _fits_a_cache(data_bytes: int) -> bool:
    return data_bytes <= te.Target().cache_bytes[-1]


def _probe(dtype: str, data_bytes: int, again: bool) -> Ceilings:
    dtype = "float64" if dtype == "float64" else "float32"
    threads = te.runtime.num_threads()

    def record(probe: Callable[[_Subject, int], float], subject: _Subject) -> float:
        key = subject, threads
        if again or key not in _records:
            _records[key] = max(_records.get(key, 0), probe(subject, threads))
        return _records[key]

    memory = record(_bandwidth, min(4 * te.Target().cache_bytes[-1], _LARGEST_SWEEP))
    cached = None
    if _fits_a_cache(data_bytes):
        # A power of two, so that few sizes are ever measured. Less data is only call overhead.
        cached = record(_bandwidth, max(1 << max(data_bytes.bit_length() - 1, 0), 16 << 10))
    cached = cached if cached and cached > 1.2 * memory else None
    return Ceilings(dtype, threads, record(_arithmetic, dtype), memory, cached)


def _best(kernel: Kernel, *inputs: object) -> timing.Timing:
    """A ceiling is the fastest sample, since whatever disturbs one only slows it."""
    return kernel.measure(lambda watch: (min(timing.run_for(watch, _SECONDS)),), inputs, {})


def _arithmetic(dtype: str, threads: int) -> float:
    """Multiply-adds into a tile of registers, from operands in the first cache."""
    target = te.Target()
    lanes = 2 * target.vector_bytes // np.dtype(dtype).itemsize
    rows, depth = 6 if target.vector_registers <= 16 else 12, 128
    A, B = te.placeholder((depth, rows), dtype), te.placeholder((depth, lanes), dtype)
    again, k = te.reduce_axis((0, 256)), te.reduce_axis((0, depth))
    C = te.compute(
        (4 * threads, rows, lanes), lambda _, i, j: te.sum(A[k, i] * B[k, j], axis=[again, k])
    )
    schedule = te.create_schedule(C)
    stage = schedule[C]
    task, row, lane = stage.leaf_iter_vars[:3]
    stage.reorder(task, again, k, row, lane)
    stage.parallel(task)
    stage.unroll(row)
    stage.vectorize(lane)
    operands = np.ones((depth, rows), dtype), np.ones((depth, lanes), dtype)
    return _best(te.build(schedule, target=target), *operands).gflops


def _bandwidth(size: int, threads: int) -> float:
    """Each thread adds up its part of `size` bytes, several times if that is short."""
    target = te.Target()
    lanes, streams = target.vector_bytes // 2, 4
    length = max(size // (4 * threads * streams * lanes), 1)
    sweeps = max((8 << 20) // size, 1)
    A = te.placeholder((threads, streams, te.var("length"), lanes))
    count = te.var("sweeps")
    again, k = te.reduce_axis((0, count)), te.reduce_axis((0, A.shape[2]))
    B = te.compute((threads, streams, lanes), lambda t, i, j: te.sum(A[t, i, k, j], [again, k]))
    schedule = te.create_schedule(B)
    stage = schedule[B]
    task, stream, lane = stage.leaf_iter_vars[:3]
    stage.reorder(task, again, k, stream, lane)
    stage.parallel(task)
    stage.unroll(stream)
    stage.vectorize(lane)
    data = te.nd.empty((threads, streams, length, lanes))
    np.asarray(data)[...] = 1
    seconds = _best(te.build(schedule, [A, count, B], target), data, sweeps).median
    return np.asarray(data).nbytes * sweeps / seconds / 1e9
