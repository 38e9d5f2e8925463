// WMMA: loads, stores and products of matrices that are spread over the 32 lanes of a warp.
#pragma once

#include "../rounding.h"
#include "../warps.h"

namespace te_emulator {

constexpr int most_elements = 32 * 16;

int bytes_of(Element type) {
    static const int bytes[] = {2, 2, 4, 1, 1, 4};
    return bytes[int(type)];
}

// Calls `visit(index, element)` on the matrix that is argument `which` of the call. In row-major
// order, the elements are dealt to the lanes in turn.
template <typename Held, typename Visit>
ALWAYS_INLINE void for_each_element(const Thread* lanes, int which, Visit visit) {
    const Fragment& shape = lanes[0].request->fragments[which];
    int slots = shape.rows * shape.columns / 32;
    for (int lane = 0; lane < 32; ++lane) {
        Held* held = static_cast<Held*>(lanes[lane].request->fragments[which].elements);
        for (int first = 0; first < slots; first += 4)
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) visit(32 * (first + i) + lane, held[first + i]);
    }
}

// The same for a `visit` that needs only the bits of an element.
template <typename Visit> ALWAYS_INLINE void for_each_word(const Thread* lanes, Visit visit) {
    int bytes = bytes_of(lanes[0].request->fragments->type);
    if (bytes == 4) for_each_element<uint32_t>(lanes, 0, visit);
    else if (bytes == 2) for_each_element<uint16_t>(lanes, 0, visit);
    else for_each_element<uint8_t>(lanes, 0, visit);
}

void require_same_arguments(const Thread* lanes) {
    const Request& first = *lanes[0].request;
    for (int lane = 1; lane < 32; ++lane) {
        const Request& other = *lanes[lane].request;
        const char* differs = nullptr;
        // A fragment is the same if it has the same place on the lane's stack.
        for (int i = 0; i < (first.operation == Operation::mma ? 4 : 1); ++i) {
            const Fragment &a = first.fragments[i], &b = other.fragments[i];
            if (lanes[0].fiber->top - static_cast<char*>(a.elements) !=
                    lanes[lane].fiber->top - static_cast<char*>(b.elements) ||
                a.type != b.type || a.rows != b.rows || a.columns != b.columns)
                differs = "fragments";
        }
        if (first.width != other.width) differs = "layouts";
        if (first.operand != other.operand) differs = "leading dimensions";
        if (first.value != other.value) {
            bool is_move = first.operation == Operation::load_matrix ||
                           first.operation == Operation::store_matrix;
            differs = is_move ? "pointers" : "values";
        }
        if (differs) fail_arguments(lanes[0], lanes[lane], differs);
    }
}

void check_matrix(const Request& request, int lines, size_t line_bytes, size_t stride) {
    uintptr_t address = request.value;
    Region* region = region_at(address);
    constexpr int alignment = 32;
    if (!region || address % alignment || stride % 16) {
        blame(region, address, line_bytes);
        if (!region && current->fiber->holds(address)) fail_request("local_matrix", request, 0);
        if (!region) fail_access("out_of_range", region, address, line_bytes,
                                 request.operation == Operation::store_matrix, Manner::matrix);
        if (address % alignment) fail_request("misaligned_operand", request, alignment);
        fault.element_bytes = bytes_of(request.fragments->type);
        fail_request("bad_leading_dimension", request, request.operand);
    }
    for (int line = 0; line < lines; ++line, address += stride) {
        if (request.operation == Operation::store_matrix)
            check_in<true>(*region, address, line_bytes, Manner::matrix);
        else
            check_in<false>(*region, address, line_bytes, Manner::matrix);
    }
}

void move_matrix(const Thread* lanes) {
    const Request& request = *lanes[0].request;
    const Fragment& shape = *request.fragments;
    bool column_major = request.width, is_store = request.operation == Operation::store_matrix;
    int bytes = bytes_of(shape.type);
    size_t stride = size_t(request.operand) * bytes;
    if (launch.checked)
        check_matrix(request, column_major ? shape.columns : shape.rows,
                     (column_major ? shape.rows : shape.columns) * bytes, stride);
    char* start = reinterpret_cast<char*>(request.value);
    size_t row_step = column_major ? bytes : stride, column_step = column_major ? stride : bytes;
    int last_column = shape.columns - 1, shift = __builtin_ctz(shape.columns);
    for_each_word(lanes, [=](int index, auto& held) {
        char* memory = start + (index >> shift) * row_step + (index & last_column) * column_step;
        if (is_store) memcpy(memory, &held, sizeof held);
        else memcpy(&held, memory, sizeof held);
    });
    settle();
}

