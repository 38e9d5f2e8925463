"""For tests of operators: NumPy references, and the choice of a schedule by target."""

from topi.testing._boxes import get_valid_counts_python, non_max_suppression_python
from topi.testing._convolutions import (
    conv1d_ncw_python,
    conv1d_transpose_ncw_python,
    conv2d_nchw_python,
    conv2d_transpose_nchw_python,
    conv3d_ncdhw_python,
    conv3d_transpose_ncdhw_python,
    deformable_conv2d_nchw_python,
    deformable_conv2d_nhwc_python,
    group_conv1d_ncw_python,
    group_conv1d_transpose_ncw_python,
)
from topi.testing._images import (
    affine_grid_python,
    grid_sample_python,
    resize1d_python,
    resize2d_python,
    resize3d_python,
    roi_align_nchw_python,
    roi_align_nhwc_python,
    roi_pool_nchw_python,
)
from topi.testing._indexing import (
    batch_to_space_nd_python,
    depth_to_space_python,
    gather_nd_python,
    gather_python,
    matrix_set_diag,
    one_hot,
    searchsorted_ref,
    sequence_mask,
    space_to_batch_nd_python,
    space_to_depth_python,
    strided_set_python,
    strided_slice_python,
)
from topi.testing._references import (
    dense,
    dilate_python,
    layer_norm_python,
    log_softmax_python,
    lrn_python,
    softmax_python,
)
from topi.testing._selectors import (
    compare_numpy_tvm,
    dispatch,
    get_broadcast_schedule,
    get_elemwise_schedule,
    get_injective_schedule,
    get_reduce_schedule,
)
from topi.testing._windows import adaptive_pool, pool_grad_nchw, poolnd_python

__all__ = [
    "adaptive_pool", "affine_grid_python", "batch_to_space_nd_python", "compare_numpy_tvm",
    "conv1d_ncw_python",
    "conv1d_transpose_ncw_python", "conv2d_nchw_python", "conv2d_transpose_nchw_python",
    "conv3d_ncdhw_python", "conv3d_transpose_ncdhw_python", "deformable_conv2d_nchw_python",
    "deformable_conv2d_nhwc_python", "dense", "depth_to_space_python", "dilate_python", "dispatch",
    "gather_nd_python", "gather_python", "get_broadcast_schedule", "get_elemwise_schedule",
    "get_injective_schedule", "get_reduce_schedule", "get_valid_counts_python",
    "grid_sample_python", "group_conv1d_ncw_python", "group_conv1d_transpose_ncw_python",
    "layer_norm_python", "log_softmax_python", "lrn_python", "matrix_set_diag",
    "non_max_suppression_python", "one_hot", "pool_grad_nchw", "poolnd_python", "resize1d_python",
    "resize2d_python", "resize3d_python", "roi_align_nchw_python", "roi_align_nhwc_python",
    "roi_pool_nchw_python", "searchsorted_ref", "sequence_mask", "softmax_python",
    "space_to_batch_nd_python", "space_to_depth_python", "strided_set_python",
    "strided_slice_python",
]  # fmt: skip
