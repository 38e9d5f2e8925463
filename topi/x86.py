"""The classic names of the default schedules for CPUs, and of their paired operators."""

from typing import Any

import te
from topi import nn
from topi._schedules import for_cpu
from topi.nn import conv1d_transpose_ncw, conv2d_transpose_nchw, conv3d_transpose_ncdhw
from topi.vision import roi_align_nchw

__all__ = [
    "batch_matmul", "conv1d_transpose_ncw", "conv2d_nchw", "conv2d_transpose_nchw",
    "conv3d_transpose_ncdhw", "dense_dynamic", "dense_nopack", "dense_pack", "roi_align_nchw",
    "schedule_adaptive_pool", "schedule_batch_matmul", "schedule_broadcast", "schedule_conv1d_ncw",
    "schedule_conv1d_nwc", "schedule_conv1d_transpose_ncw", "schedule_conv2d_nchw",
    "schedule_conv2d_transpose_nchw", "schedule_conv3d_transpose_ncdhw", "schedule_dense",
    "schedule_dense_dynamic", "schedule_dense_nopack", "schedule_dense_pack",
    "schedule_depthwise_conv2d_nchw", "schedule_elemwise", "schedule_extern",
    "schedule_group_conv1d_ncw", "schedule_group_conv1d_nwc", "schedule_injective", "schedule_pool",
    "schedule_reduce", "schedule_softmax", "schedule_sparse_dense",
]  # fmt: skip

schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = for_cpu
schedule_softmax = schedule_conv2d_nchw = schedule_depthwise_conv2d_nchw = schedule_dense = for_cpu
schedule_batch_matmul = schedule_pool = schedule_adaptive_pool = schedule_extern = for_cpu
schedule_dense_pack = schedule_dense_nopack = for_cpu
schedule_conv1d_ncw = schedule_conv1d_nwc = schedule_conv1d_transpose_ncw = for_cpu
schedule_conv2d_transpose_nchw = schedule_conv3d_transpose_ncdhw = schedule_dense_dynamic = for_cpu
schedule_group_conv1d_ncw = schedule_group_conv1d_nwc = schedule_sparse_dense = for_cpu

# Packing is a choice of the schedule, so one definition serves both.
dense_pack = dense_nopack = nn.dense
batch_matmul = nn.batch_matmul


def conv2d_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """`topi.nn.conv2d_nchw`."""
    return nn.conv2d_nchw(data, kernel, strides, padding, dilation, out_dtype)


def dense_dynamic(
    A: te.Tensor, B: te.Tensor, bias: te.Tensor | None = None, dtype: Any = None
) -> te.Tensor:
    """`topi.nn.dense`, which takes symbolic sizes as it is."""
    return nn.dense(A, B, bias, dtype)
