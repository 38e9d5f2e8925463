"""Quantities as people read them."""

from collections.abc import Sequence


def rounded(value: float) -> str:
    """Three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def byte_size(count: float) -> str:
    for unit, scale in ("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if count >= scale:
            return f"{rounded(count / scale)} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= scale:
            return f"{rounded(seconds / scale)} {unit}"
    return f"{rounded(seconds / 1e-9)} ns"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def one_line(text: str, longest: int = 10_000) -> str:
    """A name may hold anything, and must not break a table or a picture."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= longest else text[: longest - 1] + "…"
