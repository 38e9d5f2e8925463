"""Tensor expressions as PyTorch operators, and the compiler of PyTorch's programs.

`interface.py` checks the definition and each call. `computation.py` derives the backward passes,
and `kernels.py` builds and runs them, on graphs from `rewriting.py`. `registry.py`, `naming.py`
and `autograd.py` tie that to PyTorch's dispatcher. `dynamo/` is the compiler.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from te.errors import DefinitionError, Error
from te.ir.expr import Var
from te.schedule import Schedule
from te.targets.target import Target
from te.tensor import Tensor

__all__ = ["backend", "compile_exported", "fallbacks", "operator"]


def operator(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor | Var],
    *,
    name: str | None = None,
    schedule: Callable[[list[Tensor], Target], Schedule | None] | None = None,
) -> Callable[..., Any]:
    """A registered, differentiable PyTorch operator that computes `outputs`.

    It takes a tensor for each placeholder in `inputs` and a number for each `te.var` there. It
    returns a tensor, or a tuple if there are several. Kernels are built when first needed.

    `schedule(outputs, target)` is asked for the schedule of the forward pass and of each backward
    pass. Where it returns None, or is left out, `te.auto_schedule` makes one.
    """
    _require_torch()
    from te.frontend.torch.interface import Interface
    from te.frontend.torch.registry import register

    if not (schedule is None or callable(schedule)):
        raise DefinitionError(
            f"operator: schedule must be a function of (outputs, target), got a "
            f"{type(schedule).__name__}. It is called for each pass and each kind of device."
        )
    return register(Interface(outputs, inputs, name), schedule)


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="te")` calls. Inductor's modes have no effect."""
    from te.frontend.torch.dynamo.backend import compile_module

    compiled: Callable[..., Any] = compile_module(module, example_inputs, options or {})
    return compiled


def fallbacks(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[str]:
    """The operators that the back end leaves to PyTorch in this call, and in its backward pass.

    It traces the model and runs it once, and builds no kernel.
    """
    _require_torch()
    from te.frontend.torch.dynamo.backend import list_fallbacks

    return list_fallbacks(model, args, kwargs)


def compile_exported(
    program: Any, target: str | Target | None = None, *, name: str | None = None
) -> Any:
    """Compiles a program of `torch.export` to one kernel, which holds a copy of its weights.

    The result is called like the module, and has `kernel`, `graph` and `export_library`.
    """
    _require_torch()
    from te.frontend.torch.dynamo.programs import Program

    return Program(program, target, name)


def _require_torch() -> None:
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise Error(
            f"te.frontend.torch needs PyTorch, which cannot be imported ({error}). "
            'Install it with: pip install "te-compiler[torch]"'
        ) from None
