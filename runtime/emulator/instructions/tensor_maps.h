// Tensor maps, and the loads of tiles through them (TMA). As with cp.async, the bytes move at once,
// and may not be touched until they have been waited for.
#pragma once

#include "../warps.h"
#include "mbarriers.h"

namespace te_emulator {

constexpr int most_dimensions = 5, map_bytes = 128;

// The hardware's encoding is not public, so this one is the emulator's own.
struct TensorMap {
    const char* base;
    int element_bytes, rank, swizzle;
    int extents[most_dimensions], box[most_dimensions];
    int64_t strides[most_dimensions];
    int64_t publisher;  // 1 + the block, in global memory
};
static_assert(sizeof(TensorMap) <= map_bytes);

TensorMap& map_to_write(const char* call, int line, void* staging) {
    operand_region(call, line, staging, true, map_bytes);
    if (launch.checked) check<true>(staging, map_bytes);
    return *static_cast<TensorMap*>(staging);
}

EXPORT void te_emulator_map_start(int line, void* staging, const void* base, int element_bytes,
                                  int rank, int swizzle) {
    if (launch.checked) operand_region("te_map_start", line, base, false, 16);
    TensorMap& map = map_to_write("te_map_start", line, staging);
    memset(staging, 0, map_bytes);
    map = {static_cast<const char*>(base), element_bytes, rank, swizzle};
}

// The limits are those of cuTensorMapEncodeTiled.
const char* broken_limit(const TensorMap& map, int dimension, int extent, int box, int64_t stride) {
    if (dimension >= map.rank) return "The map was not started, or has fewer dimensions.";
    if (extent < 1) return "An extent must be at least 1.";
    if (box < 1 || box > 256) return "A box must have from 1 to 256 elements in each dimension.";
    if (dimension && (stride < 0 || stride % 16 || stride >> 40))
        return "A stride must be a multiple of 16 bytes, from 0 and below 2^40.";
    if (dimension) return nullptr;
    if (box * map.element_bytes % 16) return "The rows of a box must be a multiple of 16 bytes.";
    // The hardware takes shorter rows as well, but their layout is not documented.
    if (map.swizzle && box * map.element_bytes != map.swizzle)
        return "The rows of a swizzled box must be as long as the swizzle's span.";
    return nullptr;
}

EXPORT void te_emulator_map_dimension(int line, void* staging, int dimension, int extent, int box,
                                      long long stride) {
    TensorMap& map = map_to_write("te_map_dimension", line, staging);
    if (const char* limit = broken_limit(map, dimension, extent, box, stride))
        fail_rule("te_map_dimension", line, limit);
    map.extents[dimension] = extent;
    map.box[dimension] = box;
    map.strides[dimension] = stride;
}

// The request's `value` is the address in shared memory, and its `result` that in global memory.
void publish_map(Thread* lanes) {
    const char* call = "te_map_publish";
    const Request& request = *lanes[0].request;
    int line = request.site.line;
    for (int lane = 1; lane < 32; ++lane)
        if (lanes[lane].request->value != request.value ||
            lanes[lane].request->result != request.result)
            fail_arguments(lanes[0], lanes[lane], "pointers");
    auto* staging = reinterpret_cast<const TensorMap*>(request.value);
    auto* global = reinterpret_cast<TensorMap*>(request.result);
    synchronize(warps[current->warp], all_lanes);
    if (launch.checked) {
        check_in<false>(operand_region(call, line, staging, true, map_bytes), request.value,
                        map_bytes, Manner::plain);
        check_in<true>(operand_region(call, line, global, false, map_bytes), request.result,
                       map_bytes, Manner::plain);
    }
    bool is_complete = staging->rank >= 1 && staging->rank <= most_dimensions;
    for (int i = 0; is_complete && i < staging->rank; ++i) is_complete = staging->box[i];
    if (!is_complete) fail_rule(call, line, "The map lacks its start or a dimension.");
    memcpy(global, staging, map_bytes);
    global->publisher = block_number + 1;
    settle();
    synchronize(warps[current->warp], all_lanes);
}

EXPORT void te_emulator_map_publish(int line, void* global, const void* staging) {
    Request request = {Operation::map_publish, {line, 0},        all_lanes, 0, 0,
                       uintptr_t(staging),     uintptr_t(global)};
    take_part(request, publish_map);
}

void track_tile(const Landing& tile) {
    Region& region = *tile.region;
    Accesses write = {now, current->lane_bit, 0, uint8_t(current->warp), Manner::tile};
    for_landing_cells(tile, [&](Cell& cell, size_t at) {
        require_landed(region, cell, at, true, Manner::tile);
        require_no_readers(region, cell, at, Manner::tile);
        if (int other = rival(cell.writes, Manner::tile, true); other != nobody)
            fail_race(region, at, true, Manner::tile, cell.writes, true, other);
        require_fenced(region, cell, at, Manner::tile);
        // Whatever is ordered after this write is ordered after those.
        forget_readers(region, cell);
        cell.replaced = {};
        cell.writes = write;
        cell.landing = 1;
    });
}

void copy_tile(char* shared, const TensorMap& map, const int* corner, size_t bytes) {
    int64_t row_bytes = map.box[0] * map.element_bytes;
    int64_t first = int64_t(corner[0]) * map.element_bytes;
    // The part of a row that lies inside the tensor.
    int64_t begin = first < 0 ? -first : 0;
    int64_t end = int64_t(map.extents[0]) * map.element_bytes - first;
    if (end > row_bytes) end = row_bytes;
    for (size_t row = 0; row < bytes / row_bytes; ++row) {
        const char* source = map.base + first + begin;
        bool is_inside = begin < end;
        for (int i = 1, rest = row; i < map.rank; rest /= map.box[i++]) {
            int64_t index = int64_t(corner[i]) + rest % map.box[i];
            is_inside &= index >= 0 && index < map.extents[i];
            source += index * map.strides[i];
        }
        char values[256 * 8];
        memset(values, 0, row_bytes);
        if (is_inside && launch.checked)
            check_in<false>(*region_at(uintptr_t(map.base)), uintptr_t(source), end - begin,
                            Manner::plain);
        if (is_inside) memcpy(values + begin, source, end - begin);
        for (int at = 0; at < row_bytes; at += 16) {
            uintptr_t chunk = swizzled(uintptr_t(shared + row * row_bytes + at), map.swizzle);
            memcpy(reinterpret_cast<char*>(chunk), values + at, 16);
        }
    }
}

EXPORT void te_emulator_load_tile(int line, void* shared, const void* global_map,
                                  const Word* mbarrier, int rank, int c0, int c1, int c2, int c3,
                                  int c4) {
    const char* call = "te_load_tile";
    Mbarrier& barrier = mbarrier_at(call, line, mbarrier);
    if (launch.checked)
        check_in<false>(operand_region(call, line, global_map, false, map_bytes),
                        uintptr_t(global_map), map_bytes, Manner::plain);
    const TensorMap& map = *static_cast<const TensorMap*>(global_map);
    if (map.publisher != block_number + 1)
        fail_rule(call, line, "The block has not published this map.");
    if (map.rank != rank) fail_rule(call, line, "The map has another rank.");
    if (int64_t(c0) * map.element_bytes % 16)
        fail_rule(call, line, "A tile must start at a multiple of 16 bytes in its row.");
    size_t bytes = map.element_bytes;
    for (int i = 0; i < rank; ++i) bytes *= map.box[i];
    Region& region = operand_region(call, line, shared, true, 128);
    if (launch.checked) {
        Region& home = *region_at(uintptr_t(mbarrier));
        for_cells(home, reinterpret_cast<const char*>(mbarrier) - home.data, 8,
                  [&](Cell& cell, size_t at) { require_fenced(home, cell, at, Manner::tile); });
        size_t offset = static_cast<char*>(shared) - region.data;
        Landing tile = {&region,     offset,        bytes,
                        map.swizzle, barrier.phase, party(*current, call, line)};
        track_tile(tile);
        barrier.landings.append(tile);
    }
    const int corner[] = {c0, c1, c2, c3, c4};
    copy_tile(static_cast<char*>(shared), map, corner, bytes);
    barrier.bytes_left -= bytes;
    complete_phase_if_due(barrier);
}

}  // namespace te_emulator
