"""What a check is, and what comes of it."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Literal, NamedTuple

from te.targets.target import emulation_everywhere

# It raises if something is wrong, and may return a remark.
Check = Callable[[], str | None]
Status = Literal["ok", "skipped", "FAILED", "CRASHED", "TIMEOUT"]


class Finding(NamedTuple):
    status: Status
    text: str = ""

    @property
    def is_bad(self) -> bool:
        return self.status not in ("ok", "skipped")


class Skipped(Exception):
    """Why a check cannot run here."""


def is_emulated() -> bool:
    return emulation_everywhere() is not None


def need_gpu() -> None:
    if is_emulated():
        raise Skipped("needs a GPU")


def need(package: str) -> ModuleType:
    """A package that may be absent. One that is there must import."""
    if importlib.util.find_spec(package) is None:
        raise Skipped(f"{package} is not installed")
    return importlib.import_module(package)


def need_torch() -> tuple[ModuleType, str]:
    """PyTorch, and the device for its tensors. The emulator takes those of the CPU."""
    torch = need("torch")
    if is_emulated():
        return torch, "cpu"
    if not torch.cuda.is_available():
        raise Skipped(f"PyTorch {torch.__version__} has no GPU")
    return torch, "cuda"
