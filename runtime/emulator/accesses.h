// The checks of one access to memory: range, permission, unset values and races.
#pragma once

#include "ordering.h"
#include "regions.h"
#include "registers.h"

namespace te_emulator {

struct Cell {
    Accesses reads;
    Accesses writes;    // those of the value that it holds
    Accesses replaced;  // the writes of the value before, with which no write can agree
    uint16_t landing;   // the asynchronous writes that have not been waited for
    uint16_t reading;   // and the asynchronous reads
};

// Writes of one value do not race. But a write is reported before it is made, so the value is
// looked at later.
struct PendingWrite {
    Region* region;
    size_t offset;
    int bytes, rival;
    Word old_value;
    Accesses old_writes;
    Manner manner;
};

List<PendingWrite> pending_writes;

Party accessor(bool is_write, Manner manner) {
    const char* action = manner == Manner::atomic ? "atomic" : is_write ? "write" : "read";
    Party result = party(*current, action);
    result.by = instruction_of(manner);
    return result;
}

[[noreturn]] __attribute__((cold, noinline)) void fail_access(
    const char* kind, const Region* region, uintptr_t address, size_t bytes, bool is_write,
    Manner manner) {
    blame(region, address, bytes);
    fault.first = accessor(is_write, manner);
    fail(kind);
}

[[noreturn]] __attribute__((cold, noinline)) void fail_race(
    const Region& region, size_t offset, bool is_write, Manner manner, const Accesses& past,
    bool past_is_write, int thread) {
    fault.second = accessor(past_is_write, past.manner);
    fault.second.block = block_at(past.time);
    fault.second.thread = thread;
    fail_access("race", &region, uintptr_t(region.data + offset), 1, is_write, manner);
}

// Checks an address that an instruction takes, and gives its memory.
Region& operand_region(const char* instruction, int line, const void* pointer, bool is_shared,
                       size_t alignment) {
    auto address = uintptr_t(pointer);
    Region* region = region_at(address);
    if (region && region->is_shared == is_shared && address % alignment == 0) return *region;
    blame(region, address, alignment);
    fault.first = party(*current, instruction, line);
    fault.value = alignment;
    fault.text = is_shared ? "shared" : "global";
    if (!region && !current->fiber->holds(address)) fail("out_of_range");
    fail(region && region->is_shared == is_shared ? "misaligned_operand" : "wrong_memory");
}

size_t cell_count(const Region& region) { return region.cells_bytes / sizeof(Cell); }

// Gives a region its reads by warp, or splits each set into `1 << splits` as its cells are.
__attribute__((noinline)) void make_warp_reads(Region& region, int splits) {
    size_t count = cell_count(region), bytes = warp_count * count * sizeof(Accesses);
    auto* reads = reinterpret_cast<Accesses*>(map_pages(bytes));
    if (!reads) fail("out_of_memory");
    if (region.warp_reads) {
        size_t old_count = region.warp_reads_bytes / sizeof(Accesses) / warp_count;
        for (int warp = 0; warp < warp_count; ++warp)
            for (size_t i = 0; i < count; ++i)
                reads[warp * count + i] = region.warp_reads[warp * old_count + (i >> splits)];
        munmap(region.warp_reads, region.warp_reads_bytes);
    }
    region.warp_reads = reads;
    region.warp_reads_bytes = bytes;
}

ALWAYS_INLINE Accesses& reads_by(int warp, const Region& region, const Cell& cell) {
    return region.warp_reads[warp * cell_count(region) + (&cell - region.cells)];
}

// Gives a region its cells, or smaller ones for an access to a part of an element.
__attribute__((noinline)) void make_cells(Region& region, size_t offset, size_t bytes) {
    int shift = __builtin_ctzll(offset | bytes | 1 << region.cell_shift);
    size_t count = (region.bytes >> shift) + 1;
    auto* cells = reinterpret_cast<Cell*>(map_pages(count * sizeof(Cell)));
    if (!cells) fail("out_of_memory");
    if (region.cells) {
        for (size_t i = 0; i < count; ++i) {
            const Cell& whole = region.cells[i >> (region.cell_shift - shift)];
            if (whole.reads.time || whole.writes.time) cells[i] = whole;
        }
        munmap(region.cells, region.cells_bytes);
    }
    region.cells = cells;
    region.cells_bytes = count * sizeof(Cell);
    if (region.warp_reads) make_warp_reads(region, region.cell_shift - shift);
    region.cell_shift = shift;
}

ALWAYS_INLINE Word value_at(const char* address, int bytes) {
    Word value = 0;
    if (bytes == 4) memcpy(&value, address, 4);  // the usual size, without a call
    else memcpy(&value, address, bytes);
    return value;
}

__attribute__((noinline)) void settle_pending_writes() {
    for (size_t i = 0; i < pending_writes.size; ++i) {
        const PendingWrite& write = pending_writes.items[i];
        Region& region = *write.region;
        if (value_at(region.data + write.offset, write.bytes) == write.old_value) continue;
        if (int other = write.rival; other != nobody)
            fail_race(region, write.offset, true, write.manner, write.old_writes, true, other);
        for (int at = 0; at < write.bytes; at += 1 << region.cell_shift)
            region.cells[(write.offset + at) >> region.cell_shift].replaced = write.old_writes;
    }
    pending_writes.size = 0;
}

// Must run before the next write, and before another thread does. A read is too early: the copy
// of a struct reports its write and then its read.
ALWAYS_INLINE void settle() {
    if (pending_writes.size) settle_pending_writes();
}

ALWAYS_INLINE void require_set(Region& region, const Cell& cell, size_t offset, Manner manner) {
    if (region.is_shared && cell.writes.time < block_start)
        fail_access("unset", &region, uintptr_t(region.data + offset), 1, false, manner);
}

[[noreturn]] __attribute__((cold, noinline)) void fail_in_flight(
    const Region& region, const Cell& cell, size_t offset, bool is_write, Manner manner) {
    fault.second = accessor(cell.landing, cell.landing ? cell.writes.manner : Manner::wgmma);
    fault.second.thread = 32 * cell.writes.warp + __builtin_ctz(cell.writes.lanes);
    fail_access(cell.landing ? "in_flight" : "being_read", &region,
                uintptr_t(region.data + offset), 1, is_write, manner);
}

ALWAYS_INLINE void require_landed(Region& region, Cell& cell, size_t offset, bool is_write,
                                  Manner manner) {
    if (cell.landing) fail_in_flight(region, cell, offset, is_write, manner);
}

__attribute__((noinline)) void record_read_by_warp(Region& region, Cell& cell, Manner manner) {
    if (!region.warp_reads) make_warp_reads(region, 0);
    record(reads_by(current->warp, region, cell), manner, true);
}

ALWAYS_INLINE void record_read(Region& region, Cell& cell, Manner manner) {
    if (mbarrier_count && region.is_shared) record_read_by_warp(region, cell, manner);
    else record(cell.reads, manner, region.is_shared);
}

void forget_readers(Region& region, Cell& cell) {
    cell.reads = {};
    for (int warp = 0; region.warp_reads && warp < warp_count; ++warp)
        reads_by(warp, region, cell) = {};
}

ALWAYS_INLINE void require_no_readers(Region& region, Cell& cell, size_t offset, Manner manner) {
    if (cell.reading) fail_in_flight(region, cell, offset, true, manner);
    if (int other = rival(cell.reads, manner, region.is_shared); other != nobody)
        fail_race(region, offset, true, manner, cell.reads, false, other);
    for (int warp = 0; region.warp_reads && warp < warp_count; ++warp) {
        const Accesses& reads = reads_by(warp, region, cell);
        if (int other = rival(reads, manner, true); other != nobody)
            fail_race(region, offset, true, manner, reads, false, other);
    }
}

ALWAYS_INLINE void track_read(Region& region, Cell& cell, size_t offset, Manner manner) {
    require_landed(region, cell, offset, false, manner);
    require_set(region, cell, offset, manner);
    if (int other = rival(cell.writes, manner, region.is_shared); other != nobody)
        fail_race(region, offset, false, manner, cell.writes, true, other);
    // A wgmma is recorded when it has been waited for.
    if (manner != Manner::wgmma) record_read(region, cell, manner);
}

void track_write(Region& region, Cell& cell, size_t offset, Manner manner) {
    bool is_shared = region.is_shared;
    if (manner != Manner::copy || cell.writes.manner == Manner::tile)
        require_landed(region, cell, offset, true, manner);
    require_no_readers(region, cell, offset, manner);
    if (int other = rival(cell.replaced, manner, is_shared); other != nobody)
        fail_race(region, offset, true, manner, cell.replaced, true, other);
    if (manner == Manner::atomic) require_set(region, cell, offset, manner);

    if (cell.writes.time >= (is_shared ? block_start : 1)) {
        int other = rival(cell.writes, manner, is_shared);
        if ((manner == Manner::atomic) != (cell.writes.manner == Manner::atomic)) {
            if (other != nobody) fail_race(region, offset, true, manner, cell.writes, true, other);
            cell.replaced = cell.writes;
        } else if (manner != Manner::atomic) {
            int bytes = 1 << region.cell_shift;
            Word old = value_at(region.data + offset, bytes);
            pending_writes.append({&region, offset, bytes, other, old, cell.writes, manner});
        }
    }
    record(cell.writes, manner, is_shared);
}

__attribute__((noinline)) bool in_a_dynamic_buffer(int64_t offset, int64_t bytes) {
    for (int i = 0; i < launch.dynamic_buffer_count; ++i) {
        const Span& span = launch.dynamic_buffers[i];
        if (offset >= span.offset && offset + bytes <= span.offset + span.bytes) return true;
    }
    return false;
}

ALWAYS_INLINE void require_range(Region& region, uintptr_t address, size_t bytes, bool is_write,
                                 Manner manner) {
    size_t offset = address - uintptr_t(region.data);
    if (offset >= region.bytes || bytes > region.bytes - offset ||
        (region.has_gaps && !in_a_dynamic_buffer(offset, bytes)))
        fail_access("out_of_range", &region, address, bytes, is_write, manner);
}

template <typename Visit>
ALWAYS_INLINE void for_cells(Region& region, size_t offset, size_t bytes, Visit visit) {
    if (!region.cells || (offset | bytes) & ((1 << region.cell_shift) - 1))
        make_cells(region, offset, bytes);
    Cell* cell = &region.cells[offset >> region.cell_shift];
    for (size_t end = offset + bytes; offset < end; offset += 1 << region.cell_shift, ++cell)
        visit(*cell, offset);
}

template <bool is_write>
ALWAYS_INLINE void check_in(Region& region, uintptr_t address, size_t bytes, Manner manner) {
    size_t offset = address - uintptr_t(region.data);
    require_range(region, address, bytes, is_write, manner);
    if (is_write && !region.written)
        fail_access("read_only", &region, address, bytes, is_write, manner);
    if (!region.is_shared) touch(region, offset, bytes, is_write ? changed : fetched);
    if (!region.tracked) return;
    for_cells(region, offset, bytes, [&](Cell& cell, size_t at) __attribute__((always_inline)) {
        if (is_write) track_write(region, cell, at, manner);
        else track_read(region, cell, at, manner);
    });
}

// Whether a read outside the arena is of one of the kernel's constants.
bool is_constant(uintptr_t address) {
    const Triple* coordinates[] = {&te_emulator_thread_index, &te_emulator_block_index,
                                   &te_emulator_block_extents, &te_emulator_grid_extents};
    for (const Triple* triple : coordinates)
        if (address - uintptr_t(triple) < sizeof(Triple)) return true;
    return address >= launch.image_begin && address < launch.image_end;
}

template <bool is_write>
ALWAYS_INLINE void check(const void* pointer, size_t bytes, Manner manner = Manner::plain) {
    auto address = uintptr_t(pointer);
    if (Region* region = region_at(address)) {
        if (is_write) settle();
        check_in<is_write>(*region, address, bytes, manner);
    } else if (current->fiber->holds(address)) {
        if (register_file) touch_registers(pointer, bytes, is_write);
    } else if (is_write || !is_constant(address)) {
        fail_access("out_of_range", nullptr, address, bytes, is_write, manner);
    }
}

}  // namespace te_emulator
