import pytest

from te.ir import verify


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache of compiled kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run CUDA tests on a GPU, not emulated")
    parser.addoption("--long", action="store_true", help="run the sweeps, and nothing else")
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs pycuda and a GPU, and runs only with --gpu")
    config.addinivalue_line("markers", "long: a sweep, which runs only with --long")
    config.addinivalue_line("markers", "no_gpu: is about having no GPU, and never runs with --gpu")


def pytest_collection_modifyitems(config, items):
    unwanted = "no_gpu" if config.getoption("--gpu") else "gpu"

    def is_wanted(item):
        is_long = item.get_closest_marker("long") is not None
        return is_long == config.getoption("--long") and not item.get_closest_marker(unwanted)

    config.hook.pytest_deselected(items=[x for x in items if not is_wanted(x)])
    items[:] = filter(is_wanted, items)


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
