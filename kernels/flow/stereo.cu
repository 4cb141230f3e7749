// Stereo matching by Lucas-Kanade from the left view to the right one, with a forward-backward
// check (Kalal, Mikolajczyk and Matas 2010). One block matches one point.
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"

// The left view is each camera's first frame. It runs twice: to search, and with a smaller window
// to refine what that found.
KERNEL(THREADS)
void match_stereo(const __grid_constant__ Pyramids pyramids, Criteria criteria,
                  Gaps gaps,                // of the right view
                  float min_correlation,    // of the two windows; -1 for any
                  float backward_squared,   // the squared forward-backward error must be below this
                  float change_squared,     // and the squared distance from the guess
                  Batched<int> count,       // (1,)
                  Batched<float2> starts,   // (capacity,)
                  Batched<float2> guesses,  // (capacity,); NaN for a point that has failed
                  Batched<float2> settled,  // (capacity,), if given; only its NaN rows are tried
                  Batched<float2> ends,     // (capacity,); NaN for a point that has failed
                  Batched<uchar> found) {   // (capacity,)
    __shared__ WindowMemory memory;
    const int row = blockIdx.x;
    if (row >= *count.mine()) return;
    if (settled.given() && settled.mine()[row].x == settled.mine()[row].x) return;
    const float2 start = starts.mine()[row], guess = guesses.mine()[row];
    float2 end = start, point = guess;
    bool alive = guess.x == guess.x;
    LucasKanade flow(pyramids, criteria, memory);
#pragma unroll 1  // both ways share one copy of the code, which then stays in the instruction cache
    for (int back = 0; back < 2 && alive; ++back) {
        alive = flow.track(back, back ^ 1, end, point, !back && min_correlation > -1);
        if (back) {
            alive = alive && squared_distance(point, start) < backward_squared;
        } else {
            end = point;
            alive = alive && is_inside(end, pyramids.levels[0]) &&
                    squared_distance(end, guess) < change_squared &&
                    flow.similarity.correlation >= min_correlation;
            point = make_float2(end.x - (guess.x - start.x), end.y - (guess.y - start.y));
        }
    }
    if (threadIdx.x != 0) return;
    alive = alive && !gaps.are_near(end);
    ends.mine()[row] = alive ? end : make_float2(not_a_number(), not_a_number());
    found.mine()[row] = alive;
}
