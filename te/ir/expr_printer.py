"""Prints expressions as Python."""

import json
import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable

import numpy as np

from te import dtypes
from te.ir import walk
from te.ir.expr import Access, Address, Call, Const, Expr, Fail, Read, Var

_ATOM, _UNARY, _COMPARISON = 12, 10, 4
_INFIX = {
    "or": ("or", 1), "and": ("and", 2),
    "lt": ("<", 4), "le": ("<=", 4), "eq": ("==", 4), "ne": ("!=", 4),
    "bit_or": ("|", 5), "bit_xor": ("^", 5), "bit_and": ("&", 5),
    "shift_left": ("<<", 7), "shift_right": (">>", 7), "add": ("+", 8), "sub": ("-", 8),
    "mul": ("*", 9), "div": ("/", 9), "floordiv": ("//", 9), "floormod": ("%", 9),
    "accumulate": ("+", 8),
}  # fmt: skip
_PREFIX = {"not": ("not ", 3), "neg": ("-", _UNARY), "bit_not": ("~", _UNARY)}
# Python's own forms of these would ask a symbolic condition for its truth.
_SPELLED = {"and": "te.all", "or": "te.any", "not": "te.tir.Not", "select": "te.if_then_else"}
# A shared expression longer than this gets a name, or the text could grow exponentially.
_LONGEST_REPEAT = 100
# So does any that is nested deeper than this, since Python's parser has a limit.
_DEEPEST = 60


def identifier(name: str) -> str:
    """A Python identifier that looks like `name`."""
    # Python compares identifiers in this normal form.
    text = re.sub(r"\W", "_", unicodedata.normalize("NFKC", name)) or "_"
    if not text.isidentifier():
        text = "_" + re.sub(r"\W", "_", text, flags=re.ASCII)
    return text + "_" if keyword.iskeyword(text) or text == "__debug__" else text


class Names:
    """Gives distinct objects distinct identifiers."""

    def __init__(self, *reserved: str) -> None:
        self._names: dict[Hashable, str] = {}
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()

    def of(self, thing: Hashable, name: str) -> str:
        if thing not in self._names:
            text = stem = identifier(name)
            while text in self._taken:
                self._repeats[stem] += 1
                text = f"{stem}_{self._repeats[stem]}"
            self._taken.add(text)
            self._names[thing] = text
        return self._names[thing]

    def release(self, thing: Hashable) -> None:
        """Lets another object have the name of one that went out of scope."""
        self._taken.discard(self._names.pop(thing, ""))


def show(expr: Expr, names: Names | None = None, definitions: list[str] | None = None) -> str:
    """`expr` as text. Long shared parts go to `definitions`, or else follow a `where`."""
    lines = [] if definitions is None else definitions
    nodes = walk.postorder([expr])
    uses = Counter(arg.serial for item in nodes for arg in item.args)
    texts: dict[int, tuple[str, int]] = {}
    for item in nodes:
        text, level = _show_node(item, [texts[arg.serial] for arg in item.args], names)
        repeated = uses[item.serial] > 1 and len(text) > _LONGEST_REPEAT
        if repeated or (item.height % _DEEPEST == 0 and item is not expr):
            name = names.of(item.serial, "t") if names else f"t{len(lines)}"
            lines.append(f"{name} = {text}")
            text, level = name, _ATOM
        texts[item.serial] = text, level
    text = texts[expr.serial][0]
    return f"{text} where {'; '.join(lines)}" if lines and definitions is None else text


def as_source(expr: Expr, name_of: Callable[[Var], str]) -> str:
    """Source that builds `expr` again with the public API. It must read no tensor."""
    texts: dict[int, tuple[str, int]] = {}
    for item in walk.postorder([expr]):
        args = [texts[arg.serial] for arg in item.args]
        listed = ", ".join(text for text, _ in args)
        if isinstance(item, Var):
            shown = name_of(item), _ATOM
        elif isinstance(item, Const) and item.type != dtypes.INDEX:
            shown = f'te.const({literal(item.value)}, "{item.type}")', _ATOM
        elif item.op == "cast" and item.type != dtypes.INDEX:
            shown = f'te.tir.Cast("{item.type}", {listed})', _ATOM
        elif item.op == "reinterpret":
            shown = f'te.tir.reinterpret("{item.type}", {listed})', _ATOM
        elif item.op in _SPELLED or item.op not in ("const", "cast", *_INFIX, *_PREFIX):
            shown = f"{_SPELLED.get(item.op, f'te.tir.{item.op}')}({listed})", _ATOM
        else:
            shown = _show_node(item, args, None)
        texts[item.serial] = shown
    return texts[expr.serial][0]


def literal(value: object) -> str:
    """Source for a string, a number or None."""
    if type(value) is str and value.isascii():
        return json.dumps(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def _show_constant(expr: Const) -> str:
    if not dtypes.is_float(expr.type):
        return repr(expr.value)
    text = str(np.float32(expr.value)) if expr.type == "float32" else repr(expr.value)
    if not math.isfinite(expr.value):
        return f'{expr.type}("{text}")'
    return text if expr.type == "float32" else f"{expr.type}({text})"


def _show_node(expr: Expr, args: list[tuple[str, int]], names: Names | None) -> tuple[str, int]:
    def operand(position: int, least: int) -> str:
        text, level = args[position]
        return text if level >= least else f"({text})"

    listed = ", ".join(text for text, _ in args)
    if isinstance(expr, Var):
        return names.of(expr, expr.name) if names else expr.name, _ATOM
    if isinstance(expr, Const):
        text = _show_constant(expr)
        return text, _UNARY if text.startswith("-") else _ATOM
    if isinstance(expr, Read | Access):
        name = names.of(expr.payload, expr.payload.name) if names else expr.payload.name
        text = f"{name}[{listed or '()'}]"
        return f"address({text})" if isinstance(expr, Address) else text, _ATOM
    if isinstance(expr, Fail):
        return f"fail({expr.failure.message!r}, {listed})", _ATOM
    if isinstance(expr, Call):
        return f"{identifier(expr.callee.name)}({listed})", _ATOM
    if expr.op == "cast":
        return args[0] if expr.type == dtypes.INDEX else (f"{expr.type}({listed})", _ATOM)
    if expr.op == "select":
        return f"{operand(1, 1)} if {operand(0, 1)} else {operand(2, 0)}", 0
    if expr.op in _PREFIX:
        symbol, level = _PREFIX[expr.op]
        return symbol + operand(0, level + 1), level
    if expr.op in _INFIX:
        symbol, level = _INFIX[expr.op]
        chains = level > 7 or level < _COMPARISON or expr.args[0].op == expr.op
        left = operand(0, level if chains and level != _COMPARISON else level + 1)
        return f"{left} {symbol} {operand(1, level + 1)}", level
    if expr.op == "reduce":
        return expr.payload.show([text for text, _ in args]), _ATOM
    return f"{expr.op}({listed})", _ATOM
