"""The parts of the report, the most important first. Each module has a dict `CHECKS`."""

from typing import NamedTuple, Self

# The whole run. With the time that it takes to end a part, that is under eight minutes.
SECONDS = 450


class Part(NamedTuple):
    module: str
    title: str
    seconds: float
    seconds_for_a_check: float  # less, so that one that hangs leaves time for the others
    most_jobs: int = 16
    is_essential: bool = False

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    def scaled(self, factor: float) -> Self:
        return self._replace(
            seconds=factor * self.seconds, seconds_for_a_check=factor * self.seconds_for_a_check
        )


_HERE = f"{__name__}."
PARTS = [
    Part(_HERE + "machine", "what this runs on", 60, 50, most_jobs=1, is_essential=True),
    Part(_HERE + "first", "the simplest kernels", 60, 40, most_jobs=1),
    Part(_HERE + "features", "a kernel of each CUDA feature, against NumPy", 60, 40),
    Part(_HERE + "semantics", "the numerical semantics", 60, 40),
    Part(_HERE + "operators", "topi and gradients under auto_schedule, against NumPy", 70, 45),
    Part(_HERE + "programs", "an exported archive and an ONNX model", 60, 50, most_jobs=2),
    Part(_HERE + "interop", "threads, streams, PyTorch and CuPy", 100, 80, most_jobs=12),
    Part(_HERE + "large", "the kernels that are timed, against float64", 120, 70, most_jobs=8),
    Part(_HERE + "speed", "alone on the device", 170, 30, most_jobs=1),
    Part(_HERE + "sanitizer", "compute-sanitizer on the feature kernels", 100, 95, most_jobs=2),
]
