// Whether a box's object has moved toward one of its sides, by kinds of pixels alone. A box leans
// to a side by how much more the strip beyond that side looks like its inside than the strip within
// the opposite side does. That holds where corners mislead: on a surface that turns, or a pattern.
// A block measures one box's strips, with a few spots to each thread.
#pragma once
#include "boxes/sampling.cuh"

// In half sides of the box, from its centre. A strip is a quarter of a side deep.
constexpr float LEAN_REACH = 1.5f, STRIP_START = 0.5f, STRIP_LENGTH = 0.75f;
constexpr int MIN_STRIP = 21;        // spots in view
constexpr float RARE_KIND = 0.003f;  // a kind with less of a share says little
// A lean counts from the one at the detection. Where the object stood out there, it counts from
// only this share of it, since the next background may be more like the object.
constexpr float UPRIGHT_SHARE = 0.6f;
constexpr float LEANING = 0.15f;  // enough to back a step that the ring suggests
constexpr float BARRED = 0.1f;    // more to the opposite side, which forbids that step
// A box is lost if it leans this far, and the strip within is more like its outside than its
// inside.
constexpr float FALLEN = 0.38f, EMPTIED = 0.45f;

// How much each is like the box's inside, from 0 to 1. NaN for one that is out of view.
struct Strips {
    float likeness[2][4];  // beyond each side, and within its opposite
};
constexpr int STRIPS_BYTES = 32;
static_assert(sizeof(Strips) == STRIPS_BYTES);

struct LeanMemory {  // shared
    int inside[KINDS], outside[KINDS], weight, outsiders;
    int strips[2][4];  // sums of SPOT and a share, for each of their spots
};
constexpr int SPOT = 1 << 20;
static_assert(CANDIDATES * SHARE_STEPS < SPOT);

// For a block, with `edges` at the image's level.
template <int BLOCK_THREADS>
__device__ inline void measure_strips(const Image& image, float4 edges, LeanMemory& memory,
                                      Strips& strips) {
    constexpr int EACH = CANDIDATES / BLOCK_THREADS;
    static_assert(EACH * BLOCK_THREADS == CANDIDATES && BLOCK_THREADS >= KINDS);
    const int own = threadIdx.x;
    const auto place = [&](int i) { return LEAN_REACH * lattice(i * BLOCK_THREADS + own); };
    int kinds[EACH], weight = 0, outsiders = 0;
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const Spot spot(image, place_in(edges, place(i)));
        kinds[i] = spot.seen ? spot.kind() : -1;
    }
    if (own < KINDS) memory.inside[own] = memory.outside[own] = 0;
    if (own < 8) memory.strips[own / 4][own % 4] = 0;
    if (own == 0) memory.weight = memory.outsiders = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        if (kinds[i] < 0) continue;
        const float2 at = place(i);
        if (fmaxf(fabsf(at.x), fabsf(at.y)) < 1)
            atomicAdd(memory.inside + kinds[i], arch_at(at)), weight += arch_at(at);
        else atomicAdd(memory.outside + kinds[i], 1), ++outsiders;
    }
    add_to(memory.weight, weight), add_to(memory.outsiders, outsiders);
    __syncthreads();
    const float per_weight = 1.0f / max(memory.weight, 1),
                per_outsider = 1.0f / max(memory.outsiders, 1);
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        if (kinds[i] < 0) continue;
        const float inside = memory.inside[kinds[i]] * per_weight + RARE_KIND,
                    outside = memory.outside[kinds[i]] * per_outsider + RARE_KIND;
        const int term = SPOT + int(inside / (inside + outside) * SHARE_STEPS);
        const auto add = [&](int first_side, float across, float along) {
            if (fabsf(across) <= STRIP_START || fabsf(along) >= STRIP_LENGTH) return;
            const bool within = fabsf(across) < 1;
            atomicAdd(&memory.strips[within][first_side + (within != (across > 0))], term);
        };
        const float2 at = place(i);
        add(0, at.x, at.y), add(2, at.y, at.x);
    }
    __syncthreads();
    if (own >= 8) return;
    const int sum = memory.strips[own / 4][own % 4], count = sum / SPOT;
    strips.likeness[own / 4][own % 4] =
        count < MIN_STRIP ? not_a_number() : float(sum % SPOT) / count / SHARE_STEPS;
}

// False if the box has fallen off its object.
__device__ inline bool take_leans(Box& box, const Strips& strips) {
    float leans[4];
    bool stands = true;
#pragma unroll
    for (int side = 0; side < 4; ++side) {
        const float within = strips.likeness[1][side], gap = strips.likeness[0][side] - within;
        const bool seen = gap == gap;
        if (box.detected && seen) box.upright[side] = fmaxf(gap, UPRIGHT_SHARE * gap);
        leans[side] = seen ? gap - box.upright[side] : 0;
        stands &= !(leans[side] > FALLEN && within < EMPTIED);
    }
    box.leaning_sides = box.barred_sides = 0;
#pragma unroll
    for (int side = 0; side < 4; ++side) {
        box.leaning_sides |= (leans[side] > LEANING) << side;
        box.barred_sides |= (leans[side ^ 1] - leans[side] >= BARRED) << side;
    }
    return stands;
}
