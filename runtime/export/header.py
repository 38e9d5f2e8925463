"""The C header of an exported library."""

import re

from te.ir.expr import integer
from te.runtime.signature import Signature

FIRST_LINE = "/* Written by te's export_library. */\n"
_IDENTITY = "\0"  # holds a place. No name can bring this character into a header.

# The same in every header, so that a program can include several.
_COMMON = """\
#ifndef TE_ABI_VERSION
#define TE_ABI_VERSION 1

/* An array is dense, row-major and aligned to its element, and has one size for each axis.
   An output overlaps no other argument. A scalar's data points at its value. */
typedef struct te_argument {
    void *data;
    const int64_t *shape;
} te_argument;

/* All zero selects the defaults. Calls that overlap in time each need their own. */
typedef struct te_options {
    int64_t threads;         /* 1 to 1024, or 0 for TE_NUM_THREADS or else every core */
    void *workspace;         /* aligned to 64 bytes, or NULL for the library's own */
    int64_t workspace_bytes;
    int64_t details[4];      /* set by a call that fails: {0} to {3} of its message */
} te_options;

enum {
    TE_INVALID_CALL = -3,
    TE_OUT_OF_MEMORY = -2,
    TE_UNSUPPORTED_CPU = -1,
    TE_OK = 0,
    TE_NEEDS_WORKSPACE = 1,  /* details: the bytes that the caller's workspace must have */
    TE_WRONG_SHAPE = 2,      /* details: the argument, the axis, the expected size */
    TE_FIRST_FAILURE = 4     /* and above: a check of this kernel, such as one on an index */
};

#endif
"""


_CUDA = """
#ifndef TE_CUDA_ABI_VERSION
#define TE_CUDA_ABI_VERSION 1

/* Arrays are in device memory, and scalars and shapes on the host. The kernel runs in the calling
   thread's current context, or else in the primary one of the first GPU. */
typedef struct te_cuda_options {
    void *stream;            /* a CUstream or cudaStream_t, or NULL for the default stream */
    void *workspace;         /* device memory aligned to 256 bytes, or NULL for the library's own */
    int64_t workspace_bytes;
    int64_t details[4];      /* set by a call that fails: {0} to {3} of its message */
} te_cuda_options;

enum {
    TE_CANNOT_CAPTURE = -6,
    TE_LAUNCH_TOO_LARGE = -5,
    TE_DRIVER_ERROR = -4     /* details: the CUresult */
};

#endif
"""


def prefix(signature: Signature) -> str:
    """What the names of a library's symbols start with."""
    return "te_" + re.sub(r"\W", "_", signature.name, flags=re.ASCII)


def for_cpu(signature: Signature) -> str:
    return _text(signature, _COMMON, "te_options")


def for_gpu(signature: Signature) -> str:
    return _text(signature, _COMMON + _CUDA, "te_cuda_options")


def _text(signature: Signature, common: str, options: str) -> str:
    name = prefix(signature)
    lines = []
    for number, each in enumerate(x for x in signature.parameters if x.role != "constant"):
        sizes = ", ".join(each.shape_text or map(str, each.shape))
        shape = "" if each.role == "scalar" else f"[{sizes}]"
        shape += f", aligned to {each.alignment} bytes" * (each.alignment > 1)
        lines.append(_in_comment(f"     {number}  {each.role} {each.name}: {each.dtype}{shape}"))
    arguments = "\n".join(lines)
    return f"""{FIRST_LINE}#if defined({name}_included) && {name}_included + 0 != {_IDENTITY}
#error "Two different kernels are both called {name}. Give each a name of its own."
#endif

#ifndef {name}_included
#define {name}_included {_IDENTITY}

#include <stdint.h>

{common}{_workspace(name, signature)}
#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the kernel and returns a status. The options may be NULL. The arguments are:
{arguments}
*/
int32_t {name}_run(const te_argument *arguments, {options} *options);

/* The message for a status. It is never NULL, and is not to be freed. */
const char *{name}_error(int32_t status);

#ifdef __cplusplus
}}
#endif

#endif
"""


def identified(header: str, identity: int) -> str:
    """With the number of the kernel's code. A dynamic linker picks among namesakes in silence."""
    return header.replace(_IDENTITY, f"{identity:#010x}")


def _workspace(name: str, signature: Signature) -> str:
    fixed, each = map(integer, signature.workspace)
    if not signature.steps or fixed is None or each is None:
        return ""
    return f"""
/* The size of a workspace for calls with at most this many threads. */
#define {name}_workspace_bytes(threads) (INT64_C({fixed}) + INT64_C({each}) * (threads))
"""


def _in_comment(line: str) -> str:
    """A user's name must not end the comment, nor start another."""
    return re.sub(r"[^ -~]|[?\\]|(?<=\*)/|/(?=\*)", "_", line)
