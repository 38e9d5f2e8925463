import pytest


@pytest.fixture(params=["llvm", "interpret"])
def target(request):
    return request.param
