// The result of following points: a row for each point, and a column for each frame.
#pragma once
#include "common/input_flags.cuh"

struct Paths {
    int* input_flags;    // (FLAG_WORDS,)
    float2* points;      // (count, length)
    bool* visible;       // (count, length)
    float* confidences;  // (count, length)
    int length;
};
