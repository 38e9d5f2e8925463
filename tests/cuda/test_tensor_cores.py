"""Matrix products on tensor cores."""

import numpy as np
import pytest

import te
from tests.cuda.kernels import Case, small, tensor_core_gemm, warp_per_tile, widened_product


def exact(a, b):
    return a.astype("float64") @ b.astype("float64")


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(128, 128, 64), (48, 80, 48), (16, 16, 16), (144, 16, 80)])
def test_a_tiled_product_whose_blocks_need_not_be_full(shape, dtype):
    tensor_core_gemm(*shape, dtype).check()


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("tile", [(16, 16, 16), (32, 8, 16), (8, 32, 16)])
def test_every_shape_and_layout(tile, transpose_a, transpose_b):
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    wmma = te.wmma_intrinsics(shape=tile, **flags)
    s = warp_per_tile(*widened_product((64, 32, 48), **flags), wmma, tile)
    a, b = small(64, 48, dtype="float16"), small(48, 32, dtype="float16")
    given = [a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b]
    if 8 in tile and (transpose_a if tile[0] == 8 else not transpose_b):
        with pytest.raises(te.ScheduleError, match="tiles that start at multiples of 16"):
            te.build(s, target="cuda")
    else:
        Case(s, given, exact(a, b).astype("float32")).check()


@pytest.mark.parametrize("stages", [1, 4])
def test_the_tiles_may_come_through_a_pipeline_of_any_length(stages):
    case = tensor_core_gemm(48, 80, 208, warps=(2, 2), tiles=(2, 2))
    for stage in (x for x in case.schedule.stages if x.scope == "shared"):
        stage.pipeline(stages)
    source = case.check().get_source()
    assert "mma_sync" in source and ("te_copy_wait<2>" in source) == (stages == 4)


def test_wmma_cannot_read_a_swizzled_tile():
    A, B, C = widened_product((32, 32, 32))
    s = warp_per_tile(A, B, C, te.wmma_intrinsics())
    fragment = next(x for x in s.stages if x.scope == "wmma.matrix_a")
    copy = s[s.cache_read(A, "shared", [fragment.origin_op])]
    copy.compute_at(s[C], s[C].leaf_iter_vars[0])
    copy.swizzle()
    with pytest.raises(te.ScheduleError, match="swizzle"):
        te.build(s, target="cuda")


def test_float16_sums():
    s = warp_per_tile(
        *widened_product((32, 32, 32), result="float16"), te.wmma_intrinsics(accumulator="float16")
    )
    a = small(32, 32, dtype="float16")
    Case(s, [a, a], exact(a, a).astype("float16")).check()


@pytest.mark.parametrize(
    "dtype, tile, transpose_a, transpose_b",
    [("int8", (16, 16, 16), False, True), ("uint8", (16, 16, 16), True, False),
     ("int8", (32, 8, 16), False, True), ("uint8", (8, 32, 16), False, False)],
)  # fmt: skip
def test_8_bit_tiles_are_loaded_from_multiples_of_32_bytes(dtype, tile, transpose_a, transpose_b):
    """The emulator refuses any other address."""
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    wmma = te.wmma_intrinsics(dtype, shape=tile, **flags)
    s = warp_per_tile(*widened_product((64, 96, 48), dtype, "int32", **flags), wmma, tile)
    a, b = ((small(*x, dtype="int32") * 41).astype(dtype) for x in ((64, 48), (48, 96)))
    given = [a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b]
    Case(s, given, exact(a, b).astype("int32")).check()


def test_symbolic_sizes_that_are_multiples_of_the_tile():
    shape = [16 * te.var(name) for name in "mnk"]
    s = warp_per_tile(*widened_product(shape), te.wmma_intrinsics())
    a, b = small(32, 64, dtype="float16"), small(64, 48, dtype="float16")
    Case(s, [a, b], exact(a, b).astype("float32")).check()


def test_an_epilogue_through_shared_memory_in_a_block_wider_than_a_warp():
    A, B, C = widened_product((32, 48, 32))
    D = te.compute(C.shape, lambda i, j: te.max(C[i, j], 0).astype("float16"), "D")
    a, b = small(32, 32, dtype="float16"), small(32, 48, dtype="float16")
    s = warp_per_tile(A, B, C, te.wmma_intrinsics(), out=D)
    Case(s, [a, b], np.maximum(exact(a, b), 0).astype("float16")).check()


