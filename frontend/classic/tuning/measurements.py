"""The options of a measurement, its input and its result."""

import enum
import statistics
from typing import Any, NamedTuple

import te
from te.autotune.measuring import hardware
from te.autotune.records import warn
from te.errors import ArgumentError
from te.frontend.classic.missing import NotProvidedError
from te.frontend.classic.targets import BACK_ENDS, Target
from te.frontend.classic.tuning.configs import ConfigEntity


class MeasureErrorNo(enum.IntEnum):
    NO_ERROR = 0
    INSTANTIATION_ERROR = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME_DEVICE = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8


class MeasureInput(NamedTuple):
    target: Any
    task: Any
    config: ConfigEntity


class MeasureResult(NamedTuple):
    costs: tuple[Any, ...]  # seconds, or what went wrong
    error_no: int
    all_cost: float
    timestamp: float


Measurement = tuple[MeasureInput, MeasureResult]


def mean_cost(pair: Measurement) -> float:
    return statistics.fmean(pair[1].costs)


class _Step:
    """The engine decides how often to run a kernel and how many to build, so only time is left."""

    def __init__(self, timeout: float = 10, *others: Any, **options: Any) -> None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ArgumentError(f"timeout must be a positive number of seconds, got {timeout!r}.")
        self.timeout = timeout


class LocalBuilder(_Step):
    pass


class LocalRunner(_Step):
    pass


class LocalRPCMeasureContext:
    """Scripts use it to keep crashes out of their process, as every runner here does."""

    def __init__(
        self, priority: int = 1, n_parallel: int = 1, timeout: float = 10, *_: Any, **__: Any
    ) -> None:
        self.runner = LocalRunner(timeout)


def measure_option(builder: Any, runner: Any) -> dict[str, _Step]:
    steps = {
        "builder": LocalBuilder() if builder == "local" else builder,
        "runner": LocalRunner() if runner == "local" else runner,
    }
    for name, step in steps.items():
        if not isinstance(step, _Step):
            raise ArgumentError(f'{name} must be "local" or a Local{name.title()}, got {step!r}.')
    return steps


def timeout_of(option: Any) -> float:
    """The engine has one limit, for each build and each run."""
    if not isinstance(option, dict):
        raise ArgumentError(f"measure_option must come from measure_option(), got {option!r}.")
    steps = measure_option(option.get("builder"), option.get("runner"))
    return min(max(step.timeout for step in steps.values()), 1e6)


def own_target(target: Target) -> te.Target:
    if target.kind.name not in BACK_ENDS:
        raise NotProvidedError(
            f'te does not provide the target {target.kind.name}. Tune for "llvm" or "cuda".'
        )
    return te.Target(target)


def runs_as_host(target: te.Target) -> bool:
    """Whether it is for a CPU like this one, with instructions that this one lacks."""
    if target.backend.is_gpu or not target.backend.is_compiled:
        return False
    wanted = hardware.wanted_by(target)
    present = hardware.present(wanted.architecture)
    return present.architecture == wanted.architecture and not present.can_run(wanted)


def measured_target(target: Target, name: str) -> te.Target | None:
    """What the kernels of a target run as, if their times mean anything."""
    own = own_target(target)
    if own.emulation:
        warn(f"CUDA is emulated, and its times say nothing about a GPU, so {name} is not tuned.")
        return None
    if runs_as_host(own):
        warn(f"This CPU cannot run {own}, so {name} is measured as built for this CPU.")
        return te.Target("llvm")
    return own
