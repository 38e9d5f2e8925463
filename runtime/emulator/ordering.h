// Sets of past accesses to one place, and whether barriers order them before the present one.
#pragma once

#include "clocks.h"

namespace te_emulator {

// `copy` is cp.async, `tile` a TMA load, and `matrix` a WMMA load or store.
enum class Manner : uint8_t { plain, atomic, copy, tile, matrix, ldmatrix, wgmma };

const char* instruction_of(Manner manner) {
    static const char* const names[] = {nullptr, nullptr,    "cp.async", "TMA",
                                        "WMMA",  "ldmatrix", "wgmma"};
    return names[int(manner)];
}

// Whether any lane of the warp may be the one that makes the access.
ALWAYS_INLINE bool is_warp_wide(Manner manner) { return manner >= Manner::matrix; }

// A set forgets an access once it has a later one that is ordered after it, since whatever races
// with the first then races with the second. And as nothing short of the block's barrier orders
// two warps, one thread of a second warp stands for all others. An mbarrier does order them, so a
// block that has one keeps a set for each warp of the reads of shared memory.
//
// The lanes share one time. That is exact unless `__syncwarp` calls name overlapping parts of a
// warp; then it can miss a race, but never invents one.
struct Accesses {
    Time time;        // of the earliest; 0 if there is none
    unsigned lanes;   // of `warp`
    uint16_t beyond;  // 1 + a thread of another warp, or 0
    uint8_t warp;
    Manner manner;  // plain, if they differ
};

constexpr int nobody = -1;

ALWAYS_INLINE unsigned acting_lanes(Manner manner) {
    return is_warp_wide(manner) ? all_lanes : current->lane_bit;
}

__attribute__((noinline)) unsigned unseen_lanes(const Accesses& past, unsigned acting) {
    unsigned unseen = 0;
    for_lanes(acting, [&](int actor) {
        for_lanes(past.lanes & ~(1u << actor), [&](int lane) {
            if (past.time >= warps[past.warp].visible[actor][lane]) unseen |= 1u << lane;
        });
    });
    return unseen;
}

// Of accesses by the present warp since the block's last barrier, those that are not ordered.
ALWAYS_INLINE unsigned unordered_lanes(const Accesses& past, Manner manner) {
    const Warp& warp = warps[past.warp];
    if (is_warp_wide(manner) && is_warp_wide(past.manner)) return 0;
    if (past.time >= warp.last_sync)
        return is_warp_wide(manner) ? past.lanes : past.lanes & ~current->lane_bit;
    return past.time < warp.last_full_sync ? 0 : unseen_lanes(past, acting_lanes(manner));
}

// Whether an earlier block made these accesses, to memory that the present block also sees.
ALWAYS_INLINE bool by_another_block(const Accesses& past, bool is_shared) {
    return !is_shared && past.time && past.time < block_start;
}

// `rival`, for accesses since the block's last barrier, where mbarriers may order them.
__attribute__((noinline)) int rival_despite_mbarriers(const Accesses& past, Manner manner) {
    auto is_acquired = [&](int agent) {
        return past.time < (is_warp_wide(manner) ? acquired_by_warp(agent)
                                                 : acquired[current->number][agent]);
    };
    if (int other = past.beyond - 1; past.beyond && other / 32 != current->warp)
        if (!is_acquired(other)) return other;
    unsigned lanes = past.warp == current->warp ? unordered_lanes(past, manner) : past.lanes;
    // These are single instructions of a warp, so what follows one in any lane follows all of it.
    if (past.manner >= Manner::ldmatrix)
        for (unsigned left = past.lanes; lanes && left; left &= left - 1)
            if (is_acquired(32 * past.warp + __builtin_ctz(left))) return nobody;
    for (; lanes; lanes &= lanes - 1)
        if (int agent = 32 * past.warp + __builtin_ctz(lanes); !is_acquired(agent)) return agent;
    return nobody;
}

// A thread whose access in `past` is not ordered before the present one, or `nobody`.
ALWAYS_INLINE int rival(const Accesses& past, Manner manner, bool is_shared) {
    if (past.time < last_barrier && !by_another_block(past, is_shared)) return nobody;
    if (mbarrier_count && past.time >= block_start) return rival_despite_mbarriers(past, manner);
    if (past.time < block_start || past.warp != current->warp)
        return 32 * past.warp + __builtin_ctz(past.lanes);
    if (past.beyond) return past.beyond - 1;
    unsigned lanes = unordered_lanes(past, manner);
    return lanes ? 32 * past.warp + __builtin_ctz(lanes) : nobody;
}

ALWAYS_INLINE void record(Accesses& past, Manner manner, bool is_shared) {
    if (past.time >= last_barrier &&
        !(mbarrier_count && rival_despite_mbarriers(past, manner) == nobody)) {
        if (past.warp != current->warp) {
            past.beyond = current->number + 1;
        } else if (unsigned lanes = unordered_lanes(past, manner); lanes || past.beyond) {
            if (!lanes) past.time = now;
            past.lanes = lanes | acting_lanes(manner);
        } else {
            past = {now, acting_lanes(manner), 0, uint8_t(current->warp), manner};
        }
    } else if (!by_another_block(past, is_shared)) {
        past = {now, acting_lanes(manner), 0, uint8_t(current->warp), manner};
    }
    if (past.manner != manner) past.manner = Manner::plain;
}

int64_t block_at(Time time) {
    int64_t block = block_starts.size - 1;
    while (block_starts.items[block] > time) --block;
    return block;
}

}  // namespace te_emulator
