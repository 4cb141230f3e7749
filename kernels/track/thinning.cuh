// Ends the tracks that are too near an older one, or one of the caller's, by making their points
// NaN. That is serial in principle, so one block does it.
#pragma once
#include "common/planar.cuh"
#include "detect/spacing.cuh"

struct Thinning {
    Spacing crowding;
    KeptGrid grid;
    Batched<float2> kept;  // (points,): scratch

    // For the rows row_at(0) to row_at(total - 1), oldest first. Every thread must call.
    template <class Rows>
    __device__ void thin(float2* points, const bool* added, int total, Rows row_at,
                         SpacingMemory& memory) const {
        bool any_added = false;
        for (int i = threadIdx.x; i < total; i += BATCH) any_added |= added[row_at(i)];

        // The caller's points are never crowded out, so they take their room first.
        Spacer spacer(crowding, grid, kept.mine(), memory);
        for (int of_caller = __syncthreads_or(any_added) != 0; of_caller >= 0; --of_caller)
            for (int index = threadIdx.x; index - int(threadIdx.x) < total; index += BATCH) {
                const int row = index < total ? row_at(index) : 0;
                const float2 point = index < total ? points[row] : nowhere();
                const bool present = exists(point) && added[row] == of_caller;
                int place;
                if (of_caller ? spacer.force(point, present, place)
                              : spacer.take(point, present, place))
                    kept.mine()[place] = point;
                else if (present) points[row] = nowhere();
            }
    }
};
