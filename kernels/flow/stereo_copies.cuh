// Copies: other places on a stereo match's epipolar line that look as much like its track, as on a
// repeated pattern. A block takes one match, and a thread one step along the line.
#pragma once
#include "image/grey_at.cuh"

constexpr int THREADS = 128;
constexpr int RADIUS = 5, WINDOW = 2 * RADIUS + 1;
constexpr int REACH = 58;  // steps of a pixel, each way
static_assert(2 * (REACH + RADIUS) < THREADS && WINDOW * WINDOW <= THREADS && WINDOW <= 12);
constexpr int AGREEMENT = 2;              // pixels; two shifts this near are one
constexpr float COPY_MARGIN = 0.1f;       // of correlation, below the match's own
constexpr float COPY_CORRELATION = 0.7f;  // any texture has lower peaks, by chance
constexpr float COPY_DIP = 0.2f;          // on the way to it; with less, both lie on one edge

__device__ inline float2 stepped(float2 from, float2 along, int steps, int across = 0) {
    return make_float2(from.x + steps * along.x - across * along.y,
                       from.y + steps * along.y + across * along.x);
}

// A window's column is the bytes of three words.
__device__ inline unsigned add_products(uint4 a, uint4 b, unsigned sum) {
    return dot4(a.x, b.x, dot4(a.y, b.y, dot4(a.z, b.z, sum)));
}

__device__ inline float correlation(const uint4* first, const uint4* second) {
    const uint4 ones = {0x01010101, 0x01010101, 0x01010101, 0};
    int a = 0, b = 0, aa = 0, bb = 0, ab = 0;
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) {
        const uint4 one = first[i], other = second[i];
        a = add_products(one, ones, a), aa = add_products(one, one, aa);
        b = add_products(other, ones, b), bb = add_products(other, other, bb);
        ab = add_products(one, other, ab);
    }
    constexpr int AREA = WINDOW * WINDOW;
    return (AREA * ab - a * b) * rsqrtf(float(AREA * aa - a * a) * (AREA * bb - b * b) + 1);
}

// The correlations of a track's window with the right view, along its line.
struct LineScan {  // shared
    uint4 window[WINDOW], strip[THREADS];
    float correlations[THREADS];

    __device__ static int step() { return int(threadIdx.x) - REACH; }
    __device__ float own() const { return correlations[REACH]; }

    // Whether this thread's step is a copy. Every thread of the block must call.
    __device__ bool find_copy(const Image& left, const Image& right, float4 match, float2 along) {
        const float2 start = make_float2(match.x, match.y), end = make_float2(match.z, match.w);
        const int index = threadIdx.x, column = index / WINDOW, row = index % WINDOW;
        if (index < WINDOW) window[index] = {0, 0, 0, 0};
        const uchar pixel = byte_at(left, stepped(start, along, column - RADIUS, row - RADIUS));
        unsigned words[3] = {};
#pragma unroll
        for (int i = 0; i < WINDOW; ++i)
            words[i / 4] |= byte_at(right, stepped(end, along, step() - RADIUS, i - RADIUS))
                            << i % 4 * 8;
        strip[index] = {words[0], words[1], words[2], 0};
        __syncthreads();
        if (column < WINDOW) reinterpret_cast<uchar*>(window + column)[row] = pixel;
        __syncthreads();
        if (step() <= REACH) correlations[index] = correlation(window, strip + index);
        __syncthreads();
        return abs(step()) > AGREEMENT && abs(step()) <= REACH - AGREEMENT && is_peak() &&
               is_inside(stepped(end, along, step()), right);
    }

  private:
    __device__ bool is_peak() const {
        const int index = threadIdx.x;
        const float peak = correlations[index];
        if (peak <= fmaxf(own() - COPY_MARGIN, COPY_CORRELATION)) return false;
        if (peak < fmaxf(correlations[index - 1], correlations[index + 1])) return false;
        for (int i = min(index, REACH); i <= max(index, REACH); ++i)
            if (correlations[i] <= peak - COPY_DIP) return true;
        return false;
    }
};
