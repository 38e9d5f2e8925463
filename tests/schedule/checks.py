"""Small computations, and checks that the schedule tests share."""

import ast
import re

import numpy as np

import te
from tests.support import guarded

JUNK = 1234567


def integers(*shape, dtype="int32", seed=0):
    """Signed values small enough for float32 sums of their products to be exact."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def text(s, args=None):
    """The lowered text, which must always be Python."""
    printed = str(te.lower(s, args))
    ast.parse(printed)
    return printed


def loops(s):
    """The header of each loop, such as `i_outer in range(3)`, in the order printed."""
    return re.findall(r"^ *for (.*?):(?:  #.*)?$", text(s), re.MULTILINE)


def names(axes):
    return [axis.name for axis in axes]


def allocation(s, name):
    """The printed shape of a scratch buffer."""
    return re.search(rf"\b{name} = allocate\(\w+\[(.*?)\]", text(s))[1]


def verify(kernel, inputs, *expected):
    """Calls a kernel with a protected page after each array, and then before each."""
    for at_start in (False, True):
        given = [guarded(x, at_start) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [guarded(np.full_like(x, JUNK), at_start) for x in map(np.asarray, expected)]
        kernel(*given, *outputs)
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output, wanted)
        for after, before in zip(given, inputs, strict=True):
            np.testing.assert_array_equal(after, before)


def check(s, inputs, *expected, args=None, targets=("interpret", "llvm")):
    text(s, args)
    for target in targets:
        verify(te.build(s, args, target), inputs, *expected)


def chain(*shape, dtype="int32"):
    """A schedule of B = A + 1 and C = B * 2, and the three tensors."""
    A = te.placeholder(shape, dtype, name="A")
    if len(shape) == 1:
        B = te.compute(shape, lambda i: A[i] + 1, name="B")
        C = te.compute(shape, lambda i: B[i] * 2, name="C")
    else:
        B = te.compute(shape, lambda i, j: A[i, j] + 1, name="B")
        C = te.compute(shape, lambda i, j: B[i, j] * 2, name="C")
    return te.create_schedule(C.op), A, B, C


def check_chain(s, *shape):
    a = integers(*shape)
    check(s, [a], (a + 1) * 2)


def row_sum(rows, columns, reducer=te.sum, dtype="int32"):
    """A schedule of B[i] = reducer(A[i, k]), the two tensors and k."""
    A = te.placeholder((rows, columns), dtype, name="A")
    k = te.reduce_axis((0, columns), name="k")
    B = te.compute((rows,), lambda i: reducer(A[i, k], axis=k), name="B")
    return te.create_schedule(B.op), A, B, k


def check_row_sum(s, rows, columns):
    a = integers(rows, columns)
    check(s, [a], a.sum(1, dtype="int32"))
