"""A folder of wheels for a GPU machine with no network: filling it, and taking from it."""

import configparser
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "gpu-wheels"


def requirements(*, with_pycuda: bool) -> list[str]:
    """What the report needs, as te declares it."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    extras = ["bfloat16", "onnx", "cuda"] if with_pycuda else ["bfloat16", "onnx"]
    lists = [setup["options"]["install_requires"]]
    lists += [setup["options.extras_require"][extra] for extra in extras]
    return [line for text in lists for line in text.splitlines() if line]
