"""The operators of neural networks."""

from topi.nn import utils
from topi.nn.activations import gelu, leaky_relu, prelu, relu, silu
from topi.nn.attention import scaled_dot_product_attention
from topi.nn.convolution import (
    conv1d,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv3d,
    conv3d_ncdhw,
    conv3d_ndhwc,
    depthwise_conv2d_nchw,
    group_conv2d_nchw,
)
from topi.nn.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from topi.nn.padding import dilate, flatten, pad
from topi.nn.pooling import adaptive_pool, global_pool, pool, pool1d, pool2d, pool3d
from topi.nn.probabilities import log_softmax, softmax
from topi.nn.products import batch_matmul, dense, matmul
from topi.nn.resampling import resize, upsampling
from topi.nn.transposed import conv2d_transpose_nchw, conv_transpose
from topi.nn.winograd import conv2d_winograd_nchw

__all__ = [
    "adaptive_pool",
    "batch_matmul",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv2d_hwcn",
    "conv2d_nchw",
    "conv2d_nhwc",
    "conv2d_transpose_nchw",
    "conv2d_winograd_nchw",
    "conv3d",
    "conv3d_ncdhw",
    "conv3d_ndhwc",
    "conv_transpose",
    "dense",
    "depthwise_conv2d_nchw",
    "dilate",
    "flatten",
    "gelu",
    "global_pool",
    "group_conv2d_nchw",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
    "pad",
    "pool",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "relu",
    "resize",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
    "upsampling",
    "utils",
]  # fmt: skip
