"""The instructions that schedules become, on each family of CPU."""

import gc
import platform
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import te
from te.frontend.cli import matmul
from tests.schedule.checks import chain, check, integers, row_sum, verify
from tests.support import guarded


class Cpu(NamedTuple):
    """A target, the floats in one of its vectors, and patterns for its instructions."""

    target: str
    lanes: int
    add: str
    fma: str
    store: str
    stack: str
    mask: str
    prefetch: str


def x86(cpu, lanes, register):
    return Cpu(
        f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}",
        lanes,
        add=rf"vaddps.*%{register}",
        fma=rf"vfmadd\d+ps.*%{register}",
        store=r"^(?!cmp|test|prefetch)\w+\s.*\)( \{%k\d\})?$",
        stack=r"%rsp|^push|^pop",
        mask=r"maskmov|%k\d|vpcmp|blend|gather|scatter",
        prefetch=r"^prefetch",
    )


CPUS = {
    "avx2": x86("core-avx2", 8, "ymm"),
    "avx512": x86("skylake-avx512", 16, "zmm"),
    "neon": Cpu(
        "llvm -mtriple=aarch64-linux-gnu",
        4,
        add=r"fadd\s+v\d+\.4s",
        fma=r"fmla\s+v\d+\.4s",
        store=r"^st",
        stack=r"\bsp\b",
        mask=r"^cm(gt|ge|hi|hs|eq)|^tbn?z|^b(sl|it|if)\b",
        prefetch=r"^prfu?m",
    ),
}
JUMP = r"^(j\w+|b|b\.\w+|[ct]bn?z)\s.*?(\.LBB\w+)$"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")


@pytest.fixture(params=CPUS)
def cpu(request):
    return CPUS[request.param]


def assembly(s, cpu):
    lines = te.build(s, target=cpu.target).get_source("asm").splitlines()
    return [re.sub(r"\s+(//|# ).*", "", line).strip() for line in lines]


def straight_loops(lines):
    """The instructions of each loop that has no branch but the one that repeats it."""
    found, label, block = [], None, []
    for line in lines:
        if line.endswith(":"):
            label, block = line[:-1], []
        elif jump := re.match(JUMP, line):
            found += [block] if jump[2] == label else []
            label, block = None, []
        elif not line.startswith("."):
            block.append(line)
    return found


def count(pattern, lines):
    return sum(bool(re.search(pattern, line)) for line in lines)


def busiest_loop(s, cpu, pattern):
    """Of the loops with no branch and no mask, the one with most of these instructions."""
    loops = [loop for loop in straight_loops(assembly(s, cpu)) if not count(cpu.mask, loop)]
    return max(loops, key=lambda loop: count(pattern, loop), default=[])


def add_one(size):
    A = te.placeholder((size,), name="A")
    B = te.compute((size,), lambda i: A[i] + 1, name="B")
    return te.create_schedule(B.op), B


def test_only_the_schedule_vectorizes(cpu):
    assert count(cpu.add, assembly(add_one(1024)[0], cpu)) == 0


@pytest.mark.sweep(cases=9)
@pytest.mark.parametrize("size", [1024, 1021, te.var("n")], ids=str)
@pytest.mark.parametrize("parallel", [False, True])
def test_main_loop_of_a_split_is_whole_vectors_with_no_mask(cpu, size, parallel):
    s, B = add_one(size)
    outer, inner = s[B].split(B.op.axis[0], 2 * cpu.lanes)
    s[B].vectorize(inner)
    if parallel:
        s[B].parallel(s[B].split(outer, 16)[0])
    assert count(cpu.add, busiest_loop(s, cpu, cpu.add)) == 2


@pytest.mark.parametrize("size", [1021, te.var("n")], ids=str)
def test_long_vector_loop_runs_as_whole_vectors(cpu, size):
    s, B = add_one(size)
    s[B].vectorize(B.op.axis[0])
    assert count(cpu.add, busiest_loop(s, cpu, cpu.add)) >= 1


def test_tail_of_an_outer_split_leaves_the_vectors_alone(cpu):
    s, B = add_one(128)
    outer, inner = s[B].split(B.op.axis[0], 8)
    s[B].split(outer, 3)
    s[B].vectorize(inner)
    code = te.build(s, target=cpu.target).get_source("ll")
    assert "fadd <8 x float>" in re.sub(r"fadd \w+ <", "fadd <", code)
    assert not re.search(r"masked|fadd (\w+ )?float", code)
    a = integers(128, dtype="float32")
    check(s, [a], a + 1)


def test_product_with_a_partial_vector_has_whole_ones_too(cpu):
    C = matmul.declare(127, 127, 127)
    s = te.create_schedule(C.op)
    _, lane = s[C].split(C.op.axis[1], 32)
    s[C].reorder(C.op.reduce_axis[0], lane)
    s[C].vectorize(lane)
    assert count(cpu.fma, busiest_loop(s, cpu, cpu.fma)) == 32 // cpu.lanes
    a = integers(127, 127, dtype="float32")
    check(s, [a, a], a @ a, targets=["llvm"])


