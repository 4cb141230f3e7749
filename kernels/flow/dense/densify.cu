// From the flows of DIS's patches to one for each pixel, and from the finest level to the frame.
// A thread has one pixel. The launcher defines STRIDE, the pixels from one patch to the next.
#include "flow/dense/patches.cuh"

constexpr int THREADS = 128;
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 4;
constexpr int OVERLAP = (PATCH + STRIDE - 1) / STRIDE;  // patches over a pixel, each way
constexpr int ROWS = 4;                                 // of a thread that enlarges

// The mean of the patches over a pixel. Each has its own weight, and counts for more the better it
// matches at this pixel.
KERNEL(THREADS)
void densify_patches(Plane<float> level, Plane<PatchFlow> patches, Plane<float2> flow) {
    const unsigned x = blockIdx.x * TILE_WIDTH + lane(), y = blockIdx.y * TILE_HEIGHT + warp();
    if (!level.holds(x, y)) return;
    const int last_x = min(int(x / STRIDE), patches.width - 1);
    const int last_y = min(int(y / STRIDE), patches.height - 1);
    const float pixel = level.at(x, y);
    float2 sum = {0, 0};
    float weights = 0;
#pragma unroll
    for (int i = 0; i < OVERLAP * OVERLAP; ++i) {
        const int column = last_x - i % OVERLAP, row = last_y - i / OVERLAP;
        const bool covers = (column >= 0) & (row >= 0) & (int(x) - column * STRIDE < PATCH) &
                            (int(y) - row * STRIDE < PATCH);
        const PatchFlow patch = patches.at(max(column, 0), max(row, 0));
        const float there = level.interpolated(make_float2(x, y) + patch.flow, 1 - blockIdx.z);
        const float weight = covers ? patch.weight * reciprocal(fmaxf(fabsf(there - pixel), 1)) : 0;
        sum = {fmaf(weight, patch.flow.x, sum.x), fmaf(weight, patch.flow.y, sum.y)};
        weights += weight;
    }
    flow.at(x, y) = reciprocal(weights) * sum;
}

KERNEL(THREADS)
void enlarge_flow(Resized finest, Plane<float2> flow, Output output) {
    const int x = blockIdx.x * THREADS + threadIdx.x, top = blockIdx.y * ROWS;
    if (x >= flow.width) return;
    float2 vectors[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) vectors[i] = finest.at(x, top + i);
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (top + i < flow.height) target_of(flow, output)[(top + i) * flow.width + x] = vectors[i];
}
