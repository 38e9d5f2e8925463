"""The loop IR.

A body is a tuple of statements. `Let` and `Allocate` hold to the end of the body they are in,
so a long pipeline is a long body and not a deep one.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, get_args

import numpy.typing as npt

from te.displayed import ShownAsHtml
from te.errors import InternalError
from te.ir import walk
from te.ir.buffer import Buffer as Buffer
from te.ir.buffer import View as View
from te.ir.combiner import Combiner
from te.ir.expr import TRUE, ZERO, Access, Expr, Failure, Var

# The scope of a small buffer that is only ever indexed by unrolled and vectorized loops.
REGISTER = "register"
# Accumulators beyond this would only be spilled. AVX-512's register file is half as large.
LARGEST_TILE_BYTES = 4096
# A vectorized loop with more iterations than this runs as a series of vectors.
WIDEST_VECTOR = 64
# Operations between two polls: from a tenth of a millisecond to some tenths of a second.
POLL_PERIOD = 1 << 20
# On a GPU: the scopes that a block's threads share, and those of tensor cores' registers.
WARP_SHARED = "shared.warp"  # each warp keeps to its own part, and orders its own accesses
SHARED = ("shared", "shared.dyn", WARP_SHARED)
FRAGMENT = "fragment"  # the registers of a whole block, in a layout that its products decide
FRAGMENTS = ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")


class LoopKind(enum.Enum):
    """How the iterations of a loop run: in turn, as threads, as lanes or as copies."""

    SERIAL = "range"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unrolled"
    BLOCK_X = "blockIdx.x"
    BLOCK_Y = "blockIdx.y"
    BLOCK_Z = "blockIdx.z"
    THREAD_X = "threadIdx.x"
    THREAD_Y = "threadIdx.y"
    THREAD_Z = "threadIdx.z"
    VIRTUAL = "vthread"
    SPREAD = "spread"  # each thread takes the iterations whose fragments it holds


BLOCKS = frozenset([LoopKind.BLOCK_X, LoopKind.BLOCK_Y, LoopKind.BLOCK_Z])
THREADS = frozenset([LoopKind.THREAD_X, LoopKind.THREAD_Y, LoopKind.THREAD_Z])
BOUND = BLOCKS | THREADS | {LoopKind.VIRTUAL}


@dataclass(frozen=True, eq=False, slots=True)
class For:
    """Runs `body` with `var` from `begin` up to `end`."""

    var: Var
    begin: Expr
    end: Expr
    kind: LoopKind
    body: Body
    pragmas: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class While:
    """Runs `body` as long as the condition holds."""

    condition: Expr
    body: Body


@dataclass(frozen=True, eq=False, slots=True)
class If:
    """Runs `body` if the condition holds, and else `otherwise`."""

    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False, slots=True)
class Role:
    """A stage's part in a GPU kernel."""

    # "bound" to threads by the schedule, "free" for the back end to map since it was not
    # scheduled at all, "unbound" though scheduled, a scan that runs on the "host", an "extern"
    # stage, or one kernel of that as the user has "written" it.
    mapping: str = "bound"
    outputs: tuple[Buffer, ...] = ()
    # The axes along which threads compute this together, whatever guards are around it.
    spans: frozenset[LoopKind] = frozenset()
    spatial: frozenset[Var] = frozenset()  # the loops whose iterations are independent
    slots: int = 1  # of its pipeline
    ahead: bool = False  # it fills a slot that a later iteration reads
    origin: object = None  # the schedule's stage, on any target, for `te.explain`
    is_rearranged: bool = False  # a user's pass has changed the loops or the accesses of a sum


@dataclass(frozen=True, eq=False, slots=True)
class Produce:
    """The statements that compute one stage."""

    name: str
    body: Body
    role: Role = Role()


