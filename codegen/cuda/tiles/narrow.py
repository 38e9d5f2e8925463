"""Cheaper ways to make and to sum the 16-bit floats of a fragment, such as attention's weights."""

import math
from collections.abc import Sequence
from dataclasses import replace

from te.codegen.cuda.calls import address_of, instruction, pure_call
from te.codegen.cuda.tiles.registers import Registers, unrolled
from te.codegen.cuda.tiles.spreads import is_spread
from te.ir import layouts, make
from te.ir import stmt as ir
from te.ir.expr import ZERO, Const, Expr, Load, Var, const, load

_NARROW = "float16", "bfloat16"


def with_rough_exp(expr: Expr) -> Expr:
    """An exponential that is rounded to 16 bits can do with the hardware's own."""
    wide = _unrounded(expr) if expr.op == "cast" else None
    if wide is None or wide.op != "exp":
        return expr
    (power,), factor = wide.args, math.log2(math.e)
    if power.op == "mul" and isinstance(scale := power.args[1], Const) and abs(scale.value) <= 1:
        power, factor = power.args[0], factor * scale.value
    # The instruction has no subnormal results, and bfloat16 does. A square has them.
    is_halved = expr.type == "bfloat16"
    root = pure_call(
        "te_exp2", make.apply("mul", power, const(factor / (1 + is_halved), "float32"))
    )
    return make.cast(make.apply("mul", root, root) if is_halved else root, expr.type)


def _unrounded(value: Expr) -> Expr | None:
    if value.type not in _NARROW:
        return None
    if isinstance(value, Const):
        return const(value.value, "float32")
    if value.op == "select":
        then, otherwise = map(_unrounded, value.args[1:])
        return (
            None
            if then is None or otherwise is None
            else make.select(value.args[0], then, otherwise)
        )
    return value.args[0] if value.op == "cast" and value.args[0].type == "float32" else None


def rounds_into_fragment(loop: ir.For) -> bool:
    if len(loop.body) != 1 or not isinstance(store := loop.body[0], ir.Store):
        return False
    if loop.var not in store.target.variables:
        return False
    return store.target.buffer.scope == ir.FRAGMENT and _unrounded(store.value) is not None


def packed(stores: Sequence[ir.Stmt]) -> ir.Stmt:
    """One instruction rounds the two neighbours that share a register."""
    low, high = stores
    assert isinstance(low, ir.Store) and isinstance(high, ir.Store)
    values = (x for store in (low, high) if (x := _unrounded(store.value)) is not None)
    return instruction(f"te_pack_{low.target.type}", address_of(low.target), *values, aligned=(4,))


def with_row_sums(rows: ir.For, row_number: Var, registers: Registers) -> tuple[ir.Body, ir.For]:
    """Sums the rows of an operand of tensor cores as its product with ones, with no shuffles.

    Returns the statements for that, if any, and the loop, which reads the sum of `row_number`.
    """
    inner = [x for x in rows.body if isinstance(x, ir.For) and is_spread(x)]
    update = inner[0].body[0] if len(inner) == 1 and len(inner[0].body) == 1 else None
    if not isinstance(update, ir.Store) or update.value.op not in ("add", "accumulate"):
        return (), rows
    (terms,), (total, term) = inner, update.value.args
    element, spreads = term.args[0] if term.op == "cast" else term, registers.spreads
    if not isinstance(element, Load) or element.buffer not in spreads.first_operands:
        return (), rows
    if total is not update.target or terms.var in total.variables or element.type not in _NARROW:
        return (), rows
    places = {x: n for n, x in enumerate(element.args) if isinstance(x, Var)}
    buffer = element.buffer
    if places.keys() != {rows.var, terms.var} or term.type != "float32":
        return (), rows
    if (
        terms.end is not buffer.shape[places[terms.var]]
        or spreads.of(buffer, places[terms.var]).run != 2
    ):
        return (), rows
    height, depth = (
        spreads.layout(buffer, places[x.var]).count(layouts.REGISTER) for x in (rows, terms)
    )
    sums = ir.Buffer(f"{buffer.name}.sums", "float32", (make.index(height), make.index(2)), "local")
    ones = ir.Buffer("ones", element.type, (make.index(2),), "local")
    row, column, pair, step = (Var(x.var.name) for x in (rows, terms, rows, terms))
    halves = [make.add(make.mul(pair, 2), half) for half in (0, 1)]
    words = (
        registers.element(element, {rows.var: half, terms.var: make.add(make.mul(step, 4), word)})
        for word in (0, 2)
        for half in halves
    )
    operands = *(load(sums, [half, ZERO]) for half in halves), *words, *[load(ones, [ZERO])] * 2
    product = instruction("te_mma", *map(address_of, operands), aligned=(4,) * 8)
    clear = unrolled(row, height, ir.Store(load(sums, [row, column]), const(0, "float32")))
    body = (
        ir.Allocate(sums),
        ir.Allocate(ones),
        unrolled(column, 2, ir.Store(load(ones, [column]), const(1, element.type)), clear),
        unrolled(step, depth // 4, unrolled(pair, height // 2, product)),
    )
    added = ir.Store(update.target, make.apply("add", total, load(sums, [row_number, ZERO])))
    return body, replace(rows, body=tuple(added if x is terms else x for x in rows.body))
