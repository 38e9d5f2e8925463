"""What Winograd's algorithms on floats and on integers share."""

from collections.abc import Callable, Sequence
from typing import Any

import te

# Of F(4, 3).
OF_INPUT = (
    (4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1),
)  # fmt: skip


def row_times(matrix: Sequence[Sequence[float]], row: Any, element: Callable[[int], Any]) -> Any:
    """`sum(matrix[row, n] * element(n))`, as one formula for each row, with no zero terms."""
    elements = list(map(element, range(len(matrix[0]))))

    def formula(weights: Sequence[float]) -> Any:
        terms = ((x, w) for x, w in zip(elements, weights, strict=True) if w)
        (total, scale), *rest = sorted(terms, key=lambda term: term[1] != 1)
        total = total if scale == 1 else total * scale
        for x, w in rest:
            if abs(w) == 1:
                total = total + x if w == 1 else total - x
            else:
                total = te.fma(x, w, total) if "float" in x.dtype else total + x * w
        return total

    result = formula(matrix[-1])
    for number in reversed(range(len(matrix) - 1)):
        result = te.if_then_else(row == number, formula(matrix[number]), result)
    return result
