"""The range of values that integer data can take, from its dtypes and its arithmetic."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from te import dtypes
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Const, Expr, Load, Read

Span: TypeAlias = tuple[int, int]  # both ends are included


def within(span: Span, dtype: str) -> bool:
    low, high = dtypes.integer_range(dtype)
    return low <= span[0] and span[1] <= high


def magnitude(span: Span) -> int:
    return max(-span[0], span[1])


def span_of(root: Expr, stored: Callable[[Expr], Span | None]) -> Span:
    """`stored` tells what is known of an element that is read."""
    return bounds_of(root, stored) or dtypes.integer_range("int64")


def bounds_of(root: Expr, stored: Callable[[Expr], Span | None]) -> Span | None:
    spans: dict[int, Span | None] = {}
    for expr in walk.postorder([root], lambda x: () if isinstance(x, Read | Load) else x.args):
        if isinstance(expr, Read | Load):
            found = stored(expr)
        else:
            found = _of_operator(expr, [spans[x.serial] for x in expr.args])
        if dtypes.is_integer(expr.type) or expr.type == "bool":
            is_exact = found is not None and within(found, expr.type)
            found = found if is_exact else dtypes.integer_range(expr.type)
        spans[expr.serial] = found
    return spans[root.serial]


def _of_operator(expr: Expr, args: list[Span | None]) -> Span | None:
    """Before wrapping. A float has a span only where it is clamped, and NaN converts to 0."""
    if isinstance(expr, Const):
        is_whole = abs(expr.value) < 2**63 and expr.value % 1 == 0
        return (int(expr.value),) * 2 if is_whole else None
    if dtypes.is_float(expr.type):
        return _of_float(expr.op, args)
    if expr.type == "bool":
        return None
    if expr.op == "cast" and args[0] and dtypes.is_float(expr.args[0].type):
        return min(args[0][0], 0), max(args[0][1], 0)
    if expr.op == "select" and expr.args[2].op == "fail":
        return args[1]
    known = [x for x in args[expr.op == "select" :] if x is not None]
    if not known or len(known) < len(args) - (expr.op == "select"):
        return None
    (low, high), (least, most) = known[0], known[-1]
    match expr.op:
        case "cast":
            return low, high
        case "select":
            return min(low, least), max(high, most)
        case "add":
            return low + least, high + most
        case "sub":
            return low - most, high - least
        case "neg":
            return -high, -low
        case "mul":
            corners = low * least, low * most, high * least, high * most
            return min(corners), max(corners)
        case "min":
            return min(low, least), min(high, most)
        case "max":
            return max(low, least), max(high, most)
        case "bit_and" if low >= 0 or least >= 0:
            return 0, min(x[1] for x in known if x[0] >= 0)
        case "shift_right" if 0 <= least <= most < 64:
            return min(low >> least, low >> most), max(high >> least, high >> most)
    return None


_ENDLESS = 2**70


def _of_float(op: str, args: list[Span | None]) -> Span | None:
    if op in ("min", "max") and any(args):
        lows, highs = zip(*(x or (-_ENDLESS, _ENDLESS) for x in args), strict=True)
        return (min(lows), min(highs)) if op == "min" else (max(lows), max(highs))
    return args[0] if op in ("round", "floor", "ceil", "trunc") else None


def spans_of_buffers(
    body: ir.Body, given: Mapping[ir.Buffer, Span], empty: Iterable[ir.Buffer] = ()
) -> dict[ir.Buffer, Span]:
    """Those that are `given`, and those of the 8-bit and 16-bit buffers that only stores fill.

    A buffer from outside may hold anything at first, as in place, unless it is known to be `empty`.
    """
    spans, stores = dict(given), dict[ir.Buffer, list[Expr]]()
    own = {*empty, *(x.buffer for x in ir.statements(body) if isinstance(x, ir.Allocate))}
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Store) and stmt.target.buffer in own and is_narrow(stmt.target.type):
            stores.setdefault(stmt.target.buffer, []).append(stmt.value)
    if not stores:
        return spans
    nodes = walk.memory_nodes(ir.all_expressions(body))
    escaping = {x.payload for x in nodes if x.op == "address"}
    for buffer, values in stores.items():
        if buffer not in escaping:
            # What has no span yet, such as the buffer itself, counts with that of its dtype.
            lows, highs = zip(
                *(span_of(x, lambda y: spans.get(y.payload)) for x in values), strict=True
            )
            spans[buffer] = min(*lows, 0), max(*highs, 0)
    return spans


def is_narrow(dtype: str) -> bool:
    return dtypes.is_integer(dtype) and dtypes.BITS[dtype] <= 16
