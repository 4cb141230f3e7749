// Which of two motions in a box is its object's. An object reaches every side of its box, and ends
// there. Those of its functions that take `ring` are for one warp, with a corner to each lane.
#pragma once
#include "boxes/ring.cuh"

// A second layer is cells that the commonest shift leaves over, and that agree on another.
constexpr float MIN_LAYER = 0.1f;     // of the box's texture
constexpr float MIN_RIVALRY = 0.15f;  // of the first layer's votes, for it to be the object
constexpr float LAYERS_APART = 0.5f;  // pixels
constexpr float LAYER_WIDTH = 0.3f;   // of the distance between the two shifts
// A layer goes on outside if so many of the ring's corners are in it. With fewer it may stick out,
// as a passer-by does. The layer with more cells does not, with a STRAY_PART of the other's
// corners.
constexpr int OUTSIDE_CORNERS = 5, STICKS_OUT = 2, STRAY_PART = 3;
// The second layer is too small to be the object if it has fewer cells than this, or the first has
// more than that and leaves it no rim.
constexpr int MIN_SECOND_CELLS = 4, MAX_FIRST_CELLS = 37;
// A rim is the cells along a side. A layer leaves it to another that has MIN_RIM of them, and
// RIM_ODDS for each of its own.
constexpr int RIM_DEPTH = 2, MIN_RIM = 3, RIM_ODDS = 4;
// A box that has left a rim since its detection, while its own motion goes on outside at so many
// sides, is on an occluder. It is lost once it has parted from that rim by this share of its side.
constexpr int OUTSIDE_SIDES = 2;
constexpr float MAX_PARTED = 0.12f;
constexpr float WHOLE = -1;  // in place of that share, for a box that is on no occluder

struct Layer {
    float2 shift;
    float votes;
};

// The first cell with the most votes.
__device__ inline Layer best_layer(const Cell (&cells)[CELLS], float first, float second) {
    const float votes = warp_fmax(fmaxf(first, second));
    const int cell = first == votes ? lane() : second == votes ? WARP + lane() : CELLS - 1;
    return {cells[warp_min(cell)].move, votes};
}

// For the block. The votes for each cell's shift among the cells that `first` leaves over.
__device__ inline void vote_again(const Cell (&cells)[CELLS], float2 first, Nearness near,
                                  float (&votes)[CELLS]) {
    constexpr int PARTS = THREADS / CELLS;
    const Cell& own = cells[threadIdx.x / PARTS];
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x % PARTS; i < CELLS; i += PARTS)
        sum += cells[i].weight * (1 - near(squared_norm(cells[i].move - first))) *
               near(squared_norm(cells[i].move - own.move));
    for (int step = 1; step < PARTS; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    if (threadIdx.x % PARTS == 0) votes[threadIdx.x / PARTS] = own.found ? sum : -1;
}

// A bit for each cell.
__device__ inline uint64 rim(int side) {
    constexpr uint64 LEFT = 0x0101010101010101ull * ((1 << RIM_DEPTH) - 1);
    constexpr uint64 TOP = (1ull << RIM_DEPTH * SIDE) - 1;
    return side < 2 ? LEFT << side * (SIDE - RIM_DEPTH)
                    : TOP << (side - 2) * (CELLS - RIM_DEPTH * SIDE);
}

__device__ inline bool is_left(int side, uint64 own, uint64 other) {
    return __popcll(other & rim(side)) >= max(RIM_ODDS * __popcll(own & rim(side)), MIN_RIM);
}

// Tells the moves of two layers apart.
struct LayerPair {
    float2 shifts[2];

    __device__ bool holds(int layer, float2 move) const {
        return squared_norm(move - shifts[layer]) <
               LAYER_WIDTH * LAYER_WIDTH * squared_norm(shifts[0] - shifts[1]);
    }
    // A bit for each lane.
    __device__ unsigned members(int layer, float2 move) const {
        return __ballot_sync(ALL_LANES, holds(layer, move));
    }
    // How many more of the scene's points the first has.
    __device__ int scene_lead(const CornerFlow* scene, int level) const {
        int lead = 0;
        for (int i = lane(); i < CELLS; i += WARP) {
            const float2 move = move_of(scene[i]) * (1.0f / (1 << level));
            lead += holds(0, move) - holds(1, move);
        }
        return warp_sum(lead);
    }
};

