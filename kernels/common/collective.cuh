// Sums and scans across a warp or a block. Every thread of the group must make the call.
#pragma once
#include "common/common.cuh"

// For any type of number. Floats add in one fixed order.
template <class T>
__device__ inline T warp_total(T value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// It wraps if it overflows.
__device__ inline int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    return warp_total(unsigned(value));
#endif
}

__device__ inline int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (int step = WARP / 2; step; step /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
#endif
}

// The lowest lane with the highest score, which is never negative.
__device__ inline int best_lane(float score) {
    const int bits = __float_as_int(score);
    return __ffs(__ballot_sync(ALL_LANES, bits == warp_max(bits))) - 1;
}

__device__ inline int warp_or(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(ALL_LANES, value);
#else
    for (int step = WARP / 2; step; step /= 2) value |= __shfl_xor_sync(ALL_LANES, value, step);
    return value;
#endif
}

// The sum over this lane and those below it.
__device__ inline int warp_running_sum(int value) {
    for (int step = 1; step < WARP; step *= 2) {
        const int lower = __shfl_up_sync(ALL_LANES, value, step);
        if (lane() >= step) value += lower;
    }
    return value;
}

__device__ inline unsigned lanes_below() { return (1u << lane()) - 1; }

struct Prefix {
    int before;  // sum over the threads with a lower index
    int total;
};

// Combines each warp's `total`, given this thread's sum `before` it within its warp.
__device__ inline Prefix join_warps(int before, int total, int (&shared)[WARP]) {
    __syncthreads();  // `shared` may still be in use from the call before
    if (lane() == 0) shared[warp()] = total;
    __syncthreads();
    const int of_warp = lane() < blockDim.x / WARP ? shared[lane()] : 0;
    return {before + warp_sum(lane() < warp() ? of_warp : 0), warp_sum(of_warp)};
}

__device__ inline int block_sum(int value, int (&shared)[WARP]) {
    return join_warps(0, warp_sum(value), shared).total;
}

__device__ inline Prefix block_count(bool flag, int (&shared)[WARP]) {
    const unsigned flags = __ballot_sync(ALL_LANES, flag);
    return join_warps(__popc(flags & lanes_below()), __popc(flags), shared);
}

__device__ inline Prefix block_scan(int value, int (&shared)[WARP]) {
    const int sum = warp_running_sum(value);
    return join_warps(sum - value, __shfl_sync(ALL_LANES, sum, WARP - 1), shared);
}

// An image full of ties sends whole warps to one counter. So the active lanes that agree with the
// first of them share one atomic, made by that first lane.
__device__ inline unsigned lanes_sharing(int index, bool active) {
    const int first = __ffs(__ballot_sync(ALL_LANES, active)) - 1;
    return __ballot_sync(ALL_LANES, index == __shfl_sync(ALL_LANES, index, first) && active);
}

// Adds one to counters[index] for each active lane. Returns the old count to lanes that did so.
__device__ inline int add_one(int* counters, int index, bool active, unsigned sharers) {
    const bool shares = sharers >> lane() & 1;
    if (!active || (shares && (sharers & lanes_below()))) return 0;
    return atomicAdd(counters + index, shares ? __popc(sharers) : 1);
}

__device__ inline void add_one(int* counters, int index, bool active) {
    add_one(counters, index, active, lanes_sharing(index, active));
}

// Adds each lane's `amount`, which may be zero, to counters[index].
__device__ inline void add_many(int* counters, int index, int amount) {
    const unsigned sharers = lanes_sharing(index, amount);
    const bool shares = sharers >> lane() & 1;
    const int shared = warp_sum(shares ? amount : 0);
    if (amount && !(shares && (sharers & lanes_below())))
        atomicAdd(counters + index, shares ? shared : amount);
}

// As add_one, and gives each active lane a count that no other lane gets from that counter.
// Only `place` waits for the atomic, so several can be under way.
struct Ticket {
    unsigned sharers;
    int own;

    __device__ static Ticket take(int* counters, int index, bool active) {
        const unsigned sharers = lanes_sharing(index, active);
        return {sharers, add_one(counters, index, active, sharers)};
    }
    __device__ int place() const {
        const int firsts = __shfl_sync(ALL_LANES, own, __ffs(sharers) - 1);
        return sharers >> lane() & 1 ? firsts + __popc(sharers & lanes_below()) : own;
    }
};

// The same, where all lanes have one counter.
__device__ inline int warp_ticket(int* counter, bool active) {
    const unsigned takers = __ballot_sync(ALL_LANES, active);
    const int first = lane() == 0 && takers ? atomicAdd(counter, __popc(takers)) : 0;
    return __shfl_sync(ALL_LANES, first, 0) + __popc(takers & lanes_below());
}
