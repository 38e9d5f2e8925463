"""What a compiled kernel tells the runtime about itself, and the C ABI between the two.

    typedef struct { void *data; const int64_t *shape; } te_argument;

    typedef struct te_context {
        // Calls task(closure, begin, end, worker) on disjoint ranges that cover [0, count),
        // and returns when all are done. Calls that overlap in time differ in `worker`,
        // which is below `threads`.
        void (*parallel_for)(struct te_context *, te_task task, void *closure, int64_t count);
        void *pool;               // for the runtime alone: see pool_openmp.ll and launch.ll
        int64_t threads;          // at least 1, and fixed during a call
        void *workspace;          // aligned to 64 bytes, private to this call
        int64_t workspace_bytes;
        // Runs Signature.callbacks[index], or for a GPU launches that function, as in launch.ll.
        // It returns 0 on success. With the index -1 it says whether to stop, as in poll.ll.
        // It may be null if the kernel has no callbacks.
        int32_t (*callback)(struct te_context *, int64_t index, const void *arguments);
        int64_t status;           // for the kernel alone: how a failing task reports
        int64_t details[4];
    } te_context;

    int32_t kernel(const te_argument *arguments, te_context *context);

There is one argument for each parameter. An array is dense, row-major and aligned to its
element, and an output overlaps no other argument, unless its `Parameter` says otherwise. A
scalar's `data` points at a value of its dtype. The caller answers for dtype and rank, and the
kernel checks the sizes. For a GPU, the arrays and the workspace are in device memory.

Exported libraries have this ABI inside, so a change needs a new format version.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from te import dtypes
from te.ir import walk
from te.ir.expr import ZERO, Const, Expr, Failure, Var

# The kernel's result. With the first two failures it has written nothing.
OK = 0
NEEDS_WORKSPACE = 1  # details[0] is the byte count; call again with that much
WRONG_SHAPE = 2  # details[0] is the parameter, [1] the axis, [2] the expected size
CALLBACK_FAILED = 3
FIRST_FAILURE = 4  # FIRST_FAILURE + n is Signature.failures[n]
# The index of the callback by which a GPU's host program says that a buffer's life begins.
FRESH_MEMORY = -2
READ_ELEMENT = -3  # and that by which it waits for an element of a buffer


class Size(Var):
    """A variable of a signature's expressions: an axis of an array, or a scalar."""

    __slots__ = ("axis", "position")
    position: int
    axis: int | None


@functools.cache
def _size(position: int, axis: int | None, type_: str) -> Size:
    size = Size(f"argument{position}" + ("" if axis is None else f".shape{axis}"), type_)
    size.position, size.axis = position, axis
    return size


def dimension(position: int, axis: int) -> Size:
    return _size(position, axis, dtypes.INDEX)


def scalar(position: int, dtype: str) -> Size:
    """Integers of any dtype are indices here."""
    return _size(position, None, dtype if dtypes.is_float(dtype) else dtypes.INDEX)


def sizes_in(exprs: Iterable[Expr]) -> set[Size]:
    return {var for expr in exprs for var in expr.variables if isinstance(var, Size)}


def value_of(size: Size, sizes: Sequence[Any]) -> Any:
    """`sizes` holds, for each parameter, the shape of the array or the value of the scalar."""
    return sizes[size.position] if size.axis is None else sizes[size.position][size.axis]


def evaluate(expr: Expr, sizes: Sequence[Any]) -> int:
    if isinstance(expr, Const):
        return int(expr)
    if isinstance(expr, Size):
        return int(value_of(expr, sizes))
    return int(walk.evaluate([expr], {x: value_of(x, sizes) for x in sizes_in([expr])})[0])


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    # Constants come last, and the runtime passes them itself.
    role: Literal["input", "output", "scalar", "constant"]
    dtype: str
    shape: tuple[Expr, ...] = ()
    shape_text: tuple[str, ...] = ()  # as the user declared it, such as ("n", "2 * m + 1")
    alignment: int = 1  # in bytes, where the code assumes more than an element's
    # Only its last axis need be contiguous. The others' strides, in elements, follow the shape.
    is_strided: bool = False
    alias: int | None = None  # the position of the output that this input must be a corner of


class Callback(NamedTuple):
    """A call of the Python function registered as `name`."""

    name: str
    # The dtype and rank of each argument. A scalar has no rank.
    arguments: tuple[tuple[str, int | None], ...]


class Cost(NamedTuple):
    """What one step of a composition does, as `Timing` counts it."""

    flops: Expr
    bytes: Expr


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    failures: tuple[Failure, ...] = ()
    callbacks: tuple[Callback, ...] = ()
    flops: Expr = ZERO  # arithmetic operations of one call
    parallel: bool = False  # whether the kernel calls parallel_for
    # The bytes of workspace that it asks for: the first, and the second for each thread.
    workspace: tuple[Expr, Expr] = (ZERO, ZERO)
    # Only a composition has these. Its intermediate tensors are at the start of the workspace.
    steps: tuple[Cost, ...] = ()
    arena_bytes: Expr = ZERO
    # On the CPU, the position of an empty constant. An int64 array passed in its place gets a
    # timespec in each row: one before each step, and one after the last.
    clock: int | None = None
