// Polynomial expansion (Farnebäck 2003): a weighted least-squares fit, as separable filters.
//
// A block takes a tile. It filters along the rows, four pixels to a thread, and then down the
// columns, eight to a thread. The launcher defines REACH, which is cv2's poly_n.
#include "flow/dense/expansion.cuh"

constexpr int THREADS = 128;
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 32;
constexpr int TAPS = 16;  // room for the centre and the greatest reach
constexpr int ACROSS = 4, DOWN = TILE_HEIGHT / (THREADS / TILE_WIDTH);  // a thread's pixels
constexpr int ROWS = TILE_HEIGHT + 2 * REACH, COLUMNS = (TILE_WIDTH + 2 * REACH + 3) / 4 * 4;

// The right half of each filter. `at` points to the centre of a run of pixels.
struct Filters {
    float means[TAPS];
    float slopes[TAPS];
    float curves[TAPS];

    __device__ float mean(const float* at) const {
        float sum = means[0] * at[0];
#pragma unroll
        for (int i = 1; i <= REACH; ++i) sum = fmaf(means[i], at[i] + at[-i], sum);
        return sum;
    }
    __device__ float slope(const float* at) const {
        float sum = 0;
#pragma unroll
        for (int i = 1; i <= REACH; ++i) sum = fmaf(slopes[i], at[i] - at[-i], sum);
        return sum;
    }
    // Its weights add up to zero. Taking the centre off first keeps the brightness from rounding
    // it.
    __device__ float curve(const float* at) const {
        float sum = 0;
#pragma unroll
        for (int i = 1; i <= REACH; ++i)
            sum = fmaf(curves[i], fmaf(-2, at[0], at[i] + at[-i]), sum);
        return sum;
    }
};

using Filtered = float4[ROWS][TILE_WIDTH / ACROSS];

__device__ inline void load_column(const Filtered& filtered, float (&column)[DOWN + 2 * REACH]) {
#pragma unroll
    for (int i = 0; i < DOWN + 2 * REACH; ++i)
        column[i] = reinterpret_cast<const float*>(filtered[warp() * DOWN + i])[lane()];
}

// The finest level is the frame through [1 2 1] / 4 each way.
constexpr unsigned BLUR = 0x010201;

__device__ inline float blurred(const Image& frame, int x, int y) {
    unsigned sum = 0;
#pragma unroll
    for (int dy = -1; dy <= 1; ++dy) {
        const uchar* row = frame.origin.mine() + mirrored(y + dy, frame.height) * frame.pitch;
        const unsigned left = row[mirrored(x - 1, frame.width)],
                       right = row[mirrored(x + 1, frame.width)];
        sum += (left + 2 * row[x] + right) * (dy ? 1 : 2);
    }
    return sum * 0.0625f;
}

// The same for four pixels, of which none is the first or last of its row.
__device__ inline float4 blurred_four(const Image& frame, int x, int y) {
    constexpr int SKIP = -(REACH + 1) & 3;  // bytes from a word's start to the first that is needed
    unsigned sums[4] = {};
#pragma unroll
    for (int dy = -1; dy <= 1; ++dy) {
        const int first = mirrored(y + dy, frame.height) * frame.pitch + x - 1 - SKIP;
        const unsigned* at = reinterpret_cast<const unsigned*>(frame.origin.mine() + first);
        const unsigned words[] = {__ldg(at), __ldg(at + 1), SKIP == 3 ? __ldg(at + 2) : 0};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int word = (SKIP + i) / 4, shift = (SKIP + i) % 4 * 8;
            sums[i] = dot4(__funnelshift_r(words[word], words[word + 1], shift),
                           dy ? BLUR : 2 * BLUR, sums[i]);
        }
    }
    return {sums[0] * 0.0625f, sums[1] * 0.0625f, sums[2] * 0.0625f, sums[3] * 0.0625f};
}

KERNEL(THREADS)
void expand_polynomials(Plane<float> level,
                        Image frame,  // if given, it is blurred here in place of reading `level`
                        const __grid_constant__ Filters filters, Expansions expansions) {
    __shared__ float4 pixels[ROWS][COLUMNS / 4];
    __shared__ Filtered means, slopes, curves;
    const int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT;
    constexpr int FOURS = COLUMNS / 4, TURNS = (ROWS * FOURS + THREADS - 1) / THREADS;
    const auto load = [&](auto four) {
        float4 loaded[TURNS];  // every load is under way before the first store
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            const unsigned i = min(turn * THREADS + threadIdx.x % THREADS, ROWS * FOURS - 1u);
            loaded[turn] = four(left - REACH + 4 * int(i % FOURS),
                                clamp(top - REACH + int(i / FOURS), level.height));
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn)
            if (const unsigned i = turn * THREADS + threadIdx.x; i < ROWS * FOURS)
                pixels[i / FOURS][i % FOURS] = loaded[turn];
    };
    const auto load_each = [&](auto pixel) {
        load([&](int x, int y) {
            const auto at = [&](int i) { return pixel(clamp(x + i, level.width), y); };
            return float4{at(0), at(1), at(2), at(3)};
        });
    };
    if (!frame.origin.given()) load_each([&](int x, int y) { return __ldg(&level.at(x, y)); });
    else if (left > REACH && left - REACH + COLUMNS < level.width)
        load([&](int x, int y) { return blurred_four(frame, x, y); });
    else load_each([&](int x, int y) { return blurred(frame, x, y); });
    __syncthreads();

    constexpr int RUNS = TILE_WIDTH / ACROSS, LOADS = (ACROSS + 2 * REACH + 3) / 4;
    for (int row = threadIdx.x / RUNS, run = threadIdx.x % RUNS; row < ROWS;
         row += THREADS / RUNS) {
        float line[4 * LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) unpack(pixels[row][run + i], line + 4 * i);
        const float* at = line + REACH;
        means[row][run] = {filters.mean(at), filters.mean(at + 1), filters.mean(at + 2),
                           filters.mean(at + 3)};
        slopes[row][run] = {filters.slope(at), filters.slope(at + 1), filters.slope(at + 2),
                            filters.slope(at + 3)};
        curves[row][run] = {filters.curve(at), filters.curve(at + 1), filters.curve(at + 2),
                            filters.curve(at + 3)};
    }
    __syncthreads();

    const int x = left + lane(), y = top + warp() * DOWN;
    if (x >= level.width) return;
    float mean[DOWN + 2 * REACH], slope[DOWN + 2 * REACH], curve[DOWN + 2 * REACH];
    load_column(means, mean), load_column(slopes, slope), load_column(curves, curve);
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
        if (y + i >= level.height) break;
        const int centre = REACH + i, at = (y + i) * level.width + x;
        expansions.terms.mine()[at] = {filters.mean(slope + centre), filters.slope(mean + centre),
                                       filters.mean(curve + centre), filters.curve(mean + centre)};
        expansions.mixed.mine()[at] = 0.5f * filters.slope(slope + centre);
    }
}
