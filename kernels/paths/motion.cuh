// Where the dense flow of a step leads a point. A warp's lanes share out the flow's samples.
#pragma once
#include "paths/state.cuh"

// Companions are a grid of flow vectors around a point, which widens while it is hidden.
constexpr float COMPANION_SPACING = 12, COMPANION_GROWTH = 0.1f;  // units; a share, each frame
// One counts a sixteenth if its velocity differs by these units, plus this share of the speed.
constexpr float ALIKE = 2, ALIKE_SHARE = 0.2f;
constexpr float INERTIA = 0.3f;  // the weight of the point's own velocity

struct Flows {
    Resized both;

    __device__ float2 ahead(float2 p) const { return both.at(p.x, p.y, 0); }
    __device__ float2 back(float2 p) const { return both.at(p.x, p.y, 1); }
};

// The velocity of whatever nearby moves as the point did: its own surface, and not its occluder.
// This is one step of mean shift. Each warp finds the same.
__device__ inline float2 companions_velocity(const Flows& flows, const Course& course, float unit) {
    const float spacing = unit * COMPANION_SPACING * (1 + COMPANION_GROWTH * course.gap);
    const float alike = square(unit * ALIKE + ALIKE_SHARE * norm(course.velocity));
    float2 sum = {};
    float weights = 0;
    for (int sample = lane(); sample < SAMPLES; sample += WARP) {
        const float2 offset = offset_of(cell_of(sample));
        const float2 flow = flows.ahead(course.pose.place + spacing * offset);
        const float likeness = 1 / (1 + squared_distance(flow, course.velocity) / alike);
        const float weight = nearness(offset) * square(square(likeness));
        sum = sum + weight * flow, weights += weight;
    }
    sum = float2{warp_total(sum.x), warp_total(sum.y)} + INERTIA * course.velocity;
    return (1 / (warp_total(weights) + INERTIA)) * sum;
}
