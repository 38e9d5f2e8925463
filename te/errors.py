"""Every exception and warning that te raises."""

import sys
from types import FrameType

from te.tracebacks import EndsAtUserLine


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside te, and its stack level as seen from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "te":
        frame, level = frame.f_back, level + 1
    return frame, level


class Error(EndsAtUserLine):
    """Base of te's exceptions. Raised as is for a mistake in a definition or a target."""

    __module__ = "te"
    step: int | None = None  # of a composition, if one of that step's checks failed


class ScheduleError(Error, ValueError):
    """A schedule was refused: it is malformed, or it could change the result."""

    __module__ = "te"


class BoundsError(Error, IndexError):
    """A computation reads outside a tensor."""

    __module__ = "te"


class ArgumentError(Error, ValueError, TypeError):
    """An argument of a kernel, or the argument list given to `build`, is wrong."""

    __module__ = "te"


class CapacityError(ArgumentError):
    """A size that a composition has read from its data does not fit the memory set aside for it."""

    __module__ = "te"
    needed = 0  # elements of a tensor, or bytes of scratch memory


class DeviceError(Error, RuntimeError):
    """The device or CPU that a kernel needs is not there."""

    __module__ = "te"

    def __init__(self, message: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message.removesuffix(".")  # the cause alone, without advice


class InternalError(Error):
    """A bug in te."""

    __module__ = "te"
    _hides_frames = False


class DefinitionError(Error, TypeError, ValueError, RuntimeError):
    """A tensor or expression is malformed.

    It is also each built-in exception that scripts written for the classic API catch.
    """

    __module__ = "te"


class PassError(Error):
    """A user's pass has made something malformed."""

    __module__ = "te"


class ScheduleWarning(UserWarning):
    """A schedule gives the right result, but not in the way that was asked for."""

    __module__ = "te"
