"""The most arithmetic and the most bytes that this CPU manages in a second, by te's own kernels."""

import functools
from typing import NamedTuple

import numpy as np

import te
from te.runtime import timing
from te.runtime.kernel import Kernel

_SECONDS = 0.08
_LARGEST_SWEEP = 512 << 20


class Ceilings(NamedTuple):
    dtype: str
    threads: int
    gflops: float
    memory_gb_per_s: float
    # For as much data as the compared kernels have, if that stays in a cache.
    cached_gb_per_s: float | None


def measure_ceilings(dtype: str, fastest: timing.Timing) -> Ceilings:
    """They are kept, unless `fastest` beats them: the machine may have been busy at the time."""
    found = _ceilings(dtype, fastest.bytes)
    bandwidth = found.cached_gb_per_s or found.memory_gb_per_s
    if fastest.gflops <= found.gflops and fastest.gb_per_s <= bandwidth:
        return found
    _arithmetic.cache_clear()
    _bandwidth.cache_clear()
    return _ceilings(dtype, fastest.bytes)


def _ceilings(dtype: str, data_bytes: int) -> Ceilings:
    dtype = "float64" if dtype == "float64" else "float32"
    threads, last_cache = te.runtime.num_threads(), te.Target().cache_bytes[-1]
    memory = _bandwidth(min(4 * last_cache, _LARGEST_SWEEP), threads)
    cached = None
    if data_bytes <= last_cache:
        # A power of two, so that few sizes are ever measured. Less data is only call overhead.
        cached = _bandwidth(max(1 << max(data_bytes.bit_length() - 1, 0), 16 << 10), threads)
    cached = cached if cached and cached > 1.2 * memory else None
    return Ceilings(dtype, threads, _arithmetic(dtype, threads), memory, cached)


def _best(kernel: Kernel, *inputs: object) -> timing.Timing:
    """A ceiling is the fastest sample, since whatever disturbs one only slows it."""
    return kernel.measure(lambda watch: (min(timing.run_for(watch, _SECONDS)),), inputs, {})


@functools.cache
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


@functools.cache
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
