"""Makes the wheels fit their limit."""

import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

MOST_BYTES = 50_000_000


def recompress(wheel: Path, folder: Path) -> None:
    """Writes the same files with LZMA, which pip reads too. llvmlite alone is too large without."""
    with (
        zipfile.ZipFile(wheel) as source,
        zipfile.ZipFile(folder / wheel.name, "w", zipfile.ZIP_LZMA) as packed,
    ):
        for member in source.infolist():
            content = source.read(member)
            packed.writestr(member, content, zipfile.ZIP_LZMA)


def publish(wheels: Iterable[Path], folder: Path, most_bytes: int = MOST_BYTES) -> str:
    """Puts these in place of the folder's wheels, if they fit. Returns a table of their sizes."""
    sizes = {wheel: wheel.stat().st_size for wheel in sorted(wheels)}
    total = sum(sizes.values())
    rows = [*((size, wheel.name) for wheel, size in sizes.items()), (total, "in all")]
    table = "\n".join(f"{size / 1e6:6.2f} MB  {name}" for size, name in rows)
    if total > most_bytes:
        raise SystemExit(f"{table}\nThat is over the limit of {most_bytes / 1e6:g} MB.")
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("*.whl"):
        earlier.unlink()
    for wheel in sizes:
        shutil.copy(wheel, folder)
    return table
