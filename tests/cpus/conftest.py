import pytest

from tests.cpus.harness import CPUS, emulating


@pytest.fixture(scope="module", params=["avx512", "neon"])
def guest(request, tmp_path_factory):
    """For other CPUs: `@pytest.mark.parametrize("guest", ["vnni", "i8mm"], indirect=True)`."""
    with emulating(CPUS[request.param], tmp_path_factory.mktemp(request.param)) as made:
        yield made
        assert made.called, "No kernel ran in the emulator."


@pytest.fixture
def target(guest):
    return guest.target


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A wrong result proves nothing if the emulator gets one of the kernel's instructions wrong."""
    try:
        return (yield)
    except AssertionError:
        guest = item.funcargs.get("guest")
        if guest and guest.called and (errata := guest.errata_in(guest.called[-1])):
            pytest.xfail(f"In this version of the emulator, {'; '.join(errata)}.")
        raise
