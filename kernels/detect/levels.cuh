// A scale pyramid: grey levels without borders, in one buffer. Its masks and its blurred copy have
// buffers of the same layout. A plain image is a pyramid of one level.
#pragma once
#include "detect/cells.cuh"

constexpr int MAX_LEVELS = 32;
// A launch over all levels has a block for each tile of this size, level after level.
constexpr int TILE_WIDTH = 128;
constexpr int TILE_HEIGHT = 32;

// One camera's pixels of one level.
struct Plane {
    uchar* pixels;
    int pitch, width, height;

    __device__ uchar* row(int y) const { return pixels + y * pitch; }
    __device__ int reflected(int x, int y) const {
        return row(reflect(y, height))[reflect(x, width)];
    }
    // Whether it holds the pixels up to `reach` from (x, y).
    __device__ bool surrounds(int x, int y, int reach) const {
        return Box{reach, reach, width - reach, height - reach}.holds(x, y);
    }
};

struct Level {
    int64 offset;     // bytes; a multiple of 16, as the pitch is
    int64 first_key;  // of its cells' lists
    int pitch;
    int width;
    int height;
    int first_tile;
    int room;       // keys in one cell's list
    int top_k;      // keypoints to keep
    int first_row;  // among the chosen keys
    float scale;    // the image's pixels for each of this level's

    __device__ Plane in(Batched<uchar> buffer) const {
        return {buffer.mine() + offset, pitch, width, height};
    }
};

struct Tile {
    int level, left, top;
};

struct Levels {
    int count;
    Level at[MAX_LEVELS];

    __device__ Tile my_tile() const {
        int level = 0;
#pragma unroll 1
        while (level + 1 < count && at[level + 1].first_tile <= blockIdx.x) ++level;
        const int index = blockIdx.x - at[level].first_tile;
        const int across = unsigned(at[level].width + TILE_WIDTH - 1) / TILE_WIDTH;
        const int band = (index + 0.5f) * reciprocal(across);  // exact, and sooner than a division
        return {level, (index - band * across) * TILE_WIDTH, band * TILE_HEIGHT};
    }

    // The lists of one level, given those of level 0.
    __device__ CellLists lists(CellLists first, int level) const {
        first.keys.address += at[level].first_key * sizeof(uint64);
        first.counts.address += level * first.cells() * first.count_step * sizeof(int);
        first.room = at[level].room, first.width = at[level].width, first.height = at[level].height;
        return first;
    }
};

// A FAST corner is a key: its rank, then its place. The greater key is the stronger corner, or of
// equals the first in raster order.
__device__ inline uint64 ranked_key(unsigned rank, int x, int y) {
    return uint64(rank) << 32 | ~unsigned(y << 16 | x);
}
__device__ inline unsigned ranked_rank(uint64 key) { return key >> 32; }
__device__ inline int ranked_x(uint64 key) { return ~key & 0xffff; }
__device__ inline int ranked_y(uint64 key) { return ~key >> 16 & 0xffff; }

// Ranks that order as floats of either sign do.
__device__ inline unsigned rank_of(float response) {
    const unsigned bits = __float_as_uint(response);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}
__device__ inline float response_of(unsigned rank) {
    return __uint_as_float(rank >> 31 ? rank ^ 1u << 31 : ~rank);
}
