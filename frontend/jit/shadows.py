"""Stand-ins for `len`, `isinstance`, `numpy` and `math` that take symbolic sizes.

The real ones need numbers, so `np.arange(len(x))` would compile again for each length.
"""

import builtins
import math
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import te
from te import dtypes
from te.frontend import arrays
from te.frontend.jit import captured
from te.frontend.jit.structures import flatten
from te.ir.operand import Operand


def _if_symbolic(symbolic: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*args: Any, **options: Any) -> Any:
        flatten((args, options), leaves := [])  # type: ignore[var-annotated]
        is_symbolic = any(isinstance(x, Operand) for x in leaves)
        return (symbolic if is_symbolic else usual)(*args, **options)

    return choose


class _Module:
    def __init__(self, module: types.ModuleType, symbolic: Mapping[str, Any]) -> None:
        self._module = module
        vars(self).update({x: _if_symbolic(f, getattr(module, x)) for x, f in symbolic.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _len(value: Any) -> Any:
    return arrays.size(value, 0) if isinstance(value, te.Tensor) else len(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Operand) and not value.as_expr().reads_memory:
        number = 0.0 if dtypes.is_float(value.as_expr().type) else 0
        return isinstance(number, kinds) or isinstance(value, kinds)
    return isinstance(value, kinds)


_CREATORS = "arange", "linspace", "zeros", "ones", "full", "eye", "tri"
_MODULES = {
    id(np): _Module(np, {name: getattr(arrays, name) for name in _CREATORS}),
    id(math): _Module(math, {"sqrt": lambda x: te.sqrt(x * 1.0)}),
}


def with_shadows(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of the function that has the stand-ins among its globals."""
    if not isinstance(function, types.FunctionType) or captured.writes_globals(function.__code__):
        return function
    names = {name: _MODULES.get(id(x), x) for name, x in function.__globals__.items()}
    names["__builtins__"] = vars(builtins) | {"len": _len, "isinstance": _isinstance}
    copy = types.FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
