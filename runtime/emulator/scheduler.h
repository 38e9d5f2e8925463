// Runs the threads of one block in turn, each until it exits or has to wait.
#pragma once

#include "accesses.h"

namespace te_emulator {

Fiber fibers[most_threads];
int fibers_used, threads_started, threads_exited;

Thread* ready[most_threads];
unsigned ready_begin, ready_end;

// Those that wait at `__syncthreads`, and the first of them.
int barrier_count;
Thread* barrier_first;

// Wakes some thread when all wait or have exited, or fails. In warps.h.
void resolve_standstill();
// Sees to the asynchronous work that the block has left. In library.cpp.
void end_block();

void wake(Thread& thread) {
    thread.request = nullptr;
    ready[ready_end++ % most_threads] = &thread;
}

void enter(Thread& thread) {
    current = &thread;
    te_emulator_thread_index = thread.index;
}

void run_fiber();

void start_fiber(Context& from) {
    Fiber& fiber = fibers[fibers_used];
    if (!fiber.allocate(launch.frame_bytes, fibers_used++)) fail("out_of_memory");
    prepare_context(fiber.context, fiber.bottom, fiber.top, run_fiber);
    switch_context(from, fiber.context);
}

// Leaves the present thread. Returns once it has been woken and has its turn.
void run_others() {
    Context& from = current->fiber->context;
    if (ready_begin == ready_end) {
        if (threads_started < thread_count) return start_fiber(from);
        if (threads_exited == thread_count) {
            if (launch.checked) end_block();
            return switch_context(from, host_context);
        }
        resolve_standstill();
    }
    enter(*ready[ready_begin++ % most_threads]);
    if (&current->fiber->context != &from) switch_context(from, current->fiber->context);
}

// Runs on the first fiber, like all else that can fail.
void begin_block() {
    block_start = last_barrier = tick();
    if (launch.checked) block_starts.append(block_start);
    mbarrier_count = 0;
    poison_shared_memory();
}

// A thread that exits passes its stack on, so a kernel that never waits never switches.
void run_fiber() {
    Fiber* fiber = &fibers[fibers_used - 1];
    if (threads_started == 0) begin_block();
    while (threads_started < thread_count) {
        enter(threads[threads_started++]);
        current->fiber = fiber;
        current->request = nullptr;
        launch.entry(launch.arguments);
        settle();
        warps[current->warp].exited |= current->lane_bit;
        ++threads_exited;
    }
    run_others();
    abort();  // nothing wakes a thread that has exited
}

void open_barrier() {
    last_barrier = tick();
    barrier_count = 0;
    for (int i = 0; i < thread_count; ++i)
        if (threads[i].request) wake(threads[i]);
}

EXPORT void te_emulator_syncthreads(int line, int number) {
    settle();
    Request request;
    request.operation = Operation::syncthreads;
    request.site = {line, number};
    request.mask = 0;
    current->request = &request;
    if (barrier_count++ == 0) barrier_first = current;
    if (launch.checked && barrier_first->request->site.number != number) {
        fault.first = party(*barrier_first, *barrier_first->request);
        fault.second = party(*current, request);
        fail("divergence");
    }
    if (barrier_count == thread_count) open_barrier();
    run_others();
}

void arrange_threads() {
    Triple extents = launch.block;
    thread_count = extents.x * extents.y * extents.z;
    warp_count = (thread_count + 31) / 32;
    for (Warp& warp : warps)
        warp.present = warp.last_sync = warp.last_full_sync = warp.wgmma_completed = 0;
    for (int i = 0; i < thread_count; ++i) {
        Triple index = {i % extents.x, i / extents.x % extents.y, i / extents.x / extents.y};
        threads[i] = {i, i / 32, 1u << i % 32, index, nullptr, nullptr};
        warps[i / 32].present |= threads[i].lane_bit;
    }
    for (int i = 0; i < warp_count; ++i) memset(warps[i].visible, 0, sizeof warps[i].visible);
}

// Returns when the block has finished or failed.
void run_block() {
    Triple grid = launch.grid;
    te_emulator_block_index = {unsigned(block_number % grid.x),
                               unsigned(block_number / grid.x % grid.y),
                               unsigned(block_number / grid.x / grid.y)};
    threads_started = threads_exited = barrier_count = ready_begin = ready_end = 0;
    for (int i = 0; i < warp_count; ++i) warps[i].waiting = warps[i].exited = 0;
    fibers_used = 1;
    prepare_context(fibers[0].context, fibers[0].bottom, fibers[0].top, run_fiber);
    switch_context(host_context, fibers[0].context);
}

}  // namespace te_emulator
