import numpy as np
import pytest

import te
import topi

n = te.var("n")
A, B, V = te.placeholder((2, 3)), te.placeholder((4, 5)), te.placeholder((3,))
I, Long = te.placeholder((2, 3), "int32"), te.placeholder((300,))

REFUSALS = [
    ("add", (A, B), r"lhs of shape \(2, 3\) and rhs of shape \(4, 5\) cannot"),
    ("add", (A, np.ones(3)), "rhs must be a tensor.*te.constant"),
    ("add", ("one", A), "lhs must be a scalar"),
    ("left_shift", (A, 1), "needs integers"),
    ("power", (I, I), "needs a float"),
    ("broadcast_to", (A, (3,)), "more axes"),
    ("broadcast_to", (A, (4, 3)), r"data must have shape \(4, 3\)"),
    ("exp", (I,), "needs a float"),
    ("exp", (1.0,), "x must be a tensor"),
    ("cast", (A, "complex64"), "dtype: .* not a supported dtype"),
    ("clip", (A, V, 1), "a_min must be a scalar"),
    ("elemwise_sum", ([],), "at least one tensor"),
    ("elemwise_sum", ([A, V],), r"xs\[1\] must have rank 2"),
    ("full", ((2, -1), "int8", 0), "shape must be at least 0"),
    ("full", ((2.5,), "int8", 0), "shape must be an integer"),
    ("arange", (0, 5, 0), "step must not be 0"),
    ("arange", (0, n, 0.5), "stop must be a finite number"),
    ("arange", (np.inf,), "stop must be a finite number"),
    ("sum", (A, 2), "axis is 2, which is out of range for rank 2"),
    ("max", (A, (1, -1)), "names an axis twice"),
    ("argmax", (te.placeholder((2, 0)), 1), "is empty along axis"),
    ("cumsum", (A, 0.5), "axis must be a fixed integer"),
    ("matmul", (A, B), r"b must have shape \(3, 5\)"),
    ("matmul", (A, V), "b must have rank 2"),
    ("tensordot", (A, V, 2), "axes is 2"),
    ("tensordot", (A, A, ((0, 1), (0,))), "as many of a as of b"),
    ("einsum", ("ij,jk", A), "needs 2 operands, got 1"),
    ("einsum", ("i", A), "does not fit operand 0"),
    ("einsum", ("ijk...", A), "does not fit operand 0"),
    ("einsum", ("i1", A), "must be letters"),
    ("einsum", ("ij->k", A), "'k' must be in an operand"),
    ("einsum", ("ij->ii", A), "only once in the output"),
    ("einsum", ("i...->i", A), "needs '...' too"),
    ("einsum", ("ij,jk", A, B), r"'j' has the sizes \[3, 4\]"),
    ("einsum", ("ii", te.placeholder((1, 3))), "operand 0 must have shape"),
    ("reshape", (A, (4, -1)), "does not fill"),
    ("reshape", (A, (-1, -1)), "several sizes"),
    ("reshape", (te.placeholder((0,)), (0, -1)), "several sizes"),
    ("transpose", (A, (0,)), "all 2 axes"),
    ("squeeze", (A, 0), "does not have size 1"),
    ("expand_dims", (A, 3), "out of range"),
    ("repeat", (A, -1, 0), "repeats must be at least 0"),
    ("concatenate", ([A, B],), r"a_tuple\[1\] must have shape \(4, 3\)"),
    ("stack", (A, 0), "must be a list"),
    ("split", (A, 2, 1), "size 3 has no 2 equal parts"),
    ("strided_slice", (A, [0], [1], [0]), "strides must not hold 0"),
    ("strided_slice", (V, [0, 0], [1, 1]), "begin has 2 entries, for 1 axes"),
    ("take", (A, A), "indices must hold integers"),
    ("take", (A, I, 0, 1), "batch_dims is 1"),
    ("take", (A, I, 0, 0, "skip"), "mode must be one of 'raise'"),
    ("gather", (te.placeholder((1, 3)), 1, I), r"indices must have shape \(1, 3\)"),
    ("scatter", (A, I, B), "updates must have shape"),
    ("scatter", (A, I, I), "updates is int32, but data is float32"),
    ("scatter", (A, I, A, 0, "mean"), "reduction must be one of"),
    ("sort", (te.placeholder(()),), "out of range for rank 0"),
    ("argsort", (Long, None, 0, 1, "int8"), "int8 cannot hold indices as far as 299"),
    ("argsort", (A, I), "valid_count must have rank 1"),
    ("topk", (A, 1, 0, "all"), "ret_type must be one of"),
]


@pytest.mark.parametrize(("name", "arguments", "message"), REFUSALS)
def test_a_wrong_argument_is_named(name, arguments, message):
    with pytest.raises(te.DefinitionError, match=f"^topi.{name}: .*{message}"):
        getattr(topi, name)(*arguments)
