"""Refuses an operating system that te cannot run on. `import te` does this before all else."""

import os
import sys

from te.errors import Error


class UnsupportedSystem(Error, ImportError):
    """It is an ImportError too, since `te.Error` cannot be named once the import has failed."""


def _is_command_line() -> bool:
    """`python -m te` imports the package before any code that could catch the error."""
    own = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return sys.argv[:1] == ["-m"] and own[-1] in ("te", "-mte")


if sys.platform == "win32" or not hasattr(os, "register_at_fork"):
    _MESSAGE = (
        f"This operating system ({sys.platform}) is not supported: te needs a POSIX system with "
        "fork, such as Linux. On Windows, run it under WSL."
    )
    raise SystemExit(f"Error: {_MESSAGE}") if _is_command_line() else UnsupportedSystem(_MESSAGE)
