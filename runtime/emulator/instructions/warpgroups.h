// wgmma. Each warp computes its 16 rows at once, but its registers may not be touched, nor the
// whole of its shared operands written, until it has waited for the product.
#pragma once

#include "fragments.h"
#include "proxies.h"

namespace te_emulator {

struct Product {
    WgmmaCall call;
    Time issued;
    unsigned group;
};

// The products of one warp in the present block.
struct Products {
    List<Product> all;
    size_t completed;
    unsigned committed;  // the number of groups
    Time fence;          // since the last commit, or 0
    Time block;
};

Products products[most_threads / 32];

Products& products_of(int warp) {
    Products& own = products[warp];
    if (own.block != block_start)
        own = {{own.all.items, 0, own.all.capacity}, 0, 0, 0, block_start};
    return own;
}

// Calls `visit(region, offset, row, k)` for each 16 bytes of a shared operand. Their 8 elements
// run along k, or along the rows if it is transposed.
template <typename Visit>
ALWAYS_INLINE void for_chunks(Word descriptor, int rows, bool transposed, int line, Visit visit) {
    auto field = [&](int position) { return size_t(descriptor >> position & 0x3fff) * 16; };
    size_t start = field(0), leading = field(16), stride = field(32);
    int span = 256 >> (descriptor >> 62);
    Region* region = region_in_window(start);
    if (!region || span == 256 || descriptor & 0x3fffc000c000c000)
        fail_rule("te_wgmma", line, "The descriptor is not one of a swizzled shared array.");
    // Else the pattern would need the descriptor's base offset, or a row would wrap.
    if (start % (8 * span) > size_t(transposed ? span - (2 * rows < span ? 2 * rows : span)
                                               : span - 32))
        fail_rule("te_wgmma", line, "An operand must start in the first of the 8 rows of a "
                                    "swizzle pattern, and its part of a row must end there.");
    for (int row = 0; row < rows; row += transposed ? 8 : 1)
        for (int k = 0; k < 16; k += transposed ? 1 : 8) {
            size_t offset = transposed ? 2 * row / span * leading + (2 * row & (span - 1)) +
                                             k / 8 * stride + k % 8 * span
                                       : row / 8 * stride + row % 8 * span + 2 * k;
            visit(*region, swizzled(start + offset, span) - region->window, row, k);
        }
}

template <typename Visit> ALWAYS_INLINE void for_operand_cells(const WgmmaCall& call, Visit visit) {
    auto chunk = [&](Region& region, size_t offset, int, int) {
        require_range(region, uintptr_t(region.data + offset), 16, false, Manner::wgmma);
        for_cells(region, offset, 16, [&](Cell& cell, size_t at) { visit(region, cell, at); });
    };
    if (!call.has_a_in_registers) for_chunks(call.a, 64, call.transposes_a, call.line, chunk);
    for_chunks(call.b, call.columns, call.transposes_b, call.line, chunk);
}

struct WgmmaLane {
    WgmmaCall call;
    WgmmaRegisters registers;
};

const char* difference(const WgmmaCall& a, const WgmmaCall& b) {
    if (a.line != b.line || a.columns != b.columns) return "instructions";
    return a.a != b.a || a.b != b.b ? "descriptors" : nullptr;
}

[[noreturn]] void fail_warpgroup(int warp, int line) {
    fault.first = party(threads[32 * warp], "te_wgmma", line);
    fault.text = "All 4 warps of a warpgroup must make the same calls, with the same descriptors.";
    fail("rule");
}

void track_product(Thread* lanes, const WgmmaCall& call) {
    Products& own = products_of(current->warp);
    int first = current->warp / 4 * 4;
    if (32 * (first + 4) > thread_count) fail_warpgroup(current->warp, call.line);
    for (int warp = first; warp < first + 4; ++warp) {
        const List<Product>& theirs = products_of(warp).all;
        if (theirs.size > own.all.size && difference(theirs.items[own.all.size].call, call))
            fail_warpgroup(current->warp, call.line);
    }
    if (!own.fence)
        fail_rule("te_wgmma", call.line, "Each group of products must start with te_wgmma_fence.");
    Time issued = tick();
    for (int lane = 0; lane < 32; ++lane) {
        const auto& [its_call, registers] = registers_of<WgmmaLane>(lanes[lane]);
        if (const char* what = difference(call, its_call))
            fail_arguments(lanes[0], lanes[lane], what);
        auto claim = [&](const void* address, size_t bytes) {
            bool is_local = for_registers(lanes[lane], address, bytes, [&](Register& word) {
                if (word.touched >= own.fence)
                    fail_rule("te_wgmma", call.line,
                              "One of its registers was accessed after the last te_wgmma_fence.");
                word.issued = issued;
            });
            if (!is_local) fail_rule("te_wgmma", call.line, "Registers must be local variables.");
        };
        for (float* row : registers.sums) claim(row, call.columns);
        if (call.has_a_in_registers)
            for (const void* word : registers.a) claim(word, 4);
    }
    for_operand_cells(call, [](Region& region, Cell& cell, size_t at) {
        track_read(region, cell, at, Manner::wgmma);
        require_fenced(region, cell, at, Manner::wgmma);
        ++cell.reading;
    });
    own.all.append({call, issued, own.committed});
}

// Fills `matrix[k][row]` with the rows from `first` to before `end`.
void read_operand(const WgmmaCall& call, Word descriptor, bool transposed, int first, int end,
                  float (*matrix)[256]) {
    auto read = [&](Region& region, size_t offset, int row, int k) {
        if (row < first) return;
        Words words;
        memcpy(&words, region.data + offset, 16);
        for (int part = 0; part < 2; ++part) {
            Floats values = unpack_floats(words, call.type, part);
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) {
                if (transposed) matrix[k][row + 2 * i + part] = values[i];
                else matrix[k + 2 * i + part][row] = values[i];
            }
        }
    };
    for_chunks(descriptor, end, transposed, call.line, read);
}

