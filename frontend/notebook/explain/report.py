"""An explanation, as text and as HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from te.frontend.notebook import markup
from te.frontend.notebook.units import one_line

_MOST_ROWS = 16


class Section(NamedTuple):
    title: str
    lines: Sequence[str]
    rows: Sequence[Sequence[str]] = ()  # a table, with its header

    def shortened(self) -> "Section":
        lines, rows = list(self.lines[:_MOST_ROWS]), self.rows[: _MOST_ROWS + 1]
        if rest := len(self.lines) + len(self.rows) - len(lines) - len(rows):
            lines.append(f"{rest:,} more are left out.")
        return Section(self.title, lines, rows if len(rows) > 1 else ())


class Explanation:
    """The result of `te.explain`. `suggestion` is the source of the next step to try, or None."""

    def __init__(self, title: str, sections: Sequence[Section], suggestion: str | None) -> None:
        self._title = title
        self._sections = [section.shortened() for section in sections]
        self.suggestion = suggestion

    def __repr__(self) -> str:
        lines = [one_line(self._title)]
        for section in self._sections:
            inner = [*markup.text_table(section.rows), *map(one_line, section.lines)]
            lines += ["", section.title, *(f"  {line}" for line in inner)]
        lines += [f"    {line}" for line in (self.suggestion or "").splitlines()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [markup.heading(self._title)]
        for section in self._sections:
            parts.append(markup.heading(section.title))
            parts += [markup.table(section.rows)] if section.rows else []
            parts += map(markup.paragraph, section.lines)
        parts += [markup.code(self.suggestion, "python")] if self.suggestion else []
        return markup.page(*parts)
