"""Finds the host's C++ compiler, and builds shared objects with it."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from te.errors import DeviceError
from te.runtime import cache
from te.runtime.files import scratch_folder
from te.targets.gpus import DEFAULT_ARCH

FOLDER = Path(__file__).parent

_ADVICE = (
    "Install GCC or Clang (`apt install g++`, `dnf install gcc-c++` or "
    "`conda install -c conda-forge cxx-compiler`), or name one in CXX."
)
_COMMON_FLAGS = (
    "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fvisibility=hidden", "-fno-plt",
    "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector", "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off",
    "-fno-math-errno", "-nostdlib",
)  # fmt: skip


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # a digest of its predefined macros, which give its version and its target
    is_clang: bool
    version: int


class Binary(NamedTuple):
    content: bytes
    frame_bytes: int  # the stack that all its functions take together, under -fstack-usage


def find() -> Compiler:
    """The compiler in CXX, or else the first of the usual ones."""
    return _find(os.environ.get("CXX", "").strip(), os.environ.get("PATH"))


@functools.cache
def _find(chosen: str, path: str | None) -> Compiler:
    usual = (shutil.which(name, path=path) for name in ("c++", "g++", "clang++"))
    try:
        command = shlex.split(chosen) or [found for found in usual if found][:1]
    except ValueError as error:
        raise DeviceError(f"CXX is not a command ({error}): {chosen}") from None
    if not command:
        raise DeviceError(f"Emulating CUDA needs a C++ compiler, and there is none. {_ADVICE}")
    # It will run in another directory.
    command[0] = os.path.abspath(command[0]) if os.sep in command[0] else command[0]
    result = _run([*command, "-std=c++17", "-x", "c++", "-dM", "-E", os.devnull], None)
    macros = dict(re.findall(r"#define (__clang_major__|__GNUC__) (\d+)", result.stdout))
    if result.returncode or not macros:
        raise DeviceError(
            f"Emulating CUDA needs a C++17 compiler, and `{shlex.join(command)}` does not work as "
            f"one. {_ADVICE}\n{result.stderr}".strip()
        )
    version = int(macros.get("__clang_major__") or macros["__GNUC__"])
    identity = cache.make_key(*command, *sorted(result.stdout.splitlines()))
    return Compiler(tuple(command), identity, "__clang_major__" in macros, version)


def _run(command: Sequence[str], directory: str | None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError as error:
        raise DeviceError(
            f"Emulating CUDA needs a C++ compiler, and `{command[0]}` cannot be run "
            f"({error.strerror}). {_ADVICE}"
        ) from None


@functools.cache
def own_sources_key() -> str:
    """A digest of the emulator's C++ files."""
    paths = sorted(path for path in FOLDER.rglob("*") if path.suffix in (".h", ".cpp"))
    return cache.make_key(*(path.read_text(encoding="utf-8") for path in paths))


def build(
    compiler: Compiler, arguments: Sequence[str], files: Mapping[str, str | bytes], what: str
) -> Binary:
    """Runs the compiler beside `files`, unless the cache has the result.

    Files given as bytes are no part of the key, so their names must identify them.
    """
    arguments = (*_COMMON_FLAGS, *arguments)
    texts = (text for text in files.values() if isinstance(text, str))
    key = cache.make_key("emulator", compiler.identity, own_sources_key(), *arguments, *texts)
    if entry := cache.load(key):
        return Binary(entry[1], entry[0]["frame_bytes"])
    with scratch_folder() as folder:
        for name, content in files.items():
            encoded = content.encode(errors="replace") if isinstance(content, str) else content
            (folder / name).write_bytes(encoded)
        headers = (f"-I{FOLDER}", f"-I{FOLDER / 'include'}")
        result = _run([*compiler.command, *headers, *arguments, "-o", "built.so"], str(folder))
        if result.returncode:
            output = "\n".join(result.stderr.splitlines()[:40])
            raise DeviceError(
                f"`{shlex.join(compiler.command)}` could not compile {what}:\n{output}\n"
                f"If the compiler is at fault: {_ADVICE}"
            )
        usage = "".join(path.read_text(errors="replace") for path in folder.glob("*.su"))
        frame_bytes = sum(map(int, re.findall(r"\t(\d+)\t", usage)))
        binary = Binary((folder / "built.so").read_bytes(), frame_bytes)
    cache.store(key, {"frame_bytes": frame_bytes}, binary.content)
    return binary


def kernel_flags(compiler: Compiler, checked: bool) -> list[str]:
    """How to compile a kernel. The sanitizers only insert calls, which hooks.h answers."""
    flags = ["-nostdinc", "-fno-builtin", "-fstack-usage", "-Wl,-z,noseparate-code,-z,norelro"]
    flags += [f"-D__CUDA_ARCH__={10 * DEFAULT_ARCH}"]
    if not checked:
        return [*flags, "-O2"]
    flags += ["-O1", "-DTE_EMULATOR_CHECKED", "-fsanitize=thread,alignment,integer-divide-by-zero"]
    if compiler.is_clang or compiler.version >= 12:
        flags += ["-ftrivial-auto-var-init=pattern"]
    if compiler.is_clang:
        return [
            *flags,
            *("-fsanitize=array-bounds", "-fno-sanitize-link-runtime"),
            *("-mllvm", "-tsan-instrument-func-entry-exit=0"),
            *("-mllvm", "-tsan-instrument-read-before-write"),
            "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset",
        ]
    if compiler.version >= 11:
        flags += ["--param=tsan-instrument-func-entry-exit=0"]
    # Moving a store out of a loop can add a read that the source does not make.
    return [*flags, "-fsanitize=bounds-strict", "-fno-tree-loop-im"]
