// Vector clocks, for the blocks that use mbarriers. Other blocks do without them.
//
// An agent is a thread, or the tile loads of one mbarrier. The latter are numbered from the first
// warp that the block does not have.
#pragma once

#include "state.h"

namespace te_emulator {

constexpr int most_mbarriers = 128;
constexpr int most_agents = most_threads + most_mbarriers;

// For each agent: what it did before this time is visible.
using Clock = Time[most_agents];

int mbarrier_count;  // of the present block
Clock acquired[most_threads];

int agent_of_mbarrier(int number) { return 32 * warp_count + number; }

void merge(Clock& into, const Clock& from) {
    int count = (agent_of_mbarrier(mbarrier_count) + 3) / 4 * 4;
    for (int first = 0; first < count; first += 4) {
        typedef Time Times __attribute__((vector_size(16), aligned(4)));
        Times& ours = *reinterpret_cast<Times*>(into + first);
        Times theirs = *reinterpret_cast<const Times*>(from + first);
        ours = ours > theirs ? ours : theirs;
    }
}

// Adds to `clock` all that is visible to the present thread.
void release(Clock& clock) {
    merge(clock, acquired[current->number]);
    const Warp& warp = warps[current->warp];
    for (int lane = 0; lane < 32; ++lane) {
        Time& time = clock[32 * current->warp + lane];
        Time seen = warp.visible[current->number % 32][lane];
        if (seen < warp.last_full_sync) seen = warp.last_full_sync;
        if (time < seen) time = seen;
    }
    clock[current->number] = tick();
}

void acquire(const Clock& clock) {
    merge(acquired[current->number], clock);
    tick();
}

// At a `__syncwarp`, each lane gets what any of them has acquired.
void share_acquired(int warp, unsigned lanes) {
    Clock* clocks = acquired + 32 * warp;
    Clock& all = clocks[__builtin_ctz(lanes)];
    for_lanes(lanes, [&](int lane) { merge(all, clocks[lane]); });
    for_lanes(lanes, [&](int lane) { merge(clocks[lane], all); });
}

// An answer of `acquired_by_warp`, which holds until the clock ticks.
struct WarpAcquired {
    Time asked, time;
    int warp;
};

WarpAcquired warp_acquired[most_agents];

// The earliest of the times that the lanes of the present warp have for an agent.
ALWAYS_INLINE Time acquired_by_warp(int agent) {
    WarpAcquired& known = warp_acquired[agent];
    if (known.asked == now && known.warp == current->warp) return known.time;
    known = {now, now, current->warp};
    for (int thread = 32 * current->warp; thread < 32 * current->warp + 32; ++thread)
        if (acquired[thread][agent] < known.time) known.time = acquired[thread][agent];
    return known.time;
}

// Times start anew with each launch.
void reset_clocks() {
    memset(acquired, 0, thread_count * sizeof(Clock));
    memset(warp_acquired, 0, sizeof warp_acquired);
}

}  // namespace te_emulator
