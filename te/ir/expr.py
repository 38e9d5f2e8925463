"""Expression nodes.

Nodes are immutable and shared: building the same expression twice gives the same object, so
`is` compares structure. Variables are the exception, and are identified by object. `==` builds
a comparison, so the compiler never uses it on nodes, and keys its memos by `serial`.

The operators, in `op`:

    arithmetic   add sub mul neg div floordiv floormod truncdiv truncmod min max
    fused        fma, and accumulate: a sum's `add`, which may fuse with a product that it adds
    bits         bit_and bit_or bit_xor bit_not shift_left shift_right popcount clz
    conditions   lt le eq ne and or not
    others       cast reinterpret select, and the functions in `semantics.MATH`

Operands have one type, but for `cast` and the condition of `select`. `select`, `and` and `or`
are lazy: they guard what the operands they skip would read.
"""

from __future__ import annotations

import functools
import itertools
import weakref
import zlib
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from te import displayed, dtypes
from te.dtypes import HANDLE, INDEX
from te.errors import ArgumentError, BoundsError, CapacityError, DefinitionError, Error
from te.forks import fork_safe_lock
from te.ir.dialect import Hook, members
from te.ir.operand import Operand

if TYPE_CHECKING:
    from te.ir.buffer import Buffer

_serials = itertools.count()
# Dead entries are swept out in batches. A WeakValueDictionary runs Python code as each node dies,
# which is slow, and swallows any Ctrl-C that arrives then.
_shared: dict[Hashable, weakref.ref[Any]] = {}
_sweep_at = _FIRST_SWEEP = 1 << 14
_sharing = fork_safe_lock()
_NOT_FIXED_BY_OPERANDS = frozenset(["read", "load", "address", "call", "fail", "reduce"])
_HOLD_MEMORY = frozenset(["read", "load", "address"])
_NO_VARIABLES: frozenset[Var] = frozenset()
_DEEPEST_ORDERED = 16
_Node = TypeVar("_Node", bound="Expr")


