// Stands in for CUDA's header of this name. The work is done in the library, by matrices.h.
#pragma once

#include "cuda_bf16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

}  // namespace nvcuda::wmma

namespace te_emulator {

template <typename A, typename B> constexpr bool same = false;
template <typename A> constexpr bool same<A, A> = true;
template <typename T, typename... Choices> constexpr bool among = (same<T, Choices> || ...);

template <typename T, int rows, int columns> struct Elements {
    using element_type = T;
    enum { num_elements = rows * columns / 32 };
    T x[num_elements];
};

template <typename T, int rows, int columns>
__forceinline__ Fragment describe(const Elements<T, rows, columns>& fragment, int line) {
    require_room(&fragment, line);
    return {const_cast<T*>(fragment.x), element<T>, rows, columns};
}

}  // namespace te_emulator

namespace nvcuda::wmma {

template <typename Use, int m, int n, int k, typename T, typename Layout = void>
struct fragment : te_emulator::Elements<T, te_emulator::same<Use, matrix_b> ? k : m,
                                        te_emulator::same<Use, matrix_a> ? k : n> {
    static_assert(k == 16 && m * n == 256 && m >= 8 && n >= 8,
                  "the shapes are 16x16x16, 32x8x16 and 8x32x16");
    static_assert(te_emulator::same<Use, accumulator>
                      ? te_emulator::among<T, float, __half, int>
                      : te_emulator::among<T, __half, __nv_bfloat16, signed char, unsigned char>,
                  "a fragment cannot have this element type");
    static_assert(te_emulator::same<Use, accumulator> == te_emulator::same<Layout, void>,
                  "an operand has a layout, and an accumulator has none");
};

template <typename T, int rows, int columns>
inline void fill_fragment(te_emulator::Elements<T, rows, columns>& filled,
                          te_emulator::Exactly<T> value, __te_line) {
    auto part = describe(filled, line);
    te_emulator_fill_fragment(line, &part, te_emulator::reinterpret<te_emulator::Word>(value));
}

template <typename Use, int m, int n, int k, typename T, typename Layout>
inline void load_matrix_sync(fragment<Use, m, n, k, T, Layout>& loaded,
                             const te_emulator::Exactly<T>* memory, unsigned ldm, __te_line) {
    static_assert(!te_emulator::same<Use, accumulator>, "an accumulator needs a layout argument");
    auto part = describe(loaded, line);
    te_emulator_move_matrix(te_emulator::Operation::load_matrix, line, &part, memory, ldm,
                            te_emulator::same<Layout, col_major>);
}

template <int m, int n, int k, typename T>
inline void load_matrix_sync(fragment<accumulator, m, n, k, T>& loaded,
                             const te_emulator::Exactly<T>* memory, unsigned ldm, layout_t layout,
                             __te_line) {
    auto part = describe(loaded, line);
    te_emulator_move_matrix(te_emulator::Operation::load_matrix, line, &part, memory, ldm,
                            layout == mem_col_major);
}

template <int m, int n, int k, typename T>
inline void store_matrix_sync(te_emulator::Exactly<T>* memory,
                              const fragment<accumulator, m, n, k, T>& stored, unsigned ldm,
                              layout_t layout, __te_line) {
    auto part = describe(stored, line);
    te_emulator_move_matrix(te_emulator::Operation::store_matrix, line, &part, memory, ldm,
                            layout == mem_col_major);
}

template <int m, int n, int k, typename D, typename T, typename LayoutA, typename LayoutB,
          typename C>
inline void mma_sync(fragment<accumulator, m, n, k, D>& d,
                     const fragment<matrix_a, m, n, k, T, LayoutA>& a,
                     const fragment<matrix_b, m, n, k, T, LayoutB>& b,
                     const fragment<accumulator, m, n, k, C>& c, bool saturate = false,
                     __te_line) {
    using te_emulator::same;
    static_assert(sizeof(T) == 1    ? same<C, int> && same<D, int>
                  : same<T, __half> ? !same<C, int> && !same<D, int>
                                    : same<C, float> && same<D, float>,
                  "these operands do not go with these accumulators");
    te_emulator::Fragment parts[] = {describe(d, line), describe(a, line), describe(b, line),
                                     describe(c, line)};
    te_emulator_mma(line, parts, saturate);
}

}  // namespace nvcuda::wmma
