"""The interpreter reports what native code would get away with."""

import numpy as np
import pytest

import te

X = np.arange(8, dtype="int32")


def external(write):
    """A kernel with one extern stage, named Out, which `write(builder, a, out)` defines."""
    A = te.placeholder((8,), "int32", "A")

    def body(ins, outs):
        builder = te.tir.ir_builder.create()
        write(builder, ins[0], builder.buffer_ptr(outs[0]))
        return builder.get()

    return te.build(te.create_schedule(te.extern((8,), [A], body, "Out").op), target="interpret")


@pytest.mark.parametrize(
    "read, write, message",
    [
        (1, 0, r"Out reads A\[8\], but axis 0 of A has size 8"),
        (-1, 0, r"Out reads A\[-1\]"),
        (0, 2, r"Out writes Out\[8\], but axis 0 of Out has size 8"),
    ],
)
def test_an_access_out_of_range(read, write, message):
    def shifted(builder, a, out):
        with builder.for_range(0, 8) as i:
            out[i + write] = a[i + read]

    with pytest.raises(te.BoundsError, match=message):
        external(shifted)(X)


def test_a_read_of_an_output_before_it_is_written():
    def accumulate(builder, a, out):
        with builder.for_range(0, 8) as i:
            out[i] = out[i] + a[i]

    with pytest.raises(te.Error, match=r"Out reads Out\[0\], which has not been written"):
        external(accumulate)(X, np.zeros(8, "int32"))


def test_scratch_does_not_survive_its_iteration():
    def stale(builder, a, out):
        with builder.for_range(0, 8) as i:
            scratch = builder.allocate("int32", (2,), "scratch")
            with builder.if_scope(i < 3):
                scratch[1] = a[i]
            out[i] = scratch[1]

    with pytest.raises(te.Error, match=r"Out reads scratch\[1\], which has not been written"):
        external(stale)(X)


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
@pytest.mark.parametrize(
    "target, source, message",
    [
        (lambda i: i // 2, None, r"writes Out\[0\] in iteration 1 of .* i, and iteration 0 writes"),
        (lambda i: i + 1, lambda i: i, r"reads Out\[1\] in iteration 1 .* iteration 0 writes"),
        (lambda i: i, lambda i: i + 1, r"writes Out\[1\] in iteration 1 .* iteration 0 reads"),
    ],
)
def test_a_race(kind, target, source, message):
    def racing(kind):
        def write(builder, a, out):
            with builder.for_range(0, 8) as i:
                out[i] = a[i]
            with builder.for_range(0, 7, kind=kind) as i:
                out[target(i)] = out[source(i)] if source else a[i]

        return external(write)

    expected = X.copy()
    for i in range(7):
        expected[target(i)] = expected[source(i)] if source else X[i]
    np.testing.assert_array_equal(racing("serial")(X), expected)
    with pytest.raises(te.ScheduleError, match=f"Out {message}"):
        racing(kind)(X)


def test_shared_reads_and_private_scratch_are_no_race():
    def write(builder, a, out):
        with builder.for_range(0, 8, kind="parallel") as i:
            scratch = builder.allocate("int32", (1,), "scratch")
            scratch[0] = a[7]
            out[i] = scratch[0] + i

    np.testing.assert_array_equal(external(write)(X), X + 7)


def test_accesses_are_counted_for_each_call():
    n = te.var("n")
    A = te.placeholder((n + 1,), "int32", "A")
    B = te.compute((n,), lambda i: A[i] + A[i + 1], "B")
    kernel = te.build(te.create_schedule(B.op), target="interpret")
    kernel(X)
    np.testing.assert_array_equal(kernel(X[:4]), [1, 3, 5])
    assert (kernel.loads, kernel.stores) == ({"A": 6}, {"B": 3})
