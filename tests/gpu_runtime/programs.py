"""CUDA kernels that are written by hand, so that the runtime is tested without the generator."""

import numpy as np

import te
from te.runtime.gpu.functions import (
    Argument,
    Function,
    Launch,
    Program,
    Refuse,
    Repeat,
    SharedBuffer,
    Temporary,
    When,
)
from te.runtime.gpu.kernel import CudaKernel
from te.runtime.signature import Failure, Parameter, Signature

N = ("dim", 0, 0)
SIZE = Argument("n", "size", "int32", N)
C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint16": "unsigned short",
    "int32": "int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
EACH = "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)"


def vector(name, role, dtype="float32"):
    return Parameter(name, role, dtype, (N,), ("n",))


def reads(name, position, dtype="float32", kind="array"):
    return Argument(name, kind, dtype, position)


def writes(name, position, dtype="float32", kind="array"):
    return Argument(name, kind, dtype, position, written=True)


def over(function, count=N, threads=32, shared_bytes=0):
    blocks = ("floordiv", ("add", count, threads - 1), threads)
    return Launch(function, (blocks, 1, 1), (threads, 1, 1), shared_bytes)


def define(function, body):
    declared = []
    for each in function.arguments:
        is_pointer = each.kind not in ("scalar", "size")
        const = "const " * (is_pointer and not each.written)
        declared.append(f"{const}{C_TYPES[each.dtype]}{'*' * is_pointer} {each.name}")
    return f'extern "C" __global__ void {function.symbol}({", ".join(declared)}) {{\n{body}\n}}\n'


def make(target, parameters, bodies, steps, *, failures=(), constants=(), head="", **program):
    """`bodies` maps each function to its text."""
    source = head + "".join(define(function, body) for function, body in bodies.items())
    signature = Signature("f", tuple(parameters), failures, flops=N)
    program = Program(source, tuple(bodies), tuple(steps), **program)
    return CudaKernel(signature, program, constants, (), te.Target(target))


def add(target, names="ABC", **program):
    """C = A + B."""
    function = Function("add", "C", (reads("A", 0), reads("B", 1), writes("C", 2), SIZE))
    parameters = map(vector, names, ("input", "input", "output"))
    bodies = {function: f"{EACH} C[i] = A[i] + B[i];"}
    return make(target, parameters, bodies, [over(function)], **program)


def copy(target, dtype="float32", rank=2):
    """B = A."""
    shape, count = tuple(("dim", 0, axis) for axis in range(rank)), 1
    for size in shape:
        count = ("mul", count, size)
    size = Argument("n", "size", "int64", count)
    function = Function("copy", "B", (reads("A", 0, dtype), writes("B", 1, dtype), size))
    parameters = Parameter("A", "input", dtype, shape), Parameter("B", "output", dtype, shape)
    bodies = {function: f"{EACH} B[i] = A[i];"}
    return make(target, parameters, bodies, [over(function, count)], head=_headers([dtype]))


def wide_copy(target):
    """B = A, sixteen bytes at a time."""
    count = ("floordiv", N, 4)
    size = Argument("n", "size", "int32", count)
    function = Function("wide", "B", (reads("A", 0), writes("B", 1), size))
    bodies = {function: f"{EACH} ((float4*)B)[i] = ((const float4*)A)[i];"}
    parameters = vector("A", "input"), vector("B", "output")
    return make(target, parameters, bodies, [over(function, count)], alignments=(16, 16))


def chain(target, stages=4):
    """B = A + stages, by way of a temporary for each stage but the last."""
    bodies = {}
    for stage in range(stages):
        source = reads("x", 0) if stage == 0 else reads("x", stage - 1, kind="temporary")
        result = writes("y", 1) if stage == stages - 1 else writes("y", stage, kind="temporary")
        function = Function(f"stage{stage}", f"T{stage}", (source, result, SIZE))
        bodies[function] = f"{EACH} y[i] = x[i] + 1;"
    temporaries = tuple(Temporary(f"T{stage}", "float32", N) for stage in range(stages - 1))
    parameters = vector("A", "input"), vector("B", "output")
    return make(target, parameters, bodies, map(over, bodies), temporaries=temporaries)


