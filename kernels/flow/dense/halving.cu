// The pyramids of DIS. Each level is the one below through [1 3 3 1] / 8, so that a pixel covers
// exactly four. cv2's mean of four aliases, and its bytes round faint texture away.
//
// A block makes a tile of up to three levels, the later ones from shared memory.
#include "flow/dense/frames.cuh"

constexpr int THREADS = 384;
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 32;  // on the first level that it makes
constexpr int MAX_LEVELS = 3;

struct Levels {
    Plane<float> at[MAX_LEVELS];  // those past the top are not given
};

// Of the pixels from (-1, -1) to (2, 2).
template <class Reader>
__device__ inline float weighted(Reader at) {
    const auto along = [&](int y) { return at(-1, y) + at(2, y) + 3 * (at(0, y) + at(1, y)); };
    return along(-1) + along(2) + 3 * (along(0) + along(1));
}

// A block's part of a level, with the MARGIN that the levels above it need.
template <int SIDE, int MARGIN>
struct Part {
    static constexpr int WHOLE = SIDE + 2 * MARGIN;
    float pixels[WHOLE * WHOLE];

    // Beyond the level's edges it repeats them. `sum` takes the even place on the level below.
    template <class Sum>
    __device__ void fill(const Plane<float>& level, Sum sum) {
#pragma unroll 2
        for (unsigned i = threadIdx.x; i < WHOLE * WHOLE; i += THREADS) {
            const int column = int(i % WHOLE) - MARGIN, row = int(i / WHOLE) - MARGIN;
            const int x = blockIdx.x * SIDE + column, y = blockIdx.y * SIDE + row;
            const float value = pixels[i] =
                sum(2 * clamp(x, level.width), 2 * clamp(y, level.height)) * (1.0f / 64);
            if (unsigned(column) < SIDE && unsigned(row) < SIDE && level.holds(x, y))
                level.at(x, y) = value;
        }
        __syncthreads();
    }
    __device__ float sum(int x, int y) const {
        const float* first = pixels + (y - int(blockIdx.y) * SIDE + MARGIN) * WHOLE + x -
                             int(blockIdx.x) * SIDE + MARGIN;
        return weighted([&](int dx, int dy) { return first[dy * WHOLE + dx]; });
    }
};

__device__ inline float sum_of_frame(const Frames& frames, int x, int y) {
    const auto row = [&](int dy) {
        return frames.pixels.mine() + clamp(y + dy, frames.height) * frames.pitch;
    };
    if (sizeof(PIXEL) > 1 || x == 0 || x + 4 > frames.width)
        return weighted(
            [&](int dx, int dy) { return __ldg(row(dy) + clamp(x + dx, frames.width)); });
    unsigned sum = 0;
#pragma unroll
    for (int dy = -1; dy <= 2; ++dy) {
        const unsigned* at = reinterpret_cast<const unsigned*>(row(dy) + ((x - 1) & ~3));
        const unsigned four = __funnelshift_r(__ldg(at), __ldg(at + 1), (x - 1) % 4 * 8);
        sum = __dp4a(four, dy == 0 || dy == 1 ? 0x03090903u : 0x01030301u, sum);
    }
    return sum;
}

KERNEL(THREADS)
void halve_levels(Frames frames, const __grid_constant__ Levels levels) {
    __shared__ Part<TILE_WIDTH, 3> first;
    __shared__ Part<TILE_WIDTH / 2, 1> second;
    __shared__ Part<TILE_WIDTH / 4, 0> third;
    first.fill(levels.at[0], [&](int x, int y) { return sum_of_frame(frames, x, y); });
    if (!levels.at[1].values.given()) return;
    second.fill(levels.at[1], [&](int x, int y) { return first.sum(x, y); });
    if (!levels.at[2].values.given()) return;
    third.fill(levels.at[2], [&](int x, int y) { return second.sum(x, y); });
}

// For a search on the frame itself. A thread has one pixel.
KERNEL(THREADS)
void copy_level(Frames frames, Plane<float> level) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x < level.width) level.at(x, y) = frames.pixels.mine()[y * frames.pitch + x];
}
