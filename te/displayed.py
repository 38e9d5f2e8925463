"""Lets te's objects be shown, without their knowing the printers. `te/__init__.py` sets those."""

from collections.abc import Callable
from typing import Any

as_text: Callable[[Any], str]  # of an expression
render: Callable[[object, str], str | None]  # for notebooks, as "html" or "latex"


class ShownAsHtml:
    __slots__ = ()

    def _repr_html_(self) -> str | None:
        return render(self, "html")  # noqa: F821


class ShownAsLatex:
    __slots__ = ()

    def _repr_latex_(self) -> str | None:
        return render(self, "latex")  # noqa: F821
