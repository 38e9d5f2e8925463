// Stands in for the PTX of codegen/cuda/instructions.py. Registers go to the library by value
// where they can, so that local arrays do not escape, and their accesses need no checks.
#pragma once

namespace te_emulator {

template <int digits> struct Narrow;

template <typename T> struct ElementOf;
template <> struct ElementOf<Narrow<11>> { static constexpr auto value = Element::float16; };
template <> struct ElementOf<Narrow<8>> { static constexpr auto value = Element::bfloat16; };
template <> struct ElementOf<float> { static constexpr auto value = Element::float32; };
template <> struct ElementOf<signed char> { static constexpr auto value = Element::int8; };
template <> struct ElementOf<unsigned char> { static constexpr auto value = Element::uint8; };
template <> struct ElementOf<int> { static constexpr auto value = Element::int32; };
template <typename T> constexpr Element element = ElementOf<T>::value;

__forceinline__ unsigned& register_at(const void* address, int line) {
    require_room((unsigned*)address, line);
    return *(unsigned*)address;
}

__forceinline__ Word get_registers(const void* low, const void* high, int line) {
    return register_at(low, line) | Word(register_at(high, line)) << 32;
}

__forceinline__ void set_registers(void* low, void* high, Word both, int line) {
    register_at(low, line) = both;
    register_at(high, line) = both >> 32;
}

}  // namespace te_emulator

template <int Bytes>
inline void te_copy_async(void* shared, const void* global, int valid_bytes, __te_line) {
    static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "cp.async copies 4, 8 or 16 bytes");
    te_emulator::te_emulator_copy_async(line, shared, global, Bytes, valid_bytes);
}

inline void te_copy_commit() { te_emulator::te_emulator_copy_commit(); }

template <int Pending> inline void te_copy_wait() { te_emulator::te_emulator_copy_wait(Pending); }

template <bool Transposed>
__forceinline__ void te_load_matrices(void* r0, void* r1, void* r2, void* r3, const void* row,
                                      __te_line) {
    auto [low, high] = te_emulator::te_emulator_load_matrices(line, row, Transposed);
    te_emulator::set_registers(r0, r1, low, line);
    te_emulator::set_registers(r2, r3, high, line);
}

template <typename Sum, typename A, typename B>
__forceinline__ void te_mma(Sum* c0, Sum* c1, const A* a0, const A* a1, const A* a2, const A* a3,
                            const B* b0, const B* b1, __te_line) {
    using namespace te_emulator;
    static_assert(sizeof(A) == 1 ? sizeof(B) == 1 && element<Sum> == Element::int32
                                 : element<A> == element<B> && element<Sum> == Element::float32,
                  "these operands do not go with these accumulators");
    auto [low, high] = te_emulator_mma_registers(
        {line, element<A>, element<B>}, get_registers(c0, c0 + 1, line),
        get_registers(c1, c1 + 1, line), get_registers(a0, a1, line), get_registers(a2, a3, line),
        get_registers(b0, b1, line));
    set_registers(c0, c0 + 1, low, line);
    set_registers(c1, c1 + 1, high, line);
}

inline void te_fence_proxy() { te_emulator::te_emulator_fence_proxy(); }

// `te_descriptor` is plain C++, and comes with the source.
inline unsigned te_shared_address(const void* shared) {
    return te_emulator::te_emulator_shared_address(shared);
}

namespace te_emulator {

template <typename T, int N> __forceinline__ float* accumulator_row(float* row, int line) {
    static_assert(sizeof(T) == 2 && N % 8 == 0 && N >= 8 && N <= 256, "there is no such wgmma");
    require_room((float (*)[N / 4])row, line);
    return row;
}

}  // namespace te_emulator

// These registers go by address, so that the library hears of every access to them.
template <typename T, int N, int TransA, int TransB>
__forceinline__ void te_wgmma(float* d0, float* d1, unsigned long long a, unsigned long long b,
                              __te_line) {
    using namespace te_emulator;
    te_emulator_wgmma({line, N, element<T>, false, TransA != 0, TransB != 0, a, b},
                      {{accumulator_row<T, N>(d0, line), accumulator_row<T, N>(d1, line)}});
}

template <typename T, int N, int TransB>
__forceinline__ void te_wgmma_registers(float* d0, float* d1, const T* a0, const T* a1, const T* a2,
                                        const T* a3, unsigned long long b, __te_line) {
    using namespace te_emulator;
    te_emulator_wgmma({line, N, element<T>, true, false, TransB != 0, 0, b},
                      {{accumulator_row<T, N>(d0, line), accumulator_row<T, N>(d1, line)},
                       {&register_at(a0, line), &register_at(a1, line), &register_at(a2, line),
                        &register_at(a3, line)}});
}

inline void te_wgmma_fence(__te_line) {
    te_emulator_order_wgmma(te_emulator::Operation::wgmma_fence, line, 0);
}

inline void te_wgmma_commit(__te_line) {
    te_emulator_order_wgmma(te_emulator::Operation::wgmma_commit, line, 0);
}

template <int Pending> inline void te_wgmma_wait(__te_line) {
    te_emulator_order_wgmma(te_emulator::Operation::wgmma_wait, line, Pending);
}

template <int Words> __forceinline__ void te_hold(void* registers, __te_line) {
    te_emulator::require_room((unsigned (*)[Words])registers, line);
    asm volatile("" :: "r"(registers) : "memory");
}

inline void te_barrier_init(unsigned long long* barrier, int count, __te_line) {
    te_emulator::te_emulator_barrier_init(line, barrier, count);
}

inline void te_barrier_expect(unsigned long long* barrier, int bytes, __te_line) {
    te_emulator::te_emulator_barrier_arrive(line, barrier, bytes);
}

inline void te_barrier_arrive(unsigned long long* barrier, __te_line) {
    te_emulator::te_emulator_barrier_arrive(line, barrier, 0);
}

inline void te_barrier_wait(unsigned long long* barrier, int parity, __te_line) {
    te_emulator::te_emulator_barrier_wait(line, barrier, parity);
}

template <int ElementBytes, int Rank, int SwizzleBytes>
inline void te_map_start(void* staging, const void* base, __te_line) {
    static_assert(ElementBytes == 1 || ElementBytes == 2 || ElementBytes == 4 || ElementBytes == 8);
    static_assert(Rank >= 1 && Rank <= 5);
    static_assert(!SwizzleBytes || SwizzleBytes == 32 || SwizzleBytes == 64 || SwizzleBytes == 128);
    te_emulator::te_emulator_map_start(line, staging, base, ElementBytes, Rank, SwizzleBytes);
}

template <int Dimension>
inline void te_map_dimension(void* staging, int extent, int box, long long stride_bytes,
                             __te_line) {
    static_assert(Dimension >= 0 && Dimension < 5);
    te_emulator::te_emulator_map_dimension(line, staging, Dimension, extent, box, stride_bytes);
}

inline void te_map_publish(void* global, const void* staging, __te_line) {
    te_emulator::te_emulator_map_publish(line, global, staging);
}

template <int Rank>
inline void te_load_tile(void* shared, const void* map, unsigned long long* barrier, int c0,
                         int c1 = 0, int c2 = 0, int c3 = 0, int c4 = 0, __te_line) {
    te_emulator::te_emulator_load_tile(line, shared, map, barrier, Rank, c0, c1, c2, c3, c4);
}
