"""The parts of the runtime that are written in LLVM IR."""

import functools
from importlib import resources


@functools.cache
def read(*names: str) -> str:
    """The text of files such as "pool/poll", one after another."""
    folder = resources.files("te.runtime")
    return "\n".join(folder.joinpath(f"{name}.ll").read_text("utf-8") for name in names)


def pool(architecture: str) -> str:
    names = "pool", "pool_workers", "pool_openmp", "poll", f"pool_{architecture}"
    return read("native/abi", *(f"pool/{name}" for name in names))
