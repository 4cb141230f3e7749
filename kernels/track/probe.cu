// A tracker with no detector may have too few tracks to tell how the scene moved. So Lucas-Kanade
// follows the middle of each cell of the global motion's grid, and that votes where no track does.
// One block takes one cell.
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"
#include "track/track_state.cuh"

constexpr float MIN_CORRELATION = 0.8f;  // of the two normalised windows

// With `again`, those that failed start from the coarse shift, if the fit needed one.
KERNEL(THREADS)
void probe_scene(int again, const __grid_constant__ Pyramids pyramids, Image frame, Gaps gaps,
                 int index,     // of the frame in the pyramids
                 float shrink,  // from the frame to their first level
                 Criteria criteria, Tracks tracks, RobustColumns robust, StateBuffer last,
                 StateBuffer buffer, CoarseShifts shifts,
                 Batched<float4> probes) {  // (cells,): from and to; the latter NaN if not found
    __shared__ WindowMemory memory;
    float4& probe = probes.mine()[blockIdx.y * gridDim.x + blockIdx.x];
    if (again && (!buffer.motion.mine()->needs_shift || probe.z == probe.z)) return;
    const float2 from = {(blockIdx.x + 0.5f) * (frame.width - 1) / gridDim.x,
                         (blockIdx.y + 0.5f) * (frame.height - 1) / gridDim.y};
    float2 to = nowhere();
    if (*tracks.started.mine() && *tracks.count.mine() + *robust.remembered_count.mine() > 0) {
        const GlobalMotion& before = *last.motion.mine();
        const float2 guess = again           ? from + shifts.best()
                             : before.steady ? before.homography * from
                                             : from;
        float2 point = shrink * guess;
        LucasKanade flow(pyramids, criteria, memory);
        const bool found = flow.track(index ^ 1, index, shrink * from, point, true);
        point = 1 / shrink * point;
        if (found && flow.similarity.correlation >= MIN_CORRELATION && is_inside(point, frame) &&
            !gaps.are_near(point))
            to = point;
    }
    __syncthreads();  // every warp has read what is written below
    if (threadIdx.x == 0) probe = {from.x, from.y, to.x, to.y};
}
