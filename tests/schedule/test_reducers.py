"""Which custom reducers a schedule may regroup or reorder."""

import numpy as np
import pytest

import te
import topi
from te.schedule import reassociation
from tests.fuzz.programs import Symbolic
from tests.fuzz.reducers import CUSTOM, declared

NAMED = {custom.name: declared(custom, Symbolic()) for custom in CUSTOM}


def online(a, b):
    top = te.max(a[0], b[0])
    return top, a[1] * te.exp(a[0] - top) + b[1] * te.exp(b[0] - top)


def single(combine, identity):
    return lambda x, k, **named: te.comm_reducer(combine, lambda _: identity)(x, k, **named)


def with_index(name):
    return lambda x, k: NAMED[name]((x, k), k)


def with_constant(reducer, value):
    return lambda x, k: reducer((x, te.const(value, x.dtype)), k)


def softmax_from(lowest):
    return with_constant(te.comm_reducer(online, lambda *_: (lowest, 0)), 1)


def larger(a, b):
    return te.if_then_else(b > a, b, a)


def resets(a, b):
    return te.if_then_else(b == 12345, 0, te.max(a, b))


# What a hand schedule may do, and what an automatic one: nothing, keep the order, or anything.
@pytest.mark.parametrize(
    "fold, dtype, by_hand, automatic",
    [
        (with_index("classic_argmax"), "float32", "in order", "nothing"),
        (with_index("classic_argmax"), "int32", "in order", "in order"),
        (with_index("first_largest"), "float32", "anything", "nothing"),
        (with_index("first_largest"), "int32", "anything", "anything"),
        (with_index("nan_argmax"), "float32", "in order", "in order"),
        (with_constant(NAMED["two_largest"], -np.inf), "float32", "anything", "nothing"),
        (with_constant(NAMED["affine"], 1), "int32", "in order", "nothing"),
        (softmax_from(-np.inf), "float32", "nothing", "nothing"),
        (softmax_from(te.min_value("float32")), "float32", "anything", "nothing"),
        (single(lambda a, b: a * b, 1), "float32", "anything", "anything"),
        (single(lambda a, b: a ^ b, 0), "uint8", "anything", "anything"),
        (single(lambda a, b: a + b, 1), "int32", "nothing", "nothing"),
        (single(te.max, 0), "float32", "anything", "anything"),
        (lambda x, k: single(te.max, 0)(x, k, init=-5), "float32", "nothing", "nothing"),
        (single(lambda a, b: te.max(a, te.abs(b)), 0), "float32", "anything", "anything"),
        (single(larger, -np.inf), "float32", "anything", "in order"),  # 0 ties with -0
        (single(lambda a, b: te.min(a + b, 1e30), 0), "float32", "nothing", "nothing"),
        (single(lambda a, b: (a + b) % 1000003, 0), "int32", "nothing", "nothing"),
        (single(resets, 0), "int32", "nothing", "nothing"),
    ],
)  # fmt: skip
def test_what_is_known_of_a_reducer(fold, dtype, by_hand, automatic):
    X, k = te.placeholder((64,), dtype), te.reduce_axis((0, 64))
    R = te.compute((), lambda: fold(X[k], k))
    R = R[0] if isinstance(R, tuple) else R

    def accepts(piece):
        s = te.create_schedule(R.op)
        try:
            s.rfactor(R, s[R].split(k, 8)[piece])
        except te.ScheduleError:
            return False
        return True

    words, stage = ["nothing", "in order", "anything"], te.create_schedule(R.op)[R]
    assert words[accepts(0) + accepts(1)] == by_hand
    assert words[sum(reassociation.is_proved(stage, x) for x in (False, True))] == automatic


@pytest.mark.parametrize("target", ["llvm", "cuda -emulate"])
def test_the_automatic_schedule_keeps_ties_and_masked_rows(target):
    X, k = te.placeholder((2, 600)), te.reduce_axis((0, 600))
    x = np.zeros((2, 600), "float32")
    x[0, [3, 64]], x[1, 5:] = 1, -np.inf
    _, Index = te.compute((2,), lambda i: NAMED["classic_argmax"]((X[i, k], k), k))
    softmax = te.comm_reducer(online, lambda *_: (-np.inf, 0))
    _, Total = te.compute((2,), lambda i: softmax((X[i, k], 1.0), k))
    _, index, _, total = te.build(te.auto_schedule([Index, Total], target), target=target)(x)
    assert index.tolist() == [3, 0] and total[1] == 5


@pytest.mark.parametrize("operator", [topi.argmax, topi.argmin, topi.prod])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_reducers_of_topi_stay_vectorized(operator, dtype):
    source = te.auto_schedule(operator(te.placeholder((4096,), dtype))).as_python()
    assert "rfactor" in source and "vectorize" in source


@pytest.mark.parametrize(
    ("length", "dtype", "is_swapped", "compares_indices"),
    [(120, "int8", False, False), (120, "int8", True, True), (200, "int8", False, True)],
    ids=["in order", "out of order", "wrapping"],
)
def test_a_tie_break_goes_only_where_indices_rise(length, dtype, is_swapped, compares_indices):
    def combine(a, b):
        keep = te.if_then_else(a[0] <= b[0], a[1] >= b[1], a[1] > b[1])
        return te.if_then_else(keep, a[0], b[0]), te.if_then_else(keep, a[1], b[1])

    argmax = te.comm_reducer(combine, lambda *_: (0, -1))
    A, k = te.placeholder((length,), "int32"), te.reduce_axis((0, length))
    Index = te.compute((), lambda: argmax((k.astype(dtype), A[k]), k)[0])
    s = te.create_schedule(Index.op)
    outer, inner = s[Index].split(k, 10)
    s[Index].reorder(*((inner, outer) if is_swapped else (outer, inner)))
    a = np.int32(np.arange(length) % 7 == 5)
    assert te.build(s, [A, Index])(a) == np.flatnonzero(a).astype(dtype).min()
    assert ("<= int8(" in str(te.lower(s))) == compares_indices
