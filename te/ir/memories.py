"""The memories of an accelerator, as scopes."""

from typing import Any

from te.errors import DefinitionError

_HOST_ALIGNMENT = 64


class Memory(str):
    """A scope with a capacity and an alignment, both in bytes. It is a string, as any scope is.

    Only intrinsics may use it, and the address that they get is an offset into it. If it is
    `accessible`, plain loads and stores may too, and addresses are the host's.
    """

    capacity: int
    alignment: int
    accessible: bool

    def __new__(
        cls, name: str, capacity: int, alignment: int = 1, accessible: bool = False
    ) -> "Memory":
        if not isinstance(name, str) or not name.isidentifier():
            raise DefinitionError(f"The name of a memory must be an identifier, got {name!r}.")
        for what, value in ("capacity", capacity), ("alignment", alignment):
            if not hasattr(value, "__index__") or value <= 0:
                raise DefinitionError(
                    f"The {what} of {name} must be a positive integer, got {value!r}."
                )
        if accessible and _HOST_ALIGNMENT % alignment:
            raise DefinitionError(
                f"{name} is accessible, so its alignment must divide {_HOST_ALIGNMENT}."
            )
        # The prefix keeps it apart from the scopes that te gives a meaning to.
        self = super().__new__(cls, f"memory.{name}")
        self.capacity, self.alignment = int(capacity), int(alignment)
        self.accessible = bool(accessible)
        return self

    @property
    def name(self) -> str:
        return self.partition(".")[2]

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, self.capacity, self.alignment, self.accessible

    def __repr__(self) -> str:
        return "te.Memory({!r}, {}, {}, {})".format(*self.__getnewargs__())


def is_closed(scope: str) -> bool:
    """Whether only intrinsics reach it."""
    return isinstance(scope, Memory) and not scope.accessible
