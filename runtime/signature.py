"""What a compiled kernel tells the runtime about itself, and the C ABI between the two.

    typedef struct { void *data; const int64_t *shape; } te_argument;

    typedef struct te_context {
        // Calls task(closure, begin, end, worker) on disjoint ranges that cover [0, count),
        // and returns when all are done. Calls that overlap in time differ in `worker`,
        // which is below `threads`.
        void (*parallel_for)(struct te_context *, te_task task, void *closure, int64_t count);
        void *pool;               // for parallel_for alone: null, or as in pool_openmp.ll
        int64_t threads;          // at least 1, and fixed during a call
        void *workspace;          // aligned to 64 bytes, private to this call
        int64_t workspace_bytes;
        // Runs Signature.callbacks[index]; returns 0 on success. With the index -1 it says
        // whether to stop, as in poll.ll. It may be null if the kernel has no callbacks.
        int32_t (*callback)(struct te_context *, int64_t index, const te_argument *arguments);
        int64_t status;           // for the kernel alone: how a failing task reports
        int64_t details[4];
    } te_context;

    int32_t kernel(const te_argument *arguments, te_context *context);

There is one argument for each parameter. An array is dense, row-major and aligned to its
element; an output overlaps no other argument. A scalar's `data` points at a value of its dtype.
The caller answers for dtype and rank, and the kernel checks the sizes.

Exported libraries have this ABI and these formulas inside, so a change needs a new format version.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from te.errors import ArgumentError, BoundsError, Error

# The kernel's result. With the first two failures it has written nothing.
OK = 0
NEEDS_WORKSPACE = 1  # details[0] is the byte count; call again with that much
WRONG_SHAPE = 2  # details[0] is the parameter, [1] the axis, [2] the expected size
CALLBACK_FAILED = 3
FIRST_FAILURE = 4  # FIRST_FAILURE + n is Signature.failures[n]

# An integer that depends on the arguments: an int, ("dim", parameter, axis),
# ("scalar", parameter), or (operator, *formulas). The operators are add, sub, mul, floordiv,
# floormod (both 0 for a zero divisor), min, max, isqrt (0 for a negative), lt, le, eq, ne,
# and, or, not and select. The workspace and the steps of a CUDA program may also use
# "operator:dtype", which is as in `te.ir.semantics`, and ("0x1.8p+1:",) for a float.
Formula: TypeAlias = int | tuple[Any, ...]


@dataclass(frozen=True)
class Parameter:
    name: str
    # Constants come last, and the runtime passes them itself.
    role: Literal["input", "output", "scalar", "constant"]
    dtype: str
    shape: tuple[Formula, ...] = ()
    shape_text: tuple[str, ...] = ()  # as the user declared it, such as ("n", "2 * m + 1")


@dataclass(frozen=True)
class Failure:
    """An error that a kernel can report. `message` is formatted with the four details."""

    kind: Literal["bounds", "argument"]
    message: str

    def error(self, *details: int) -> Error:
        kind = BoundsError if self.kind == "bounds" else ArgumentError
        return kind(self.message.format(*details))


@dataclass(frozen=True)
class Callback:
    """A call of the Python function registered as `name`."""

    name: str
    # The dtype and rank of each argument. A scalar has no rank.
    arguments: tuple[tuple[str, int | None], ...]


@dataclass(frozen=True)
class Cost:
    """What one step of a composition does, as `Timing` counts it."""

    flops: int
    bytes: int


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    failures: tuple[Failure, ...] = ()
    callbacks: tuple[Callback, ...] = ()
    flops: Formula = 0  # arithmetic operations of one call
    parallel: bool = False  # whether the kernel calls parallel_for
    # The bytes of workspace that a CPU kernel asks for: the first, and the second for each thread.
    workspace: tuple[Formula, Formula] = (0, 0)
    # Only a composition has these. Its intermediate tensors are at the start of the workspace.
    steps: tuple[Cost, ...] = ()
    arena_bytes: int = 0


@dataclass(frozen=True)
class ObjectCode:
    """A relocatable, position-independent object file that defines one kernel."""

    data: bytes
    symbol: str
    triple: str
    features: tuple[str, ...]  # CPU features that the code may use, by LLVM's names
    imports: tuple[str, ...]  # symbols that it leaves undefined
    parts: tuple[tuple[str, "ObjectCode"], ...] = ()  # the kernels that stand for some of those


@dataclass(frozen=True)
class LinkedCode:
    """The addresses of functions in a library that stays loaded."""

    kernel: int
    parallel_for: int
