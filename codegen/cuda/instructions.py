"""Device functions that wrap single PTX instructions.

The emulator has functions of the same names, in `include/te_emulator_instructions.h`.

Addresses are generic pointers. A register operand points at one aligned 32-bit word of a local
array. With a constant offset, nvcc keeps that array in registers.
"""

import itertools
import re
import textwrap
from collections.abc import Iterator

_DEVICE = "__device__ __forceinline__"


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


def _tile_load(rank: int) -> str:
    corner = ", ".join(f'"r"(c{dimension})' for dimension in range(rank))
    return f"""\
  if constexpr (Rank == {rank})
    asm volatile("cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {_registers(3, rank)}], [%2];"
                 :: "r"(te_shared_address(shared)), "l"(map), "r"(te_shared_address(barrier)),
                    {corner} : "memory");
"""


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
    "te_fence_proxy": """
DEVICE void te_fence_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}""",
    "te_wgmma_fence": """
DEVICE void te_wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}""",
    "te_wgmma_commit": """
DEVICE void te_wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}""",
    "te_wgmma_wait": """
template <int Pending>
DEVICE void te_wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
}""",
    "te_hold": """
// Keeps the compiler from moving the uses of these registers across a wgmma's fence or wait.
template <int Words>
DEVICE void te_hold(float* registers) {
#pragma unroll
  for (int i = 0; i < Words; ++i) asm volatile("" : "+f"(registers[i]) :: "memory");
}

template <int Words>
DEVICE void te_hold(void* registers) {
#pragma unroll
  for (int i = 0; i < Words; ++i) asm volatile("" : "+r"(((unsigned*)registers)[i]) :: "memory");
}""",
    "te_wgmma": """
template <typename T, int N, int TransA, int TransB>
DEVICE void te_wgmma(float* d0, float* d1, unsigned long long a,
                                         unsigned long long b);""",
    "te_wgmma_registers": """
template <typename T, int N, int TransB>
DEVICE void te_wgmma_registers(float* d0, float* d1,
    const T* a0, const T* a1, const T* a2, const T* a3, unsigned long long b);""",
    "te_barrier_init": """
DEVICE void te_barrier_init(unsigned long long* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(te_shared_address(barrier)), "r"(count) : "memory");
}""",
    "te_barrier_expect": """
DEVICE void te_barrier_expect(unsigned long long* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(te_shared_address(barrier)), "r"(bytes) : "memory");
}""",
    "te_barrier_arrive": """
DEVICE void te_barrier_arrive(unsigned long long* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(te_shared_address(barrier)) : "memory");
}""",
    "te_barrier_wait": """
// Waits for the end of the phase with this parity. On a new barrier, 1 passes at once.
DEVICE void te_barrier_wait(unsigned long long* barrier, int parity) {
  asm volatile("{ .reg .pred done; again: "
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               :: "r"(te_shared_address(barrier)), "r"(parity) : "memory");
}""",
    "te_map_start": """
// Zeros mean no interleaving, and zeros outside the tensor. Elements are unsigned integers.
template <int ElementBytes, int Rank, int SwizzleBytes>
DEVICE void te_map_start(void* staging, const void* base) {
  const unsigned long long map = te_shared_address(staging);
#pragma unroll
  for (int i = 0; i < 8; ++i) ((uint4*)staging)[i] = make_uint4(0, 0, 0, 0);
  asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;"
               :: "l"(map), "l"(__cvta_generic_to_global(base)) : "memory");
  asm volatile("tensormap.replace.tile.rank.shared::cta.b1024.b32 [%0], %1;"
               :: "l"(map), "n"(Rank - 1) : "memory");
  asm volatile("tensormap.replace.tile.elemtype.shared::cta.b1024.b32 [%0], %1;"
               :: "l"(map), "n"(ElementBytes / 2) : "memory");
  asm volatile("tensormap.replace.tile.swizzle_mode.shared::cta.b1024.b32 [%0], %1;"
               :: "l"(map), "n"(SwizzleBytes == 128 ? 3 : SwizzleBytes / 32) : "memory");
}""",
    "te_map_dimension": """
template <int Dimension>
DEVICE void te_map_dimension(void* staging, int extent, int box,
                                                 long long stride_bytes) {
  const unsigned long long map = te_shared_address(staging);
  asm volatile("tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], %1, %2;"
               :: "l"(map), "n"(Dimension), "r"(box) : "memory");
  asm volatile("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], %1, %2;"
               :: "l"(map), "n"(Dimension), "r"(extent) : "memory");
  asm volatile("tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%0], %1, %2;"
               :: "l"(map), "n"(Dimension), "r"(1) : "memory");
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 5
  stride_bytes >>= 4;  // as these versions take it
#endif
  if constexpr (Dimension > 0)
    asm volatile("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], %1, %2;"
                 :: "l"(map), "n"(Dimension - 1), "l"(stride_bytes) : "memory");
}""",
    "te_map_publish": """
// The empty bulk group waits until the staging memory has been read, as in Triton.
DEVICE void te_map_publish(void* global, const void* staging) {
  __syncwarp();
  asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
               ".sync.aligned [%0], [%1], 128;"
               :: "l"(__cvta_generic_to_global(global)),
                  "l"((unsigned long long)te_shared_address(staging)) : "memory");
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(global) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
}""",
    "te_load_tile": """
template <int Rank>
DEVICE void te_load_tile(void* shared, const void* map,
    unsigned long long* barrier, int c0, int c1 = 0, int c2 = 0, int c3 = 0, int c4 = 0) {
"""
    + "".join(map(_tile_load, range(1, 6)))
    + "}",
}

