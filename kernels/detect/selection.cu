// The last stage of detect_corners, one block a camera. The work is in selection.cuh.
#include "detect/selection.cuh"

KERNEL(BATCH)
void select_corners(Candidates candidates, Leg leg, int capacity, Spacing spacing, KeptGrid grid,
                    Batched<float2> points,    // (capacity,)
                    Batched<float> responses,  // (capacity,)
                    Batched<int> count) {      // (1,)
    __shared__ SelectionMemory memory;
    const int found = select_strongest(
        candidates.buckets(), leg, capacity, spacing, grid, points.mine(), memory,
        [&](int row, float2, uint64 key) { responses.mine()[row] = key_response(key); });
    if (threadIdx.x == 0) *count.mine() = found;
}
