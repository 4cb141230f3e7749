// A Lucas-Kanade window spread over one block, in OpenCV's fixed-point arithmetic.
//
// The launcher defines the geometry. The window is WINDOW_WIDTH x WINDOW_HEIGHT pixels, cut into
// cells of CELL_WIDTH x CELL_HEIGHT, and each thread of WARPS warps has THREAD_CELLS of them. It
// keeps their part of the template in registers. Pixels come from a tile in shared memory,
// TILE_BYTES x TILE_ROWS, which leaves the window room to move MARGIN pixels. In colour, each of
// CHANNELS has its own image and cells, and their tiles lie one below another.
#pragma once
#include "common/collective.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int CELLS_ACROSS = (WINDOW_WIDTH + CELL_WIDTH - 1) / CELL_WIDTH;
constexpr int CELLS_DOWN = (WINDOW_HEIGHT + CELL_HEIGHT - 1) / CELL_HEIGHT;
constexpr int CHANNEL_CELLS = CELLS_ACROSS * CELLS_DOWN;
constexpr int WINDOW_AREA = WINDOW_WIDTH * WINDOW_HEIGHT;
constexpr int TILE_WORDS = TILE_BYTES / 4, TILE_VECTORS = TILE_BYTES / 16;
// How far into a tile the window may start.
// A cell reads two words of each of its rows, and of one row more.
constexpr int MAX_TILE_X = TILE_BYTES - 5 - (CELLS_ACROSS - 1) * CELL_WIDTH;
constexpr int MAX_TILE_Y = TILE_ROWS - 1 - CELLS_DOWN * CELL_HEIGHT;
static_assert(CELL_WIDTH <= 4 && CHANNELS * CHANNEL_CELLS <= THREAD_CELLS * THREADS);
static_assert(THREAD_CELLS * CELL_WIDTH * CELL_HEIGHT <= 32,
              "a thread's sums of products must fit an int");
static_assert(MARGIN >= 3 && MAX_TILE_X >= 15 + 2 * MARGIN && MAX_TILE_Y >= 2 * MARGIN);

constexpr int WEIGHT_BITS = 14;
constexpr int EXTRA_BITS = 5;  // interpolated pixels keep this many bits below a grey level
constexpr int MAX_SUMS = 6;

struct alignas(16) Tile {
    unsigned words[CHANNELS * TILE_ROWS * TILE_WORDS];
};

// For cells of one column, a second copy starts a pixel later, so that any pair is one load.
constexpr int TARGET_COPIES = CELL_WIDTH == 1 ? 2 : 1;

struct WindowMemory {  // shared
    Tile source[1], target[TARGET_COPIES];
    int2 sums[2][WARPS][MAX_SUMS];
};

// c + the dot product of three signed taps with the bytes of `pixels` from `first`, 0 or 1.
__device__ inline int dot3(int left, int middle, int right, unsigned pixels, int first, int c) {
#ifdef __CUDA_ARCH__
    const int taps = unsigned(uchar(left) | uchar(middle) << 8 | uchar(right) << 16) << 8 * first;
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(taps), "r"(pixels));
    return c;
#else
    pixels >>= 8 * first;
    return c + left * uchar(pixels) + middle * uchar(pixels >> 8) + right * uchar(pixels >> 16);
#endif
}

// A window's top left corner: the whole pixel, and the bilinear weights for the rest.
struct Corner {
    int x, y;
    unsigned upper, lower;  // two 16-bit weights each; rounding can make the last one negative

    __device__ explicit Corner(float2 at) {
        constexpr float ONE = 1 << WEIGHT_BITS;
        const Split across(at.x), down(at.y);
        x = across.whole, y = down.whole;
        const float a = across.rest, b = down.rest;
        const unsigned w00 = __float_as_uint(fmaf((1 - a) * (1 - b), ONE, ROUNDER));
        const unsigned w01 = __float_as_uint(fmaf(a * (1 - b), ONE, ROUNDER));
        const unsigned w10 = __float_as_uint(fmaf((1 - a) * b, ONE, ROUNDER));
        upper = __byte_perm(w00, w01, 0x5410);
        lower = __byte_perm(w10, (1 << WEIGHT_BITS) - w00 - w01 - w10, 0x5410);
    }

    __device__ bool is_clear_of_edges(const Image& image) const {
        return ((x | y) >= 0) & (x + WINDOW_WIDTH < image.width) &
               (y + WINDOW_HEIGHT < image.height);
    }

    // OpenCV tracks a window until it is wholly outside the image.
    __device__ bool is_in_reach(const Image& image) const {
        return (x >= -WINDOW_WIDTH) & (x < image.width) & (y >= -WINDOW_HEIGHT) &
               (y < image.height);
    }
};

