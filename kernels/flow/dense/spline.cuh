// A level through a cubic B-spline. It blurs alike at every fraction of a pixel, where a bilinear
// or a sharp cubic warp would bias the flow on fine texture.
#pragma once
#include "flow/dense/plane.cuh"

// The weights of four pixels, from one before the place.
struct Cubic {
    float weights[4];

    __device__ explicit Cubic(float t) {
        const float u = 1 - t;
        weights[0] = u * u * u * (1.0f / 6), weights[3] = t * t * t * (1.0f / 6);
        weights[1] = fmaf(t * t, fmaf(0.5f, t, -1), 2.0f / 3);
        weights[2] = fmaf(u * u, fmaf(0.5f, u, -1), 2.0f / 3);
    }
    template <class Reader>
    __device__ float blend(Reader at) const {
        return fmaf(weights[3], at(3),
                    fmaf(weights[2], at(2), fmaf(weights[1], at(1), weights[0] * at(0))));
    }
};

// The sixteen pixels around a place in the second frame.
struct Surroundings {
    Split across, down;
    float pixels[4][4];

    __device__ Surroundings(const Plane<float>& level, float2 place)
        : across(fminf(fmaxf(place.x, -1), level.width)),
          down(fminf(fmaxf(place.y, -1), level.height)) {}

    __device__ bool is_clear_of_edges(const Plane<float>& level) const {
        return (unsigned(across.whole - 1) < level.width - 3) &
               (unsigned(down.whole - 1) < level.height - 3);
    }
    template <bool NEAR_EDGE>
    __device__ void load(const Plane<float>& level) {
        const int x = computed(across.whole) - 1, y = computed(down.whole) - 1;
        const float* frame = level.values.of(1 - blockIdx.z);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float* row =
                computed(frame + (NEAR_EDGE ? clamp(y + j, level.height) * level.width
                                            : (y + j) * level.width + x));
#pragma unroll
            for (int i = 0; i < 4; ++i)
                pixels[j][i] = __ldg(row + (NEAR_EDGE ? clamp(x + i, level.width) : i));
        }
    }
    __device__ float interpolated() const {
        const Cubic along(across.rest);
        return Cubic(down.rest).blend(
            [&](int j) { return along.blend([&](int i) { return pixels[j][i]; }); });
    }
};

// A pixel of the first frame, blurred as the warp blurs the second.
__device__ inline float softened(const Plane<float>& level, int x, int y) {
    const int left = max(x - 1, 0), right = min(x + 1, level.width - 1);
    const auto along = [&](int row) {
        return fmaf(4, level.at(x, row), level.at(left, row) + level.at(right, row));
    };
    return fmaf(4, along(y), along(max(y - 1, 0)) + along(min(y + 1, level.height - 1))) *
           (1.0f / 36);
}
