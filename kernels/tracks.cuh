// A tracker's table: its state between frames, and also each frame's result.
#pragma once
#include "common.cuh"

constexpr int UNBORN = -1;  // the age of a point that was added before the first frame

struct Tracks {
    Batched<int> count;          // (1,)
    Batched<int> lost_count;     // (1,)
    Batched<int> removed_count;  // (1,): lost_ids already starts with this many, from the caller
    Batched<int> started;        // (1,): a frame has been accepted
    Batched<int64> next_id;      // (1,)
    Batched<int64> ids;          // (capacity,), oldest first
    Batched<float2> points;      // (capacity,)
    Batched<float2> previous;    // (capacity,)
    Batched<int> ages;           // (capacity,)
    Batched<int64> lost_ids;     // (2 * capacity,)
};
