"""Places a piece of work in order with the streams of the caller and of its arrays."""

import contextlib
from collections.abc import Iterator, Sequence

from te.errors import DeviceError
from te.runtime.gpu.device import DEFAULT_STREAM, Gpu
from te.runtime.gpu.memory.pool import Queue
from te.runtime.gpu.memory.views import DeviceView
from te.runtime.gpu.streams import current_stream


def cannot_capture(reason: str) -> DeviceError:
    return DeviceError(
        f"The caller's stream is being captured into a CUDA graph, and {reason}. Nothing was "
        "queued. Do this before or after the capture."
    )


class Route:
    """The stream on which work on some arrays goes, and the others that it is ordered with."""

    def __init__(self, gpu: Gpu, views: Sequence[DeviceView], asked: int | None = None) -> None:
        self._gpu = gpu
        named = [] if asked is None else [asked]
        for view in views:
            # pycuda's arrays name no stream, though their work is on the default one.
            is_implied = view.stream is None and view.block is None and asked is None
            named += (
                [DEFAULT_STREAM] if is_implied else [] if view.stream is None else [view.stream]
            )
        current = current_stream(gpu.number) if asked is None and not gpu.is_emulated else None
        captured = []
        if candidates := [x for x in dict.fromkeys([*named, current]) if x and not gpu.is_emulated]:
            with gpu:
                captured = list(filter(gpu.is_capturing, candidates))
        self.is_captured = bool(captured)
        # A graph cannot wait for work outside it. Whoever launches it sees to that.
        self.stream, *self._others = dict.fromkeys(captured or named or [current or DEFAULT_STREAM])

    def mode(self) -> contextlib.AbstractContextManager[None]:
        """Around all that is done for the work, allocations and loading too."""
        return self._gpu.capturing() if self.is_captured else contextlib.nullcontext()

    @contextlib.contextmanager
    def queue(self, views: Sequence[DeviceView]) -> Iterator[Queue]:
        """Inside, the device is current. Work on the result follows all that was queued on the
        views and on the other streams, and precedes all that will be queued there later."""
        gpu, stream = self._gpu, self.stream
        with gpu:
            if stream == DEFAULT_STREAM and gpu.is_capturing(stream):
                raise cannot_capture("work on the default stream would end the capture")
            queue = gpu.queue(stream)
            for other in self._others:
                gpu.order(other, stream)
            for view in views:
                if view.block is not None:
                    gpu.pool.claim(view.block, queue)
            try:
                yield queue
            finally:  # an error may have come when some of the work was queued
                for other in self._others:
                    gpu.order(stream, other)
                if not self.is_captured:
                    gpu.mark(queue)
                    if held := [view.owner for view in views if view.must_be_held]:
                        gpu.hold(held, stream)


def ordered(gpu: Gpu, views: Sequence[DeviceView]) -> contextlib.AbstractContextManager[Queue]:
    """For the copies of `te.nd`, which wait or use memory that is reused at once."""
    route = Route(gpu, views)
    if route.is_captured:
        raise cannot_capture("te.nd cannot copy an array there")
    return route.queue(views)
