// Read the caller's initial flow, and frames whose values are not to be scaled.
constexpr int THREADS = 256;
#include "common/input_flags.cuh"
#include "common/numbers.cuh"
#include "flow/dense/plane.cuh"
#include "image/ingest.cuh"

constexpr float MAX_FLOW = 1e6f;  // pixels; a guess that is longer, or NaN, counts as no motion

// The pixels of the frame, along one axis, that a pixel of a level covers.
struct Cover {
    float low, high;

    __device__ Cover(int i, float ratio, int count)
        : low(i * ratio), high(fminf((i + 1) * ratio, count)) {}
    __device__ float share_of(int pixel) const {
        return (fminf(pixel + 1, high) - fmaxf(pixel, low)) * reciprocal(high - low);
    }
};

// The mean flow under each pixel of a level, as cv2.INTER_AREA takes it, times `gain`. The backward
// direction starts from the opposite. A pixel's columns are shared among `lanes`, a power of two.
KERNEL(THREADS)
void shrink_initial(Source source,  // (height, width, 2)
                    int type, int width, int height, float ratio_x, float ratio_y, float gain,
                    int lanes, Plane<float2> level,
                    const int* earlier_flags,    // if given: those of the result that it is
                    Batched<int> input_flags) {  // (1,), if given
    const int thread = blockIdx.x * THREADS + threadIdx.x, x = thread / lanes, y = blockIdx.y;
    if (input_flags.given() && (thread | y | blockIdx.z) == 0)
        *input_flags.mine() = has_failed(earlier_flags) ? FAULT : 0;
    const Cover across(x, ratio_x, width), down(y, ratio_y, height);
    float2 sum = {0, 0};
    for (int column = int(across.low) + thread % lanes; column < across.high; column += lanes)
#pragma unroll 4
        for (int row = down.low; row < down.high; ++row) {
            const char* at = source.data + row * source.row_stride + column * source.column_stride;
            const float2 flow = {load_number(at, type),
                                 load_number(at + source.channel_stride, type)};
            if (fabsf(flow.x) < MAX_FLOW && fabsf(flow.y) < MAX_FLOW)
                sum = sum + across.share_of(column) * down.share_of(row) * flow;
        }
    for (int step = lanes / 2; step; step /= 2) {
        sum.x += __shfl_xor_sync(ALL_LANES, sum.x, step);
        sum.y += __shfl_xor_sync(ALL_LANES, sum.y, step);
    }
    if (x < level.width && thread % lanes == 0) level.at(x, y) = (blockIdx.z ? -gain : gain) * sum;
}

// Farnebäck's determinant grows as the fourth power of the values, and cv2 holds it in a double.
// Dividing them by this power of two rounds nothing, and makes room for it in a float.
constexpr int HEADROOM = 65536;

// cv2's Farnebäck takes the values of a grey frame of any type as they are. A thread has one.
KERNEL(THREADS)
void read_floats(Source source, int type, int width,
                 Plane<float> frame) {  // its rows are padded with their last pixel
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= frame.width) return;
    const int64 column = min(x, width - 1);
    frame.at(x, y) =
        1.0f / HEADROOM *
        load_number(source.data + y * source.row_stride + column * source.column_stride, type);
}
