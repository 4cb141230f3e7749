// What has changed in a point's patch. An occluder that creeps in changes little in any one frame,
// so the later patches would learn it and the point would ride away on its edge. A warp takes one
// grid, with a few cells to each lane.
#pragma once
#include "paths/state.cuh"

// A sample has a quarter of the trust at so many times the grid's typical squared change.
constexpr float NOVELTY = 4;

constexpr float MIDDLE_SPREAD = 1.5f;  // samples of the closest grid
constexpr float UNREST_MARGIN = 1.5f;  // times the middle's usual squared change
// The widest grid counts half as unchanged at this cost.
constexpr float INTACT = -3, INTACT_SLOPE = 3;

// This lane's squared changes from a patch, each with NOISE.
struct Changes {
    float cells[CELLS_EACH];
    float typical;  // the grid's harmonic mean, which a minority of large changes leaves alone

    __device__ Changes(const Glimpse& glimpse, const Patch& patch) {
        float sum = 0, weights = 0;
#pragma unroll
        for (int i = 0; i < CELLS_EACH; ++i) {
            // The last cell is in the margin, so it has no weight.
            const float4 was = patch.cells[warp()][min(lane() + i * WARP, CELLS - 1)];
            cells[i] = dot(glimpse.cells[i] - was, glimpse.cells[i] - was) + NOISE;
            sum = fmaf(was.w, reciprocal(cells[i]), sum), weights += was.w;
        }
        typical = warp_total(weights) / warp_total(sum);
    }
};

// Trusts the samples that still look as in the query's frame. A sample's gradient reads its four
// neighbours, so they must too.
__device__ inline void renew_trust(Follower& follower, const Glimpse& glimpse) {
    __shared__ Shares of_grids;
    const Changes changes(glimpse, follower.first);
    float* own = of_grids[warp()];
#pragma unroll
    for (int i = 0; i < CELLS_EACH; ++i)
        if (lane() + i * WARP < CELLS) own[lane() + i * WARP] = changes.cells[i] - NOISE;
    __syncwarp();
    for (int sample = lane(); sample < SAMPLES; sample += WARP) {
        const int cell = cell_of(sample);
        const float most = fmaxf(fmaxf(fmaxf(own[cell - 1], own[cell + 1]), own[cell]),
                                 fmaxf(own[cell - ROW], own[cell + ROW]));
        follower.trust[warp()][cell] = square(1 / (1 + most / (NOVELTY * changes.typical)));
    }
}

// Something covers a point if its middle has changed by more than it tends to, and by more than
// its surroundings, which are still the same. Each thread of the block gets the result.
struct Cover {
    float unrest;    // the middle's mean logarithm of squared change
    float evidence;  // zero for none

    // `grid_cost` is that of this warp's grid of the usual patch.
    __device__ Cover(const Glimpse& glimpse, const Patch& usual, float grid_cost,
                     float usual_unrest) {
        __shared__ float middle, around, intact;
        const Changes changes(glimpse, usual);
        float sum = 0, weights = 0;
#pragma unroll
        for (int i = 0; i < CELLS_EACH; ++i) {
            const float squared = squared_distance(offset_of(lane() + i * WARP), {0, 0});
            const float weight = expf(squared * (-0.5f / (MIDDLE_SPREAD * MIDDLE_SPREAD)));
            if (lane() + i * WARP < CELLS)
                sum = fmaf(weight, logf(changes.cells[i]), sum), weights += weight;
        }
        sum = warp_total(sum) / warp_total(weights);
        if (threadIdx.x == 0) middle = sum;
        if (threadIdx.x == WIDE_GRID * WARP)
            around = changes.typical, intact = logistic(INTACT_SLOPE * (INTACT - grid_cost));
        __syncthreads();
        unrest = middle;
        evidence = intact * fmaxf(middle - logf(around + UNREST_MARGIN * expf(usual_unrest)), 0);
    }
};