class Expr(Operand):
    """A scalar expression."""

    __slots__ = (
        "__weakref__", "args", "dtype", "form", "height", "op", "order", "payload", "reads_memory",
        "serial", "type", "variables", "weak",
    )  # fmt: skip
    a, b, classic_op = Hook(), Hook(), Hook()

    op: str
    type: str  # what is computed: a dtype, INDEX or HANDLE
    dtype: str  # what users see: the same, but int32 or int64 for INDEX
    args: tuple[Expr, ...]
    payload: Any  # what a subclass holds beside its operands
    variables: frozenset[Var]
    reads_memory: bool
    height: int
    serial: int  # greater than that of every operand
    # Sorts nodes by structure, whichever was built first, so that generated code is repeatable.
    order: tuple[int, int, int, tuple[Any, ...]]
    form: Any  # a cache for `te.arith.form`
    # Only in the user's hands, see `weakly_typed`: the shared node, and its float64 form.
    weak: tuple[Expr, Expr] | None

    def _fill(self, op: str, type_: str, dtype: str, args: tuple[Expr, ...], payload: Any) -> None:
        self.op, self.type, self.dtype, self.args, self.payload = op, type_, dtype, args, payload
        variables: frozenset[Var] = _NO_VARIABLES
        reads_memory, height, newest = op in _NOT_FIXED_BY_OPERANDS, 0, -1
        parts = [zlib.crc32(op.encode()), payload if op == "const" and payload == payload else 0]
        for arg in args:
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
            reads_memory = reads_memory or arg.reads_memory
            height = arg.height if arg.height > height else height
            age, _, digest, _ = arg.order
            newest = age if age > newest else newest
            parts.append(digest)
        self.variables, self.reads_memory, self.height = variables, reads_memory, height + 1
        self.serial = next(_serials)
        self.form = self.weak = None
        # The operands tell `a * c` from `b * c`. Comparing recurses, so deep ones are left out.
        operands = tuple([arg.order for arg in args]) if height < _DEEPEST_ORDERED else ()
        self.order = self.serial if op == "var" else newest, height, hash(tuple(parts)), operands

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """This node on other operands of the same types."""
        return node(type(self), self.op, self.type, args, self.payload, self.dtype)

    def weakly_typed(self, precise: Expr) -> Expr:
        """A stand-in for this float32 node, which becomes `precise` where it meets float64."""
        stand_in = object.__new__(type(self))
        for slot in Expr.__slots__[1:]:
            setattr(stand_in, slot, getattr(self, slot))
        stand_in.weak = self, precise
        return stand_in

    def as_expr(self) -> Expr:
        return self if self.weak is None else self.weak[0]

    def __repr__(self) -> str:
        return displayed.as_text(self)

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It is built anew, since a serial from elsewhere would stand for another node."""
        return node, (type(self), self.op, self.type, self.args, self.payload, self.dtype)


def node(
    kind: type[_Node],
    op: str,
    type_: str,
    args: Sequence[Expr] = (),
    payload: Hashable = None,
    dtype: str | None = None,
) -> _Node:
    """The one node with these parts. It folds nothing: see `te.ir.make`."""
    dtype = dtype or ("int32" if type_ == INDEX else type_)
    if payload is None and len(args) == 2:  # as most are
        key: Hashable = op, type_, dtype, None, args[0].serial, args[1].serial
    else:
        # A dead entry must not keep a tensor alive. The text of a float tells the two zeros apart,
        # and makes NaN equal to itself.
        label = id(payload) if op in _HOLD_MEMORY else getattr(payload, "key", payload)
        label = payload.hex() if isinstance(payload, float) else label
        key = (op, type_, dtype, label, *[arg.serial for arg in args])
    found: _Node | None
    if (entry := _shared.get(key)) is not None and (found := entry()) is not None:
        return found  # type: ignore[no-any-return]
    made = object.__new__(kind)
    made._fill(op, type_, dtype, tuple(args), payload)
    if members:  # classic scripts read `op.name`
        made.op = made.classic_op
    own = weakref.ref(made)
    with _sharing:
        if (found := _shared.setdefault(key, own)()) is None:
            _shared[key], found = own, made
        if len(_shared) > _sweep_at:
            _sweep()
    return found


def _sweep() -> None:
    global _sweep_at
    for key, entry in _shared.copy().items():
        if entry() is None and _shared.get(key) is entry:
            del _shared[key]
    _sweep_at = max(2 * len(_shared), _FIRST_SWEEP)


class Var(Expr):
    """A named scalar: a size, a scalar argument, an axis or a temporary."""

    __slots__ = ("name", "nonnegative")

    def __init__(
        self, name: str, type_: str = INDEX, dtype: str | None = None, nonnegative: bool = False
    ) -> None:
        self._fill("var", type_, dtype or ("int32" if type_ == INDEX else type_), (), None)
        self.variables = frozenset([self])
        self.name = name
        self.nonnegative = nonnegative

    def __reduce__(self) -> tuple[Any, ...]:
        attributes, slots = cast(Any, object.__getstate__(self))
        own = {name: x for name, x in slots.items() if name not in Expr.__slots__}
        state = attributes, own | {"reads_memory": self.reads_memory}
        return _variable, (type(self), self.name, self.type, self.dtype), state


def _variable(kind: type[Var], *parts: Any) -> Var:
    made = object.__new__(kind)
    Var.__init__(made, *parts)
    return made


class Range(NamedTuple):
    min: Expr
    extent: Expr


class IterVar(Var):
    """An axis of an operation, or a loop that a schedule made from axes."""

    __slots__ = ("dom", "iter_type", "thread_tag")

    DataPar, ThreadIndex, CommReduce, Ordered, Opaque = range(5)

    def __init__(self, name: str, dom: Range | None, iter_type: int, thread_tag: str = "") -> None:
        super().__init__(name)
        self.dom = dom
        self.iter_type = iter_type
        self.thread_tag = thread_tag

    @property
    def var(self) -> IterVar:
        return self

    @property
    def bounds(self) -> Range:
        """The range of an axis that was declared with one."""
        assert self.dom is not None
        return self.dom

    @property
    def reduces(self) -> bool:
        return self.iter_type == IterVar.CommReduce


class Const(Expr):
    """A number, which is its `value`."""

    __slots__ = ()

    @property
    def value(self) -> Any:
        return self.payload

    def __hash__(self) -> int:
        return hash(self.payload)

    def __bool__(self) -> bool:
        return bool(self.payload)

    def __int__(self) -> int:
        return int(self.payload)

    def __float__(self) -> float:
        return float(self.payload)

    def __index__(self) -> int:
        if dtypes.is_float(self.type):
            raise DefinitionError(f"{self} is a float, where an integer is needed.")
        return int(self.payload)


class Read(Expr):
    """An element of a tensor. Lowering turns it into a `Load`."""

    __slots__ = ()
    producer, indices = Hook(), Hook()

    @property
    def tensor(self) -> Any:
        """A `te.Tensor`, which is defined above the IR."""
        return self.payload


class Access(Expr):
    """An element of a buffer: its value (`Load`) or where it lies (`Address`)."""

    __slots__ = ()

    @property
    def buffer(self) -> Buffer:
        return self.payload  # type: ignore[no-any-return]


class Load(Access):
    """The element of `buffer` at the indices `args`."""

    __slots__ = ()
    indices = Hook()


class Address(Access):
    """The address of the element of `buffer` at the indices `args`."""

    __slots__ = ()


class Failure(NamedTuple):
    """An error that a kernel can report. `message` is formatted with the values given."""

    kind: Literal["bounds", "argument", "capacity"]
    message: str
    step: int | None = None  # in a composition

    def error(self, *values: int) -> Error:
        kind = {"bounds": BoundsError, "capacity": CapacityError}.get(self.kind, ArgumentError)
        error: Error = kind(self.message.format(*values))
        if isinstance(error, CapacityError):
            error.needed = values[0]
        error.step = self.step
        return error


def escaped(text: str) -> str:
    """`text` for use in a failure's message, so that a name with braces stays as it is."""
    return text.replace("{", "{{").replace("}", "}}")


