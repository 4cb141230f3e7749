// Planes of floats or of flow vectors, and the field that a plan ends with.
//
// In this stage blockIdx.z is a frame, or the direction that starts from that frame.
#pragma once
#include "common/output.cuh"
#include "common/planar.cuh"

__device__ inline int clamp(int i, int count) { return min(max(i, 0), count - 1); }

// As `reflect`, for a blur that is narrower than the frame.
__device__ inline int mirrored(int i, int count) { return min(abs(i), 2 * (count - 1) - i); }

__device__ inline float between(float a, float b, float share) { return fmaf(b - a, share, a); }
__device__ inline float2 between(float2 a, float2 b, float share) {
    return {between(a.x, b.x, share), between(a.y, b.y, share)};
}

// Sooner than a conversion: the byte goes into the low bits of 2^23.
__device__ inline float byte_as_float(unsigned word, int index) {
    return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + index)) - 0x1p23f;
}

__device__ inline void unpack(float4 four, float* to) {
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

// `margin` is in pixels, beyond the centres of the outermost ones.
__device__ inline bool is_within(float2 p, int width, int height, float margin) {
    return (p.x >= -margin) & (p.y >= -margin) & (p.x <= width - 1 + margin) &
           (p.y <= height - 1 + margin);
}

// The two pixels around a coordinate. Past either end, which NaN is too, only that end counts.
struct Straddle {
    int first, second;
    float share;

    __device__ Straddle(float at, int count) {
        const Split split(fminf(fmaxf(at, 0), count - 1));
        first = split.whole, second = min(first + 1, count - 1), share = split.rest;
    }
};

// `pitch` counts values. Bytes give a float.
template <class T>
__device__ inline auto bilinear(const T* values, int pitch, int width, int height, float2 p) {
    const Straddle x(p.x, width), y(p.y, height);
    const int top = y.first * pitch, bottom = y.second * pitch;
    return between(between(values[top + x.first], values[top + x.second], x.share),
                   between(values[bottom + x.first], values[bottom + x.second], x.share), y.share);
}

template <class T>
struct Plane {
    Batched<T> values;  // (height, width)
    int width;
    int height;

    __device__ bool holds(int x, int y) const {
        return (unsigned(x) < unsigned(width)) & (unsigned(y) < unsigned(height));
    }
    __device__ T& at(int x, int y) const { return values.mine()[y * width + x]; }
    __device__ T interpolated(float2 p, int layer) const {
        return bilinear(values.of(layer), width, width, height, p);
    }
};

// Where a pixel's centre lies in a plane with `ratio` times as many pixels to a side.
__device__ inline float rescaled(float at, float ratio) { return fmaf(at + 0.5f, ratio, -0.5f); }

// Another level's flow, as seen from this one. It is zero if the plane is not given.
struct Resized {
    Plane<float2> plane;
    float ratio_x;  // of its width to this level's
    float ratio_y;
    float gain;

    __device__ float2 at(float x, float y, int layer = blockIdx.z) const {
        if (!plane.values.given()) return {0, 0};
        return gain * plane.interpolated({rescaled(x, ratio_x), rescaled(y, ratio_y)}, layer);
    }
};

// A field is too large to be copied for nothing, so a plan's last kernel writes into the result.
__device__ inline float2* target_of(const Plane<float2>& plane, Output output) {
    return output.device ? reinterpret_cast<float2*>(output.device) : plane.values.mine();
}
