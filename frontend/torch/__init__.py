"""Tensor expressions as PyTorch operators.

`interface.py` checks the definition and each call. `computation.py` derives the backward passes,
and `kernels.py` builds and runs them, on graphs from `rewriting.py`. `registry.py`, `naming.py`
and `autograd.py` tie that to PyTorch's dispatcher.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from te.errors import DefinitionError, Error
from te.ir.expr import Var
from te.schedule import Schedule
from te.targets.target import Target
from te.tensor import Tensor

__all__ = ["operator"]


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
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise Error(
            f"te.frontend.torch needs PyTorch, which cannot be imported ({error}). "
            'Install it with: pip install "te-compiler[torch]"'
        ) from None
    from te.frontend.torch.interface import Interface
    from te.frontend.torch.registry import register

    if not (schedule is None or callable(schedule)):
        raise DefinitionError(
            f"operator: schedule must be a function of (outputs, target), got a "
            f"{type(schedule).__name__}. It is called for each pass and each kind of device."
        )
    return register(Interface(outputs, inputs, name), schedule)
