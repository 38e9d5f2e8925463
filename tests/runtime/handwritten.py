"""Kernels written in LLVM IR, for the parts of the ABI that no schedule can steer."""

from te.runtime.cpu_kernel import kernel_of
from te.runtime.native.compiler import Source
from te.runtime.program import Program
from te.runtime.signature import Parameter, Signature, dimension

TYPES = """
%Argument = type {ptr, ptr}
%Context = type {ptr, ptr, i64, ptr, i64, ptr, i64, [4 x i64]}
"""
DO_NOTHING = "define i32 @kernel(ptr %arguments, ptr %context) { ret i32 0 }"


def source(text, **changes):
    """With `changes` to what its object code says about itself."""
    result = Source(TYPES + text, "kernel")
    vars(result)["object_code"] = result.object_code._replace(**changes)
    return result


def load(host, parameters=(), constants=(), **fields):
    return kernel_of(
        Program(Signature("handwritten", tuple(parameters), **fields), host, constants), ()
    )


def build(text, parameters=(), constants=(), **fields):
    return load(source(text), parameters, constants, **fields)


def parallel_loop(body, helpers="", **fields):
    """A kernel (out, count) that runs `body` for each %i below count, in parallel.

    The body sees %out (int64), %worker, %context, %arguments and %closure. The kernel returns the
    context's status.
    """
    text = f"""
    define i32 @kernel(ptr %arguments, ptr %context) {{
      %closure = alloca {{ptr, ptr}}
      %context.at = getelementptr ptr, ptr %closure, i64 1
      store ptr %arguments, ptr %closure
      store ptr %context, ptr %context.at
      %scalar.at = getelementptr %Argument, ptr %arguments, i64 1
      %count.at = load ptr, ptr %scalar.at
      %count = load i64, ptr %count.at
      %parallel_for = load ptr, ptr %context
      call void %parallel_for(ptr %context, ptr @task, ptr %closure, i64 %count)
      %status.at = getelementptr %Context, ptr %context, i32 0, i32 6
      %status = load i32, ptr %status.at
      ret i32 %status
    }}

    define internal void @task(ptr %closure, i64 %begin, i64 %end, i64 %worker) {{
    start:
      %arguments = load ptr, ptr %closure
      %context.at = getelementptr ptr, ptr %closure, i64 1
      %context = load ptr, ptr %context.at
      %out = load ptr, ptr %arguments
      br label %each
    each:
      %i = phi i64 [%begin, %start], [%next, %each]
      {body}
      %next = add i64 %i, 1
      %has_more = icmp slt i64 %next, %end
      br i1 %has_more, label %each, label %done
    done:
      ret void
    }}
    """
    parameters = [
        Parameter("out", "output", "int64", (dimension(0, 0),)),
        Parameter("count", "scalar", "int64"),
    ]
    return build(text + helpers, parameters, parallel=True, **fields)
