"""Device functions that wrap single PTX instructions.

The emulator has functions of the same names, in `include/te_emulator_instructions.h`.

Addresses are generic pointers. A register operand points at one aligned 32-bit word of a local
array. With a constant offset, nvcc keeps that array in registers.
"""

import itertools
import re
from collections.abc import Iterator

_DEVICE = "__device__ __forceinline__"

# Each comes after those that it calls.
_FUNCTIONS = {
    "te_shared_address": """
DEVICE unsigned te_shared_address(const void* shared) {
  return (unsigned)__cvta_generic_to_shared(shared);
}""",
    "te_copy_async": """
// Bytes beyond the valid ones are not read, and become zeros.
template <int Bytes>
DEVICE void te_copy_async(void* shared, const void* global, int valid_bytes) {
#if __CUDA_ARCH__ >= 800
  if (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(te_shared_address(shared)), "l"(global), "r"(valid_bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 :: "r"(te_shared_address(shared)), "l"(global), "r"(valid_bytes), "n"(Bytes)
                 : "memory");
#else
  struct __align__(Bytes) Chunk { unsigned words[Bytes / 4]; };
  *(Chunk*)shared = valid_bytes == Bytes ? *(const Chunk*)global : Chunk{};
  if (valid_bytes != Bytes)
    for (int i = 0; i < valid_bytes; ++i) ((char*)shared)[i] = ((const char*)global)[i];
#endif
}""",
    "te_copy_commit": """
DEVICE void te_copy_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}""",
    "te_copy_wait": """
template <int Pending>
DEVICE void te_copy_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
}""",
    "te_load_matrices": """
// Lanes 8i to 8i + 7 give the rows of the 8 x 8 matrix that goes to register i.
template <bool Transposed>
DEVICE void te_load_matrices(void* r0, void* r1, void* r2, void* r3,
                                                 const void* row) {
  unsigned &a = *(unsigned*)r0, &b = *(unsigned*)r1, &c = *(unsigned*)r2, &d = *(unsigned*)r3;
  if (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(te_shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(te_shared_address(row)) : "memory");
}""",
    "te_word": """
DEVICE unsigned te_word(const void* word) { return *(const unsigned*)word; }""",
    "te_tf32": """
DEVICE unsigned te_tf32(const float* value) {
  unsigned rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(*value));
  return rounded;
}""",
}

_PTX_TYPES = {
    "half": "f16", "__nv_bfloat16": "bf16", "float": "tf32", "signed char": "s8",
    "unsigned char": "u8",
}  # fmt: skip


def definitions(code: str) -> str:
    """What nvcc needs for the instructions that `code` calls."""
    parts = list(_mma_overloads(code))
    for name, definition in reversed(_FUNCTIONS.items()):
        if any(re.search(rf"\b{name}[(<]", text) for text in (code, *parts)):
            parts.insert(0, definition.lstrip().replace("DEVICE", _DEVICE))
    return "#ifdef __CUDACC__\n{}\n#endif\n".format("\n\n".join(parts)) if parts else ""


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


def _mma_overloads(code: str) -> Iterator[str]:
    """Those for the types that `code` names, as each 16-bit float costs nvcc a header."""
    if "te_mma(" not in code:
        return
    named = [type_ for type_ in _PTX_TYPES if re.search(rf"\b{type_}\b", code)]
    for a, b in itertools.product(named, repeat=2):
        if a == b or (a.endswith("char") and b.endswith("char")):
            yield _mma(a, b)


def _mma(a_type: str, b_type: str) -> str:
    """A 16 x 8 product of depth 32 bytes. `c0` has two sums of a row, and `c1` those 8 rows on."""
    is_integer = a_type.endswith("char")
    sum_type, ptx_sum, constraint = ("int", "s32", "r") if is_integer else ("float", "f32", "f")
    depth = 32 if is_integer else 8 if a_type == "float" else 16
    read = "te_tf32" if a_type == "float" else "te_word"

    def instruction(c: list[str], a: list[str], b: list[str]) -> str:
        shape = f"m{8 * len(c)}n8k{depth * len(b) // 2}"
        types = f"{ptx_sum}.{_PTX_TYPES[a_type]}.{_PTX_TYPES[b_type]}.{ptx_sum}"
        sums = [f'"+{constraint}"({row}[{column}])' for row in c for column in (0, 1)]
        d = _registers(0, len(sums))
        factors = f"{_registers(len(sums), len(a))}, {_registers(len(sums) + len(a), len(b))}"
        inputs = ", ".join(f'"r"({read}({name}))' for name in a + b)
        return (
            f'  asm volatile("mma.sync.aligned.{shape}.row.col.{types} "\n'
            f'      "{d}, {factors}, {d};"\n      : {", ".join(sums)}\n      : {inputs});\n'
        )

    c, a, b = ["c0", "c1"], ["a0", "a1", "a2", "a3"], ["b0", "b1"]
    body = instruction(c, a, b)
    # sm_75 has smaller shapes, whose registers are parts of the same layout.
    if is_integer:
        pieces = [instruction([c[i % 2]], [a[i]], [b[i // 2]]) for i in range(4)]
    else:
        pieces = [instruction(c, a[2 * i : 2 * i + 2], [b[i]]) for i in range(2)]
    if is_integer or a_type == "half":
        body = f"#if __CUDA_ARCH__ >= 800\n{body}#else\n{''.join(pieces)}#endif\n"
    parameters = (
        ", ".join(f"{type_}* {name}" for name in names)
        for type_, names in ((sum_type, c), (f"const {a_type}", a), (f"const {b_type}", b))
    )
    return "{} void te_mma({}) {{\n{}}}".format(_DEVICE, ",\n    ".join(parameters), body)
