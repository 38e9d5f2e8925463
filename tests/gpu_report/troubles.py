"""A part of the report in which all that can go wrong does."""

import atexit
import os
import time

from tools.gpu_report.findings import need

_state = {"is_spoiled": False}


def spoil():
    """As a driver's error does, for the rest of the process."""
    _state["is_spoiled"] = True
    raise RuntimeError("an illegal address")


def work():
    assert not _state["is_spoiled"]
    print("a warning")
    return "fine"


CHECKS = {
    "spoils": spoil,
    "follows": work,
    "aborts": os.abort,
    "hangs": lambda: time.sleep(600),
    "lacks": lambda: need("an_absent_peer"),
    "aborts at exit": lambda: atexit.register(os.abort) and None,
}
