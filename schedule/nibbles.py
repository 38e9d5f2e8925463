"""Takes the 4-bit dtypes out of a lowered function, so that no back end has to know them.

A constant, in whatever layout it has, is packed at build: element `n` is the four bits from
`4 * (n % 8)` of the word `n // 8`. Any other buffer has a byte for each element, as NumPy's
arrays do. A value becomes an int32.

    W[k, j]    ->    W.words[(16 * k + j) // 8] >> 4 * (j % 8) & 15
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

from te import dtypes
from te.dtypes import NIBBLES
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Access, Const, Expr, Load, Var, address, const, load, node

_WORDS_OF_A_TASK = 1 << 14


def lower_nibbles(function: ir.Function) -> ir.Function:
    held = {
        x.target: ir.Buffer(f"{x.name}.words", "int32", (make.ceildiv(x.target.size, 8),))
        for x in function.parameters
        if x.role == "constant" and isinstance(x.target, ir.Buffer) and x.target.dtype in NIBBLES
    }
    # What an extern stage addresses must stay as it expects.
    users = (x for x in ir.statements(function.body) if not isinstance(x, ir.Prefetch))
    for expr in walk.memory_nodes(y for x in users for y in ir.expressions(x)):
        if isinstance(expr, Access) and not isinstance(expr, Load):
            held.pop(expr.buffer, None)
    prelude = function.prelude
    if held:
        prelude = _packing(function, held)
    storage: dict[ir.Buffer, ir.Buffer] = {}
    lowered = _without_nibbles(function, held, storage)
    prelude = prelude and _without_nibbles(prelude, {}, storage)
    meanings = {held.get(x, x): y for x, y in function.meanings.items()}
    meanings |= {y: id(function.constants[x]) for x, y in held.items() if x in function.constants}
    return replace(lowered, prelude=prelude, meanings=meanings)


def _packing(function: ir.Function, held: Mapping[ir.Buffer, ir.Buffer]) -> ir.Function:
    """The prelude, with words in place of its 4-bit results."""
    constants = [ir.Parameter(x.name, "constant", x) for x in function.constants]
    empty = ir.Function(
        f"{function.name}_constants", tuple(constants), (), (), ZERO, function.constants
    )
    prelude = function.prelude or empty
    kept = [x for x in prelude.parameters if x.role != "output" or x.target not in held]
    body: list[ir.Stmt] = []
    for buffer in (x for x in held if x not in function.constants):
        # Its padding is packed too, and no stage writes that.
        place = Var("place")
        clear = ir.Store(load(buffer, [place]), const(0, buffer.dtype))
        loop = ir.For(place, ZERO, buffer.size, ir.LoopKind.VECTORIZED, (clear,))
        body += ir.Allocate(buffer), ir.Produce(f"{buffer.name}.zeros", (loop,))
    body += prelude.body
    for buffer, words in held.items():
        task, word = Var("task"), Var("word")
        fields = []
        for n in range(8):
            index = make.minimum(make.add(make.mul(word, 8), n), make.sub(buffer.size, 1))
            bits = _of(make.cast(load(buffer, [index]), "int32"), "bit_and", 15)
            fields.append(_of(bits, "shift_left", 4 * n))
        packed = functools.reduce(lambda a, b: make.apply("bit_or", a, b), fields)
        begin = make.mul(task, _WORDS_OF_A_TASK)
        end = make.minimum(make.add(begin, _WORDS_OF_A_TASK), words.size)
        loop = ir.For(
            word, begin, end, ir.LoopKind.SERIAL, (ir.Store(load(words, [word]), packed),)
        )
        tasks = make.ceildiv(words.size, _WORDS_OF_A_TASK)
        body.append(
            ir.Produce(words.name, (ir.For(task, ZERO, tasks, ir.LoopKind.PARALLEL, (loop,)),))
        )
    results = [ir.Parameter(x.name, "output", x) for x in held.values()]
    return replace(prelude, parameters=(*results, *kept), body=tuple(body))


def _of(value: Expr, op: str, number: int) -> Expr:
    return make.apply(op, value, const(number, "int32"))


def _field(word: Expr, position: Expr, dtype: str) -> Expr:
    if dtypes.is_signed(dtype):
        up = make.cast(make.sub(28, position), "int32")
        return _of(make.apply("shift_left", word, up), "shift_right", 28)
    return _of(make.apply("shift_right", word, make.cast(position, "int32")), "bit_and", 15)


def _without_nibbles(
    function: ir.Function, held: Mapping[ir.Buffer, ir.Buffer], storage: dict[ir.Buffer, ir.Buffer]
) -> ir.Function:
    done: dict[int, Expr] = {}

    def stored(buffer: ir.Buffer) -> ir.Buffer:
        if buffer.dtype not in NIBBLES:
            return buffer
        return storage.setdefault(buffer, replace(buffer, dtype="uint8", declared=buffer.dtype))

    def widened(expr: Expr, args: list[Expr]) -> Expr:
        if isinstance(expr, Load) and expr.buffer in held:
            offset = expr.buffer.offset(args)
            word = load(held[expr.buffer], [make.floordiv(offset, 8)])
            return _field(word, make.mul(make.floormod(offset, 8), 4), expr.type)
        if isinstance(expr, Access) and expr.buffer in held:
            return address(held[expr.buffer], [make.floordiv(expr.buffer.offset(args), 8)])
        if isinstance(expr, Access) and expr.buffer.dtype in NIBBLES:
            if not isinstance(expr, Load):
                return node(type(expr), expr.op, expr.type, args, stored(expr.buffer))
            return _field(make.cast(load(stored(expr.buffer), args), "int32"), ZERO, expr.type)
        if expr.type not in NIBBLES:
            return make.rebuild(expr, args)
        if isinstance(expr, Const | Var):
            return (
                const(expr.payload, "int32") if isinstance(expr, Const) else Var(expr.name, "int32")
            )
        if expr.op == "cast":
            return _field(make.cast(args[0], "int32"), ZERO, expr.type)
        return node(type(expr), expr.op, "int32", args, expr.payload)

    def change(root: Expr) -> Expr:
        for expr in walk.postorder([root], lambda x: () if x.serial in done else x.args):
            if expr.serial not in done:
                done[expr.serial] = widened(expr, [done[x.serial] for x in expr.args])
        return done[root.serial]

    def statement(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Store) and stmt.target.type in NIBBLES:
            target = load(stored(stmt.target.buffer), list(map(change, stmt.target.args)))
            return (ir.Store(target, make.cast(_of(change(stmt.value), "bit_and", 15), "uint8")),)
        if isinstance(stmt, ir.Allocate):
            stmt = replace(stmt, buffer=stored(stmt.buffer))
        elif isinstance(stmt, ir.Produce):
            stmt = replace(
                stmt,
                role=stmt.role
                and replace(stmt.role, outputs=tuple(map(stored, stmt.role.outputs))),
            )
        elif isinstance(stmt, ir.Let) and isinstance(var := change(stmt.var), Var):
            stmt = replace(stmt, var=var)
        return (ir.map_expressions(stmt, change),)

    def parameter(old: ir.Parameter) -> ir.Parameter:
        if not isinstance(old.target, ir.Buffer) or old.target.dtype not in NIBBLES:
            return old
        return replace(old, target=held.get(old.target) or stored(old.target))

    return replace(
        function,
        parameters=tuple(map(parameter, function.parameters)),
        body=ir.transform(function.body, statement),
        constants={stored(x): array for x, array in function.constants.items()},
    )
