"""The C++ types of dtypes, and the device functions that generated code may call.

The functions give `te.ir.semantics` where C++ leaves a result undefined or defines another.
"""

import re

from te import dtypes
from te.codegen.cuda import instructions

C_TYPES = {
    "bool": "bool", "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned",
    "uint64": "unsigned long long", "float16": "half", "bfloat16": "__nv_bfloat16",
    "float32": "float", "float64": "double", dtypes.HANDLE: "const void*",
}  # fmt: skip


def _binary(name: str, *lines: str) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"template <typename T>\n__device__ __forceinline__ T {name}(T a, T b) {{\n{body}}}\n"


def _function(signature: str, *lines: str) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"__device__ __forceinline__ {signature} {{\n{body}}}\n"


def _wrapping(name: str, symbol: str) -> str:
    return _binary(name, f"return (T)((unsigned long long)a {symbol} (unsigned long long)b);")


def _extremum(op: str, symbol: str) -> str:
    """From sm_80, one instruction passes a NaN on and puts -0 below 0. C++ takes several."""
    fast = _function(
        f"float te_{op}(float a, float b)",
        f'asm("{op}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));',
        "return a;",
    )
    tie = f"a == b && signbit((float){'a' if op == 'min' else 'b'})"
    plain = _binary(f"te_{op}", f"return a {symbol} b || a != a || ({tie}) ? a : b;")
    return f"{plain}#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800\n{fast}#endif\n"


def _for_floats(name: str, parameters: str, *lines: str) -> str:
    """A function in float and in double. `$` marks where a C function's name takes an `f`."""
    forms = (
        _function(f"T {name}({parameters})", *lines).replace("$", suffix).replace("T ", f"{type_} ")
        for type_, suffix in (("float", "f"), ("double", ""))
    )
    return "".join(forms)


def _saturating(name: str, result: str, intrinsic: str) -> str:
    return "".join(
        _function(
            f"{result} {name}({type_} x)", f"return x != x ? 0 : __{type_}2{intrinsic}_rz(x);"
        )
        for type_ in ("float", "double")
    )


def _next_half(name: str, type_: str, stem: str) -> str:
    return _function(
        f"{type_} {name}({type_} from, {type_} to)",
        f"const float x = __{stem}2float(from), y = __{stem}2float(to);",
        "if (x != x) return from;",
        "if (y != y || x == y) return to;",
        f"if (x == 0) return __ushort_as_{stem}(y < 0 ? 0x8001 : 1);",
        f"return __ushort_as_{stem}(__{stem}_as_ushort(from) + ((x < y) == (x > 0) ? 1 : -1));",
    )


def _packing(dtype: str, type_: str, stem: str) -> str:
    return _function(
        f"void te_pack_{dtype}({type_}* pair, float low, float high)",
        "#ifdef __CUDACC__",
        f"*({type_}2*)pair = __floats2{stem}2_rn(low, high);",
        "#else",
        f"pair[0] = __float2{stem}(low), pair[1] = __float2{stem}(high);",
        "#endif",
    )


def _dp4a(signs: str) -> str:
    factors = ", ".join(f"int {x}{n}" for x in "ab" for n in range(4))
    return _function(
        f"int te_dp4a_{signs}(int sum, {factors})",
        "#if defined(__CUDACC__) && __CUDA_ARCH__ >= 610",
        f'asm("dp4a.{signs[0]}32.{signs[1]}32 %0, %1, %2, %0;" : "+r"(sum)',
        '    : "r"(te_bytes(a0, a1, a2, a3)), "r"(te_bytes(b0, b1, b2, b3)));',
        "return sum;",
        "#else",
        "return (unsigned)sum + (a0 * b0 + a1 * b1 + a2 * b2 + a3 * b3);",
        "#endif",
    )


