"""A fast formula, backed by the plain definition wherever the fast one is not finite."""

from collections.abc import Callable, Sequence
from typing import Any

import te


def with_fallback(
    shape: Sequence[Any],
    fast: Callable[..., Any],
    exact: Callable[..., Any],
    name: str,
    tag: str = "",
) -> te.Tensor:
    """`exact` is a sum. Its loops are skipped for the elements that do not need them."""

    def element(*indices: Any) -> Any:
        value = fast(*indices)
        return te.if_then_else(te.isfinite(value), value, exact(*indices))

    result: te.Tensor = te.compute(shape, element, name, tag)
    return result


def differentiate_as(result: te.Tensor, definition: te.Tensor, inputs: Sequence[te.Tensor]) -> None:
    """Gives `result` the gradient of `definition`. Both are the same function of `inputs`."""
    te.set_gradient(result, [definition, *inputs], lambda head: [head, *(None for _ in inputs)])
