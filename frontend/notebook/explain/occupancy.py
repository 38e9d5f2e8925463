"""How many warps of each CUDA kernel a multiprocessor holds at once, and what limits that."""

from typing import NamedTuple

import te
from te.codegen.cuda.geometry import BLOCK, GRID
from te.codegen.cuda.kernel import Kernel
from te.frontend.notebook.explain.report import Section
from te.frontend.notebook.explain.subject import Subject
from te.frontend.notebook.units import byte_size
from te.runtime.gpu.kernel import CudaKernel
from te.targets import gpus


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


# By compute capability. The blocks and the units are those of the toolkit's cuda_occupancy.h.
_MULTIPROCESSORS = {
    50: _Multiprocessor(64, 32, 64), 70: _Multiprocessor(64, 32, 96),
    75: _Multiprocessor(32, 16, 64), 80: _Multiprocessor(64, 32, 164),
    86: _Multiprocessor(48, 16, 100), 87: _Multiprocessor(48, 16, 164),
    88: _Multiprocessor(48, 16, 100), 89: _Multiprocessor(48, 24, 100),
    90: _Multiprocessor(64, 32, 228), 101: _Multiprocessor(48, 24, 228),
    103: _Multiprocessor(64, 32, 228), 110: _Multiprocessor(48, 24, 228),
    120: _Multiprocessor(48, 24, 100),
}  # fmt: skip
# Each of four schedulers has its own registers, which it deals to warps in units.
_SCHEDULERS, _REGISTERS_EACH, _REGISTER_UNIT = 4, 16384, 256


def resident_warps(arch: int, threads: int, registers: int, shared: int) -> tuple[int, int, str]:
    """The warps that fit, the most that any kernel has, and the limit. 0 registers is unknown."""
    limits = _MULTIPROCESSORS[
        max((known for known in _MULTIPROCESSORS if known <= arch), default=50)
    ]
    warps = -(-threads // gpus.WARP_SIZE)
    blocks = {"threads": limits.warps // warps, "blocks": limits.blocks}
    if registers:
        per_warp = -(-registers * gpus.WARP_SIZE // _REGISTER_UNIT) * _REGISTER_UNIT
        blocks["registers"] = _REGISTERS_EACH // per_warp * _SCHEDULERS // warps
    if shared:
        reserved, unit = (1024, 128) if arch >= 80 else (0, 256)
        per_block = -(-(shared + reserved) // unit) * unit
        blocks["shared memory"] = (limits.shared_kib << 10) // per_block
    limit = min(blocks, key=lambda name: blocks[name])
    return blocks[limit] * warps, limits.warps, limit


def launches(subject: Subject, kernels: list[Kernel]) -> Section:
    built = te.build(subject.function, target=subject.target)
    assert isinstance(built, CudaKernel)
    arch = built.device_code.arch
    lines = [f"Occupancy is the share of a multiprocessor's warps that can be resident, on {arch}."]
    try:
        usage = [(each.registers, each.spill_bytes) for each in built.resources]
    except te.DeviceError as error:
        usage = [(0, 0)] * len(kernels)
        lines.append(f"Registers are unknown, so it may be lower: {error.reason}.")
    rows = [("Kernel", "Blocks", "Threads", "Registers", "Shared", "Occupancy")]
    for kernel, (registers, spilled) in zip(kernels, usage, strict=True):
        blocks, threads = (subject.number(kernel.geometry.count(x)) or 1 for x in (GRID, BLOCK))
        shared = subject.number(kernel.shared.total)
        warps, most, limit = resident_warps(int(arch[3:].rstrip("af")), threads, registers, shared)
        share = f"{warps / most:.0%}" + f", limited by {limit}" * (warps < most)
        used = str(registers or "?") + f", {spilled} B spilled" * bool(spilled)
        rows.append((kernel.stage, f"{blocks:,}", str(threads), used, byte_size(shared), share))
    return Section("Launches", lines, rows)