// One of this thread's parts of the window. A spare one repeats the last, and counts for nothing.
struct Cell {
    int x, y;
    int tile_y;  // as y, past the tiles of earlier channels
    bool is_real;

    __device__ explicit Cell(int turn) {
        const unsigned index = turn * THREADS + threadIdx.x % THREADS;
        const unsigned real = min(index, unsigned(CHANNELS * CHANNEL_CELLS - 1));
        const unsigned channel = CHANNELS > 1 ? real / CHANNEL_CELLS : 0,
                       within = real - channel * CHANNEL_CELLS;
        x = within % CELLS_ACROSS * CELL_WIDTH, y = within / CELLS_ACROSS * CELL_HEIGHT;
        tile_y = channel * TILE_ROWS + y;
        is_real = index == real;
    }
    // Whether a pixel of the cell is in the window, if the cell is real.
    __device__ bool holds(int row, int column) const {
        return (WINDOW_WIDTH % CELL_WIDTH == 0 || x + column < WINDOW_WIDTH) &&
               (WINDOW_HEIGHT % CELL_HEIGHT == 0 || y + row < WINDOW_HEIGHT);
    }
};

template <class Visitor>
__device__ inline void for_each_pixel(Visitor visit) {
#pragma unroll
    for (int row = 0; row < CELL_HEIGHT; ++row)
#pragma unroll
        for (int column = 0; column < CELL_WIDTH; ++column) visit(row, column);
}

// The part of an image that a tile holds.
struct TileView {
    int left, top;
    int first_x, first_y;  // the corners that it serves and that are in reach
    unsigned range_x, range_y;

    __device__ TileView(const Corner& corner, const Image& image)
        : left((corner.x - MARGIN) & ~15),
          top(corner.y - MARGIN),
          first_x(max(left, -WINDOW_WIDTH)),
          first_y(max(top, -WINDOW_HEIGHT)),
          range_x(min(left + MAX_TILE_X, image.width - 1) - first_x),
          range_y(min(top + MAX_TILE_Y, image.height - 1) - first_y) {}

    __device__ bool serves(const Corner& corner) const {
        return (unsigned(corner.x) - first_x <= range_x) &
               (unsigned(corner.y) - first_y <= range_y);
    }
};

// A tile on its way from the image, whose border holds all of it, to COPIES tiles in shared memory.
template <int COPIES>
struct TileLoad {
    static constexpr int VECTORS = CHANNELS * TILE_ROWS * TILE_VECTORS,
                         SHARE = (VECTORS + THREADS - 1) / THREADS;
    uint4 vectors[SHARE];
    unsigned following[SHARE];

    __device__ TileLoad(const Image& image, int frame, const TileView& view) {
        const uchar* first =
            computed(image.origin.of(frame * CHANNELS) + (view.top * image.pitch + view.left));
#pragma unroll
        for (int i = 0; i < SHARE; ++i) {
            const unsigned index = min(i * THREADS + threadIdx.x % THREADS, VECTORS - 1u);
            const unsigned channel = CHANNELS > 1 ? index / (TILE_ROWS * TILE_VECTORS) : 0;
            const unsigned row = index / TILE_VECTORS - channel * TILE_ROWS;
            const uchar* at = first + channel * image.origin.stride +
                              (row * image.pitch + index % TILE_VECTORS * 16);
            vectors[i] = __ldg(reinterpret_cast<const uint4*>(at));
            if (COPIES > 1) following[i] = __ldg(at + 16);
        }
    }
    __device__ void store(Tile (&tiles)[COPIES]) const {
#pragma unroll
        for (int i = 0; i < SHARE; ++i) {
            const unsigned index = i * THREADS + threadIdx.x % THREADS;
            if (index >= VECTORS) break;
            const uint4 v = reinterpret_cast<uint4*>(tiles[0].words)[index] = vectors[i];
            if (COPIES > 1)
                reinterpret_cast<uint4*>(tiles[COPIES - 1].words)[index] = {
                    __funnelshift_r(v.x, v.y, 8), __funnelshift_r(v.y, v.z, 8),
                    __funnelshift_r(v.z, v.w, 8), __funnelshift_r(v.w, following[i], 8)};
        }
    }
};

// The pixels under a cell, each beside its right neighbour. Most steps stay within one pixel of the
// image, and so need no new ones.
struct Footprint {
    unsigned words[CELL_HEIGHT + 1][(CELL_WIDTH + 1) / 2];