// Where the box holds two layers, makes `best` the object's, takes the other's votes away, and
// returns true. The object is the one that ends at the box. If neither does, it is at rest in the
// scene, and the other passes in front. Once the box counts as occluded, trust has settled this.
__device__ inline bool choose_layer(const Box& box, Layer first, Layer second, float2 ring,
                                    const CornerFlow* scene, Cell (&cells)[CELLS], Proposal& best) {
    if (squared_norm(first.shift - second.shift) <= LAYERS_APART * LAYERS_APART ||
        second.votes < MIN_LAYER * box.texture || first.votes + second.votes < best.votes ||
        is_occluded(box, best))
        return false;
    const LayerPair pair = {{first.shift, second.shift}};
    const int of_first = __popc(pair.members(0, ring)), of_second = __popc(pair.members(1, ring));
    const int most = max(of_first, of_second), least = min(of_first, of_second);
    if (most < OUTSIDE_CORNERS) return false;

    const uint64 firsts = cells_where(cells, [&](const Cell& c) { return pair.holds(0, c.move); }),
                 seconds = cells_where(cells, [&](const Cell& c) { return pair.holds(1, c.move); });
    bool swaps = of_second < of_first;
    const bool smaller = __popcll(swaps ? seconds : firsts) < __popcll(swaps ? firsts : seconds);
    if (least >= STICKS_OUT && (smaller || STRAY_PART * least > most))
        swaps = pair.scene_lead(scene, box.level) < 0;
    else
        swaps = swaps && __popcll(seconds) >= MIN_SECOND_CELLS &&
                (__popcll(firsts) <= MAX_FIRST_CELLS ||
                 __any_sync(ALL_LANES, is_left(lane() % 4, firsts, seconds)));
    swaps = swaps && second.votes > MIN_RIVALRY * first.votes;
    if (!swaps && of_second < OUTSIDE_CORNERS) return false;

    const float2 object = (swaps ? second : first).shift, other = (swaps ? first : second).shift;
    best.motion = {object, {}};
    for (int i = lane(); i < CELLS; i += WARP)
        if (squared_norm(cells[i].move - object) >= squared_norm(cells[i].move - other))
            cells[i].weight = 0;
    __syncwarp();
    return true;
}

// For a box that its corners have carried. Notes whether it holds one side of what was detected and
// leaves the other. Returns whether that other goes on outside, and so hides a part of the object.
__device__ inline bool check_split(Box& box, const Fit& fit, const Cell (&cells)[CELLS],
                                   float2 ring, const CornerFlow* scene) {
    if (box.parted == WHOLE) return false;
    const int side = lane() % 4, other = __popcll(fit.strays & rim(side));
    const bool held = __popcll(fit.agreeing & rim(side ^ 1)) >=
                      max(__popcll(fit.strays & rim(side ^ 1)), MIN_RIM);
    const int left =
        warp_max(held && is_left(side, fit.agreeing, fit.strays) ? 4 * other + 3 - side : 0);
    if (left == 0) {
        // A plain object takes its few corners out of the box, and leaves the rim without any.
        if (box.parted == 0 && __any_sync(ALL_LANES, other >= MIN_RIM)) box.parted = WHOLE;
        else if (__any_sync(ALL_LANES, __popcll(fit.agreeing & rim(side)) < MIN_RIM))
            box.parted += box.parting;
        return false;
    }
    float2 slip = {};
    for (int i = lane(); i < CELLS; i += WARP)
        if ((fit.strays & rim(3 - left % 4)) >> i & 1) slip = slip + fit.motion.slip(cells[i]);
    slip = warp_total(slip) * (1.0f / (left / 4));

    const LayerPair pair = {{fit.motion.shift, fit.motion.shift + slip}};
    const unsigned with_box = pair.members(0, ring);
    const int with_rim = __popc(pair.members(1, ring));
    const int sides = __popc(__ballot_sync(ALL_LANES, on_side(with_box, side) >= STICKS_OUT) & 15);
    if (sides >= OUTSIDE_SIDES && __popc(with_box) >= OUTSIDE_CORNERS) {
        const float2 reach = reach_of(at_level(box.edges, box.level));
        // A passer-by sticks out of a box that is at rest in the scene.
        if (box.parted == 0 && with_rim >= STICKS_OUT && pair.scene_lead(scene, box.level) > 0)
            box.parted = WHOLE;
        else
            box.parted += box.parting =
                sqrtf(squared_norm({slip.x / reach.x, slip.y / reach.y})) / 2;
    }
    return with_rim >= OUTSIDE_CORNERS;
}
