"""A tensor's formula in LaTeX.

sympy sets one operator at a time, since on a whole formula it would reorder and cancel terms.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy

from te.arith.form import form_of
from te.dtypes import INDEX
from te.frontend.notebook.units import one_line
from te.ir import make, walk
from te.ir.expr import TRUE, Call, Const, Expr, Read, Var
from te.ir.expr_printer import show
from te.reduction import Reduce
from te.tensor import ComputeOp, Tensor

# Counted with repeats, since a shared part is written out at each use.
_MOST_NODES = 300
_LOOSEST, _SUM, _PRODUCT, _ATOM = 0, 5, 6, 9
_INFIX = {
    "or": (r"\lor", 1), "and": (r"\land", 2),
    "lt": (r"\lt", 3), "le": (r"\le", 3), "eq": ("=", 3), "ne": (r"\ne", 3),
    "add": ("+", _SUM), "sub": ("-", _SUM), "mul": (r"\cdot", _PRODUCT), "floormod": (r"\bmod", 4),
}  # fmt: skip
_NOTATIONS: dict[str, Callable[..., Any]] = {
    "div": lambda a, b: a / b,
    "floordiv": lambda a, b: sympy.floor(a / b),
    "rsqrt": lambda a: 1 / sympy.sqrt(a),
    "sqrt": sympy.sqrt, "abs": sympy.Abs, "floor": sympy.floor, "ceil": sympy.ceiling,
}  # fmt: skip
# These work in MathJax and in KaTeX alike, which the escapes of text mode do not.
_ESCAPES = {letter: "\\" + letter for letter in "_{}$%&# "} | {
    "\\": r"{\backslash}", "<": r"{\lt}", ">": r"{\gt}", "^": r"{\wedge}", "~": r"{\sim}",
    "'": r"{\prime}", "-": r"\text{-}",
}  # fmt: skip


class _Piece(NamedTuple):
    text: str
    level: int = _ATOM

    def within(self, least: int) -> str:
        return self.text if self.level >= least else rf"\left({self.text}\right)"


def tensor_latex(tensor: Tensor) -> str:
    pieces = map(_piece, tensor.shape)
    sizes = r" \times ".join(x.within(_PRODUCT) if tensor.ndim > 1 else x.text for x in pieces)
    kind = rf"\mathtt{{{tensor.dtype}}}\left[{sizes}\right]"
    op, left = tensor.op, _name(tensor.name)
    if isinstance(op, ComputeOp):
        left += _subscript([_name(axis.name) for axis in op.axis])
        body = op.body[tensor.value_index]
        right = _piece(body).text if _is_short(body) else _applied("f", op.input_tensors)
    elif op.input_tensors:
        right = _applied(type(op).__name__.removesuffix("Op").lower(), op.input_tensors)
    else:
        role = type(op).__name__.removesuffix("Op").lower()
        return rf"$\displaystyle {left} : {kind} \quad \text{{{role}}}$"
    return rf"$\displaystyle {left} = {right} \qquad {_name(tensor.name)} : {kind}$"


def _is_short(root: Expr) -> bool:
    sizes: dict[int, int] = {}
    for expr in walk.postorder([root]):
        sizes[expr.serial] = min(1 + sum(sizes[x.serial] for x in expr.args), _MOST_NODES)
    return sizes[root.serial] < _MOST_NODES


def _name(name: str) -> str:
    if re.fullmatch("[A-Za-z]", name):
        return name
    return rf"\mathrm{{{''.join(_ESCAPES.get(x, x) for x in one_line(name, 60))}}}"


def _subscript(indices: Sequence[str]) -> str:
    return "_{" + r",\,".join(indices) + "}" if indices else ""


def _call(name: str, operands: Sequence[str]) -> str:
    return rf"{_name(name)}\left({', '.join(operands)}\right)"


def _applied(name: str, tensors: Sequence[Tensor]) -> str:
    return _call(name, [_name(x.name) for x in tensors[:8]] + [r"\ldots"] * (len(tensors) > 8))


def _piece(root: Expr) -> _Piece:
    if not _is_short(root):
        return _Piece(r"\ldots")
    done: dict[int, _Piece] = {}
    for expr in walk.postorder([root]):
        done[expr.serial] = _node(expr, [done[arg.serial] for arg in expr.args])
    return done[root.serial]


def _constant(expr: Const) -> _Piece:
    if expr.type == "bool" or expr.value != expr.value:
        return _Piece(_name(str(expr.value)))
    text = show(expr) if expr.type == "float32" else repr(expr.value)
    if math.isinf(expr.value):
        text = sympy.latex(sympy.sympify(expr.value))
    digits, _, exponent = text.partition("e")
    text = digits.removesuffix(".0") + (rf" \cdot 10^{{{int(exponent)}}}" if exponent else "")
    return _Piece(text, _SUM if text[0] == "-" else _PRODUCT if exponent else _ATOM)


def _node(expr: Expr, args: list[_Piece]) -> _Piece:
    texts = [arg.text for arg in args]
    if isinstance(expr, Var):
        return _Piece(_name(expr.name))
    if isinstance(expr, Const):
        return _constant(expr)
    if isinstance(expr, Read):
        return _Piece(_name(expr.tensor.name) + _subscript(texts))
    if isinstance(expr, Reduce):
        return _reduction(expr, args)
    if expr.op == "cast":
        is_index = INDEX in (expr.type, expr.args[0].type)
        return args[0] if is_index else _Piece(_call(expr.type, texts))
    if expr.op == "select" and expr.args[2].op == "fail":  # a check is no part of the formula
        return args[1]
    if expr.op == "select":
        cases = rf"{texts[1]} & \text{{if }} {texts[0]} \\ {texts[2]} & \text{{otherwise}}"
        return _Piece(rf"\begin{{cases}} {cases} \end{{cases}}", _LOOSEST)
    if expr.op in ("neg", "not"):
        return _Piece(("-" if expr.op == "neg" else r"\lnot ") + args[0].within(_PRODUCT), _SUM)
    if expr.op == "power":
        return _Piece(f"{{{args[0].within(_ATOM)}}}^{{{texts[1]}}}", _ATOM - 1)
    if expr.op in _INFIX:
        symbol, level = _INFIX[expr.op]
        left, right = (_ATOM, _ATOM) if expr.op == "floormod" else (level, level + 1)
        return _Piece(f"{args[0].within(left)} {symbol} {args[1].within(right)}", level)
    if expr.op in _NOTATIONS:
        holes = [sympy.Dummy() for _ in args]
        filled = dict(zip(holes, texts, strict=True))
        return _Piece(sympy.latex(_NOTATIONS[expr.op](*holes), symbol_names=filled), _ATOM - 1)
    return _Piece(_call(expr.callee.name if isinstance(expr, Call) else expr.op, texts))


def _reduction(expr: Reduce, args: list[_Piece]) -> _Piece:
    reduction = expr.reduction
    combiner, count = reduction.combiner, len(reduction.sources)
    is_sum = combiner.builtin and combiner.name == "sum"
    sign = r"\sum" if is_sum else rf"\mathop{{{_name(combiner.name)}}}\limits"
    signs = []
    for axis, bounds in zip(reduction.axes, reduction.ranges, strict=True):
        last = (form_of(make.add(*bounds)) - 1).expr()
        signs.append(
            f"{sign}_{{{_name(axis.name)}={_piece(bounds.min).text}}}^{{{_piece(last).text}}}"
        )
    terms = args[0].within(_PRODUCT)
    if count > 1:
        listed = ", ".join(arg.text for arg in args[:count])
        terms = rf"\left({listed}\right)"
    if reduction.where is not TRUE:
        terms = rf"\left({terms} \text{{ where }} {args[count].text}\right)"
    text, position = f"{' '.join(signs)} {terms}", expr.payload.position
    if reduction.initial[position] is not combiner.identities[position]:
        start = args[count + 1 + position]
        text = (
            f"{start.within(_SUM)} + {text}" if is_sum else rf"{text} \text{{ from }} {start.text}"
        )
    return _Piece(rf"\left[{text}\right]_{{{position}}}") if count > 1 else _Piece(text, _LOOSEST)
