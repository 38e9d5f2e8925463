"""What a function reads apart from its arguments, and whether any of that has changed.

The walk starts at its globals, its closure and its defaults. It enters containers, arrays and the
user's other functions, and of an object or a module the attributes that any of that code names.
Where code looks attributes up by a string, each string that the walk meets counts as a name.
"""

import contextvars
import dis
import functools
import inspect
import logging
import operator
import os
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Set
from typing import Any

import numpy as np

from te.frontend.jit.places import is_array
from te.runtime import nd
from te.runtime.arrays import pytorch
from te.tensor import Tensor

_ABSENT = object()
_LIBRARIES = {"te", "topi", "numpy", "scipy", "torch", "cupy", *sys.stdlib_module_names}
_UNCHANGING = str, bytes, int, float, complex, range, np.generic, np.dtype, type(None)
# Through these, code reaches attributes that it does not name.
_OPEN_NAMES = {
    "getattr", "hasattr", "vars", "dir", "__dict__", "globals", "eval", "attrgetter", "asdict",
    "astuple", "__match_args__",
}  # fmt: skip
_ENVIRONMENT_NAMES = {"environ", "getenv"}
_OPEN_METHODS = "__getitem__", "__iter__", "__call__", "__getattr__"
_WRAPPED = "__wrapped__", "__func__", "__self__", "func", "args", "keywords", "fget"
_WRAPPERS = (
    functools.partial, functools.partialmethod, functools.cached_property, types.MethodType,
    types.BuiltinMethodType, types.MethodWrapperType, property, staticmethod, classmethod,
)  # fmt: skip


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


@functools.lru_cache(maxsize=1024)
def _loaded_names(code: types.CodeType, *instructions: str) -> set[Any]:
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname in instructions}


def writes_globals(code: types.CodeType) -> bool:
    return bool(_loaded_names(code, "STORE_GLOBAL"))


def _contents(array: Any) -> tuple[Any, ...]:
    """Bytes, since an array may be written through any view of it and may hold NaN."""
    if pytorch.is_tensor(array):
        torch = sys.modules["torch"]
        data = array.detach().cpu().resolve_neg().contiguous().reshape(-1).view(torch.uint8)
        is_learned = array.requires_grad and torch.is_grad_enabled()
        return array.shape, array.dtype, array.device, is_learned, data.numpy().tobytes()
    values = array if isinstance(array, np.ndarray) else np.asarray(nd.array(array))
    return values.shape, values.dtype, values.tobytes()


def _bytes(value: Any) -> bytes | None:
    """Of an object with the buffer protocol, such as an `array.array`."""
    try:
        with memoryview(value) as view:
            return view.tobytes()
    except (TypeError, ValueError, BufferError):
        return None


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else [*container]


def _has_items(container: Any, items: list[Any]) -> bool:
    now = _items(container)
    return len(now) == len(items) and all(
        a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b)
        for a, b in zip(now, items, strict=True)
    )


