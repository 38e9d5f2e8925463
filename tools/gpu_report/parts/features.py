"""The kernels that the tests go through. A new one belongs in `tests/cuda/kernels.py`."""

from functools import partial

from tests.cuda.kernels import FEATURES
from tools.gpu_report.findings import Check


def check(name: str) -> None:
    FEATURES[name]().check()


CHECKS: dict[str, Check] = {name: partial(check, name) for name in FEATURES}
