"""Whether a machine can measure for a target, and under which name its times are recorded."""

from dataclasses import dataclass

from te.errors import ArgumentError, DeviceError
from te.targets import cores, gpus
from te.targets.hardware import describe
from te.targets.target import Target

# These name a set of instructions, and no model.
_GENERIC = ("x86-64", "generic")


@dataclass(frozen=True)
class Hardware:
    """What a target asks for, or what a machine has."""

    architecture: str
    model: str  # as LLVM or nvcc names it
    features: frozenset[str] = frozenset()
    threads: int = 1

    def __str__(self) -> str:
        threads = f" with {self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.architecture} {self.model}{threads * (self.architecture != 'cuda')}"

    def can_run(self, wanted: "Hardware") -> bool:
        if self.architecture == "cuda":
            return self == wanted
        return self.architecture == wanted.architecture and self.features >= wanted.features

    def matches(self, wanted: "Hardware") -> bool:
        is_model = self.model == wanted.model or wanted.model.startswith(_GENERIC)
        return self.can_run(wanted) and is_model and self.threads >= wanted.threads


def wanted_by(target: Target) -> Hardware:
    if not target.backend.is_compiled:
        raise ArgumentError('The interpreter has no speed to tune. Use "llvm" or "cuda".')
    if target.backend.is_gpu and (target.gpu_arch or target.emulation):
        return Hardware("cuda", f"sm_{target.capability or gpus.DEFAULT_ARCH}")
    if target.backend.is_gpu:
        return present("cuda")
    processor = target.processor
    architecture = processor.triple.partition("-")[0]
    return Hardware(architecture, processor.cpu, processor.features, target.num_cores)


def present(architecture: str) -> Hardware:
    """This machine's CPU, or for "cuda" its first real GPU."""
    if architecture != "cuda":
        host = describe("", "", "")
        return Hardware(
            host.triple.partition("-")[0], host.cpu, host.features, cores.default_count()
        )
    from te.runtime.gpu import discovery

    try:
        gpu = discovery.find(0, is_emulated=False)
    except DeviceError as error:
        raise DeviceError(
            f"Device cuda(0) is not available: {error.reason}. Tuning needs a real GPU. "
            "To use records or a cluster, name its -arch.",
            error.reason,
        ) from None
    with gpu:
        return Hardware("cuda", f"sm_{gpu.properties(None).capability}")


def record_key(target: Target) -> str:
    wanted = wanted_by(target)
    if wanted.architecture == "cuda":
        return f"cuda {wanted.model}"
    attributes = f" {target.options['mattr']}" if "mattr" in target.options else ""
    return f"{wanted.architecture} {wanted.model}{attributes} threads={wanted.threads}"


def pinned(target: Target) -> str:
    """The target, with the number of threads that it means here."""
    is_open = "num-cores" in target.backend.option_names and "num-cores" not in target.options
    return f"{target} -num-cores={target.num_cores}" if is_open else str(target)


def refuse_emulation(target: Target) -> None:
    if target.emulation:
        raise DeviceError(
            "CUDA is emulated, and the emulator's times say nothing about a GPU, so there is "
            "nothing to tune by. Use te.auto_schedule, or tune on a machine with a GPU."
        )
