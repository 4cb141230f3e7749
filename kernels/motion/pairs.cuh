// Pairs of corresponding points. One is a float4: the source's x and y, then the target's.
#pragma once
#include "common/common.cuh"

constexpr int MAX_COORDINATE = 16777216;  // beyond this a float no longer holds whole pixels
constexpr float MAX_OFFSET = 1e12f;       // from the origin of wider numbers; squares stay finite

// Where pairs come from. Lucas-Kanade made those from FLOW on, and TRACKS vote by area.
enum Provenance { GIVEN, MATCHES, FLOW, TRACKS };

// A row for each of the caller's. One with a NaN is left out.
struct PairRows {
    Batched<float2> source;  // (capacity,)
    Batched<float2> target;  // (capacity,)
    Batched<int> count;      // (1,)

    __device__ float4 at(int row) const {
        const float2 from = source.mine()[row], to = target.mine()[row];
        return {from.x, from.y, to.x, to.y};
    }
};

// What was subtracted from the caller's coordinates, so that floats hold the rest.
struct Origins {
    double source_x, source_y, target_x, target_y;

    __device__ float2 shift() const {
        return make_float2(target_x - source_x, target_y - source_y);
    }
};
constexpr int ORIGINS_BYTES = 32;
static_assert(sizeof(Origins) == ORIGINS_BYTES);

// What is known of the usable pairs, and of the points that gave none.
struct Survey {
    int count;            // of usable pairs
    int tried;            // points, of which those are the survivors
    float reach;          // half the diagonal of the box around Lucas-Kanade's starts; else zero
    float all_votes;      // of the points that were tried
    float right, bottom;  // of that box: the least size of the frame
};
constexpr int SURVEY_BYTES = 24;
static_assert(sizeof(Survey) == SURVEY_BYTES);

// The usable rows, in their order.
struct PairList {
    Batched<float4> pairs;   // (capacity,)
    Batched<float> votes;    // (capacity,), up to one; given for TRACKS, as others all have one
    Batched<Survey> survey;  // (1,)
    int provenance;
};

__device__ inline bool is_usable(float2 point) {
    return fabsf(point.x) < MAX_OFFSET && fabsf(point.y) < MAX_OFFSET;
}

__device__ inline float2 source_of(float4 pair) { return {pair.x, pair.y}; }
__device__ inline float2 target_of(float4 pair) { return {pair.z, pair.w}; }

__device__ inline bool is_usable(float4 pair) {
    return is_usable(source_of(pair)) && is_usable(target_of(pair));
}
