import pytest

from tests.cpus.harness import CPUS, emulating


@pytest.fixture(scope="module", params=["avx512", "neon"])
def guest(request, tmp_path_factory):
    """For other CPUs: `@pytest.mark.parametrize("guest", ["vnni", "i8mm"], indirect=True)`."""
    with emulating(CPUS[request.param], tmp_path_factory.mktemp(request.param)) as made:
        yield made
        assert made.calls, "No kernel ran in the emulator."


@pytest.fixture
def target(guest):
    return guest.target
