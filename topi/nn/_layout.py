"""Layouts such as "NCHW", which name each axis of a tensor with a letter."""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks


def spatial_letters(count: int) -> str:
    return "DHW"[3 - count :]


def check_layout(operator: str, argument: str, layout: object, letters: str) -> None:
    if not isinstance(layout, str) or sorted(layout) != sorted(letters):
        problem = f"{argument} must be the letters of {letters!r} in some order"
        raise checks.error(operator, f"Unsupported layout {layout}: {problem}")


def spatial_axes(
    operator: str, data: te.Tensor, layout: str, count: int | None = None
) -> list[int]:
    """The positions in `data` of D, H and W, or of as many of the last of them as it has."""
    if count is None:
        count = min(max(len(layout) - 2, 1), 3) if isinstance(layout, str) else 2
    letters = spatial_letters(count)
    check_layout(operator, "layout", layout, "NC" + letters)
    checks.tensor(operator, f"data in layout {layout}", data, len(layout))
    return [layout.index(letter) for letter in letters]


def sizes_per_axis(
    operator: str, argument: str, value: object, count: int, least: int | None = None
) -> tuple[checks.Size, ...]:
    """An integer, which may be symbolic, for each of `count` axes. A lone one stands for all."""
    found = checks.sizes(operator, argument, value, least)
    if len(found) == 1 and not isinstance(value, Sequence):
        return found * count
    if len(found) != count:
        raise checks.error(operator, f"{argument} must have {count} entries, got {value!r}")
    return found


def replaced(items: Sequence[Any], axes: Sequence[int], values: Sequence[Any]) -> tuple[Any, ...]:
    """A shape or an index, with `values` at `axes`."""
    changes = dict(zip(axes, values, strict=True))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))