def running_sum(target):
    """B[t] = B[t - 1] + A[t], with a launch for each row."""
    shape, counter = (N, ("dim", 0, 1)), 2
    sizes = Argument("n", "size", "int32", shape[1]), Argument("t", "size", "int32", ("scalar", 2))
    function = Function("step", "B", (reads("A", 0), writes("B", 1), *sizes))
    bodies = {function: f"{EACH} B[t * n + i] = A[t * n + i] + (t ? B[(t - 1) * n + i] : 0.f);"}
    parameters = [
        Parameter(x, role, "float32", shape)
        for x, role in zip("AB", ("input", "output"), strict=True)
    ]
    steps = [Repeat(counter, 0, N, (over(function, shape[1]),))]
    return make(target, parameters, bodies, steps, counters=1)


def lookup(target):
    """B = W[I], for the constant W = [10, 20, 30], with a check in the kernel."""
    status = Argument("status", "status", "uint64", written=True)
    arguments = reads("I", 0, "int32"), writes("B", 1), reads("W", 2), status, SIZE
    function = Function("lookup", "B", arguments)
    body = f"""{EACH} {{
      if (I[i] >= 0 && I[i] < 3) B[i] = W[I[i]];
      else if (atomicCAS(status, 0ull, 1ull) == 0) status[1] = (long long)I[i];
    }}"""
    return make(
        target,
        [
            vector("I", "input", "int32"),
            vector("B", "output"),
            Parameter("W", "constant", "float32", (3,)),
        ],
        {function: body},
        [over(function)],
        failures=(Failure("bounds", "B reads W[{0}], but W has 3 elements."),),
        constants=[np.array([10, 20, 30], "float32")],
    )


def scalars(target, dtypes):
    """Stores scalars of these dtypes into one output each."""
    count = len(dtypes)
    values = [Argument(f"x{i}", "scalar", dtype, i) for i, dtype in enumerate(dtypes)]
    results = [writes(f"Y{i}", count + i, dtype) for i, dtype in enumerate(dtypes)]
    function = Function("store", "Y", (*values, *results))
    parameters = [Parameter(each.name, "scalar", each.dtype) for each in values]
    parameters += [Parameter(each.name, "output", each.dtype) for each in results]
    bodies = {function: " ".join(f"*Y{i} = x{i};" for i in range(count))}
    return make(target, parameters, bodies, [over(function, 1, 1)], head=_headers(dtypes))


def limited(target):
    """Fills B with ones, then reverses A into it through `words` of dynamic shared memory.

    The second launch has the given extents, and `words` must be at least n and not 13.
    """
    threads, rows, words = (("scalar", position) for position in (1, 2, 3))
    fill = Function("fill", "ones", (writes("B", 4), SIZE))
    shared = SharedBuffer("A.shared", "tile", "float32", ("mul", words, 4), 0)
    reverse = Function("reverse", "B", (reads("A", 0), writes("B", 4), SIZE), (shared,))
    bodies = {
        fill: f"{EACH} B[i] = 1;",
        reverse: """
          extern __shared__ __align__(16) unsigned char shared_memory[];
          float* tile = (float*)shared_memory;
          for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = A[i];
          __syncthreads();
          if (blockIdx.y == 0)
            for (int i = threadIdx.x; i < n; i += blockDim.x) B[i] = tile[n - 1 - i];""",
    }
    steps = [
        over(fill),
        When(("lt", words, N), (Refuse(0, (words, N)),)),
        When(("eq", words, 13), (Refuse(1, ()),)),
        Launch(reverse, (1, rows, 1), (threads, 1, 1), shared.bytes),
    ]
    numbers = [Parameter(name, "scalar", "int32") for name in ("threads", "rows", "words")]
    parameters = vector("A", "input"), *numbers, vector("B", "output")
    failures = Failure("bounds", "{0} words cannot hold {1}."), Failure("argument", "Unlucky.")
    return make(target, parameters, bodies, steps, failures=failures)


def _headers(dtypes):
    names = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
    return "".join(f"#include <{name}>\n" for dtype, name in names.items() if dtype in dtypes)
