// A level of cv2's Farnebäck pyramid: the whole frame, blurred and then resized bilinearly.
//
// Only the blurred pixels that the resize reads are made. A block makes a run of one row: it sums
// down the frame's columns under the run, four to a thread, and then across them.
// So the frames' pitch is a multiple of four.
#include "flow/dense/frames.cuh"

constexpr int THREADS = 256;
constexpr int SPAN = 4096;  // of the frame's columns under a run, at most

__device__ inline float4 four(const float* at) { return *reinterpret_cast<const float4*>(at); }

__device__ inline float4 four(const uchar* at) {
    const unsigned word = *reinterpret_cast<const unsigned*>(at);
    return {byte_as_float(word, 0), byte_as_float(word, 1), byte_as_float(word, 2),
            byte_as_float(word, 3)};
}

KERNEL(THREADS)
void blur_and_resize(Frames frames,
                     Batched<float> weights,  // (2 * radius + 3,): a zero at each end
                     int radius, int run, float ratio_x, float ratio_y, Plane<float> level) {
    __shared__ float4 sums[SPAN / 4];
    const float* taps = weights.of(0) + 1;
    const auto column_of = [&](int x) { return Straddle(rescaled(x, ratio_x), frames.width); };
    const int first = blockIdx.x * run, end = min(first + run, level.width);
    const int left = max(column_of(first).first - radius - 1, 0) & ~3;
    const int right = min(column_of(end - 1).first + radius + 1, frames.width - 1);
    const Straddle row(rescaled(blockIdx.y, ratio_y), frames.height);
    const int rows = 2 * radius + 1 + (row.share > 0);

    for (int x = left + 4 * threadIdx.x; x <= right; x += 4 * THREADS) {
        float4 sum = {0, 0, 0, 0};
#pragma unroll 4
        for (int tap = 0; tap < rows; ++tap) {
            const int y = mirrored(row.first - radius + tap, frames.height);
            const float4 pixels = four(frames.pixels.mine() + (y * frames.pitch + x));
            const float weight = between(taps[tap], taps[tap - 1], row.share);
            sum = {fmaf(weight, pixels.x, sum.x), fmaf(weight, pixels.y, sum.y),
                   fmaf(weight, pixels.z, sum.z), fmaf(weight, pixels.w, sum.w)};
        }
        sums[(x - left) / 4] = sum;
    }
    __syncthreads();
    for (int x = first + threadIdx.x; x < end; x += THREADS) {
        const Straddle column = column_of(x);
        const int columns = 2 * radius + 1 + (column.share > 0);
        float sum = 0;
#pragma unroll 4
        for (int tap = 0; tap < columns; ++tap) {
            const int at = mirrored(column.first - radius + tap, frames.width) - left;
            sum = fmaf(between(taps[tap], taps[tap - 1], column.share),
                       reinterpret_cast<const float*>(sums)[at], sum);
        }
        level.at(x, blockIdx.y) = sum;
    }
}
