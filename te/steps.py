"""What a composition may hold beside calls of kernels: branches, loops and sizes from data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from te.tensor import Tensor

__all__ = ["If", "Loop", "Part", "Read", "Require"]


@dataclass(frozen=True, eq=False)
class Read:
    """Gives a variable the value of an element, for the rest of the list of steps that holds it."""

    variable: Any
    tensor: Tensor
    position: int = 0  # in row-major order


@dataclass(frozen=True, eq=False)
class Require:
    """Raises `te.ArgumentError` with this message, unless a condition on variables holds."""

    condition: Any
    message: str


@dataclass(frozen=True, eq=False)
class If:
    """Runs the steps `then` if the condition holds, and else the steps `otherwise`."""

    condition: Any
    then: Sequence[Any]
    otherwise: Sequence[Any] = ()


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `steps` with `index` from 0 up to `count`, while the element of `flag` is not 0."""

    index: Any
    count: Any
    steps: Sequence[Any]
    flag: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Part:
    """An operand that is some of a tensor's elements in a row, from `start` on."""

    tensor: Tensor
    shape: Sequence[Any]
    start: Any = 0
