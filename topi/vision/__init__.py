"""The operators of object detectors."""

from topi.vision.nms import all_class_non_max_suppression, get_valid_counts, non_max_suppression
from topi.vision.rcnn import roi_align_nchw, roi_align_nhwc, roi_pool_nchw

__all__ = [
    "all_class_non_max_suppression", "get_valid_counts", "non_max_suppression", "roi_align_nchw",
    "roi_align_nhwc", "roi_pool_nchw",
]  # fmt: skip