@dataclass(frozen=True, eq=False, slots=True)
class Let:
    """Gives `var` a value, until the end of the body that it is in."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Allocate:
    """Gives a buffer memory, until the end of the body that it is in."""

    buffer: Buffer
    # The place in the workspace, in bytes. Once memory is planned, None is the stack.
    offset: Expr | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Store:
    """Writes `value` to the element that `target` names."""

    target: Access
    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Prefetch:
    """A hint, which may name an element outside the buffer."""

    target: Access


@dataclass(frozen=True, eq=False, slots=True)
class Evaluate:
    """Runs an external call for its effect."""

    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Abort:
    """Stops the kernel with an error."""

    failure: Failure
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class CallPython:
    """Calls a registered Python function. An array argument is the address of a whole buffer."""

    name: str
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class AllReduce:
    """Folds the accumulators of the threads along an axis, in order, and gives each the result.

    Where that axis runs as a plain loop there is one set of accumulators, and nothing to do.
    """

    accumulators: tuple[Access, ...]
    axis: LoopKind
    combiner: Combiner  # its results allow for a part that had no terms


@dataclass(frozen=True, eq=False, slots=True)
class Barrier:
    """Waits for all the threads of the block."""


@dataclass(frozen=True, eq=False, slots=True)
class Copy:
    """Copies consecutive elements in one access. Both ends are aligned to their total size."""

    target: Access
    source: Access
    count: int


@dataclass(frozen=True, eq=False, slots=True)
class Transpose:
    """Transposes a register tile of `rows` by `columns`, both multiples of `block`, in place."""

    tile: Access  # its first element
    rows: int
    columns: int
    block: int


@dataclass(frozen=True, eq=False, slots=True)
class Poll:
    """Counts work. After each `POLL_PERIOD` of it, stops the kernel if it has been interrupted."""

    cost: Expr


@dataclass(frozen=True, eq=False, slots=True)
class CallKernel:
    """Calls a built kernel, which gets the rest of this function's workspace as its own."""

    name: str
    symbol: str
    values: tuple[Expr, ...]  # the address of each array's first element, and the scalars
    layouts: tuple[tuple[Expr, ...], ...]  # for each value: its shape, and a view's strides
    workspace: tuple[Expr, Expr]  # the bytes that it needs: in all, and for each thread
    # Its failures and its callbacks, or GPU functions, are numbered from these in the caller.
    first_failure: int = 0
    first_callback: int = 0
    workspace_offset: Expr = ZERO  # once memory is planned


@dataclass(frozen=True, eq=False, slots=True)
class Launch:
    """Queues a GPU function, unless an extent is zero or less."""

    name: str
    number: int  # among the functions of the program
    extents: tuple[Expr, ...]  # three of the grid, and three of a block
    shared_bytes: Expr  # of dynamic shared memory
    values: tuple[Expr, ...]  # the address of each whole buffer, and the scalars
    shared_parts: tuple[Expr, ...] = ()  # the offset and size of each buffer in dynamic memory


Stmt: TypeAlias = (
    For | While | If | Produce | Let | Allocate | Store | Prefetch | Evaluate | Abort | CallPython
    | AllReduce | Barrier | Copy | Transpose | Poll | CallKernel | Launch
)  # fmt: skip
Body: TypeAlias = tuple[Stmt, ...]
_SIMPLE = frozenset(x for x in get_args(Stmt) if "body" not in x.__slots__)


@dataclass(frozen=True, eq=False)
class Parameter:
    """An argument of a function: an array, or a scalar that is bound to a variable."""

    name: str
    role: str  # "input", "output", "scalar" or "constant"
    target: Buffer | Var
    extents: tuple[Var, ...] = ()  # stand for the sizes of the array that is passed
    alias: int | None = None  # the position of the output whose very memory this input is


@dataclass(frozen=True, eq=False)
class Function(ShownAsHtml):
    """A lowered kernel: its `name`, `parameters` and `body`. It prints as Python."""

    name: str
    parameters: tuple[Parameter, ...]
    # Each symbolic size, in terms of the parameters' extents and the sizes before it.
    sizes: tuple[Let, ...]
    body: Body
    flops: Expr
    # The values of constant parameters. `prelude` computes the others, once.
    constants: dict[Buffer, npt.NDArray[Any]] = field(default_factory=dict)
    prelude: Function | None = None
    args: tuple[object, ...] = ()  # the user's tensors and variables, in the order of a call
    spans: dict[Buffer, tuple[int, int]] = field(default_factory=dict)  # of narrow constants
    # For each result of the prelude, a key that it shares with those that hold the same bytes.
    meanings: dict[Buffer, object] = field(default_factory=dict)

    def __repr__(self) -> str:
        from te.ir.printer import show_function

        return show_function(self)

    def with_body(self, body: Any) -> Function:
        """This function with other statements."""
        return replace(self, body=body)


def unexpected(stmt: object) -> InternalError:
    """For a walk to raise, so that no statement is dropped in silence."""
    return InternalError(f"A {type(stmt).__name__} is no statement that may stand here.")


