// Why a track ends. One that fails in a frame has NaN for its new x, and the reason for its y.
#pragma once
#include "common/common.cuh"

// `LostReason` in tracker/_contract/losses.py. Users store these codes, so new ones go last.
namespace Lost {
enum Reason { LEFT_FRAME, NO_MATCH, UNCERTAIN, OUTLIER, CROWDED, REPLACED, DROPPED };
}

constexpr int EDGE = 10;  // pixels; so near, a usual window is cut by the frame's edge

// Why a track was not found at the place that its search came to.
__device__ inline Lost::Reason failure(float2 place, bool matched, const Image& frame) {
    const bool at_edge = fminf(place.x, frame.width - 1 - place.x) < EDGE ||
                         fminf(place.y, frame.height - 1 - place.y) < EDGE;
    return at_edge ? Lost::LEFT_FRAME : matched ? Lost::UNCERTAIN : Lost::NO_MATCH;
}

__device__ inline float2 lost_as(Lost::Reason reason) { return {not_a_number(), float(reason)}; }

// For a track that has ended. Thinning leaves it its place, or NaN for both.
__device__ inline int reason_of(float2 moved) {
    return moved.x != moved.x && moved.y == moved.y ? int(moved.y) : Lost::CROWDED;
}
