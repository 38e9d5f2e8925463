"""Prints what the tests need, with each dependency at the lowest version that te declares.

`make test-oldest` installs the list. Given a package's name, this prints only its lowest version.
"""

import configparser
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def declared() -> dict[str, list[str]]:
    """The requirements of each extra, of te itself as "install", and of its "build"."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    texts = {"install": setup["options"]["install_requires"], **setup["options.extras_require"]}
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    return {"build": build} | {group: text.strip().splitlines() for group, text in texts.items()}


def lower_bounds() -> dict[str, str]:
    bounds: dict[str, str] = {}
    for requirements in declared().values():
        for requirement in requirements:
            if bound := re.search(r">=\s*([\w.]+)", requirement.partition(";")[0]):
                name = name_of(requirement)
                if bounds.setdefault(name, bound[1]) != bound[1]:
                    raise ValueError(f"{name} has two lower bounds, {bounds[name]} and {bound[1]}.")
    return bounds


def oldest() -> list[str]:
    groups, bounds = declared(), lower_bounds()
    needed = {name_of(each): each for each in groups["install"] + groups["dev"]}
    return [f"{name}=={bounds[name]}" if name in bounds else each for name, each in needed.items()]


if __name__ == "__main__":
    print(lower_bounds()[sys.argv[1]] if sys.argv[1:] else "\n".join(oldest()))
