"""Links object files into a shared library, with the system's C compiler."""

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from te.errors import Error


def link(
    output: str,
    objects: Sequence[str],
    architecture: str,
    cc: str | None = None,
    options: Sequence[str] | None = None,
) -> None:
    extra = shlex.split(options) if isinstance(options, str) else map(os.fspath, options or ())
    # The pool's threads never end, so the code that they run must never be unloaded.
    command = [*_find(architecture, cc), "-shared", "-Wl,-z,nodelete", "-o", output, *objects]
    command += [*extra, "-lm", "-ldl", "-pthread"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(f"The linker {command[0]} cannot be run: {error}") from None
    if done.returncode:
        raise Error(f"{shlex.join(command)} failed:\n{(done.stdout + done.stderr).strip()}")


def _find(architecture: str, chosen: str | None) -> list[str]:
    cross = f"{architecture}-linux-gnu-gcc"
    if chosen:
        candidates = [os.fspath(chosen)]
    elif architecture == platform.machine():
        candidates = list(filter(None, [os.environ.get("CC", "").strip(), "cc", "gcc", "clang"]))
    else:
        candidates = [cross]
    for candidate in candidates:
        words = [candidate] if shutil.which(candidate) else shlex.split(candidate)
        if words and shutil.which(words[0]):
            return words
    raise Error(
        f"A shared library for {architecture} needs a C compiler to link it, and none was found "
        f"(tried {', '.join(candidates)}). Install one, or name it with cc=. "
        'kernel.save("name.o") needs none.'
    )
