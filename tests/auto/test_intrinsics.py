"""`auto_schedule` finds the loops that a user's intrinsic computes."""

import ctypes

import numpy as np
import pytest

import te
import topi
from tests.topi.running import signed
from topi import nn


def tile_product(updates=True):
    """A dense 2 x 4 x 3 product, whose loop can be told by its name."""
    a, b = te.placeholder((2, 3), "int8"), te.placeholder((3, 4), "int8")
    c = nn.matmul(a, b, None, "int32")

    def statements(ins, outs):
        def made(adds, clears):
            builder = te.tir.ir_builder.create()
            x, y, z = map(builder.buffer_ptr, (*ins, *outs))
            with builder.for_range(0, 2, "marked_i") as i, builder.for_range(0, 4) as j:
                if clears:
                    z[i, j] = 0
                for k in range(3 * adds):
                    z[i, j] += x[i, k].astype("int32") * y[k, j].astype("int32")
            return builder.get()

        return (made(1, 1), made(0, 1), made(1, 0)) if updates else made(1, 1)

    return te.decl_tensor_intrin(c.op, statements, "tile_product")


def check(output, arrays, intrinsic, target="llvm"):
    args = [*arrays, output]
    schedule = te.auto_schedule(output, target, intrinsics=[intrinsic])
    assert "marked_i" in str(te.lower(schedule, args))
    expected = te.build(te.create_schedule(output), args, "interpret")(*arrays.values())
    np.testing.assert_array_equal(te.build(schedule, args, target)(*arrays.values()), expected)
    return schedule


def fed(*shapes):
    return {te.placeholder(x, "int8"): signed(*x, dtype="int8", seed=1) for x in shapes}


@pytest.mark.parametrize("transpose_a, transpose_b", [(0, 0), (1, 1)])
@pytest.mark.parametrize("rows, columns, depth", [(4, 8, 6), (5, 9, 7)])
def test_any_order_of_axes_and_any_size(rows, columns, depth, transpose_a, transpose_b):
    shapes = (rows, depth)[:: 1 - 2 * transpose_a], (depth, columns)[:: 1 - 2 * transpose_b]
    arrays = fed(*shapes)
    check(nn.matmul(*arrays, None, "int32", transpose_a, transpose_b), arrays, tile_product())


def test_symbolic_sizes_casts_and_an_epilogue():
    a, b = te.placeholder((te.var("n"), 7), "int8"), te.constant(signed(7, 5, dtype="int8"))
    wide, k = [topi.cast(x, "int32") for x in (a, b)], te.reduce_axis((0, 7))
    c = te.compute((5, a.shape[0]), lambda j, i: te.sum(wide[1][k, j] * wide[0][i, k], k) + 1)
    for rows in 1, 5:
        check(nn.relu(c), {a: signed(rows, 7, dtype="int8")}, tile_product())


def test_a_strided_convolution(cuda_target):
    arrays = fed((2, 3, 5, 9), (4, 3, 2, 2))
    for target in "llvm", cuda_target:
        check(nn.conv2d_nchw(*arrays, 2, 1, 1, "int32"), arrays, tile_product(), target)


def test_a_tensor_on_both_sides():
    arrays = fed((6, 6))
    check(nn.matmul(*arrays, *arrays, None, "int32"), arrays, tile_product())


def test_an_elementwise_intrinsic_takes_the_dense_axis():
    a, b = (te.placeholder(4, "int8") for _ in "ab")

    def statements(ins, outs):
        builder = te.tir.ir_builder.create()
        with builder.for_range(0, 4, "marked_i") as i:
            builder.buffer_ptr(outs[0])[i] = ins[0][i] - ins[1][i]
        return builder.get()

    subtract = te.decl_tensor_intrin(te.compute(4, lambda i: a[i] - b[i]).op, statements)
    x, y = arrays = fed((12, 10), (12, 10))
    schedule = check(te.compute(x.shape, lambda i, j: y[i, j] - x[i, j]), arrays, subtract)
    assert "cache_read" not in schedule.as_python()


def test_an_intrinsic_that_is_not_used_says_why():
    with pytest.warns(te.ScheduleWarning, match="needs .body, reset, update"):
        product = nn.matmul(*fed((4, 6), (6, 4)), None, "int32")
        te.auto_schedule(product, intrinsics=[tile_product(updates=False)])
    with pytest.warns(te.ScheduleWarning, match="no stage has its formula"):
        te.auto_schedule(nn.matmul(*fed((4, 6), (6, 4))), intrinsics=[tile_product()])
    with pytest.raises(te.ArgumentError, match="decl_tensor_intrin"):
        te.auto_schedule(product, intrinsics=["gemm"])


CHIP = te.Memory("chip", 256, alignment=16)


