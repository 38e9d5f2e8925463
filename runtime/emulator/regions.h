// Where a kernel's memory lies.
//
// Each shared array, and in a checked launch a copy of each argument, has a slot of its own in a
// large and nearly empty arena. So a shift finds the array of an address, and an index that is out
// of range does not land in a neighbour. Arguments are copied in chunks, as they are touched.
#pragma once

#include "state.h"

namespace te_emulator {

struct Accesses;
struct Cell;

constexpr int chunk_shift = 12;
constexpr int dynamic_declaration = -1;
enum Chunk : uint8_t { absent, fetched, changed };

struct Region {
    char* data;
    size_t bytes;
    char* host;  // null for shared memory
    Chunk* chunks;
    Cell* cells;  // the history of accesses, where races are possible
    size_t cells_bytes;
    Accesses* warp_reads;  // [warp][cell], once a block with mbarriers reads this shared array
    size_t warp_reads_bytes;
    size_t window;   // its address in the shared state space, or 0
    int cell_shift;  // log2 of the bytes that one cell stands for
    bool is_shared, written, tracked, has_gaps;
    int number, element_bytes;
};

char* arena;
int slot_shift;
size_t slot_count, region_count;
Region* regions;

bool open_arena() {
    size_t largest = launch.dynamic_bytes + (1 << 20);
    size_t copied = launch.checked ? launch.array_count : 0;
    for (size_t i = 0; i < copied; ++i)
        if (size_t(launch.arrays[i].bytes) > largest) largest = launch.arrays[i].bytes;
    slot_count = copied + launch.most_declarations + 1;
    regions = static_cast<Region*>(calloc(slot_count, sizeof(Region)));
    int least_shift = 64 - __builtin_clzll(largest) + 2;
    // Smaller slots will do where address space is limited.
    for (slot_shift = least_shift > 30 ? least_shift : 30; slot_shift >= least_shift; --slot_shift)
        if ((arena = map_pages(slot_count << slot_shift))) break;
    return arena && regions;
}

Region& add_region(int number, size_t bytes, size_t misalignment, int element_bytes) {
    size_t slot = region_count++, quarter = size_t(1) << (slot_shift - 2);
    // At uneven places, so that no round distance leads from one array into another.
    size_t place = quarter + slot * 159 % 256 * (quarter / 256);
    Region& region = regions[slot];
    region.data = arena + (slot << slot_shift) + place + misalignment;
    region.bytes = bytes;
    region.number = number;
    region.element_bytes = element_bytes;
    region.cell_shift = __builtin_ctz(element_bytes | 8);
    return region;
}

bool place_arrays() {
    for (int i = 0; i < launch.array_count; ++i) {
        Array& array = launch.arrays[i];
        array.address = array.host;
        if (!launch.checked) continue;
        Region& region =
            add_region(i, array.bytes, uintptr_t(array.host) % 4096, array.element_bytes);
        region.host = array.host;
        region.written = array.written;
        region.tracked = array.written && !array.exempt_from_races;
        region.chunks = static_cast<Chunk*>(calloc((region.bytes >> chunk_shift) + 1, 1));
        if (!region.chunks) return false;
        array.address = region.data;
    }
    return true;
}

size_t chunk_bytes(const Region& region, size_t chunk) {
    size_t left = region.bytes - (chunk << chunk_shift);
    return left >> chunk_shift ? 1 << chunk_shift : left;
}

__attribute__((noinline)) void raise_chunks(Region& region, size_t first, size_t last, Chunk to) {
    for (size_t chunk = first; chunk <= last; ++chunk) {
        size_t offset = chunk << chunk_shift;
        if (region.chunks[chunk] == absent)
            memcpy(region.data + offset, region.host + offset, chunk_bytes(region, chunk));
        if (region.chunks[chunk] < to) region.chunks[chunk] = to;
    }
}

ALWAYS_INLINE void touch(Region& region, size_t offset, size_t bytes, Chunk needed) {
    size_t first = offset >> chunk_shift, last = (offset + bytes - 1) >> chunk_shift;
    if (first != last || region.chunks[first] < needed) raise_chunks(region, first, last, needed);
}

// Copies back what the kernel changed.
void close_arena() {
    for (size_t i = 0; i < region_count; ++i) {
        Region& region = regions[i];
        if (region.chunks && region.written)
            for (size_t chunk = 0, at = 0; at < region.bytes; at = ++chunk << chunk_shift)
                if (region.chunks[chunk] == changed)
                    memcpy(region.host + at, region.data + at, chunk_bytes(region, chunk));
        free(region.chunks);
        if (region.cells) munmap(region.cells, region.cells_bytes);
        if (region.warp_reads) munmap(region.warp_reads, region.warp_reads_bytes);
    }
    if (arena) munmap(arena, slot_count << slot_shift);
    free(regions);
    arena = nullptr;
    regions = nullptr;
    region_count = 0;
}

void poison_shared_memory() {
    for (size_t i = 0; i < region_count; ++i)
        if (regions[i].is_shared) memset(regions[i].data, poison, regions[i].bytes);
}

ALWAYS_INLINE Region* region_at(uintptr_t address) {
    size_t slot = (address - uintptr_t(arena)) >> slot_shift;
    return slot < region_count ? &regions[slot] : nullptr;
}

// Notes in the fault which memory it concerns.
void blame(const Region* region, uintptr_t address, size_t bytes) {
    fault.bytes = bytes;
    fault.offset = address;
    if (!region) return;
    bool is_dynamic = region->number == dynamic_declaration;
    fault.memory = !region->is_shared ? "global" : is_dynamic ? "dynamic" : "shared";
    fault.number = region->number;
    fault.offset = address - uintptr_t(region->data);
    fault.memory_bytes = region->bytes;
    fault.element_bytes = region->element_bytes;
}

EXPORT void* te_emulator_shared(int declaration, Size bytes, Size alignment, Size element_bytes) {
    for (size_t i = region_count; i-- && regions[i].is_shared;)
        if (regions[i].number == declaration) return regions[i].data;
    if (region_count == slot_count || bytes > size_t(1) << (slot_shift - 2)) fail("out_of_memory");
    // It is aligned as declared and no better, since a GPU promises no more.
    Region& region = add_region(declaration, bytes, alignment % 4096, element_bytes);
    region.is_shared = region.written = region.tracked = true;
    region.cell_shift = 3;  // until a narrower access splits the cells
    region.has_gaps = declaration == dynamic_declaration && launch.dynamic_buffer_count;
    return memset(region.data, poison, bytes);
}

EXPORT void* te_emulator_dynamic_shared(Size alignment) {
    return te_emulator_shared(dynamic_declaration, launch.dynamic_bytes,
                              alignment < 16 ? 16 : alignment, launch.dynamic_element_bytes);
}

}  // namespace te_emulator
