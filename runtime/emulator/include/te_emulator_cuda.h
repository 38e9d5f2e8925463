// What nvcc provides without an #include. No system header is used: they are slow to compile, and
// their macros would take names that a tensor may have.
#pragma once

#include "te_emulator_calls.h"

// Everything is inlined, because GCC does not report a struct that a call reads or returns.
#define __global__ __attribute__((flatten, noinline))
#define __forceinline__ inline __attribute__((always_inline))
#define __device__
#define __host__
#define __constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Other threads run during a barrier, which the host compiler would take it to rule out.
#define __restrict__

// wrapper.py defines one macro for each line that declares shared memory.
#define __te_join(a, b) a##b
#define __te_shared_on(line) __te_join(__te_shared_on_, line)
#define __shared__ __te_shared_on(__LINE__)

// A last parameter that receives the caller's line, for messages.
#define __te_line int line = __builtin_LINE()
#define __te_unobserved __attribute__((noinline, no_sanitize("thread", "undefined")))

#define __te_vectors(T, name) \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__te_vectors(signed char, char)
__te_vectors(unsigned char, uchar)
__te_vectors(short, short)
__te_vectors(unsigned short, ushort)
__te_vectors(int, int)
__te_vectors(unsigned, uint)
__te_vectors(long long, longlong)
__te_vectors(unsigned long long, ulonglong)
__te_vectors(float, float)
__te_vectors(double, double)

using size_t = te_emulator::Size;
using dim3 = uint3;

// The library changes these whenever it changes threads, so each thread sees constants.
#pragma GCC visibility push(default)
extern const uint3 threadIdx asm("te_emulator_thread_index");
extern const uint3 blockIdx asm("te_emulator_block_index");
extern const dim3 blockDim asm("te_emulator_block_extents");
extern const dim3 gridDim asm("te_emulator_grid_extents");
#pragma GCC visibility pop
constexpr int warpSize = 32;

template <typename T> inline T __ldg(const T* address) { return *address; }

namespace te_emulator {

template <typename T> struct Identity { using Type = T; };
template <typename T> using Exactly = typename Identity<T>::Type;

// Keeps the leading bytes, and pads with zeros.
template <typename To, typename From> inline To reinterpret(From value) {
    union { Word zero; From from; To to; } both = {0};
    both.from = value;
    return both.to;
}

template <int position, int bytes> struct Argument {};

// Each argument is at the start of a word of its own.
template <typename... Parameters, int... positions, int... bytes>
__te_unobserved void call(void (*kernel)(Parameters...), const Word* words,
                          Argument<positions, bytes>...) {
    static_assert(sizeof...(Parameters) == sizeof...(bytes), "the number of parameters is wrong");
    static_assert(((sizeof(Parameters) == bytes) && ...), "a parameter does not have its dtype");
    kernel(*reinterpret_cast<const Parameters*>(words + positions)...);
}

}  // namespace te_emulator

#include "te_emulator_locals.h"
#include "te_emulator_math.h"
#include "te_emulator_threads.h"
#include "te_emulator_instructions.h"
