// Both frames, or one level of both. The launcher defines PIXEL as uchar or float.
#pragma once
#include "flow/dense/plane.cuh"

struct Frames {
    Batched<PIXEL> pixels;  // (height, pitch)
    int pitch;              // pixels
    int width;
    int height;
};
