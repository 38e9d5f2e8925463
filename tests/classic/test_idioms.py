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