def guarded(condition: Expr, body: Body) -> Body:
    return body if condition is TRUE else (If(condition, body),)


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions of a statement itself, not those of the statements inside it."""
    match stmt:
        case Store():
            return stmt.target, stmt.value
        case For():
            return stmt.begin, stmt.end
        case If() | While():
            return (stmt.condition,)
        case Let() | Evaluate():
            return (stmt.value,)
        case Prefetch():
            return (stmt.target,)
        case Abort() | CallPython():
            return stmt.values
        case Allocate():
            return () if stmt.offset is None else (stmt.offset,)
        case Produce() | Barrier():
            return ()
        case AllReduce():
            return stmt.accumulators
        case Copy():
            return stmt.target, stmt.source
        case Transpose():
            return (stmt.tile,)
        case Poll():
            return (stmt.cost,)
        case CallKernel():
            layouts = (size for layout in stmt.layouts for size in layout)
            return *stmt.values, *layouts, stmt.workspace_offset
        case Launch():
            return *stmt.extents, stmt.shared_bytes, *stmt.values, *stmt.shared_parts
    raise unexpected(stmt)


def children(stmt: Stmt) -> Body:
    if isinstance(stmt, If):
        return stmt.body + stmt.otherwise
    if isinstance(stmt, For | While | Produce):
        return stmt.body
    if type(stmt) not in _SIMPLE:
        raise unexpected(stmt)
    return ()


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement at any depth, in the order written."""
    pending = list(body[::-1])
    while pending:
        stmt = pending.pop()
        yield stmt
        if type(stmt) not in _SIMPLE:
            pending += children(stmt)[::-1]


def all_expressions(body: Body) -> Iterator[Expr]:
    return (expr for stmt in statements(body) for expr in expressions(stmt))


def used_buffers(body: Body) -> dict[Buffer, None]:
    """The buffers that `body` touches, in order."""
    nodes = walk.memory_nodes(all_expressions(body))
    return {expr.buffer: None for expr in nodes if isinstance(expr, Access)}


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    match stmt:
        case For():
            return For(stmt.var, stmt.begin, stmt.end, stmt.kind, change(stmt.body), stmt.pragmas)
        case If():
            return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
        case While():
            return While(stmt.condition, change(stmt.body))
        case Produce():
            return Produce(stmt.name, change(stmt.body), stmt.role)
    if type(stmt) not in _SIMPLE:
        raise unexpected(stmt)
    return stmt


def map_expressions(stmt: Stmt, change: Callable[[Expr], Any]) -> Stmt:
    """`stmt` with its own expressions changed."""
    match stmt:
        case Store():
            return Store(change(stmt.target), change(stmt.value))
        case For():
            begin, end = change(stmt.begin), change(stmt.end)
            return For(stmt.var, begin, end, stmt.kind, stmt.body, stmt.pragmas)
        case If():
            return If(change(stmt.condition), stmt.body, stmt.otherwise)
        case While():
            return While(change(stmt.condition), stmt.body)
        case Let():
            return Let(stmt.var, change(stmt.value))
        case Evaluate():
            return Evaluate(change(stmt.value))
        case Prefetch():
            return Prefetch(change(stmt.target))
        case Abort():
            return Abort(stmt.failure, tuple(map(change, stmt.values)))
        case CallPython():
            return CallPython(stmt.name, tuple(map(change, stmt.values)))
        case AllReduce():
            return AllReduce(tuple(map(change, stmt.accumulators)), stmt.axis, stmt.combiner)
        case Copy():
            return Copy(change(stmt.target), change(stmt.source), stmt.count)
        case Transpose():
            return Transpose(change(stmt.tile), stmt.rows, stmt.columns, stmt.block)
        case Poll():
            return Poll(change(stmt.cost))
        case Produce() | Barrier():
            return stmt
        case Allocate():
            return stmt if stmt.offset is None else Allocate(stmt.buffer, change(stmt.offset))
        case CallKernel():
            return replace(
                stmt,
                values=tuple(map(change, stmt.values)),
                layouts=tuple(tuple(map(change, layout)) for layout in stmt.layouts),
                workspace=(change(stmt.workspace[0]), change(stmt.workspace[1])),
                workspace_offset=change(stmt.workspace_offset),
            )
        case Launch():
            return replace(
                stmt,
                extents=tuple(map(change, stmt.extents)),
                shared_bytes=change(stmt.shared_bytes),
                values=tuple(map(change, stmt.values)),
                shared_parts=tuple(map(change, stmt.shared_parts)),
            )
    raise unexpected(stmt)


def transform(body: Body, change: Callable[[Stmt], Body]) -> Body:
    """Replaces each statement, inner ones first."""
    result: list[Stmt] = []
    for stmt in body:
        result += change(map_bodies(stmt, lambda nested: transform(nested, change)))
    return tuple(result)


def transform_expressions(body: Body, change: Callable[[Expr], Expr]) -> Body:
    return transform(body, lambda stmt: (map_expressions(stmt, change),))


def indexes_registers(loop: For) -> bool:
    """Whether a register tile would have to live in memory if this loop were a real one."""
    stores = (stmt.target for stmt in statements(loop.body) if isinstance(stmt, Store))
    return any(x.buffer.scope == REGISTER and loop.var in x.variables for x in stores)
