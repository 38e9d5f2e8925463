"""Draws docs/speed.svg, the README's plot, from the tables of docs/performance.md."""

import itertools
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PATH = DOCS / "speed.svg"
# The sections whose first tables are drawn, in each column of the picture.
COLUMNS = ("Operators", "Functions of arrays"), ("Whole models",)

# Mid-tones on no background read on a light page and on a dark one, whatever the system's theme.
_INK, _BAR = "#76818d", "#2f81f7"
_CIRCLE = "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z"
_PEERS = {
    "NumPy": (_INK, _CIRCLE),
    "Numba": ("#c2559b", "M-4-3.5h8L0 4z"),
    "PyTorch": ("#e5484d", "M-3-3h6v6h-6z"),
    "Inductor": ("#d9822b", "M-4 3.5h8L0-4z"),
    "ONNX Runtime": ("#22a04b", "M0-4.5L4.5 0L0 4.5L-4.5 0z"),
    "OpenVINO": ("#a05fe8", "M-1.3-4h2.6v2.7H4v2.6H1.3V4h-2.6V1.3H-4v-2.6h2.7z"),
    "Halide": ("#1a9ba1", "M-1.5-4.5h3v9h-3z"),
}
_LABELS, _BARS, _GAP = (222, 140), 225, 24
_ROW, _TOP, _LETTER = 14, 50, 6.6

# For each workload, the time of each contestant that ran it.
Times = dict[str, dict[str, float]]


def read_times(page: str, section: str) -> Times:
    """The columns between the first and `ratio`, of the section's first table."""
    found = re.search(rf"^## {section}\n(?:[^|#\n].*\n|\n)*((?:\|.*\n)+)", page, re.M)
    if not found:
        raise ValueError(f"performance.md has no table under the heading {section!r}.")
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in found[1].splitlines()
    )
    names = [name.removesuffix(", ms") for name in header[1 : header.index("ratio")]]
    if unknown := set(names) - {"te", *_PEERS}:
        raise ValueError(f"The table of {section!r} has columns with no marker: {sorted(unknown)}")
    return {
        row[0]: {name: float(cell) for name, cell in zip(names, row[1:], strict=False) if cell}
        for row in rows
        if "not in the mean" not in row[0] and row[1 + names.index("te")]
    }


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{attributes}>{escape(text)}</text>'


def _marker(peer: str, x: float, y: float) -> str:
    colour, outline = _PEERS[peer]
    return f'<path transform="translate({x:.1f} {y:g})" fill="{colour}" d="{outline}"/>'


def _bar(x: float, y: float, length: float) -> str:
    size = f'x="{x:g}" y="{y - 5:g}" width="{length:.1f}" height="10"'
    return f'<rect {size} fill="{_BAR}" fill-opacity=".4"/>'


def _key(peers: list[str]) -> list[str]:
    shapes = [
        _text(0, 12, "Speed on a CPU with no tuning, as a share of the fastest. Longer is faster.")
    ]
    shapes += [_bar(0, 28, 24), _text(30, 32, "te", ' font-weight="bold"')]
    x = 70.0
    for peer in peers:
        shapes += [_marker(peer, x, 28), _text(x + 9, 32, peer)]
        x += round(32 + _LETTER * len(peer))
    return shapes


def _column(tables: dict[str, Times], left: float) -> tuple[list[str], float]:
    """The shapes of some tables with their bars starting at `left`, and where they end below."""
    shapes, y = [], _TOP - 6
    for section, table in tables.items():
        y += _ROW + 6
        shapes.append(_text(left, y, section, ' font-weight="bold" font-size="12"'))
        top = y + 5
        for workload, times in table.items():
            y += _ROW
            lengths = {name: _BARS * min(times.values()) / time for name, time in times.items()}
            shapes.append(_text(left - 8, y + 2, workload.replace("*", ""), ' text-anchor="end"'))
            shapes.append(_bar(left, y - 2, lengths.pop("te")))
            shapes += [_marker(peer, left + length, y - 2) for peer, length in lengths.items()]
        rules = "".join(f"M{left + _BARS * part:g} {top}V{y + 5}" for part in (0, 0.5, 1))
        shapes.append(f'<path d="{rules}" stroke="{_INK}" stroke-opacity=".4"/>')
    for part in 0, 0.5, 1:
        shapes.append(_text(left + _BARS * part, y + 18, f"{part:.0%}", ' text-anchor="middle"'))
    return shapes, y + 22


def generate() -> str:
    page = (DOCS / "performance.md").read_text()
    columns = [{section: read_times(page, section) for section in each} for each in COLUMNS]
    rows = [times for tables in columns for table in tables.values() for times in table.values()]
    shapes = _key([peer for peer in _PEERS if any(peer in times for times in rows)])
    edges = [0, *itertools.accumulate(label + _BARS + _GAP for label in _LABELS)]
    height = 0.0
    for tables, edge, label in zip(columns, edges, _LABELS, strict=False):
        drawn, bottom = _column(tables, edge + label)
        shapes, height = shapes + drawn, max(height, bottom)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{edges[-1]}" height="{height}" '
        f'viewBox="0 0 {edges[-1]} {height}" fill="{_INK}" font-size="11" '
        'font-family="Helvetica,Arial,sans-serif">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])


if __name__ == "__main__":
    PATH.write_text(generate())
