// Track every box's corners into the second frame by Lucas-Kanade. A block makes one search for
// one cell's corner, in every gridDim.y'th box.
//
// Coarse levels reach far, but there a small object is lost in its background. So searches start
// from the box's velocity at several heights in the pyramid, and fit.cu takes the best.
#include "boxes/state.cuh"
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"

constexpr float LEVEL_PENALTY = 0.01f;  // for each level: a wider search meets more look-alikes
// With these, small windows seldom match across a cut.
constexpr float MIN_SCORE = 0.8f;
constexpr float MAX_ERROR = 20;  // grey levels

// On an upper level a window is wider than a gap's reach, so it is tried at nine places.
__device__ inline bool meets_gap(const Gaps& gaps, float2 point, int level) {
    if (!gaps.summary.given()) return false;
    const float scale = 1 << level, side = (scale - 1) * (WINDOW_WIDTH / 2);
    bool met = false;
    for (int i = 0; i < 9; ++i)
        met |= gaps.are_near(
            {point.x * scale + (i % 3 - 1) * side, point.y * scale + (i / 3 - 1) * side});
    return met;
}

KERNEL(THREADS)
void track_corners(const __grid_constant__ Pyramids pyramids, Criteria criteria, BoxState before,
                   Gaps last_gaps, Gaps gaps,
                   Batched<CornerFlow> flows) {  // (capacity, SEARCHES, CELLS), for live boxes
    __shared__ WindowMemory memory;
    __shared__ Pyramids upper;  // from the box's level up
    const int cell = blockIdx.x % CELLS, search = blockIdx.x / CELLS,
              extra_levels = search * search;
    const int count = before.tally.mine()->count;
#pragma unroll 1
    for (int row = blockIdx.y; row < count; row += gridDim.y) {
        const Box box = before.boxes.mine()[row];
        if (box.confidence == 0) continue;
        const float2 start = before.corners.mine()[row * CELLS + cell];
        CornerFlow flow = {};
        if (start.x == start.x) {
            const int top = min(extra_levels, pyramids.top_level - box.level);
            __syncthreads();
            if (threadIdx.x <= top)
                upper.levels[threadIdx.x] = pyramids.levels[box.level + threadIdx.x];
            if (threadIdx.x == 0) upper.top_level = top;
            __syncthreads();
            const float shrink = 1.0f / (1 << box.level);
            float2 end = {start.x + box.velocity.x * shrink, start.y + box.velocity.y * shrink};
            LucasKanade lucas_kanade(upper, criteria, memory);
            const bool found = lucas_kanade.track(0, 1, start, end, true);
            const float score = lucas_kanade.similarity.correlation - LEVEL_PENALTY * extra_levels;
            if (found && is_inside(end, upper.levels[0]) && score > MIN_SCORE &&
                lucas_kanade.similarity.error <= MAX_ERROR &&
                !meets_gap(last_gaps, start, box.level) && !meets_gap(gaps, end, box.level))
                flow = {{end.x - start.x, end.y - start.y}, score, 0};
        }
        if (threadIdx.x == 0) flows.mine()[row * SEARCHES * CELLS + blockIdx.x] = flow;
    }
}
