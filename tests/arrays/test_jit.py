import array
import collections
import contextvars
import dataclasses
import math
import os
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import te
import topi
from te.frontend.jit import variants

rng = np.random.default_rng(0)
x, w = rng.standard_normal((6, 16), "float32"), rng.standard_normal(16, "float32")
GAIN = 2.0


@te.jit
def rms_norm(x, weight, epsilon=1e-6):
    return x * te.rsqrt((x**2).mean(-1, keepdims=True) + epsilon) * weight


def expected_norm(x, weight, epsilon=1e-6):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * weight


def close(found, expected):
    assert np.asarray(found).dtype == np.asarray(expected).dtype
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def interpreted(function):
    return te.jit(function, target="interpret")


@pytest.fixture
def builds(monkeypatch):
    made = []
    monkeypatch.setattr(
        variants, "auto_build", lambda *a, **k: made.append(1) or te.auto_build(*a, **k)
    )
    return made


def test_it_returns_the_kind_of_its_arguments():
    close(rms_norm(x, w), expected_norm(x, w))
    close(rms_norm(x[:, ::-1], weight=w, epsilon=0.5), expected_norm(x[:, ::-1], w, 0.5))
    for device in te.cpu(), te.device("cuda -emulate"):
        found = rms_norm(te.nd.array(x, device), w)
        assert found.device == device
        close(found.numpy(), expected_norm(x, w))


