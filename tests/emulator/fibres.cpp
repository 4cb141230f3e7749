// Runs a grid on one host thread. Each CUDA thread is a fibre that yields at barriers and warp
// intrinsics. Blocks, warps and lanes go in an order drawn from a seed, and a warp runs as far
// ahead of the others as it can, so a missing barrier shows.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cuda.h"

Index threadIdx, blockIdx, blockDim, gridDim;

// Saves the callee-saved registers on this stack, stores its pointer in *from, and resumes `to`.
// swapcontext would do, but makes a system call each time.
extern "C" void switch_stack(void** from, void* to);

#if defined(__x86_64__)
asm(R"(.text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret)");
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
#elif defined(__aarch64__)
asm(R"(.text
switch_stack:
    sub sp, sp, 160
    stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]; stp x25, x26, [sp, 48]
    stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]
    ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    add sp, sp, 160
    ret)");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#else
#error "the emulator runs on x86-64 and AArch64"
#endif

namespace {

constexpr unsigned MAX_THREADS = 1024, LANES = 32;
constexpr int STACK_WORDS = 4096 + 40;  // the odd part spreads the stacks over cache sets
constexpr int POISON = 0xcd;

enum State { RUNNABLE, AT_WARP, AT_BARRIER, FINISHED };

struct Fibre {
    void* stack_pointer;
    State state;
    unsigned value;  // what it brings to a barrier or an exchange
};

alignas(16) void* stacks[MAX_THREADS][STACK_WORDS];
Fibre fibres[MAX_THREADS];
void* scheduler;
void (*thread_body)(void**);
void** thread_arguments;
unsigned exchanged[LANES];
int flag_count;
const char* failure;

unsigned first_lane, lane_order, turn, waiting;  // of the warp that is running

// Straight to the warp's next runnable lane, or after the last to the scheduler.
void pass_on(void** from) {
    while (turn < LANES) {
        threadIdx.x = first_lane + (turn++ ^ lane_order);
        if (fibres[threadIdx.x].state == RUNNABLE)
            return switch_stack(from, fibres[threadIdx.x].stack_pointer);
    }
    if (from != &scheduler) switch_stack(from, scheduler);
}

void yield(State state, unsigned value) {
    Fibre& fibre = fibres[threadIdx.x];
    fibre.state = state, fibre.value = value, waiting += state == AT_WARP;
    pass_on(&fibre.stack_pointer);
}

void fibre_main() {
    thread_body(thread_arguments);
    yield(FINISHED, 0);
}

// Runs one warp until all its lanes are at a barrier or finished.
void run_warp(unsigned first, unsigned order) {
    Fibre* lanes = fibres + first;
    first_lane = first, lane_order = order;
    for (;;) {
        turn = waiting = 0;
        pass_on(&scheduler);
        if (waiting == 0) return;
        if (waiting < LANES) {
            failure = "only part of a warp reached a warp intrinsic";
            return;
        }
        for (unsigned i = 0; i < LANES; ++i)
            exchanged[i] = lanes[i].value, lanes[i].state = RUNNABLE;
    }
}

void run_block(std::minstd_rand& random) {
    const unsigned threads = blockDim.x, warps = threads / LANES;
    for (unsigned i = 0; i < threads; ++i) {
        void** frame = stacks[i] + STACK_WORDS - FRAME_WORDS;
        frame[RETURN_WORD] = reinterpret_cast<void*>(fibre_main);
        fibres[i] = {frame, RUNNABLE, 0};
    }
    unsigned order[MAX_THREADS / LANES];
    std::iota(order, order + warps, 0);
    while (!failure) {
        std::shuffle(order, order + warps, random);
        for (unsigned i = 0; i < warps; ++i) run_warp(order[i] * LANES, random() % LANES);
        flag_count = waiting = 0;
        for (unsigned i = 0; i < threads; ++i) {
            if (fibres[i].state != AT_BARRIER) continue;
            ++waiting, flag_count += fibres[i].value, fibres[i].state = RUNNABLE;
        }
        if (waiting == 0) return;
        if (waiting < threads && !failure) failure = "only part of a block reached a barrier";
    }
}

}  // namespace

int emulator::block_barrier(bool flag) {
    yield(AT_BARRIER, flag);
    return flag_count;
}

const unsigned* emulator::warp_exchange(unsigned mask, unsigned value) {
    if (mask != ~0u) failure = "warp intrinsics are emulated for whole warps only";
    yield(AT_WARP, value);
    return exchanged;
}

const char* emulator::run(void (*thread)(void**), void** arguments, Index grid, unsigned threads,
                          char* shared, std::size_t shared_bytes, unsigned seed) {
    if (threads == 0 || threads % LANES || threads > MAX_THREADS) return "bad block size";
    if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535) return "bad grid size";
    thread_body = thread, thread_arguments = arguments, failure = nullptr;
    gridDim = grid, blockDim = {threads, 1, 1};
    std::minstd_rand random(seed);
    std::vector<unsigned> blocks(grid.x * grid.y * grid.z);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random);
    for (unsigned block : blocks) {
        blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
        if (shared) std::memset(shared, POISON, shared_bytes);
        run_block(random);
        if (failure) break;
    }
    return failure;
}
