"""The operators of `te.ir.semantics` as LLVM instructions, on scalars and vectors alike.

The 16-bit floats are held in `float` registers, and rounded after each operation.
"""

from collections.abc import Sequence

from te import dtypes
from te.codegen.llvm import math
from te.codegen.llvm.builder import Function, Type, Value, constant
from te.ir import semantics
from te.targets.hardware import Processor

_HALVES = ("float16", "bfloat16")
_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTEGER_OPCODES = {
    "add": "add", "sub": "sub", "mul": "mul", "udiv": "udiv", "urem": "urem",
    "bit_and": "and", "bit_or": "or", "bit_xor": "xor",
}  # fmt: skip


def register_element(dtype: str) -> str:
    if dtypes.is_float(dtype):
        return "double" if dtype == "float64" else "float"
    return "ptr" if dtype == dtypes.HANDLE else f"i{dtypes.BITS[dtype]}"


def memory_element(dtype: str) -> str:
    return "i8" if dtype == "bool" else "i16" if dtype in _HALVES else register_element(dtype)


def literal(dtype: str, number: float) -> Value:
    if dtypes.is_integer(dtype):
        number = dtypes.wrap(int(number), f"int{dtypes.BITS[dtype]}")
    return constant(Type(register_element(dtype)), number)


class Arithmetic:
    def __init__(self, function: Function, processor: Processor) -> None:
        self.function = function
        self.processor = processor

    def from_memory(self, value: Value, dtype: str) -> Value:
        if dtype in _HALVES:
            return math.widen(self.function, value, dtype, self.processor.converts_half)
        return self.function.compare("ne", value, 0) if dtype == "bool" else value

    def to_memory(self, value: Value, dtype: str) -> Value:
        if dtype in _HALVES:
            return math.narrow(self.function, value, dtype, self.processor.converts_half)
        return self.function.convert("zext", value, "i8") if dtype == "bool" else value

    def rounded(self, value: Value, dtype: str) -> Value:
        return self.from_memory(self.to_memory(value, dtype), dtype) if dtype in _HALVES else value

    def apply(self, op: str, dtype: str, args: Sequence[Value]) -> Value:
        """An operator whose last operand is of `dtype`."""
        f = self.function
        if op == "select":
            return f.select(*args)
        if op in ("and", "or"):  # a select, so that what is skipped cannot poison the result
            settled = constant(args[0].type, op == "or")
            return f.select(args[0], *((args[1], settled) if op == "and" else (settled, args[1])))
        if op == "reinterpret":
            return self._reinterpret(args[0], dtype, semantics.REINTERPRETED[dtype])
        if op == "not":
            return f.binary("xor", args[0], 1)
        return (
            self._float(op, dtype, args)
            if dtypes.is_float(dtype)
            else self._integer(op, dtype, args)
        )

    def _reinterpret(self, value: Value, source: str, target: str) -> Value:
        if source in _HALVES:
            return self.to_memory(value, source)
        if target in _HALVES:
            return self.from_memory(value, target)
        return self.function.convert("bitcast", value, register_element(target))

    def _float(self, op: str, dtype: str, args: Sequence[Value]) -> Value:
        f = self.function
        if op in _FLOAT_PREDICATES:
            return f.compare(_FLOAT_PREDICATES[op], *args)
        if op == "neg":
            return f.emit(args[0].type, f"fneg {args[0]}")
        if op in ("min", "max"):
            return self._float_extremum(op, *args)
        if op == "fma":
            return f.intrinsic("fma", *args)
        if op == "nextafter" and dtype in _HALVES:
            return self._next_half(dtype, *args)
        result = (
            f.binary(_FLOAT_OPCODES[op], *args) if op in _FLOAT_OPCODES else math.call(f, op, args)
        )
        return self.rounded(result, dtype)

    def _float_extremum(self, op: str, a: Value, b: Value) -> Value:
        f = self.function
        if not self.processor.is_x86:
            return f.intrinsic(f"{op}imum", a, b)
        if not a.text.startswith("%"):
            a, b = b, a
        # One instruction, which gives `a` at a NaN or a tie. The rest depends on `b` alone, so it
        # folds for a constant, and adds little to a reduction's chain through the accumulator.
        chosen = f.select(f.compare("ogt" if op == "max" else "olt", b, a), b, a)
        width = 64 if a.type.element == "double" else 32
        bits, other = (f.convert("bitcast", x, f"i{width}") for x in (chosen, b))
        fill = f.convert("sext", f.compare("uno", b, b), f"i{width}")  # all ones is a NaN
        # A maximum has the sign bit if both operands do, and a minimum if either does.
        if op == "max":
            bits = f.binary("and", bits, f.binary("or", other, (1 << width - 1) - 1))
        else:
            fill = f.binary("or", fill, f.binary("and", other, -1 << width - 1))
        return f.convert("bitcast", f.binary("or", bits, fill), a.type.element)

    def _next_half(self, dtype: str, x: Value, toward: Value) -> Value:
        f = self.function
        bits, target = self.to_memory(x, dtype), self.to_memory(toward, dtype)
        grows = f.binary("xor", f.compare("olt", x, toward), f.compare("olt", x, 0))
        stepped = f.binary("add", bits, f.select(grows, constant(bits.type, 1), -1))
        least = f.binary("or", f.binary("and", target, -0x8000), 1)
        result = self.from_memory(f.select(f.compare("oeq", x, 0), least, stepped), dtype)
        result = f.select(f.compare("oeq", x, toward), toward, result)
        return f.select(f.compare("uno", x, toward), f.binary("fadd", x, toward), result)

    def _integer(self, op: str, dtype: str, args: Sequence[Value]) -> Value:
        f, a, signed = self.function, args[0], dtypes.is_signed(dtype)
        sign, false = "s" if signed else "u", constant(Type("i1"), 0)
        if op in _INTEGER_OPCODES:
            return f.binary(_INTEGER_OPCODES[op], *args)
        if op in ("eq", "ne", "lt", "le"):
            return f.compare(op if op in ("eq", "ne") else sign + op, *args)
        if op in ("min", "max"):
            return f.intrinsic(sign + op, *args)
        if op == "neg":
            return f.binary("sub", constant(a.type, 0), a)
        if op == "bit_not":
            return f.binary("xor", a, -1)
        if op == "abs":
            return f.intrinsic("abs", a, false) if signed else a
        if op in ("popcount", "clz"):
            return f.intrinsic("ctpop", a) if op == "popcount" else f.intrinsic("ctlz", a, false)
        if op in ("shift_left", "shift_right"):
            bits = dtypes.BITS[dtype]
            amount = f.intrinsic("umin", args[1], constant(a.type, bits - 1))
            if op == "shift_right" and signed:
                return f.binary("ashr", a, amount)
            shifted = f.binary("shl" if op == "shift_left" else "lshr", a, amount)
            return f.select(f.compare("ult", args[1], bits), shifted, 0)
        return self._divide(op, signed, *args)

    def _divide(self, op: str, signed: bool, a: Value, b: Value) -> Value:
        f, wants_quotient = self.function, op.endswith("div")
        digits = b.text.removesuffix(")").rpartition(" ")[2]
        if signed and op.startswith("floor") and digits.isdigit() and int(digits).bit_count() == 1:
            power = int(digits)
            return (
                f.binary("ashr", a, power.bit_length() - 1)
                if wants_quotient
                else f.binary("and", a, power - 1)
            )
        # The hardware traps on 0, and on the least integer by -1. For both the quotient is a * b.
        special = f.compare("ule", f.binary("add", b, 1), 1) if signed else f.compare("eq", b, 0)
        divisor = f.select(special, constant(b.type, 1), b)
        quotient = f.binary("sdiv" if signed else "udiv", a, divisor)
        remainder = f.binary("srem" if signed else "urem", a, divisor)
        if signed and op.startswith("floor"):
            opposite = f.compare("slt", f.binary("xor", remainder, divisor), 0)
            overshot = f.binary("and", f.compare("ne", remainder, 0), opposite)
            quotient = f.select(overshot, f.binary("sub", quotient, 1), quotient)
            remainder = f.select(overshot, f.binary("add", remainder, divisor), remainder)
        return f.select(special, f.binary("mul", a, b), quotient) if wants_quotient else remainder

    def cast(self, value: Value, source: str, target: str) -> Value:
        f, element = self.function, register_element(target)
        if source == dtypes.HANDLE:
            return f.convert("ptrtoint", value, element)
        if not dtypes.is_float(target):
            if dtypes.is_float(source):
                return self._truncate(value, target)
            return self._resize(value, dtypes.is_signed(source), dtypes.BITS[target])
        if not dtypes.is_float(source):
            # Through double, an integer of up to 53 bits is rounded only once.
            wide = "double" if target == "bfloat16" and dtypes.BITS[source] > 16 else element
            if wide != element and dtypes.BITS[source] == 64:
                value = self._within_53_bits(value, dtypes.is_signed(source))
            value = f.convert("sitofp" if dtypes.is_signed(source) else "uitofp", value, wide)
        elif target not in _HALVES and value.type.element != element:
            value = f.convert("fpext" if element == "double" else "fptrunc", value, element)
        return self.rounded(value, target)

    def _within_53_bits(self, value: Value, signed: bool) -> Value:
        """Folds the low 11 bits of a large integer into the next, so it cannot become a tie."""
        f, low = self.function, (1 << 11) - 1
        sticky = f.binary("add", f.binary("and", value, low), low)
        folded = f.binary("and", f.binary("or", value, sticky), ~low)
        shifted = f.binary("add", value, 1 << 52) if signed else value
        return f.select(f.compare("ult", shifted, 1 << 53), value, folded)

    def _resize(self, value: Value, signed: bool, bits: int) -> Value:
        present = int(value.type.element[1:])
        opcode = "trunc" if bits < present else "sext" if signed else "zext"
        return value if bits == present else self.function.convert(opcode, value, f"i{bits}")

    def truncate_clamped(self, value: Value, target: str) -> Value:
        """Of a float that is NaN, or in the range of a narrow integer."""
        f, (low, high) = self.function, dtypes.integer_range(target)
        whole = f.convert("fptosi", f.select(f.compare("ord", value, value), value, 0), "i32")
        # This changes nothing, and lets LLVM narrow with the instructions that saturate.
        for name, limit in ("smax", low), ("smin", high):
            whole = f.intrinsic(name, whole, constant(whole.type, limit))
        return self._resize(whole, True, dtypes.BITS[target])

    def _truncate(self, value: Value, target: str) -> Value:
        f, through = self.function, semantics.saturating_type(target)
        bits, (low, high) = dtypes.BITS[through], dtypes.integer_range(through)
        # Out of range, the conversion is poison, but then it is never the one selected.
        result = f.convert("fptosi", value, f"i{bits}")
        if target == "uint64":
            result = f.select(f.compare("ogt", value, 0), f.convert("fptoui", value, "i64"), result)
        top = 2.0**64 if target == "uint64" else high + 1.0
        result = f.select(f.compare("olt", value, top), result, -1 if target == "uint64" else high)
        result = f.select(f.compare("ogt", value, float(low)), result, low)
        return self._resize(
            f.select(f.compare("ord", value, value), result, 0), True, dtypes.BITS[target]
        )
