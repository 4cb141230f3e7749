// The corner response of every pixel, from the structure tensor of Sobel gradients in a square of
// side BLOCK, which the launcher defines: its smaller eigenvalue (Shi and Tomasi 1994), or the
// measure of Harris and Stephens (1988).
//
// The roundings are those of OpenCV's AVX2 build, because they decide which of two equal corners
// wins, and so the order of a regular pattern's corners. For that reason too, every pixel's sum is
// taken in one order. No border is read, so the image may be the caller's own.
#pragma once
#include "detect/corners.cuh"

constexpr float SOBEL_SCALE = 1.0 / (4.0 * BLOCK * 255.0);  // so a block's sums are at most 1
constexpr int OPENCV_VECTOR = 32;  // pixels; OpenCV ends each row without fused multiply-adds

constexpr float SUM_BIAS = 1.5f;  // pins a sum's exponent, and so the grid of its coarse part

// A sum of small floats with almost no rounding error, as OpenCV gets from doubles. Consumer
// GPUs are 64 times slower at those. `coarse` stays a multiple of 2^-23, so it adds exactly.
struct FineSum {
    float coarse, fine;

    __device__ void operator+=(FineSum other) { coarse += other.coarse, fine += other.fine; }
    __device__ FineSum operator+(FineSum other) const {
        return {coarse + other.coarse, fine + other.fine};
    }
    __device__ float rounded() const { return coarse + fine; }
};

// Sobel's first, horizontal pass at one pixel.
struct Across {
    float difference, smoothed;

    Across() = default;
    __device__ Across(float left, float middle, float right, bool fused) {
        difference = right - left;
        smoothed = fused
                       ? fmaf(right, SOBEL_SCALE, fmaf(middle, 2 * SOBEL_SCALE, left * SOBEL_SCALE))
                       : left * SOBEL_SCALE + middle * (2 * SOBEL_SCALE) + right * SOBEL_SCALE;
    }
};

// As sqrtf for zero and for normal numbers up to a few, without its branch for the others.
__device__ inline float small_sqrt(float value) {
#ifdef __CUDA_ARCH__
    const float scaled = value * 0x1p60f, inverse = rsqrtf(fmaxf(scaled, 0x1p-80f));
    const float root = scaled * inverse;
    return fmaf(fmaf(-root, root, scaled), 0.5f * inverse, root) * 0x1p-30f;
#else
    return sqrtf(value);
#endif
}

__device__ inline float smaller_eigenvalue(float xx, float xy, float yy) {
    const float a = 0.5f * xx, c = 0.5f * yy;
    return (a + c) - small_sqrt((a - c) * (a - c) + xy * xy);
}

__device__ inline float harris_measure(float xx, float xy, float yy, float k) {
    return (xx * yy - xy * xy) - k * ((xx + yy) * (xx + yy));
}
