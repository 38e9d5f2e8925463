"""Why a model was not imported."""

from collections.abc import Iterable, Sequence

import te
from te.graph.ir import Value
from te.graph.sizes import dimensions_in

_PLACES_SHOWN = 12
# A larger input is data, and a model would be compiled again for every call.
LARGEST_FIXED_INPUT = 64


class Unsupported(te.Error):
    """The model may be valid, but it uses something that te cannot compile."""


class NeedsValues(te.Error):
    """The values of these inputs decide a shape or an attribute, so they must be fixed."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        super().__init__(f"The model can only be compiled for given values of {list(self.names)}.")


class NeedsSizes(te.Error):
    """Some node cannot be imported while these dimensions are symbolic."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        super().__init__(f"The model can only be compiled for given sizes of {list(self.names)}.")


def to_fix(sources: Sequence[Value], subject: str) -> te.Error:
    """What to raise if the values of these inputs are needed to compile."""
    if dimensions := dimensions_in([x.shape for x in sources]):
        return NeedsSizes(x.name for x in dimensions)
    for source in sources:
        if source.size > LARGEST_FIXED_INPUT:
            problem = f"depends on the data in {source.name!r}, but is needed to compile it"
            return Unsupported(f"{subject} {problem}")
    return NeedsValues(x.name for x in sources)


class Refusals:
    """Collects what is unsupported, so that one error tells the user all of it."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, what: str, place: str) -> None:
        self._places.setdefault(what, {})[place] = None

    def __bool__(self) -> bool:
        return bool(self._places)

    def extend(self, other: "Refusals") -> None:
        for what, places in other._places.items():
            self._places.setdefault(what, {}).update(places)

    def raise_if_any(self) -> None:
        lines = []
        for what, (*places,) in self._places.items():
            rest = len(places) - _PLACES_SHOWN
            more = f" and {rest} more" if rest > 0 else ""
            lines.append(f"\n  {what}: {', '.join(places[:_PLACES_SHOWN])}{more}")
        if lines:
            raise Unsupported("The model uses what te does not support:" + "".join(lines))
