"""What public scripts do beyond the reference."""

import numpy as np
import pytest

import te
import topi


def test_a_test_is_not_skipped_for_its_host(tvm):
    assert tvm.testing.device_enabled("cpu") and tvm.testing.device_enabled("stackvm")
    assert tvm.device(tvm.target.Target("llvm").get_target_device_type()) == tvm.cpu()


def test_each_repeat_has_a_result_on_cuda(tvm, cuda_target):
    A = te.placeholder((4,))
    B = A + 1
    module = tvm.build(te.create_schedule(B.op), [A, B], "cuda")
    arrays = [tvm.nd.array(np.ones(4, "float32"), tvm.cuda()) for _ in range(2)]
    timer = module.time_evaluator(module.entry_name, tvm.cuda(), number=1, repeat=3)
    assert len(timer(*arrays).results) == 3


def test_the_old_top_level_topi_has_the_classic_names(tvm):
    assert topi.cuda.schedule_conv2d_hwcn is tvm.topi.cuda.schedule_conv2d_hwcn
    assert callable(topi.testing.conv2d_hwcn_python)
    assert not hasattr(topi.nn, "no_such_operator")


def test_a_helper_that_takes_a_schedule_is_not_mistaken_for_one_that_makes_it(tvm):
    with pytest.raises(te.Error, match="does not provide"):
        tvm.topi.cuda.schedule_injective_from_existing(None, None)


def test_a_depthwise_convolution_with_channels_last(tvm):
    shapes = (1, 5, 6, 3), (3, 3, 3, 2), (6,), (6,)
    X, W, Scale, Shift = map(te.placeholder, shapes)
    nn = tvm.topi.nn
    Y = nn.scale_shift_nhwc(nn.depthwise_conv2d_nhwc(X, W, 1, "SAME", 1), Scale, Shift)
    x, w, scale, shift = (np.random.rand(*shape).astype("float32") for shape in shapes)
    expected = tvm.topi.testing.depthwise_conv2d_python_nhwc(x, w, 1, "SAME") * scale + shift
    result = te.build(te.create_schedule(Y.op))(x, w, scale, shift)
    np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_operators_keep_their_classic_meaning_for_integers_and_stray_indices(tvm):
    classic = tvm.topi
    A, Indices = te.placeholder((3,), "int8"), te.placeholder((2,), "int32")
    outs = [classic.take(A, Indices), classic.sum(A), classic.cumsum(A, 0, None)]
    outs += [module.divide(A, 3) for module in (classic, topi)] + [classic.clip(A, 0.5, 9.5)]
    found = te.build(te.create_schedule([x.op for x in outs]))(
        np.int8([100, 100, -7]), np.int32([-1, 3])
    )
    quotients = [33, 33, -2]
    assert [x.tolist() for x in found] == [
        [100, -7],
        -63,
        [100, -56, -63],
        quotients,
        quotients,
        [9, 9, 0],
    ]


def test_a_running_product_keeps_its_dtype_under_each_name(tvm):
    A = te.placeholder((3,), "int8")
    assert tvm.topi.cumprod(A).dtype == tvm.topi.cuda.cumprod(A).dtype == "int8"
    assert tvm.topi.cuda.cumsum(A).dtype == "int8" and topi.cumprod(A).dtype == "int64"


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_an_operator_is_compared_with_numpy(tvm, cuda_target, target):
    x = np.int8([[7, 9, 5], [1, -2, 3]])
    rest = target, tvm.device(target), tvm.topi.cumprod, tvm.topi.generic.schedule_extern
    tvm.topi.testing.compare_numpy_tvm([x], x.cumprod(dtype="int8"), *rest)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        tvm.topi.testing.compare_numpy_tvm([x], x.ravel(), *rest)


@pytest.mark.parametrize("rows", [5, te.var("rows")], ids=["fixed", "symbolic"])
def test_ceil_mode_keeps_a_last_window_that_starts_in_the_padding(tvm, rows):
    x = np.arange(1, 26, dtype="float32").reshape(1, 1, 5, 5)
    X, nn, padding = te.placeholder((1, 1, rows, 5)), tvm.topi.nn, (1, 0, 1, 0)
    Y = nn.pool2d(X, (2, 2), (2, 2), 1, padding, "avg", True)
    Back = nn.pool_grad(Y, X, (2, 2), (2, 2), padding, "max", True)
    y, back = te.build(te.create_schedule([Y.op, Back.op]))(x)
    expected = [[0.75, 1.75, 2.5], [9, 11, 12.5], [19, 21, 22.5], [0, 0, 0]]
    assert y[0, 0].tolist() == expected and back.sum() == y.sum()
    window = (2, 2), (2, 2), (1, 1), padding[:2], padding[2:]
    assert (tvm.topi.testing.poolnd_python(x, *window, "avg", ceil_mode=True) == y).all()
    largest = tvm.topi.testing.poolnd_python(-x, *window, "max", ceil_mode=True)
    assert largest[0, 0, :, 0].tolist() == [-1, -6, -16, 0]
    assert topi.nn.pool2d(te.placeholder(x.shape), 2, 2, 1, padding, "avg", True).shape[2] == 3


