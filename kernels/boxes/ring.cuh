// What the ring of corners around a box shows. An object ends at its box, so a motion that goes on
// outside is either not the object's, or shows that the box has slid off it.
#pragma once
#include "boxes/consensus.cuh"

// A second layer is cells that the commonest shift leaves over, and that agree on another.
constexpr float MIN_LAYER = 0.1f;     // of the box's texture
constexpr float MIN_RIVALRY = 0.15f;  // of the first layer's votes, for it to be the object
constexpr float LAYERS_APART = 0.5f;  // pixels
constexpr float LAYER_WIDTH = 0.3f;   // of the distance between the two shifts
// A layer goes on outside if so many of the ring's corners are in it. It does not if it has only
// strays, or a STRAY_PART of what the other has.
constexpr int OUTSIDE_CORNERS = 5, STRAYS = 2, STRAY_PART = 5;
constexpr float SIDE_BY_SIDE = 0.5f;  // between the layers' middles, of the box's half sides

// A surface that turns carries its corners to one side. The object then sticks out behind the box,
// whose front is on the background. A side is judged without its end cells.
constexpr int MIN_BEHIND = 2, MAX_AHEAD = 1;  // corners that go with the box
// A surface may come into view without corners. Then the background shows only in front of the box.
constexpr int MIN_IN_FRONT = 3;       // corners that go with the background
constexpr int MIN_BACKGROUND = 4;     // corners, off the ring's richest side
constexpr float MIN_CONTRAST = 0.1f;  // pixels a frame, between the box and the background
constexpr float GOES_WITH = 0.7f;     // of that; a surface is slow where it turns into view
// A limb that swings out of a box is no turn. A rigid object's tolerance is within so many pixels,
// or that share of the contrast. An object that has turned once is not asked again.
constexpr float RIGID_TOLERANCE = 0.4f, RIGID_SHARE = 0.25f;
constexpr float STEP_BACK = 8;          // pixels
constexpr float MIN_TURNING_SIDE = 24;  // pixels; in a smaller box every window meets the outline

__device__ inline float2 move_of(const CornerFlow& flow) {
    return flow.score > 0 ? flow.move : nowhere();
}

// These are for one warp, with a corner of the ring to each lane.

__device__ inline int count_near(float2 move, float2 shift, float width) {
    return __popc(__ballot_sync(ALL_LANES, squared(move - shift) < width * width));
}

struct Layer {
    float2 shift;
    float votes;
};

// The first cell with the most votes.
__device__ inline Layer best_layer(const Cell (&cells)[CELLS], float first, float second) {
    const float votes = warp_fmax(fmaxf(first, second));
    const int cell = first == votes ? lane() : second == votes ? WARP + lane() : CELLS - 1;
    return {cells[-warp_max(-cell)].move, votes};
}

// For the block. The votes for each cell's shift among the cells that `first` leaves over.
__device__ inline void vote_again(const Cell (&cells)[CELLS], float2 first, Nearness near,
                                  float (&votes)[CELLS]) {
    constexpr int PARTS = THREADS / CELLS;
    const Cell& own = cells[threadIdx.x / PARTS];
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x % PARTS; i < CELLS; i += PARTS)
        sum += cells[i].weight * (1 - near(squared(cells[i].move - first))) *
               near(squared(cells[i].move - own.move));
    for (int step = 1; step < PARTS; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    if (threadIdx.x % PARTS == 0) votes[threadIdx.x / PARTS] = own.found ? sum : -1;
}

__device__ inline float2 middle_of(const Cell (&cells)[CELLS], float2 shift, Nearness near) {
    float2 sum = {};
    float total = 0;
    for (int i = lane(); i < CELLS; i += WARP) {
        const float vote = cells[i].weight * near(squared(cells[i].move - shift));
        sum = sum + cells[i].offset * vote, total += vote;
    }
    return warp_total(sum) * (1 / warp_total(total));
}