def test_a_cupy_array_gives_a_cupy_array(monkeypatch):
    device = te.device("cuda -emulate")

    class ndarray:
        __module__ = "cupy"

        def __init__(self, held):
            self.held = held
            data = held._view.address, False
            self.__cuda_array_interface__ = {"shape": held.shape, "typestr": "<f4", "data": data}

    cupy = types.SimpleNamespace(
        empty=lambda shape, dtype: ndarray(te.nd.empty(shape, dtype, device)),
        cuda=types.SimpleNamespace(Device=lambda number: np.errstate()),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    function = te.jit(rms_norm.__wrapped__, target="cuda -emulate")
    found = function(ndarray(te.nd.array(x, device)), w)
    device.sync()
    close(found.held.numpy(), expected_norm(x, w))


def test_functions_nest_and_mix_with_computes_and_topi():
    @interpreted
    def model(x, layers, *, scale):
        y = topi.nn.relu(rms_norm(x, layers["w"]))
        z = te.compute(y.shape, lambda i, j: y[i, -1] * scale + j)
        return {"z": z, "rest": (x, z.sum(), x.shape[1], None)}

    found = model(x, {"w": w}, scale=2.5)
    z = np.maximum(expected_norm(x, w), 0)[:, -1:] * 2.5 + np.arange(16, dtype="float32")
    close(found["z"], z)
    same, total, *others = found["rest"]
    assert (same == x).all() and same is not x and others == [16, None]
    assert type(total) is np.float32 and total == pytest.approx(z.sum())
    Y = rms_norm(te.placeholder((te.var("n"), 16), "float16"), w.astype("float16"))
    assert isinstance(Y, te.Tensor) and Y.dtype == "float16"


def test_new_lengths_and_numbers_stop_compiling(builds):
    def function(x, rate, count):
        weights = np.arange(len(x)) / math.sqrt(x.shape[0])
        return (x[1:] - x[:1]).sum(0) * (1 - rate) + weights.astype(x.dtype)[-1] + count

    jitted = interpreted(function)
    for n in range(2, 30):
        given = rng.standard_normal((n, 3), "float32"), n / 7, n
        np.testing.assert_allclose(jitted(*given), function(*given), rtol=1e-4, atol=1e-4)
    assert len(builds) <= 4


def test_a_symbolic_size_still_broadcasts_and_takes_its_branch():
    def function(a, b, mode):
        total = a[1:] + b if a.shape[0] > 3 else a * {1: 2, 5: 7}.get(mode, 3)
        return total * isinstance(mode, int)

    jitted = interpreted(function)
    for mode, (n, m) in enumerate([(5, 4), (6, 5), (7, 1), (9, 8), (3, 3), (2, 5), (0, 1), (1, 9)]):
        given = np.arange(n, dtype="int8"), np.ones(m, "int8"), mode
        close(jitted(*given), function(*given))
    with pytest.raises(te.DefinitionError, match="cannot be broadcast"):
        jitted(np.ones(9, "int8"), np.ones(5, "int8"), 0)


def is_number(value):
    return isinstance(value, int | float)


@pytest.mark.parametrize(
    ("compute", "values"),
    [
        (lambda a: (a in {2.5}, str(a), f"{a:.1f}"), [1.0, 3.5, 2.5]),
        (lambda k: ({14: 1}.get(2 * k), k.bit_length()), range(3, 9)),
        (lambda a: (is_number(a), np.isscalar(a), hasattr(a, "dtype")), [1.0, 2.0]),
        (lambda a: ((a > 0) + (a > 1), -(a > 1), 3 if a else 4, a // 0.3), [1.5, 2.5, 1e-60, 0.0]),
        (lambda k: (1 / k, 2**k, k**9, 1 << abs(k), 7 // k), [1, 2, 3, 5, 6, -2, 70, 300]),
    ],
)  # fmt: skip
def test_a_symbolic_number_acts_as_pythons(compute, values):
    jitted = interpreted(lambda y, value: (y, compute(value), type(value)))
    for value in values:
        assert repr(jitted(w, value)[1:]) == repr((compute(value), type(value)))


def test_a_symbolic_size_is_looked_up_squeezed_and_returned():
    def function(y):
        return y[3:].squeeze() * (1 / len(y)), y * {5: 2}.get(y.size, 1), np.shape(y)

    jitted = interpreted(function)
    for n in 6, 7, 5, 4:
        *found, shape = jitted(np.ones(n))
        assert [y.tolist() for y in found] == [y.tolist() for y in function(np.ones(n))[:2]]
        assert shape == (n,) and type(shape[0]) is int


def test_a_shape_holds_integers_and_a_vector_yields_arrays():
    def function(y):
        (n,) = y.shape
        return y * (1 / n) + {5: 2}.get(n, 1) + is_number(n), y / np.prod(y.shape), sum(y[:2])

    jitted = interpreted(function)
    for n in 6, 7, 5:
        for a, b in zip(jitted(np.ones(n, "int8")), function(np.ones(n, "int8")), strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


def test_a_size_that_is_needed_as_a_number_warns_in_the_end():
    jitted = interpreted(lambda x: sum(x[n] for n in range(x.shape[0])))
    with pytest.warns(UserWarning, match=r"compiles again for each size.*test_jit.py, line"):
        assert [jitted(np.ones(n)) for n in range(1, 11)] == list(range(1, 11))


def test_zeros_of_either_sign_and_numbers_of_either_kind_are_told_apart():
    jitted = interpreted(lambda x, y: np.copysign(x, y) * y if y else np.copysign(x, y))
    ones = np.ones(1, "int32")
    assert [jitted(ones, y)[0] for y in (0.0, -0.0, 2, 2.5, -3.5, 0.0, True)] == [
        1,
        -1,
        2,
        2.5,
        3.5,
        1,
        1,
    ]


def test_no_change_to_what_it_reads_gives_a_stale_result(monkeypatch):
    class Settings:
        offset = 1

        @property
        def both(self):
            return self.offset + self.extra["k"][0]

    def helper(y):
        return y * GAIN

    settings, table, power = Settings(), np.ones(3), 1
    settings.extra = {"k": [0]}

    def function(y, other):
        return helper(y) ** power + settings.both + table * 2 + table.sum() + other.offset

    jitted, y, other = interpreted(function), np.arange(3.0), types.SimpleNamespace(offset=0)

    def check():
        for _ in range(2):
            close(jitted(y, other), function(y, other))

    check()
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check()
    power = 2
    check()
    table[::2] = 5
    check()
    Settings.offset = 7
    check()
    settings.offset = 9
    check()
    settings.extra["k"][0] = 4
    check()
    other.offset = 11
    check()
    helper.__code__ = (lambda y: -y).__code__
    check()


def test_indirect_reads_are_not_stale(monkeypatch):
    class Base:
        rate = 1

    class Settings(Base):
        pass

    class Sizes(list):
        pass

    class Reader:
        def read(self, other):
            return other.only_read_here

    settings, sizes, table, local = Settings(), Sizes(), {"a": 1}, threading.local()
    context, buffer = contextvars.ContextVar("context", default=1), array.array("d", [1])
    settings.only_read_here = sizes.scale = local.scale = 1
    lookup, reference, name = table.get, weakref.ref(settings), "GAIN"
    in_a_thread = []

    def function(y, reader):
        found = [getattr(settings, "bias", 0), Settings.rate, sizes.scale, lookup("a"), local.scale]
        found += [context.get(), buffer[0], globals()[name], reader.read(reference())]
        return y * [*found, int(os.environ.get("TE_TEST_SCALE", 1))]

    jitted, given = interpreted(function), (np.ones(()), Reader())
    for change in [
        lambda: None,
        lambda: setattr(settings, "bias", 2),
        lambda: setattr(Settings, "rate", 2),
        lambda: setattr(sizes, "scale", 2),
        lambda: table.update(a=2),
        lambda: context.set(2),
        lambda: buffer.insert(0, 2),
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: setattr(settings, "only_read_here", 2),
        lambda: monkeypatch.setenv("TE_TEST_SCALE", "2"),
    ]:
        change()
        close(jitted(*given), function(*given))

    def call():
        local.scale = 5
        context.set(2)
        in_a_thread.append(jitted(*given)[4])

    (thread := threading.Thread(target=call)).start()
    thread.join()
    assert in_a_thread == [5]


def test_arguments_that_are_equal_but_differ_are_told_apart():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        gain: float
        offset: int = dataclasses.field(default=0, compare=False)

    def function(y, settings):
        return y * settings.gain + settings.offset

    jitted = interpreted(function)
    for settings in Settings(1), Settings(1.0), Settings(1, 5):
        close(jitted(np.int8([1]), settings), function(np.int8([1]), settings))


def test_no_tensor_escapes_in_a_result():
    found = interpreted(lambda d: d)(collections.OrderedDict(b=w))
    assert type(found) is collections.OrderedDict and (found["b"] == w).all()
    with pytest.raises(te.DefinitionError, match="inside a SimpleNamespace"):
        interpreted(lambda y: (y, types.SimpleNamespace(a=y)))(w)


def test_corners_of_numpys_functions():
    def function(y):
        return np.isclose(y, 1), y.flatten("F"), np.linalg.norm(y[0, :0], np.inf)

    given = np.int8([[1, -127], [2, 3]])
    for pair in zip(interpreted(function)(given), function(given), strict=True):
        close(*pair)
    with pytest.raises(te.DefinitionError, match="has no layout"):
        interpreted(lambda y: y.T.ravel("K"))(given)


def test_a_method_sees_its_own_object():
    class Layer:
        def __init__(self, gain):
            self.gain = gain

        @interpreted
        def __call__(self, y):
            return y * self.gain

    first, second = Layer(2), Layer(3)
    assert [f(np.int8(1)) for f in (first, second, first)] == [2, 3, 2]
    first.gain = 5
    assert first(np.int8(1)) == 5


@pytest.mark.parametrize(
    "test", [lambda y: y.sum() > 0, lambda y: y[0] == 1, lambda y: y[0], float]
)
def test_a_branch_on_a_value_names_the_line_and_the_fix(test):
    def function(y):
        return y if test(y) else -y

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(te.DefinitionError, match=rf"test_jit.py, line {line}: .*np.where"):
        interpreted(function)(w)


def test_updates_in_place_work_unless_another_name_would_see_them():
    def function(y, leak):
        total = np.zeros_like(y)
        view = total[1:]
        total += y.astype("float64")
        total *= 2
        return view if leak else total

    close(interpreted(function)(w, False), 2 * w)
    with pytest.raises(te.DefinitionError, match="updated in place under another name"):
        interpreted(function)(w, True)
    with pytest.raises(te.DefinitionError, match="cannot change its argument y"):
        interpreted(lambda y: y.__iadd__(1))(w)


def test_a_schedule_of_ones_own_is_used_at_every_size():
    def unrolled(outputs, target):
        s = te.create_schedule(outputs[0].op)
        s[outputs[0]].unroll(outputs[0].op.axis[0])
        return s

    double = te.jit(lambda y: y * 2, schedule=unrolled)
    assert "unroll" in str(double.lower(w[:3]))
    assert [double(w[:n]).tolist() for n in (3, 4)] == [(w[:n] * 2).tolist() for n in (3, 4)]


def test_it_is_explained_timed_exported_and_pickled(tmp_path):
    assert "weight" in str(rms_norm.lower(x, w)) and "float" in str(rms_norm.explain(x, w)).lower()
    assert rms_norm.benchmark(x, w).median > 0
    rms_norm.build(te.placeholder((te.var("n"), 16)), w).export_library(tmp_path / "norm.so")
    close(te.load_module(tmp_path / "norm.so")(x[:3], w), expected_norm(x[:3], w))
    assert pickle.loads(pickle.dumps(rms_norm)) is rms_norm


@pytest.mark.long
def test_a_tuned_schedule_is_kept_in_the_log(tmp_path):
    def product(a, b):
        return a @ b.T

    first, second = (te.jit(product, log=tmp_path / "log.jsonl") for _ in range(2))
    best = first.tune(x, x, trials=3, progress=False)
    assert second.schedule(x, x).as_python() == best.as_python()
    for function in first, second:
        np.testing.assert_allclose(function(x, x), x @ x.T, atol=1e-5)
