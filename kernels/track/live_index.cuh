// What the live tracks can say about a lost one that seems to have returned, in a form that takes
// no pass over them all. lookalikes.cu clears it, reacquire.cu fills it, and confirm.cu asks it.
#pragma once
#include "track/point_grid.cuh"
#include "track/track_state.cuh"

constexpr int PERIODS = 256;

struct LiveIndex {
    PointGrid places;      // of their early results
    Batched<int> longest;  // (PERIODS,): the greatest `still` in the last frame, by period

    // Every thread of the launch must call these.
    __device__ void clear() const {
        places.clear();
        for (int i = threadIdx.x; blockIdx.x == 0 && i < PERIODS; i += blockDim.x)
            longest.mine()[i] = 0;
    }

    __device__ void fill(const EarlyResults& early, int count, const StateBuffer& last) const {
        // From the last block, which is the least likely to have other work.
        const int first = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x,
                  step = gridDim.x * blockDim.x;
        for (int row = first; row < count; row += step)
            if (exists(early.points.mine()[row])) places.insert(row, early.points.mine()[row]);
        for (int slot = first; slot < *last.count.mine(); slot += step) {
            const RobustState state = last.states.at(slot);
            if (state.period && state.missing == 0)
                atomicMax(longest.mine() + state.period, state.still);
        }
    }
};