# The emulator compiles this too, and decodes the bits. Its fields count chunks of 16 bytes.
_DESCRIPTOR = f"""
{_DEVICE} unsigned long long te_descriptor(const void* shared, int leading_bytes,
                                                            int stride_bytes, int swizzle_bytes,
                                                            int chunks = 0) {{
  const unsigned mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3;
  const unsigned low = (te_shared_address(shared) >> 4 & 0x3fff) | leading_bytes >> 4 << 16;
  return (unsigned long long)(stride_bytes >> 4 | mode << 30) << 32 | (low + chunks);
}}
"""

_WARP_GROUP = f"""
// The shuffle tells nvcc that a warp has one value, so descriptors stay in uniform registers.
{_DEVICE} int te_warp_group() {{ return __shfl_sync(0xffffffff, threadIdx.x / 128, 0); }}
"""

_WGMMA = re.compile(r"\bte_wgmma(_registers)?<(\w+), (\d+), ([01](?:, [01])?)>\(")

_PTX_TYPES = {
    "half": "f16", "__nv_bfloat16": "bf16", "float": "tf32", "signed char": "s8",
    "unsigned char": "u8",
}  # fmt: skip


def definitions(code: str) -> str:
    """The functions for the instructions that `code` calls."""
    portable = _DESCRIPTOR * ("te_descriptor(" in code) + _WARP_GROUP * ("te_warp_group(" in code)
    parts = [*_mma_overloads(code), *itertools.starmap(_wgmma, sorted(set(_WGMMA.findall(code))))]
    for name, definition in reversed(_FUNCTIONS.items()):
        if any(f"{name}{sign}" in text for text in (code, portable, *parts) for sign in "(<"):
            parts.insert(0, definition.lstrip().replace("DEVICE", _DEVICE))
    return "#ifdef __CUDACC__\n{}\n#endif\n{}".format("\n\n".join(parts), portable) if parts else ""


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


def _wgmma(suffix: str, type_: str, columns: str, transposes: str) -> str:
    """A product of 64 rows and depth 16. With `suffix`, A is in registers."""
    count = int(columns) // 2
    sums = [f'"+f"(d{i // 2 % 2}[{i // 4 * 2 + i % 2}])' for i in range(count)]
    if suffix:
        parameters = ", ".join(f"const {type_}* a{i}" for i in range(4))
        inputs = [f'"r"(te_word(a{i}))' for i in range(4)]
    else:
        parameters, inputs = "unsigned long long a", ['"l"(a)']
    a = _registers(count, 4) if suffix else f"%{count}"
    form = f"m64n{columns}k16.f32.{_PTX_TYPES[type_]}.{_PTX_TYPES[type_]}"
    # The three 1s keep the old sums, and the signs of A and B.
    operands = f"{_registers(0, count)}, {a}, %{count + len(inputs)}, 1, 1, 1, {transposes};"
    lines = [
        *(f'"{line} "' for line in textwrap.wrap(operands, 90)),
        *textwrap.wrap(f": {', '.join(sums)}", 94),
        f': {", ".join(inputs)}, "l"(b) : "memory");',
    ]
    return (
        f"template <>\n{_DEVICE} void te_wgmma{suffix}<{type_}, {columns}, {transposes}>(\n"
        f"    float* d0, float* d1, {parameters}, unsigned long long b) {{\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.{form} "\n'
        + textwrap.indent("\n".join(lines), " " * 6)
        + "\n}"
    )
