import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import te
from te.runtime.pool import openmp, threads
from te.targets import cores
from tests.runtime import handwritten

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

COUNT_VISITS = """
  %visits = getelementptr i64, ptr %out, i64 %i
  atomicrmw add ptr %visits, i64 1 monotonic
"""
# Sleeping lets every worker take part, however few cores there are.
SLEEP = "call i32 @usleep(i32 500)\n"
USLEEP = "declare i32 @usleep(i32)\n"

PRELUDE = """
        import os, threading, numpy as np, te
        from tests.runtime import kernels
        def thread_count(): return len(os.listdir("/proc/self/task"))
        a = np.arange(100_000)
"""


@pytest.fixture(params=["own", "pytorch"])
def either_threads(request):
    """The pool's own threads, or two of PyTorch's and as many of its own as it takes."""
    torch = pytest.importorskip("torch")
    openmp.look_for_pytorch()
    parallel, count = openmp.table[0], torch.get_num_threads()
    torch.set_num_threads(2)
    openmp.table[0] = parallel if request.param == "pytorch" else None
    yield
    openmp.table[0] = parallel
    torch.set_num_threads(count)


@pytest.fixture(scope="module")
def count_visits():
    return handwritten.parallel_loop(COUNT_VISITS)


@pytest.mark.parametrize("thread_count", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [-1, 0, 1, 2, 11, 97, 100_003])
def test_each_iteration_runs_once(count_visits, either_threads, set_threads, thread_count, count):
    set_threads(thread_count)
    out = np.zeros(max(count, 0) + 1, "int64")
    for _ in range(20):
        count_visits(out, count)
    assert (out[:-1] == 20).all()
    assert out[-1] == 0


def test_concurrent_callers(count_visits, either_threads, set_threads):
    set_threads(4)

    def call(count):
        out = np.zeros(count, "int64")
        for _ in range(200):
            count_visits(out, count)
        return (out == 200).all()

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(call, [2, 3, 11, 64, 1000, 5003, 7, 20_011]))


def test_worker_numbers_follow_the_thread_count_down_and_up(either_threads, set_threads):
    body = SLEEP + "%at = getelementptr i64, ptr %out, i64 %i\n store i64 %worker, ptr %at"
    kernel = handwritten.parallel_loop(body, USLEEP)
    for thread_count in 4, 2, 1, 3:
        set_threads(thread_count)
        out, seen = np.zeros(60, "int64"), set()
        for _ in range(200):  # the system may be slow to run a worker
            kernel(out, 60)
            seen |= set(out.tolist())
            if len(seen) >= thread_count:
                break
        assert seen == set(range(thread_count))


def test_a_nested_loop_stays_on_its_worker(either_threads, set_threads):
    body = """
      %inner = getelementptr i64, ptr %out, i64 %i
      store i64 %worker, ptr %inner
      %parallel_for = load ptr, ptr %context
      call void %parallel_for(ptr %context, ptr @inner_task, ptr %inner, i64 5)
    """
    # Leaves 5 if every inner iteration ran, and on the worker of the outer one.
    inner_task = """
    define internal void @inner_task(ptr %place, i64 %begin, i64 %end, i64 %worker) {
      %outer = load i64, ptr %place
      %count = sub i64 %end, %begin
      %is_same = icmp eq i64 %outer, %worker
      %result = select i1 %is_same, i64 %count, i64 -1
      store i64 %result, ptr %place
      ret void
    }"""
    set_threads(4)
    out = np.zeros(40, "int64")
    handwritten.parallel_loop(SLEEP + body, USLEEP + inner_task)(out, 40)
    assert out.tolist() == [5] * 40


def test_workers_have_room_for_a_megabyte_on_the_stack(either_threads, set_threads):
    helper = """
    declare ptr @memset(ptr, i32, i64)
    define internal i64 @use_stack() {
      %room = alloca [1048576 x i8], align 8
      call ptr @memset(ptr %room, i32 1, i64 1048576)
      %word = load volatile i64, ptr %room
      ret i64 %word
    }"""
    body = """
      %word = call i64 @use_stack()
      %at = getelementptr i64, ptr %out, i64 %i
      store i64 %word, ptr %at
    """
    set_threads(3)
    out = np.zeros(30, "int64")
    handwritten.parallel_loop(SLEEP + body, USLEEP + helper)(out, 30)
    assert out.tolist() == [0x0101010101010101] * 30