# Each comes after those that it calls.
_FUNCTIONS = {
    "te_add": _wrapping("te_add", "+"),
    "te_sub": _wrapping("te_sub", "-"),
    "te_mul": _wrapping("te_mul", "*"),
    "te_abs": "template <typename T>\n"
    + _function("T te_abs(T a)", "return a < 0 ? te_sub((T)0, a) : a;"),
    "te_min": _extremum("min", "<"),
    "te_max": _extremum("max", ">"),
    "te_udiv": _binary("te_udiv", "return b == 0 ? 0 : a / b;"),
    "te_umod": _binary("te_umod", "return b == 0 ? 0 : a % b;"),
    "te_truncdiv": _binary("te_truncdiv", "return b == 0 || b == -1 ? te_mul(a, b) : a / b;"),
    "te_truncmod": _binary("te_truncmod", "return b == 0 || b == -1 ? 0 : a % b;"),
    "te_floordiv": _binary(
        "te_floordiv",
        "const T rest = te_truncmod(a, b);",
        "return te_truncdiv(a, b) - (rest != 0 && (rest < 0) != (b < 0));",
    ),
    "te_floormod": _binary(
        "te_floormod",
        "const T rest = te_truncmod(a, b);",
        "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",
    ),
    "te_shift_left": _binary(
        "te_shift_left",
        "return (unsigned long long)b < 8 * sizeof(T) ? (T)((unsigned long long)a << b) : 0;",
    ),
    "te_shift_right": _binary(
        "te_shift_right",
        "return (unsigned long long)b < 8 * sizeof(T) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1;",
    ),
    "te_sigmoid": _for_floats(
        "te_sigmoid",
        "T x",
        "const T small = exp$(-fabs$(x));",
        "return (x < 0 ? small : 1) / (1 + small);"
    ),
    "te_exp2": "// Two units in the last place, and no subnormal results.\n"
    + _function(
        "float te_exp2(float x)",
        "#ifdef __CUDACC__",
        'asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));',
        "return x;",
        "#else",
        "return x < -126 ? 0 : exp2f(x);",
        "#endif",
    ),
    "te_pack_float16": _packing("float16", "half", "half"),
    "te_pack_bfloat16": _packing("bfloat16", "__nv_bfloat16", "bfloat16"),
    "te_bytes": _function(
        "unsigned te_bytes(unsigned a, unsigned b, unsigned c, unsigned d)",
        "return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24;",
    ),
    **{f"te_dp4a_{signs}": _dp4a(signs) for signs in ("ss", "uu", "us", "su")},
    "te_ldexp": _for_floats(
        "te_ldexp", "T x, T n", "return ldexp$(x, n > 9999 ? 9999 : n > -9999 ? (int)n : -9999);"
    ),
    "te_to_int32": _saturating("te_to_int32", "int", "int"),
    "te_to_int64": _saturating("te_to_int64", "long long", "ll"),
    "te_to_uint64": _function(
        "unsigned long long te_to_uint64(double x)",
        "return x > 0 ? __double2ull_rz(x) : (unsigned long long)te_to_int64(x);",
    ),
    "te_next_float16": _next_half("te_next_float16", "half", "half"),
    "te_next_bfloat16": _next_half("te_next_bfloat16", "__nv_bfloat16", "bfloat16"),
    "te_fail": "// Records the first check that fails, for the host to report.\n"
    + _function(
        "void te_fail(unsigned long long* status, int check, long long a = 0, long long b = 0,\n"
        "                                        long long c = 0, long long d = 0)",
        "if (atomicCAS(status, 0ull, check + 1ull) != 0) return;",
        "status[1] = a, status[2] = b, status[3] = c, status[4] = d;",
    ),
}  # fmt: skip


def preamble(code: str) -> str:
    """The includes and the device functions that `code` needs."""
    parts: list[str] = []
    for name, definition in reversed(_FUNCTIONS.items()):
        if any(f"{name}(" in text for text in (code, *parts)):
            parts.insert(0, definition)
    parts.append(instructions.definitions(code))
    text = "\n".join([*parts, code])
    headers = {
        "cuda_fp16.h": r"\bhalf\b|2half|half2|half_as_",
        "cuda_bf16.h": r"bfloat16",
        "mma.h": r"wmma::",
    }
    lines = [f"#include <{name}>\n" for name, sign in headers.items() if re.search(sign, text)]
    if "wmma::" in text:
        lines.append("\nnamespace wmma = nvcuda::wmma;\n")
    return "".join(f"{part}\n" for part in ["".join(lines), *parts] if part)
