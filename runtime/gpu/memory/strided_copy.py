"""Copies between a dense device array and one of any strides, alignment and byte order."""

import functools
import math

from te.runtime.gpu.code import Code
from te.runtime.gpu.device import Gpu
from te.runtime.gpu.functions import Argument, Function, Launch
from te.runtime.gpu.memory.views import DeviceView, dense_strides
from te.targets.target import Target

_THREADS = 256
_MOST_BLOCKS = 4096
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}
_SOURCE = """\
extern "C" __global__ void te_copy({word}* dense, {word}* strided, {numbers}) {{
  long long step = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {{
    long long rest = i, place = first;
{axes}
    {assignment};
  }}
}}
"""


def gather(gpu: Gpu, dense: int, view: DeviceView, stream: int) -> None:
    _copy(gpu, dense, view, stream, writes_view=False)


def scatter(gpu: Gpu, view: DeviceView, dense: int, stream: int) -> None:
    _copy(gpu, dense, view, stream, writes_view=True)


def _copy(gpu: Gpu, dense: int, view: DeviceView, stream: int, writes_view: bool) -> None:
    if not view.nbytes or (view.strides is None and not view.is_swapped):
        destination, source = (view.address, dense) if writes_view else (dense, view.address)
        gpu.copy(destination, source, view.nbytes, stream)
        return
    strides = view.strides or dense_strides(view.shape, view.itemsize)
    axes = [(size, stride) for size, stride in zip(view.shape, strides, strict=True) if size > 1]
    # An element that cannot be read whole is one more axis, of words. Reversed, it swaps bytes.
    word = math.gcd(view.itemsize, view.address, *(stride for _, stride in axes))
    first = view.address
    if view.is_swapped:
        word, first = 1, first + view.itemsize - 1
    if word < view.itemsize:
        axes.append((view.itemsize // word, -1 if view.is_swapped else word))
    begin, end = view.span()
    count = view.nbytes // word
    numbers = [count, (first - begin) // word]
    for size, stride in reversed(axes):
        numbers += size, stride // word
    code = _code(len(axes), word, writes_view, gpu.is_emulated)
    grid = min(-(-count // _THREADS), _MOST_BLOCKS), 1, 1
    launch = Launch(grid, (_THREADS, 1, 1), 0, [dense, begin, *numbers], [view.nbytes, end - begin])
    gpu.load(code).launch(code.functions[0], launch, stream)


@functools.cache
def _code(rank: int, word: int, writes_view: bool, is_emulated: bool) -> Code:
    names = ["count", "first", *(f"{x}{axis}" for axis in range(rank) for x in ("size", "stride"))]
    source = _SOURCE.format(
        word=_WORDS[word],
        numbers=", ".join(f"long long {name}" for name in names),
        axes="\n".join(
            f"    place += rest % size{axis} * stride{axis};\n    rest /= size{axis};"
            for axis in range(rank)
        ),
        assignment="strided[place] = dense[i]" if writes_view else "dense[i] = strided[place]",
    )
    arguments = (
        Argument("dense", "pointer", f"uint{8 * word}", written=not writes_view),
        Argument("strided", "pointer", f"uint{8 * word}", written=writes_view),
        *(Argument(name, "value", "int64") for name in names),
    )
    function = Function("te_copy", "the copy of a strided array", arguments)
    return Code("te_copy", source, (function,), Target("cuda"), "fast" if is_emulated else None)