def test_the_classic_forms_of_instance_norm_and_depth_to_space(tvm):
    x, gamma = (np.random.rand(*shape).astype("float32") for shape in [(1, 8, 2, 3), (3,)])
    X, Gamma, nn = te.placeholder(x.shape), te.placeholder(gamma.shape), tvm.topi.nn
    outs = nn.instance_norm(X, Gamma, None, [3], 0.5), nn.depth_to_space(X, 2, mode="CDR")
    normed, moved = te.build(te.create_schedule([y.op for y in outs]))(x, gamma)
    centred = x - x.mean(3, keepdims=True)
    expected = centred / np.sqrt(x.var(3, keepdims=True) + 0.5) * gamma
    np.testing.assert_allclose(normed, expected, atol=1e-6)
    assert (moved == x.reshape(2, 2, 2, 2, 3).transpose(0, 3, 1, 4, 2).reshape(2, 4, 6)).all()
    assert (moved == topi.testing.depth_to_space_python(x, 2, "CDR")).all()


def test_a_call_tells_its_name(tvm):
    tir, x, i = tvm.tir, te.var("x", "float32"), te.var("i", "int8")
    calls = {
        "exp": topi.exp(te.placeholder((2,))).op.body[0],
        "fabs": te.abs(x),
        "pow": te.power(x, 2.5),
        "isnan": te.isnan(x),
        "shift_left": tir.shift_left(i, i),
        "bitwise_not": ~i,
        "if_then_else": te.if_then_else(x < 0, x, 1),
        "call_extern": tir.call_extern("int32", "f"),
        "mine": tir.call_intrin("float32", "tir.mine", x),
    }
    assert [call.op.name for call in calls.values()] == [f"tir.{name}" for name in calls]
    assert calls["exp"].op.same_as(tvm.ir.Op.get("tir.exp")) and calls["exp"].op == "exp"
    assert not hasattr((x + 1).op, "name")


def test_functions_of_bits(tvm):
    tir, a, b = tvm.tir, np.int64([12, -7, 1]), np.int64([2, 1, 40])
    A, B = te.placeholder((3,), "int64"), te.placeholder((3,), "int64")
    pairs = tir.shift_left, tir.shift_right, tir.bitwise_and, tir.bitwise_or, tir.bitwise_xor

    def element(i):
        as_float = tir.call_intrin("float64", "tir.reinterpret", B[i])
        return *(f(A[i], B[i]) for f in pairs), tir.bitwise_not(A[i]), as_float, tir.clz(A[i])

    found = te.build(te.create_schedule(te.compute((3,), element)[0].op))(a, b)
    expected = a << b, a >> b, a & b, a | b, a ^ b, ~a, b.view("float64"), np.int32([60, 0, 63])
    for actual, desired in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, desired, strict=True)
    assert tir.const(1, "uint1").dtype == "bool"


def test_the_data_of_a_buffer_reaches_a_callback_as_an_array(tvm):
    tvm.register_func("classic.scale", lambda x, y, by: y.copyfrom(x.numpy() * by))
    A = te.placeholder((2,))
    B = te.extern((2,), [A], lambda x, y: tvm.tir.call_packed("classic.scale", x[0].data, *y, 3))
    assert te.build(te.create_schedule(B.op))(np.float32([1, 2])).tolist() == [3, 6]


def test_a_module_goes_through_an_archive(tvm, tmp_path):
    tar, A = tvm.contrib.tar, te.placeholder((2,))
    B, path = A + 1, tmp_path / "add.tar"
    tvm.build(te.create_schedule(B.op), [A, B]).export_library(path, tar.tar)
    b = np.empty(2, "float32")
    tvm.runtime.load_module(path)(np.float32([1, 2]), b)
    assert b.tolist() == [2, 3] and tar.tar.output_format == "tar"
    tar.untar(path, tmp_path / "members")
    (member,) = (tmp_path / "members").iterdir()
    with pytest.raises(te.ArgumentError, match="different base names"):
        tar.tar(path, [member, tmp_path / member.name])
    with pytest.raises(te.Error, match="Cannot unpack"):
        tar.untar(member, tmp_path)
