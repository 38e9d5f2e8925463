"""Writes the expressions of one statement as C++.

An index is an `int` where its limits are known to allow that, and a `long long` elsewhere.
Lazy operators stay lazy. A part that is used twice gets a name, if it may be evaluated up front.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from te import dtypes
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.simplify import simplify
from te.codegen.cuda import operators
from te.codegen.cuda.calls import is_instruction
from te.codegen.cuda.names import Names
from te.codegen.cuda.operators import ATOM, UNARY, Text
from te.codegen.cuda.support import C_TYPES
from te.dtypes import INDEX
from te.errors import DefinitionError
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Call, Const, Expr, Fail, Failure, Load, Var, integer

# A shorter index reads better where it is used than under a name.
_LONGEST_REPEAT = 60
_LONGEST_LINE = 400
# Past these, the text of a lazy expression would be too much for a compiler.
_MOST_REPEATS, _DEEPEST = 2000, 100


@dataclass
class Scope:
    """What the text of a kernel's expressions depends on."""

    names: Names
    failures: dict[Failure, int]
    types: dict[Var, str] = field(default_factory=dict)
    scalars: set[ir.Buffer] = field(default_factory=set)  # buffers that are plain variables
    fails: bool = False

    def fail(self, failure: Failure, values: Sequence[Text]) -> Text:
        self.fails = True
        number = operators.constant(self.failures.setdefault(failure, len(self.failures)), "int32")
        return operators.call("te_fail", [Text("te_status", ATOM, ""), number, *values], "")


def index_type(facts: Facts, *values: Expr) -> str:
    """The narrowest dtype that surely holds each of these indices."""
    limits = (facts.limits(form_of(value)) for value in values)
    return "int32" if all(low > -(2**31) and high < 2**31 for low, high in limits) else "int64"


def _certain(roots: Sequence[Expr]) -> set[int]:
    def eager(expr: Expr) -> list[Expr]:
        return [x for position, x in enumerate(expr.args) if walk.guard_of(expr, position) is None]

    return {expr.serial for expr in walk.postorder(roots, eager)}


def is_unwieldy(roots: Sequence[Expr]) -> bool:
    """Whether the parts that lazy operators guard are too many or too deep to write in place."""
    certain, sizes, depths = _certain(roots), dict[int, int](), dict[int, int]()
    for expr in walk.memory_nodes(roots):
        lazy = [x.serial for x in expr.args if x.reads_memory and x.serial not in certain]
        sizes[expr.serial] = 1 + sum(sizes[serial] for serial in lazy)
        depths[expr.serial] = 1 + max((depths[serial] for serial in lazy), default=0)
    return (
        max(sizes.values(), default=0) > _MOST_REPEATS or max(depths.values(), default=0) > _DEEPEST
    )