template <typename Number> void gather(const Thread* lanes, int which, Number* matrix) {
    auto copy = [=](int index, auto held) { matrix[index] = held; };
    auto half = [=](int index, uint16_t held) { matrix[index] = widen(held, 11); };
    auto brain = [=](int index, uint16_t held) { matrix[index] = widen(held, 8); };
    switch (lanes[0].request->fragments[which].type) {
        case Element::float16: return for_each_element<uint16_t>(lanes, which, half);
        case Element::bfloat16: return for_each_element<uint16_t>(lanes, which, brain);
        case Element::float32: return for_each_element<float>(lanes, which, copy);
        case Element::int8: return for_each_element<int8_t>(lanes, which, copy);
        case Element::uint8: return for_each_element<uint8_t>(lanes, which, copy);
        case Element::int32: return for_each_element<int32_t>(lanes, which, copy);
    }
}

void scatter(const Thread* lanes, const float* sum) {
    if (lanes[0].request->fragments->type == Element::float32)
        return for_each_element<float>(lanes, 0, [=](int i, float& held) { held = sum[i]; });
    for_each_element<uint16_t>(lanes, 0, [=](int index, uint16_t& held) {
        held = te_emulator_round(sum[index], 11);
    });
}

void scatter(const Thread* lanes, const int64_t* sum) {
    bool saturate = lanes[0].request->value;
    for_each_element<uint32_t>(lanes, 0, [=](int index, uint32_t& held) {
        int64_t value = sum[index];
        if (saturate) value = value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
        held = uint32_t(value);
    });
}

// Floats are summed in float32, in order. A GPU's order and rounding are unspecified.
template <typename Number> void multiply(const Thread* lanes) {
    typedef Number Four __attribute__((vector_size(4 * sizeof(Number))));
    const Fragment& d = *lanes[0].request->fragments;
    Number a[most_elements];
    Four b[most_elements / 4], sum[256 / 4];
    gather(lanes, 1, a);
    gather(lanes, 2, reinterpret_cast<Number*>(b));
    gather(lanes, 3, reinterpret_cast<Number*>(sum));
    // Tiles of 4 by 8, which divide every shape, keep their sums in registers.
    int width = d.columns / 4;
    for (int row = 0; row < d.rows; row += 4)
        for (int column = 0; column < width; column += 2) {
            Four *corner = sum + row * width + column, tile[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i) tile[i] = corner[i / 2 * width + i % 2];
            for (int k = 0; k < 16; ++k)
#pragma GCC unroll 8
                for (int i = 0; i < 8; ++i)
                    tile[i] += a[(row + i / 2) * 16 + k] * b[k * width + column + i % 2];
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i) corner[i / 2 * width + i % 2] = tile[i];
        }
    scatter(lanes, reinterpret_cast<Number*>(sum));
}

void run_matrix_operation(Thread* lanes) {
    if (launch.checked) require_same_arguments(lanes);
    const Request& request = *lanes[0].request;
    const Fragment& first = *request.fragments;
    if (request.operation == Operation::fill_fragment) {
        for_each_word(lanes, [&](int, auto& held) { held = request.value; });
    } else if (request.operation != Operation::mma) {
        move_matrix(lanes);
    } else if (first.type == Element::int32) {
        multiply<int64_t>(lanes);
    } else {
        multiply<float>(lanes);
    }
}

EXPORT void te_emulator_fill_fragment(int line, const Fragment* fragment, Word bits) {
    Request request = {Operation::fill_fragment, {line, 0}, all_lanes, 0, 0, bits, 0, fragment};
    take_part(request, run_matrix_operation);
}

// The request's `value` is the address, its `operand` the leading dimension, and its `width` the
// layout.
EXPORT void te_emulator_move_matrix(Operation operation, int line, const Fragment* fragment,
                                    const void* memory, unsigned leading_dimension,
                                    bool column_major) {
    Request request = {operation,    {line, 0},          all_lanes, leading_dimension,
                       column_major, uintptr_t(memory), 0,         fragment};
    take_part(request, run_matrix_operation);
}

EXPORT void te_emulator_mma(int line, const Fragment* d_a_b_c, bool saturate) {
    Request request = {Operation::mma, {line, 0}, all_lanes, 0, 0, saturate, 0, d_a_b_c};
    take_part(request, run_matrix_operation);
}

}  // namespace te_emulator
