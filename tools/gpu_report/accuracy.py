"""How near a result must be to one that was computed in float64."""

from typing import Any

import numpy as np

# As shares of the largest element. Integers must be exact.
_TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 2e-2}


def require_close(found: Any, expected: Any, dtype: str | None = None, allowed: float = 0) -> str:
    """Takes arrays of NumPy, or tensors of PyTorch with the name of their dtype.

    `allowed` can raise the tolerance.
    """
    assert found.shape == expected.shape, f"the shape is {found.shape}, expected {expected.shape}"
    if dtype is None:
        found, dtype = np.asarray(found, "float64"), found.dtype.name
    error = float(abs(found - expected).max() / abs(expected).max())
    most = max(_TOLERANCES[dtype], allowed) if "float" in dtype else 0
    assert error <= most, f"the error is {error:.2g} of the largest element, and may be {most:g}"
    return f"error {error:.1g}"