    __device__ void load(const Tile (&tiles)[TARGET_COPIES], const TileView& view,
                         const Corner& corner, const Cell& cell) {
        const unsigned x = corner.x - view.left + cell.x, y = corner.y - view.top + cell.tile_y;
        const unsigned* first = tiles[x % TARGET_COPIES].words + y * TILE_WORDS;
        const unsigned selector = 0x2110 + x % 4 * 0x1111;  // the two pairs of three pixels
#pragma unroll
        for (int row = 0; row <= CELL_HEIGHT; ++row) {
            const unsigned* line = first + row * TILE_WORDS;
#pragma unroll
            for (int i = 0; 2 * i < CELL_WIDTH; ++i)
                words[row][i] =
                    TARGET_COPIES > 1
                        ? reinterpret_cast<const unsigned short*>(line)[x / 2]
                        : __byte_perm(line[x / 4], line[x / 4 + 1], selector + i * 0x2222);
        }
    }

    // `start` plus the interpolated pixel, with WEIGHT_BITS below a grey level.
    __device__ int blend(const Corner& corner, int row, int column, int start) const {
        const unsigned above = words[row][column / 2], below = words[row + 1][column / 2];
        return column % 2
                   ? dot2<true>(corner.lower, below, dot2<true>(corner.upper, above, start))
                   : dot2<false>(corner.lower, below, dot2<false>(corner.upper, above, start));
    }
};

// The pixels that a cell's derivatives need, from one above it and one to its left.
class Surroundings {
  public:
    __device__ Surroundings(const Tile& tile, const TileView& view, const Corner& corner,
                            const Cell& cell) {
        const unsigned x = corner.x - 1 - view.left + cell.x;
        const unsigned* words =
            tile.words + (corner.y - 1 - view.top + cell.tile_y) * TILE_WORDS + x / 4;
#pragma unroll
        for (int row = 0; row < CELL_HEIGHT + 3; ++row) {
            const unsigned* line = words + row * TILE_WORDS;
            low_[row] = __funnelshift_r(line[0], line[1], x % 4 * 8);
            high_[row] = CELL_WIDTH > 1 ? __funnelshift_r(line[1], line[2], x % 4 * 8) : 0;
        }
    }

    __device__ unsigned four(int row, int column) const {
        return column == 0  ? low_[row]
               : column < 4 ? __funnelshift_r(low_[row], high_[row], 8 * column)
                            : high_[row] >> 8 * (column - 4);
    }

    // As in `Footprint`.
    __device__ int blend(unsigned upper, unsigned lower, int row, int column, int start) const {
        const unsigned above = four(row, column & ~2), below = four(row + 1, column & ~2);
        return column & 2 ? dot2<true>(lower, below, dot2<true>(upper, above, start))
                          : dot2<false>(lower, below, dot2<false>(upper, above, start));
    }

  private:
    unsigned low_[CELL_HEIGHT + 3], high_[CELL_HEIGHT + 3];
};

// A cell of the window that is being followed.
class SourceCell {
  public:
    // The interpolated Scharr derivatives. They are zero outside the image, and outside the window.
    int dx[CELL_HEIGHT][CELL_WIDTH], dy[CELL_HEIGHT][CELL_WIDTH];

    __device__ int pixel(int row, int column) const {
        return (HALF - offsets_[row][column]) >> SHIFT;
    }
    // By how much the target's interpolated pixel exceeds this one.
    __device__ int difference(const Footprint& target, const Corner& corner, int row,
                              int column) const {
        return target.blend(corner, row, column, offsets_[row][column]) >> SHIFT;
    }

    // For a window whose derivatives are all inside the image. Blending and differentiating are
    // both exact, so the cheaper order gives OpenCV's bits too.
    __device__ void sample_inside(const Tile& tile, const TileView& view, const Corner& corner,
                                  const Cell& cell) {
        const Surroundings around(tile, view, corner, cell);
        const unsigned upper = cell.is_real ? corner.upper : 0,
                       lower = cell.is_real ? corner.lower : 0;
        int blends[CELL_HEIGHT + 2][CELL_WIDTH + 2];
#pragma unroll
        for (int row = 0; row < CELL_HEIGHT + 2; ++row)
#pragma unroll
            for (int column = 0; column < CELL_WIDTH + 2; ++column)
                blends[row][column] = around.blend(upper, lower, row, column, -HALF);
        for_each_pixel([&](int row, int column) {
            const auto at = [&](int x, int y) { return blends[row + 1 + y][column + 1 + x]; };
            const auto change = [&](int y) { return at(1, y) - at(-1, y); };
            const auto smoothed = [&](int y) { return 3 * (at(-1, y) + at(1, y)) + 10 * at(0, y); };
            set(cell, row, column, at(0, 0), 3 * (change(-1) + change(1)) + 10 * change(0),
                smoothed(1) - smoothed(-1));
        });
    }

