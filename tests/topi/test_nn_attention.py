import numpy as np
import pytest
import torch
import torch.nn.functional as F

import te
from tests.topi.running import normal
from topi import nn


def expect(batch, arrays, shapes=(None,) * 4, tolerance=1e-5, **options):
    """Compares with PyTorch in float64, for a query, a key, a value and perhaps a mask."""
    tensors = [batch.input(array, shape) for array, shape in zip(arrays, shapes, strict=False)]
    wide = [torch.tensor(x if x.dtype == bool else x.astype("float64")) for x in arrays]
    expected = F.scaled_dot_product_attention(*wide, enable_gqa=wide[0].ndim > 3, **options)
    result = nn.scaled_dot_product_attention(*tensors, **options)
    assert result.dtype == arrays[0].dtype.name
    batch.expect(result, expected, tolerance)
    return expected.numpy()


def operands(query=(2, 3), key=(2, 3), value=(2, 3), dtype="float32"):
    shapes = (*query, 5, 4), (*key, 7, 4), (*value, 7, 3)
    return [normal(*shape, dtype=dtype) for shape in shapes]


def test_scale_and_causality(batch):
    expect(batch, operands())
    expect(batch, operands((), (), ()), is_causal=True, scale=100.0, tolerance=1e-4)
    batch.check()


def test_masks_and_rows_that_see_nothing(batch):
    visible = normal(2, 1, 5, 7) > 0
    visible[1, 0, 2] = False
    assert not expect(batch, [*operands(), visible])[1, :, 2].any()
    added = normal(5, 7)
    added[0, :3] = added[3] = -np.inf
    assert not expect(batch, [*operands(), added])[:, :, 3].any()
    batch.check()


def test_a_mask_and_causality_both_apply(batch):
    arrays, visible = operands((), (), ()), np.arange(7) % 3 > 0
    result = nn.scaled_dot_product_attention(*map(batch.input, [*arrays, visible]), is_causal=True)
    both = visible & np.tri(5, 7, dtype=bool)
    batch.expect(result, F.scaled_dot_product_attention(*map(torch.tensor, [*arrays, both])), 1e-5)
    batch.check()


def test_grouped_and_broadcast_heads(batch):
    expect(batch, operands((2, 6), (1, 2), (2, 3)))
    expect(batch, operands((2, 4), (2, 1), (2, 1)))
    batch.check()


def test_half_precision_scores_do_not_overflow(batch):
    query, key, value = operands(dtype="float16")
    expect(batch, [query * 300, key * 300, value], tolerance=2e-3)
    expect(batch, operands(dtype="bfloat16"), tolerance=2e-2)
    batch.check()


@pytest.mark.long
def test_symbolic_sizes(batch):
    n, queries, keys, depth = map(te.var, "nlse")
    shapes = (n, 4, queries, depth), (n, 2, keys, depth), (n, 2, keys, 3), (n, 1, 1, keys)
    expect(batch, [*operands((2, 4), (2, 2), (2, 2)), normal(2, 1, 1, 7)], shapes)
    batch.check()
