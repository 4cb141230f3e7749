// One iteration of Farnebäck's flow: each pixel's equations, their sums over a window, and the
// solution. The equations never leave the chip.
//
// A block takes SIDE x SIDE pixels, of which those a window's radius from its edges get a new flow.
// A thread has a run of eight: down a column for the equations, along a row for the first sums, and
// down a column again for the second. Shared memory has room for three of the five terms at once.
// The launcher defines SIDE as 32 or 64, RADIUS, and IS_BOX for a window of equal weights.
#define RESIDENT_BLOCKS (SIDE == 64 ? 2 : 4)  // one sums while another waits for memory
#include "flow/dense/farneback.cuh"

constexpr int RUN = 8, THREADS = SIDE * SIDE / RUN;
constexpr int TAPS = 16;  // room for the centre and the greatest radius
constexpr int WINDOW = 2 * RADIUS + 1, INNER = SIDE - 2 * RADIUS;
constexpr int SPAN = RUN + 2 * RADIUS;  // the pixels under a run's windows
constexpr int PLANES = 3;

struct Window {
    float weights[TAPS];  // from the centre outward
    float damping;

    // A running sum would carry an edge's rounding into the plain part after it.
    __device__ void sum(const float* values, float* sums) const {
        if constexpr (IS_BOX && WINDOW >= RUN) {
            float shared = values[RUN - 1], after = 0;
#pragma unroll
            for (int i = RUN; i < WINDOW; ++i) shared += values[i];
            sums[RUN - 1] = shared;
#pragma unroll
            for (int i = RUN - 2; i >= 0; --i) sums[i] = sums[i + 1] + values[i];
#pragma unroll
            for (int i = 1; i < RUN; ++i) sums[i] += after += values[WINDOW + i - 1];
        } else {
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                sums[i] = 0;
#pragma unroll
                for (int j = 0; j < WINDOW; ++j)
                    sums[i] = fmaf(weights[abs(j - RADIUS)], values[i + j], sums[i]);
            }
        }
    }
};

// Each row's vectors are in another order, so that neither rows nor columns share a bank. A run
// that passes the last row or column wraps around, for sums that nobody reads.
struct Tile {
    float4 vectors[SIDE][SIDE / 4];

    __device__ float4& four(unsigned run, unsigned offset, unsigned row) {
        return vectors[row][((run * RUN + offset) / 4 % (SIDE / 4)) ^ row % RUN];
    }
    __device__ float& one(unsigned column, unsigned run, unsigned offset) {
        float4* row = vectors[(run + offset / RUN) % (SIDE / RUN) * RUN + offset % RUN];
        return reinterpret_cast<float*>(row)[column ^ offset % RUN * 4];
    }
};

// `line` is this thread's row in the first pass, and its column in the second.
template <int COUNT>
__device__ inline void sum_tiles(Tile* tiles, const Window& window, unsigned line, unsigned run,
                                 float (*sums)[RUN]) {
    const bool is_needed = run * RUN < INNER;
    __syncthreads();
#pragma unroll
    for (int plane = 0; plane < COUNT && is_needed; ++plane) {
        float values[(SPAN + 3) / 4 * 4];
#pragma unroll
        for (int i = 0; i < SPAN; i += 4) unpack(tiles[plane].four(run, i, line), values + i);
        window.sum(values, sums[plane]);
    }
    __syncthreads();
#pragma unroll
    for (int plane = 0; plane < COUNT && is_needed; ++plane)
#pragma unroll
        for (int i = 0; i < RUN; i += 4) {
            const float* at = sums[plane] + i;
            tiles[plane].four(run, i, line) = {at[0], at[1], at[2], at[3]};
        }
    __syncthreads();
#pragma unroll
    for (int plane = 0; plane < COUNT && is_needed; ++plane) {
        float values[SPAN];
#pragma unroll
        for (int i = 0; i < SPAN; ++i) values[i] = tiles[plane].one(line, run, i);
        window.sum(values, sums[plane]);
    }
}

KERNEL(THREADS)
void update_flow(Expansions expansions, Start start, const __grid_constant__ Window window,
                 Plane<float2> flow, Output output) {
    __shared__ Tile tiles[PLANES];
    const unsigned line = threadIdx.x % SIDE, run = threadIdx.x % THREADS / SIDE;
    const int x = blockIdx.x * INNER + line, y = blockIdx.y * INNER + run * RUN;
    const int column = clamp(x - RADIUS, flow.width);
    const auto row = [&](int i) { return clamp(y - RADIUS + i, flow.height); };

    // Each guess waits in the place of the terms that it leads to.
    const auto keep = [&](auto guess) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const float2 flow = guess(row(i));
            tiles[0].one(line, run, i) = flow.x, tiles[1].one(line, run, i) = flow.y;
        }
    };
    if (start.last.values.given()) keep([&](int at) { return __ldg(&start.last.at(column, at)); });
    else keep([&](int at) { return start.coarser.at(column, at); });

    // Unrolled, it lacks the registers to have all of a pixel's loads under way at once.
    float sums[TERMS][RUN] = {};  // the last two queue their terms until there is room for them
#pragma unroll 1
    for (int i = 0; i < RUN; ++i) {
        const float2 guess = {tiles[0].one(line, run, i), tiles[1].one(line, run, i)};
        const Equations equations = equations_at(expansions, column, row(i), guess);
#pragma unroll
        for (int term = 0; term < PLANES; ++term)
            tiles[term].one(line, run, i) = equations.terms[term];
#pragma unroll
        for (int term = PLANES; term < TERMS; ++term)
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                sums[term][j] = j + 1 < RUN ? sums[term][j + 1] : equations.terms[term];
    }

    sum_tiles<PLANES>(tiles, window, line, run, sums);
    __syncthreads();
#pragma unroll
    for (int term = PLANES; term < TERMS; ++term)
#pragma unroll
        for (int i = 0; i < RUN; ++i) tiles[term - PLANES].one(line, run, i) = sums[term][i];
    sum_tiles<TERMS - PLANES>(tiles, window, line, run, sums + PLANES);

    if (line >= INNER || x >= flow.width) return;
    float2* target = target_of(flow, output);
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (run * RUN + i < INNER && y + i < flow.height)
            target[(y + i) * flow.width + x] = solve(
                {sums[XX][i], sums[XY][i], sums[YY][i], sums[X][i], sums[Y][i]}, window.damping);
}
