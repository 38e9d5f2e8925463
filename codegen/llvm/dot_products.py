"""The groups of terms that `passes/group_terms.py` made, as dot-product instructions.

An instruction wants each lane's factors side by side. Where memory has them so, that is one load,
or one broadcast if the lanes share them. Otherwise they are interleaved by shuffles.
"""

from collections.abc import Sequence
from typing import Any

from te import dtypes
from te.arith.form import form_of
from te.codegen.llvm.builder import Function, Type, Value, constant
from te.codegen.llvm.memory import WIDEST_STRIDE, Place
from te.codegen.passes.group_terms import PADDING, instruction_of
from te.ir import stmt as ir
from te.ir.expr import Const, Expr, Load, integer
from te.targets.dot_products import DotProduct
from te.targets.hardware import Processor

_ELEMENTWISE = {"add": "add", "sub": "sub", "bit_and": "and", "bit_xor": "xor"}
_X86 = {
    "pmaddwd": {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"},
    "pmaddubsw": {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"},
    **{x: {n: f"avx512.{x}.{32 * n}" for n in (4, 8, 16)} for x in ("vpdpbusd", "vpdpwssd")},
}


class DotProducts:
    def __init__(self, values: Any, processor: Processor) -> None:
        """`values` is the `Expressions` of the function."""
        self.values = values
        self.function: Function = values.function
        features = processor.features
        self.widest = 16 if "avx512bw" in features else 8 if "avx2" in features else 4

    def emit(self, call: Expr, instruction: DotProduct) -> Value:
        f, lanes = self.function, self.values.lanes
        total = self.values.wide(self.values.evaluate(call.args[0])[0])
        width = min(self.widest, max(1 << (lanes - 1).bit_length(), 4))
        groups = self._operands(call, instruction)
        results = []
        for start in range(0, lanes, width):
            pieces = [[self._piece(x, start, width) for x in pair] for pair in groups]
            results.append(self._added(instruction, self._piece(total, start, width), pieces))
        is_shared = call.variables.isdisjoint(self.values.varying)
        return f.extract(results[0], 0) if is_shared else _joined(f, results, lanes)

    def emit_rows(self, stores: ir.Body) -> Sequence[Value] | None:
        """The values of two rows of a tile, if one of Arm's matrix instructions gives both."""
        calls = [x.value for x in stores if isinstance(x, ir.Store)]
        kinds = set(map(instruction_of, calls))
        if (
            len(calls) != 2
            or len(stores) != 2
            or len(kinds) != 1
            or not (instruction := kinds.pop())
        ):
            return None
        f, values, count = self.function, self.values, len(calls[0].args) // 2
        are_shared = all(a is b for a, b in zip(*(x.args[1 + count :] for x in calls), strict=True))
        are_scalar = all(
            y.variables.isdisjoint(values.varying) for x in calls for y in x.args[1 : 1 + count]
        )
        if (
            instruction.name != "mmla"
            or count % 8
            or values.lanes % 2
            or not (are_shared and are_scalar)
        ):
            return None
        name = f"llvm.aarch64.neon.{_arm_prefix(instruction)}mmla.v4i32.v16i8"
        rows = [values.wide(values.evaluate(x.args[0])[0]) for x in calls]
        steps = []
        for first in range(1, 1 + count, 8):
            own = (self._words(x.args[first : first + 8], 8, 1) for x in calls)
            shared = self._words(calls[0].args[first + count : first + count + 8], 8, values.lanes)
            steps.append((f.shuffle(next(own), range(16), next(own)), shared))
        # A result is 2 x 2, with the first operand's two vectors along its rows.
        order, blocks = [0, 2, 1, 3] if instruction.swaps else [0, 1, 2, 3], []
        for lane in range(0, values.lanes, 2):
            places = lane, lane + 1, values.lanes + lane, values.lanes + lane + 1
            block = f.shuffle(rows[0], [places[n] for n in order], rows[1])
            for scalars, shared in steps:
                pair = scalars, f.shuffle(shared, range(8 * lane, 8 * lane + 16))
                block = f.call(block.type, name, block, *pair[:: -1 if instruction.swaps else 1])
            blocks.append(block)
        return [
            _joined(f, [f.shuffle(x, part) for x in blocks], values.lanes)
            for part in (order[:2], order[2:])
        ]

    def _operands(self, call: Expr, instruction: DotProduct) -> list[list[Value]]:
        """For each instruction, its two operands as one word a lane."""
        count, size = len(call.args) // 2, instruction.group
        factors = [call.args[1 : 1 + count], call.args[1 + count :]][
            :: -1 if instruction.swaps else 1
        ]
        return [
            [self._word(x[n : n + size], instruction.bits) for x in factors]
            for n in range(0, count, size)
        ]

    def _word(self, terms: Sequence[Expr], bits: int) -> Value:
        values = self.values
        is_shared = all(x.variables.isdisjoint(values.varying) for x in terms)
        lanes = 1 if is_shared else values.lanes
        count = max((n + 1 for n, x in enumerate(terms) if x is not PADDING), default=1)
        words = self._words(terms[:count], bits, lanes, len(terms))
        word = _as(self.function, words, Type("i32", lanes))
        if count < len(terms):
            word = self.function.binary("and", word, (1 << bits * count) - 1)
        wide: Value = values.wide(word)
        return wide

    def _words(self, terms: Sequence[Expr], bits: int, lanes: int, count: int = 8) -> Value:
        """The low bits of each term, lane by lane, and after them anything, up to `count`."""
        f, first, element = self.function, terms[0], f"i{bits}"
        own = dtypes.BITS[first.type]
        if all((x.op, x.type) == (first.op, first.type) for x in terms) and first.args:
            parts = list(zip(*(x.args for x in terms), strict=False))
            if own == 8 < bits:
                opcode = "sext" if dtypes.is_signed(first.type) else "zext"
                return f.convert(opcode, self._words(terms, 8, lanes, count), element)
            if own == bits and (run := self._run(terms, lanes, count)):
                return run
            if bits == 8 and count == 4 and (nibbles := self._nibbles(terms, lanes)):
                return nibbles
            if first.op == "cast" and all(dtypes.is_integer(x.type) for x in parts[0]):
                return self._words(parts[0], bits, lanes, count)
            if first.op in _ELEMENTWISE:
                return f.binary(
                    _ELEMENTWISE[first.op], *(self._words(x, bits, lanes, count) for x in parts)
                )
        narrowed = [
            f.broadcast(self.values.arithmetic.cast(value, x.type, f"int{bits}"), lanes)
            for x, value in zip(terms, self.values.evaluate(*terms), strict=True)
        ]
        if lanes == 1:  # in a scalar register, from which one broadcast takes it
            wide = (f.convert("zext", x, f"i{bits * count}") for x in narrowed)
            word = _summed(f, [f.binary("shl", x, bits * n) for n, x in enumerate(wide)])
            return _as(f, word, Type(element, count))
        narrowed += [constant(narrowed[0].type, 0)] * (count - len(terms))
        while (half := len(narrowed) // 2) > 0:
            width = narrowed[0].type.lanes
            picks = [n // 2 + n % 2 * width for n in range(2 * width)]
            narrowed = [
                f.shuffle(a, picks, b)
                for a, b in zip(narrowed[:half], narrowed[half:], strict=True)
            ]
        return narrowed[0]

    def _run(self, terms: Sequence[Expr], lanes: int, count: int) -> Value | None:
        """One load, if the terms are consecutive elements."""
        f, values, first = self.function, self.values, terms[0]
        if not isinstance(first, Load) or first.buffer.scope == ir.REGISTER:
            return None
        start = form_of(first.args[0])
        steps = *start.terms.values(), start.constant, integer(first.buffer.size) or 1
        if len(terms) < count and any(x % count for x in steps):  # the rest might lie outside
            return None
        for n, x in enumerate(terms):
            if (
                x.payload is not first.buffer
                or len(x.args) > 1
                or (form_of(x.args[0]) - start).value != n
            ):
                return None
        place = values.place(first, values.evaluate(values.address_operand(first))[0], lanes)
        result, size = Type(place.type.element, lanes * count), place.align * count
        if lanes == 1 or (place.stride == count and values.mask is None):
            return _as(f, f.load(Type(f"i{8 * size}", lanes), place.pointer, place.align), result)
        word = Type(f"i{8 * size}", lanes)
        if place.stride == count and size > 2:
            return _as(
                f, values.memory.load(Place(place.pointer, word, 1, size), values.mask), result
            )
        if place.stride is not None and abs(place.stride) <= WIDEST_STRIDE:  # shuffles are faster
            return None
        gathered = Place(values.memory.pointers(place), word, None, place.align)
        return _as(f, values.memory.load(gathered, values.mask), result)

    def _nibbles(self, terms: Sequence[Expr], lanes: int) -> Value | None:
        """If the terms are the same half of each byte of a word: those bytes."""
        f, fields = self.function, list(map(_field, terms))
        if (first := fields[0]) is None or first[1] not in (0, 4):
            return None
        word, shift, is_signed = first
        if any(
            x is None or x[0] is not word or x[1:] != (shift + 8 * n, is_signed)
            for n, x in enumerate(fields)
        ):
            return None
        value = f.binary("lshr", f.broadcast(self.values.evaluate(word)[0], lanes), shift)
        found = _as(f, f.binary("and", value, 0x0F0F0F0F), Type("i8", 4 * lanes))
        return f.binary("sub", f.binary("xor", found, 8), 8) if is_signed else found

    def _piece(self, value: Value, start: int, width: int) -> Value:
        lanes = value.type.lanes
        if lanes in (1, width):
            return self.function.broadcast(value, width)
        return self.function.shuffle(
            value, [min(n, lanes - 1) for n in range(start, start + width)]
        )

    def _added(self, instruction: DotProduct, total: Value, groups: list[list[Value]]) -> Value:
        f, lanes = self.function, total.type.lanes
        bytes_, halves = Type("i8", 4 * lanes), Type("i16", 2 * lanes)

        def x86(name: str, result: Type, *operands: Value) -> Value:
            return f.call(result, f"llvm.x86.{_X86[name][lanes]}", *operands)

        def arm(prefix: str, total: Value, *operands: Value) -> Value:
            name = f"llvm.aarch64.neon.{prefix}dot.v4i32.v16i8"
            return f.call(total.type, name, total, *(_as(f, x, bytes_) for x in operands))

        if instruction.name == "pmaddubsw":
            assert len(groups) <= instruction.run
            pairs = ([_as(f, x, bytes_) for x in pair] for pair in groups)
            part = _summed(f, [x86("pmaddubsw", halves, *pair) for pair in pairs])
            return f.binary("add", total, x86("pmaddwd", total.type, part, constant(halves, 1)))
        for a, b in groups:
            if instruction.name == "pmaddwd":
                part = x86("pmaddwd", total.type, _as(f, a, halves), _as(f, b, halves))
                total = f.binary("add", total, part)
            elif instruction.name in _X86:
                total = x86(instruction.name, total.type, total, a, b)
            elif instruction.name == "offset sdot":  # (a - 128) * b + 128 * b
                sums = arm("s", constant(total.type, 0), constant(total.type, 0x01010101), b)
                total = f.binary("add", total, f.binary("shl", sums, 7))
                total = arm("s", total, f.binary("xor", a, -0x7F7F7F80), b)
            else:
                total = arm(_arm_prefix(instruction), total, a, b)
        return total


def _arm_prefix(instruction: DotProduct) -> str:
    return {"ss": "s", "uu": "u", "us": "us"}[instruction.signs]


def _field(term: Expr) -> tuple[Expr, int, bool] | None:
    """The word, the position and the signedness of four bits, as `nibbles.py` takes them."""
    if term.type != "int32" or len(term.args) != 2:
        return None
    is_signed = term.op == "shift_right"
    if term.op not in ("shift_right", "bit_and") or term.args[1].payload != (
        28 if is_signed else 15
    ):
        return None
    word, shift = term.args[0], 0
    if word.op == ("shift_left" if is_signed else "shift_right") and isinstance(
        word.args[1], Const
    ):
        word, shift = word.args[0], int(word.args[1])
    return word, 28 - shift if is_signed else shift, is_signed


def _as(f: Function, value: Value, type_: Type) -> Value:
    return value if value.type == type_ else f.emit(type_, f"bitcast {value} to {type_}")


def _summed(f: Function, parts: list[Value]) -> Value:
    total = parts[0]
    for part in parts[1:]:
        total = f.binary("add", total, part)
    return total


def _joined(f: Function, parts: list[Value], lanes: int) -> Value:
    """The first lanes of these vectors, one after another."""
    while len(parts) > 1:
        parts += parts[-1:] * (len(parts) % 2)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [f.shuffle(a, range(2 * a.type.lanes), b) for a, b in pairs]
    return parts[0] if parts[0].type.lanes == lanes else f.shuffle(parts[0], range(lanes))
