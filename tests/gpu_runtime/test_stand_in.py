"""The real pycuda drives the runtime against a stand-in for the driver, in new processes."""

import re
import textwrap

import pytest

from te.runtime.gpu import driver
from te.targets import cuda_driver
from tests.export import kernels
from tests.gpu_runtime import stand_in, toolkit

pytestmark = pytest.mark.no_gpu


@pytest.fixture(scope="module")
def paths(needs_nvcc, tmp_path_factory):
    pycuda = toolkit.pycuda()
    return str(stand_in.build(tmp_path_factory.mktemp("driver"), pycuda)), str(pycuda)


@pytest.fixture
def run(run_python, paths):
    start = f"""
        import os, sys, threading, numpy as np, te
        from tests.gpu_runtime import programs, stand_in
        driver = stand_in.install(*{paths})
        a = np.ones(4, "float32")
        def complaint(work):
            try:
                work()
            except te.DeviceError as error:
                print(error, flush=True)
    """
    return lambda script, **options: run_python(
        textwrap.dedent(start) + textwrap.dedent(script), **options
    )


def test_the_tests_for_a_gpu_pass_on_the_stand_in(run):
    files = [
        "test_calls.py",
        "test_arrays.py",
        "test_generated.py",
        "test_streams.py",
        "on_stand_in.py",
    ]
    # pycuda only warns when it has to leak something.
    options = ["--gpu", "-qx", "--tb=short", "-W", "error::UserWarning", "-p", "no:cacheprovider"]
    options.append("--disable-plugin-autoload")  # pycuda's folder has packages that bring some
    arguments = [*options, *(f"tests/gpu_runtime/{name}" for name in files)]
    assert " passed" in run(f"import pytest; sys.exit(pytest.main({arguments}))")


def test_building_starts_nothing(run):
    script = """
        programs.add("cuda").get_source()
        print(sum(driver.calls.values()), "pycuda" in sys.modules)
        print(te.cuda().exist, te.cuda().device_name, driver.calls["cuDevicePrimaryCtxRetain"])
    """
    assert run(script).split() == ["0", "False", "True", "Stand-in", "0"]


def test_each_missing_part_is_named(run):
    script = """
        call = lambda: programs.add("cuda")(a, a)
        for driver.start_status in 34, 100, 803, 3:
            complaint(call)
        assert "pycuda" not in sys.modules
        driver.start_status = 0
        class Absent:
            def find_spec(name, *rest):
                if name == "pycuda":
                    raise ModuleNotFoundError(name=name)
        sys.meta_path.insert(0, Absent)
        complaint(call)
        sys.meta_path.remove(Absent)
        te.runtime.gpu.nvcc.find = lambda: None
        complaint(call)
    """
    reasons = "stub", "finds no GPU", "error 803", "spawn", "te-compiler[cuda]", "nvcc is not"
    for line, reason in zip(run(script).splitlines(), reasons, strict=True):
        assert reason in line
        assert "TE_CUDA_EMULATE=1" in line


def test_objects_die_on_any_thread_and_the_exit_is_clean(run):
    script = """
        kept = []
        def work():
            kept.extend([programs.chain("cuda"), te.nd.array(a, te.cuda())])
            kept.append(kept[-2](kept[-1]))
        for _ in range(2):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        del kept[:3]
        work()
        print(kept[-1].numpy()[0], driver.calls["cuModuleUnload"], flush=True)
    """
    assert run(script) == "5.0 1"


def test_a_fault_on_the_gpu_is_a_device_error_and_the_exit_is_clean(run):
    script = """
        add = programs.add("cuda")
        driver.faults.append("an illegal address")
        add(a, a)
    """
    assert re.search(r"te.DeviceError: The CUDA driver .*error 700.*\Z", run(script, status=1))


def test_the_child_of_a_fork_is_told_to_spawn(run):
    script = """
        add, array = programs.add("cuda"), te.nd.array(a, te.cuda())
        add(array, array)
        if not (child := os.fork()):
            before = driver.calls.copy()
            for work in lambda: add(a, a), lambda: add(array, array), array.numpy, te.cuda().sync:
                complaint(work)
            del add, array
            assert not te.cuda().exist and driver.calls == before
            assert programs.add("cuda -emulate")(a, a)[0] == 2
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0 and add(a, a)[0] == 2
    """
    assert run(script).count('get_context("spawn")') == 4


