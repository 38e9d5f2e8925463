"""One compile serves every size, also with branches, loops and shapes that come from data."""

import pickle

import numpy as np
import onnx.numpy_helper
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import te
from te.frontend.onnx import programs


def parse(text, opset=17, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return proto


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def ints(*values):
    return np.array(values, "int64")


@pytest.fixture
def compiles(monkeypatch):
    """Gains an item for each compile."""
    found, original = [], programs.compile_graph
    monkeypatch.setattr(programs, "compile_graph", lambda *x: found.append(x) or original(*x))
    return found


def compare(proto, model, calls):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for inputs in calls:
        given = (x if isinstance(x, list | None) else np.asarray(x) for x in inputs)
        feeds = dict(zip(model.input_names, given, strict=True))
        assert_close(model.run(feeds), session.run(None, feeds))


def assert_close(found, expected):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif expected is None:
        assert found is None
    else:
        assert_allclose(found, expected, 1e-4, 1e-5, strict=True)


HEADS = """(float[b, s, 8] x, float[b, p, 8] past) => (float[?, ?, ?] y, float[?, ?, ?] kept)
<int64[1] zero = {0}, int64[1] one = {1}, int64[2] rest = {-1, 4}, int64 first = {0},
 int64 step = {1}, float half = {0.5}> {
    kept = Concat<axis = 1>(past, x)
    shape = Shape(x)
    front = Slice(shape, zero, one)
    length = Gather(shape, one)
    target = Concat<axis = 0>(front, length, rest)
    h = MatMul(x, w)
    heads = Reshape(h, target)
    rows = Reshape(heads, shape)
    table = Slice(positions, zero, length)
    q = Add(rows, table)
    keys = Transpose<perm = [0, 2, 1]>(kept)
    scores = MatMul(q, keys)
    total = Shape<start = 1, end = 2>(kept)
    count = Squeeze(total)
    places = Range(first, count, step)
    distance = Cast<to = 1>(places)
    bias = Mul(distance, half)
    biased = Sub(scores, bias)
    weights = Softmax(biased)
    y = MatMul(weights, kept)
}"""

BRANCH = """(float[n] x) => (float[?] y, float[n] z) <float zero = {0}> {
    sum = ReduceSum<keepdims = 0>(x)
    is_positive = Greater(sum, zero)
    y, z = If(is_positive) <
        then_branch = a () => (float[?] p, float[?] q) { p = Concat<axis = 0>(x, x) q = Neg(x) },
        else_branch = b () => (float[?] r, float[?] s) { r = Exp(x) s = Identity(x) }>
}"""

GROWING = """(float[n] x, int64 most, float limit) => (float[?] y, float[?] sums) <bool go = {1}> {
    y, sums = Loop(most, go, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t, float u) {
        step = Cast<to = 1>(i)
        more = Add(x, step)
        t = Concat<axis = 0>(s, more)
        size = Abs(t)
        u = ReduceSum<keepdims = 0>(size)
        d = Less(u, limit)
    }>
}"""  # noqa: E501

NESTED = """(float[4] x, int64 n) => (float[4] y) {
    y = Loop(n, , x) <body = outer (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
        d = Identity(c)
        t = Loop(i, , s) <body = inner (int64 j, bool e, float[4] u) => (bool f, float[4] v) {
            f = Identity(e)
            w = Sin(u)
            v = Add(w, x)
        }>
    }>
}"""

SCAN = """(float[3] first, float[3, n] xs) => (float[3] last, float[3, n] all) {
    last, all = Scan(first, xs) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_output_axes = [1], scan_input_directions = [1], scan_output_directions = [1],
        body = b (float[3] s, float[3] x) => (float[3] t, float[3] u) { t = Add(s, x) u = Tanh(t) }>
}"""

COMPUTED = """(float[n, 6] x, int64[3] shape, int64[1] start, int64[1] end) => (float[?, ?, ?] y) {
    z = Reshape(x, shape)
    part = Slice(z, start, end)
    y = Relu(part)
}"""

RANGE = """(int64 a, int64 b, int64 c) => (int64[?] y) { r = Range(a, b, c) y = Mul(r, r) }"""

SQUEEZED = """(float[n, m] x) => (float y) <int64 one = {1}> {
    shape = Shape(x)
    m = Gather(shape, one)
    is_one = Equal(m, one)
    z = If(is_one) <
        then_branch = a () => (float[?] p) <int64[1] axes = {1}> { p = Squeeze(x, axes) },
        else_branch = b () => (float[?, ?] r) { r = Neg(x) }>
    y = ReduceSum<keepdims = 0>(z)
}"""

IMAGES = """(float[b, 3, h, w] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z)
<float[4] twice = {1, 1, 2, 2}, float[1] slope = {0.25}> {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first)
    a = PRelu(c, slope)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
    d = Conv<auto_pad = "SAME_UPPER">(p, second)
    u = Resize<mode = "nearest">(d, , twice)
    shape = Shape(a)
    r = Resize<mode = "linear">(u, , , shape)
    y = Add(r, a)
    z = GlobalAveragePool(y)
}"""

STRIDED = """(float[1, 3, h, w] x)
=> (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z, int64[?, ?, ?, ?] i) {
    c = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, first)
    y = AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [4, 2], strides = [3, 2]>(c)
    z, i = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]>(x)
}"""

RESIZED = """(float[1, 2, h, w] x)
=> (float[?, ?, ?, ?] a, float[?, ?, ?, ?] b, float[?, ?, ?, ?] c)
<float[4] scales = {1, 1, 0.5, 1.5}, float[2] odd = {0.53, 1.3}, int64[2] box = {6, 8}> {
    a = Resize<mode = "linear">(x, , scales)
    b = Resize<axes = [2, 3], coordinate_transformation_mode = "asymmetric">(x, , odd)
    c = Resize<mode = "cubic", antialias = 1, axes = [2, 3],
        keep_aspect_ratio_policy = "not_larger">(x, , , box)
}"""

UPSAMPLED = """(float[1, 2, h, w] x, float[p, q] like) => (float[1, 2, ?, ?] y)
<float[2] ones = {1, 1}, int64[2] sides = {2, 3}> {
    shape = Shape(x)
    own = Gather(shape, sides)
    wanted = Shape(like)
    down = Cast<to = 1>(own)
    up = Cast<to = 1>(wanted)
    ratios = Div(up, down)
    scales = Concat<axis = 0>(ones, ratios)
    y = Upsample(x, scales)
}"""

TABLES = """(float[1, n, 1] x, float[m, k] e, int64[6] pads, int64[3] hot, int64 depth)
=> (float[?] r, float[?, ?] eye, float[?, ?, ?] p, float[?, ?] h, float[?, ?, ?, ?] s)
<float zero = {0}, float step = {0.75}, float[2] values = {0, 1}, int64 hop = {3}, int64 frame = {4}>
{
    size = Size(x)
    limit = Cast<to = 1>(size)
    r = Range(zero, limit, step)
    eye = EyeLike<k = 1>(e)
    p = Pad<mode = "reflect">(x, pads)
    h = OneHot(hot, depth, values)
    s = STFT(x, hop, , frame)
}"""  # noqa: E501

SAMPLED = """(float[a, 2, h, w] x, float[b, p, q, 2] grid, float[n, 4] boxes, int64[m] images)
=> (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z) {
    y = GridSample(x, grid)
    z = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images)
}"""

RECURRENT = """(float[t, b, 3] x) => (float[?, ?, ?, ?] y, float[?, ?, ?] h) {
    y, h = GRU<hidden_size = 4, direction = "bidirectional">(x, w, r)
}"""

CASES = {
    "images": (
        parse(IMAGES, first=floats(16, 3, 3, 3) / 5, second=floats(16, 16, 3, 3) / 12),
        [[floats(b, 3, h, w)] for b, h, w in [(1, 3, 4), (2, 17, 30), (3, 9, 5)]],
    ),
    "same padding with strides": (
        parse(STRIDED, first=floats(16, 3, 3, 5) / 5),
        [[floats(1, 3, h, w)] for h, w in [(1, 2), (8, 9), (13, 22), (18, 5)]],
    ),
    "fractional scales": (
        parse(RESIZED, 18),
        [[floats(1, 2, h, w)] for h, w in [(3, 4), (100, 90), (12, 31), (24, 16)]],
    ),
    "scales from shapes": (
        parse(UPSAMPLED, 9),
        [(floats(1, 2, h, 7), floats(p, q)) for h, p, q in [(3, 5, 7), (13, 25, 30), (5, 10, 9)]],
    ),
    "tables of any size": (
        parse(TABLES),
        [
            (floats(1, n, 1), floats(n, 5), ints(0, a, 0, 0, b, 0), ints(0, 2, -1), depth)
            for n, a, b, depth in [(4, 2, 0, 3), (21, 5, 3, 9), (9, -2, 1, 1)]
        ],
    ),
    "sizes that are named apart": (
        parse(SAMPLED),
        [
            (floats(b, 2, h, 5), floats(b, 3, h, 2), np.sort(abs(floats(n, 4))), ints(*[b - 1] * n))
            for b, h, n in [(1, 4, 3), (2, 7, 1)]
        ],
    ),
    "a recurrent layer": (
        parse(RECURRENT, w=floats(2, 12, 3), r=floats(2, 12, 4)),
        [[floats(t, b, 3)] for t, b in [(1, 1), (9, 2), (2, 5)]],
    ),
    "attention with a past": (
        parse(HEADS, w=floats(8, 8), positions=floats(40, 8)),
        [(floats(b, s, 8), floats(b, p, 8)) for b, s, p in [(1, 1, 0), (3, 7, 0), (2, 1, 33)]],
    ),
    "a branch on data": (
        parse(BRANCH),
        [[floats(n) + shift] for n, shift in [(0, 0), (40000, -9), (5, 9), (40000, 9)]],
    ),
    "a loop whose state grows": (
        parse(GROWING),
        [
            (floats(n), np.int64(m), np.float32(x))
            for n, m, x in [(3, 4, 1e9), (1, 2000, 5e5), (2, 1, 0), (5, 0, 1)]
        ],
    ),
    "nested loops": (parse(NESTED), [(floats(4), np.int64(n)) for n in (0, 1, 9)]),
    "a scan": (parse(SCAN), [(floats(3), floats(3, n)) for n in (1, 7)]),
    "a computed shape and slice": (
        parse(COMPUTED),
        [
            (floats(4, 6), ints(0, -1, 2), ints(1), ints(2**63 - 1)),
            (floats(2, 6), ints(12, 1, 1), ints(-5), ints(-1)),
            (floats(2, 6), ints(3, 2, 2), ints(2), ints(1)),
        ],
    ),
    "a computed range": (parse(RANGE), [ints(0, 5, 1), ints(9, -4, -3), ints(3, 1, 2)]),
}


def on_both_targets(names, slow):
    """The emulator takes many seconds to compile those that are `slow`."""
    on_gpu = (pytest.param(x, "cuda", marks=[pytest.mark.long] * (x in slow)) for x in names)
    return pytest.mark.parametrize(("name", "target"), [*((x, "llvm") for x in names), *on_gpu])


SLOW = (
    "same padding with strides", "fractional scales", "scales from shapes", "tables of any size",
    "sizes that are named apart",
)  # fmt: skip


@pytest.mark.sweep(cases=10)
@on_both_targets(CASES, SLOW)
def test_one_compile_serves_every_call(name, target, compiles, cuda_target):
    proto, calls = CASES[name]
    model = te.frontend.onnx.compile(proto, target)
    assert len(compiles) == 1
    compare(proto, model, calls if target == "llvm" else calls[::2])
    assert len(compiles) == 1


ONE_HIT = (np.arange(100) == 7).astype("float32")
UNUSUAL = {
    "one hit broadcasts": (
        """(float[100] x, int64[3] z) => (int64[?, ?] y, int64[?, ?] p) <int64[4] P = {0, 1, 0, 1}>
        { n = NonZero(x) y = Add(n, z) p = Pad<mode = "edge">(n, P) }""",
        [(ONE_HIT, ints(1, 2, 3))],
    ),
    "a loop reads the row before": (
        """(float[3, 4] x, float[1] first) => (float[?] y) <int64 n = {3}, int64 one = {1}> {
            y = Loop(n, , first) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
                d = Identity(c) j = Sub(i, one) row = Gather(x, j) t = Add(s, row) }> }""",
        [(floats(3, 4), floats(1))],
    ),
    "a name that reads as a sum": (
        """(float[n] x, float["n + 1"] z) => (int64[1] a, int64[1] b) <int64[1] one = {1}>
        { s = Shape(x) a = Add(s, one) b = Shape(z) }""",
        [(floats(2), floats(7))],
    ),
    "a size wraps": (
        """(float[n] x) => (int32[1] y) <int64[1] k = {2147483647}>
        { s = Shape(x) m = Mul(s, k) c = Cast<to = 6>(m) y = Sign(c) }""",
        [[floats(2)]],
    ),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_sizes(name):
    text, calls = UNUSUAL[name]
    compare(parse(text), te.frontend.onnx.compile(parse(text)), calls)


def test_sizes_that_do_not_fit_name_the_input_and_the_dimension():
    model = te.frontend.onnx.compile(CASES["attention with a past"][0])
    with pytest.raises(te.ArgumentError, match="does not take s = 41 on axis 1 of x"):
        model.run([floats(1, 41, 8), floats(1, 0, 8)])


def test_a_size_that_breaks_an_assumption_gets_a_compile_of_its_own(compiles):
    # The sum is dead, but its shape is that of whichever operand does not broadcast.
    text = "(float[n] a, float[m] b) => (int64[1] y) { c = Add(a, b) y = Shape(c) }"
    calls = [(floats(n), floats(m)) for n, m in [(3, 3), (1, 5), (4, 4), (1, 7)]]
    compare(parse(text), te.frontend.onnx.compile(parse(text)), calls)
    calls = [[floats(n, m)] for n, m in [(2, 3), (2, 1), (4, 1), (2, 5)]]
    compare(parse(SQUEEZED), te.frontend.onnx.compile(parse(SQUEEZED)), calls)
    assert len(compiles) == 4


def test_a_symbolic_model_is_one_library_and_survives_pickling(tmp_path):
    proto, calls = CASES["attention with a past"]
    model = te.frontend.onnx.compile(proto)
    model.export_library(tmp_path / "heads.so")
    loaded = te.load_module(tmp_path / "heads.so")
    for inputs in calls:
        assert_allclose(loaded(*inputs)[0], model.run(inputs)[0], 0)
    with pytest.raises(te.ArgumentError, match="needs s < 41"):
        loaded(floats(1, 41, 8), floats(1, 0, 8))
    compare(proto, pickle.loads(pickle.dumps(model)), calls[:1])


def test_weights_are_packed_once_and_the_proto_is_not_kept():
    proto = parse("(float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=floats(256, 256))
    first, second = (te.frontend.onnx.compile(proto) for _ in range(2))
    (own,), (other,) = ([x for x in y.kernel.program.constants if x.size] for y in (first, second))
    assert np.shares_memory(own, other)
    assert first._programs.proto.ByteSize() < 1000 < proto.ByteSize()
    compare(proto, first, [[floats(5, 256)]])
