// What a compiled kernel asks of the emulator's library. Both are built with this file.
#pragma once

namespace te_emulator {

using Size = decltype(sizeof 0);
using Word = unsigned long long;

// The place of a call in the source. `number` tells apart two calls on one line.
struct Site {
    int line, number;
};

// In the order of their names in state.h.
enum class Operation {
    syncthreads, barrier_wait, syncwarp, activemask, ballot,
    shuffle, shuffle_up, shuffle_down, shuffle_xor,
    fill_fragment, load_matrix, store_matrix, mma,
    ldmatrix, mma_registers, wgmma, wgmma_fence, wgmma_commit, wgmma_wait, map_publish,
};

enum class Element : unsigned char { float16, bfloat16, float32, int8, uint8, int32 };

// One lane's part of a matrix: its `i`th element is number `32 * i + lane` in row-major order.
struct Fragment {
    void* elements;
    Element type;
    int rows, columns;
};

// Four registers of a lane.
struct Registers {
    Word low, high;
};

struct MmaCall {
    int line;
    Element a, b;
};

struct WgmmaCall {
    int line, columns;
    Element type;
    bool has_a_in_registers, transposes_a, transposes_b;
    Word a, b;  // descriptors
};

struct WgmmaRegisters {
    float* sums[2];  // of rows g and g + 8
    const void* a[4];
};

#pragma GCC visibility push(default)
extern "C" {
void* te_emulator_shared(int declaration, Size bytes, Size alignment, Size element_bytes);
void* te_emulator_dynamic_shared(Size alignment);

void te_emulator_syncthreads(int line, int number);
Word te_emulator_warp(Operation, int line, unsigned mask, Word value, unsigned operand, int width);
// Checks an atomic update, which the caller then makes unobserved.
void te_emulator_atomic(void* address, Size bytes);
// Reports an object that does not fit the local array in which it starts.
void te_emulator_overrun(int line);
void te_emulator_misaligned(const volatile void* address, Size alignment, int line);

void te_emulator_fill_fragment(int line, const Fragment*, Word bits);
void te_emulator_move_matrix(Operation, int line, const Fragment*, const void* memory,
                             unsigned leading_dimension, bool column_major);
void te_emulator_mma(int line, const Fragment* d_a_b_c, bool saturate);

void te_emulator_copy_async(int line, void* shared, const void* global, int bytes, int valid_bytes);
void te_emulator_copy_commit();
void te_emulator_copy_wait(int most_pending);
Registers te_emulator_load_matrices(int line, const void* row, bool transposed);
Registers te_emulator_mma_registers(MmaCall, Word c0, Word c1, Word a01, Word a23, Word b);

void te_emulator_fence_proxy();
unsigned te_emulator_shared_address(const void*);
void te_emulator_wgmma(WgmmaCall, WgmmaRegisters);
void te_emulator_order_wgmma(Operation, int line, int most_pending);
void te_emulator_barrier_init(int line, Word* barrier, int count);
void te_emulator_barrier_arrive(int line, const Word* barrier, int expected_bytes);
void te_emulator_barrier_wait(int line, const Word* barrier, int parity);
void te_emulator_map_start(int line, void* staging, const void* base, int element_bytes, int rank,
                           int swizzle);
void te_emulator_map_dimension(int line, void* staging, int dimension, int extent, int box,
                               long long stride);
void te_emulator_map_publish(int line, void* global, const void* staging);
void te_emulator_load_tile(int line, void* shared, const void* map, const Word* barrier, int rank,
                           int c0, int c1, int c2, int c3, int c4);

// For the 16-bit floats. `digits` is 11 for float16 and 8 for bfloat16.
__attribute__((const)) float te_emulator_widen(unsigned short bits, int digits);
__attribute__((const)) unsigned short te_emulator_round(double, int digits);
__attribute__((const)) unsigned short te_emulator_round_integer(Word magnitude, int digits);
__attribute__((const)) unsigned short te_emulator_round_fma(double, double, double, int digits);
}
#pragma GCC visibility pop

}  // namespace te_emulator