void multiply_warpgroup_rows(Thread* lanes) {
    const WgmmaCall& call = registers_of<WgmmaLane>(lanes[0]).call;
    if (launch.checked) track_product(lanes, call);
    alignas(16) static float a[16][256], b[16][256];
    int top = current->warp % 4 * 16;
    read_operand(call, call.b, call.transposes_b, 0, call.columns, b);
    if (!call.has_a_in_registers) read_operand(call, call.a, call.transposes_a, top, top + 16, a);
    for (int lane = 0; call.has_a_in_registers && lane < 32; ++lane) {
        Words words;
        for (int i = 0; i < 4; ++i)
            words[i] = *static_cast<const uint32_t*>(
                registers_of<WgmmaLane>(lanes[lane]).registers.a[i]);
        for (int part = 0; part < 2; ++part) {
            Floats values = unpack_floats(words, call.type, part);
            for (int i = 0; i < 4; ++i)
                a[i / 2 * 8 + lane % 4 * 2 + part][top + i % 2 * 8 + lane / 4] = values[i];
        }
    }
    for (int g = 0; g < 8; ++g) {
        Floats factors[16][2];
        for (int i = 0; i < 32; ++i)
            factors[i / 2][i % 2] = a[i / 2][top + i % 2 * 8 + g] - Floats{};
        for (int column = 0; column < call.columns; column += 8) {
            Floats sums[2][2] = {};  // of rows g and g + 8
#pragma GCC unroll 64
            for (int i = 0; i < 64; ++i)
                sums[i / 2 % 2][i % 2] += factors[i / 4][i / 2 % 2] *
                                          reinterpret_cast<Floats*>(b[i / 4] + column)[i % 2];
#pragma GCC unroll 16
            for (int i = 0; i < 16; ++i) {
                int row = i / 8, at = i % 8;
                float* own = registers_of<WgmmaLane>(lanes[4 * g + at / 2]).registers.sums[row];
                own[column / 4 + at % 2] += sums[row][at / 4][at % 4];
            }
        }
    }
}

EXPORT void te_emulator_wgmma(WgmmaCall call, WgmmaRegisters registers) {
    WgmmaLane lane = {call, registers};
    Request request = {Operation::wgmma, {call.line, 0}, all_lanes};
    request.registers = &lane;
    take_part(request, multiply_warpgroup_rows);
}

void wait_for_products(Products& own, unsigned most_pending) {
    for (; own.completed < own.all.size; ++own.completed) {
        const Product& product = own.all.items[own.completed];
        if (own.committed - product.group <= most_pending) break;
        for_operand_cells(product.call, [](Region& region, Cell& cell, size_t) {
            --cell.reading;
            record_read(region, cell, Manner::wgmma);
        });
        warps[current->warp].wgmma_completed = product.issued;
    }
}

void order_products(Thread* lanes) {
    if (!launch.checked) return;
    Products& own = products_of(current->warp);
    const Request& request = *lanes[0].request;
    if (request.operation == Operation::wgmma_fence) {
        if (!register_file) open_register_file();
        own.fence = tick();
    } else if (request.operation == Operation::wgmma_commit) {
        ++own.committed;
        own.fence = 0;
    } else {
        wait_for_products(own, request.operand);
    }
}

EXPORT void te_emulator_order_wgmma(Operation operation, int line, int most_pending) {
    Request request = {operation, {line, 0}, all_lanes, unsigned(most_pending)};
    take_part(request, order_products);
}

void require_products_completed() {
    for (int warp = 0; register_file && warp < warp_count; ++warp) {
        const Products& own = products_of(warp);
        for (int other = warp / 4 * 4; own.all.size && other < warp / 4 * 4 + 4; ++other)
            if (size_t made = products_of(other).all.size; made < own.all.size)
                fail_warpgroup(warp, own.all.items[made].call.line);
        if (own.completed == own.all.size) continue;
        fault.first = party(threads[32 * warp], "te_wgmma", own.all.items[own.completed].call.line);
        fault.text = "The warp exits before it has committed the product and waited for it.";
        fail("rule");
    }
}

}  // namespace te_emulator
