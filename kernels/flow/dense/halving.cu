// The pyramids of DIS. Each level is the one below through [1 3 3 1] / 8, so that a pixel covers
// exactly four. cv2's mean of four aliases, and its bytes round faint texture away.
//
// A block makes a tile of up to three levels, the later ones from shared memory.
#include "flow/dense/frames.cuh"

constexpr int THREADS = 256;
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 32;  // on the first level that it makes
constexpr int MAX_LEVELS = 3;

struct Levels {
    Plane<float> at[MAX_LEVELS];  // those past the top are not given
};

// A block's part of a level, with the MARGIN that the levels above it need.
template <int SIDE, int MARGIN>
struct Part {
    static constexpr int WHOLE = SIDE + 2 * MARGIN;
    float pixels[WHOLE * WHOLE];

    __device__ float at(int x, int y) const {
        return pixels[(y - blockIdx.y * SIDE + MARGIN) * WHOLE + x - blockIdx.x * SIDE + MARGIN];
    }

    // Beyond the level's edges it repeats them. `finer` gives the pixels of the level below.
    template <class Reader>
    __device__ void fill(const Plane<float>& level, Reader finer) {
#pragma unroll
        for (int turn = 0; turn * THREADS < WHOLE * WHOLE; ++turn) {
            const unsigned i = min(turn * THREADS + threadIdx.x % THREADS, WHOLE * WHOLE - 1u);
            const int column = int(i % WHOLE) - MARGIN, row = int(i / WHOLE) - MARGIN;
            const int x = blockIdx.x * SIDE + column, y = blockIdx.y * SIDE + row;
            const int left = 2 * clamp(x, level.width), top = 2 * clamp(y, level.height);
            const auto along = [&](int at) {
                return finer(left - 1, at) + finer(left + 2, at) +
                       3 * (finer(left, at) + finer(left + 1, at));
            };
            const float value =
                (along(top - 1) + along(top + 2) + 3 * (along(top) + along(top + 1))) * (1.0f / 64);
            if (turn * THREADS + threadIdx.x >= WHOLE * WHOLE) break;
            pixels[i] = value;
            if (unsigned(column) < SIDE && unsigned(row) < SIDE && level.holds(x, y))
                level.at(x, y) = value;
        }
        __syncthreads();
    }
};

KERNEL(THREADS)
void halve_levels(Frames frames, const __grid_constant__ Levels levels) {
    __shared__ Part<TILE_WIDTH, 3> first;
    __shared__ Part<TILE_WIDTH / 2, 1> second;
    __shared__ Part<TILE_WIDTH / 4, 0> third;
    const PIXEL* pixels = frames.pixels.mine();
    first.fill(levels.at[0], [&](int x, int y) {
        return __ldg(pixels + (clamp(y, frames.height) * frames.pitch + clamp(x, frames.width)));
    });
    if (!levels.at[1].values.given()) return;
    second.fill(levels.at[1], [&](int x, int y) { return first.at(x, y); });
    if (!levels.at[2].values.given()) return;
    third.fill(levels.at[2], [&](int x, int y) { return second.at(x, y); });
}

// For a search on the frame itself. A thread has one pixel.
KERNEL(THREADS)
void copy_level(Frames frames, Plane<float> level) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x < level.width) level.at(x, y) = frames.pixels.mine()[y * frames.pitch + x];
}