def test_with_pycuda_and_no_driver_nvcc_is_still_heard(run_python, paths):
    script = f"""
        import sys, te
        from tests.gpu_runtime import programs
        sys.path.append({paths[1]!r})
        print(programs.add("cuda -arch=sm_80", head="// no driver\\n").resources[0].name)
        try:
            programs.add("cuda -arch=sm_80", head="#error out of cheese\\n").resources
        except te.DeviceError as error:
            print("out of cheese" in str(error), "pycuda.compiler" in sys.modules)
    """
    assert run_python(script).split() == ["add", "True", "True"]


def test_the_drivers_constants_are_those_of_its_header(needs_nvcc):
    header = (toolkit.root() / "include/cuda.h").read_text()
    items = (vars(cuda_driver) | vars(driver)).items()
    constants = {name: value for name, value in items if name.isupper() and type(value) is int}
    assert len(constants) == 17
    for name, ours in constants.items():
        value = re.search(rf"\b(?:CU|CUDA_ERROR){name} += (\w+)", header)[1]
        assert int(value, 0) == ours, name


def test_schedules_are_made_for_the_gpu_at_hand(run):
    script = """
        import topi
        from tests.gpu_runtime.stand_in import driver as settings
        settings.CAPABILITIES = 75, 86
        total = topi.sum(te.placeholder((1 << 24,)))
        steps = lambda options: te.auto_schedule(total, f"cuda {options}").as_python()
        assert steps("") == steps("-emulate -multiprocessors=4") != steps("-emulate")
        for options in "", "-arch=sm_90", "-multiprocessors=7 -shared-kib=50", "-emulate":
            print(*te.Target(f"cuda {options}").gpu[1:])
        print(driver.calls["cuDevicePrimaryCtxRetain"])
    """
    expected = ["75 65536 4", "90 232448 132", "75 51200 7", "80 49152 108", "0"]
    assert run(script).splitlines() == expected


def test_the_tuner_compiles_before_it_takes_the_timing_lock(run):
    script = """
        import contextlib
        from te.autotune.measuring import jobs, quiet, transport, worker
        from te.runtime.gpu import nvcc
        events, compile_source = [], nvcc.compile_source
        quiet.machine = lambda alone: contextlib.nullcontext(events.append(f"alone={alone}"))
        nvcc.compile_source = lambda *given: events.append("nvcc") or compile_source(*given)
        A = te.placeholder((2000,))
        B = A * 2
        packed = transport.pack(te.auto_schedule(B, "cuda"), [A, B], {})
        job = jobs.Job("cuda", packed, (packed,), reschedules=False, turns=1, timeout=60)
        print(worker.Worker(lambda step: None).serve(job).status, *events)
    """
    assert run(script) == "ok alone=False nvcc nvcc alone=True"


def test_tuning_measures_by_the_drivers_events(run, paths):
    install = f"from tests.gpu_runtime import stand_in; stand_in.install(*{paths}); "
    script = f"""
        from te.runtime import worker_process as process
        from tests.gpu_runtime.stand_in.driver import SECONDS_PER_LAUNCH
        process._START = {install!r} + process._START.replace("sys.path[:] =", "sys.path +=")
        doubled = te.placeholder((2000,)) * 2
        result = te.autotune.Tuner(doubled, "cuda", trials=3, progress=False).run()
        print(*(round(trial.seconds / SECONDS_PER_LAUNCH, 2) for trial in result.history))
    """
    assert run(script) == "1.0 1.0 1.0"


def test_a_gpu_runs_an_exported_kernel_without_nvcc(run, tmp_path, monkeypatch):
    monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
    kernels.lookup("cuda").export_library(tmp_path / "x.so")
    script = f"""
        from te.runtime.gpu import nvcc
        from tests.export.kernels import LOOKED_UP, ROWS, TABLE
        nvcc.find = lambda: None
        loaded = te.load_module("{tmp_path}/x.so")
        for number in 0, 1:
            result = loaded(te.nd.array(TABLE, te.cuda(number)), ROWS, 0.5).numpy()
            print(te.cuda(number).compute_version, (result == LOOKED_UP).all())
        print(driver.calls["cuLaunchKernel"], "llvmlite" in sys.modules)
    """
    assert run(script).splitlines() == ["8.0 True", "8.6 True", "4 False"]
