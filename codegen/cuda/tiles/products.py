"""The product of two tiles: by `mma.sync` in each warp, or on Hopper by `wgmma` in each four."""

from te import dtypes
from te.arith.facts import Facts
from te.arith.simplify import simple_form
from te.codegen.cuda.calls import address_of, call, instruction
from te.codegen.cuda.passes.fragments import divisor
from te.codegen.cuda.support import C_TYPES
from te.codegen.cuda.tiles.operands import (
    Axis,
    Element,
    contiguous_axis,
    load_elements,
    load_matrices,
)
from te.codegen.cuda.tiles.registers import Registers, unrolled
from te.codegen.cuda.tiles.spreads import Product
from te.ir import layouts, make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Load, Var, address, const, load

_GROUP, _QUAD = 4, 4  # warps, and lanes
_UNROLLED_TERMS = 8
_WIDEST = 256  # columns of one wgmma
_SWIZZLE_PERIOD = 1024  # bytes


def multiply(product: Product, registers: Registers, facts: Facts, is_hopper: bool) -> ir.Body:
    if product.intrinsic.operands == "float32":
        return _by_threads(product, registers)
    writer = _Writer(product, registers, facts)
    return (writer.by_groups() if is_hopper else None) or writer.by_warps()


def _by_threads(product: Product, registers: Registers) -> ir.Body:
    """Plain multiply-adds. A held operand comes from the lane of the quad that has it."""
    i, j, k = (loop.var for loop in product[:3])
    rows = product.row_spread.over(int(product.rows.end))
    columns = product.column_spread.over(int(product.columns.end))
    height, width = rows.count(layouts.REGISTER), columns.count(layouts.REGISTER)
    row, column, step, term = (Var(x.name) for x in (i, j, k, k))
    is_held = product.first.buffer.scope == ir.FRAGMENT
    count = int(product.terms.end) if is_held else _UNROLLED_TERMS
    at = {i: registers.index(rows, row), j: registers.index(columns, column)}
    at[k] = term if is_held else make.add(make.mul(step, count), term)
    first = make.cast(walk.substitute(product.first, at), "float32")
    if is_held:
        terms = product.term_spread.over(count)
        own = registers.element(product.first, {i: row, k: terms.locate([term], layouts.REGISTER)})
        operands = make.cast(own, "float32"), terms.locate([term], layouts.LANE), _QUAD
        first = call("__shfl_sync", const(2**32 - 1, "uint32"), *operands, dtype="float32")
    held = load(ir.Buffer(f"{product.first.buffer.name}.operand", "float32", (), ir.REGISTER), [])
    second = make.cast(walk.substitute(product.second, at), "float32")
    total = registers.element(product.result, {i: row, j: column})
    update = unrolled(column, width, ir.Store(total, make.apply("fma", held, second, total)))
    body = unrolled(
        term, count, unrolled(row, height, ir.Allocate(held.buffer), ir.Store(held, first), update)
    )
    steps = make.index(int(product.terms.end) // count)
    return (ir.For(step, ZERO, steps, ir.LoopKind.SERIAL, (body,)),)


class _Writer:
    def __init__(self, product: Product, registers: Registers, facts: Facts) -> None:
        self.product, self.registers, self.facts = product, registers, facts
        self.i, self.j, self.k = (loop.var for loop in product[:3])
        self.step, self.pair, self.column = Var(self.k.name), Var(self.i.name), Var(self.j.name)
        self.run, self.terms = 4 // dtypes.itemsize(product.first.type), product.term_spread
        if self.terms.run > self.run:  # any order of the terms will do, if both operands have it
            self.terms = layouts.Spread(self.terms[:2])
        self.depth = self.terms.period
        self.steps = int(product.terms.end) // self.depth
        self.rows: Axis = self.i, product.row_spread, int(product.rows.end)
        self.columns: Axis = self.j, product.second_spread, int(product.columns.end)
        self.pairs = int(product.rows.end) // product.row_spread.period

    def operand(self, value: Load, across: Axis) -> tuple[ir.Body, Element]:
        """Its registers for one step along the terms, and what loads them."""
        registers, (var, spread, extent) = self.registers, across
        if value.buffer.scope == ir.FRAGMENT:
            first = make.mul(self.step, 2 * self.run)
            return (), lambda u, v: registers.element(value, {var: u, self.k: make.add(first, v)})
        shape = spread.over(extent).count(layouts.REGISTER), 2 * self.run
        array = ir.Buffer(
            f"{value.buffer.name}.operand", value.type, tuple(map(make.index, shape)), "local"
        )

        def element(u: Expr, v: Expr) -> Load:
            return load(array, [u, v])

        along: Axis = self.k, self.terms, self.depth
        moved = walk.substitute(value, {self.k: make.add(make.mul(self.step, self.depth), self.k)})
        is_second = across is self.columns
        loads = load_matrices(element, moved, across, along, is_second, registers, self.facts)
        return (
            ir.Allocate(array),
            *(loads or load_elements(element, moved, across, along, registers)),
        ), element

    def halves(self) -> list[Expr]:
        """The registers along the rows of one instruction."""
        return [make.add(make.mul(self.pair, 2), half) for half in (0, 1)]

    def sums(self, column: Expr) -> list[Expr]:
        places = ({self.i: row, self.j: column} for row in self.halves())
        return [address_of(self.registers.element(self.product.result, x)) for x in places]

    def first_words(self, element: Element) -> list[Expr]:
        return [
            address_of(element(row, make.index(v))) for v in (0, self.run) for row in self.halves()
        ]

    def by_warps(self) -> ir.Body:
        first_loads, first = self.operand(self.product.first, self.rows)
        second_loads, second = self.operand(self.product.second, self.columns)
        words = (address_of(second(self.column, make.index(v))) for v in (0, self.run))
        operands = *self.sums(make.mul(self.column, 2)), *self.first_words(first), *words
        mma = instruction("te_mma", *operands, aligned=(4,) * 8)
        count = self.columns[1].over(self.columns[2]).count(layouts.REGISTER)
        tiles = unrolled(self.pair, self.pairs, unrolled(self.column, count, mma))
        return (unrolled(self.step, self.steps, *first_loads, *second_loads, tiles),)

    def described(self, value: Load, axis: Var, start: Expr) -> tuple[Expr, int] | None:
        """The descriptor of a swizzled operand at this step, and whether it runs along `axis`."""
        buffer, contiguous = value.buffer, contiguous_axis(value, [axis, self.k], self.facts)
        if buffer.layout is None or contiguous is None:
            return None
        width = layouts.swizzle_bytes(int(buffer.shape[-1]) * 2)
        assert width is not None
        other, rows = (
            self.k if contiguous is axis else axis,
            int(buffer.size) // int(buffer.shape[-1]),
        )
        row, column = (simple_form(index, self.facts) for index in value.args[-2:])
        if (
            row.slope(other) != 1
            or any(other in index.variables for index in value.args[:-2])
            or divisor(row.without(other)) % 8
            or int(buffer.shape[-2]) % 8
            or divisor(column.without(contiguous)) * 2 % width
        ):
            return None
        corner = walk.substitute(value, {axis: start, self.k: make.mul(self.step, self.depth)})
        assert isinstance(corner, Load)
        leading = rows * width if contiguous is axis else layouts.CHUNK_BYTES
        operands = address_of(corner), leading, 8 * width, width, 0
        made = call("te_descriptor", *operands, aligned=(_SWIZZLE_PERIOD,), dtype="uint64")
        return made, int(contiguous is axis)

    def by_groups(self) -> ir.Body | None:
        product, registers = self.product, self.registers
        (warps, across), columns = product.intrinsic.warps, self.columns[2]
        is_narrow = dtypes.itemsize(product.first.type) == 2
        second = self.described(product.second, self.j, ZERO) if is_narrow else None
        if second is None or across > 1 or warps % _GROUP or columns > _WIDEST:
            return None
        group = make.mul(registers.group if warps > _GROUP else ZERO, 16 * _GROUP)
        start = make.add(make.mul(self.pair, product.row_spread.period), group)
        kind, held = f"{C_TYPES[product.first.type]}, {columns}", [product.result.buffer]
        if product.first.buffer.scope == ir.FRAGMENT:
            words = self.first_words(self.operand(product.first, self.rows)[1])
            name = f"te_wgmma_registers<{kind}, {second[1]}>"
            mma = instruction(name, *self.sums(ZERO), *words, second[0], aligned=(4,) * 6)
            held.append(product.first.buffer)
        elif first := self.described(product.first, self.i, start):
            name = f"te_wgmma<{kind}, {first[1]}, {second[1]}>"
            mma = instruction(name, *self.sums(ZERO), first[0], second[0])
        else:
            return None
        holds = [
            instruction(
                f"te_hold<{int(x.size) * dtypes.itemsize(x.dtype) // 4}>",
                address(x, [ZERO]),
                aligned=(4,),
            )
            for x in map(registers.array, held)
        ]
        return (
            *holds,
            instruction("te_wgmma_fence"),
            unrolled(self.step, self.steps, unrolled(self.pair, self.pairs, mma)),
            instruction("te_wgmma_commit"),
            instruction("te_wgmma_wait<0>"),
            *holds,
        )