class ExpressionWriter:
    def __init__(
        self, scope: Scope, facts: Facts, write: Callable[[str], None], eager: bool
    ) -> None:
        """`write` takes the definitions that must come first.

        With `eager`, every part may be evaluated up front. A load that a lazy operator was
        guarding then checks its own range.
        """
        self.scope, self.facts, self.write, self.eager = scope, facts, write, eager
        self.texts: dict[int, Text] = {}
        self.certain: set[int] = set()

    def __call__(self, *roots: Expr, target: Access | None = None) -> list[Text]:
        """The text of each root, after that of the element `target` if there is one."""
        memo: dict[int, Expr] = {}
        given = roots if target is None else (target, *roots)
        flat = [walk.rewrite(x, self.lowered, lambda x: not x.reads_memory, memo) for x in given]
        place = flat.pop(0) if target is not None else None
        values = [*(place.args if place is not None else ()), *flat]
        nodes = walk.postorder(values)
        uses = Counter(x.serial for x in (*values, *(arg for expr in nodes for arg in expr.args)))
        self.certain = _certain(values)
        for expr in nodes:
            text = self.node(expr, [self.texts[arg.serial] for arg in expr.args])
            alone = uses[expr.serial] == 1 and any(expr is root for root in flat)
            if not alone and self.deserves_name(expr, text, uses[expr.serial]):
                name = self.scope.names.declare(
                    object(), "index" if expr.type == INDEX else "value"
                )
                self.write(
                    f"const {C_TYPES[text.dtype].removeprefix('const ')} {name} = {text.code};"
                )
                text = Text(name, ATOM, text.dtype)
            self.texts[expr.serial] = text
        texts = [self.texts[root.serial] for root in flat]
        if isinstance(place, Access):
            texts.insert(0, self.element(place.buffer, self.texts[place.args[0].serial]))
        return texts

    def lowered(self, expr: Expr) -> Expr:
        """`expr` with one offset for an access, and one instruction for a sum of products."""
        if expr.op == "accumulate" and expr.args[1].op == "mul":
            return make.apply("fma", *expr.args[1].args, expr.args[0])
        if not isinstance(expr, Access):
            return expr
        return expr.with_args([simplify(expr.buffer.offset(expr.args), self.facts)])

    def deserves_name(self, expr: Expr, text: Text, uses: int) -> bool:
        allowed = self.eager or not expr.reads_memory or expr.serial in self.certain
        if not expr.args or not allowed or isinstance(expr, Address):
            return False
        short = len(text.code) <= _LONGEST_REPEAT and (
            isinstance(expr, Load) or not expr.reads_memory
        )
        return (uses > 1 and not short) or len(text.code) > _LONGEST_LINE

    def element(self, buffer: ir.Buffer, offset: Text) -> Text:
        name = self.scope.names[buffer]
        code = name if buffer in self.scope.scalars else f"{name}[{offset.code}]"
        return Text(code, ATOM, buffer.dtype)

    def node(self, expr: Expr, args: list[Text]) -> Text:
        if isinstance(expr, Var):
            return Text(self.scope.names[expr], ATOM, self.scope.types[expr])
        if isinstance(expr, Const):
            dtype = index_type(self.facts, expr) if expr.type == INDEX else expr.type
            return operators.constant(expr.value, dtype)
        if isinstance(expr, Access):
            return self.access(expr, args[0])
        if isinstance(expr, Fail):
            zero = operators.constant(0, "int32" if expr.type == INDEX else expr.type)
            return Text(
                f"({self.scope.fail(expr.failure, args).code}, {zero.code})", ATOM, zero.dtype
            )
        if isinstance(expr, Call):
            return self.call(expr, args)
        if expr.op == "cast":
            dtype = index_type(self.facts, expr) if expr.type == INDEX else expr.type
            if expr.type == INDEX and expr.args[0].type == "int32":
                return args[0]
            return operators.cast(args[0], dtype)
        if expr.args[-1].type == INDEX:
            return self.index(expr, args)
        return operators.apply(expr.op, args)

    def access(self, expr: Access, offset: Text) -> Text:
        element = self.element(expr.buffer, offset)
        if isinstance(expr, Address):
            return Text(f"&{element.code}", UNARY, dtypes.HANDLE)
        if self.eager and expr.serial not in self.certain:
            inside = simplify(make.within(expr.args[0], 0, expr.buffer.size), self.facts)
            (test,) = ExpressionWriter(self.scope, self.facts, self.write, True)(inside)
            return operators.select(test, element, operators.constant(0, expr.type))
        return element

    def call(self, expr: Call, args: list[Text]) -> Text:
        name = expr.callee.name
        if not (name.isidentifier() or is_instruction(expr)):
            raise DefinitionError(f"{name} is not a function that CUDA code can call.")
        pairs = zip(args, expr.args, strict=True)
        passed = [x if arg.type != INDEX else operators.typed(x, arg.dtype) for x, arg in pairs]
        result = operators.call(name, passed, expr.type if name.startswith("__shfl") else "")
        return operators.typed(result, expr.type)

    def index(self, expr: Expr, args: list[Text]) -> Text:
        """An operator on indices, which are exact: it is computed in a type that holds it."""
        op, numbers = expr.op, args[1:] if expr.op == "select" else args
        dtype = max(x.dtype for x in numbers)
        if op in make.COMPARISONS:
            return operators.apply(op, args)
        if op in ("add", "sub", "mul", "neg"):
            wide = max(dtype, index_type(self.facts, expr))
            first = args[0] if wide == dtype else operators.typed(args[0], wide)
            if op == "neg":
                return operators.prefix("-", first, wide)
            return operators.infix(op, first, args[1], wide)
        if op in ("floordiv", "floormod"):
            numerator, divisor = map(form_of, expr.args)
            power = integer(expr.args[1]) or 0
            if self.facts.nonnegative(numerator) and self.facts.nonnegative(divisor - 1):
                return operators.infix(
                    "div" if op == "floordiv" else "rem", args[0], args[1], dtype
                )
            if power > 0 and power.bit_count() == 1:
                number = power.bit_length() - 1 if op == "floordiv" else power - 1
                word = "shift_right" if op == "floordiv" else "bit_and"
                return operators.infix(
                    word, operators.typed(args[0], dtype), operators.constant(number, dtype), dtype
                )
        elif op not in ("select", "min", "max", "bit_and", "bit_or", "bit_xor", "bit_not"):
            dtype = "int64"
        dtype = max(dtype, index_type(self.facts, expr))
        operands = [operators.typed(x, dtype) for x in numbers]
        return operators.apply(op, [args[0], *operands] if op == "select" else operands)
