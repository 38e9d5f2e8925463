"""Notices when a weight that a kernel has packed is changed.

A tensor's version misses writes through `.data` and NumPy, and reading all weights at each call
costs as much as packing them. So a weight's storage is marked copy-on-write, with no other owner:
PyTorch then clears the mark, and copies nothing, whenever it hands out a pointer for writing.
Where the mark is gone, or a pointer may be out already, the bytes are compared.
"""

import weakref
from typing import Any

import numpy as np
import torch

import te
from te.frontend.torch.dynamo.tensors import array_of
from te.graph import storage
from te.graph.ir import Array

_MOST_COMPARISONS = 16
_is_marked = torch._C._is_cow_tensor
# A new object for each marking, since another part may have marked a storage again after a write.
_marks: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
_lock = te.runtime.fork_safe_lock()  # PyTorch has none for setting and clearing a mark


def mark(tensor: Any) -> object | None:
    """What stands for its present contents, or None if a write could go unnoticed."""
    with _lock:
        return _mark(tensor)


def _mark(tensor: Any) -> object | None:
    memory = tensor.untyped_storage()
    if _is_marked(tensor) and memory in _marks:
        return _marks[memory]
    _marks.pop(memory, None)
    # The owners are the tensor and `memory`. Any other may be an array of another library.
    is_shared = torch._C._storage_Use_Count(memory._cdata) > 2 or not memory.resizable()
    if is_shared or memory.is_shared() or (tensor._use_count() > 1 and not tensor.requires_grad):
        return None
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # memory that PyTorch has not allocated
        return None
    return _marks.setdefault(memory, object())


class Weight:
    """The values that a tensor had."""

    def __init__(self, tensor: Any, array: Array) -> None:
        self.array = array
        self._mark, self._offset = mark(tensor), tensor.storage_offset()
        self._comparisons = 0  # in a row

    @property
    def is_costly(self) -> bool:
        """Comparing a matrix at each call takes longer than packing it there would."""
        return self._comparisons > _MOST_COMPARISONS and self.array.ndim == 2

    def holds(self, tensor: Any) -> bool:
        """Whether a kernel that has packed it should still serve for this tensor."""
        if (
            _is_marked(tensor)
            and _marks.get(tensor.untyped_storage(), self) is self._mark
            and tensor.storage_offset() == self._offset
        ):
            self._comparisons = 0
            return True
        self._comparisons += 1
        if self.is_costly or not _has_bits(tensor, self.array):
            return False
        self._mark, self._offset = mark(tensor), tensor.storage_offset()
        return True


def _has_bits(tensor: Any, array: Array) -> bool:
    with _lock:  # this may clear the mark
        now = np.from_dlpack(tensor.detach().view(getattr(torch, f"int{8 * array.itemsize}")))
    return np.array_equal(now, array.view(now.dtype))


def copies(tensors: list[Any]) -> list[Array]:
    """The large ones are in a file, and take memory only while they are read."""
    large = [x for x in tensors if x.nbytes >= storage.SMALLEST_BYTES]
    stored = dict(zip(map(id, large), storage.stored(map(array_of, large)), strict=True))
    return [stored[id(x)] if id(x) in stored else array_of(x) for x in tensors]
