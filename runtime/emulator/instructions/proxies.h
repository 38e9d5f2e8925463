// wgmma and tile loads reach shared memory through the async proxy. They see an ordinary write
// only if its thread has then run `fence.proxy.async`, before the barrier that orders the two.
#pragma once

#include "../accesses.h"

namespace te_emulator {

List<Time> proxy_fences[most_threads];  // the times of each thread's fences, in order

EXPORT void te_emulator_fence_proxy() {
    if (!launch.checked) return;
    List<Time>& fences = proxy_fences[current->number];
    if (fences.size && fences.items[0] < block_start) fences.size = 0;
    fences.append(tick());
}

// 0 if there is none.
Time first_fence_after(int thread, Time time) {
    const List<Time>& fences = proxy_fences[thread];
    size_t low = 0, high = fences.size;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (fences.items[middle] > time) high = middle;
        else low = middle + 1;
    }
    return low < fences.size ? fences.items[low] : 0;
}

ALWAYS_INLINE void require_fenced(Region& region, const Cell& cell, size_t offset, Manner manner) {
    const Accesses& writes = cell.writes;
    if (writes.manner == Manner::tile || writes.time < block_start) return;
    for_lanes(writes.lanes, [&](int lane) {
        int thread = 32 * writes.warp + lane;
        Accesses fence = {first_fence_after(thread, writes.time), 1u << lane, 0, writes.warp};
        if (fence.time && rival(fence, manner, true) == nobody) return;
        fault.second = accessor(true, writes.manner);
        fault.second.thread = thread;
        fail_access("unfenced", &region, uintptr_t(region.data + offset), 1,
                    manner == Manner::tile, manner);
    });
}

// The hardware's swizzle, of an address in shared memory. A span of 0 is none.
ALWAYS_INLINE uintptr_t swizzled(uintptr_t address, int span) {
    return span ? address ^ (address >> 3 & (span - 16)) : address;
}

// An array gets its place in the shared window when it is first asked for one. The place is
// aligned as the array is, and no better.
EXPORT unsigned te_emulator_shared_address(const void* pointer) {
    Region& region = operand_region("te_descriptor", 0, pointer, true, 16);
    if (!region.window) {
        size_t end = 1;
        for (size_t i = 0; i < region_count; ++i)
            if (regions[i].window && regions[i].window + regions[i].bytes > end)
                end = regions[i].window + regions[i].bytes;
        region.window = (end + 1023) / 1024 * 1024 + uintptr_t(region.data) % 1024;
    }
    return region.window + (static_cast<const char*>(pointer) - region.data);
}

Region* region_in_window(size_t address) {
    for (size_t i = 0; i < region_count; ++i)
        if (regions[i].window && address - regions[i].window < regions[i].bytes) return regions + i;
    return nullptr;
}

}  // namespace te_emulator
