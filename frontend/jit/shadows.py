"""Stand-ins for `len`, `type`, `numpy` and `math` that take symbolic sizes.

The real ones need numbers, so `np.arange(len(x))` would compile again for each length.
"""

import builtins
import math
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import te
from te.frontend import arrays
from te.frontend.jit import captured
from te.frontend.jit.numbers import Number, number
from te.frontend.jit.structures import flatten
from te.ir.arrays import active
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
    if isinstance(value, te.Tensor) and value.ndim and active.trace:
        return active.trace.number(arrays.size(value, 0))
    return len(value)


class _ActingAsType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        is_number = len(args) == 1 and isinstance(args[0], Number)
        return args[0].kind if is_number else type(*args, **options)


class _Type(type, metaclass=_ActingAsType):
    pass


_CREATORS = "arange", "linspace", "zeros", "ones", "full", "eye", "tri"
_MODULES = {
    id(np): _Module(np, {name: getattr(arrays, name) for name in _CREATORS}),
    id(math): _Module(math, {"sqrt": lambda x: number(te.sqrt(x.astype("float64")))}),
}


def with_shadows(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of the function that has the stand-ins among its globals."""
    if not isinstance(function, types.FunctionType) or captured.writes_globals(function.__code__):
        return function
    names = {name: _MODULES.get(id(x), x) for name, x in function.__globals__.items()}
    names["__builtins__"] = vars(builtins) | {"len": _len, "type": _Type}
    copy = types.FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
