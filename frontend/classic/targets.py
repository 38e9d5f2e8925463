"""`tvm.target`: classic target strings, and the attributes that scripts read."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import te
from te.errors import DefinitionError
from te.targets.target import BackendInfo

# The back end of te that serves each kind.
BACK_ENDS = {
    "llvm": "llvm",
    "c": "llvm",
    "stackvm": "llvm",
    "cuda": "cuda",
    "interpret": "interpret",
}
# These can be named and probed, and nothing builds for them.
ABSENT_GPUS = ("opencl", "metal", "vulkan", "rocm", "nvptx", "webgpu")
_ABSENT = (*ABSENT_GPUS, "hexagon", "ext_dev", "aocl", "aocl_sw_emu", "sdaccel", "opengl")
# The other options choose libraries, tuning logs and runtimes, of which te has none.
_KEPT = {"llvm": ("mcpu", "mattr", "mtriple", "num-cores"), "cuda": ("arch", "emulate")}


class Kind(NamedTuple):
    name: str


def _parse(target: Any) -> tuple[str, dict[str, str]]:
    """The kind and the options of a string, a dictionary or a target."""
    if isinstance(target, Target):
        return target.kind.name, dict(target.attrs)
    if isinstance(target, str) and target.lstrip().startswith("{"):
        target = json.loads(target)
    if isinstance(target, Mapping) and "kind" in target:
        lists = {k: v if isinstance(v, list | tuple) else [v] for k, v in target.items()}
        return lists.pop("kind")[0], {k: ",".join(map(str, v)) for k, v in lists.items()}
    if not isinstance(target, str | te.Target) or not str(target).split():
        raise DefinitionError(f'A target is a string such as "llvm", got {target!r}.')
    kind, *words = shlex.split(str(target))
    options = dict(word.lstrip("-").partition("=")[::2] for word in words)
    if "target" in options:  # the spelling before 0.7
        options["mtriple"] = options.pop("target")
    return "cuda" if kind.startswith("nvidia/") else kind, options


class Target(te.Target):
    """A target of te, or one that is absent. The host is always the CPU that runs Python."""

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        name, self.attrs = _parse(target)
        self.kind = Kind(name)
        host = host or self.attrs.pop("host", None) or getattr(target, "host", None)
        self.host: Target | None = Target(host) if host else None
        if name in _ABSENT:
            self.backend, self.options = BackendInfo(name), {}
            return
        back_end = BACK_ENDS.get(name, name)
        kept = {k: v for k, v in self.attrs.items() if k in _KEPT.get(back_end, ())}
        words = (f"-{k}={v}" if v else f"-{k}" for k, v in kept.items() if v != "native")
        super().__init__(" ".join([back_end, *words]))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        found = te.Target.current()
        if found is None and not allow_none:
            raise DefinitionError("There is no current target. Use `with tvm.target.Target(...)`.")
        return found if found is None or isinstance(found, Target) else Target(found)

    @property
    def keys(self) -> list[str]:
        name = self.kind.name
        own = [name, "gpu"] if name in ("cuda", *ABSENT_GPUS) else ["cpu"]
        given = [*self.attrs.get("keys", "").split(","), self.device_name]
        return list(dict.fromkeys(filter(None, given + own)))

    @property
    def libs(self) -> list[str]:
        return list(filter(None, self.attrs.get("libs", "").split(",")))

    @property
    def mattr(self) -> list[str]:
        return list(filter(None, self.attrs.get("mattr", "").split(",")))

    @property
    def mcpu(self) -> str:
        return self.attrs.get("mcpu", "")

    @property
    def arch(self) -> str:
        return self.attrs.get("arch", "")

    @property
    def model(self) -> str:
        return self.attrs.get("model", "unknown")

    @property
    def device_name(self) -> str:
        return self.attrs.get("device", "")

    @property
    def target_name(self) -> str:
        return self.kind.name

    def get_target_device_type(self) -> int:
        return te.device(self.kind.name).device_type

    @property
    def id(self) -> Kind:
        return self.kind


def llvm_version_major(allow_none: bool = False) -> int:
    from llvmlite import binding

    return int(binding.llvm_version_info[0])


def cuda(
    model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None
) -> Target:
    words = [options] if isinstance(options, str) else list(options or ())
    return Target(" ".join(["cuda", f"-model={model}", *words, *([f"-arch={arch}"] * bool(arch))]))
