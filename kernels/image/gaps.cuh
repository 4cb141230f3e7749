// Where a frame has too little data to track. A pixel with no data is a *hole*, and is filled in
// from its neighbours. That is a good guess for a dead pixel or line, and a poor one in a *gap*,
// which is any 2x2 holes. So no corner is found, and no track lives, with gaps in its window.
#pragma once
#include "image/tone.cuh"

// A window bears one gap for so many of its cells: a hole of 3x3 in 21x21 pixels, or speckle.
constexpr int CELLS_PER_GAP = 30;
// A hole looks for data 1, 2, 4... pixels away, up to this, and fades to FILL_GREY past them.
constexpr int FILL_REACH = 32, FILL_GREY = 128;
constexpr int CORNER_WEIGHT = 512;  // a weight is (FILL_REACH / distance)^2

// Not given for a frame whose type has no way to lack data.
struct Gaps {
    Batched<Summary> summary;
    Batched<uchar> near;  // (rows, columns): for each cell; written only if the frame has holes
    int columns;
    int rows;

    __device__ bool are_near(float2 p) const {
        if (!summary.given() || !(summary.mine()->has & HOLES)) return false;
        const int x = fminf(fmaxf(0.5f * p.x + 0.25f, 0), columns - 1);
        const int y = fminf(fmaxf(0.5f * p.y + 0.25f, 0), rows - 1);
        return near.mine()[y * columns + x];
    }
};
