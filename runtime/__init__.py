"""Running built kernels: arrays, devices, threads, callbacks and timing."""

from te.forks import fork_safe_lock
from te.runtime import nd
from te.runtime.callbacks import get_global_func, register_func
from te.runtime.composition import Composition
from te.runtime.devices import Device, cpu, cuda, device
from te.runtime.kernel import Kernel
from te.runtime.pool.threads import num_threads, set_num_threads

__all__ = [
    "Composition",
    "Device",
    "Kernel",
    "cpu",
    "cuda",
    "device",
    "fork_safe_lock",
    "get_global_func",
    "nd",
    "num_threads",
    "register_func",
    "set_num_threads",
]
