// The least, the greatest and the median of a warp's values. Every lane must make the call.
#pragma once
#include "common/collective.cuh"

__device__ inline int warp_min(int value) { return -warp_max(-value); }

__device__ inline float warp_fmax(float value) {
    for (int step = WARP / 2; step; step /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The upper median of the `count` values that are numbers.
__device__ inline float warp_median(float value, int count) {
    int lower = 0;
#pragma unroll 8
    for (int other = 0; other < WARP; ++other)
        lower += __shfl_sync(ALL_LANES, value, other) < value;
    return warp_fmax(value == value && lower <= count / 2 ? value : -infinity());
}
