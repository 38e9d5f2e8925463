"""The kernels that the tests go through. A new one belongs in `tests/cuda/kernels.py`."""

from functools import partial

import te
from tests.cuda.kernels import FEATURES, HOPPER_FEATURES
from tools.gpu_report.findings import Check, Skipped


def check(name: str) -> None:
    FEATURES[name]().check()


def check_on_hopper(name: str) -> None:
    target = te.Target("cuda")
    if not target.emulation and target.gpu.capability != 90:
        raise Skipped("needs an H100 or H200")
    HOPPER_FEATURES[name]().check()


CHECKS: dict[str, Check] = {name: partial(check, name) for name in FEATURES}
CHECKS |= {name: partial(check_on_hopper, name) for name in HOPPER_FEATURES}