def test_intrinsics_written_with_the_classic_calls():
    def declare(out, scopes, write):
        tensors = [*out.op.input_tensors, out]
        binds = {
            t: te.tir.decl_buffer(
                t.shape, t.dtype, scope=scope, strides=[te.var(), 1], offset_factor=8
            )
            for t, scope in zip(tensors, scopes, strict=True)
        }
        return te.decl_tensor_intrin(out.op, lambda i, o: write(*i, *o), binds=binds)

    def copy(dtype, scopes, write):
        source = te.placeholder((16, 16), dtype)
        return declare(te.compute((16, 16), lambda i, j: source[i, j]), scopes, write)

    def tile(buffer):
        return buffer.data, 16, 16, 16, buffer.elem_offset // 256

    def load(memory, fragment):
        pointer, stride = memory.access_ptr("r"), memory.strides[0]
        return te.tir.tvm_load_matrix_sync(*tile(fragment), pointer, stride, "row_major")

    def store(fragment, memory):
        pointer, stride = memory.access_ptr("w"), memory.strides[0]
        return te.tir.tvm_store_matrix_sync(*tile(fragment), pointer, stride, "row_major")

    def multiply(a, b, c):
        update = te.tir.tvm_mma_sync(*(x for each in (c, a, b, c) for x in tile(each)[::4]))
        return update, te.tir.tvm_fill_fragment(*tile(c), 0.0), update

    class Wmma:
        load_a = copy("float16", ["global", "wmma.matrix_a"], load)
        load_b = copy("float16", ["global", "wmma.matrix_b"], load)
        mma = declare(
            widened_product((16, 16, 16))[2],
            ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"],
            multiply,
        )

    Wmma.store = copy("float32", ["wmma.accumulator", "global"], store)
    a = small(32, 32, dtype="float16")
    Case(
        warp_per_tile(*widened_product((32, 32, 32)), Wmma), [a, a], exact(a, a).astype("float32")
    ).check()


def test_a_partial_tile_is_refused():
    with pytest.raises(te.ScheduleError, match=r"element by element.*multiple of the tile"):
        tensor_core_gemm(40, 32, 32).build()


def test_intrinsics_of_different_layouts_are_refused():
    class Mixed:
        load_a, load_b, _, store = vars(te.wmma_intrinsics()).values()
        mma = te.wmma_intrinsics(transpose_b=True).mma

    s = warp_per_tile(*widened_product((16, 16, 16), transpose_b=True), Mixed)
    with pytest.raises(te.ScheduleError, match="disagree: one has row_major, and one col_major"):
        te.build(s, target="cuda")


def test_tiles_on_the_lanes_of_a_warp_are_refused():
    s = warp_per_tile(*widened_product((32, 32, 32)), te.wmma_intrinsics(), warps="tx")
    with pytest.raises(te.ScheduleError, match=r"bound to threadIdx.x.*Bind .* threadIdx.y"):
        te.build(s, target="cuda")


def test_bfloat16_needs_sm_80():
    with pytest.raises(te.ScheduleError, match="start at sm_80, and the target is sm_75"):
        tensor_core_gemm(16, 16, 16, "bfloat16").build("cuda -arch=sm_75")


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_a_cpu_has_no_tensor_cores(target):
    case = tensor_core_gemm(16, 16, 16)
    with pytest.raises(te.Error, match=r"no GPU threads|wmma"):
        case.check(case.build(target))


@pytest.mark.parametrize(
    "arguments, message",
    [({"dtype": "float32"}, "take float16"), ({"accumulator": "int32"}, "in float32 or float16"),
     ({"shape": (16, 16, 8)}, "shapes"), ({"shape": 16}, "shapes")],
)  # fmt: skip
def test_what_tensor_cores_cannot_do_is_refused(arguments, message):
    with pytest.raises(te.DefinitionError, match=message):
        te.wmma_intrinsics(**arguments)