def test_workers_round_as_the_caller_does(either_threads, set_threads):
    body = """
      %at = getelementptr i64, ptr %out, i64 %i
      %integer = load i64, ptr %at
      %rounded = sitofp i64 %integer to double
      %result = fptosi double %rounded to i64
      store i64 %result, ptr %at
    """
    kernel = handwritten.parallel_loop(SLEEP + body, USLEEP)
    set_threads(3)
    nearest, truncated = np.full((2, 30), 2**60 - 1)
    kernel(nearest, 30)
    set_rounding = ctypes.CDLL(None).fesetround
    assert set_rounding(0xC00 if os.uname().machine == "x86_64" else 0xC00000) == 0  # toward zero
    try:
        kernel(truncated, 30)
    finally:
        set_rounding(0)
    assert (set(nearest), set(truncated)) == ({2**60}, {2**60 - 128})


@linux_only
def test_threads_start_at_the_first_parallel_call_and_then_sleep(run_python):
    script = """
        os.environ["TE_NUM_THREADS"] = "3"
        before = set(os.listdir("/proc/self/task"))
        kernel = kernels.parallel_double()
        kernels.copy(dtype="int64")(a)
        print(thread_count() - len(before))
        kernel(a)
        workers = set(os.listdir("/proc/self/task")) - before
        def state(task): return open(f"/proc/self/task/{task}/stat").read().split()[2]
        while {state(worker) for worker in workers} != {"S"}:
            threading.Event().wait(0.01)
        print(len(workers), te.runtime.num_threads(), (kernel(a) == 2 * a).all())
    """
    assert run_python(PRELUDE + script) == ["0", "2", "3", "True"]


@linux_only
def test_fork_from_any_thread_while_the_pool_and_the_compiler_are_busy(run_python):
    script = """
        import signal
        from tests.runtime import handwritten
        kernel, is_done = kernels.parallel_double(), False
        kernel(a)
        def keep_busy(work):
            while not is_done:
                work()
        def fork():
            if (child := os.fork()) == 0:
                signal.alarm(60)
                handwritten.build(handwritten.DO_NOTHING)()
                os._exit(0 if (kernel(a) == 2 * a).all() and thread_count() == 3 else 1)
            print(os.waitpid(child, 0)[1], flush=True)
        fork()
        works = [lambda: kernel(a), lambda: handwritten.build(handwritten.DO_NOTHING)]
        busy = [threading.Thread(target=keep_busy, args=[work]) for work in works]
        for thread in busy:
            thread.start()
        for _ in range(3):
            fork()
            forker = threading.Thread(target=fork)
            forker.start()
            forker.join()
        is_done = True
        print((kernel(a) == 2 * a).all())
    """
    assert run_python(PRELUDE + script, TE_NUM_THREADS="3") == ["0"] * 7 + ["True"]


def test_exit_while_a_daemon_thread_is_inside_a_kernel(run_python):
    script = """
        kernel, has_run = kernels.parallel_double(), threading.Event()
        def forever(kernel, a, b):
            while True:
                kernel(a, b)
                has_run.set()
        threading.Thread(target=forever, args=(kernel, a, a.copy()), daemon=True).start()
        print(has_run.wait())
    """
    assert run_python(PRELUDE + script, TE_NUM_THREADS="3") == ["True"]


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_in_the_environment(monkeypatch, text):
    monkeypatch.setattr(threads, "count", ctypes.c_int64(0))
    monkeypatch.setenv("TE_NUM_THREADS", text)
    kernel, out = handwritten.parallel_loop(COUNT_VISITS), np.zeros(2, "int64")
    with pytest.raises(te.Error, match=f"TE_NUM_THREADS is '{text}', expected an integer"):
        kernel(out, 2)
    monkeypatch.setenv("TE_NUM_THREADS", "2")
    kernel(out, 2)
    assert out.tolist() == [1, 1]


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", None, 10**6])
def test_set_num_threads_refuses(count):
    with pytest.raises(te.ArgumentError, match="integer from 1 to"):
        te.runtime.set_num_threads(count)


@linux_only
@pytest.mark.parametrize(("quotas", "expected"), [([], 6), ([8], 6), ([4, 2], 2)])
def test_the_default_follows_affinity_and_quota(monkeypatch, quotas, expected):
    monkeypatch.setattr(threads, "count", ctypes.c_int64(0))
    monkeypatch.delenv("TE_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)))
    monkeypatch.setattr(cores, "cgroup_quotas", lambda: quotas)
    assert te.runtime.num_threads() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        ("0::/elsewhere", {"cpu.max": "50000 100000"}, [1]),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, [2]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("", {}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cores.cgroup_quotas(str(tmp_path / "membership"), str(tmp_path))) == expected
