// The geometry of a box, whose `edges` are x1, y1, x2, y2.
#pragma once
#include "common/common.cuh"

constexpr float MAX_COORDINATE = 1e6f;  // pixels; a box that reaches farther is lost

__device__ inline bool is_valid(float4 edges) {
    return edges.x > -MAX_COORDINATE && edges.y > -MAX_COORDINATE && edges.z < MAX_COORDINATE &&
           edges.w < MAX_COORDINATE && edges.z >= edges.x + 1 && edges.w >= edges.y + 1;
}

__device__ inline float area(float4 edges) { return (edges.z - edges.x) * (edges.w - edges.y); }

// A box is tracked at the first level where it is no larger than this.
constexpr int MAX_SIDE = 160;  // pixels
__device__ inline int level_of(float4 edges, int top_level) {
    int level = 0;
    for (float size = area(edges); level < top_level && size > MAX_SIDE * MAX_SIDE; size /= 4)
        ++level;
    return level;
}

__device__ inline float2 centre_of(float4 edges) {
    return {(edges.x + edges.z) / 2, (edges.y + edges.w) / 2};
}
__device__ inline float2 reach_of(float4 edges) {
    return {(edges.z - edges.x) / 2, (edges.w - edges.y) / 2};
}
__device__ inline float4 box_around(float2 centre, float2 reach) {
    return {centre.x - reach.x, centre.y - reach.y, centre.x + reach.x, centre.y + reach.y};
}
__device__ inline float4 shifted(float4 edges, float2 by) {
    return {edges.x + by.x, edges.y + by.y, edges.z + by.x, edges.w + by.y};
}
__device__ inline float4 at_level(float4 edges, int level) {
    const float shrink = 1.0f / (1 << level);
    return {edges.x * shrink, edges.y * shrink, edges.z * shrink, edges.w * shrink};
}
