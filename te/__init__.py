"""te: a tensor compiler. Declare what to compute, schedule how, and build a kernel."""

import importlib as _importlib
import typing as _typing

from te.targets import systems as _systems  # noqa: F401

# isort: split
from te import displayed as _displayed
from te.declare import compute, constant, placeholder, tag_scope
from te.errors import (
    ArgumentError,
    BoundsError,
    CapacityError,
    DefinitionError,
    DeviceError,
    Error,
    InternalError,
    PassError,
    ScheduleError,
    ScheduleWarning,
)
from te.functions import (
    abs,
    acos,
    acosh,
    all,
    any,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    const,
    cos,
    cosh,
    div,
    erf,
    exp,
    floor,
    floordiv,
    floormod,
    fma,
    fmod,
    if_then_else,
    indexdiv,
    indexmod,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    max_value,
    min_value,
    nearbyint,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    size_var,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
    var,
)
from te.ir import arrays as _arrays
from te.ir.expr_printer import show as _show
from te.reduction import comm_reducer, max, min, reduce_axis, sum
from te.requirements import require
from te.targets.target import Target
from te.tensor import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Tensor

if _typing.TYPE_CHECKING:
    from te import autotune, loops, runtime, steps, tir
    from te.autodiff import gradient, set_gradient
    from te.autotune import tune
    from te.codegen.composition import compose
    from te.codegen.driver import build
    from te.external import decl_tensor_intrin, extern
    from te.frontend.building import Computation, auto_build, auto_build_all
    from te.frontend.jit import jit
    from te.frontend.loading import load_module
    from te.frontend.notation import define
    from te.frontend.notebook.compare.comparison import compare
    from te.frontend.notebook.explain.explanation import explain
    from te.ir.memories import Memory
    from te.recurrence import scan
    from te.runtime import cpu, cuda, device, get_global_func, nd, register_func
    from te.schedule import Schedule, Stage, create_schedule
    from te.schedule.auto import auto_schedule
    from te.schedule.lowering import lower
    from te.tensor_cores import mma_intrinsics, wmma_intrinsics
    from te.threads import thread_axis

__version__ = "0.1.0"

__all__ = [  # noqa: RUF022
    "tir", "compute", "constant", "placeholder", "tag_scope", "ArgumentError", "BoundsError",
    "DefinitionError", "DeviceError", "Error", "InternalError", "ScheduleError", "ScheduleWarning",
    "decl_tensor_intrin", "extern", "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan",
    "atanh", "ceil", "cos", "cosh", "div", "erf", "exp", "floor", "floordiv", "floormod", "fmod",
    "if_then_else", "indexdiv", "indexmod", "isfinite", "isinf", "isnan", "log", "log2", "log10",
    "max_value", "min_value", "nearbyint", "popcount", "power", "round", "rsqrt", "sigmoid", "sin",
    "sinh", "sqrt", "tan", "tanh", "trunc", "truncdiv", "truncmod", "const", "size_var", "var",
    "scan", "comm_reducer", "max", "min", "reduce_axis", "sum", "Target", "ComputeOp", "ExternOp",
    "Operation", "PlaceholderOp", "ScanOp", "Tensor", "build", "cpu", "cuda", "device",
    "get_global_func", "nd", "register_func", "Schedule", "Stage", "create_schedule", "lower",
    "runtime", "thread_axis", "wmma_intrinsics", "mma_intrinsics", "auto_schedule", "load_module",
    "require", "define", "jit",
    "compose", "explain", "compare", "autotune", "tune", "auto_build", "gradient", "set_gradient",
    "fma", "CapacityError", "steps", "auto_build_all", "Computation", "loops", "PassError",
    "Memory",
]  # fmt: skip

# These are imported when first used, which keeps `import te` quick.
_LAZY = {
    "te.frontend.building": ("auto_build", "auto_build_all", "Computation"),
    "te.autodiff": ("gradient", "set_gradient"),
    "te.autotune": ("tune",),
    "te.external": ("decl_tensor_intrin", "extern"),
    "te.ir.memories": ("Memory",),
    "te.recurrence": ("scan",),
    "te.tensor_cores": ("mma_intrinsics", "wmma_intrinsics"),
    "te.threads": ("thread_axis",),
    "te.codegen.composition": ("compose",),
    "te.codegen.driver": ("build",),
    "te.runtime": ("cpu", "cuda", "device", "get_global_func", "nd", "register_func"),
    "te.frontend.loading": ("load_module",),
    "te.frontend.jit": ("jit",),
    "te.frontend.notation": ("define",),
    "te.schedule": ("Schedule", "Stage", "create_schedule"),
    "te.schedule.auto": ("auto_schedule",),
    "te.schedule.lowering": ("lower",),
    "te.frontend.notebook.compare.comparison": ("compare",),
    "te.frontend.notebook.explain.explanation": ("explain",),
}


def _render(thing: object, form: str) -> str | None:
    from te.frontend.notebook.displays import render

    return render(thing, form)


_displayed.as_text, _displayed.render = _show, _render
_arrays.library = lambda: _importlib.import_module("te.frontend.arrays")


def __getattr__(name: str) -> _typing.Any:
    if name in ("autotune", "frontend", "graph", "loops", "runtime", "schedule", "steps", "tir"):
        return _importlib.import_module(f"te.{name}")
    for module, names in _LAZY.items():
        if name in names:
            globals()[name] = getattr(_importlib.import_module(module), name)
            return globals()[name]
    raise AttributeError(f"module 'te' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
