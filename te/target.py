"""Targets: what a kernel is compiled for."""

from __future__ import annotations

import re
import threading
from typing import TYPE_CHECKING

from te.errors import DefinitionError

if TYPE_CHECKING:
    from te.hardware import Processor

_OPTIONS = {"llvm": ("mcpu", "mattr", "mtriple"), "interpret": ()}


class _Entered(threading.local):
    def __init__(self) -> None:
        self.targets: list[Target] = []


_entered = _Entered()


class Target:
    """A back end and its options, such as `"llvm -mcpu=skylake-avx512"`.

    Plain `"llvm"` is the host CPU with its real features. In a `with` block, a target is the
    default of `te.build`.
    """

    def __init__(self, target: str | Target = "llvm") -> None:
        if not isinstance(target, str | Target) or not str(target).split():
            raise DefinitionError(f'A target is a string such as "llvm", got {target!r}.')
        self._kind, *words = str(target).split()
        if self._kind not in _OPTIONS:
            raise DefinitionError(
                f"There is no target {self._kind!r}. The targets are {', '.join(_OPTIONS)}."
            )
        self._options: dict[str, str] = {}
        for word in words:
            match = re.fullmatch(r"--?(\w+)=([\w.,+-]+)", word, re.ASCII)
            if match is None or match[1] not in _OPTIONS[self._kind]:
                known = ", ".join(f"-{name}=..." for name in _OPTIONS[self._kind]) or "no options"
                raise DefinitionError(f"Target {self._kind} takes {known}, got {word!r}.")
            self._options[match[1]] = match[2]

    @staticmethod
    def current() -> Target | None:
        """The target of the innermost `with` block."""
        return _entered.targets[-1] if _entered.targets else None

    def __enter__(self) -> Target:
        _entered.targets.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.targets.pop()

    def __str__(self) -> str:
        return " ".join([self._kind, *(f"-{k}={v}" for k, v in sorted(self._options.items()))])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def _processor(self) -> Processor:
        from te.hardware import describe

        return describe(*(self._options.get(name, "") for name in ("mtriple", "mcpu", "mattr")))

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return self._processor.vector_bytes

    @property
    def vector_registers(self) -> int:
        """How many vector registers there are."""
        return self._processor.vector_registers

    @property
    def cache_bytes(self) -> tuple[int, int, int]:
        """The sizes of the three data caches: the host's, or typical ones for another CPU."""
        return self._processor.cache_bytes
