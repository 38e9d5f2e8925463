"""Takes from the folder only what this interpreter lacks, and leaves its environment alone."""

import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename


def supply(requirements: Iterable[str], folder: Path, site: Path) -> Iterator[str]:
    """Unpacks wheels into `site`, to go first on the path. Yields a line for each decision."""
    supported = set(tags.sys_tags())
    wheels = {}
    for path in folder.glob("*.whl"):
        name, version, _, wheel_tags = parse_wheel_filename(path.name)
        if wheel_tags & supported:
            wheels[name] = version, path

    pending = list(map(Requirement, requirements))
    settled = set()
    while pending:
        wanted = pending.pop(0)
        name = canonicalize_name(wanted.name)
        if name in settled or (wanted.marker and not wanted.marker.evaluate({"extra": ""})):
            continue
        installed = _installed_version(name)
        if installed and wanted.specifier.contains(installed, prereleases=True):
            continue
        settled.add(name)
        own = f"The interpreter has {installed or 'none'}."
        if name not in wheels or not wanted.specifier.contains(wheels[name][0], prereleases=True):
            yield f"{wanted} is needed, and {folder} has no such wheel for this Python. {own}"
            continue
        version, path = wheels[name]
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(site)
        (unpacked,) = metadata.distributions(name=name, path=[str(site)])
        pending += map(Requirement, unpacked.requires or ())
        yield f"{name} {version} is taken from {folder}. {own}"


def _installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
