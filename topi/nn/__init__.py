"""The operators of neural networks."""

from topi.nn import utils
from topi.nn.activations import gelu, leaky_relu, prelu, relu, silu
from topi.nn.attention import scaled_dot_product_attention
from topi.nn.blocks import batch_to_space_nd, depth_to_space, space_to_batch_nd, space_to_depth
from topi.nn.convolution.deformable import (
    deformable_conv2d_nchw,
    deformable_conv2d_nhwc,
    deformable_im2col,
)
from topi.nn.convolution.direct import (
    conv1d,
    conv1d_ncw,
    conv1d_nwc,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv3d,
    conv3d_ncdhw,
    conv3d_ndhwc,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv1d_ncw,
    group_conv1d_nwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)
from topi.nn.convolution.integer_winograd import quantized_conv2d_winograd
from topi.nn.convolution.transposed import (
    conv1d_transpose_ncw,
    conv2d_transpose_nchw,
    conv3d_transpose_ncdhw,
    conv_transpose,
    group_conv1d_transpose_ncw,
    group_conv2d_transpose_nchw,
    group_conv3d_transpose_ncdhw,
)
from topi.nn.convolution.winograd import conv2d_winograd_nchw
from topi.nn.normalization import batch_norm, group_norm, instance_norm, layer_norm, lrn, rms_norm
from topi.nn.padding import dilate, flatten, pad
from topi.nn.pooling import (
    adaptive_pool,
    adaptive_pool1d,
    adaptive_pool3d,
    global_pool,
    pool,
    pool1d,
    pool2d,
    pool3d,
    pool_grad,
)
from topi.nn.probabilities import log_softmax, softmax
from topi.nn.products import batch_matmul, dense, matmul
from topi.nn.quantization import dequantize, quantize, quantize_blocks, requantize
from topi.nn.quantized import block_dense, quantized_conv, quantized_matmul
from topi.nn.resampling import resize, upsampling
from topi.nn.sparse import sparse_dense

__all__ = [
    "adaptive_pool", "adaptive_pool1d", "adaptive_pool3d", "batch_matmul", "batch_norm",
    "batch_to_space_nd", "block_dense", "conv1d", "conv1d_ncw", "conv1d_nwc",
    "conv1d_transpose_ncw", "conv2d", "conv2d_hwcn", "conv2d_nchw", "conv2d_nhwc",
    "conv2d_transpose_nchw", "conv2d_winograd_nchw", "conv3d", "conv3d_ncdhw", "conv3d_ndhwc",
    "conv3d_transpose_ncdhw", "conv_transpose", "deformable_conv2d_nchw", "deformable_conv2d_nhwc",
    "deformable_im2col", "dense", "depth_to_space", "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc", "dequantize", "dilate", "flatten", "gelu", "global_pool",
    "group_conv1d_ncw", "group_conv1d_nwc", "group_conv1d_transpose_ncw", "group_conv2d_nchw",
    "group_conv2d_nhwc", "group_conv2d_transpose_nchw", "group_conv3d_transpose_ncdhw",
    "group_norm", "instance_norm", "layer_norm", "leaky_relu", "log_softmax", "lrn", "matmul",
    "pad", "pool", "pool1d", "pool2d", "pool3d", "pool_grad", "prelu", "quantize",
    "quantize_blocks", "quantized_conv", "quantized_conv2d_winograd", "quantized_matmul", "relu",
    "requantize", "resize", "rms_norm", "scaled_dot_product_attention", "silu", "softmax",
    "space_to_batch_nd", "space_to_depth", "sparse_dense", "upsampling", "utils",
]  # fmt: skip
