"""Helpers for writing operators with windows."""

from collections.abc import Sequence
from typing import Any

from topi.nn._layout import sizes_per_axis
from topi.nn._window import padding_of

__all__ = ["get_pad_tuple", "get_pad_tuple1d", "get_pad_tuple3d"]


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """The padding (top, left, bottom, right) for a kernel that spans (height, width).

    `padding` is one number, (vertical, horizontal), all four, "VALID" for none, or "SAME" for
    `kernel - 1` in all, of which the larger half comes first.
    """
    return _amounts("nn.utils.get_pad_tuple", padding, kernel, 2)


def get_pad_tuple1d(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """The padding (left, right) for one axis."""
    return _amounts("nn.utils.get_pad_tuple1d", padding, kernel, 1)


def get_pad_tuple3d(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """The padding (front, top, left, back, bottom, right) for three axes."""
    return _amounts("nn.utils.get_pad_tuple3d", padding, kernel, 3)


def _amounts(operator: str, padding: Any, kernel: Sequence[Any], rank: int) -> tuple[Any, ...]:
    spans = sizes_per_axis(operator, "kernel", kernel, rank, least=1)
    before, after = padding_of(operator, padding, spans)
    return (*before, *after)
