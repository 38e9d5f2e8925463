// Calls that the lanes of a warp make together. The last lane to arrive does the work for all.
#pragma once

#include "instructions/mbarriers.h"

namespace te_emulator {

bool is_matrix(Operation operation) { return operation >= Operation::fill_fragment; }

bool belong_together(const Request* a, const Request* b) {
    if (!a || !b || a->operation != b->operation || a->mask != b->mask) return false;
    // A GPU lets shuffles and the warp's barrier meet from different places.
    bool by_place = is_matrix(a->operation) || a->operation == Operation::activemask;
    return !by_place || a->site.line == b->site.line;
}

Thread* lanes_of(const Thread& thread) { return &threads[32 * thread.warp]; }

// The lanes that wait in the same call as `thread`.
unsigned companions(const Thread& thread) {
    unsigned found = 0;
    for_lanes(warps[thread.warp].waiting, [&](int lane) {
        if (belong_together(thread.request, lanes_of(thread)[lane].request)) found |= 1u << lane;
    });
    return found;
}

void synchronize(Warp& warp, unsigned lanes) {
    warp.last_sync = tick();
    if (mbarrier_count && launch.checked) share_acquired(&warp - warps, lanes);
    if (lanes == warp.present) {
        warp.last_full_sync = now;
        return;
    }
    // Each lane comes to see the others, and all that any of them saw.
    Time seen[32] = {};
    for_lanes(lanes, [&](int lane) {
        for (int other = 0; other < 32; ++other)
            if (warp.visible[lane][other] > seen[other]) seen[other] = warp.visible[lane][other];
    });
    for_lanes(lanes, [&](int lane) { seen[lane] = now; });
    for_lanes(lanes, [&](int lane) { memcpy(warp.visible[lane], seen, sizeof seen); });
}

// As PTX defines `shfl.sync`. A lane that looks beyond its group gets its own value.
int source_lane(const Request& request, int lane) {
    int operand = request.operand % 32;
    int first = lane & -request.width, last = first + request.width - 1;
    switch (request.operation) {
        case Operation::shuffle_up: return lane - operand >= first ? lane - operand : lane;
        case Operation::shuffle_down: return lane + operand <= last ? lane + operand : lane;
        case Operation::shuffle_xor: return (lane ^ operand) <= last ? lane ^ operand : lane;
        default: return first + operand % request.width;
    }
}

// Gives each of the `taking_part` its result, and wakes it.
void complete(const Thread& member, unsigned taking_part) {
    Thread* lanes = lanes_of(member);
    Operation operation = member.request->operation;
    if (is_matrix(operation)) {
        member.request->run(lanes);
    } else if (operation == Operation::syncwarp) {
        synchronize(warps[member.warp], taking_part);
    } else if (operation == Operation::ballot || operation == Operation::activemask) {
        unsigned votes = 0;
        for_lanes(taking_part, [&](int lane) { votes |= lanes[lane].request->value << lane; });
        if (operation == Operation::activemask) votes = taking_part;
        for_lanes(taking_part, [&](int lane) { lanes[lane].request->result = votes; });
    } else {
        for_lanes(taking_part, [&](int lane) {
            int source = source_lane(*lanes[lane].request, lane);
            bool is_there = taking_part >> source & 1;
            lanes[lane].request->result = is_there ? lanes[source].request->value : ~Word(0);
        });
    }
    warps[member.warp].waiting &= ~taking_part;
    for_lanes(taking_part, [&](int lane) { wake(lanes[lane]); });
}

// Whether a call goes ahead without lanes that have exited or do not exist, as on a GPU.
bool overlooks_absent_lanes(Operation operation) {
    return operation == Operation::syncwarp || (!launch.checked && !is_matrix(operation));
}

[[noreturn]] void fail_request(const char* kind, const Request& request, int64_t value) {
    fault.first = party(*current, request);
    fault.value = value;
    fail(kind);
}

[[noreturn]] void fail_arguments(const Thread& one, const Thread& other, const char* differing) {
    fault.first = party(one, *one.request);
    fault.second = party(other, *other.request);
    fault.text = differing;
    fail("different_arguments");
}

Word take_part(Request& request, void (*run)(Thread* lanes) = nullptr) {
    settle();
    request.run = run;
    Warp& warp = warps[current->warp];
    unsigned expected = request.mask & warp.present;
    if (request.operation != Operation::activemask) {
        if (!(request.mask & current->lane_bit)) fail_request("not_in_mask", request, 0);
        if (expected != request.mask && !overlooks_absent_lanes(request.operation))
            fail_request("absent_lanes", request, __builtin_popcount(warp.present));
    }
    current->request = &request;
    warp.waiting |= current->lane_bit;
    if (expected && (warp.waiting & expected) == expected && companions(*current) == expected)
        complete(*current, expected);
    run_others();
    return request.result;
}

EXPORT Word te_emulator_warp(Operation operation, int line, unsigned mask, Word value,
                             unsigned operand, int width) {
    Request request = {operation, {line, 0}, mask, operand, width, value, 0, nullptr};
    if (width < 1 || width > 32 || width & (width - 1)) fail_request("bad_width", request, width);
    return take_part(request);
}

// The active lanes are known only now: they are those that stopped at the same `__activemask`.
bool complete_without_the_rest() {
    for (int i = 0; i < thread_count; ++i) {
        const Request* request = threads[i].request;
        const Warp& warp = warps[threads[i].warp];
        if (!(warp.waiting & threads[i].lane_bit)) continue;
        unsigned arrived = companions(threads[i]);
        if (request->operation == Operation::activemask ||
            (overlooks_absent_lanes(request->operation) &&
             arrived == (request->mask & warp.present & ~warp.exited)))
            complete(threads[i], arrived);
    }
    return ready_begin != ready_end;
}

[[noreturn]] void fail_divergence(const Thread& waiting, const Thread& missing) {
    fault.first = party(waiting, *waiting.request);
    fault.second = missing.request ? party(missing, *missing.request) : party(missing, "exit");
    fail("divergence");
}

bool is_at_mbarrier(const Thread& thread) {
    return thread.request && thread.request->operation == Operation::barrier_wait;
}

void resolve_standstill() {
    if (complete_without_the_rest()) return;
    for (int i = 0; i < thread_count; ++i)
        if (warps[threads[i].warp].waiting & threads[i].lane_bit) {
            unsigned expected = threads[i].request->mask & warps[threads[i].warp].present;
            int missing = __builtin_ctz(expected & ~companions(threads[i]));
            if (!is_at_mbarrier(lanes_of(threads[i])[missing]))
                fail_divergence(threads[i], lanes_of(threads[i])[missing]);
        }
    for (int i = 0; i < thread_count; ++i)
        if (is_at_mbarrier(threads[i])) fail_deadlock(threads[i]);
    // All are at the block's barrier, but for some that have exited.
    if (!launch.checked) return open_barrier();
    int exited = 0;
    while (threads[exited].request) ++exited;
    fail_divergence(*barrier_first, threads[exited]);
}

}  // namespace te_emulator
