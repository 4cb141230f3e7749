// Finds whether a track is on a repeated pattern. A lookalike is a second peak in the normalised
// autocorrelation around it, in the last frame or in one of that frame's next two levels. A block
// takes one track at a time, and two of its warps take each level.
#include "common/collective.cuh"
#include "track/correlation.cuh"
#include "track/live_index.cuh"

constexpr int LEVELS = 3;
constexpr int SAMPLE_SIDE = 12, REACH = 16;            // a level's pixels; the latter each way
constexpr float MIN_PEAK = 0.6f, MIN_LIKENESS = 0.8f;  // at a whole shift; and between them
constexpr float MIN_VALLEY = 0.15f;  // halfway to a peak; along an edge, every shift correlates

constexpr int SHIFTS = 2 * REACH, RUNS = SHIFTS / RUN_LENGTH;  // along a side
constexpr int LEVEL_THREADS = SHIFTS * RUNS;
constexpr int THREADS = 192;
static_assert(THREADS == LEVELS * LEVEL_THREADS && LEVEL_THREADS % WARP == 0);
constexpr int REGION = SHIFTS + SAMPLE_SIDE, REGION_WORDS = REGION / 4,
              SAMPLE_WORDS = SAMPLE_SIDE / 4;

struct Levels {
    Image at[LEVELS];
    int count;
};

// How far above `middle` a parabola through three samples peaks.
__device__ inline float rise(float before, float middle, float after) {
    return (before - after) * (before - after) * reciprocal(8 * (2 * middle - before - after));
}

// Every thread of the block must call. The first gets a period and a likeness.
__device__ static float2 inspect(const Levels& levels, float2 point) {
    __shared__ unsigned regions[LEVELS][REGION * REGION_WORDS];
    __shared__ unsigned samples[LEVELS][SAMPLE_SIDE * SAMPLE_WORDS];
    __shared__ float surfaces[LEVELS][SHIFTS][SHIFTS + 1];
    __shared__ int nearest, likeliest;  // a squared distance; a float's bits
    const int level = min(int(threadIdx.x) / LEVEL_THREADS, levels.count - 1);
    const int part = threadIdx.x / LEVEL_THREADS, thread = threadIdx.x % LEVEL_THREADS;
    const Image& image = levels.at[level];
    const int last_x = image.width - SAMPLE_SIDE, last_y = image.height - SAMPLE_SIDE;
    const int left = max(min((int(point.x) >> level) - SAMPLE_SIDE / 2, last_x), 0);
    const int top = max(min((int(point.y) >> level) - SAMPLE_SIDE / 2, last_y), 0);
#pragma unroll
    for (int first = 0; first < REGION * REGION_WORDS; first += LEVEL_THREADS) {
        const int i = min(first + thread, REGION * REGION_WORDS - 1);
        const unsigned four =
            load_four(image, left - REACH + i % REGION_WORDS * 4, top - REACH + i / REGION_WORDS);
        if (first + thread == i) regions[part][i] = four;
    }
    if (thread < SAMPLE_SIDE * SAMPLE_WORDS)
        samples[part][thread] =
            load_four(image, left + thread % SAMPLE_WORDS * 4, top + thread / SAMPLE_WORDS);
    if (threadIdx.x == 0) nearest = 0x7fffffff, likeliest = 0;
    __syncthreads();

    auto& surface = surfaces[part];
    const int y = thread % SHIFTS, first = thread / SHIFTS * RUN_LENGTH;
    float run[RUN_LENGTH];
    correlate_run<SAMPLE_SIDE>(samples[part], regions[part] + y * REGION_WORDS + first / 4,
                               REGION_WORDS, run);
    unsigned high = 0;
#pragma unroll
    for (int i = 0; i < RUN_LENGTH; ++i) {
        const int at_x = left + first + i - REACH, at_y = top + y - REACH;
        const bool inside = (at_x >= 0) & (at_x <= last_x) & (at_y >= 0) & (at_y <= last_y);
        surface[y][first + i] = inside ? run[i] : 0;
        high |= (inside & (run[i] > MIN_PEAK)) << i;
    }
    __syncthreads();

    for (; high && y > 0 && y < SHIFTS - 1; high &= high - 1) {
        const int x = first + __ffs(high) - 1, dx = x - REACH, dy = y - REACH;
        if (x == 0 || x == SHIFTS - 1) continue;
        const float middle = surface[y][x], above = surface[y - 1][x], below = surface[y + 1][x];
        const float before = surface[y][x - 1], after = surface[y][x + 1];
        if (middle < fmaxf(before, above) || middle <= fmaxf(after, below)) continue;
        if (surface[REACH + dy / 2][REACH + dx / 2] >= middle - MIN_VALLEY) continue;
        const float likeness = middle + rise(before, middle, after) + rise(above, middle, below);
        if (likeness < MIN_LIKENESS) continue;
        atomicMin(&nearest, dx * dx + dy * dy << 2 * level);
        atomicMax(&likeliest, __float_as_int(likeness));
    }
    __syncthreads();
    if (threadIdx.x > 0) return {};
    return {likeliest ? rintf(sqrtf(nearest)) : 0, __int_as_float(likeliest)};
}

// A block has up to WARP rows, of which few are due. New tracks are neighbours, so rows are
// interleaved; and among an odd number of blocks, or those of one block would fall due together.
KERNEL(THREADS)
void find_lookalikes(const __grid_constant__ Levels levels, Tracks tracks, LiveIndex index,
                     Batched<float2> lookalikes) {  // (capacity,): a period and a likeness
    const int row = blockIdx.x + lane() * gridDim.x;
    float2 point = nowhere();
    if (row < *tracks.count.mine() && is_inspected(tracks.ids.mine()[row], tracks.ages.mine()[row]))
        point = tracks.points.mine()[row];
    for (unsigned due = __ballot_sync(ALL_LANES, is_inside(point, levels.at[0])); due;
         due &= due - 1) {
        const int turn = __ffs(due) - 1;
        const float2 found = inspect(
            levels, {__shfl_sync(ALL_LANES, point.x, turn), __shfl_sync(ALL_LANES, point.y, turn)});
        if (threadIdx.x == 0) lookalikes.mine()[blockIdx.x + turn * gridDim.x] = found;
    }
    index.clear();
}
