import pytest
import torch

from te.frontend.torch.dynamo import parts


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that the back end compiles during the test."""
    found, compile_graph = [], parts.compile_graph

    def record(*arguments, **keywords):
        found.append(compile_graph(*arguments, **keywords))
        return found[-1]

    monkeypatch.setattr(parts, "compile_graph", record)
    return found