def register_tile(sizes, cpu, cached):
    """Four rows of two vectors."""
    C = matmul.declare(*sizes)
    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local") if cached else C
    _, outer, row, lane = s[C].tile(*C.op.axis, 4, 2 * cpu.lanes)
    if cached:
        s[C].vectorize(lane)
        s[tile].compute_at(s[C], outer)
        row, lane = tile.op.axis
    s[tile].reorder(C.op.reduce_axis[0], row, lane)
    s[tile].unroll(row)
    s[tile].vectorize(lane)
    return s


@pytest.mark.sweep(cases=6)
@pytest.mark.parametrize("cached", [False, True], ids=["direct", "cache_write"])
@pytest.mark.parametrize(
    "sizes", [(64, 128, 64), (61, 131, 67), tuple(map(te.var, "mnl"))], ids=["even", "prime", "any"]
)
def test_accumulators_stay_in_registers(cpu, sizes, cached):
    loop = busiest_loop(register_tile(sizes, cpu, cached), cpu, cpu.fma)
    assert count(cpu.fma, loop) == 8, loop
    assert count(cpu.store, loop) == count(cpu.stack, loop) == 0, loop


@pytest.mark.sweep
@pytest.mark.parametrize("sizes", [(512, 512, 512), (997, 1003, 511)], ids=["even", "prime"])
def test_packed_product_fills_the_registers_and_spills_none(cpu, sizes):
    target = te.Target(cpu.target)
    loop = busiest_loop(matmul.packed(matmul.declare(*sizes), target, 2), cpu, cpu.fma)
    assert count(cpu.fma, loop) >= target.vector_registers * 3 // 4
    assert count(cpu.store, loop) == count(cpu.stack, loop) == 0, loop


def test_factored_sum_accumulates_in_vectors(cpu):
    s, _, B, k = row_sum(5, te.var("n"), dtype="float32")
    partial = s.rfactor(B, s[B].split(k, 2 * cpu.lanes)[1])
    s[partial].compute_at(s[B], s[B].op.axis[0])
    s[partial].reorder(*s[partial].op.reduce_axis, *partial.op.axis[::-1])
    s[partial].vectorize(partial.op.axis[0])
    loop = busiest_loop(s, cpu, cpu.add)
    assert count(cpu.add, loop) == 2, loop
    assert count(cpu.store, loop) == count(cpu.stack, loop) == 0, loop


def test_patterns_see_the_stores_of_a_loop_that_has_them(cpu):
    loop = busiest_loop(matmul.vectorized(matmul.declare(64, 1024, 64)), cpu, cpu.fma)
    assert count(cpu.fma, loop) and count(cpu.store, loop)


def test_prefetch_is_an_instruction(cpu):
    s, A, B, _ = row_sum(64, 16)
    assert count(cpu.prefetch, assembly(s, cpu)) == 0
    s[B].prefetch(A, B.op.axis[0], 4)
    assert count(cpu.prefetch, assembly(s, cpu)) == 1


def test_unrolling_copies_the_body(cpu):
    s, B = add_one(1000)
    s[B].unroll(s[B].split(B.op.axis[0], 5)[1])
    assert count(r"^(vaddss|fadd)", busiest_loop(s, cpu, "add")) == 5


def test_target_of_a_with_block_is_the_default():
    s, B = add_one(64)
    s[B].vectorize(B.op.axis[0])
    with te.Target(CPUS["neon"].target):
        assert "aarch64" in te.build(s).get_source("ll")
        assert "zmm" in te.build(s, target=CPUS["avx512"].target).get_source("asm")
    assert te.Target.current() is None


@pytest.mark.parametrize(
    ("method", "word"), [("vectorize", "vectorized"), ("parallel", "parallel")]
)
@pytest.mark.parametrize("attached", [False, True])
def test_vector_loop_around_another_warns_and_is_right(method, word, attached):
    s, _, B, C = chain(7, 11)
    s[C].vectorize(C.op.axis[0])
    inner = B if attached else C
    if attached:
        s[B].compute_at(s[C], C.op.axis[0])
    getattr(s[inner], method)(inner.op.axis[1])
    for _ in range(2):  # the second build comes from the cache
        with pytest.warns(
            te.ScheduleWarning, match=f"i of C is not vectorized.*{word} loop j"
        ) as w:
            kernel = te.build(s)
        assert [warning.filename for warning in w] == [__file__]
    verify(kernel, [integers(7, 11)], (integers(7, 11) + 1) * 2)


def test_vector_loop_around_a_call_with_effects_warns():
    def body(inputs, outputs):
        builder = te.tir.ir_builder.create()
        source, result = builder.buffer_ptr(inputs[0]), builder.buffer_ptr(outputs[0])
        with builder.for_range(0, 7, name="i", kind="vectorize") as i:
            result[i] = te.tir.call_extern("int32", "abs", source[i])
        return builder.get()

    A = te.placeholder((7,), "int32", name="A")
    B = te.extern((7,), [A], body, name="B", dtype="int32")
    with pytest.warns(te.ScheduleWarning, match="i of B is not vectorized.*a call of abs"):
        kernel = te.build(te.create_schedule(B.op))
    verify(kernel, [integers(7)], abs(integers(7)))


