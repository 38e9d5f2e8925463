// mbarriers. The 8 bytes in shared memory only hold the number of one of these.
#pragma once

#include "../scheduler.h"
#include "proxies.h"

namespace te_emulator {

constexpr int most_in_a_phase = (1 << 20) - 1;  // arrivals, and bytes

// The target of a tile load that no thread has waited for.
struct Landing {
    Region* region;
    size_t offset, bytes;
    int swizzle;
    unsigned phase;
    Party loader;
};

struct Mbarrier {
    const Word* address;
    int count, arrivals_left;
    int64_t bytes_left;
    unsigned phase;
    bool is_observed;  // whether a wait has seen the last phase complete
    List<Landing> landings;
    Clock gathered, completed;
};

Mbarrier mbarriers[most_mbarriers];

EXPORT void te_emulator_barrier_init(int line, Word* address, int count) {
    const char* call = "te_barrier_init";
    operand_region(call, line, address, true, 8);
    if (count < 1 || count > most_in_a_phase)
        fail_rule(call, line, "The count must be from 1 to 2^20 - 1.");
    if (launch.checked) check<true>(address, 8);
    int number = 0;
    while (number < mbarrier_count && mbarriers[number].address != address) ++number;
    if (number == most_mbarriers) fail_rule(call, line, "The emulator has room for 128 mbarriers.");
    Mbarrier& barrier = mbarriers[number];
    if (number == mbarrier_count) {
        if (mbarrier_count++ == 0 && launch.checked) reset_clocks();
        barrier.landings.size = 0;
    }
    barrier.address = address;
    barrier.count = barrier.arrivals_left = count;
    barrier.bytes_left = barrier.phase = 0;
    barrier.is_observed = true;
    memset(barrier.gathered, 0, sizeof(Clock));
    memset(barrier.completed, 0, sizeof(Clock));
    *address = number;
}

Mbarrier& mbarrier_at(const char* call, int line, const Word* address) {
    settle();
    operand_region(call, line, address, true, 8);
    if (launch.checked) check<false>(address, 8);
    if (*address >= Word(mbarrier_count) || mbarriers[*address].address != address)
        fail_rule(call, line, "The mbarrier was not initialized, or has been overwritten.");
    return mbarriers[*address];
}

void complete_phase_if_due(Mbarrier& barrier) {
    if (barrier.arrivals_left || barrier.bytes_left) return;
    ++barrier.phase;
    barrier.arrivals_left = barrier.count;
    barrier.is_observed = false;
    if (launch.checked) merge(barrier.completed, barrier.gathered);
    for (int i = 0; i < thread_count; ++i) {
        const Request* request = threads[i].request;
        if (request && request->operation == Operation::barrier_wait &&
            request->value == uintptr_t(barrier.address))
            wake(threads[i]);
    }
}

EXPORT void te_emulator_barrier_arrive(int line, const Word* address, int expected_bytes) {
    const char* call = expected_bytes ? "te_barrier_expect" : "te_barrier_arrive";
    Mbarrier& barrier = mbarrier_at(call, line, address);
    if (expected_bytes < 0 || barrier.bytes_left + expected_bytes > most_in_a_phase)
        fail_rule(call, line, "A phase can expect from 0 to 2^20 - 1 bytes.");
    if (!barrier.arrivals_left)
        fail_rule(call, line, "The phase has had all its arrivals, but not the bytes it expects.");
    if (launch.checked) {
        if (!barrier.is_observed)
            fail_rule(call, line, "No thread has waited for the phase before. A wait is missing, "
                                  "or the mbarrier's count is too small.");
        release(barrier.gathered);
    }
    barrier.bytes_left += expected_bytes;
    --barrier.arrivals_left;
    complete_phase_if_due(barrier);
}

// Calls `visit` for the cells of a tile load's target.
template <typename Visit> ALWAYS_INLINE void for_landing_cells(const Landing& tile, Visit visit) {
    auto start = uintptr_t(tile.region->data);
    for (size_t at = tile.offset; at < tile.offset + tile.bytes; at += 16) {
        uintptr_t chunk = swizzled(start + at, tile.swizzle);
        require_range(*tile.region, chunk, 16, true, Manner::tile);
        for_cells(*tile.region, chunk - start, 16, visit);
    }
}

// The tiles of the completed phases count as written now, by the mbarrier's agent.
void land_tiles(Mbarrier& barrier) {
    int agent = agent_of_mbarrier(&barrier - mbarriers);
    Accesses write = {now, 1u << agent % 32, 0, uint8_t(agent / 32), Manner::tile};
    size_t landed = 0;
    for (; landed < barrier.landings.size; ++landed) {
        if (barrier.landings.items[landed].phase == barrier.phase) break;
        for_landing_cells(barrier.landings.items[landed], [&](Cell& cell, size_t) {
            cell.landing = 0;
            cell.writes = write;
        });
    }
    barrier.landings.drop_first(landed);
    barrier.completed[agent] = tick();
}

EXPORT void te_emulator_barrier_wait(int line, const Word* address, int parity) {
    Mbarrier& barrier = mbarrier_at("te_barrier_wait", line, address);
    if (parity != 0 && parity != 1) fail_rule("te_barrier_wait", line, "A parity is 0 or 1.");
    Request request = {Operation::barrier_wait, {line, 0}, 0, 0, 0, uintptr_t(address)};
    while (barrier.phase % 2 == unsigned(parity)) {
        current->request = &request;
        run_others();
    }
    if (!launch.checked) return;
    if (!barrier.is_observed) land_tiles(barrier);
    barrier.is_observed = true;
    acquire(barrier.completed);
}

[[noreturn]] void fail_deadlock(const Thread& waiting) {
    uintptr_t address = waiting.request->value;
    const Mbarrier* barrier = mbarriers;
    while (uintptr_t(barrier->address) != address) ++barrier;
    blame(region_at(address), address, 8);
    fault.first = party(waiting, *waiting.request);
    fault.value = barrier->arrivals_left;
    fault.bytes = barrier->bytes_left;
    fail("deadlock");
}

// The next block may be given the same shared memory.
void require_tiles_landed() {
    for (int i = 0; i < mbarrier_count; ++i)
        if (mbarriers[i].landings.size) {
            fault.first = mbarriers[i].landings.items->loader;
            fault.text = "The block ends before any thread has waited for the tile.";
            fail("rule");
        }
}

}  // namespace te_emulator
