"""Results whose sizes depend on values, and sequences and optionals."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from tests.onnx.test_any_size import compare, compiles, floats, ints, parse  # noqa: F401

DETECTION = """(float[n, 4] boxes, float[n] scores, float least) => (float[?, 4] y, int64[?, 3] z)
<int64[1] zero = {0}, int64[2] front = {0, 1}, int64 two = {2}, int64[1] most = {20},
 float[1] overlap = {0.2}> {
    is_good = Greater(scores, least)
    places = NonZero(is_good)
    good = Squeeze(places, zero)
    b = Gather(boxes, good)
    s = Gather(scores, good)
    bs = Unsqueeze(b, zero)
    ss = Unsqueeze(s, front)
    z = NonMaxSuppression(bs, ss, most, overlap)
    kept = Gather<axis = 1>(z, two)
    y = Gather(b, kept)
}"""

CLASSES = """(float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap,
    float[1] least) => (int64[?, 3] y) {
    y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
}"""

CHOSEN = """(float[n, m] x, bool[c] mask, int64[1] k)
    => (int64[2, ?] a, float[?, ?] b, float[?, ?] v, int64[?, ?] i) {
    a = NonZero(x)
    b = Compress<axis = -1>(x, mask)
    clean = Sign(x)
    is_nan = IsNaN(x)
    ones = Cast<to = 1>(is_nan)
    keys = Where(is_nan, ones, clean)
    v, i = TopK(keys, k)
}"""

UNIQUE = """(float[n, m] x) => (float[?, ?] y, int64[?] i, int64[?] j, int64[?] c) {
    y, i, j, c = Unique<axis = 1, sorted = 0>(x)
}"""

APPENDING = """(float[n, 3] x) => (float[?] y, float[3, ?] z, int64 count) <int64 last = {-1}> {
    rows = SplitToSequence<keepdims = 0>(x)
    n = SequenceLength(rows)
    first = SequenceAt(rows, last)
    begun = SequenceConstruct(first)
    all, sum = Loop(n, , begun, first) <body = b (int64 i, bool c, seq(float[3]) s, float[3] a)
        => (bool d, seq(float[3]) u, float[3] e) {
        d = Identity(c)
        row = SequenceAt(rows, i)
        e = Add(a, row)
        t = SequenceInsert(s, e)
        u = SequenceInsert(t, row)
    }>
    y = ConcatFromSequence<axis = 0>(all)
    z = ConcatFromSequence<axis = -1, new_axis = 1>(all)
    count = SequenceLength(all)
}"""

BRANCHING = """(float[n] x, bool c) => (float[?] y, bool has) <int64 zero = {0}> {
    minus = Neg(x)
    pair = SequenceConstruct(x, minus)
    maybe = Optional(pair)
    has = OptionalHasElement(maybe)
    chosen = If(c) <
        then_branch = a () => (seq(float[?]) p) { p = OptionalGetElement(maybe) },
        else_branch = b () => (seq(float[?]) r) {
            twice = Concat<axis = 0>(x, x)
            q = SequenceErase(pair)
            r = SequenceInsert(q, twice, zero)
        }>
    y = ConcatFromSequence<axis = 0>(chosen)
}"""


def one(value):
    return np.float32([value])


def coarse(*shape):
    return np.round(floats(*shape) * 0.7)


HOLES = np.float32([[0, np.nan, -0.0, 2], [-np.inf, 0, 1e-40, 0]])
CASES = {
    "detection": (
        DETECTION,
        [(floats(n, 4), floats(n), np.float32(x)) for n, x in [(90, -1), (9, 0), (9, 9), (0, 0)]],
    ),
    "boxes of several images and classes": (
        CLASSES,
        [
            (abs(floats(b, n, 4)), coarse(b, c, n), ints(most), one(overlap), one(least))
            for b, c, n, most, overlap, least in [
                (2, 3, 40, 2**62, 0.1, -1), (1, 2, 7, 2, 0, 0), (2, 1, 5, 0, 0.5, 0),
            ]
        ],
    ),
    "chosen elements": (
        CHOSEN,
        [
            (HOLES, np.bool_([0, 1, 1]), ints(3)),
            (coarse(3, 70), floats(70) > 0, ints(70)),
            (np.zeros((2, 3), "float32"), np.bool_([0]), ints(0)),
        ],
    ),
    "unique columns": (UNIQUE, [[coarse(*shape) + 0] for shape in [(2, 37), (1, 9), (3, 1)]]),
    "a loop that appends": (APPENDING, [[floats(n, 3)] for n in (5, 2000, 1)]),
    "a sequence from a branch": (BRANCHING, [(floats(3), False), (floats(5), True)]),
}  # fmt: skip


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_one_compile_serves_every_call(name, target, compiles, cuda_target):  # noqa: F811
    text, calls = CASES[name]
    model = te.frontend.onnx.compile(parse(text), target)
    compare(parse(text), model, calls if target == "llvm" else calls[::2])
    assert len(compiles) == 1


def test_a_call_that_needs_too_much_memory_does_not_fail_later_ones():
    text = """(int64[2] s) => (float[?, ?] y) {
        sizes = Abs(s)
        y = ConstantOfShape<value = float[1] {1}>(sizes)
    }"""
    model = te.frontend.onnx.compile(parse(text))
    with pytest.raises(MemoryError):
        model.run([ints(2**28, 2**28)])
    assert model.run([ints(1, 2)])[0].tolist() == [[1, 1]]


def test_a_refused_call_does_not_make_later_ones_compile(compiles):  # noqa: F811
    text = """(float a, float[n] b) => (float x, float[?] y) <float ten = {10}, int64 most = {9}> {
        first = Less(a, ten)
        x, y = Loop(most, first, a, b) <body = g (int64 i, bool c, float u, float[?] z)
            => (bool d, float v, float[?] twice) {
            v = Add(u, u)
            d = Less(v, ten)
            sum = Add(z, b)
            twice = Concat<axis = 0>(sum, sum)
        }>
    }"""
    model = te.frontend.onnx.compile(parse(text))
    with pytest.raises(te.ArgumentError, match="broadcast"):  # in the second iteration
        model.run([np.float32(3), floats(2)])
    compiles.clear()
    compare(parse(text), model, [(np.float32(a), floats(2)) for a in (6, 7)])
    assert not compiles


def test_unique_is_numpys_with_nan_and_with_nothing():
    text = "(float[n, m] x) => (float[?] y, int64[?] i, int64[?] j, int64[?] c)"
    model = te.frontend.onnx.compile(parse(text + "{ y, i, j, c = Unique(x) }"))
    for x in np.tile(HOLES, 2), floats(0, 3), coarse(9, 50):
        expected = np.unique(x.reshape(-1), True, True, True)
        for found, wanted in zip(model.run([x]), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = Shape(s)", te.DefinitionError, "must be a tensor"),
        ("y = SequenceAt(s, one)", te.DefinitionError, "position 1 is out of range"),
        ("y = SequenceLength(x)", te.DefinitionError, "is no sequence"),
        ("o = Optional() y = OptionalGetElement(o)", te.DefinitionError, "optional is empty"),
    ],
)
def test_misuse_is_an_error(nodes, error, message):
    proto = parse(f"(float[2] x) => (y) <int64 one = {{1}}> {{ s = SequenceConstruct(x) {nodes} }}")
    with pytest.raises(error, match=message):
        te.frontend.onnx.compile(proto)
