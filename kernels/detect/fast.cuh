// FAST 9/16 corners (Rosten and Drummond 2006) of one tile, found by one block in shared memory.
//
// A quick test of four pixels at a time lists those that may be corners. Threads then share out
// that short list, first to score it and then to suppress all but the 3x3 maxima.
#pragma once
#include "detect/levels.cuh"

constexpr int THREADS = 256;
constexpr int RADIUS = 3;                    // of the circle of 16 pixels
constexpr int TILE_WORDS = TILE_WIDTH / 32;  // of one row, at a bit a pixel
// Shared rows start a whole 16-byte load left of the tile. Scores reach one pixel past the tile.
constexpr int SIDE = 16, ABOVE = RADIUS + 1;
constexpr int PITCH = TILE_WIDTH + 2 * SIDE, ROWS = TILE_HEIGHT + 2 * ABOVE;
constexpr int TESTED_WORDS = TILE_WIDTH / 4 + 2, TESTED = TESTED_WORDS * (TILE_HEIGHT + 2);

struct FastTile {  // shared
    uint4 pixels[ROWS * PITCH / 16];
    uint4 strengths[ROWS * PITCH / 16];  // bytes: a corner's score plus one, and otherwise zero
    unsigned short listed[4 * TESTED];   // indices of those bytes
    int count;
    unsigned corners[TILE_HEIGHT * TILE_WORDS];  // the result, a bit a pixel

    __device__ const uchar* pixel() const { return reinterpret_cast<const uchar*>(pixels); }
    __device__ uchar* strength() { return reinterpret_cast<uchar*>(strengths); }
    __device__ int score(int column, int row) {
        return strength()[(row + ABOVE) * PITCH + column + SIDE] - 1;
    }
};

struct FastRules {
    int nonmax;
    int margin;  // corners nearer than this to an edge suppress others, but are not reported
};

// Loads are clamped to the image, which affects only pixels too near its edge to be corners.
__device__ inline void load_tile(Plane image, Tile tile, FastTile& memory) {
#pragma unroll
    for (int first = 0; first < ROWS * PITCH / 16; first += THREADS) {
        const unsigned i = first + threadIdx.x;
        if (i >= ROWS * PITCH / 16) break;
        const int x = min(max(tile.left - SIDE + int(i % (PITCH / 16)) * 16, 0), image.pitch - 16);
        const int y = min(max(tile.top - ABOVE + int(i / (PITCH / 16)), 0), image.height - 1);
        memory.pixels[i] = *reinterpret_cast<const uint4*>(image.row(y) + x);
        memory.strengths[i] = {0, 0, 0, 0};
    }
    if (threadIdx.x < TILE_HEIGHT * TILE_WORDS) memory.corners[threadIdx.x] = 0;
    if (threadIdx.x == 0) memory.count = 0;
}

// An arc of nine covers two neighbouring compass points. Returns a bit for each of the word's
// four pixels that has two such: bits 0, 1, 16 and 17. The sums carry into bit 15 of a half word
// where a test holds.
__device__ inline unsigned may_be_corners(const unsigned* word, int threshold) {
    const unsigned north = word[-RADIUS * PITCH / 4], south = word[RADIUS * PITCH / 4];
    const unsigned west = __funnelshift_r(word[-1], word[0], 8 * (4 - RADIUS));
    const unsigned east = __funnelshift_r(word[0], word[1], 8 * RADIUS);
    const unsigned bias = (0x7fff - threshold) * 0x10001u;
    unsigned bits = 0;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
        const auto two = [&](unsigned four) { return __byte_perm(four, 0, 0x4240 + 0x101 * odd); };
        const unsigned n = two(north), s = two(south), w = two(west), e = two(east);
#if __CUDA_ARCH__ >= 900  // which compares two half words at once
        const unsigned brighter = bias - two(word[0]) + __vminu2(__vmaxu2(n, s), __vmaxu2(w, e));
        const unsigned darker = bias + two(word[0]) - __vmaxu2(__vminu2(n, s), __vminu2(w, e));
#else
        const unsigned up = bias - two(word[0]), down = bias + two(word[0]);
        const unsigned brighter = ((up + n) | (up + s)) & ((up + w) | (up + e));
        const unsigned darker = ((down - n) | (down - s)) & ((down - w) | (down - e));
#endif
        bits |= ((brighter | darker) & 0x80008000u) >> (15 - odd);
    }
    return bits;
}

