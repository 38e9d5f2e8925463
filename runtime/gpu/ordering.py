"""Places a piece of work in order with the streams of the caller and of its arrays."""

from collections.abc import Sequence

from te.errors import DeviceError
from te.runtime.gpu.device import DEFAULT_STREAM, Gpu
from te.runtime.gpu.streams import current_streams
from te.runtime.gpu.views import DeviceView


def _streams_of(views: Sequence[DeviceView], asked: int | None) -> list[int]:
    found = [] if asked is None else [asked]
    for view in views:
        stream = view.stream
        # pycuda's arrays name no stream, though their work is on the default one.
        if stream is None and view.block is None and asked is None:
            stream = DEFAULT_STREAM
        if stream is not None and stream not in found:
            found.append(stream)
    return found


def refuse_capture(gpu: Gpu, views: Sequence[DeviceView], asked: int | None = None) -> None:
    """A graph would keep the addresses of pooled memory, or miss the work altogether.

    This comes before any allocation or wait, which would break the caller's capture.
    """
    if gpu.is_emulated:
        return
    streams = _streams_of(views, asked) or [DEFAULT_STREAM]
    if asked is None:  # `te.nd` arrays name no stream, but their caller may be capturing one
        streams += current_streams(gpu.device.device_id)
    with gpu:
        is_captured = any(map(gpu.is_capturing, set(streams)))
    if is_captured:
        raise DeviceError(
            "The caller's stream is being captured into a CUDA graph, and te's work cannot be "
            "captured. Nothing was queued. Make this call before or after the capture."
        )


class Ordered:
    """Inside `with Ordered(...) as stream:` the device is current, and work goes on `stream`.

    That work follows all that was queued on the views and on `asked`, and precedes all that will
    be queued there later.
    """

    __slots__ = ("_asked", "_gpu", "_others", "_stream", "_views")

    def __init__(self, gpu: Gpu, views: Sequence[DeviceView], asked: int | None = None) -> None:
        self._gpu = gpu
        self._views = views
        self._asked = asked

    def __enter__(self) -> int:
        gpu, asked = self._gpu, self._asked
        self._others = others = _streams_of(self._views, asked)
        gpu.__enter__()
        try:
            self._stream = own = gpu.lane(others[0]) if others else DEFAULT_STREAM
            for other in others:
                gpu.order(other, own)
            for view in self._views:
                if view.block is not None:
                    gpu.pool.claim(view.block, own)
        except BaseException as error:
            gpu.__exit__(None, error, None)
            raise
        return own

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        gpu = self._gpu
        try:
            # Also after an error, which may have come when some of the work was queued.
            for other in self._others:
                gpu.order(self._stream, other)
            if held := [view.owner for view in self._views if view.must_be_held]:
                gpu.hold(held, self._stream)
        except BaseException as later_error:
            error = error or later_error
            if error is later_error:
                raise
        finally:
            gpu.__exit__(kind, error, traceback)
