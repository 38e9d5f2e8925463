"""Checks the kernels that are timed next. That compiles them, and their peers, side by side."""

from functools import partial

from tools.gpu_report import peers
from tools.gpu_report.findings import Check, is_emulated, need_torch
from tools.gpu_report.workloads import WORKLOADS, Workload, prepare


def check(workload: Workload) -> str:
    kernel, inputs, require_right, require_near = prepare(workload)
    remark = require_right(kernel(*inputs))
    if is_emulated():
        return remark
    functions = ", ".join(
        f"{each.registers}/{each.shared_bytes}/{each.spill_bytes}" for each in kernel.resources
    )
    if workload.rival == "Inductor":
        peers.inductor(need_torch()[0], workload.pytorch, inputs, require_near)
    if workload.triton:
        peers.triton(workload.triton, inputs, require_near)
    return f"{remark}; registers/shared bytes/spilled bytes {functions}"


CHECKS: dict[str, Check] = {name: partial(check, each) for name, each in WORKLOADS.items()}
