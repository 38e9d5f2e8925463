import gc
import os
import sys

import pytest

from te.frontend import build_workers
from te.ir import verify
from tests import sweeps

# Hundreds of subprocesses import te. Each would spend half a second on compiling its source, and
# more on the threads of NumPy's BLAS, which spin while they wait.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# These start first, so that no worker is left with one of them when the others have finished.
SLOWEST_FILES = [
    "tests/test_docs.py",
    "tests/test_project.py",
    "tests/test_tutorials.py",
    "tests/tutorials/test_llama.py",
    "tests/gpu_runtime/test_stand_in.py",
    "tests/schedule/test_scale.py",
    "tests/autotune/test_measuring.py",
    "tests/autotune/test_search.py",
    "tests/auto/test_cpu.py",
    "tests/cuda/test_nvcc.py",
    "tests/gpu_report/test_command.py",
    "tests/fuzz/test_random_schedules.py",
    "tests/classic/test_scripts.py",
]


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory, request):
    """Keeps the tests out of the user's cache of compiled kernels. A run's workers share one."""
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TE_CACHE_DIR", str(folder / "kernels"))
        yield


@pytest.fixture(scope="session")
def sweep_size(request):
    """Chooses between the size of a sweep in `make test` and its full size."""
    return lambda quick, full: full if sweeps.are_full(request.config) else quick


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run CUDA tests on a GPU, not emulated")
    parser.addoption("--long", action="store_true", help="run the sweeps in full, and nothing else")
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist starts with the files of the most tests
    config.addinivalue_line("markers", "gpu: needs pycuda and a GPU, and runs only with --gpu")
    config.addinivalue_line("markers", "long: a sweep, which runs only with --long")
    config.addinivalue_line("markers", "sweep(cases): only a share runs without --long")
    config.addinivalue_line("markers", "no_gpu: is about having no GPU, and never runs with --gpu")


def pytest_collection_modifyitems(config, items):
    unwanted = "no_gpu" if config.getoption("--gpu") else "gpu"
    wanted = sweeps.select([x for x in items if not x.get_closest_marker(unwanted)], config)
    config.hook.pytest_deselected(items=[x for x in items if x not in wanted])
    items[:] = [x for x in items if x in wanted]
    if hasattr(config, "workerinput"):
        ranks = {name: rank for rank, name in enumerate(SLOWEST_FILES)}
        items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


def pytest_collection_finish():
    """Spares each garbage collection a walk over PyTorch, ONNX and the collected tests."""
    gc.collect()
    gc.freeze()


def _fail_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"With --no-skips: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture
def cuda_target(request, monkeypatch):
    """The target "cuda": emulated, or with --gpu on a GPU, which must then be there."""
    if request.config.getoption("--gpu"):
        import te

        monkeypatch.delenv("TE_CUDA_EMULATE", raising=False)
        te.cuda().sync()  # raises, with what is missing
    else:
        monkeypatch.setenv("TE_CUDA_EMULATE", "1")
    return "cuda"


verify.is_enabled = True
# The tests keep all cores busy already, and a worker would not verify.
build_workers.LEAST_JOBS = sys.maxsize
