"""The attributes that convolutions and pools share."""

from collections.abc import Sequence

import te
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation
from te.graph.ir import Shape
from te.graph.operators.common import Window
from te.graph.sizes import is_symbolic, simplified

AUTO_PADS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


def declared_window(op: Operation, sizes: Sequence[int], rank: int) -> Window:
    """With the pads as they are written, before `auto_pad`."""
    if rank > 3 and op.type != "Col2Im":
        raise Unsupported(f"{op.type} over more than 3 dimensions")
    strides, dilations = (op[name] or (1,) * rank for name in ("strides", "dilations"))
    window = Window(tuple(sizes), strides, dilations, op["pads"] or (0,) * (2 * rank))
    for name, given in zip(("kernel_shape", *Window._fields[1:]), window, strict=True):
        count, least = (2 * rank, 0) if name == "pads" else (rank, 1)
        fits = rank > 0 and len(given) == count and min(given) >= least
        op.require(fits, f"{name} is {list(given)}, for {rank} spatial axes")
    is_automatic = op.get("auto_pad", "NOTSET") != "NOTSET"
    op.require(not (is_automatic and any(window.pads)), "it has both pads and auto_pad")
    return window


def split_padding(op: Operation, totals: Sequence[int]) -> Shape:
    """The pads with these sums. An odd element goes to the front, unless `auto_pad` objects."""
    halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
    first, last = halves if op["auto_pad"] == "SAME_UPPER" else halves[::-1]
    return (*first, *last)


def sliding_window(op: Operation, sizes: Sequence[int], lengths: Sequence[int]) -> Window:
    window = declared_window(op, sizes, len(lengths))
    if not op.get("auto_pad", "").startswith("SAME"):
        return window
    rests = [(length - 1) % stride for length, stride in zip(lengths, window.strides, strict=True)]
    most = [span - 1 for span in window.spans]
    totals = [op.simplified(te.max(a - b, 0)) for a, b in zip(most, rests, strict=True)]
    pads = list(split_padding(op, totals))
    for axis, total in enumerate(totals):
        # No window reaches what this adds at the end, and the padded size stays a plain sum.
        if is_symbolic(total):
            pads[len(totals) + axis] = most[axis] - pads[axis]
    return window._replace(pads=simplified(pads))
