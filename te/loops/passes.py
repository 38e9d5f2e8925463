"""A user's list of passes, over loops or over a graph."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from te.errors import ArgumentError, DefinitionError, PassError, ScheduleError

_Subject = TypeVar("_Subject")


class Passes:
    """What was given as `passes=`: functions of one argument, each of which returns a new one."""

    def __init__(self, passes: Iterable[Callable[[Any], Any]] | None = ()) -> None:
        is_listed = passes is None or isinstance(passes, Iterable)
        self._passes = tuple(passes or ()) if is_listed else ()
        if not is_listed or not all(map(callable, self._passes)):
            raise ArgumentError(f"passes must be a list of functions, got {passes!r}.")

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        return iter(self._passes)

    def __len__(self) -> int:
        return len(self._passes)

    def run(self, subject: _Subject, check: Callable[[Any, _Subject], _Subject]) -> _Subject:
        """`check(result, subject)` gives the next subject, or raises `te.DefinitionError`."""
        for each in self._passes:
            named = getattr(each, "func", each)  # that of a partial
            title = f"The pass {getattr(named, '__name__', type(named).__name__)}"
            try:
                result = each(subject)
            except DefinitionError as error:
                raise PassError(f"{title} failed. {error}") from error
            except Exception as error:
                error.add_note(f"{title} raised this.")
                raise
            try:
                subject = check(result, subject)
            except (DefinitionError, ScheduleError) as error:
                raise PassError(f"{title} is refused. {error}") from None
        return subject
