"""Pooling over regions of an image that a tensor holds."""

from typing import Any

import te
import topi
from te.graph.ir import Kind, operator

roi_pool = operator(Kind.OPAQUE)(topi.vision.roi_pool_nchw)


@operator(Kind.OPAQUE)
def roi_align(x: te.Tensor, regions: te.Tensor, images: te.Tensor, **options: Any) -> te.Tensor:
    return topi.vision.roi_align_nchw(x, regions, batch_indices=images, **options)
