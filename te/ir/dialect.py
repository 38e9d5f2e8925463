"""The members of te's classes that the classic API adds or redefines while it is installed.

A class declares each as a `Hook`. `te.frontend.classic.install()` fills `members`.
"""

from typing import Any, TypeVar, cast

_Method = TypeVar("_Method")

members: dict[tuple[type, str], Any] = {}  # methods and properties, by class and name


class Hook:
    """The entry of `members` if there is one, or else `default`, or else an absent attribute."""

    def __init__(self, default: Any = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = owner, name

    def __get__(self, instance: object, owner: type) -> Any:
        member = members.get(self._key, self._default)
        if member is None:
            raise AttributeError(
                f"{owner.__name__!r} object has no attribute {self._key[1]!r}. "
                "It is part of the classic API: see te.frontend.classic.install()."
            )
        return member.__get__(instance, owner)


def overridable(method: _Method) -> _Method:
    return cast(_Method, Hook(method))