def _value_in_context(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return _ABSENT


def _dict_of(owner: Any) -> Any:
    """None if it has none, or one for each thread."""
    return None if isinstance(owner, threading.local) else getattr(owner, "__dict__", None)


class _Globals:
    """A function's globals, as the attributes of an object."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


class Snapshot:
    def __init__(self, roots: Iterable[object], names: Iterable[str] = ()) -> None:
        """`names` are those that code elsewhere may read of the roots."""
        self.names, self.has_learned_tensors, self.has_tensors = set(names), False, False
        self._strings: set[str] = set()
        self._entries: list[tuple[Mapping[str, Any], str, Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._tests: list[Callable[[], bool]] = []
        self._seen: dict[int, object] = {}
        self._owners: list[tuple[Any, set[str]]] = []  # each with the attributes read so far
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                if id(value := self._pending.pop()) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            if self.names & _OPEN_NAMES:
                self.names |= self._strings
            for owner, done in self._owners:  # later code may have named more
                self._read_attributes(owner, done)
        for owner, done in self._owners:  # it may gain an attribute, or come to hide its class's
            if (own := _dict_of(owner)) is not None and not isinstance(owner, types.FunctionType):
                self._tests.append(functools.partial(own.keys().isdisjoint, done - own.keys()))

    def is_current(self) -> bool:
        for mapping, key, value in self._entries:
            if mapping.get(key, _ABSENT) is not value:
                return False
        for owner, name, value in self._attributes:
            if getattr(owner, name, _ABSENT) is not value:
                return False
        return not self._tests or all(map(operator.call, self._tests))

    def _entry(self, mapping: Mapping[str, Any], key: str) -> None:
        self._pending.append(value := mapping.get(key, _ABSENT))
        self._entries.append((mapping, key, value))

    def _attribute(self, owner: object, name: str) -> None:
        self._pending.append(value := getattr(owner, name, _ABSENT))
        self._attributes.append((owner, name, value))

    def _visit(self, value: Any) -> None:
        kind = type(value)
        is_users = _package(kind.__module__) not in _LIBRARIES
        if isinstance(value, str) and value.isidentifier():
            self._strings.add(value)
        if isinstance(value, logging.Logger):  # which leads to every other logger of the process
            return
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType | type):
            name = value.__module__ if isinstance(value, type) else value.__name__
            if _package(name) not in _LIBRARIES:
                self._owners.append((value, set()))
                self._pending += [*getattr(value, "__bases__", ()), kind]
        elif value is not _ABSENT and (not self._visit_contents(value) or is_users):
            self._owners.append((value, set()))
            self._pending.append(kind)

    def _visit_contents(self, value: Any) -> bool:
        """Whether it is of a known kind, whose attributes matter only in a user's subclass."""
        if isinstance(value, _UNCHANGING):
            pass
        elif is_array(value):
            contents = _contents(value)
            self.has_learned_tensors |= getattr(value, "requires_grad", False)
            self._tests.append(lambda: _contents(value) == contents)
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, Mapping | MappingView | list | Set | deque):
            self._pending += (items := _items(value))
            self._tests.append(functools.partial(_has_items, value, items))
        elif isinstance(value, _WRAPPERS):
            self._pending += [getattr(value, name, None) for name in _WRAPPED]
        elif isinstance(value, weakref.ref | contextvars.ContextVar):
            read = value if callable(value) else functools.partial(_value_in_context, value)
            self._pending.append(held := read())
            self._tests.append(lambda: read() is held)
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self._pending.append(value.__wrapped__)
        elif (data := _bytes(value)) is not None:
            self._tests.append(lambda: _bytes(value) == data)
        else:
            self.has_tensors |= isinstance(value, Tensor)
            return _package(type(value).__module__) == "te"  # whose tensors never change
        return True

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending.append(getattr(function, "__wrapped__", None))
        if _package(function.__globals__.get("__name__")) in _LIBRARIES:
            self._pending.append(getattr(function, "registry", None))  # of `singledispatch`
            return
        code = function.__code__
        names = {name for each in _codes(code) for name in each.co_names}
        self.names |= names | ({"__match_args__"} if _loaded_names(code, "MATCH_CLASS") else set())
        self._pending += [
            x for each in _codes(code) for x in each.co_consts if type(x) in (str, tuple, frozenset)
        ]
        if names & _ENVIRONMENT_NAMES:
            self._pending.append(os.environ)
        if names & {"globals", "eval"}:
            self._owners.append((_Globals(function.__globals__), set()))
        self._attributes.append((function, "__code__", code))
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._attribute(function, name)
        for name in _loaded_names(code, "LOAD_GLOBAL", "LOAD_NAME"):
            self._entry(function.__globals__, name)
        self._pending += map(sys.modules.get, _loaded_names(code, "IMPORT_NAME"))
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # which is empty
                self._attribute(cell, "cell_contents")
        self._owners.append((function, {"__wrapped__"}))

    def _read_attributes(self, owner: Any, done: set[str]) -> None:
        own, kind = getattr(owner, "__dict__", {}), type(owner)
        names, is_open = set(self.names), bool(self.names & _OPEN_NAMES)
        if isinstance(owner, type):
            names |= {x for x, y in own.items() if x.startswith("__") and inspect.isfunction(y)}
        is_instance = not isinstance(owner, types.ModuleType | type | types.FunctionType | _Globals)
        if not is_instance:
            if is_open:  # a name may be computed. Following all would walk whole libraries.
                names |= {x for x, y in own.items() if isinstance(y, int | float)}
        elif is_open or any(hasattr(kind, x) for x in _OPEN_METHODS):
            names |= {*own, *getattr(kind, "__slots__", ()), "forward"}  # PyTorch's modules call it
            self.names.add("forward")
        for name in names - done:
            done.add(name)
            inherited = getattr(kind, name, None) if is_instance else None
            is_local = isinstance(owner, threading.local) and not hasattr(inherited, "__get__")
            if is_local or isinstance(inherited, types.MemberDescriptorType):
                self._attribute(owner, name)
            elif name in own:
                self._entry(own, name)
