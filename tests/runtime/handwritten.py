"""Kernels written in LLVM IR, for the parts of the ABI that no schedule can steer."""

import dataclasses

from te.runtime import loader, support
from te.runtime.kernel import NativeKernel
from te.runtime.signature import ObjectCode, Parameter, Signature

TYPES = """
%Argument = type {ptr, ptr}
%Context = type {ptr, ptr, i64, ptr, i64, ptr, i64, [4 x i64]}
"""


def object_code(text, **changes):
    triple = loader.host_target().triple
    metadata, data = support.compile_source(TYPES + text, triple)
    code = ObjectCode(data, "kernel", triple, (), tuple(metadata["imports"]))
    return dataclasses.replace(code, **changes)


def build(text, parameters, constants=(), **fields):
    signature = Signature("handwritten", tuple(parameters), **fields)
    return NativeKernel(signature, object_code(text), constants, (), lambda fmt: text)


def parallel_loop(task, length=("dim", 0, 0)):
    """A kernel (out, count) that runs `task` over [0, count), with a closure {out, context}."""
    text = """
    define i32 @kernel(ptr %arguments, ptr %context) {
      %closure = alloca {ptr, ptr}
      %out = load ptr, ptr %arguments
      store ptr %out, ptr %closure
      %context.at = getelementptr ptr, ptr %closure, i64 1
      store ptr %context, ptr %context.at
      %scalar.at = getelementptr %Argument, ptr %arguments, i64 1
      %count.at = load ptr, ptr %scalar.at
      %count = load i64, ptr %count.at
      %parallel_for = load ptr, ptr %context
      call void %parallel_for(ptr %context, ptr @task, ptr %closure, i64 %count)
      ret i32 0
    }
    """
    parameters = [Parameter("out", "output", "int64", (length,)), Parameter("n", "scalar", "int64")]
    return build(text + task, parameters, parallel=True)
