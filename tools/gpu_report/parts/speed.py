"""te beside its peers. A ratio is the peer's time over te's, so above 1 te is faster."""

from functools import partial
from typing import Any

import te
from tools.gpu_report import peers, timing
from tools.gpu_report.findings import Check, is_emulated, need_torch
from tools.gpu_report.workloads import WORKLOADS, Workload, prepare

_UNTIMED = "ran, and was not timed"


def kernel_time(workload: Workload) -> str:
    torch, _ = need_torch()
    kernel, inputs, require_right, require_near = prepare(workload)
    require_right(kernel(*inputs))
    eager = partial(workload.pytorch, torch, *workload.arranged(torch, *inputs))
    rivals = {"PyTorch": peers.vetted(eager, require_near)}
    if is_emulated():
        aim = f"; the aim on a GPU is {workload.aim} of {workload.rival}'s speed"
        return _UNTIMED + aim * bool(workload.aim)
    if workload.rival == "Inductor":
        rivals["Inductor"] = peers.inductor(torch, workload.pytorch, inputs, require_near)
    if workload.triton:
        rivals["Triton"] = peers.triton(workload.triton, inputs, require_near)
    stopwatch, aims = partial(timing.on_device, torch), {workload.rival: workload.aim}
    return timing.race(partial(kernel, *inputs), rivals, stopwatch, 20, aims)


def launch_cost(is_on_side_stream: bool) -> str:
    """Of adding two short vectors into a third."""
    torch, device = need_torch()
    A, B = te.placeholder((1024,), name="A"), te.placeholder((1024,), name="B")
    add = te.build(te.create_schedule((A + B).op), target="cuda")
    x, y, out = (torch.rand(1024, device=device) for _ in range(3))

    def require_right(_: Any) -> None:
        assert torch.equal(out, x + y), "the sum is wrong"
        out.zero_()

    require_right(add(x, y, out))
    rivals = {"PyTorch": peers.vetted(partial(torch.add, x, y, out=out), require_right)}
    if is_emulated():
        return _UNTIMED
    rivals["Triton"] = peers.triton("add", [x, y, out], require_right)
    with torch.cuda.stream(torch.cuda.Stream() if is_on_side_stream else None):
        return timing.race(partial(add, x, y, out), rivals, partial(timing.on_host, torch), 1000)


CHECKS: dict[str, Check] = {
    "a launch on the default stream": partial(launch_cost, False),
    "a launch on another stream": partial(launch_cost, True),
    **{name: partial(kernel_time, each) for name, each in WORKLOADS.items()},
}
