// ldmatrix and mma.sync, whose matrices lie in the registers of a warp as PTX lays down.
//
// Lane 4g + t holds word t of row g of each matrix of 8 rows and 16 bytes. A is four of those, down
// and then across. B is two, and its rows are the columns of the product.
#pragma once

#include "../warps.h"

namespace te_emulator {

// A lane's operands, which its request's `registers` points at.
struct MmaRegisters {
    uint32_t c[4], a[4], b[2];
};

template <typename T> T& registers_of(const Thread& lane) {
    return *static_cast<T*>(lane.request->registers);
}

void load_matrices(Thread* lanes) {
    uint16_t rows[32][8];
    Thread* last = current;
    for (int lane = 0; lane < 32; ++lane) {
        const Request& request = *lanes[lane].request;
        auto* row = reinterpret_cast<const void*>(request.value);
        if (launch.checked) {
            current = &lanes[lane];
            check_in<false>(operand_region("te_load_matrices", request.site.line, row, true, 16),
                            request.value, 16, Manner::ldmatrix);
        }
        memcpy(rows[lane], row, 16);
    }
    current = last;
    bool transposed = lanes[0].request->operand;
    for (int lane = 0; lane < 32; ++lane) {
        int g = lane / 4, t = lane % 4;
        auto& loaded = registers_of<uint32_t[4]>(lanes[lane]);
        for (int i = 0; i < 4; ++i) {
            const auto* matrix = rows + 8 * i;
            loaded[i] = transposed ? matrix[2 * t][g] | uint32_t(matrix[2 * t + 1][g]) << 16
                                   : matrix[g][2 * t] | uint32_t(matrix[g][2 * t + 1]) << 16;
        }
    }
}

typedef uint32_t Words __attribute__((vector_size(16)));
typedef float Floats __attribute__((vector_size(16)));

// Element `part` of each of four registers.
ALWAYS_INLINE Floats unpack_floats(Words words, Element type, int part) {
    if (type == Element::float32)  // to TF32, with ties away from zero
        return Floats((words & 0x7f800000) == 0x7f800000 ? words : (words + 0x1000) & ~0x1fffu);
    Words high = part ? words & 0xffff0000 : words << 16;
    if (type == Element::bfloat16) return Floats(high);
    Words shifted = (high & 0x7fff0000) >> 3, exponent = shifted & 0x0f800000;
    Words normal = shifted + ((127 - 15) << 23), special = shifted | 0x7f800000;
    Words subnormal = Words(Floats(normal + (1 << 23)) - 0x1p-14f);
    Words magnitude = exponent == 0 ? subnormal : exponent == 0x0f800000 ? special : normal;
    return Floats(magnitude | (high & 0x80000000));
}

ALWAYS_INLINE Words unpack_integers(Words words, Element type, int part) {
    Words byte = words >> 8 * part & 0xff;
    return type == Element::int8 ? (byte ^ 0x80) - 0x80 : byte;
}

// Each register has `parts` elements. Floats are summed in float32, and integers wrap.
template <typename Four, int parts, typename Unpack>
ALWAYS_INLINE void multiply_as(Thread* lanes, Element a_type, Element b_type, Unpack unpack) {
    // b[t][part][half of the depth][half of the columns]
    Four b[4][parts][2][2];
    for (int t = 0; t < 4; ++t)
        for (int i = 0; i < 4; ++i) {
            auto word = [&](int g) {
                return registers_of<MmaRegisters>(lanes[16 * (i % 2) + 4 * g + t]).b[i / 2];
            };
            Words words = {word(0), word(1), word(2), word(3)};
            for (int part = 0; part < parts; ++part)
                b[t][part][i / 2][i % 2] = unpack(words, b_type, part);
        }
    for (Thread* quad = lanes; quad < lanes + 32; quad += 4) {
        Four sums[2][2] = {};  // of rows g and g + 8
        for (int t = 0; t < 4; ++t) {
            Words words;
            memcpy(&words, registers_of<MmaRegisters>(quad[t]).a, 16);
            for (int part = 0; part < parts; ++part) {
                Four a = unpack(words, a_type, part);
#pragma GCC unroll 8
                for (int i = 0; i < 8; ++i)
                    sums[i / 2 % 2][i % 2] += a[i / 2] * b[t][part][i / 4][i % 2];
            }
        }
#pragma GCC unroll 4
        for (int t = 0; t < 4; ++t) {
            Four upper = sums[0][t / 2], lower = sums[1][t / 2], c;
            int column = t % 2 * 2;
            memcpy(&c, registers_of<MmaRegisters>(quad[t]).c, 16);
            c += Four{upper[column], upper[column + 1], lower[column], lower[column + 1]};
            memcpy(registers_of<MmaRegisters>(quad[t]).c, &c, 16);
        }
    }
}

void multiply_registers(Thread* lanes) {
    auto a = Element(lanes[0].request->operand), b = Element(lanes[0].request->width);
    auto floats = [](Words words, Element type, int part) {
        return unpack_floats(words, type, part);
    };
    auto integers = [](Words words, Element type, int part) {
        return unpack_integers(words, type, part);
    };
    if (a == Element::float32) multiply_as<Floats, 1>(lanes, a, b, floats);
    else if (a == Element::int8 || a == Element::uint8)
        multiply_as<Words, 4>(lanes, a, b, integers);
    else multiply_as<Floats, 2>(lanes, a, b, floats);
}

EXPORT Registers te_emulator_load_matrices(int line, const void* row, bool transposed) {
    Registers loaded;
    Request request = {Operation::ldmatrix, {line, 0}, all_lanes, transposed, 0, uintptr_t(row)};
    request.registers = &loaded;
    take_part(request, load_matrices);
    return loaded;
}

// The request's `operand` and `width` are the types of A and B.
EXPORT Registers te_emulator_mma_registers(MmaCall call, Word c0, Word c1, Word a01, Word a23,
                                           Word b) {
    Word registers[] = {c0, c1, a01, a23, b};
    Request request = {Operation::mma_registers, {call.line, 0}, all_lanes, unsigned(call.a),
                       int(call.b)};
    request.registers = registers;
    take_part(request, multiply_registers);
    return {registers[0], registers[1]};
}

}  // namespace te_emulator
