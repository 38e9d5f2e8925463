import numpy as np
import pytest
import torch

import te
import topi
from tests.topi.running import normal, run, signed


def test_take(batch):
    a, indices = normal(3, 5, 2), signed(3, 4, dtype="int32")
    A, Indices = batch.input(a, (3, te.var("n"), 2)), batch.input(indices)
    for axis, mode in [(None, "clip"), (1, "clip"), (-2, "wrap"), (0, "wrap")]:
        batch.expect(topi.take(A, Indices, axis, mode=mode), a.take(indices, axis, mode=mode))
    batch.expect(topi.take(A, batch.input(np.int8(4)), 1, mode="fast"), a[:, 4])
    rows = [x.take(chosen, 0, mode="clip") for x, chosen in zip(a, indices, strict=True)]
    batch.expect(topi.take(A, Indices, 1, 1, "clip"), np.stack(rows))
    Huge = batch.input(np.uint64([2**64 - 1]))
    batch.expect(topi.take(A, Huge, 1, mode="clip"), a[:, 4:])
    batch.expect(topi.take(A, Huge, 1, mode="wrap"), a[:, :1])
    batch.expect(topi.take(A, batch.input(np.int32([])), 1), a[:, :0])
    batch.check()


def test_gather(batch):
    a, indices = normal(4, 5, 6), signed(4, 3, 5, dtype="int64") % 8 - 4
    A, Indices = batch.input(a), batch.input(indices)
    for axis in (0, 1, -1):
        expected = torch.gather(torch.tensor(a), axis, torch.tensor(indices % a.shape[axis]))
        batch.expect(topi.gather(A, axis, Indices), expected)
    batch.check()


def test_take_counts_a_negative_index_from_the_back(batch):
    a, indices = signed(3, 5), np.int8([-1, -5, 4, 0])
    A = batch.input(a, (3, te.var("n")))
    for axis in None, 1:
        batch.expect(topi.take(A, batch.input(indices), axis), a.take(indices, axis))
    batch.check()


@pytest.mark.parametrize(
    "operator",
    [
        topi.take,
        lambda a, indices: topi.take(a, indices, mode="fast"),
        lambda a, indices: topi.gather(a, 0, indices),
        lambda a, indices: topi.scatter(a, indices, topi.cast(indices, "float32")),
    ],
)
def test_an_unclipped_index_out_of_range_is_an_error(target, operator):
    out = operator(te.placeholder((5,)), te.placeholder((2,), "int64"))
    kernel = te.auto_build(out, target=target)
    for index in 5, -6, 2**32, 2**63 - 1, -(2**63):
        with pytest.raises(te.BoundsError):
            kernel(normal(5), np.int64([0, index]))


COMBINE = {
    "update": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "max": max,
    "min": min,
}


def scattered(data, indices, updates, axis, reduction):
    out = data.copy()
    for origin, index in np.ndenumerate(indices):
        place = (*origin[:axis], index, *origin[axis + 1 :])
        out[place] = COMBINE[reduction](out[place], updates[origin])
    return out


def test_scatter_with_repeated_and_negative_indices(batch):
    arrays = signed(4, 6, 7), signed(3, 6, 5, dtype="int8") % 8 - 4, signed(3, 6, 5, seed=1)
    tensors = list(map(batch.input, arrays))
    for axis, reduction in zip([1, 0, 2, 1, 2], COMBINE, strict=True):
        batch.expect(topi.scatter(*tensors, axis, reduction), scattered(*arrays, axis, reduction))
    batch.check()


def test_scatter_at_the_edges(batch):
    n, m = te.var("n"), te.var("m")
    Data = batch.input(np.float16([2048, 5]), (n,))
    Ones = batch.input(np.ones(4, "float16"), (m,))
    for indices in (np.int64([0, 1, -1, -2]), np.uint64([0, 1, 1, 0])):
        out = topi.scatter(Data, batch.input(indices, (m,)), Ones, reduction="add")
        batch.expect(out, np.float16([2050, 7]))
    nothing = batch.input(np.int32([])), batch.input(np.float16([]))
    batch.expect(topi.scatter(Data, *nothing), np.float16([2048, 5]))
    Big, Zeros = batch.input(np.float32([2**24])), batch.input(np.zeros(200, "int8"))
    counted = topi.scatter(Big, Zeros, topi.full((200,), "float32", 1), reduction="add")
    batch.expect(counted, np.float32([2**24 + 200]))
    batch.check()


def test_scatter_refuses_more_symbolic_rows_than_the_data_has(target):
    Data, Indices = te.placeholder((te.var("n"), 2)), te.placeholder((te.var("m"), 2), "int32")
    Updates = te.placeholder(Indices.shape)
    values = {Data: normal(2, 2), Indices: np.zeros((3, 2), "int32"), Updates: normal(3, 2)}
    with pytest.raises(te.ArgumentError, match="must agree"):
        run(topi.scatter(Data, Indices, Updates, 1), target, values)
