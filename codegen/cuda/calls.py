"""Calls of the device functions in `instructions.py`, as parts of the loop IR."""

from collections.abc import Iterator
from typing import NamedTuple

from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Call, Callee, Expr, address, node


class _Needs(NamedTuple):
    alignments: tuple[int, ...]  # of the buffers that the first operands point into, in bytes


def call(
    name: str, *operands: Expr | int, aligned: tuple[int, ...] = (), dtype: str = "int32"
) -> Expr:
    return node(
        Call, "call", dtype, list(map(make.index, operands)), Callee(name, False, _Needs(aligned))
    )


def pure_call(name: str, operand: Expr) -> Expr:
    return node(Call, "call", operand.type, [operand], Callee(name, True, _Needs(())))


def instruction(name: str, *operands: Expr | int, aligned: tuple[int, ...] = ()) -> ir.Stmt:
    return ir.Evaluate(call(name, *operands, aligned=aligned))


def address_of(element: Access) -> Address:
    return address(element.buffer, element.args)


def is_instruction(expr: Expr) -> bool:
    return isinstance(expr, Call) and isinstance(expr.callee.site, _Needs)


def calls_in(body: ir.Body, prefix: str) -> list[Call]:
    nodes = walk.memory_nodes(ir.all_expressions(body))
    return [
        x
        for x in nodes
        if isinstance(x, Call) and is_instruction(x) and x.callee.name.startswith(prefix)
    ]


def alignments_in(body: ir.Body) -> Iterator[tuple[ir.Buffer, int]]:
    for each in calls_in(body, ""):
        needs = each.callee.site
        assert isinstance(needs, _Needs)
        for operand, size in zip(each.args, needs.alignments, strict=False):
            assert isinstance(operand, Address)
            yield operand.buffer, size
