"""A child that is forked while another thread is inside te."""

import re
from pathlib import Path

import pytest

IN_CHILD = """
        import faulthandler, functools, gc, os, signal, sys, threading, time

        faulthandler.register(signal.SIGALRM, chain=True)

        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(80)
                work()
                sys.stdout.flush()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


def test_what_another_thread_holds_is_free_in_the_child(run_python, tmp_path):
    script = """
        import fcntl, te
        from te.autotune import records
        from te.codegen.driver import collector_paused

        theirs, mine = te.runtime.fork_safe_lock(), te.runtime.fork_safe_lock()
        members = vars(te.ComputeOp).values()
        cached = next(x for x in members if isinstance(x, functools.cached_property))
        computing = getattr(cached, "lock", theirs)
        holding, forked = threading.Event(), threading.Event()

        def hold():
            with theirs, computing, collector_paused(), open(os.environ["LOG"], "wb") as log:
                with records._locked(log, fcntl.LOCK_EX):
                    holding.set()
                    forked.wait()

        def work():
            records.Log(os.environ["LOG"]).check_writable()
            mine.release()
            print(theirs.acquire(False), computing.acquire(False), gc.isenabled())

        os.register_at_fork(after_in_parent=forked.set)
        threading.Thread(target=hold).start()
        holding.wait()
        with mine:
            in_child(work)
    """
    assert run_python(IN_CHILD + script, LOG=str(tmp_path / "log")) == ["True"] * 3


def test_a_fork_waits_for_an_import_of_te_but_not_for_the_programs_own(run_python, tmp_path):
    (tmp_path / "own.py").write_text("import __main__\n__main__.began.set(), __main__.done.wait()")
    script = """
        import te

        began, done = threading.Event(), threading.Event()
        threading.Thread(target=__import__, args=["own"]).start()
        began.wait()
        threading.Thread(target=lambda: te.create_schedule).start()
        while "te.schedule" not in sys.modules:
            time.sleep(0.001)
        start = time.monotonic()
        in_child(lambda: print(te.create_schedule.__name__, time.monotonic() - start < 50))
        done.set()
    """
    assert run_python(IN_CHILD + script, PYTHONPATH=str(tmp_path)) == ["create_schedule", "True"]


def test_a_fork_waits_for_a_progress_bar_that_is_being_written(run_python):
    script = """
        import io, te.autotune.progress

        class Slow(io.RawIOBase):
            writable = lambda self: True

            def write(self, data):
                writing.set(), time.sleep(0.1)
                return len(data)

        writing, sys.stderr = threading.Event(), io.TextIOWrapper(io.BufferedWriter(Slow()))
        threading.Thread(target=te.autotune.progress.Progress, args=([], 1, True)).start()
        writing.wait()
        in_child(lambda: (print("free", file=sys.stderr, flush=True), print("done")))
    """
    assert run_python(IN_CHILD + script) == ["done"]


def test_every_lock_is_known_to_the_fork_handlers():
    root = Path(__file__).parents[2]
    for folder in "te", "runtime", "schedule", "codegen", "autotune", "graph", "frontend", "topi":
        for path in (root / folder).rglob("*.py"):
            plain = re.search(r"(?<!await_at_fork\()threading\.R?Lock\(\)", path.read_text())
            assert not plain or path.name == "forks.py", path


WORK = {
    "kernel": "te.auto_build(doubled(n))(x)",
    "emulator": "te.auto_build(doubled(n), target='cuda -emulate')(x)",
    "model": "model.run(x)[0]",
    "pytorch": "te.frontend.torch.operator(B := doubled(n), B.op.input_tensors)(torch.ones(n))",
}


@pytest.mark.long
@pytest.mark.parametrize("kind", WORK)
def test_forks_at_every_stage_of_a_first_compile(kind, run_python, tmp_path):
    script = f"""
        import numpy as np, onnx.parser, te
        {"import torch" * (kind == "pytorch")}

        text = '<ir_version: 9, opset_import: ["" : 17]> g (float[n] x) => (float[n] y) '
        proto = onnx.parser.parse_model(text + "{{y = Add(x, x)}}")
        model = te.frontend.onnx.compile(proto, progress=False)

        def doubled(n):
            return te.placeholder((n,)) * 2

        def work(n):
            x = np.ones(n, "float32")
            assert ({WORK[kind]}).tolist() == [2] * n

        def keep_compiling():
            for n in range(100, 10**6):
                work(n)
                if done:
                    return

        done, children = False, []
        (thread := threading.Thread(target=keep_compiling)).start()
        for number in range(8):
            time.sleep(0.01 * 2**number)
            if (child := os.fork()) == 0:
                signal.alarm(80)
                work(number + 1)
                os._exit(not gc.isenabled())
            children.append(child)
        done = True
        thread.join()
        print(*(os.waitpid(child, 0)[1] for child in children))
    """
    assert run_python(IN_CHILD + script, TE_CACHE_DIR=str(tmp_path)) == ["0"] * 8
