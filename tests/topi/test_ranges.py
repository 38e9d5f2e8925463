"""No operator drops or narrows a value in silence."""

import numpy as np
import pytest

import te
import topi

WHOLE, BYTES = te.placeholder((3,), "int32"), te.placeholder((1, 3), "uint8")
REFUSED = [
    (lambda: topi.divide(BYTES, 255), "would lose its fraction"),
    (lambda: topi.divide(1, WHOLE), "would lose its fraction"),
    (lambda: topi.clip(WHOLE, 0.5, None), "a_min is 0.5, which int32 cannot hold"),
    (lambda: topi.clip(WHOLE, 0, np.nan), "a_max is nan"),
    (lambda: topi.clip(WHOLE, 0, te.var("most", "float32")), "a_max is most"),
    (lambda: topi.full((2,), "int8", 128), "fill_value is 128, which int8 cannot hold"),
    (lambda: topi.full_like(WHOLE, -np.inf), "fill_value is -inf"),
    (lambda: topi.nn.pad(BYTES, (0, 1), pad_value=-1), "pad_value is -1, which uint8"),
    (lambda: topi.arange(257, dtype="uint8"), "uint8 cannot hold whole numbers as far as 256"),
    (lambda: topi.arange(-200.0, 0, dtype="int8"), "as far as -200"),
    (lambda: topi.arange(2**24 + 2), "float32 cannot hold"),
    (lambda: topi.argmax(te.placeholder((2**31 + 1,)), dtype="int32"), "cannot hold indices"),
    (lambda: topi.nn.dense(BYTES, BYTES, te.placeholder((1,)), "int32"), "bias is float32"),
    (lambda: topi.nn.dense(BYTES, BYTES, te.placeholder((1,), "int32")), "bias is int32"),
    (lambda: topi.maximum(WHOLE, te.placeholder((3,), "uint64")), "no dtype holds both"),
    (lambda: te.require(WHOLE, WHOLE[0] > 0, ""), "a condition on sizes"),
]


@pytest.mark.parametrize(("declare", "words"), REFUSED)
def test_what_a_dtype_cannot_hold_is_refused(declare, words):
    with pytest.raises(te.DefinitionError, match=words):
        declare()


def test_what_just_fits_is_taken():
    assert topi.arange(256, dtype="uint8").dtype == "uint8"
    assert topi.arange(2**25, dtype="float32").dtype == topi.arange(2**24 + 1).dtype == "float32"
    assert topi.sum(te.placeholder((2**31,), "bool")).dtype == "int64"


@pytest.mark.parametrize(
    ("operator", "size", "words"),
    [
        (topi.argsort, 2**24 + 2, "float32 cannot hold indices"),
        (lambda x: topi.topk(x, 1, ret_type="indices", dtype="uint8"), 257, "uint8 cannot hold"),
        (lambda x: topi.arange(x.shape[0]) * x, 2**24 + 2, "float32 cannot hold"),
        (topi.argmax, 2**31 + 1, "int32 cannot hold indices"),
        (topi.argmin, 0, "is empty along axis"),
        (topi.sum, 2**31, "int32 cannot hold counts"),
    ],
)
def test_a_symbolic_size_is_checked_at_the_call(operator, size, words):
    X = te.placeholder((te.var("n", "int64"),), "bool")
    kernel = te.build(te.create_schedule(operator(X).op))
    kernel(np.zeros(256, "bool"))
    with pytest.raises(te.ArgumentError, match=words):
        kernel(np.zeros(size, "bool"))  # whose pages are never touched


def test_a_count_outside_its_row_is_an_error():
    kernel = te.auto_build(topi.argsort(BYTES, te.placeholder((1,), "int32")))
    for count in -1, 4:
        with pytest.raises(te.BoundsError, match="valid_count"):
            kernel(np.zeros((1, 3), "uint8"), np.int32([count]))


def test_wide_values_keep_their_digits(batch):
    big, fine = np.int64([2**24, 2**24 + 1, 2**62 + 1, -(2**63)]), np.float64([0.1, 1 / 3, 1e-300])
    Big, Fine, edge = batch.input(big), batch.input(fine), np.float32([2**24])
    batch.expect(topi.greater(Big, batch.input(edge)), big > edge)
    batch.expect(topi.equal(2.0**24, Big), big == 2.0**24)
    signs, unsigned = np.int32([-1, 7]), np.uint32([2**32 - 1, 7])
    batch.expect(topi.less(batch.input(signs), batch.input(unsigned)), signs < unsigned)
    batch.expect(topi.greater(batch.input(unsigned), -1), [True, True])
    batch.expect(topi.power(batch.input(np.float32(-1)), Big), np.float32([1, -1, -1, 1]))
    batch.expect(topi.clip(Big, -np.inf, 2**63), big)
    batch.expect(topi.clip(Big, 2**62 + 3, batch.input(np.uint64(2**64 - 1))), big.clip(2**62 + 3))
    batch.expect(topi.where(topi.less(Fine, 0.1), 0.7, Fine), np.where(fine < 0.1, 0.7, fine))
    batch.expect(topi.clip(Fine, 0.11, 0.3), fine.clip(0.11, 0.3))
    batch.expect(topi.nn.pad(Fine, [1], pad_value=0.1), np.pad(fine, 1, constant_values=0.1))
    normed = (fine - fine.mean()) / np.sqrt(fine.var() + 0.1)
    batch.expect(topi.nn.layer_norm(Fine, None, None, 0, 0.1), normed, 1e-14)
    batch.check()


def test_signed_tensors_keep_their_signs_beside_unsigned_ones(batch):
    for a, b in (
        (np.int8([-128, -1, 127]), np.uint8([3, 255, 200])),
        (np.int16([-7, 0, 9]), np.uint32([2, 2**32 - 1, 5])),
    ):
        A, B = batch.input(a), batch.input(b)
        batch.expect(topi.maximum(A, B), np.maximum(a, b))
        batch.expect(topi.minimum(B, A), np.minimum(b, a))
        batch.expect(topi.floor_divide(A, B), a // b)
        batch.expect(topi.mod(A, B), np.fmod(a, b))
        batch.expect(topi.where(topi.less(A, 0), A, B), np.where(a < 0, a, b))
        batch.expect(topi.concatenate([B, A]), np.concatenate([b, a]))
        batch.expect(topi.stack([A, B], 0), np.stack([a, b]))
    batch.check()
