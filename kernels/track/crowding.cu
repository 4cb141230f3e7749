// Thinning for many tracks. Most have no neighbour at all, so the whole GPU finds the few that do,
// with a thread to each track, and one block then thins those.
#include "track/point_grid.cuh"
#include "track/thinning.cuh"

constexpr int THREADS = 256;

KERNEL(THREADS)
void insert_points(Batched<int> count,      // (1,)
                   Batched<float2> points,  // (count,); NaN for none
                   PointGrid neighbours) {
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    const float2 point = points.mine()[row];
    if (exists(point)) neighbours.insert(row, point);
}

KERNEL(THREADS)
void find_contested(Batched<int> count, Batched<float2> points, PointGrid neighbours,
                    Batched<unsigned> contested) {  // a bit for each row
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row - lane() >= *count.mine()) return;
    const float2 point = row < *count.mine() ? points.mine()[row] : nowhere();
    const bool near = exists(point) && neighbours.any_near(point, points.mine(),
                                                           [&](int other) { return other != row; });
    const unsigned bits = __ballot_sync(ALL_LANES, near);
    if (lane() == 0) contested.mine()[row / WARP] = bits;
}

// Returns how many there are.
__device__ inline int list_rows(const unsigned* bits, int count, int* rows, int (&sums)[WARP]) {
    int total = 0;
    for (int base = 0; base * WARP < count; base += BATCH) {
        const int first = (base + threadIdx.x) * WARP;
        unsigned word = first < count ? bits[first / WARP] : 0;
        const Prefix listed = block_scan(__popc(word), sums);
        for (int place = total + listed.before; word; word &= word - 1)
            rows[place++] = first + __ffs(word) - 1;
        total += listed.total;
    }
    __syncthreads();
    return total;
}

KERNEL(BATCH)
void thin_contested(Batched<int> count, Batched<float2> points,  // oldest first
                    Batched<bool> added,                         // (count,): by the caller
                    Batched<unsigned> contested, Thinning thinning,
                    Batched<int> rows) {  // (count,): scratch
    __shared__ SpacingMemory memory;
    const int total = list_rows(contested.mine(), *count.mine(), rows.mine(), memory.warp_sums);
    thinning.thin(
        points.mine(), added.mine(), total, [&](int i) { return rows.mine()[i]; }, memory);
}
