// The quadratic that fits each pixel's surroundings, for both frames of a level.
#pragma once
#include "flow/dense/plane.cuh"

struct Expansions {
    Batched<float4> terms;  // (height, width): the coefficients of x, y, xx and yy
    Batched<float> mixed;   // (height, width): half that of xy
    int width;
    int height;
};
