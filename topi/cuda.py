"""The classic names of the default schedules for CUDA, and of their paired operators."""

from typing import Any

import te
from topi import nn
from topi._operators.cumulative import cumsum
from topi._schedules import for_gpu
from topi.nn import (
    conv1d_ncw,
    conv1d_nwc,
    conv1d_transpose_ncw,
    conv2d_transpose_nchw,
    conv3d_transpose_ncdhw,
    deformable_conv2d_nchw,
    group_conv1d_ncw,
    group_conv1d_nwc,
    sparse_dense,
)
from topi.transform import argwhere, cumprod, scatter_nd, searchsorted, unique
from topi.vision import all_class_non_max_suppression, get_valid_counts, non_max_suppression

__all__ = [
    "all_class_non_max_suppression", "argwhere", "conv1d_ncw", "conv1d_nwc", "conv1d_transpose_ncw",
    "conv2d_nchw", "conv2d_transpose_nchw", "conv3d_transpose_ncdhw", "cumprod", "cumsum",
    "deformable_conv2d_nchw", "get_valid_counts", "group_conv1d_ncw", "group_conv1d_nwc",
    "non_max_suppression", "scatter_nd", "schedule_adaptive_pool", "schedule_argwhere",
    "schedule_batch_matmul", "schedule_broadcast", "schedule_conv1d_ncw", "schedule_conv1d_nwc",
    "schedule_conv1d_transpose_ncw", "schedule_conv2d_nchw", "schedule_conv2d_transpose_nchw",
    "schedule_conv3d_transpose_ncdhw", "schedule_deformable_conv2d_nchw", "schedule_dense",
    "schedule_depthwise_conv2d_nchw", "schedule_elemwise", "schedule_extern",
    "schedule_get_valid_counts", "schedule_group_conv1d_ncw", "schedule_group_conv1d_nwc",
    "schedule_injective", "schedule_lrn", "schedule_nms", "schedule_pool", "schedule_pool_grad",
    "schedule_reduce", "schedule_roi_align", "schedule_roi_pool", "schedule_scan",
    "schedule_softmax", "schedule_sparse_dense", "searchsorted", "sparse_dense", "unique",
]  # fmt: skip

schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = for_gpu
schedule_softmax = schedule_conv2d_nchw = schedule_depthwise_conv2d_nchw = schedule_dense = for_gpu
schedule_batch_matmul = schedule_pool = schedule_adaptive_pool = schedule_extern = for_gpu
schedule_argwhere = schedule_conv1d_ncw = schedule_conv1d_nwc = for_gpu
schedule_conv1d_transpose_ncw = schedule_conv2d_transpose_nchw = for_gpu
schedule_conv3d_transpose_ncdhw = schedule_deformable_conv2d_nchw = for_gpu
schedule_get_valid_counts = schedule_group_conv1d_ncw = schedule_group_conv1d_nwc = for_gpu
schedule_lrn = schedule_nms = schedule_pool_grad = schedule_roi_align = schedule_roi_pool = for_gpu
schedule_sparse_dense = schedule_scan = for_gpu


def conv2d_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = "float32",
) -> te.Tensor:
    """`topi.nn.conv2d_nchw`, with a float32 result by default."""
    return nn.conv2d_nchw(data, kernel, strides, padding, dilation, out_dtype)
