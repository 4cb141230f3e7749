// Ingest of uint8 frames, grey or colour. ingest.cuh says how work maps to threads.
#include "common/input_flags.cuh"
#include "common/output.cuh"
#include "image/ingest.cuh"

__device__ inline void copy_bytes(const Source& source, const Image& image) {
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - image.border;
    const int64 alignment = int64(source.data) | source.camera_stride | source.row_stride;
    if (source.channel_stride) {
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
