// Whether the ring of corners around a box shows that it has slid. An object ends at its box, so if
// the box's motion begins to go on outside, the box has left a part of its object behind.
// A warp takes one box, with a corner of the ring to each lane.
#pragma once
#include "boxes/consensus.cuh"

// A surface that turns carries its corners to one side. The object then sticks out behind the box,
// whose front is on the background. A side is judged without its end cells.
constexpr int MIN_BEHIND = 2, MAX_AHEAD = 1;  // corners that go with the box
// A surface may come into view without corners. Then the box's rear has none either, and background
// shows only in front of it. For an object that has turned before, it is enough that the box leans.
constexpr int MIN_IN_FRONT = 3;       // corners that go with the background
constexpr int MIN_BACKGROUND = 4;     // corners, off the ring's richest side
constexpr float MIN_CONTRAST = 0.1f;  // pixels a frame, between the box and the background
constexpr float GOES_WITH = 0.7f;     // of that; a surface is slow where it turns into view
// A limb that swings out of a box is no turn. A rigid object's tolerance is within so many pixels,
// or that share of the contrast. That is not asked of a box that leans, or has turned before.
constexpr float RIGID_TOLERANCE = 0.4f, RIGID_SHARE = 0.25f;
constexpr float STEP_BACK = 8;          // pixels
constexpr float MIN_TURNING_SIDE = 24;  // pixels; in a smaller box every window meets the outline

__device__ inline float2 move_of(const CornerFlow& flow) {
    return flow.score > 0 ? flow.move : nowhere();
}

// How many of these corners, a bit for each, lie along a side.
__device__ inline int on_side(unsigned corners, int side) {
    return __popc(corners >> side * SIDE & 0xff);
}

// The ring's median, or else that of every other point of the scene. A blank scene counts as still.
__device__ inline float2 background_motion(float2 move, const CornerFlow* scene, int level) {
    const unsigned found = __ballot_sync(ALL_LANES, exists(move));
    if (__popc(found) - warp_max(on_side(found, lane() / SIDE)) < MIN_BACKGROUND)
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
    const float contrast = squared_norm(shift - background);
    if (contrast < MIN_CONTRAST * MIN_CONTRAST) return box.clear_sides = 0, StepBack{};
    const auto going = [&](float2 move) {
        return __ballot_sync(ALL_LANES,
                             squared_norm(move - shift) < GOES_WITH * GOES_WITH * contrast);
    };
    const int side = lane() / SIDE, along = lane() % SIDE, far = side % 2 ? 0 : SIDE - 1;
    const Cell& opposite = cells[side < 2 ? along * SIDE + far : far * SIDE + along];
    const unsigned behind = going(ring) & 0x7e7e7e7e;
    const unsigned ahead = going(opposite.found ? opposite.move : nowhere()) & 0x3c3c3c3c;
    constexpr float STAYS = 1 - GOES_WITH;
    const unsigned shown =
        __ballot_sync(ALL_LANES, squared_norm(ring - background) < STAYS * STAYS * contrast) &
        0x7e7e7e7e;
    const float2 drift = shift - background;
    const int rear = fabsf(drift.x) > fabsf(drift.y) ? drift.x < 0 : 2 + (drift.y < 0);
    const float2 reach = reach_of(box.edges);
    const bool rigid =
        box.turned || box.usual_tolerance <= fmaxf(RIGID_SHARE * sqrtf(contrast), RIGID_TOLERANCE);
    float steps[4];
    bool centred = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        box.clear_sides |= (on_side(behind, i) < MIN_BEHIND) << i;
        const bool leaning = box.leaning_sides >> i & 1;
        const bool blank =
            (leaning && box.turned) || (on_side(ahead, i ^ 1) == 0 && on_side(shown, i) == 0 &&
                                        on_side(shown, i ^ 1) >= MIN_IN_FRONT);
        const bool trails = on_side(behind, i) >= MIN_BEHIND + on_side(behind, i ^ 1) &&
                            !(box.barred_sides >> i & 1);
        const bool sticks_out = (box.clear_sides >> i & 1) && on_side(ahead, i) <= MAX_AHEAD &&
                                (trails || (i == rear && blank));
        centred |= sticks_out && on_side(behind & 0x0f0f0f0f, i) && on_side(behind & 0xf0f0f0f0, i);
        steps[i] = sticks_out && (rigid || leaning) &&
                           2 * (i < 2 ? reach.x : reach.y) >= MIN_TURNING_SIDE * scale
                       ? STEP_BACK * scale
                       : 0;
    }
    return {{steps[1] - steps[0], steps[3] - steps[2]}, centred};
}
