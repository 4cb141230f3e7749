// Lucas-Kanade for a list of points, and for a classic tracker's tracks with the forward-backward
// check of Kalal, Mikolajczyk and Matas (2010). One block tracks one point.
#include "common/losses.cuh"
#include "common/tracks.cuh"
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"

// What a tracker asks of a track, beyond cv2's status.
struct Checks {
    float backward_squared;  // the squared forward-backward error must be below this
    float trusted_error;     // grey levels; windows that differ by more must correlate
    float min_correlation;
};

// A point's error: that of `Flow`, cv2's, or cv2's with OPTFLOW_LK_GET_MIN_EIGENVALS.
enum ErrorKind { WHERE_FOUND, WHERE_TRACKED, EIGENVALUE };

// From each camera's other frame to its `current` one.
KERNEL(THREADS)
void track_points(const __grid_constant__ Pyramids pyramids, int current, Criteria criteria,
                  int error_kind, Gaps first, Gaps second,
                  Batched<int> count,       // (1,)
                  Batched<float2> starts,   // (count,)
                  Batched<float2> guesses,  // (count,)
                  Batched<float2> points,   // (count,)
                  Batched<uchar> found,     // (count,)
                  Batched<float> errors,    // (count,)
                  Batched<uchar> status) {  // (count,): cv2's own
    __shared__ WindowMemory memory;
    const int row = blockIdx.x;
    if (row >= *count.mine()) return;
    const float2 start = starts.mine()[row];
    float2 point = guesses.mine()[row];
    LucasKanade flow(pyramids, criteria, memory);
    flow.needs_eigenvalue = error_kind == EIGENVALUE;
    const bool tracked = flow.track(current ^ 1, current, start, point, !flow.needs_eigenvalue);
    if (threadIdx.x != 0) return;
    const bool good = tracked && is_inside(start, pyramids.levels[0]) &&
                      is_inside(point, pyramids.levels[0]) && !first.are_near(start) &&
                      !second.are_near(point);
    points.mine()[row] = point;
    found.mine()[row] = good;
    const float error = flow.needs_eigenvalue ? flow.eigenvalue : flow.similarity.error;
    errors.mine()[row] = good || error_kind != WHERE_FOUND ? error : infinity();
    status.mine()[row] = tracked;
}

// Likewise, and back again.
KERNEL(THREADS)
void track_forward_backward(
    const __grid_constant__ Pyramids pyramids, int current, Criteria criteria, Checks checks,
    Tracks tracks, Gaps last_gaps, Gaps gaps,
    Batched<float2> guesses,  // (capacity,), if given; NaN for no prediction
    Batched<float2> moved) {  // (capacity,); NaN for a track that fails
    __shared__ WindowMemory memory;
    const int row = blockIdx.x;
    if (row >= *tracks.count.mine()) return;
    const float2 start = tracks.points.mine()[row];
    float2 end = start, point = guesses.given() ? guesses.mine()[row] : start;
    if (point.x != point.x) point = start;
    const float2 shift = make_float2(point.x - start.x, point.y - start.y);
    bool alive = is_inside(start, pyramids.levels[0]), matched = false;
    if (tracks.ages.mine()[row] != UNBORN) {
        LucasKanade flow(pyramids, criteria, memory);
#pragma unroll 1  // both ways share one copy of the code, which then stays in the instruction cache
        for (int back = 0; back < 2 && alive; ++back) {
            const int to = current ^ back;
            alive = flow.track(to ^ 1, to, end, point, !back);
            if (back) {
                alive = alive && squared_distance(point, start) < checks.backward_squared;
            } else {
                const Similarity similarity = flow.similarity;
                end = point;
                // The way back starts from the predicted shift reversed, and not from the answer.
                point = make_float2(end.x - shift.x, end.y - shift.y);
                alive = matched = alive && is_inside(end, pyramids.levels[0]) &&
                                  (similarity.error <= checks.trusted_error ||
                                   similarity.correlation >= checks.min_correlation);
            }
        }
    }
    if (gaps.are_near(end) || (tracks.ages.mine()[row] != UNBORN && last_gaps.are_near(start)))
        alive = matched = false;
    if (threadIdx.x == 0)
        moved.mine()[row] = alive ? end : lost_as(failure(end, matched, pyramids.levels[0]));
}
