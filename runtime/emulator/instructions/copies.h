// cp.async. The bytes move at once, but the target may not be touched until the copy has been
// waited for, and counts as written then. So a checked kernel cannot tell when they moved.
#pragma once

#include "../scheduler.h"

namespace te_emulator {

struct Copy {
    Region* region;
    unsigned offset, bytes, group;
};

// What a thread has not waited for.
struct Copies {
    List<Copy> pending;
    unsigned committed;  // the number of groups
};

Copies copies[most_threads];

EXPORT void te_emulator_copy_async(int line, void* shared, const void* global, int bytes,
                                   int valid_bytes) {
    if (valid_bytes < 0 || valid_bytes > bytes)
        fail_rule("te_copy_async", line, "The valid bytes must be from 0 to the size of the copy.");
    if (launch.checked && valid_bytes)
        check_in<false>(operand_region("te_copy_async", line, global, false, bytes),
                        uintptr_t(global), valid_bytes, Manner::plain);
    char data[16] = {};
    if (valid_bytes) memcpy(data, global, valid_bytes);
    if (launch.checked) {
        settle();
        Region& region = operand_region("te_copy_async", line, shared, true, bytes);
        size_t offset = static_cast<char*>(shared) - region.data;
        require_range(region, uintptr_t(shared), bytes, true, Manner::copy);
        for_cells(region, offset, bytes, [&](Cell& cell, size_t at) {
            // Two copies may be under way to one place if they bring the same bytes.
            if (memcmp(region.data + at, data + (at - offset), 1 << region.cell_shift))
                require_landed(region, cell, at, true, Manner::copy);
            track_write(region, cell, at, Manner::copy);
            ++cell.landing;
        });
        Copies& own = copies[current->number];
        own.pending.append({&region, unsigned(offset), unsigned(bytes), own.committed});
    }
    memcpy(shared, data, bytes);
}

// A thread may exit with copies under way. They land before the next block starts.
void land_last_copies() {
    for (int i = 0; i < thread_count; ++i) {
        List<Copy>& pending = copies[i].pending;
        for (const Copy* copy = pending.items; copy < pending.items + pending.size; ++copy)
            for_cells(*copy->region, copy->offset, copy->bytes,
                      [](Cell& cell, size_t) { cell.landing = 0; });
        pending.size = 0;
    }
}

EXPORT void te_emulator_copy_commit() { ++copies[current->number].committed; }

EXPORT void te_emulator_copy_wait(int most_pending) {
    settle();
    Copies& own = copies[current->number];
    size_t landed = 0;
    for (; landed < own.pending.size; ++landed) {
        const Copy& copy = own.pending.items[landed];
        if (own.committed - copy.group <= unsigned(most_pending)) break;
        for_cells(*copy.region, copy.offset, copy.bytes, [](Cell& cell, size_t) {
            --cell.landing;
            record(cell.writes, Manner::copy, true);
        });
    }
    own.pending.drop_first(landed);
}

}  // namespace te_emulator
