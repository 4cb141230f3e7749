// A grid of cells over an image, and a list of keys for each cell. Without a grid there is one
// cell. The order within a list comes from atomics; whatever reads it selects or sorts by key.
#pragma once
#include "common/collective.cuh"

struct Box {  // the columns [left, right) and the rows [top, bottom)
    int left, top, right, bottom;

    __device__ bool holds(int x, int y) const {
        return (x >= left) & (x < right) & (y >= top) & (y < bottom);
    }
};

// A thread's bits stand for the pixels from (x, y) on, in rows of WIDE. Returns those in `box`.
template <int WIDE>
__device__ inline unsigned bits_within(int x, int y, Box box) {
    const auto below = [](int bit, int limit) {
        return unsigned((1ull << min(max(bit, 0), limit)) - 1);
    };
    const unsigned columns = below(box.right - x, WIDE) & ~below(box.left - x, WIDE);
    const unsigned rows = below((box.bottom - y) * WIDE, 32) & ~below((box.top - y) * WIDE, 32);
    return columns * (ALL_LANES / below(WIDE, WIDE)) & rows;
}

struct CellLists {
    Batched<uint64> keys;  // (columns * rows, room)
    Batched<int> counts;   // (columns * rows, count_step), zero at the start
    int count_step;        // atomics on one cache line queue up, so few counters lie far apart
    int room;
    int columns;
    int rows;
    int width;  // of the image
    int height;

    __device__ int cells() const { return columns * rows; }
    __device__ uint64* list(int cell) const { return keys.mine() + int64(cell) * room; }
    __device__ int& count(int cell) const { return counts.mine()[cell * count_step]; }

    __device__ int cell_at(int x, int y) const {
        return y * rows / height * columns + x * columns / width;
    }

    __device__ Box box(int cell) const {
        const auto start = [](int index, int side, int parts) {
            return (index * side + parts - 1) / parts;
        };
        const int column = cell % columns, row = cell / columns;
        return {start(column, width, columns), start(row, height, rows),
                start(column + 1, width, columns), start(row + 1, height, rows)};
    }
};

// Appends key_at(x, y) for each of a thread's bits, laid out as for bits_within, to its cell's
// list. The whole warp must call; it makes one atomic for each cell that it touches.
template <int WIDE, class Keys>
__device__ inline void bin_by_cell(const CellLists& lists, int x, int y, unsigned bits,
                                   Keys key_at) {
    while (const unsigned busy = __ballot_sync(ALL_LANES, bits)) {
        int cell = 0;
        unsigned here = bits;
        if (lists.cells() > 1) {
            const int first = max(__ffs(bits) - 1, 0);
            cell = __shfl_sync(ALL_LANES, lists.cell_at(x + first % WIDE, y + first / WIDE),
                               __ffs(busy) - 1);
            here &= bits_within<WIDE>(x, y, lists.box(cell));
        }
        bits &= ~here;
        const int end = warp_running_sum(__popc(here));
        int start = lane() == WARP - 1 ? atomicAdd(&lists.count(cell), end) : 0;
        start = __shfl_sync(ALL_LANES, start, WARP - 1) + end - __popc(here);
        for (uint64* at = lists.list(cell) + start; here; here &= here - 1) {
            const int bit = __ffs(here) - 1;
            *at++ = key_at(x + bit % WIDE, y + bit / WIDE);
        }
    }
}
