"""Prints Triton's layouts, as tables.py describes them, and the PTX of a product with TMA."""

import json

import numpy as np
import triton
import triton.language as tl
from triton._C.libtriton import gluon_ir, ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon import language as gluon

context = ir.context()
ir.load_dialects(context)
builder = gluon_ir.GluonOpBuilder(context)


def show(name, value):
    print(name, json.dumps(value))


def linear(layout, shape):
    return builder.to_linear_layout(layout._to_ir(builder), shape)


def span_of(bases, strides):
    """The index that each combination of the bases reaches."""
    indices = np.zeros(1, int)
    for basis in bases:
        indices = np.concatenate([indices, indices ^ int(np.dot(basis, strides))])
    return indices


def fragment(name, layout, shape, strides):
    found = linear(layout, shape)
    threads = span_of([*found.lane_bases, *found.warp_bases], strides)
    show(name, (threads[:, None] ^ span_of(found.reg_bases, strides)).tolist())


@triton.jit
def product(A, B, C, rows, columns, depth):
    a = tl.make_tensor_descriptor(A, [rows, depth], [depth, 1], [128, 64])
    b = tl.make_tensor_descriptor(B, [depth, columns], [columns, 1], [64, 128])
    sums = tl.zeros((128, 128), tl.float32)
    for k in range(0, depth, 64):
        sums = tl.dot(a.load([0, k]), b.load([k, 0]), sums)
    tl.store(C + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], sums)


mma = gluon.NVMMADistributedLayout([2, 0], [1, 1], [16, 8])
for size in 1, 2, 4:
    fragment(f"mma.{size}.a", gluon.DotOperandLayout(0, mma, 4 // size), [16, 32 // size], [1, 16])
    fragment(f"mma.{size}.b", gluon.DotOperandLayout(1, mma, 4 // size), [32 // size, 8], [8, 1])
    fragment(f"mma.{size}.c", mma, [16, 8], [1, 16])
wgmma = gluon.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16])
fragment("wgmma.a", gluon.DotOperandLayout(0, wgmma, 2), [64, 16], [1, 64])
fragment("wgmma.c", wgmma, [64, 128], [1, 64])
for transposed in 0, 1:
    for span in 32, 64, 128:
        tile = linear(gluon.NVMMASharedLayout(span, 16, 2, bool(transposed)), [128, 64])
        offsets = np.argsort(span_of(tile.offset_bases, [64, 1]))
        show(f"shared.{transposed}.{span}", offsets.reshape(128, 64).tolist())

types = {"A": "*fp16", "B": "*fp16", "C": "*fp32", "rows": "i32", "columns": "i32", "depth": "i32"}
compiled = triton.compile(ASTSource(product, types, {}, {}), target=GPUTarget("cuda", 90, 32))
show("ptx", compiled.asm["ptx"])
