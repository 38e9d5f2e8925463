"""The part of tensors and expressions that makes them act as arrays and numbers do in NumPy.

The operations are those of `te.frontend.arrays`, which builds on topi and is loaded at first use.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, Protocol, cast

import numpy as np

from te.errors import DefinitionError
from te.tracebacks import place_of

library: Callable[[], Any] = cast(Any, None)  # set by `te/__init__.py`


class Trace(Protocol):
    """A run of a function under `te.jit`, which knows the sizes and numbers of one call."""

    def knows(self, expr: Any) -> bool:
        """Whether the call tells the value of `expr`."""

    def decide(self, condition: Any) -> bool:
        """Whether it holds in this call. The kernel then serves only calls that agree."""

    def fix(self, expr: Any) -> NoReturn:
        """Starts over, with numbers in place of the variables of `expr`."""

    def number(self, size: Any) -> Any:
        """The size as the user's code should see it, which is as an `int`."""

    def note_view(self, view: Any, base: Any) -> None: ...

    def note_update(self, tensor: Any) -> None: ...

    def check_current(self, tensor: Any) -> None: ...


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


def is_users_call() -> bool:
    """Whether the caller was itself called from outside te and topi."""
    return is_users(sys._getframe(2))


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in ("te", "topi")


def branch_error(what: str) -> DefinitionError:
    """For the caller's caller, which needs the value of an array."""
    frame = sys._getframe(2)
    return DefinitionError(
        f"{place_of(frame)}: the value of {what} is only known when the kernel runs, so Python "
        "cannot branch on it or make a number of it. Choose with np.where(condition, a, b), join "
        "conditions with & and |, and use np.maximum and np.minimum for max and min."
    )


class DtypeName(str):
    """A dtype as a function under `te.jit` sees it: its name, which also acts as NumPy's dtype."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == other or (other is not None and np.dtype(str(self)) == other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.dtype(str(self)), name)


_REFLECTED = {
    "add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv",
    "floor_divide": "rfloordiv", "remainder": "rmod", "power": "rpow", "left_shift": "rlshift",
    "right_shift": "rrshift", "bitwise_and": "rand", "bitwise_or": "ror", "bitwise_xor": "rxor",
    "less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le", "equal": "eq",
    "not_equal": "ne",
}  # fmt: skip


class InNumpy:
    """Lets NumPy's functions take this object."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        # NumPy also comes here for an operator with one of its own objects on the left.
        is_operator = method == "__call__" and not options and ufunc.__name__ in _REFLECTED
        if is_operator and isinstance(operands[0], np.generic | np.ndarray):
            return getattr(self, f"__{_REFLECTED[ufunc.__name__]}__")(operands[0])
        return library().apply_ufunc(ufunc, method, operands, options)


def forwarded(name: str, reflected: bool = False) -> Callable[..., Any]:
    """A method that is the function `name` of the array library."""

    def method(self: Any, *others: Any, **options: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return getattr(library(), name)(*operands, **options)

    method.__name__, method.__doc__ = name, f"As `numpy.{name}`."
    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if active.trace is None or not self.ndim:
            return NotImplemented  # Python then applies the plain operator
        return library().updated(name, self, other)

    return method


def _listed(values: tuple[Any, ...]) -> Any:
    """Methods take a shape or axes as one tuple, or as several arguments."""
    return values[0] if len(values) == 1 else values


class ArrayMethods(InNumpy):
    sum, prod, mean = forwarded("sum"), forwarded("prod"), forwarded("mean")
    var, std, max, min = forwarded("var"), forwarded("std"), forwarded("max"), forwarded("min")
    argmax, argmin = forwarded("argmax"), forwarded("argmin")
    all, any = forwarded("all"), forwarded("any")
    cumsum, cumprod = forwarded("cumsum"), forwarded("cumprod")
    clip, round, copy = forwarded("clip"), forwarded("round"), forwarded("copy")
    dot, trace, diagonal = forwarded("dot"), forwarded("trace"), forwarded("diagonal")
    ravel, squeeze, swapaxes = forwarded("ravel"), forwarded("squeeze"), forwarded("swapaxes")
    take, repeat, argsort = forwarded("take"), forwarded("repeat"), forwarded("argsort")
    T, mT = property(forwarded("transpose")), property(forwarded("matrix_transpose"))

    __pow__, __rpow__ = forwarded("pow"), forwarded("pow", True)
    __matmul__, __rmatmul__ = forwarded("matmul"), forwarded("matmul", True)
    __and__, __rand__ = forwarded("bitwise_and"), forwarded("bitwise_and", True)
    __or__, __ror__ = forwarded("bitwise_or"), forwarded("bitwise_or", True)
    __xor__, __rxor__ = forwarded("bitwise_xor"), forwarded("bitwise_xor", True)
    __lshift__, __rlshift__ = forwarded("left_shift"), forwarded("left_shift", True)
    __rshift__, __rrshift__ = forwarded("right_shift"), forwarded("right_shift", True)
    __abs__, __pos__, __invert__ = forwarded("abs"), forwarded("positive"), forwarded("invert")

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__ = _in_place("divide"), _in_place("floor_divide")
    __imod__, __ipow__, __imatmul__ = _in_place("remainder"), _in_place("pow"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__, __irshift__ = _in_place("left_shift"), _in_place("right_shift")

    @property
    def size(self) -> Any:
        size = library().size(self)
        return active.trace.number(size) if active.trace and is_users_call() else size

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return library().reshape(self, *([_listed(shape)] if shape else []), **options)

    def transpose(self, *axes: Any) -> Any:
        return library().transpose(self, _listed(axes) if axes else None)

    def flatten(self, order: str = "C") -> Any:
        return library().copy(library().ravel(self, order))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return library()

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return library().apply_function(function, args, options)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise DefinitionError(
            f"{self!r} has no values until a kernel runs, so NumPy cannot make an array of it. "
            "Join tensors with np.stack. Index an array by one as te.constant(array)[tensor]."
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DefinitionError(
            "A tensor cannot be assigned to. Make a new one: np.where(mask, new, old) replaces "
            "elements, and np.concatenate and np.pad put parts together."
        )

    def __float__(self) -> float:
        raise branch_error(repr(self))

    def item(self) -> NoReturn:
        raise branch_error(repr(self))
