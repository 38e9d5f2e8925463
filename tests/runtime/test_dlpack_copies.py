"""A DLPack producer may export a copy. That will do for an input, and never for an output."""

import numpy as np
import pytest

import te
from te.runtime.arrays import dlpack


class CopiesUnlessForbidden:
    def __init__(self):
        self.values = np.ones(4, "float32")

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        return self.values.__dlpack__(max_version=max_version, copy=copy is not False)


class Refuses(CopiesUnlessForbidden):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("it is compressed")
        return super().__dlpack__(**options)


class IgnoresTheRequest(CopiesUnlessForbidden):
    def __dlpack__(self, *, copy=None, **options):
        return super().__dlpack__(**options)


class LacksTheKeyword(CopiesUnlessForbidden):
    def __dlpack__(self, *, stream=None, max_version=None):
        return super().__dlpack__(max_version=max_version)


COPYING = [Refuses, IgnoresTheRequest, LacksTheKeyword]
COMPLAINT = "cannot share its memory|is a copy"


@pytest.mark.parametrize("target", ["llvm", "cuda -emulate"])
def test_an_output_is_never_a_copy(target):
    kernel = te.auto_build(te.placeholder((4,)) + 1, target=target)
    for kind in COPYING:
        kernel(kind(), out := CopiesUnlessForbidden())
        assert out.values.tolist() == [2] * 4
        with pytest.raises(te.ArgumentError, match=COMPLAINT):
            kernel(out.values, kind())


def test_from_dlpack_shares_or_raises():
    te.nd.from_dlpack(source := CopiesUnlessForbidden())[:] = 5
    assert source.values.tolist() == [5] * 4
    for kind in COPYING:
        assert te.nd.array(kind()).numpy().tolist() == [1] * 4
        for given in kind(), kind().__dlpack__(max_version=(1, 0)):
            with pytest.raises(te.ArgumentError, match=COMPLAINT):
                te.nd.from_dlpack(given)


@pytest.mark.parametrize("kind", COPYING)
def test_a_copy_on_a_gpu_is_no_output_either(kind):
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            capsule = kind().__dlpack__(**options)
            dlpack._tensor_in(capsule).device_type = 2
            return capsule

    assert dlpack.consume_on_cuda(OnGpu(), 1, shared=False).shape == (4,)
    kernel = te.auto_build(te.placeholder((4,)) + 1, target="cuda -emulate")
    for use in te.nd.from_dlpack, lambda out: kernel(np.ones(4, "float32"), out):
        with pytest.raises(te.ArgumentError, match=COMPLAINT):
            use(OnGpu())
