"""Counts the instructions in the main loops of te's and Triton's kernels for tensor cores.

These are static counts in the machine code, and no measurement. They need nvcc and Triton
(`make oracles`), and no GPU. Triton gets the tiles, warps and stages that te has chosen.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import te
from benchmarks import machine_code
from te.codegen.cuda.tiles.spreads import as_product
from te.ir import stmt as ir
from topi import matmul, nn

BAR = 1.2
ORACLES = os.environ.get("TE_ORACLES") or Path(__file__).parents[1] / ".venv/oracles"


class Work(NamedTuple):
    define: Callable[..., te.Tensor]
    shapes: list[tuple[int, ...]]
    triton: str  # a kernel of triton_kernels.py
    constants: dict[str, int]
    tile: tuple[str, ...] = ("ROWS", "COLUMNS", "DEPTH")  # its names for the first product's sizes


def _attention(depth):
    define = partial(nn.scaled_dot_product_attention, is_causal=True)
    shapes = [(4, 16, 4096, depth)] * 3
    return Work(define, shapes, "causal_attention", {"LENGTH": 4096}, ("ROWS", "KEYS", "DEPTH"))


WORK = {
    "Product 4096³": Work(matmul, [(4096, 4096)] * 2, "product", {"N": 4096, "K": 4096}),
    "3x3 convolution, NHWC 32x28x28x128": Work(
        lambda x, w: nn.conv2d_nhwc(x, w, 1, 1, 1),
        [(32, 28, 28, 128), (3, 3, 128, 128)],
        "convolution",
        {"PIXELS": 32 * 28 * 28, "SIDE": 28, "CHANNELS": 128},
    ),
    "Causal attention 4x16x4096x64": _attention(64),
    "Causal attention 4x16x4096x128": _attention(128),
}


class Choices(NamedTuple):
    tile: tuple[int, ...]
    warps: int
    stages: int


class Counts(NamedTuple):
    loop: list[str]
    producer: list[str]  # the loop of a warp that only starts copies
    registers: int
    stack_bytes: int  # of a thread, where it spills

    def issued(self, warps):
        """By a block in one iteration."""
        return warps * len(self.loop) + len(self.producer)

    def __str__(self):
        return str(len(self.loop)) + f" + {len(self.producer)}" * bool(self.producer)


def count(cubin, keep=None):
    from triton import knobs

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        run = partial(subprocess.check_output, text=True, stderr=subprocess.PIPE)
        listing = run([knobs.nvidia.nvdisasm.path, "--print-code", file.name])
        usage = run([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name])
    if keep:
        keep.write_text(listing)
    code = machine_code.parse(listing)
    loop = machine_code.iteration(code, machine_code.PRODUCTS)
    # With the wait for its slot, since ptxas puts a small loop around each tile load as well.
    producer = [] if "UTMALDG" in loop else machine_code.iteration(code, {"UTMALDG"}, {"SYNCS"})
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    return Counts(loop, producer, int(registers), int(stack))


def compile_te(work, arch):
    target = f"cuda -arch={arch}"
    inputs = [te.placeholder(shape, "float16") for shape in work.shapes]
    schedule = te.auto_schedule(work.define(*inputs), target)
    function = te.lower(schedule)
    loops = (x for x in ir.statements(function.body) if isinstance(x, ir.For))
    first = next(filter(None, (as_product(loop, "") for loop in loops)))
    choices = Choices(
        tuple(int(loop.end) for loop in (first.rows, first.columns, first.terms)),
        math.prod(first.intrinsic.warps),
        max(stage.slots for stage in schedule.stages),
    )
    return te.build(function, target=target).program.device.compiled(arch).data, choices


def compile_triton(work, arch, choices, uses_tma):
    import triton
    from triton.backends.compiler import GPUTarget

    from benchmarks import triton_kernels

    kernel = getattr(triton_kernels, work.triton)
    constants = work.constants | dict(zip(work.tile, choices.tile, strict=True))
    constants |= {"TMA": uses_tma} if "TMA" in kernel.arg_names else {}
    types = {"m": "i32", "scale": "fp32"} | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp16") for name in kernel.arg_names}
    # What a launch would find out. Without it, Triton makes no wide or asynchronous copies.
    aligned = (n for n, kind in enumerate(signature.values()) if kind in ("*fp16", "i32"))
    attributes = {(n,): [["tt.divisibility", 16]] for n in aligned}
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, attributes),
        target=GPUTarget("cuda", te.Target(f"cuda -arch={arch}").capability, 32),
        options={
            "num_warps": choices.warps,
            "num_stages": choices.stages,
            "enable_fp_fusion": True,
        },
    ).asm["cubin"]


def compare(name, arch, folder=None):
    """te's choices, and the counts of te and of Triton, which uses TMA where te does."""

    def listing(owner):
        return folder and folder / (re.sub(r"\W+", "_", f"{name} {arch} {owner}") + ".sass")

    cubin, choices = compile_te(WORK[name], arch)
    ours = count(cubin, listing("te"))
    theirs = count(
        compile_triton(WORK[name], arch, choices, bool(ours.producer)), listing("triton")
    )
    products = [sum(x in machine_code.PRODUCTS for x in each.loop) for each in (ours, theirs)]
    # Neither loop may be unrolled. te has a few products more where they also add up rows.
    assert products[1] <= products[0] < 2 * products[1], f"{name} has unequal loops: {products}"
    return choices, ours, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the work and the architecture")
    parser.add_argument("--listings", type=Path, help="a folder for the code; also counts opcodes")
    options = parser.parse_args()
    sys.path.append(str(ORACLES))
    if options.listings:
        options.listings.mkdir(parents=True, exist_ok=True)
    print("Static counts, and no measurement. Pairs are te's and Triton's.\n")
    print("| Work | Target | Tile | Warps | Stages | te | Triton | Ratio | Registers | Spills, B |")
    print("|---" * 10 + "|")
    is_over = False
    for name, arch in ((name, arch) for name in WORK for arch in ("sm_80", "sm_90a")):
        if not re.search(options.only, f"{name} {arch}"):
            continue
        (tile, warps, stages), ours, theirs = compare(name, arch, options.listings)
        ratio = ours.issued(warps) / theirs.issued(warps)
        is_over |= ratio > BAR or ours.stack_bytes > 0
        cells = [name, arch, "x".join(map(str, tile)), warps, stages, ours, theirs, f"{ratio:.2f}"]
        cells += (
            f"{ours.registers}, {theirs.registers}",
            f"{ours.stack_bytes}, {theirs.stack_bytes}",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        for each in (ours, theirs) if options.listings else ():
            opcodes = Counter(each.loop + each.producer).most_common()
            print("   ", ", ".join(f"{n} {opcode}" for opcode, n in opcodes))
    if is_over:
        sys.exit(f"A kernel of te spills, or has more than {BAR} times Triton's instructions.")


if __name__ == "__main__":
    main()