def on_chip(result, work, scopes=(CHIP, CHIP, CHIP), start=None):
    """An intrinsic on dense float tiles. With `start`, it adds up what `work` gives."""
    tensors = [*result.op.input_tensors, result]

    def tile(tensor, scope, address):
        if scope is CHIP:
            return np.ndarray(tuple(map(int, tensor.shape)), "float32", on_chip.bytes, address)
        pointer = ctypes.cast(address, ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(pointer, tuple(map(int, tensor.shape)) or (1,))

    def run(resets, *addresses):
        if resets:
            tile(result, CHIP, *addresses)[...] = start
        else:
            *inputs, output = map(tile, tensors, scopes, addresses)
            output[...] = np.reshape(work(*inputs) + (0 if start is None else output), output.shape)

    def issue(ins, outs):
        addresses = [x.access_ptr("rw") for x in (*ins, *outs)]
        update = te.tir.call_packed(name, 0, *addresses)
        reset = te.tir.call_packed(name, 1, addresses[-1])
        return update if start is None else (None, reset, update)

    te.register_func(name := f"test.chip{id(run)}", run)
    pairs = zip(tensors, scopes, strict=False)
    binds = {x: te.tir.decl_buffer(x.shape, scope=scope) for x, scope in pairs}
    return te.decl_tensor_intrin(result.op, issue, "unit", binds)


def machine(*results):
    ways = ("global", CHIP), (CHIP, "global")
    shapes = (), (1,), (4,), (2, 2)
    copies = [
        on_chip(topi.identity(te.placeholder(x)), np.copy, way) for x in shapes for way in ways
    ]
    return [*results, *copies]


def on_machine(output, intrinsic, *arrays):
    on_chip.bytes = np.full(CHIP.capacity, 255, "uint8")
    schedule = te.auto_schedule(output, intrinsics=machine(intrinsic))
    assert "memory.chip" in str(te.lower(schedule))
    return te.build(schedule, target="interpret")(*arrays)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_dot_product_in_a_memory(shape):
    u, v, k = te.placeholder(4), te.placeholder(4), te.reduce_axis((0, 4))
    dot = on_chip(te.compute(shape, lambda *_: te.sum(u[k] * v[k], k)), np.dot, start=0)
    a, k, x = te.placeholder((2, 8)), te.reduce_axis((0, 8)), np.float32(np.c_[:2] + np.r_[:8])
    squares = te.compute(2, lambda i: te.sum(a[i, k] * a[i, k], k))
    np.testing.assert_array_equal(on_machine(squares, dot, x), (x * x).sum(1))
    with pytest.warns(te.ScheduleWarning, match="starts from 3"):
        more = te.compute(2, lambda i: te.sum(a[i, k] * a[i, k], k, init=3.0))
        te.auto_schedule(more, intrinsics=machine(dot))


def test_a_transposition_is_no_transfer():
    turn = on_chip(topi.transpose(te.placeholder((2, 2))), np.transpose)
    x = np.float32([[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    turned = topi.transpose(te.placeholder(x.shape), (0, 2, 1))
    for output, reason in ((2, 4), "the strides"), ((0, 2), "shorter"):
        with pytest.warns(te.ScheduleWarning, match=reason):
            te.auto_schedule(topi.transpose(te.placeholder(output)), intrinsics=machine(turn))
    np.testing.assert_array_equal(on_machine(turned, turn, x), x.transpose(0, 2, 1))


def test_a_scalar_operand_in_virtual_threads():
    near = te.Memory("near", 256, alignment=16, accessible=True)
    factor, v = te.placeholder(()), te.placeholder(4)
    scale = on_chip(te.compute(4, lambda i: factor() * v[i]), np.multiply, [near] * 3)
    a, b = te.placeholder(()), te.placeholder(8)
    schedule = te.auto_schedule(te.compute(8, lambda i: a() * b[i]), intrinsics=[scale])
    x = np.arange(8, dtype="float32")
    found = te.build(schedule, target="interpret")(np.array(3, "float32"), x)
    np.testing.assert_array_equal(found, 3 * x)


def test_an_intrinsic_with_no_update_takes_a_reduction_of_just_its_length():
    A, B = te.placeholder((4, 3), "int8"), te.placeholder((3, 8), "int8")
    C = topi.nn.matmul(A, B, None, "int32")
    s = te.auto_schedule(C, intrinsics=[tile_product(updates=False)])
    a, b = np.arange(12, dtype="int8").reshape(4, 3), np.arange(24, dtype="int8").reshape(3, 8)
    assert "tensorize" in s.as_python()
    np.testing.assert_array_equal(te.build(s)(a, b), a.astype("int32") @ b)


def elementwise_intrinsic(size, element):
    a = te.placeholder(size)

    def body(inputs, outputs):
        builder = te.tir.ir_builder.create()
        with builder.for_range(0, 4) as i:
            builder.buffer_ptr(outputs[0])[i] = element(inputs[0], i)
        return builder.get()

    return te.decl_tensor_intrin(te.compute(4, lambda i: element(a, i)).op, body)


@pytest.mark.parametrize(
    ("size", "pattern", "other"),
    [
        (5, lambda a, i: a[i + 1] - a[i], lambda a, i: a[i + 2] - a[i]),
        (8, lambda a, i: a[2 * i] * 2, lambda a, i: a[i] * 2),
    ],
)
def test_an_intrinsic_is_used_only_where_the_indices_are_its_own(size, pattern, other):
    X, x = te.placeholder(16), np.arange(16, dtype="float32") ** 2
    intrinsics = [elementwise_intrinsic(size, pattern)]
    used = te.auto_schedule(te.compute(8, lambda i: pattern(X, i)), intrinsics=intrinsics)
    with pytest.warns(te.ScheduleWarning, match="is not used"):
        plain = te.auto_schedule(te.compute(8, lambda i: other(X, i)), intrinsics=intrinsics)
    assert "tensorize" in used.as_python()
    for s, element in (used, pattern), (plain, other):
        np.testing.assert_array_equal(te.build(s)(x), element(x, np.arange(8)))
