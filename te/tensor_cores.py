"""Ready-made tensor intrinsics for a matrix product on tensor cores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from te import dtypes, reduction
from te.declare import compute, placeholder
from te.errors import DefinitionError
from te.external import TensorIntrin, decl_tensor_intrin
from te.ir.expr import Var
from te.tensor import Tensor
from te.tir import wmma
from te.tir.buffer import Buffer, decl_buffer

# For each type of operand: what it is stored as, the type of the sums, and the first capability.
MMA_TYPES = {
    "float16": ("float16", "float32", 75),
    "bfloat16": ("bfloat16", "float32", 80),
    "int8": ("int8", "int32", 80),
    "uint8": ("uint8", "int32", 80),
    "tfloat32": ("float32", "float32", 80),
    "float32": ("float32", "float32", 0),  # plain multiply-adds, in the same layouts
}
_MOST_WARPS = 16


@dataclass(frozen=True)
class TileIntrin:
    """An instruction that a block repeats over a tile of any size."""

    name: str
    operands: str
    warps: tuple[int, int]

    @property
    def options(self) -> tuple[Any, ...]:
        return self.operands, self.warps

    @property
    def source(self) -> str:
        return f'te.mma_intrinsics("{self.operands}", {self.warps}).{self.name}'

    def __repr__(self) -> str:
        return self.source


@dataclass(frozen=True)
class MmaIntrinsics:
    mma: TileIntrin  # for the rows, the columns and the terms of a product in the scope "fragment"
    load: TileIntrin  # for a copy of an operand from shared memory into that scope


def mma_intrinsics(dtype: Any = "float16", warps: Sequence[int] = (1, 1)) -> MmaIntrinsics:
    """`mma.sync` and `ldmatrix`, for a block with so many warps along the rows and the columns.

    "tfloat32" takes float32 operands, and rounds them to 10 bits of fraction. "float32" takes any
    floats, and uses plain multiply-adds, for a product that shares fragments with others.
    """
    operands = dtype if isinstance(dtype, str) and dtype == "tfloat32" else dtypes.normalize(dtype)
    if operands not in MMA_TYPES:
        raise DefinitionError(f"Tensor cores take {', '.join(MMA_TYPES)}, not {operands}.")
    counts = tuple(warps) if isinstance(warps, list | tuple) else ()
    is_pair = len(counts) == 2 and all(hasattr(n, "__index__") and int(n) > 0 for n in counts)
    if not is_pair or int(counts[0]) * int(counts[1]) > _MOST_WARPS:
        raise DefinitionError(
            f"warps must be two counts, with at most {_MOST_WARPS} in all; got {warps!r}."
        )
    pair = int(counts[0]), int(counts[1])
    return MmaIntrinsics(TileIntrin("mma", operands, pair), TileIntrin("load", operands, pair))


@dataclass(frozen=True)
class WmmaIntrinsics:
    """The four steps of a product, each for `tensorize` on the two or three loops of one tile."""

    load_a: TensorIntrin  # for a copy of A in the scope "wmma.matrix_a"
    load_b: TensorIntrin  # for a copy of B in "wmma.matrix_b"
    mma: TensorIntrin  # for the product in "wmma.accumulator"
    store: TensorIntrin  # for the stage that copies the product out


def wmma_intrinsics(
    dtype: Any = "float16",
    accumulator: Any = None,
    shape: Sequence[int] = (16, 16, 16),
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> WmmaIntrinsics:
    """Intrinsics for `sum(A[i, k].astype(accumulator) * B[k, j].astype(accumulator))`.

    `shape` is the tile's extents of (i, j, k). `transpose_a` is for `A[k, i]` and `transpose_b`
    for `B[j, k]`. The accumulator is float32 unless given, and int32 for integers.
    """
    operand = dtypes.normalize(dtype)
    if operand not in wmma.ACCUMULATORS:
        raise DefinitionError(f"Tensor cores take {', '.join(wmma.ACCUMULATORS)}, not {operand}.")
    allowed = wmma.ACCUMULATORS[operand]
    result = allowed[0] if accumulator is None else dtypes.normalize(accumulator)
    if result not in allowed:
        raise DefinitionError(
            f"Tensor cores sum {operand} in {' or '.join(allowed)}, not {result}."
        )
    m, n, k = sizes = wmma.checked_shape(shape)
    layouts = wmma.LAYOUTS[bool(transpose_a)], wmma.LAYOUTS[bool(transpose_b)]
    A = placeholder((k, m) if transpose_a else (m, k), operand, "A")
    B = placeholder((n, k) if transpose_b else (k, n), operand, "B")
    r = reduction.reduce_axis((0, k), "k")

    def product(i: Any, j: Any) -> Any:
        a, b = A[r, i] if transpose_a else A[i, r], B[j, r] if transpose_b else B[r, j]
        return reduction.sum(a.astype(result) * b.astype(result), axis=r)

    def multiply(ins: list[Buffer], outs: list[Buffer]) -> Any:
        clear = wmma.tvm_fill_fragment(outs[0], m, n, k, 0, 0)
        return None, clear, wmma.accumulate(outs[0], ins[0], ins[1], wmma.Operation(sizes, layouts))

    def load(layout: str) -> Callable[[Buffer, Buffer], Any]:
        return lambda memory, fragment: wmma.tvm_load_matrix_sync(
            fragment, m, n, k, 0, memory, memory.strides[0], layout
        )

    def store(fragment: Buffer, memory: Buffer) -> Any:
        return wmma.tvm_store_matrix_sync(
            fragment, m, n, k, 0, memory, memory.strides[0], "row_major"
        )

    steps = (
        _copy("load_a", A, load(layouts[0])),
        _copy("load_b", B, load(layouts[1])),
        _declare("mma", compute((m, n), product, "C"), multiply),
        _copy("store", placeholder((m, n), result, "C"), store),
    )
    options = {
        "accumulator": (result, allowed[0]),
        "shape": ((m, n, k), (16, 16, 16)),
        "transpose_a": (bool(transpose_a), False),
        "transpose_b": (bool(transpose_b), False),
    }
    given = "".join(f", {key}={x!r}" for key, (x, default) in options.items() if x != default)
    call = f"te.wmma_intrinsics({operand!r}{given})".replace("'", '"')
    made_of = operand, *(value for value, _ in options.values())
    return WmmaIntrinsics(
        *(replace(step, source=f"{call}.{step.name}", options=made_of) for step in steps)
    )


def _copy(name: str, source: Tensor, emit: Callable[[Buffer, Buffer], Any]) -> TensorIntrin:
    copy = compute(source.shape, lambda i, j: source[i, j], f"{source.name}.copy")
    return _declare(name, copy, lambda ins, outs: emit(ins[0], outs[0]))


def _declare(name: str, tensor: Any, body: Callable[..., Any]) -> TensorIntrin:
    views = {
        each: decl_buffer(each.shape, each.dtype, each.name, strides=[Var("stride"), 1])
        for each in (*tensor.op.input_tensors, tensor)
    }
    return decl_tensor_intrin(tensor.op, body, name, views)