    // For any window.
    __device__ void sample(const Tile& tile, const TileView& view, const Corner& corner,
                           const Cell& cell, const Image& image) {
        const Surroundings around(tile, view, corner, cell);
        int gx[CELL_HEIGHT + 1][CELL_WIDTH + 1], gy[CELL_HEIGHT + 1][CELL_WIDTH + 1];
#pragma unroll
        for (int row = 0; row <= CELL_HEIGHT; ++row) {
#pragma unroll
            for (int column = 0; column <= CELL_WIDTH; ++column) {
                const auto taps = [&](int down, int left, int middle, int right, int sum) {
                    return dot3(left, middle, right, around.four(row + down, column & ~1),
                                column % 2, sum);
                };
                const bool inside = cell.is_real &
                                    (unsigned(corner.x + cell.x + column) < unsigned(image.width)) &
                                    (unsigned(corner.y + cell.y + row) < unsigned(image.height));
                const int across = taps(0, -3, 0, 3, taps(1, -10, 0, 10, taps(2, -3, 0, 3, 0)));
                const int along = taps(0, -3, -10, -3, taps(2, 3, 10, 3, 0));
                gx[row][column] = inside ? across : 0, gy[row][column] = inside ? along : 0;
            }
        }
        const int w00 = short(corner.upper), w01 = int(corner.upper) >> 16;
        const int w10 = short(corner.lower), w11 = int(corner.lower) >> 16;
        for_each_pixel([&](int row, int column) {
            const auto blend = [&](const int (&g)[CELL_HEIGHT + 1][CELL_WIDTH + 1]) {
                return g[row][column] * w00 + g[row][column + 1] * w01 + g[row + 1][column] * w10 +
                       g[row + 1][column + 1] * w11;
            };
            set(cell, row, column,
                around.blend(corner.upper, corner.lower, row + 1, column + 1, -HALF), blend(gx),
                blend(gy));
        });
    }

  private:
    static constexpr int SHIFT = WEIGHT_BITS - EXTRA_BITS, HALF = 1 << (SHIFT - 1);

    // Each has WEIGHT_BITS below a grey level, and `pixel` is less HALF.
    __device__ void set(const Cell& cell, int row, int column, int pixel, int across, int along) {
        constexpr int ROUNDING = 1 << (WEIGHT_BITS - 1);
        offsets_[row][column] = computed((~pixel & -2 * HALF) | HALF);
        dx[row][column] = cell.holds(row, column) ? (across + ROUNDING) >> WEIGHT_BITS : 0;
        dy[row][column] = cell.holds(row, column) ? (along + ROUNDING) >> WEIGHT_BITS : 0;
    }

    int offsets_[CELL_HEIGHT]
                [CELL_WIDTH];  // each rounds a blend and takes this cell's pixel off it
};

// Sums over the block. A window's sums overflow an int on strong texture, so the high and low
// halves are added apart, exactly, and joined as a float.
class WindowSums {
  public:
    __device__ explicit WindowSums(WindowMemory& memory) : memory_(memory) {}

    // As `add`, and sooner where no sum can overflow, as is usual for a step's.
    __device__ void add_small(const int (&values)[2], float (&totals)[2]) {
        constexpr unsigned LIMIT = (1u << 31) / WARP;
        if (WARPS == 1) {
            for (int i = 0; i < 2; ++i) totals[i] = warp_sum(values[i]);
            if (!__any_sync(ALL_LANES, ((values[0] + LIMIT) | (values[1] + LIMIT)) >= 2 * LIMIT))
                return;
        }
        add(values, totals);
    }

    template <int N>
    __device__ void add(const int (&values)[N], float (&totals)[N]) {
        int2 halves[N];
#pragma unroll
        for (int i = 0; i < N; ++i)
            halves[i] = make_int2(warp_sum(values[i] >> 16), warp_sum(values[i] & 0xffff));
        if (WARPS > 1) {
            turn_ ^= 1;  // alternating buffers need only one barrier
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (lane() == 0) memory_.sums[turn_][warp()][i] = halves[i];
            __syncthreads();
#pragma unroll
            for (int i = 0; i < N; ++i) {
                halves[i] = make_int2(0, 0);
#pragma unroll
                for (int other = 0; other < WARPS; ++other) {
                    const int2 part = memory_.sums[turn_][other][i];
                    halves[i].x += part.x, halves[i].y += part.y;
                }
            }
        }
#pragma unroll
        for (int i = 0; i < N; ++i) totals[i] = fmaf(halves[i].x, 65536.0f, halves[i].y);
    }

  private:
    WindowMemory& memory_;
    int turn_ = 0;
};
