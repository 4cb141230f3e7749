// Where to look again for a track that has no stereo match: at the median shift of the nearest
// tracks that have one. A warp takes one track.
#include "common/collective.cuh"
#include "common/planar.cuh"

constexpr int THREADS = 32;
constexpr int MAX_SEEDS = 1024;  // rows, evenly spaced, among which the nearest are sought
constexpr int NO_SEED = 0x7fffffff;
static_assert(THREADS == WARP && (MAX_SEEDS & (MAX_SEEDS - 1)) == 0);

// The lower median of the first lanes' values. Every lane must call, and gets the answer.
__device__ inline float median(float value, int lanes) {
    int rank = 0;
    for (int other = 0; other < lanes; ++other) {
        const float theirs = __shfl_sync(ALL_LANES, value, other);
        rank += theirs < value || (theirs == value && other < lane());
    }
    return __shfl_sync(ALL_LANES, value, best_lane(lane() < lanes && rank == (lanes - 1) / 2));
}

KERNEL(THREADS)
void guess_from_neighbours(int neighbours,             // at most a warp's lanes
                           Batched<int> count,         // (1,)
                           Batched<float2> starts,     // (capacity,); NaN for a track to leave out
                           Batched<float2> ends,       // (capacity,); NaN where there is no match
                           Batched<float2> guesses) {  // (capacity,); written only there
    const int row = blockIdx.x, rows = *count.mine(), step = (rows + MAX_SEEDS - 1) / MAX_SEEDS;
    if (row >= rows || exists(ends.mine()[row])) return;
    const float2 start = starts.mine()[row];

    // A key is a seed's squared distance, with its number in place of the last bits.
    int keys[MAX_SEEDS / WARP];
#pragma unroll
    for (int i = 0; i < MAX_SEEDS / WARP; ++i) {
        const int seed = i * WARP + lane(), other = min(seed * step, rows - 1);
        const float distance = squared_distance(starts.mine()[other], start);
        const bool is_seed = seed * step < rows && exists(ends.mine()[other]) && exists(start);
        keys[i] = is_seed ? (__float_as_int(distance) & -MAX_SEEDS) | seed : NO_SEED;
    }

    int taken = 0, mine = row;  // each of the first lanes takes a neighbour
    for (int last = -1; taken < neighbours; ++taken) {
        int next = NO_SEED;
#pragma unroll
        for (const int key : keys) next = key > last ? min(next, key) : next;
        last = -warp_max(-next);
        if (last == NO_SEED) break;
        if (lane() == taken) mine = last % MAX_SEEDS * step;
    }
    const float2 shift = ends.mine()[mine] - starts.mine()[mine];  // with none, its own NaN
    const float2 guess = start + float2{median(shift.x, taken), median(shift.y, taken)};
    if (lane() == 0) guesses.mine()[row] = guess;
}
