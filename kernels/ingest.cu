// Ingest of uint8 frames, grey or colour. ingest.cuh says how work maps to threads.
#include "ingest.cuh"
#include "output.cuh"

KERNEL(THREADS)
void ingest_bytes(Source source, Batched<Source> dealt, Image image, Output output,
                  Batched<Output> forwarded) {  // (1,), if given: for publish.cu
    if (forwarded.given() && (blockIdx.x | blockIdx.y | threadIdx.x) == 0)
        *forwarded.mine() = output;
    source = source_of(source, dealt);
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
