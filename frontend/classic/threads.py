"""Follows `TVM_NUM_THREADS`, which scripts set at any time."""

import os

from te import runtime
from te.errors import Error
from te.targets import cores

_followed = ""


def follow_environment() -> None:
    """Applies the variable if it changed. So `set_num_threads` holds until it does."""
    global _followed
    text = os.environ.get("TVM_NUM_THREADS", "")
    if text != _followed:
        if text.strip() and not text.strip().isdecimal():
            raise Error(f"TVM_NUM_THREADS is {text!r}, expected a number of threads.")
        count = min(int(text.strip() or 0), cores.MOST_THREADS)
        runtime.set_num_threads(count or cores.default_count())
        _followed = text


def num_threads() -> int:
    follow_environment()
    return runtime.num_threads()
