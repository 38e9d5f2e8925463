"""Measures this CPU for the cost model: python -m benchmarks.calibration

It prints each measured field of `schedule/auto/cpu/machine.py` beside the value that te ships for
the family. The probes are te kernels. A chain of integer operations gives the length of a cycle.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from te.schedule.auto.cpu.machine import Machine

SHIPPED = Machine.of(te.Target("llvm"))
LANES, TERMS = SHIPPED.lanes(4), 512


def seconds(kernel: Any, *arrays: Any) -> float:
    given = [x if isinstance(x, te.nd.NDArray) else te.nd.array(x) for x in arrays]
    return min(kernel.benchmark(*given).median for _ in range(3))


def chain(dtype: str, step: Callable[[Any, Any], Any], width: int = 1) -> float:
    """The seconds of one step of `width` independent chains, whose operand is in the cache."""
    fold = te.comm_reducer(step, lambda t: te.const(1, t))
    X = te.placeholder((TERMS,), dtype)
    turn, k = te.reduce_axis((0, 64)), te.reduce_axis((0, TERMS))
    Start = te.placeholder((width,), dtype)
    Y = te.compute((width,), lambda j: fold(X[k], axis=[turn, k], init=Start[j]))
    s = te.create_schedule(Y)
    vector, lane = s[Y].split(Y.op.axis[0], LANES)
    s[Y].reorder(turn, k, vector, lane)
    s[Y].unroll(vector)
    s[Y].vectorize(lane)
    arrays = np.ones(TERMS, dtype), np.ones(width, dtype), np.ones(width, dtype)
    return seconds(te.build(s, [X, Start, Y]), *arrays) / (64 * TERMS)


def sweep(rows: int, pitch: int, vectors: int, pick: Any = None, work: int = 0) -> float:
    """The seconds to add up one vector, of so many at the start of each row."""
    turns, width = max((1 << 22) // (rows * vectors * LANES), 1), vectors * LANES
    X, Index = te.placeholder((rows, pitch), "int32"), te.placeholder((rows, width), "uint8")
    turn, k = te.reduce_axis((0, turns)), te.reduce_axis((0, rows))

    def term(j: Any) -> Any:
        row = k * (k + 1) // 2 % rows if work else k  # in an order that no prefetcher foresees
        value = X[row, pick(Index[k, j], j) if pick else j]
        for n in range(work):
            value = (value ^ (n + 1)) + n
        return value

    Y = te.compute((width,), lambda j: te.sum(term(j), [turn, k]))
    s = te.create_schedule(Y)
    vector, lane = s[Y].split(Y.op.axis[0], LANES)
    s[Y].reorder(turn, k, vector, lane)
    s[Y].unroll(vector)
    s[Y].vectorize(lane)
    arrays = (
        np.ones((rows, pitch), "int32"),
        np.ones((rows, width), "uint8"),
        np.ones(width, "int32"),
    )
    return seconds(te.build(s, [X, Index, Y]), *arrays) / (turns * rows * vectors)


def filling(rounds: int, count: int, value: Callable[..., Any], parallel: bool) -> float:
    """The seconds of one round of a scan, which stores `count` elements."""
    X, State = te.placeholder((2 * count,), "int32"), te.placeholder((rounds + 1, count), "int32")
    Step = te.compute(State.shape, lambda t, j: value(X, State[t - 1], j) + t + State[t - 1, 0])
    Scan = te.scan(te.compute((1, count), lambda *_: 0), Step, State)
    Last = te.compute((count,), lambda j: Scan[rounds, j])
    s = te.create_schedule(Last)
    outer, lane = s[Step].split(Step.op.axis[1], 4 * LANES)
    s[Step].vectorize(lane)
    if parallel:
        s[Step].parallel(outer)
    arrays = np.ones(2 * count, "int32"), np.ones(count, "int32")
    return seconds(te.build(s, [X, Last]), *arrays) / rounds


def branching(flags: Any) -> float:
    Flags, k = te.placeholder((len(flags), 1), "int32"), te.reduce_axis((0, len(flags)))
    inner = te.reduce_axis((0, Flags[k, 0]))
    Y = te.compute((1,), lambda _: te.sum(Flags[inner, 0], [k, inner]))
    kernel = te.build(te.create_schedule(Y), [Flags, Y])
    return seconds(kernel, flags[:, None].astype("int32"), np.ones(1, "int32")) / len(flags)


def waking() -> float:
    """What a parallel loop with nothing to do adds, once the threads have stopped spinning."""
    Y = te.compute((SHIPPED.threads, 64), lambda i, j: i + j)
    s, result = te.create_schedule(Y), np.ones((SHIPPED.threads, 64), "int32")
    serial = te.build(s)
    s[Y].parallel(Y.op.axis[0])

    def after_a_rest(kernel: Any) -> float:
        time.sleep(0.005)
        serial(result)
        start = time.perf_counter()
        kernel(result)
        return time.perf_counter() - start

    kernels = serial, te.build(s)
    alone, together = np.median([list(map(after_a_rest, kernels)) for _ in range(40)], axis=0)
    return float(together - alone)


def measure() -> dict[str, Any]:
    cycle = chain("int64", lambda x, y: (x ^ y) + y) / 2
    line, size, caches = SHIPPED.line_bytes, SHIPPED.vector_bytes, SHIPPED.caches
    many, small = SHIPPED.accumulators, 1024

    def bandwidth(working_set: int) -> float:
        return size * cycle / sweep(working_set // (8 * size), 8 * LANES, 8)

    def each_line(rows: int, pitch_bytes: int, work: int = 0) -> float:
        """Beyond the time of a few lines that follow each other."""
        far, near = (
            sweep(n, pitch // 4, line // size, work=work)
            for n, pitch in ((rows, pitch_bytes), (128, line))
        )
        return (far - near) * (line // size) / cycle

    flags = np.random.default_rng(0).integers(0, 2, 1 << 17)
    copying = filling(1000, small, lambda *_: 0, False) * LANES / small / cycle
    shuffling = filling(1000, small, lambda X, _, j: X[2 * j], False) * LANES / small / cycle
    # Each thread reads what another wrote in the step before.
    handover = filling(1000, small, lambda _, old, j: old[small - 1 - j], True) / cycle
    levels = *(n // 4 for n in caches), 8 * caches[2]
    return {
        "arithmetic_ports": many
        * cycle
        / chain("float32", lambda x, y: te.fma(x, y, y), many * LANES),
        "load_ports": bandwidth(levels[0]) / size,
        "store_ports": 1 / copying,
        "shuffle_ports": 2 / shuffling,  # a stride of 2 takes two of them
        "latency": chain("float32", lambda x, y: te.fma(x, y, y), LANES) / cycle,
        "gather_cycles": sweep(4, 256, 4, lambda index, _: index.astype("int32")) / LANES / cycle,
        "branch_miss": 2 * (branching(flags) - branching(np.sort(flags))) / cycle,
        "bandwidths": [bandwidth(n) for n in levels],
        "line_cycles": [
            each_line(128, 5 * line),
            each_line(128, SHIPPED.page_bytes // 4),
            # With as much work as a tile has, which leaves room for few misses at a time.
            each_line(1 << 16, SHIPPED.page_bytes + line, many // 2),
        ],
        "wake_cycles": (waking() / cycle * handover) ** 0.5,  # they may be asleep, or spinning
        "handover_cycles": handover,
    }


def main() -> None:
    print("| Field | Measured | Shipped |\n|---|---|---|")
    for name, found in measure().items():
        pair = (np.atleast_1d(x) for x in (found, getattr(SHIPPED, name)))
        print(f"| {name} | {' | '.join(', '.join(f'{x:.3g}' for x in row) for row in pair)} |")


if __name__ == "__main__":
    main()