def test_strided_and_conditional_loads_are_vectorized_without_a_warning(cpu):
    A = te.placeholder((61, 3), name="A")
    B = te.compute((61,), lambda i: te.if_then_else(i > 0, A[i - 1, 2], 0.0) + A[i, 0], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], cpu.lanes)[1])
    with warnings.catch_warnings(action="error"):
        assert count(cpu.add, assembly(s, cpu))


@on_x86
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("vectorized", [False, True])
def test_float16_needs_no_helper_on_the_oldest_cpu(dtype, vectorized):
    A = te.placeholder((3,), dtype, name="A")
    B = te.compute((3,), lambda i: A[i].astype("float16"), name="B")
    s = te.create_schedule(B.op)
    if vectorized:
        s[B].vectorize(B.op.axis[0])
    kernel = te.build(s, target="llvm -mcpu=x86-64")
    assert not re.search(r"__trunc|__extend|__gnu_|vcvtps2ph", kernel.get_source("asm"))
    assert kernel(np.array([1, 65504, 65520], dtype)).tolist() == [1, 65504, np.inf]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Lists the files of an empty cache. A rewritten file has another inode."""
    te.build(add_one(1)[0])(np.zeros(1, "float32"))  # the runtime has entries of its own
    monkeypatch.setenv("TE_CACHE_DIR", str(tmp_path))
    return lambda: {(path, path.stat().st_ino) for path in tmp_path.rglob("*.entry")}


def in_parts():
    s, _, B, C = chain(te.var("n"))
    outer, inner = s[C].split(C.op.axis[0], nparts=3)
    s[C].vectorize(inner)
    s[B].compute_at(s[C], outer)
    return s


def test_second_build_comes_from_the_cache(entries):
    s, a = in_parts(), integers(37)
    kernels = [te.build(s)]
    first = entries()
    kernels.append(te.build(s))
    gc.collect()
    kernels += [te.build(s), te.build(in_parts())]
    assert entries() == first != set()
    for kernel in kernels:
        verify(kernel, [a], (a + 1) * 2)
        assert kernel.get_source("asm") == kernels[0].get_source("asm")


def test_another_process_finds_the_same_entry(entries):
    te.build(matmul.packed(matmul.declare(37, 131, 67), te.Target(), 1))
    script = (
        "import te; from te.frontend.cli import matmul; "
        "te.build(matmul.packed(matmul.declare(37, 131, 67), te.Target(), 1))"
    )
    command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
    subprocess.run(command, cwd=root, check=True)
    first = entries()
    subprocess.run(command, cwd=root, check=True)
    assert entries() == first
    assert sum(b"te_default_function" in path.read_bytes() for path, _ in first) == 1


def test_schedule_and_target_are_part_of_the_key(entries):
    s, B = add_one(64)
    te.build(s, target=CPUS["avx2"].target)
    before = len(entries())
    te.build(s, target=CPUS["avx512"].target)
    s[B].vectorize(B.op.axis[0])
    te.build(s, target=CPUS["avx2"].target)
    assert len(entries()) == before + 2


@pytest.mark.parametrize("lanes", [9, 17, 24, 32])
def test_masked_accesses_span_one_register_each(lanes):
    """LLVM splits a longer one itself, and can then drop the mask of a part."""
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], lanes)[1])
    kernel = te.build(s, [A, B])
    counts = re.findall(r"llvm\.masked\.\w+\.v(\d+)", kernel.program.host.text)
    assert counts and max(map(int, counts)) * 4 <= te.Target().vector_bytes
    for size in range(1, 2 * lanes):
        a, b = (guarded(np.arange(size, dtype="float32")) for _ in range(2))
        kernel(a, b)
        assert np.array_equal(b, a + 1)


@pytest.mark.parametrize("lanes", [3, 4, 6, 12])
def test_masked_accesses_fill_whole_registers(lanes):
    """LLVM widens any other itself, and can then read past the end of the array."""
    A = te.placeholder((te.var("n"), 3), name="A")
    B = te.compute((A.shape[0], 2), lambda i, j: A[i, j] + A[i * i % A.shape[0], 2], name="B")
    s = te.create_schedule(B.op)
    outer, lane = s[B].split(B.op.axis[0], lanes)
    s[B].reorder(outer, B.op.axis[1], lane)
    s[B].vectorize(lane)
    kernel, a = te.build(s, [A, B]), np.arange(39, dtype="float32").reshape(13, 3)
    counts = re.findall(r"llvm\.masked\.\w+\.v(\d+)", kernel.get_source())
    assert counts and all(int(count).bit_count() == 1 for count in counts)
    assert np.array_equal(kernel(a), a[:, :2] + a[np.arange(13) ** 2 % 13, 2:])
