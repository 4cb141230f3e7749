// Try one grid of a patch at every whole shift in a square, by weighted correlation.
// The block samples the square once, and then each thread takes a run of shifts along a row.
#pragma once
#include "paths/align.cuh"

constexpr int MAX_SEARCH = 15;  // samples, each way
constexpr int RUN = 4;

// Less is better: a mismatch's bits, and then a place.
using Peak = uint64;
constexpr Peak NO_PEAK = ~0ull;

__device__ inline Peak block_least(Peak peak) {
    __shared__ Peak of_warps[GRIDS];
    for (int step = WARP / 2; step; step /= 2)
        peak = min(peak, __shfl_xor_sync(ALL_LANES, peak, step));
    if (lane() == 0) of_warps[warp()] = peak;
    __syncthreads();
    return min(min(of_warps[0], of_warps[1]), min(of_warps[2], of_warps[3]));
}

// Returns the least of rank(1 - correlation, shift). That is a Peak.
template <class Rank>
__device__ inline Peak search(const Grid& grid, const float4* cells, const float* trust,
                              const Pose& pose, int reach, Rank rank) {
    constexpr int MAX_SIDE = 2 * (MAX_SEARCH + REACH) + 1;
    constexpr int PITCH = MAX_SIDE + 2;  // a row's last run ends past it
    __shared__ float4 window[MAX_SIDE * PITCH], taps[SAMPLES];

    float sums[8] = {};  // each warp finds the same
    for (int sample = lane(); sample < SAMPLES; sample += WARP) {
        const float4 colour = cells[cell_of(sample)];
        const float weight = colour.w * (trust ? trust[cell_of(sample)] : 1);
        Template::add(sums, weight, colour), sums[3] += weight;
        sums[4] = fmaf(weight, dot(colour, colour), sums[4]);
    }
    warp_totals(sums);
    const float weights = sums[3];
    const float4 mean = Template::mean_of(sums, weights);
    const float variance = fmaxf(sums[4] / weights - dot(mean, mean), 0);

    const int shifts = 2 * reach + 1, runs = (shifts + RUN - 1) / RUN;
    const int rows = shifts + 2 * REACH, columns = runs * RUN + 2 * REACH;
    __syncthreads();  // the last search's readers are done
    if (threadIdx.x < SAMPLES) {
        const int cell = cell_of(threadIdx.x);
        const float weight = cells[cell].w * (trust ? trust[cell] : 1) / weights;
        taps[threadIdx.x] = add_scaled({}, weight, cells[cell] - mean);
        taps[threadIdx.x].w = weight;
    }
    for (int i = threadIdx.x; i < rows * columns; i += THREADS) {
        const int x = i % columns, y = i / columns;
        float4 colour =
            grid.sample(pose, {float(x - reach - REACH), float(y - reach - REACH)}) - mean;
        colour.w = dot(colour, colour), window[y * PITCH + x] = colour;
    }
    __syncthreads();

    Peak best = NO_PEAK;
    for (int i = threadIdx.x; i < runs * shifts; i += THREADS) {
        const int left = i / shifts * RUN, top = i % shifts;  // down a column: no bank is shared
        float4 means[RUN] = {};
        float squares[RUN] = {}, products[RUN] = {};
#pragma unroll 1
        for (int y = 0; y < SIDE; ++y) {
            float4 row[SIDE + RUN - 1];
#pragma unroll
            for (int x = 0; x < SIDE + RUN - 1; ++x) row[x] = window[(top + y) * PITCH + left + x];
#pragma unroll
            for (int x = 0; x < SIDE; ++x) {
                const float4 tap = taps[y * SIDE + x];
#pragma unroll
                for (int k = 0; k < RUN; ++k) {
                    means[k] = add_scaled(means[k], tap.w, row[x + k]);
                    squares[k] = fmaf(tap.w, row[x + k].w, squares[k]);
                    products[k] += dot(tap, row[x + k]);
                }
            }
        }
#pragma unroll
        for (int k = 0; k < RUN; ++k) {
            const float seen = fmaxf(squares[k] - dot(means[k], means[k]), 0);
            const float correlation = products[k] * rsqrtf((variance + NOISE) * (seen + NOISE));
            if (left + k < shifts)
                best = min(best, rank(fmaxf(1 - correlation, 0), {left + k - reach, top - reach}));
        }
    }
    return block_least(best);
}

// The place has 16 signed bits for each of x and y.
__device__ inline Peak peak_of(float mismatch, int2 place) {
    return Peak(__float_as_uint(mismatch)) << 32 | unsigned(place.y) << 16 | (place.x & 0xffff);
}

__device__ inline float2 place_of(Peak peak) {
    return {float(short(peak & 0xffff)), float(short(peak >> 16 & 0xffff))};
}
