"""The classic names of the default schedules for any CPU."""

from topi._schedules import generic

__all__ = [
    "schedule_adaptive_pool", "schedule_argwhere", "schedule_batch_matmul", "schedule_broadcast",
    "schedule_conv1d_ncw", "schedule_conv1d_nwc", "schedule_conv1d_transpose_ncw",
    "schedule_conv2d_nchw", "schedule_conv2d_transpose_nchw", "schedule_conv3d_transpose_ncdhw",
    "schedule_deformable_conv2d_nchw", "schedule_deformable_conv2d_nhwc", "schedule_dense",
    "schedule_depthwise_conv2d_nchw", "schedule_elemwise", "schedule_extern",
    "schedule_get_valid_counts", "schedule_group_conv1d_ncw", "schedule_group_conv1d_nwc",
    "schedule_injective", "schedule_lrn", "schedule_nms", "schedule_pool", "schedule_pool_grad",
    "schedule_reduce", "schedule_roi_align", "schedule_roi_pool", "schedule_softmax",
    "schedule_sparse_dense", "schedule_unique",
]  # fmt: skip

schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = generic
schedule_softmax = schedule_conv2d_nchw = schedule_depthwise_conv2d_nchw = schedule_dense = generic
schedule_batch_matmul = schedule_pool = schedule_adaptive_pool = schedule_extern = generic
schedule_argwhere = schedule_conv1d_ncw = schedule_conv1d_nwc = generic
schedule_conv1d_transpose_ncw = schedule_conv2d_transpose_nchw = generic
schedule_conv3d_transpose_ncdhw = schedule_deformable_conv2d_nchw = generic
schedule_deformable_conv2d_nhwc = schedule_get_valid_counts = schedule_group_conv1d_ncw = generic
schedule_group_conv1d_nwc = schedule_lrn = schedule_nms = schedule_pool_grad = generic
schedule_roi_align = schedule_roi_pool = schedule_sparse_dense = schedule_unique = generic