// Where the box holds two layers, makes `best` the object's, and takes the other's votes away. The
// object is the one that ends at the box. If both go on, it is at rest in the scene, and the other
// passes in front. Once the box counts as occluded, trust has settled the matter.
__device__ inline void choose_layer(Box& box, Layer first, Layer second, float2 ring,
                                    const CornerFlow* scene, Cell (&cells)[CELLS], Proposal& best) {
    const float apart = sqrtf(squared(first.shift - second.shift)), width = LAYER_WIDTH * apart;
    if (apart <= LAYERS_APART || second.votes < MIN_LAYER * box.texture ||
        first.votes + second.votes < best.votes || is_occluded(box, best))
        return;
    const int of_first = count_near(ring, first.shift, width),
              of_second = count_near(ring, second.shift, width);
    const int most = max(of_first, of_second), least = min(of_first, of_second);
    if (most < OUTSIDE_CORNERS) return;
    bool swaps = of_second < of_first;
    if (least > STRAYS && least * STRAY_PART > most) {
        int lead = 0;
        for (int i = lane(); i < CELLS; i += WARP) {
            const float2 move = move_of(scene[i]) * (1.0f / (1 << box.level));
            lead += count_near(move, second.shift, width) - count_near(move, first.shift, width);
        }
        swaps = lead > 0;
    }
    swaps = swaps && second.votes > MIN_RIVALRY * first.votes;
    if (!swaps && of_second < OUTSIDE_CORNERS) return;
    const float2 object = (swaps ? second : first).shift, other = (swaps ? first : second).shift;

    if (box.usual_tolerance == 0) {
        const Nearness near(0);
        const float2 gap = middle_of(cells, object, near) - middle_of(cells, other, near);
        const float2 reach = reach_of(at_level(box.edges, box.level));
        box.mixed |= squared({gap.x / reach.x, gap.y / reach.y}) > SIDE_BY_SIDE * SIDE_BY_SIDE;
    }
    best.motion = {object, {}};
    for (int i = lane(); i < CELLS; i += WARP)
        if (squared(cells[i].move - object) >= squared(cells[i].move - other)) cells[i].weight = 0;
    __syncwarp();
}

// The upper median of the values that are numbers.
__device__ inline float warp_median(float value, int count) {
    int lower = 0;
#pragma unroll 8
    for (int other = 0; other < WARP; ++other)
        lower += __shfl_sync(ALL_LANES, value, other) < value;
    return warp_fmax(value == value && lower <= count / 2 ? value : -infinity());
}

// The ring's median, or else that of every other point of the scene. A blank scene counts as still.
__device__ inline float2 background_motion(float2 move, const CornerFlow* scene, int level) {
    const unsigned found = __ballot_sync(ALL_LANES, exists(move));
    if (__popc(found) - warp_max(__popc(found >> lane() / SIDE * SIDE & 0xff)) < MIN_BACKGROUND)
        move = move_of(scene[2 * lane()]) * (1.0f / (1 << level));
    const int count = __popc(__ballot_sync(ALL_LANES, exists(move)));
    if (count < MIN_BACKGROUND) return {};
    return {warp_median(move.x, count), warp_median(move.y, count)};
}

struct StepBack {
    float2 step;   // onto the object, or zeros
    bool centred;  // the object sticks out in both halves of that side, as swinging legs do not
};

// For a box that its corners have carried.
__device__ inline StepBack step_back(Box& box, const Cell (&cells)[CELLS], float2 ring,
                                     float2 background) {
    const float scale = 1 << box.level;
    const float2 shift = box.velocity * (1 / scale);
    const float contrast = squared(shift - background);
    if (contrast < MIN_CONTRAST * MIN_CONTRAST) return box.clear_sides = 0, StepBack{};
    const auto going = [&](float2 move) {
        return __ballot_sync(ALL_LANES, squared(move - shift) < GOES_WITH * GOES_WITH * contrast);
    };
    const int side = lane() / SIDE, along = lane() % SIDE, far = side % 2 ? 0 : SIDE - 1;
    const Cell& opposite = cells[side < 2 ? along * SIDE + far : far * SIDE + along];
    const unsigned behind = going(ring) & 0x7e7e7e7e;
    const unsigned ahead = going(opposite.found ? opposite.move : nowhere()) & 0x3c3c3c3c;
    const unsigned shown = __ballot_sync(ALL_LANES, squared(ring - background) <
                                                        LAYER_WIDTH * LAYER_WIDTH * contrast) &
                           0x7e7e7e7e;
    const float2 drift = shift - background;
    const int rear = fabsf(drift.x) > fabsf(drift.y) ? drift.x < 0 : 2 + (drift.y < 0);
    const auto on = [](unsigned corners, int side) {
        return __popc(corners >> side * SIDE & 0xff);
    };
    const float2 reach = reach_of(box.edges);
    const bool rigid =
        box.turned || box.usual_tolerance <= fmaxf(RIGID_SHARE * sqrtf(contrast), RIGID_TOLERANCE);
    float steps[4];
    bool centred = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        box.clear_sides |= (on(behind, i) < MIN_BEHIND) << i;
        const bool blank = i == rear && on(shown, i) == 0 && on(shown, i ^ 1) >= MIN_IN_FRONT;
        const bool sticks_out = (box.clear_sides >> i & 1) && on(ahead, i) <= MAX_AHEAD &&
                                (blank || on(behind, i) >= MIN_BEHIND + on(behind, i ^ 1));
        centred |= sticks_out && on(behind & 0x0f0f0f0f, i) && on(behind & 0xf0f0f0f0, i);
        steps[i] =
            sticks_out && rigid && 2 * (i < 2 ? reach.x : reach.y) >= MIN_TURNING_SIDE * scale
                ? STEP_BACK * scale
                : 0;
    }
    return {{steps[1] - steps[0], steps[3] - steps[2]}, centred};
}
