"""Device arrays as other libraries offer them."""

import numpy as np

import te
from te.runtime.arrays import dlpack
from te.runtime.arrays.memory import address_of, view_at


class Interface:
    """Has only `__cuda_array_interface__`."""

    def __init__(self, owner, address, like, **entries):
        self.owner = owner
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": like.shape,
            "strides": None if like.flags.c_contiguous else like.strides,
            "typestr": like.dtype.str,
        } | entries


class OnlyDLPack:
    def __init__(self, owner, address, like):
        self.owner, self.address, self.like = owner, address, like
        self.streams = []

    def __dlpack_device__(self):
        return 2, self.owner.device.device_id

    def __dlpack__(self, stream=None):  # from before DLPack 1.0
        self.streams.append(stream)
        like = self.like
        phantom = view_at(
            self.address, like.shape, np.dtype(f"u{like.itemsize}"), like.strides, self
        )
        if like.dtype.name != "bfloat16":
            phantom = phantom.view(like.dtype)
        number = self.owner.device.device_id
        return dlpack.export_on_cuda(phantom, self.address, like.dtype.name, number)


def mirror(view, device, kind=Interface, **entries):
    """Uploads the whole base of a NumPy view, and describes the same view of the copy.

    The result's `owner` is that copy.
    """
    base = view
    while isinstance(base.base, np.ndarray):
        base = base.base
    owner = te.nd.array(base.reshape(-1).view("uint8"), device)
    return kind(owner, owner._view.address + address_of(view) - address_of(base), view, **entries)


def shifted(values, offset):
    """A copy that starts `offset` bytes into its base, with as many bytes of 7 on either side."""
    base = np.full(values.nbytes + 2 * offset, 7, "uint8")
    view = base[offset : offset + values.nbytes].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view
