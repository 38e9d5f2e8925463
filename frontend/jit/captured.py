"""What a function reads apart from its arguments, and whether any of that has changed.

The walk starts at its globals, its closure and its defaults. It enters containers, arrays and the
user's other functions, and of an object or a module the attributes that any of that code names.
"""

import dis
import enum
import functools
import inspect
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from te.frontend.jit.places import is_array
from te.runtime import nd
from te.runtime.arrays import pytorch

_ABSENT = object()
_LIBRARIES = {"te", "topi", "numpy", "scipy", "torch", "cupy", *sys.stdlib_module_names}
_UNCHANGING = str, bytes, int, float, complex, range, np.generic, np.dtype, enum.Enum, type(None)
# Through these, code reaches attributes that it does not name.
_OPEN_NAMES = {"getattr", "vars", "__dict__", "globals", "attrgetter", "asdict", "astuple"}
_OPEN_METHODS = "__getitem__", "__iter__", "__call__", "__getattr__"
_WRAPPED = "__wrapped__", "__func__", "__self__", "func", "args", "keywords", "fget"


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes(inner)


@functools.lru_cache(maxsize=1024)
def _loaded_names(code: types.CodeType, instruction: str) -> set[str]:
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == instruction}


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


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else [*container]


def _has_items(container: Any, items: list[Any]) -> bool:
    now = _items(container)
    return len(now) == len(items) and all(
        a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b)
        for a, b in zip(now, items, strict=True)
    )


class Snapshot:
    def __init__(self, roots: Iterable[object], names: Iterable[str] = ()) -> None:
        """`names` are those that code elsewhere may read of the roots."""
        self.names, self.has_learned_tensors = set(names), False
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
            for owner, done in self._owners:  # later code may have named more
                self._read_attributes(owner, done)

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
        if isinstance(value, _UNCHANGING) or value is _ABSENT:
            return
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType | type):
            name = value.__module__ if isinstance(value, type) else value.__name__
            if _package(name) not in _LIBRARIES:
                self._owners.append((value, set()))
                self._pending += getattr(value, "__bases__", ())
        elif is_array(value):
            contents = _contents(value)
            self.has_learned_tensors |= getattr(value, "requires_grad", False)
            self._tests.append(lambda: _contents(value) == contents)
        elif isinstance(value, tuple | frozenset):
            self._pending += [*value, type(value)]
        elif isinstance(value, Mapping | list | Set | deque | bytearray):
            self._pending += [*(items := _items(value)), type(value)]
            self._tests.append(functools.partial(_has_items, value, items))
        elif isinstance(
            value,
            functools.partial
            | types.MethodType
            | property
            | staticmethod
            | classmethod
            | functools.cached_property,
        ):
            self._pending += [getattr(value, name, None) for name in _WRAPPED]
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self._pending.append(value.__wrapped__)
        elif _package(type(value).__module__) != "te":  # whose tensors never change
            self._owners.append((value, set()))
            self._pending.append(type(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending.append(getattr(function, "__wrapped__", None))
        if _package(function.__globals__.get("__name__")) in _LIBRARIES:
            return
        code = function.__code__
        self.names.update(name for each in _codes(code) for name in each.co_names)
        self._attributes.append((function, "__code__", code))
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._attribute(function, name)
        for name in _loaded_names(code, "LOAD_GLOBAL"):
            self._entry(function.__globals__, name)
        self._pending += map(sys.modules.get, _loaded_names(code, "IMPORT_NAME"))
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # which is empty
                self._attribute(cell, "cell_contents")
        self._owners.append((function, {"__wrapped__"}))

    def _read_attributes(self, owner: Any, done: set[str]) -> None:
        own, kind = getattr(owner, "__dict__", {}), type(owner)
        is_instance = not isinstance(owner, types.ModuleType | type | types.FunctionType)
        names = set(self.names)
        if isinstance(owner, type):
            names |= {x for x, y in own.items() if x.startswith("__") and inspect.isfunction(y)}
        elif is_instance and (names & _OPEN_NAMES or any(hasattr(kind, x) for x in _OPEN_METHODS)):
            names |= {*own, "forward"}  # which PyTorch's modules call
            self.names.add("forward")
        for name in names - done:
            done.add(name)
            inherited = getattr(kind, name, _ABSENT) if is_instance else _ABSENT
            if isinstance(inherited, types.MemberDescriptorType):
                self._attribute(owner, name)
            elif name in own or inherited is not _ABSENT:  # the object may come to hide its class's
                self._entry(own, name)
