"""Operators that resample images."""

from topi.image._grids import affine_grid, grid_sample
from topi.image._resizing import resize1d, resize2d, resize3d

__all__ = ["affine_grid", "grid_sample", "resize1d", "resize2d", "resize3d"]
