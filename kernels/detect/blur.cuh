// ORB's 7x7 blur, with the float roundings of OpenCV's separable filter in its AVX2 build. With any
// others, a pixel in 100,000 would differ by one, and descriptors with it.
#pragma once
#include "common/common.cuh"

constexpr int BLUR_REACH = 3;

// Adding 2^23 leaves a rounded integer in a float's low bits, sooner than a conversion would.
constexpr float INTEGER_BIAS = 0x1p23f;

__device__ inline float byte_as_float(unsigned word, int index) {
    return __uint_as_float(__byte_perm(word, __float_as_uint(INTEGER_BIAS), 0x7440 + index)) -
           INTEGER_BIAS;
}

// The weights of a Gaussian with sigma 2, by distance from the centre.
__device__ inline float gaussian(int distance) {
    constexpr float WEIGHTS[] = {0x1.ba95cp-3f, 0x1.869472p-3f, 0x1.0c70fcp-3f, 0x1.1f5f62p-4f};
    return WEIGHTS[distance < 0 ? -distance : distance];
}

// The first pass, for the four pixels of the middle word.
__device__ inline void blur_across(const unsigned (&words)[3], float (&sums)[4]) {
    float pixels[4 + 2 * BLUR_REACH];
#pragma unroll
    for (int i = 0; i < 4 + 2 * BLUR_REACH; ++i)
        pixels[i] = byte_as_float(words[(i + 1) / 4], (i + 1) % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        sums[i] = pixels[i] * gaussian(BLUR_REACH);
#pragma unroll
        for (int j = 1; j <= 2 * BLUR_REACH; ++j)
            sums[i] = fmaf(pixels[i + j], gaussian(j - BLUR_REACH), sums[i]);
    }
}

// The second pass, over across(dy). The pixel is the low byte, and the other bytes never change.
template <class Column>
__device__ inline unsigned blur_down(Column across) {
    float sum = across(0) * gaussian(0);
#pragma unroll
    for (int j = 1; j <= BLUR_REACH; ++j) sum = fmaf(across(j) + across(-j), gaussian(j), sum);
    return __float_as_uint(sum + INTEGER_BIAS);
}
