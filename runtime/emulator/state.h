// The launch in progress, its threads, and how it fails. There is one launch at a time.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "fibers.h"
#include "include/te_emulator_calls.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace te_emulator {

constexpr int most_threads = 1024;
constexpr unsigned all_lanes = ~0u;
constexpr int poison = 0xff;  // NaN in every float type

struct Triple {
    unsigned x, y, z;
};

// library.py mirrors the next five structs.

struct Array {
    char* host;
    int64_t bytes, element_bytes, written, exempt_from_races;
    char* address;  // set by the library: what the kernel is to be given
};

struct Span {
    int64_t offset, bytes;
};

struct Launch {
    void (*entry)(const Word*);
    const Word* arguments;
    Array* arrays;
    int64_t array_count;
    Span* dynamic_buffers;  // where there are any, the rest of dynamic memory is out of range
    int64_t dynamic_buffer_count, dynamic_bytes, dynamic_element_bytes;
    int64_t most_declarations, frame_bytes, checked;
    uintptr_t image_begin, image_end;  // the compiled module, with its constants
    Triple grid, block;
};

// A thread's part in a fault.
struct Party {
    const char* action;
    int64_t block, thread;
    const char* by;  // the instruction of an access, if it is not a plain one
    int64_t line, mask;
};

// faults.py makes the message, and shows which fields each kind uses.
struct Fault {
    const char* kind;
    Party first, second;
    const char* memory;  // "global", "shared", "dynamic", or null
    int64_t number;      // of the array or the declaration
    int64_t offset, bytes, memory_bytes, element_bytes;
    int64_t column, value;
    const char* text;
};

struct Thread;

// A call that waits for other threads.
struct Request {
    Operation operation;
    Site site;
    unsigned mask, operand;
    int width;
    Word value, result;
    const Fragment* fragments;
    void* registers;
    void (*run)(Thread* lanes);  // does the work of a matrix operation, for all lanes
};

const char* name_of(Operation operation) {
    static const char* const names[] = {
        "__syncthreads", "te_barrier_wait", "__syncwarp", "__activemask", "__ballot_sync",
        "__shfl_sync", "__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync",
        "fill_fragment", "load_matrix_sync", "store_matrix_sync", "mma_sync",
        "te_load_matrices", "te_mma", "te_wgmma", "te_wgmma_fence", "te_wgmma_commit",
        "te_wgmma_wait", "te_map_publish",
    };
    return names[int(operation)];
}

// The clock ticks when a block starts, and at each barrier or fence.
using Time = uint32_t;

struct Thread {
    int number, warp;
    unsigned lane_bit;
    Triple index;
    Fiber* fiber;
    Request* request;  // what it waits for, if anything
};

struct Warp {
    unsigned present, waiting, exited;
    Time last_sync, last_full_sync;
    Time wgmma_completed;  // when the last product that it has waited for was issued
    // [a][b]: what lane b did before this time is visible to lane a.
    Time visible[32][32];
};

template <typename T> struct List {
    T* items;
    size_t size, capacity;
    void append(const T& item);
    void drop_first(size_t count) {
        if (count) memmove(items, items + count, (size -= count) * sizeof(T));
    }
};

extern "C" {
__attribute__((visibility("default"))) Triple te_emulator_thread_index, te_emulator_block_index,
    te_emulator_block_extents, te_emulator_grid_extents;
}

Launch launch;
Fault fault;
Context host_context;

int thread_count, warp_count;
Thread threads[most_threads];
Warp warps[most_threads / 32];
Thread* current;

int64_t block_number;
Time now, block_start, last_barrier;
List<Time> block_starts;

// Abandons the kernel. Its stacks hold nothing that needs cleaning up.
[[noreturn]] __attribute__((cold, noinline)) void fail(const char* kind) {
    fault.kind = kind;
    static Context abandoned;
    switch_context(abandoned, host_context);
    abort();
}

Party party(const Thread& thread, const char* action, int line = 0) {
    return {action, block_number, thread.number, nullptr, line, 0};
}

Party party(const Thread& thread, const Request& request) {
    return {name_of(request.operation), block_number, thread.number, nullptr, request.site.line,
            request.mask};
}

// For a call that breaks a rule of its instruction, which `rule` states.
[[noreturn]] void fail_rule(const char* call, int line, const char* rule) {
    fault.first = party(*current, call, line);
    fault.text = rule;
    fail("rule");
}

Time tick() {
    if (++now == 0 && launch.checked) fail("too_long");
    return now;
}

template <typename T> void List<T>::append(const T& item) {
    if (size == capacity) {
        void* grown = realloc(items, (2 * capacity + 64) * sizeof(T));
        if (!grown) fail("out_of_memory");
        items = static_cast<T*>(grown);
        capacity = 2 * capacity + 64;
    }
    items[size++] = item;
}

// Runs `body` with the position of each set bit.
template <typename Body> ALWAYS_INLINE void for_lanes(unsigned lanes, Body body) {
    for (; lanes; lanes &= lanes - 1) body(__builtin_ctz(lanes));
}

}  // namespace te_emulator