class Fail(Expr):
    """Stops the kernel if it is evaluated. Its operands are the values for the message."""

    __slots__ = ()

    @property
    def failure(self) -> Failure:
        return self.payload  # type: ignore[no-any-return]


class Callee(NamedTuple):
    name: str
    pure: bool
    site: object = None  # keeps two calls that have effects from being shared as one


class Call(Expr):
    """A call of a C function or an LLVM intrinsic."""

    __slots__ = ()

    @property
    def callee(self) -> Callee:
        return self.payload  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _small_index(value: int) -> Const:
    return node(Const, "const", INDEX, (), value)


def const(value: Any, type_: str = INDEX, dtype: str | None = None) -> Const:
    """The constant of this type nearest to `value`; integers wrap."""
    if type_ == INDEX:
        value = int(value)
        if not -(2**31) <= value < 2**31:
            dtype = "int64"
        elif dtype is None:
            return _small_index(value)
    elif type_ == "bool":
        value = bool(value)
    elif dtypes.is_float(type_):
        value = dtypes.round_float(float(value), type_)
    else:
        value = dtypes.wrap(int(value), type_)
    return node(Const, "const", type_, (), value, dtype)


def read(tensor: Any, indices: Sequence[Expr]) -> Read:
    return node(Read, "read", tensor.dtype, indices, tensor)


def load(buffer: Buffer, indices: Sequence[Expr]) -> Load:
    return node(Load, "load", buffer.dtype, indices, buffer)


def address(buffer: Buffer, indices: Sequence[Expr]) -> Address:
    return node(Address, "address", HANDLE, indices, buffer)


def fail(type_: str, failure: Failure, values: Sequence[Expr]) -> Fail:
    return node(Fail, "fail", type_, values, failure)


def integer(expr: Expr) -> int | None:
    """The value of an integer constant."""
    return int(expr.payload) if isinstance(expr, Const) else None


ZERO, ONE = const(0), const(1)
TRUE, FALSE = const(True, "bool"), const(False, "bool")
