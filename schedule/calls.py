"""A primitive's call: how errors cite it, and the checks of its plain arguments."""

import operator
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from te.errors import ScheduleError, ScheduleWarning, user_frame
from te.ir.expr import Const, IterVar
from te.ir.memories import Memory
from te.tracebacks import place_of

SCOPES = (
    "global", "local", "shared", "shared.dyn", "warp", "fragment",
    "wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator",
)  # fmt: skip


class Call(NamedTuple):
    """A primitive's call, for error messages."""

    text: str
    site: str

    def refuse(self, reason: str) -> NoReturn:
        raise ScheduleError(f"{self.text}: {reason}")

    def warn(self, reason: str) -> None:
        message = f"{self.text}: {reason}\nThe call is at {self.site}."
        warnings.warn(message, ScheduleWarning, stacklevel=user_frame()[1])

    def refuse_late(self, reason: str) -> NoReturn:
        raise ScheduleError(f"{self.text}: {reason}\nThe call is at {self.site}.")


def describe_call(receiver: str, method: str, *arguments: Any) -> Call:
    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        return str(getattr(value, "name", None) or repr(value))

    site = place_of(user_frame()[0])
    return Call(f"{receiver}.{method}({', '.join(map(text, arguments))})", site)


def axis_names(axes: Sequence[IterVar]) -> str:
    return ", ".join(axis.name for axis in axes) or "none"


def plain(value: Any) -> Any:
    """A constant or a NumPy scalar as Python's own value. Anything else is as it was."""
    if isinstance(value, Const):
        return value.value
    return value.item() if isinstance(value, np.generic) else value


def as_int(value: Any, what: str, least: int, call: Call) -> int:
    try:
        number = (
            int(value) if isinstance(value, float) and value % 1 == 0 else operator.index(value)
        )
    except TypeError:
        call.refuse(f"{what} must be an integer, got {value!r}.")
    if not least <= number < 2**48:
        call.refuse(f"{what} must be at least {least} and below 2**48, got {number}.")
    return number


def checked_scope(scope: Any, call: Call) -> str:
    if isinstance(scope, Memory):
        return scope
    if not isinstance(scope, str) or (scope or "global") not in SCOPES:
        call.refuse(f"the scope must be one of {', '.join(SCOPES)}, or a te.Memory.")
    return str(scope) or "global"


def llvm_text(value: Any, call: Call) -> str:
    if not isinstance(value, str | os.PathLike):
        call.refuse(f"the value must be LLVM IR or the path of a .ll file, got {value!r}.")
    text = str(value)
    if "\n" in text or not text.endswith(".ll"):
        return text
    try:
        with open(text, encoding="utf-8-sig") as file:
            return file.read()
    except (OSError, UnicodeError) as error:
        call.refuse(f"cannot read {text}: {error}")
