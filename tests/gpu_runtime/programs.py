"""CUDA kernels that are written by hand, so that the runtime is tested without the generator."""

from dataclasses import replace

import numpy as np

import te
from te.codegen.llvm.program import host_program
from te.ir import make as ops
from te.ir import stmt as ir
from te.ir.expr import ONE, ZERO, Address, Failure, Var, address, const
from te.runtime.gpu.code import Code
from te.runtime.gpu.functions import Argument, Function, SharedBuffer
from te.runtime.gpu.kernel import kernel_of
from te.runtime.program import Program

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


class Maker:
    """Collects the parameters and functions of one kernel, whose arrays have one shape."""

    def __init__(self, rank=1):
        self.shape = tuple(Var(f"n{axis}") for axis in range(rank))
        self.count = ops.product(self.shape)
        self.parameters, self.functions, self.texts = [], [], []

    def array(self, name, role, dtype="float32", shape=None):
        buffer = ir.Buffer(name, dtype, self.shape if shape is None else shape)
        is_first = not any(each.extents for each in self.parameters)
        extents = self.shape if is_first else tuple(Var("size") for _ in buffer.shape)
        self.parameters.append(ir.Parameter(name, role, buffer, extents * (role != "constant")))
        return address(buffer, [ZERO])

    def scalar(self, name, dtype="int32", type_=None):
        self.parameters.append(ir.Parameter(name, "scalar", Var(name, type_ or dtype, dtype)))
        return self.parameters[-1].target

    def temporary(self):
        buffer = ir.Buffer("T", "float32", self.shape)
        return ir.Allocate(buffer), address(buffer, [ZERO])

    def launch(self, symbol, text, reads, writes, extents=None, shared=None, status=False):
        """`reads` and `writes` map the function's parameters to addresses and numbers."""
        values = {"n": self.count} | reads | writes
        arguments = [
            Argument(name, "pointer", x.buffer.dtype, name in writes)
            if isinstance(x, Address)
            else Argument(name, "value", x.dtype)
            for name, x in values.items()
        ] + [Argument("status", "status", "uint64", True)] * status
        buffers = (SharedBuffer("A.shared", "tile", "float32", None),) * (shared is not None)
        self.functions.append(Function(symbol, "B", tuple(arguments), buffers))
        declared = ", ".join(
            f"{'const ' * (not x.written)}{C_TYPES[x.dtype]}{'*' * (x.kind != 'value')} {x.name}"
            for x in arguments
        )
        self.texts.append(f'extern "C" __global__ void {symbol}({declared}) {{\n{text}\n}}\n')
        extents = extents or (ops.ceildiv(values["n"], 32), ONE, ONE, const(32), ONE, ONE)
        dynamic, parts = (ZERO, ()) if shared is None else (shared, (ZERO, shared))
        return ir.Launch(
            symbol, len(self.functions) - 1, extents, dynamic, (*values.values(),), parts
        )

    def kernel(self, target, body, *, failures=(), constants=(), head="", alignment=1, **code):
        function = ir.Function("f", tuple(self.parameters), (), tuple(body), self.count)
        program, target = host_program(function, failures, (), None), te.Target(target)
        parameters = tuple(replace(x, alignment=alignment) for x in program.signature.parameters)
        source, functions = head + "".join(self.texts), tuple(self.functions)
        device = Code("f", source, functions, target, target.emulation, **code)
        signature = replace(program.signature, parameters=parameters)
        return kernel_of(Program(signature, program.host, constants, device), ())


def add(target, names="ABC", **options):
    """C = A + B."""
    m = Maker()
    A, B, C = map(m.array, names, ("input", "input", "output"))
    launch = m.launch("add", f"{EACH} C[i] = A[i] + B[i];", {"A": A, "B": B}, {"C": C})
    return m.kernel(target, [launch], **options)


def copy(target, dtype="float32"):
    """B = A, for matrices."""
    m = Maker(rank=2)
    A, B = m.array("A", "input", dtype), m.array("B", "output", dtype)
    launch = m.launch("copy", f"{EACH} B[i] = A[i];", {"A": A}, {"B": B})
    return m.kernel(target, [launch], head=_headers([dtype]))


