import importlib

import pytest

from te.frontend import classic
from te.frontend.classic.tir import intrinsics
from te.runtime import callbacks


@pytest.fixture
def tvm(monkeypatch):
    """The layer, for one test. What the test registers ends with it."""
    monkeypatch.setattr(intrinsics, "_rules", {})
    monkeypatch.setattr(callbacks, "_registry", {})
    classic.install()
    yield importlib.import_module("tvm")
    classic.uninstall()
