"""Byte offsets in the structures of the kernel ABI, which `te.runtime.signature` defines."""

from collections.abc import Sequence

from te.codegen.llvm.builder import Function, Value

# te_argument
SHAPE, ARGUMENT_BYTES = 8, 16
# te_context
PARALLEL_FOR, THREADS, WORKSPACE, WORKSPACE_BYTES, CALLBACK, STATUS, DETAILS = (
    0,
    16,
    24,
    32,
    40,
    48,
    56,
)


def write_details(function: Function, context: Value, details: Sequence[Value]) -> None:
    for number, detail in enumerate(details):
        function.store(detail, function.offset(context, DETAILS + 8 * number))
