// Input flags: what is wrong with an input that the host could not look at. They travel with
// the result, and the host raises at its first read.
#pragma once
#include "common/common.cuh"

constexpr int FLAG_WORDS = 4;  // they open every result's table

constexpr int FAULT = 1;  // whatever else is set

// Whether an earlier result, if one is given, failed. It then fails all those made from it, since
// a chain's middle is never read.
__device__ inline bool has_failed(const int* input_flags) {
    for (int i = 0; input_flags && i < FLAG_WORDS; ++i)
        if (input_flags[i] & FAULT) return true;
    return false;
}

// Whether a tracker's frame, or anything that came with it, has a fault.
__device__ inline bool is_rejected(Batched<int> input_flags) {
    return input_flags.given() && has_failed(input_flags.mine());
}
