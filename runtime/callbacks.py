"""The registry of Python functions that kernels call by name."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from te.errors import ArgumentError, Error
from te.runtime.nd import NDArray

_Function = TypeVar("_Function", bound=Callable[..., Any])

_registry: dict[str, Callable[..., Any]] = {}


@overload
def register_func(name: str, f: _Function, override: bool = False) -> _Function: ...
@overload
def register_func(
    name: str, f: None = None, override: bool = False
) -> Callable[[_Function], _Function]: ...
@overload
def register_func(name: _Function, f: None = None, override: bool = False) -> _Function: ...
def register_func(name: Any, f: Any = None, override: bool = False) -> Any:
    """Registers `f` under `name`. Also a decorator: bare, it takes the function's own name."""
    if callable(name) and f is None:
        name, f = getattr(name, "__name__", name), name
    if not isinstance(name, str):
        raise ArgumentError(f"register_func takes a name first, not {name!r}.")

    def register(function: _Function) -> _Function:
        if not callable(function):
            raise ArgumentError(f"register_func({name!r}) takes a function, not {function!r}.")
        if name in _registry and not override:
            raise ArgumentError(
                f"{name!r} is registered already. Pass override=True to replace it."
            )
        _registry[name] = function
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    """The function registered under `name`. If there is none: None if allowed, or an error."""
    return _registry.get(name) if allow_missing else find(name)


def find(name: str) -> Callable[..., Any]:
    if name not in _registry:
        raise UnregisteredError(f"No function is registered as {name!r}. Use te.register_func.")
    return _registry[name]


class UnregisteredError(Error, ValueError):
    """A ValueError too, which is what scripts for the classic API catch."""


def call(name: str, values: Sequence[object]) -> Any:
    """Calls a registered function as a kernel does, given NumPy arrays and scalars."""
    return find(name)(*map(_for_python, values))


def _for_python(value: object) -> object:
    if isinstance(value, np.ndarray):
        return NDArray(value)
    return value.item() if isinstance(value, np.generic) else value
