import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache of compiled kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
