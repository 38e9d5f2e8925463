"""Byte offsets in the structures of the kernel ABI, which `te.runtime.signature` defines."""

from collections.abc import Sequence

from te import dtypes
from te.codegen.llvm.builder import Function, Value
from te.ir.expr import Var

CONTEXT, WORKSPACE = Var("context", dtypes.HANDLE), Var("workspace", dtypes.HANDLE)
# te_argument
SHAPE, ARGUMENT_BYTES = 8, 16
# te_context
PARALLEL_FOR, THREADS, WORKSPACE_AT, WORKSPACE_BYTES = 0, 16, 24, 32
CALLBACK, STATUS, DETAILS = 40, 48, 56


def write_details(function: Function, context: Value, details: Sequence[Value]) -> None:
    for number, detail in enumerate(details):
        function.store(detail, function.offset(context, DETAILS + 8 * number))
