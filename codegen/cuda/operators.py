"""The operators of `te.ir.semantics` as C++ text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from te import dtypes
from te.codegen.cuda.support import C_TYPES
from te.ir import semantics

ATOM, UNARY, CONDITIONAL = 16, 15, 2
_INFIX = {
    "mul": ("*", 13), "div": ("/", 13), "rem": ("%", 13), "add": ("+", 12), "sub": ("-", 12),
    "shift_left": ("<<", 11), "shift_right": (">>", 11), "lt": ("<", 10), "le": ("<=", 10),
    "eq": ("==", 9), "ne": ("!=", 9), "bit_and": ("&", 8), "bit_xor": ("^", 7),
    "bit_or": ("|", 6), "and": ("&&", 5), "or": ("||", 4),
}  # fmt: skip
_CONDITIONS = ("lt", "le", "eq", "ne", "and", "or")
_HALVES = {"float16": "half", "bfloat16": "bfloat16"}
_C_NAMES = {"abs": "fabs", "power": "pow", "round": "rint"}
_INTEGER_STEMS = {"int64": "ll", "uint64": "ull", "uint32": "uint"}

_REINTERPRETS = {
    "float16": "__half_as_short", "int16": "__short_as_half",
    "bfloat16": "__bfloat16_as_ushort", "uint16": "__ushort_as_bfloat16",
    "float32": "__float_as_int", "int32": "__int_as_float",
    "float64": "__double_as_longlong", "int64": "__longlong_as_double",
}  # fmt: skip


class Text(NamedTuple):
    """A C++ expression."""

    code: str
    precedence: int
    dtype: str  # an index is int32 or int64

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


def call(name: str, args: Sequence[Text], dtype: str) -> Text:
    return Text(f"{name}({', '.join(arg.within(CONDITIONAL) for arg in args)})", ATOM, dtype)


def infix(op: str, a: Text, b: Text, dtype: str) -> Text:
    symbol, level = _INFIX[op]
    # Where few readers know the precedence, parentheses say it.
    least = UNARY if op.startswith(("bit", "shift")) else level + (op in ("eq", "ne", "lt", "le"))
    least = max(least, 11 if op in ("eq", "ne") else 6 if op == "or" and a.precedence == 5 else 0)
    right = max(least, level + 1, 6 if op == "or" else 0)
    return Text(f"{a.within(least)} {symbol} {b.within(right)}", level, dtype)


def prefix(symbol: str, value: Text, dtype: str) -> Text:
    return Text(symbol + value.within(ATOM if value.code[0] == symbol else UNARY), UNARY, dtype)


def typed(value: Text, dtype: str) -> Text:
    """A plain C++ conversion."""
    if value.code.isdigit() and dtype == "int64":
        return constant(int(value.code), dtype)
    return value if value.dtype == dtype else prefix(f"({C_TYPES[dtype]})", value, dtype)


def select(condition: Text, a: Text, b: Text) -> Text:
    parts = condition.within(4), a.within(4), b.within(CONDITIONAL)
    return Text("{} ? {} : {}".format(*parts), CONDITIONAL, a.dtype)


def _single(value: float) -> str:
    """The fewest digits that give this float, even to a compiler that reads a double first."""
    short = str(np.float32(value))
    return f"{short if np.float32(float(short)) == np.float32(value) else float(value)}f"


def constant(value: float, dtype: str) -> Text:
    if dtype in _HALVES:
        return cast(constant(value, "float32"), dtype)
    if dtype == "bool":
        return Text(str(bool(value)).lower(), ATOM, dtype)
    if dtype == dtypes.HANDLE:
        return Text("nullptr", ATOM, dtype)
    if dtypes.is_float(dtype):
        if not math.isfinite(value):
            bits = int(np.array(value, dtype).view(f"int{dtypes.BITS[dtype]}"))
            if dtype == "float32":
                return Text(f"__int_as_float({bits % 2**32:#x})", ATOM, dtype)
            return Text(f"__longlong_as_double({bits % 2**64:#x})", ATOM, dtype)
        code = _single(value) if dtype == "float32" else repr(value)
    elif dtypes.BITS[dtype] < 32:
        return typed(constant(value, "int32"), dtype)
    elif value < 0 and value == dtypes.integer_range(dtype)[0]:  # its negation has no literal
        return infix("sub", constant(value + 1, dtype), constant(1, "int32"), dtype)
    elif value == 2**32 - 1 and dtype == "uint32":  # mostly the mask of a whole warp
        code = f"{value:#x}u"
    else:
        code = f"{value}" + {"int32": "", "uint32": "u", "int64": "LL", "uint64": "ULL"}[dtype]
    return Text(code, UNARY if code.startswith("-") else ATOM, dtype)


def cast(value: Text, dtype: str) -> Text:
    source = value.dtype
    if source == dtype:
        return value
    if source in _HALVES:
        return cast(call(f"__{_HALVES[source]}2float", [value], "float32"), dtype)
    if dtype in _HALVES:
        if dtypes.is_float(source):
            return call(f"__{C_TYPES[source]}2{_HALVES[dtype]}", [value], dtype)
        return call(f"__{_INTEGER_STEMS.get(source, 'int')}2{_HALVES[dtype]}_rn", [value], dtype)
    if dtypes.is_float(source) and dtypes.is_integer(dtype):
        through = "uint64" if dtype == "uint64" else semantics.saturating_type(dtype)
        value = call(f"te_to_{through}", [value], through)
    return typed(value, dtype)


def apply(op: str, args: Sequence[Text]) -> Text:
    """Any operator but `cast`, on operands of one dtype."""
    dtype = args[-1].dtype
    if op == "select":
        return select(*args)
    if op in _CONDITIONS:
        return infix(op, args[0], args[1], "bool")
    if op == "reinterpret":
        return call(_REINTERPRETS[dtype], args, semantics.REINTERPRETED[dtype])
    if op == "not":
        return prefix("!", args[0], "bool")
    if op in ("min", "max"):
        if dtypes.is_float(dtype):
            return call(f"te_{op}", args, dtype)
        wide = dtype if dtypes.BITS[dtype] >= 32 else "int32"
        return typed(call(op, [typed(arg, wide) for arg in args], wide), dtype)
    return _float(op, args, dtype) if dtypes.is_float(dtype) else _integer(op, args, dtype)


def _float(op: str, args: Sequence[Text], dtype: str) -> Text:
    if op == "neg":
        return prefix("-", args[0], dtype)
    if op in ("add", "sub", "mul", "accumulate"):
        # The compiler would fuse the plain operators, also with the insides of a math function.
        letter = {"float32": "f", "float64": "d"}.get(dtype, "h")
        return call(f"__{letter}{'add' if op == 'accumulate' else op}_rn", args, dtype)
    if op == "div" and dtype not in _HALVES:
        return infix(op, args[0], args[1], dtype)
    if dtype in _HALVES:
        if op == "nextafter":
            return call(f"te_next_{dtype}", args, dtype)
        return cast(_float(op, [cast(arg, "float32") for arg in args], "float32"), dtype)
    if op in ("sigmoid", "ldexp"):
        return call(f"te_{op}", args, dtype)
    return call(_C_NAMES.get(op, op) + "f" * (dtype == "float32"), args, dtype)


def _integer(op: str, args: Sequence[Text], dtype: str) -> Text:
    bits, signed = dtypes.BITS[dtype], dtypes.is_signed(dtype)
    if op in ("popcount", "clz"):
        pattern = typed(args[0], f"uint{bits}") if 1 < bits < 32 else args[0]
        count = call(
            {"popcount": "__popc", "clz": "__clz"}[op] + "ll" * (bits == 64), [pattern], "int32"
        )
        if op == "clz" and bits < 32:
            count = infix("sub", count, constant(32 - bits, "int32"), "int32")
        return typed(count, dtype)
    if dtype == "bool":
        result = _integer(op, [typed(arg, "uint32") for arg in args], "uint32")
        return typed(infix("bit_and", result, constant(1, "uint32"), "uint32"), dtype)
    promoted = dtype if bits >= 32 else "int32"
    if op == "neg":
        return _integer("sub", [constant(0, dtype), args[0]], dtype)
    if op == "abs":
        return call("te_abs", args, dtype) if signed else args[0]
    if op == "bit_not":
        return typed(prefix("~", args[0], promoted), dtype)
    if op.startswith("bit_") or (op in ("add", "sub", "mul") and not signed and bits >= 32):
        return typed(infix(op, args[0], args[1], promoted), dtype)
    if op.endswith(("div", "mod")) and not signed:
        return call(f"te_u{op[-3:]}", args, dtype)
    return call(f"te_{op}", args, dtype)
