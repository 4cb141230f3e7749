// Read a caller's image, whatever its strides, into a bordered one.
// A thread writes four pixels side by side on each of a few rows, border included. The file that
// includes this sets THREADS.
#pragma once
#include "common/common.cuh"

constexpr int TILE_WIDTH = 128;  // a warp's 32 words
constexpr int TILE_HEIGHT = 32;
constexpr int ROWS_PER_THREAD = TILE_HEIGHT / (THREADS / WARP);

// Strides are in bytes, and may be negative or zero. RGB comes as BGR with its channels reversed,
// and grey with a channel stride of zero.
struct Source {
    const char* data;
    int64 camera_stride;
    int64 row_stride;
    int64 column_stride;
    int64 channel_stride;
};

// In a batch, each camera's own is `scattered` to it by track/batch.cu.
__device__ inline Source source_of(const Source& common, Batched<Source> scattered) {
    return scattered.given() ? *scattered.mine() : common;
}

constexpr int BLUE = 3735, GREEN = 19235, RED = 9798;  // OpenCV's 15-bit weights
__device__ inline unsigned to_grey(unsigned blue, unsigned green, unsigned red) {
    return (BLUE * blue + GREEN * green + RED * red + (1 << 14)) >> 15;
}

// Fills this thread's part of `image` with `four_pixels(source row, x)`.
template <class Reader>
__device__ inline void fill(const Source& source, const Image& image, Reader four_pixels) {
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - image.border;
    const int top = blockIdx.y * TILE_HEIGHT + warp() * ROWS_PER_THREAD - image.border;
    if (x >= image.pitch - image.border || top >= image.height + image.border) return;
    const char* frame = source.data + blockIdx.z * source.camera_stride;
    unsigned words[ROWS_PER_THREAD];  // every load is under way before the first store
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i)
        words[i] = four_pixels(frame + reflect(top + i, image.height) * source.row_stride, x);
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i)
        if (top + i < image.height + image.border)
            *reinterpret_cast<unsigned*>(image.origin.mine() + (top + i) * image.pitch + x) =
                words[i];
}

// Fills this thread's part of `image` with `pixel(source address)`.
template <class Reader>
__device__ inline void fill_by_pixel(const Source& source, const Image& image, Reader pixel) {
    if (blockIdx.x * TILE_WIDTH >= image.pitch) return;
    int64 offsets[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - image.border + i;
        offsets[i] = reflect(x, image.width) * source.column_stride;
    }
    fill(source, image, [&](const char* row, int) {
        unsigned word = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) word |= pixel(row + offsets[i]) << 8 * i;
        return word;
    });
}
