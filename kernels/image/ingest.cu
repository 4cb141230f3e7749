// Ingest of uint8 frames, grey or colour. ingest.cuh says how work maps to threads.
constexpr int THREADS = 128;
#include "common/input_flags.cuh"
#include "common/output.cuh"
#include "image/ingest.cuh"

// For aligned grey rows: a thread has 16 pixels of each of a few. Two whole vectors hold a mirrored
// one, so that a frame in host memory is read in large pieces there too.
__device__ inline void copy_vectors(const Source& source, const Image& image) {
    constexpr int ACROSS = TILE_WIDTH / 16, DOWN = THREADS / ACROSS, ROWS = TILE_HEIGHT / DOWN;
    // The left border comes last, so that a tile's rows are whole lines of the frame.
    const int along = blockIdx.x * TILE_WIDTH + threadIdx.x % ACROSS * 16;
    const int x = along < image.pitch - image.border ? along : along - image.pitch;
    const int top = blockIdx.y * TILE_HEIGHT + threadIdx.x / ACROSS - image.border;
    if (along >= image.pitch || top >= image.height + image.border) return;
    const uchar* frame =
        reinterpret_cast<const uchar*>(source.data) + blockIdx.z * source.camera_stride;
    const int mirror = x < 0 ? -x - 16 : 2 * image.width - x - 32;  // the first of the two
    const bool inside = x >= 0 && x + 16 <= image.width;
    const bool mirrored = image.width % 16 == 0 && mirror >= 0 && mirror + 32 <= image.width;
    uint4 pixels[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        const uchar* row = frame + reflect(top + i * DOWN, image.height) * source.row_stride;
        const uint4* at = reinterpret_cast<const uint4*>(row + (inside ? x : mirror));
        if (inside) {
            pixels[i] = __ldg(at);
        } else if (mirrored) {
            const uint4 a = __ldg(at), b = __ldg(at + 1);
            // The last pixel is the pair's second on the left, and its sixteenth on the right.
            const unsigned words[] = {x < 0 ? a.x : a.w, x < 0 ? a.y : b.x, x < 0 ? a.z : b.y,
                                      x < 0 ? a.w : b.z, x < 0 ? b.x : b.w};
            const auto back = [&](int j) {
                return __byte_perm(words[j], words[j + 1], x < 0 ? 0x1234 : 0x3456);
            };
            pixels[i] = {back(3), back(2), back(1), back(0)};
        } else {
            unsigned words[4] = {};
#pragma unroll
            for (int j = 0; j < 16; ++j)
                words[j / 4] |= unsigned(__ldg(row + reflect(x + j, image.width))) << j % 4 * 8;
            pixels[i] = {words[0], words[1], words[2], words[3]};
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (top + i * DOWN < image.height + image.border)
            *reinterpret_cast<uint4*>(image.origin.mine() + (top + i * DOWN) * image.pitch + x) =
                pixels[i];
}

// Three bytes a pixel, in either order, in rows of whole words.
__device__ inline bool is_packed_colour(const Source& source) {
    const int64 step = source.channel_stride, first = int64(source.data) + (step - 1);
    return source.column_stride == 3 && (step == 1 || step == -1) &&
           (first | source.camera_stride | source.row_stride) % 4 == 0;
}

__device__ inline void copy_bytes(const Source& source, const Image& image) {
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - image.border;
    const int64 alignment = int64(source.data) | source.camera_stride | source.row_stride;
    if (source.column_stride == 1 && !source.channel_stride && alignment % 16 == 0) {
        copy_vectors(source, image);
    } else if (is_packed_colour(source) && x >= 0 && x + 4 <= image.width) {
        const int64 step = source.channel_stride;
        fill(source, image, [&](const char* row, int column) {
            const auto* at = reinterpret_cast<const unsigned*>(row + (step - 1) + 3 * column);
            const unsigned a = __ldg(at), b = __ldg(at + 1), c = __ldg(at + 2);
            const unsigned pixels[] = {a, __funnelshift_r(a, b, 24), __funnelshift_r(b, c, 16),
                                       c >> 8};
            const unsigned first = GREEN << 16 | (step > 0 ? BLUE : RED),
                           last = step > 0 ? RED : BLUE;
            unsigned word = 0;
#pragma unroll
            for (int i = 0; i < 4; ++i)
                word |=
                    unsigned(dot2<true>(last, pixels[i], dot2<false>(first, pixels[i], 1 << 14)) >>
                             15)
                    << 8 * i;
            return word;
        });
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
