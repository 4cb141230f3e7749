// Barred places: where the tracks that `reject` or `drop` ended are now. They are followed for some
// frames and the refill keeps away, or the same corners would start again under new ids.
#pragma once
#include "common/collective.cuh"
#include "common/planar.cuh"

constexpr int BARRED_FRAMES = 10;

struct BarredPlace {
    float2 point;  // NaN for none
    int frames;    // into which it is still to be followed
};

// Part of a tracker's table, oldest first.
struct Barred {
    Batched<int> count;      // (1,)
    Batched<float2> points;  // (capacity,)
    Batched<uchar> frames;   // (capacity,)

    // Keeps the latest of place_at(0) to place_at(total - 1), which may read that row or a later
    // one. Every thread of the block must call.
    template <class Places>
    __device__ void rewrite(int camera, int capacity, int total, Places place_at,
                            int (&sums)[WARP]) const {
        int offered = 0;
        for (int i = threadIdx.x; i < total; i += blockDim.x) offered += exists(place_at(i).point);
        int kept = min(capacity - block_sum(offered, sums), 0);
        for (int i = threadIdx.x; i - int(threadIdx.x) < total; i += blockDim.x) {
            const BarredPlace place = i < total ? place_at(i) : BarredPlace{nowhere(), 0};
            const bool stays = exists(place.point);
            const Prefix rows = block_count(stays, sums);
            if (const int row = kept + rows.before; stays && row >= 0)
                points.of(camera)[row] = place.point, frames.of(camera)[row] = place.frames;
            kept += rows.total;
        }
        if (threadIdx.x == 0) *count.of(camera) = kept;
    }
};
