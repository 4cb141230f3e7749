// Ingest of uint8 frames, grey or colour. ingest.cuh says how work maps to threads.
#include "common/input_flags.cuh"
#include "common/output.cuh"
#include "image/ingest.cuh"

// For aligned grey rows: a thread has 16 pixels of one.
__device__ inline void copy_vectors(const Source& source, const Image& image, int left) {
    constexpr int ACROSS = TILE_WIDTH / 16;
    static_assert(ACROSS * TILE_HEIGHT == THREADS);
    const int x = left + threadIdx.x % ACROSS * 16;
    const int y = blockIdx.y * TILE_HEIGHT + threadIdx.x / ACROSS - image.border;
    if (x >= image.pitch - image.border || y >= image.height + image.border) return;
    const uchar* row = reinterpret_cast<const uchar*>(source.data) +
                       blockIdx.z * source.camera_stride +
                       reflect(y, image.height) * source.row_stride;
    uint4 pixels;
    if (x >= 0 && x + 16 <= image.width) {
        pixels = *reinterpret_cast<const uint4*>(row + x);
    } else {
        int columns[16];
        if (image.width > image.pitch - image.width + 1) {  // one reflection, and no loop
#pragma unroll
            for (int i = 0; i < 16; ++i)
                columns[i] = min(abs(x + i), 2 * (image.width - 1) - x - i);
        } else {
#pragma unroll
            for (int i = 0; i < 16; ++i) columns[i] = reflect(x + i, image.width);
        }
        unsigned words[4] = {};
#pragma unroll
        for (int i = 0; i < 16; ++i) words[i / 4] |= unsigned(row[columns[i]]) << i % 4 * 8;
        pixels = {words[0], words[1], words[2], words[3]};
    }
    *reinterpret_cast<uint4*>(image.origin.mine() + y * image.pitch + x) = pixels;
}

__device__ inline void copy_bytes(const Source& source, const Image& image) {
    const int left = blockIdx.x * TILE_WIDTH - image.border, x = left + 4 * lane();
    const int64 alignment = int64(source.data) | source.camera_stride | source.row_stride;
    if (source.column_stride == 1 && !source.channel_stride && alignment % 16 == 0) {
        copy_vectors(source, image, left);
    } else if (source.channel_stride) {
        fill_by_pixel(source, image, [&](const char* at) {
            const int64 step = source.channel_stride;
            return to_grey(uchar(at[0]), uchar(at[step]), uchar(at[2 * step]));
        });
    } else if (source.column_stride == 1 && alignment % 4 == 0 && x >= 0 && x + 4 <= image.width) {
        fill(source, image, [](const char* row, int column) {
            return *reinterpret_cast<const unsigned*>(row + column);
        });
    } else {
        fill_by_pixel(source, image, [](const char* at) { return unsigned(uchar(*at)); });
    }
}

KERNEL(THREADS)
void ingest_bytes(Source source, Batched<Source> scattered, Image image, Output output,
                  Batched<Output> forwarded) {  // (1,), if given: for common/publish.cu
    forward_output(output, forwarded);
    copy_bytes(source_of(source, scattered), image);
}

// Two frames in one node. Those of camera c are 2c and 2c + 1, in `images` and in blockIdx.z.
KERNEL(THREADS)
void ingest_pair(Source first, Source second, Image images, Output output,
                 Batched<Output> forwarded) {  // (1,): for common/publish.cu
    const int camera = blockIdx.z / 2;
    if ((blockIdx.x | blockIdx.y | blockIdx.z % 2 | threadIdx.x) == 0)
        *forwarded.of(camera) = output;
    Source source = blockIdx.z % 2 ? second : first;
    source.data += camera * source.camera_stride, source.camera_stride = 0;
    copy_bytes(source, images);
}

// Puts the last good frame in place of a rejected one, so that a tracker goes on from there.
KERNEL(THREADS)
void undo_rejected(Batched<int> input_flags,
                   Batched<int> started,  // (1,): there has been a good frame
                   Image previous, Image image) {
    if (!is_rejected(input_flags) || !*started.mine()) return;
    const Source source = {previous.origin.address, previous.origin.stride, previous.pitch, 1, 0};
    fill_by_pixel(source, image, [](const char* at) { return unsigned(uchar(*at)); });
}
