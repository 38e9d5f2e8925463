// Stands in for the PTX of codegen/cuda/instructions.py. Registers go to the library by value, so
// that local arrays do not escape, and their accesses need no checks.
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
