"""A peer that is absent, broken or wrong is remarked on, and is no failure of te."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from tools.gpu_report.findings import Skipped, need

Call = Callable[[], Any]


def vetted(call: Call, require_right: Callable[[Any], object]) -> Call | str:
    """The call, or why it cannot be timed."""
    try:
        require_right(call())
    except Exception as error:
        return _reason(error)
    return call


def triton(name: str, inputs: list[Any], require_right: Callable[[Any], object]) -> Call | str:
    """The same for a function of `triton_peers`."""
    try:
        need("triton")
        function = getattr(importlib.import_module("tools.gpu_report.triton_peers"), name)
    except Exception as error:
        return _reason(error)
    return vetted(partial(function, *inputs), require_right)


def inductor(
    torch: Any, function: Callable[..., Any], inputs: list[Any], require: Callable[[Any], object]
) -> Call | str:
    """The same for `function(torch, *inputs)` under torch.compile."""
    try:
        options = {"compile_threads": 1}  # a pool of workers takes longer to start than it saves
        compiled = torch.compile(function, dynamic=False, fullgraph=True, options=options)
    except Exception as error:
        return _reason(error)
    return vetted(partial(compiled, torch, *inputs), require)


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())[-300:]
    return text if isinstance(error, Skipped) else f"{type(error).__name__}: {text}"
