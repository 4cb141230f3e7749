// The models that map a point to a point: similarity, affine and homography.
#pragma once
#include "motion/fit.cuh"

constexpr float MIN_TRIANGLE_RATIO = 1e-4f;  // height over longest side

__device__ inline float twice_area(float2 a, float2 b, float2 c) {
    return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
}

__device__ inline float longest_squared(float2 a, float2 b, float2 c) {
    return fmaxf(squared_distance(a, b), fmaxf(squared_distance(b, c), squared_distance(c, a)));
}

// Targets that lie within the threshold of a point or a line would let the plane collapse onto it.
__device__ inline Quality check_sample(const float4 (&sample)[SAMPLE], float threshold) {
#if MODEL == SIMILARITY
    const float apart = squared_distance(target_of(sample[0]), target_of(sample[1]));
    if (apart == 0 || squared_distance(source_of(sample[0]), source_of(sample[1])) == 0)
        return DEGENERATE;
    return apart > square(threshold) ? GOOD : POOR;
#else
    constexpr int TRIANGLES = MODEL == AFFINE ? 1 : 4;
    bool flat = false, cramped = false;
    int mirrored = 0;
#pragma unroll
    for (int i = 0; i < TRIANGLES; ++i) {
        const float4 a = sample[i], b = sample[(i + 1) % SAMPLE], c = sample[(i + 2) % SAMPLE];
        const float before = twice_area(source_of(a), source_of(b), source_of(c));
        const float after = twice_area(target_of(a), target_of(b), target_of(c));
        const float side_before = longest_squared(source_of(a), source_of(b), source_of(c));
        const float side_after = longest_squared(target_of(a), target_of(b), target_of(c));
        flat |= fabsf(before) <= MIN_TRIANGLE_RATIO * side_before;
        flat |= fabsf(after) <= MIN_TRIANGLE_RATIO * side_after;
        cramped |= square(after) <= square(threshold) * side_after;
        mirrored += before < 0 != after < 0;
    }
    // No view of a plane mirrors only some of its triangles.
    return flat ? DEGENERATE : cramped || mirrored % TRIANGLES ? POOR : GOOD;
#endif
}

__device__ inline void solve_similarity(float4 a, float4 b, float (&m)[9]) {
    const float x = b.x - a.x, y = b.y - a.y, u = b.z - a.z, v = b.w - a.w;
    m[0] = m[4] = (x * u + y * v) / (x * x + y * y);
    m[3] = (x * v - y * u) / (x * x + y * y);
    m[1] = -m[3];
    m[2] = a.z - (m[0] * a.x + m[1] * a.y);
    m[5] = a.w - (m[3] * a.x + m[4] * a.y);
    m[6] = m[7] = 0, m[8] = 1;
}

// The matrix through a sample in local coordinates.
__device__ inline void solve(const float4 (&sample)[SAMPLE], Random&, float (&m)[9]) {
#if MODEL == SIMILARITY
    solve_similarity(sample[0], sample[1], m);
#else
#pragma unroll
    for (int i = 0; i < 9; ++i) m[i] = 0;
    // Each corner of the first triangle adds its target times the line through the other two.
    // A fourth pair sets how much each counts.
#pragma unroll
    for (int i = 0; i < 3; ++i) {
        const float4 a = sample[i], b = sample[(i + 1) % 3], c = sample[(i + 2) % 3];
        const float line[3] = {b.y - c.y, c.x - b.x, b.x * c.y - b.y * c.x};
        float share = 1;
#if MODEL == HOMOGRAPHY
        share = twice_area(target_of(sample[3]), target_of(b), target_of(c)) *
                reciprocal(twice_area(source_of(sample[3]), source_of(b), source_of(c)));
#endif
#pragma unroll
        for (int j = 0; j < 3; ++j) {
            m[j] += share * a.z * line[j];
            m[3 + j] += share * a.w * line[j];
            m[6 + j] += share * line[j];
        }
    }
    const float scale = reciprocal(m[8]);
#pragma unroll
    for (int i = 0; i < 8; ++i) m[i] = i < UNKNOWNS ? m[i] * scale : 0;
    m[8] = 1;
#endif
}

__device__ inline float inverse_depth(const Fit& fit, float4 pair) {
    return MODEL == HOMOGRAPHY ? reciprocal(fit.row(2, pair.x, pair.y)) : 1;
}

// From the target to the mapped source.
__device__ inline float2 miss_of(const Fit& fit, float4 pair) {
    const float scale = inverse_depth(fit, pair);
    return {fmaf(fit.row(0, pair.x, pair.y), scale, -pair.z),
            fmaf(fit.row(1, pair.x, pair.y), scale, -pair.w)};
}

__device__ inline float inlier_error(const Fit& fit, float4 pair) {
    const float2 miss = miss_of(fit, pair);
    return fmaf(miss.x, miss.x, miss.y * miss.y);
}

__device__ inline float fit_error(const Fit& fit, float4 pair) { return inlier_error(fit, pair); }

__device__ inline void linearise(const Fit& fit, float4 pair, float weight, Equations& equations) {
    constexpr int R = Equations::RESIDUAL;
    const float scale = inverse_depth(fit, pair), x = pair.x * scale, y = pair.y * scale;
    const float u = fit.row(0, pair.x, pair.y) * scale, v = fit.row(1, pair.x, pair.y) * scale;
#if MODEL == SIMILARITY
    equations.add(weight, {0, 1, 2, R}, {x, -y, 1.f, u - pair.z});
    equations.add(weight, {0, 1, 3, R}, {y, x, 1.f, v - pair.w});
#elif MODEL == AFFINE
    equations.add(weight, {0, 1, 2, R}, {x, y, 1.f, u - pair.z});
    equations.add(weight, {3, 4, 5, R}, {x, y, 1.f, v - pair.w});
#else
    equations.add(weight, {0, 1, 2, 6, 7, R}, {x, y, scale, -u * x, -u * y, u - pair.z});
    equations.add(weight, {3, 4, 5, 6, 7, R}, {x, y, scale, -v * x, -v * y, v - pair.w});
#endif
}

// The last element stays one, so the unknowns have no freedom to spare.
__device__ inline void constrain(const Fit&, Equations&) {}

__device__ inline void descend(const float (&step)[UNKNOWNS], float (&m)[9]) {
#if MODEL == SIMILARITY
    m[0] = m[4] -= step[0];
    m[3] -= step[1];
    m[1] = -m[3];
    m[2] -= step[2];
    m[5] -= step[3];
#else
#pragma unroll
    for (int i = 0; i < UNKNOWNS; ++i) m[i] -= step[i];
#endif
}

// In the caller's coordinates, with a last element of one unless that is zero.
__device__ inline void export_matrix(const Fit& fit, double (&m)[9], const Origins& origins = {}) {
    const CallersFrame frame(fit.frame, origins);
#pragma unroll
    for (int i = 0; i < 9; ++i) m[i] = fit.m[i];
    denormalise_sources(frame, m);
#pragma unroll
    for (int j = 0; j < 3; ++j) {
        m[j] -= frame.target_x * m[6 + j];
        m[3 + j] -= frame.target_y * m[6 + j];
        m[6 + j] *= frame.target_scale;
    }
    if (m[8] == 0) return;
    const double scale = 1 / m[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) m[i] *= scale;
    m[8] = 1;
}

// The share of a box that is within the threshold of a point.
__device__ inline float chance(float threshold, float width, float height) {
    return 3.14159265f * square(threshold) / (width * height);
}
