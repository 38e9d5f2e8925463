// The emulator's library, which is built once and serves every kernel. This file has what Python
// calls. The rest is in headers, so that the checks inline and the compiler starts only once.
#include <time.h>

#include "hooks.h"
#include "instructions/copies.h"
#include "instructions/matrices.h"
#include "instructions/tensor_maps.h"
#include "instructions/warpgroups.h"

namespace te_emulator {

double seconds() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void end_block() {
    land_last_copies();
    require_tiles_landed();
    require_products_completed();
}

// Sets the address of each array. False if there is not enough memory.
EXPORT bool te_emulator_begin(const Launch* given) {
    // A child process may have inherited another thread's launch. It is left as it is.
    region_count = 0;
    launch = *given;
    fault = {};
    block_number = now = 0;
    block_starts.size = pending_writes.size = 0;
    te_emulator_grid_extents = launch.grid;
    te_emulator_block_extents = launch.block;
    arrange_threads();
    register_file = nullptr;
    for (int i = 0; i < thread_count; ++i) copies[i].pending.size = proxy_fences[i].size = 0;
    for (Products& each : products) each.block = 0;
    return open_arena() && place_arrays() && fibers[0].allocate(launch.frame_bytes, 0);
}

// Runs blocks for a moment, so that Python can see to signals. False when there is no more to do.
EXPORT bool te_emulator_advance(Fault* report) {
    int64_t blocks = int64_t(launch.grid.x) * launch.grid.y * launch.grid.z;
    double deadline = seconds() + 0.05;
    while (block_number < blocks) {
        run_block();
        if (fault.kind) {
            *report = fault;
            return false;
        }
        ++block_number;
        if (seconds() > deadline) return true;
    }
    return false;
}

// Follows each `te_emulator_begin`, however the launch went.
EXPORT void te_emulator_end() {
    close_arena();
    close_register_file();
    for (Fiber& fiber : fibers)
        if (fiber.bytes > Fiber::usual_bytes) fiber.release();
}

}  // namespace te_emulator
