// The registers that wgmma works on in the background. They are words of a thread's stack, whose
// accesses the compiler reports because their addresses have come to the library.
#pragma once

#include "state.h"

namespace te_emulator {

struct Register {
    Time touched;  // by the thread's own code
    Time issued;   // the last wgmma that uses it
};

// For each thread, from the top of its stack down. Null until the launch has a wgmma fence.
Register* register_file;
size_t registers_per_thread;

size_t register_file_bytes() { return thread_count * registers_per_thread * sizeof(Register); }

void open_register_file() {
    registers_per_thread = launch.frame_bytes / 4 + 256;
    register_file = reinterpret_cast<Register*>(map_pages(register_file_bytes()));
    if (!register_file) fail("out_of_memory");
}

void close_register_file() {
    if (register_file) munmap(register_file, register_file_bytes());
    register_file = nullptr;
}

// False if the bytes are not among the thread's local variables.
template <typename Visit>
ALWAYS_INLINE bool for_registers(const Thread& thread, const void* address, size_t bytes,
                                 Visit visit) {
    size_t depth = thread.fiber->top - static_cast<const char*>(address);
    if (depth > 4 * registers_per_thread || bytes > depth) return false;
    Register* own = register_file + thread.number * registers_per_thread;
    for (size_t word = (depth - bytes) / 4; 4 * word < depth; ++word) visit(own[word]);
    return true;
}

void touch_registers(const void* address, size_t bytes, bool is_write) {
    const Warp& warp = warps[current->warp];
    for_registers(*current, address, bytes, [&](Register& word) {
        word.touched = now;
        if (word.issued <= warp.wgmma_completed || word.issued < block_start) return;
        fault.first = party(*current, is_write ? "write" : "read");
        fail("register_in_flight");
    });
}

}  // namespace te_emulator
