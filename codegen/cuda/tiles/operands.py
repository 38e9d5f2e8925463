"""Loads an operand of tensor cores into registers, by `ldmatrix` where its memory allows."""

from collections.abc import Callable

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import Form
from te.arith.simplify import simple_form
from te.codegen.cuda.calls import address_of, instruction
from te.codegen.cuda.passes.fragments import divisor
from te.codegen.cuda.tiles.registers import Registers, unrolled
from te.ir import layouts, make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Expr, Load, Var
from te.ir.layouts import CHUNK_BYTES, Spread

Axis = tuple[Var, Spread, int]  # a loop, with its extent
Element = Callable[[Expr, Expr], Load]  # of a thread's array, by its register along each axis


def contiguous_axis(value: Expr, axes: list[Var], facts: Facts) -> Var | None:
    """The one along which a matrix in shared memory runs, if all its rows start at a chunk."""
    if not isinstance(value, Load) or value.buffer.scope not in ir.SHARED or len(value.args) < 2:
        return None
    buffer, chunk = value.buffer, CHUNK_BYTES // dtypes.itemsize(value.type)
    *rows, last = (simple_form(index, facts) for index in value.args)
    found = [axis for axis in axes if axis in last.variables]
    if len(found) != 1 or last.slope(found[0]) != 1 or any(found[0] in x.variables for x in rows):
        return None
    steps: list[Form] = [
        last.without(found[0]),
        *(simple_form(x, facts) for x in buffer.strides[:-1]),
    ]
    is_aligned = all(divisor(step) % chunk == 0 for step in steps)
    return found[0] if is_aligned and not any(x.reads_memory for x in value.args) else None


def load_matrices(
    element: Element,
    value: Expr,
    across: Axis,
    along: Axis,
    is_second: bool,
    registers: Registers,
    facts: Facts,
) -> ir.Body | None:
    """Each instruction loads two by two matrices of 8 rows of 16 bytes. A lane names one row."""
    (u, rows, height), (v, terms, depth) = across, along
    itemsize = dtypes.itemsize(value.type)
    run, contiguous = 4 // itemsize, contiguous_axis(value, [u, v], facts)
    is_operand = rows[0] == (layouts.LANE, 8, 4) and terms == layouts.within_quads(run or 1)
    if contiguous is None or not (is_operand and run) or (contiguous is u and itemsize != 2):
        return None
    row_layout, term_layout = rows.over(height), terms.over(depth)
    pair, step = Var(u.name), Var(v.name)

    def numbers(matrix: Expr) -> tuple[Expr, Expr]:
        """In the order in which the product wants them in consecutive registers."""
        low, high = make.floormod(matrix, 2), make.floordiv(matrix, 2)
        row, word = (high, low) if is_second else (low, high)
        return make.add(make.mul(pair, 2), row), make.mul(make.add(make.mul(step, 2), word), run)

    row, word = numbers(make.floordiv(registers.lane, 8))
    corner = {
        u: registers.index(row_layout, row, ZERO),
        v: registers.index(term_layout, word, ZERO),
    }
    other = u if contiguous is v else v
    corner[other] = make.add(corner[other], make.floormod(registers.lane, 8))
    source = walk.substitute(value, corner)
    assert isinstance(source, Load)
    targets = (address_of(element(*numbers(make.index(n)))) for n in range(4))
    name = f"te_load_matrices<{'true' if contiguous is u else 'false'}>"
    load = instruction(name, *targets, address_of(source), aligned=(4, 4, 4, 4, CHUNK_BYTES))
    pairs = row_layout.count(layouts.REGISTER) // 2
    return (unrolled(pair, pairs, unrolled(step, depth // terms.period, load)),)


def load_elements(
    element: Element, value: Expr, across: Axis, along: Axis, registers: Registers
) -> ir.Body:
    (u, rows), (v, terms) = ((Var(var.name), spread.over(n)) for var, spread, n in (across, along))
    own = {across[0]: registers.index(rows, u), along[0]: registers.index(terms, v)}
    store = ir.Store(element(u, v), walk.substitute(value, own))
    counts = (layout.count(layouts.REGISTER) for layout in (rows, terms))
    return (unrolled(u, next(counts), unrolled(v, next(counts), store)),)
