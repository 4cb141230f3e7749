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
        constexpr int TURNS = (WHOLE * WHOLE + THREADS - 1) / THREADS;
        const auto index = [](int turn) { return turn * THREADS + threadIdx.x % THREADS; };
        const int left = blockIdx.x * SIDE - MARGIN, top = blockIdx.y * SIDE - MARGIN;
        float values[TURNS];  // every load is under way before the first store
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            const unsigned i = min(index(turn), WHOLE * WHOLE - 1u);
            values[turn] = sum(2 * clamp(left + int(i % WHOLE), level.width),
                               2 * clamp(top + int(i / WHOLE), level.height)) *
                           (1.0f / 64);
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            const unsigned i = index(turn), column = i % WHOLE, row = i / WHOLE;
            if (i < WHOLE * WHOLE) pixels[i] = values[turn];
            if (column - MARGIN < SIDE && row - MARGIN < SIDE &&
                level.holds(left + column, top + row))
                level.at(left + column, top + row) = values[turn];
        }
        __syncthreads();
    }
    __device__ float sum(int x, int y) const {
        const float* first = pixels + (y - int(blockIdx.y) * SIDE + MARGIN) * WHOLE + x -
                             int(blockIdx.x) * SIDE + MARGIN;
        return weighted([&](int dx, int dy) { return first[dy * WHOLE + dx]; });
    }
};

__device__ inline float sum_of(const float* pixels, const Frames& frames, int x, int y) {
    return weighted([&](int dx, int dy) {
        return __ldg(pixels +
                     (clamp(y + dy, frames.height) * frames.pitch + clamp(x + dx, frames.width)));
    });
}

// A row's four bytes are picked from the two words that they lie in.
__device__ inline float sum_of(const uchar* pixels, const Frames& frames, int x, int y) {
    const int last = frames.width - 1, first = max(x - 1, 0);
    const int start = first & ~3, next = min(start + 4, last & ~3) - start;
    const unsigned picks =
        first + 0x10 * x + 0x100 * min(x + 1, last) + 0x1000 * min(x + 2, last) - 0x1111 * start;
    unsigned sum = 0;
#pragma unroll
    for (int dy = -1; dy <= 2; ++dy) {
        const uchar* at = pixels + (clamp(y + dy, frames.height) * frames.pitch + start);
        const unsigned four =
            __byte_perm(__ldg(reinterpret_cast<const unsigned*>(at)),
                        __ldg(reinterpret_cast<const unsigned*>(at + next)), picks);
        sum = dot4(four, dy == 0 || dy == 1 ? 0x03090903u : 0x01030301u, sum);
    }
    return sum;
}

KERNEL(THREADS)
void halve_levels(Frames frames, const __grid_constant__ Levels levels) {
    __shared__ Part<TILE_WIDTH, 3> first;
    __shared__ Part<TILE_WIDTH / 2, 1> second;
    __shared__ Part<TILE_WIDTH / 4, 0> third;
    first.fill(levels.at[0],
               [&](int x, int y) { return sum_of(frames.pixels.mine(), frames, x, y); });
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