// A thread has a word of each of a few rows.
__device__ inline void list_likely(int threshold, FastTile& memory) {
    constexpr int RUN = 5, RUNS = (TILE_HEIGHT + 2 + RUN - 1) / RUN;
    static_assert(RUNS * TESTED_WORDS <= THREADS);
    const unsigned run = threadIdx.x / TESTED_WORDS;
    // The last run starts a row early, and leaves that row to the run before.
    static_assert(RUNS * RUN == TILE_HEIGHT + 3);
    const unsigned top = min(run * RUN, unsigned(TILE_HEIGHT + 2 - RUN));
    const unsigned first = (RADIUS + top) * PITCH + SIDE - 4 + threadIdx.x % TESTED_WORDS * 4;
    unsigned bits = 0;  // each half has two pixels of each row
#pragma unroll
    for (int row = 0; row < RUN; ++row)
        bits |= may_be_corners(
                    reinterpret_cast<const unsigned*>(memory.pixel() + first) + row * PITCH / 4,
                    threshold)
                << 2 * row;
    bits &= run < RUNS - 1 ? ALL_LANES : run < RUNS ? ~0x30003u : 0;
    if (!__any_sync(ALL_LANES, bits)) return;
    const int end = warp_running_sum(__popc(bits));
    int place = lane() == WARP - 1 ? atomicAdd(&memory.count, end) : 0;
    place = __shfl_sync(ALL_LANES, place, WARP - 1) + end - __popc(bits);
    unsigned short* next = memory.listed + place;
#pragma unroll
    for (int row = 0; row < RUN; ++row)
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (bits >> (2 * row + i % 2 + i / 2 * 16) & 1) *next++ = first + row * PITCH + i;
}

// A pixel's brightness and its darkness, so that one search of the circle serves for both.
#if __CUDA_ARCH__ >= 900  // which compares two half words at once
struct Tones {
    unsigned both;

    __device__ static Tones of(unsigned pixel) { return {pixel * (1u - 0x10000u) + 0xff0000u}; }
    __device__ Tones min_with(Tones other) const { return {__vminu2(both, other.both)}; }
    __device__ Tones max_with(Tones other) const { return {__vmaxu2(both, other.both)}; }
    __device__ int lead_over(int pixel) const {
        return max(int(both & 0xffff) - pixel, int(both >> 16) - (255 - pixel));
    }
};
#else
// Darkness is ordered in reverse, and not negated: translating this code for sm_90, CUDA 13.0's
// assembler joins two minima into one instruction and loses the sign.
struct Tones {
    int bright, dark;

    __device__ static Tones of(int pixel) { return {pixel, pixel}; }
    __device__ Tones min_with(Tones other) const {
        return {min(bright, other.bright), max(dark, other.dark)};
    }
    __device__ Tones max_with(Tones other) const {
        return {max(bright, other.bright), min(dark, other.dark)};
    }
    __device__ int lead_over(int pixel) const { return max(bright - pixel, pixel - dark); }
};
#endif

// The most by which nine pixels in a row of the circle all exceed the centre, or all fall short.
// Each such arc is the tail of one half of the circle and the head of the other.
__device__ inline int arc_contrast(const uchar* centre) {
    constexpr int ACROSS[16] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    Tones heads[16], tails[16];
#pragma unroll
    for (int i = 0; i < 16; ++i)
        heads[i] = tails[i] = Tones::of(centre[ACROSS[(i + 4) % 16] * PITCH + ACROSS[i]]);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        if (i % 8 == 0) continue;
        heads[i] = heads[i].min_with(heads[i - 1]);
        tails[15 - i] = tails[15 - i].min_with(tails[16 - i]);
    }
    Tones best = tails[0].min_with(heads[8]);
#pragma unroll
    for (int i = 1; i < 16; ++i) best = best.max_with(tails[i].min_with(heads[(i + 8) % 16]));
    return best.lead_over(*centre);
}

// Equal neighbours suppress each other, and a score of zero never survives.
__device__ inline int strongest_neighbour(const uchar* strength) {
    int strongest = 1;
#pragma unroll
    for (int i = 0; i < 9; ++i)
        if (i != 4) strongest = max(strongest, int(strength[(i / 3 - 1) * PITCH + i % 3 - 1]));
    return strongest;
}

// Leaves the corners in memory.corners, and calls found(x, y, score) for each. `mask` has bytes of
// 0 and 1 laid out as the image, or is null; as in OpenCV, it applies after suppression. Every
// thread of the block must call.
template <class Sink>
__device__ inline void find_fast(Plane image, const uchar* mask, Tile tile, int threshold,
                                 FastRules rules, FastTile& memory, Sink found) {
    load_tile(image, tile, memory);
    __syncthreads();
    list_likely(threshold, memory);
    __syncthreads();
    const int count = memory.count;
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const unsigned at = memory.listed[i];
        const int contrast = arc_contrast(memory.pixel() + at);
        const int x = tile.left + at % PITCH - SIDE, y = tile.top + at / PITCH - ABOVE;
        memory.strength()[at] =
            (contrast > threshold) & image.surrounds(x, y, RADIUS) ? contrast : 0;
    }
    __syncthreads();
    // The tests are joined by &, as a branch for each would take longer than all of them.
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const unsigned at = memory.listed[i], column = at % PITCH - SIDE, row = at / PITCH - ABOVE;
        const int x = tile.left + column, y = tile.top + row, strength = memory.strength()[at];
        const int strongest = strongest_neighbour(memory.strength() + at);
        const bool is_corner = (strength > (rules.nonmax ? strongest : 0)) & (column < TILE_WIDTH) &
                               (row < TILE_HEIGHT) & image.surrounds(x, y, rules.margin);
        if (!is_corner || (mask && !mask[y * image.pitch + x])) continue;
        atomicOr(&memory.corners[row * TILE_WORDS + column / 32], 1u << column % 32);
        found(x, y, strength - 1);
    }
    __syncthreads();
}
