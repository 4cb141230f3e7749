// The grid of overlapping patches that DIS follows on each level. Those of the last row and column
// may hang over the level's edge.
#pragma once
#include "flow/dense/plane.cuh"

constexpr int PATCH = 8;  // pixels a side

struct alignas(16) PatchFlow {
    float2 flow;
    float weight;  // more for a closer match, and for more texture
    float spare;
};
