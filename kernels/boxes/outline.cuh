// Where an object's mask ends toward each side of its box, and how well it stands out. For a block.
#pragma once
#include "boxes/palette.cuh"

constexpr int SIDE_REACH = 8;  // dots by which a side can move in or out
// A side is where the mask within it most exceeds the side's level, less this for the square of its
// move in half sides. Places that come within about SIDE_DOUBT of the best are averaged.
constexpr float STIFFNESS = 3, SIDE_DOUBT = 0.25f;
constexpr float SIDE_RATE = 0.7f;

struct OutlineMemory {               // shared
    int profiles[2][2 * VIEW_SIDE];  // by column and by row of dots, across the box
    int masks[2], dots[2];           // in view: outside the box, and inside
    float moves[4];
};

// Fills the profiles. Returns by how much the mask is fuller inside the box than outside, up to 1.
__device__ inline float measure_outline(const Tile& tile, const PaletteMemory& palette,
                                        OutlineMemory& memory) {
    if (warp() < 4) memory.profiles[warp() / 2][warp() % 2 * WARP + lane()] = 0;
    if (threadIdx.x < 2) memory.masks[threadIdx.x] = memory.dots[threadIdx.x] = 0;
    __syncthreads();
    int masks = 0, dots = 0;
#pragma unroll
    for (int dot = 0; dot < DOTS; ++dot) {
        const int mask = mask_of(tile.kinds[dot], palette), solid = max(mask - UNSURE, 0);
        if (tile.kinds[dot] >= 0) masks += mask, ++dots;
        if (is_middle(warp())) atomicAdd(memory.profiles[0] + dot_at(dot).x, solid);
        add_to(memory.profiles[1][dot_at(dot).y], is_middle(lane()) * solid);
    }
#pragma unroll
    for (int inside = 0; inside < 2; ++inside) {
        add_to(memory.masks[inside], (is_in_box() == inside) * masks);
        add_to(memory.dots[inside], (is_in_box() == inside) * dots);
    }
    __syncthreads();
    const auto mean = [&](int inside) {
        return float(memory.masks[inside]) / max(FULL * memory.dots[inside], 1);
    };
    return mean(1) - mean(0);
}

// These are for the first four warps, which take the left, right, top and bottom side.

// The sum of the profile over the first dots around the side, from within: as many as its lane.
__device__ inline float solid_within(const OutlineMemory& memory) {
    const int outward = 3 * VIEW_SIDE / 2 - SIDE_REACH + lane() - 1;
    const int dot = warp() % 2 ? outward : 2 * VIEW_SIDE - 1 - outward;
    const int own = lane() > 0 && lane() <= 2 * SIDE_REACH ? memory.profiles[warp() / 2][dot] : 0;
    return float(warp_running_sum(own)) / (VIEW_SIDE * (FULL - UNSURE));
}

__device__ inline float side_level(const OutlineMemory& memory) {
    return __shfl_sync(ALL_LANES, solid_within(memory), 2 * SIDE_REACH) / (2 * SIDE_REACH);
}

// Outward from the box's side, in half sides.
__device__ inline float side_place(float level, const OutlineMemory& memory) {
    const float place = float(lane() - SIDE_REACH) / (VIEW_SIDE / 2);
    const float score = solid_within(memory) - level * lane() - STIFFNESS * place * place;
    // Scores lie within 2 * SIDE_REACH of zero, so no weight overflows.
    const float weight = lane() <= 2 * SIDE_REACH ? expf(score / SIDE_DOUBT) : 0;
    return warp_total(weight * place) / warp_total(weight);
}
