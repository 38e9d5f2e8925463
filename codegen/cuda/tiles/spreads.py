"""Gives each dimension of each fragment its layout.

A product decides those of its result and its operands. Dimensions that one loop indexes must then
be spread alike, so that each thread finds its operands in its own registers.
"""

from typing import NamedTuple, NoReturn

from te import dtypes
from te.errors import ScheduleError
from te.ir import layouts, walk
from te.ir import stmt as ir
from te.ir.expr import ONE, Access, Expr, Load, Var
from te.ir.layouts import Layout, Spread
from te.targets.gpus import WARP_SIZE
from te.tensor_cores import TileIntrin

Dimension = tuple[ir.Buffer, int]


class Product(NamedTuple):
    rows: ir.For
    columns: ir.For
    terms: ir.For
    result: Access
    first: Load  # by rows and terms
    second: Load
    intrinsic: TileIntrin

    @property
    def row_spread(self) -> Spread:
        return layouts.across_quads(*self.intrinsic.warps)

    @property
    def column_spread(self) -> Spread:
        return layouts.within_quads(2, self.intrinsic.warps[1])

    @property
    def second_spread(self) -> Spread:
        """Of the second operand's columns."""
        return layouts.across_quads(self.intrinsic.warps[1], 1)

    @property
    def term_spread(self) -> Spread:
        """A result holds its columns in pairs, and may be the first operand of another product."""
        itemsize = dtypes.itemsize(self.first.type)
        is_held = self.first.buffer.scope == ir.FRAGMENT and itemsize == 4
        return layouts.within_quads(2 if is_held else 4 // itemsize)


def is_spread(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.SPREAD


def perfect_nest(loop: ir.For) -> tuple[list[ir.For], ir.Body]:
    loops = [loop]
    while len(body := loops[-1].body) == 1 and isinstance(body[0], ir.For):
        loops.append(body[0])
    return loops, body


def intrinsic_of(loop: ir.For) -> TileIntrin | None:
    found = dict(loop.pragmas).get("tensorize")
    return found if isinstance(found, TileIntrin) else None


def as_product(loop: ir.For, stage: str) -> Product | None:
    loops, body = perfect_nest(loop)
    if (intrinsic := intrinsic_of(loops[-1])) is None or len(loops) != 3:
        return None
    (store,), (rows, columns, terms) = body, loops
    assert isinstance(store, ir.Store)
    factors = (x.args[0] if x.op == "cast" else x for x in store.value.args[1].args)
    first, second = sorted(factors, key=lambda x: rows.var not in x.variables)
    assert isinstance(first, Load) and isinstance(second, Load)
    if columns.var in first.variables or rows.var in second.variables:
        raise ScheduleError(
            f"In {stage}, one factor must not depend on {rows.var.name}, and the other not on "
            f"{columns.var.name}, to be a matrix product."
        )
    return Product(rows, columns, terms, store.target, first, second, intrinsic)


def fragments_in(body: ir.Body) -> list[Access]:
    nodes = walk.memory_nodes(ir.all_expressions(body))
    return [x for x in nodes if isinstance(x, Access) and x.buffer.scope == ir.FRAGMENT]


class Spreads:
    def __init__(self, kernel: ir.Produce) -> None:
        self._same: dict[object, object] = {}  # a forest of loops and dimensions
        self._given: list[tuple[Dimension, Spread, str]] = []
        self._warps = set[int]()
        self.first_operands, self.second_operands = set[ir.Buffer](), set[ir.Buffer]()
        self._visit(kernel.body, kernel.name, {})
        if len(self._warps) != 1:
            raise ScheduleError(
                f"The fragments of {kernel.name} need a product that is tensorized with "
                "te.mma_intrinsics, and all its products the same number of warps."
            )
        self.threads = self._warps.pop() * WARP_SIZE
        self._spreads: dict[object, Spread] = {}
        for dimension, spread, stage in self._given:
            if self._spreads.setdefault(self._root(dimension), spread) != spread:
                raise ScheduleError(
                    f"{stage} needs {dimension[0].name} in other threads than those that hold it. "
                    "Put all the warps along the rows, or pass it through a shared stage."
                )

    def _root(self, key: object) -> object:
        while key in self._same:
            key = self._same[key]
        return key

    def _visit(self, body: ir.Body, stage: str, loops: dict[Var, ir.For]) -> None:
        """`loops` are the spread ones around `body`."""
        for stmt in body:
            if (
                isinstance(stmt, ir.For)
                and is_spread(stmt)
                and (product := as_product(stmt, stage))
            ):
                self._fix(product, stage)
                continue
            for access in fragments_in((ir.map_bodies(stmt, lambda _: ()),)):
                for dimension, var in _indexed(access, loops, stage):
                    if (ours := self._root(dimension)) != (
                        theirs := self._root(loops[var].var.serial)
                    ):
                        self._same[ours] = theirs
            inside = (
                loops | {stmt.var: stmt} if isinstance(stmt, ir.For) and is_spread(stmt) else loops
            )
            self._visit(
                ir.children(stmt), stmt.name if isinstance(stmt, ir.Produce) else stage, inside
            )

    def _fix(self, product: Product, stage: str) -> None:
        rows, columns, terms = product[:3]
        self._warps.add(product.intrinsic.warps[0] * product.intrinsic.warps[1])
        if product.intrinsic.operands != "float32" and product.first.buffer.scope == ir.FRAGMENT:
            self.first_operands.add(product.first.buffer)
        self.second_operands.add(product.second.buffer)
        loops = {loop.var: loop for loop in (rows, columns, terms)}
        for access, spreads in (
            (product.result, {rows: product.row_spread, columns: product.column_spread}),
            (product.first, {rows: product.row_spread, terms: product.term_spread}),
            (product.second, {columns: product.second_spread, terms: product.term_spread}),
        ):
            for loop, spread in spreads.items():
                if int(loop.end) % spread.period:
                    raise ScheduleError(
                        f"In {stage}, {loop.var.name} has {loop.end} iterations, and "
                        f"{product.intrinsic} needs a multiple of {spread.period}."
                    )
            if access.buffer.scope == ir.FRAGMENT:
                if access is product.second and product.intrinsic.operands == "float32":
                    raise ScheduleError(f"In {stage}, {access.buffer.name} must be shared.")
                pairs = _indexed(access, loops, stage)
                self._given += [(dimension, spreads[loops[var]], stage) for dimension, var in pairs]

    def of(self, buffer: ir.Buffer, dimension: int) -> Spread:
        spread = self._spreads.get(self._root((buffer, dimension)))
        if spread is None or int(buffer.shape[dimension]) % spread.period:
            raise ScheduleError(
                f"Dimension {dimension} of the fragment {buffer.name} must be one of a product's "
                "rows, columns or terms. Keep it in another scope."
            )
        return spread

    def layout(self, buffer: ir.Buffer, dimension: int) -> Layout:
        return self.of(buffer, dimension).over(int(buffer.shape[dimension]))


def _indexed(access: Access, loops: dict[Var, ir.For], stage: str) -> list[tuple[Dimension, Var]]:
    """The loop that indexes each dimension of a fragment."""

    def refuse(index: Expr) -> NoReturn:
        raise ScheduleError(
            f"{stage} indexes the fragment {access.buffer.name} by {index}, but a thread has only "
            "its own elements. Each index must be one whole loop that is not bound. For anything "
            "else, pass it through a shared stage."
        )

    found: list[tuple[Dimension, Var]] = []
    for n, (index, extent) in enumerate(zip(access.args, access.buffer.shape, strict=True)):
        if extent is not ONE:
            if (
                not isinstance(index, Var)
                or index not in loops
                or any(index is x for _, x in found)
            ):
                refuse(index)
            found.append(((access.buffer, n), index))
    return found
