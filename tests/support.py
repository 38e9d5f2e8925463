"""Helpers that tests share."""

import ctypes
import mmap

import numpy as np


def guarded(array, at_start=False):
    """A copy of `array` that ends (or starts) at a protected page, so an overrun crashes."""
    array = np.asarray(array)
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    raw = np.frombuffer(memory, np.uint8)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for page in (0, pages + 1):
        assert protect(raw.ctypes.data + page * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE if at_start else (pages + 1) * mmap.PAGESIZE - array.nbytes
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def cubin(kernel, arch=None):
    return kernel.program.device.compiled(arch or kernel.device_code.arch).data


def host_statements(kernel):
    """The host program of a CUDA kernel that was built in this process."""
    return kernel.program.host_function.body


def description(kernel):
    """All that a CUDA kernel is made of, but for its constants and its machine code."""
    code, host = kernel.program.device, kernel.program.host
    return code.source, code.functions, code.step_ends, host.text, host.listing, repr(kernel)