def wide_copy(target):
    """B = A, sixteen bytes at a time."""
    m = Maker()
    A, B = m.array("A", "input"), m.array("B", "output")
    text = f"{EACH} ((float4*)B)[i] = ((const float4*)A)[i];"
    launch = m.launch("wide", text, {"n": ops.floordiv(m.count, 4), "A": A}, {"B": B})
    return m.kernel(target, [launch], alignment=16)


def chain(target, stages=4):
    """B = A + stages, by way of a temporary for each stage but the last."""
    m, body = Maker(), []
    x, B = m.array("A", "input"), m.array("B", "output")
    for stage in range(stages):
        *allocation, y = [B] if stage == stages - 1 else m.temporary()
        body += (
            *allocation,
            m.launch(f"stage{stage}", f"{EACH} y[i] = x[i] + 1;", {"x": x}, {"y": y}),
        )
        x = y
    return m.kernel(target, body)


def running_sum(target):
    """B[t] = B[t - 1] + A[t], with a launch for each row."""
    m, t = Maker(rank=2), Var("t")
    A, B = m.array("A", "input"), m.array("B", "output")
    text = f"{EACH} B[t * n + i] = A[t * n + i] + (t ? B[(t - 1) * n + i] : 0.f);"
    launch = m.launch("step", text, {"n": m.shape[1], "t": t, "A": A}, {"B": B})
    return m.kernel(target, [ir.For(t, ZERO, m.shape[0], ir.LoopKind.SERIAL, (launch,))])


def lookup(target):
    """B = W[I], for the constant W = [10, 20, 30], with a check in the kernel."""
    m = Maker()
    I, B = m.array("I", "input", "int32"), m.array("B", "output")
    W = m.array("W", "constant", shape=(const(3),))
    text = f"""{EACH} {{
      if (I[i] >= 0 && I[i] < 3) B[i] = W[I[i]];
      else if (atomicCAS(status, 0ull, 1ull) == 0) status[1] = (long long)I[i];
    }}"""
    return m.kernel(
        target,
        [m.launch("lookup", text, {"I": I, "W": W}, {"B": B}, status=True)],
        failures=[Failure("bounds", "B reads W[{0}], but W has 3 elements.")],
        constants=[np.array([10, 20, 30], "float32")],
    )


def scalars(target, dtypes):
    """Stores scalars of these dtypes into one output each."""
    m = Maker(rank=0)
    values = {f"x{i}": m.scalar(f"x{i}", dtype) for i, dtype in enumerate(dtypes)}
    results = {f"Y{i}": m.array(f"Y{i}", "output", dtype) for i, dtype in enumerate(dtypes)}
    text = " ".join(f"*Y{i} = x{i};" for i in range(len(dtypes)))
    launch = m.launch("store", text, values, results, (ONE,) * 6)
    return m.kernel(target, [launch], head=_headers(dtypes))


def limited(target):
    """Fills B with ones, then reverses A into it through `words` of dynamic shared memory.

    The second launch has the given extents, and `words` must be at least n and not 13.
    """
    m = Maker()
    A = m.array("A", "input")
    threads, rows, words = (m.scalar(x, type_="index") for x in ("threads", "rows", "words"))
    B = m.array("B", "output")
    text = """
      extern __shared__ __align__(16) unsigned char shared_memory[];
      float* tile = (float*)shared_memory;
      for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = A[i];
      __syncthreads();
      if (blockIdx.y == 0)
        for (int i = threadIdx.x; i < n; i += blockDim.x) B[i] = tile[n - 1 - i];"""
    too_few, unlucky = (
        Failure("bounds", "{0} words cannot hold {1}."),
        Failure("argument", "Unlucky."),
    )
    extents = ONE, rows, ONE, threads, ONE, ONE
    body = [
        m.launch("fill", f"{EACH} B[i] = 1;", {}, {"B": B}),
        ir.If(ops.lt(words, m.count), (ir.Abort(too_few, (words, m.count)),)),
        ir.If(ops.eq(words, 13), (ir.Abort(unlucky, ()),)),
        m.launch("reverse", text, {"A": A}, {"B": B}, extents, shared=ops.mul(words, 4)),
    ]
    return m.kernel(target, body)


def _headers(dtypes):
    names = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
    return "".join(f"#include <{name}>\n" for dtype, name in names.items() if dtype in dtypes)
