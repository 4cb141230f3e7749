// The fundamental matrix F, which maps a point to a line: target' F source = 0. The seven-point
// solver and the Sampson distance are as in Hartley and Zisserman (2004).
#pragma once
#include "motion/fit.cuh"

constexpr float DEPENDENT = 1e-9f;  // share of a constraint's squared length that is only rounding
constexpr int BISECTIONS = 24;      // one for each bit of a float

__device__ inline float fused(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double fused(double a, double b, double c) { return fma(a, b, c); }

template <class T>
__device__ inline T dot(const T (&a)[9], const T (&b)[9]) {
    T sum = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i) sum = fused(a[i], b[i], sum);
    return sum;
}

template <class T>
__device__ inline void add_multiple(T factor, const T (&of)[9], T (&to)[9]) {
#pragma unroll
    for (int i = 0; i < 9; ++i) to[i] = fused(factor, of[i], to[i]);
}

template <class T>
__device__ inline void multiply(T factor, T (&m)[9]) {
#pragma unroll
    for (int i = 0; i < 9; ++i) m[i] *= factor;
}

// The determinant's gradient. Its dot product with `m` is three times the determinant.
template <class T>
__device__ inline void cofactors(const T (&m)[9], T (&of_m)[9]) {
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int below = (i / 3 + 1) % 3 * 3, above = (i / 3 + 2) % 3 * 3;
        const int right = (i + 1) % 3, left = (i + 2) % 3;
        of_m[i] = m[below + right] * m[above + left] - m[below + left] * m[above + right];
    }
}

// Newton's method on the determinant, from a matrix that is nearly of rank 2.
template <class T>
__device__ inline void make_singular(T (&m)[9]) {
#pragma unroll 1
    for (int round = 0; round < 3; ++round) {
        T slope[9];
        cofactors(m, slope);
        add_multiple(-dot(m, slope) / (3 * dot(slope, slope)), slope, m);
    }
}

// Two matches to one point would put an epipole there, and then every match to it would agree.
__device__ inline Quality check_sample(const float4 (&sample)[SAMPLE], float threshold) {
    float nearest = infinity();
#pragma unroll
    for (int i = 1; i < SAMPLE; ++i)
#pragma unroll
        for (int j = 0; j < i; ++j) {
            nearest = fminf(nearest, squared_distance(source_of(sample[i]), source_of(sample[j])));
            nearest = fminf(nearest, squared_distance(target_of(sample[i]), target_of(sample[j])));
        }
    return nearest == 0 ? DEGENERATE : nearest > square(threshold) ? GOOD : POOR;
}

// One of the up to three matrices through a sample in local coordinates, chosen at random.
__device__ inline void solve(const float4 (&sample)[SAMPLE], Random& random, float (&m)[9]) {
    // Gram-Schmidt on the constraints and two random vectors leaves those two in the null space.
    // It needs no pivots, so it stays in registers, and it also serves a planar or still scene.
    float basis[9][9];
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const float4 pair = sample[i % SAMPLE];
        const float from[3] = {pair.x, pair.y, 1}, to[3] = {pair.z, pair.w, 1};
#pragma unroll
        for (int j = 0; j < 9; ++j)
            basis[i][j] = i < SAMPLE ? to[j / 3] * from[j % 3] : random.signed_fraction();
        const float whole = dot(basis[i], basis[i]);
#pragma unroll
        for (int j = 0; j < i; ++j) add_multiple(-dot(basis[i], basis[j]), basis[j], basis[i]);
        const float left = dot(basis[i], basis[i]);
        multiply(left > DEPENDENT * whole ? reciprocal(sqrtf(left)) : 0, basis[i]);
    }
    // (1 - |t|) a + t b runs from -b to b, so its determinant changes sign on the way.
    const float (&a)[9] = basis[7], (&b)[9] = basis[8];
    float of_a[9], of_b[9];
    cofactors(a, of_a);
    cofactors(b, of_b);
    const float aaa = dot(of_a, a) / 3, aab = dot(of_a, b), abb = dot(of_b, a);
    const float bbb = dot(of_b, b) / 3;
    float t = 0, step = 0.5f;
#pragma unroll 1
    for (int i = 0; i < BISECTIONS; ++i, step /= 2) {
        const float s = 1 - fabsf(t);
        const float determinant = s * s * (aaa * s + aab * t) + t * t * (abb * s + bbb * t);
        t += determinant < 0 == bbb < 0 ? -step : step;
    }
#pragma unroll
    for (int i = 0; i < 9; ++i) m[i] = (1 - fabsf(t)) * a[i] + t * b[i];
}

// A pair's residual, and the normals of its two lines, both for the target's local unit.
struct Epipolar {
    float residual, ratio;
    float2 in_source, in_target;

    __device__ Epipolar(const Fit& fit, float4 pair) {
        ratio = fit.frame.source_scale * reciprocal(fit.frame.target_scale);
        in_source = {ratio * fit.column(0, pair.z, pair.w), ratio * fit.column(1, pair.z, pair.w)};
        in_target = {fit.row(0, pair.x, pair.y), fit.row(1, pair.x, pair.y)};
        residual = fmaf(in_target.x, pair.z, fmaf(in_target.y, pair.w, fit.row(2, pair.x, pair.y)));
    }
    __device__ float source_slope() const { return square(in_source.x) + square(in_source.y); }
    __device__ float target_slope() const { return square(in_target.x) + square(in_target.y); }
    __device__ float inverse_slope() const { return reciprocal(source_slope() + target_slope()); }
};

// What a refit minimises: twice the squared Sampson distance, which is about `inlier_error`.
__device__ inline float fit_error(const Fit& fit, float4 pair) {
    const Epipolar lines(fit, pair);
    return 2 * square(lines.residual) * lines.inverse_slope();
}

// cv2's measure: the larger squared distance of the two points from their lines.
__device__ inline float inlier_error(const Fit& fit, float4 pair) {
    const Epipolar lines(fit, pair);
    return square(lines.residual) * reciprocal(fminf(lines.source_slope(), lines.target_slope()));
}

// Points from the target's line to the target.
__device__ inline float2 miss_of(const Fit& fit, float4 pair) {
    const Epipolar lines(fit, pair);
    return {lines.residual * lines.in_target.x, lines.residual * lines.in_target.y};
}

__device__ inline void add_row(const float (&v)[9], float residual, float weight,
                               Equations& equations) {
    equations.add(weight, {0, 1, 2, 3, 4, 5, 6, 7, 8, Equations::RESIDUAL},
                  {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], residual});
}

// The Sampson distance's gradient, without the part that would change the determinant.
__device__ inline void linearise(const Fit& fit, float4 pair, float weight, Equations& equations) {
    const Epipolar lines(fit, pair);
    const float pull = lines.residual * lines.inverse_slope();
    const float from[3] = {pair.x, pair.y, 1}, to[3] = {pair.z, pair.w, 1};
    const float in_source[3] = {lines.ratio * lines.in_source.x, lines.ratio * lines.in_source.y};
    const float in_target[3] = {lines.in_target.x, lines.in_target.y};
    float gradient[9], normal[9];
#pragma unroll
    for (int i = 0; i < 9; ++i)
        gradient[i] = (to[i / 3] - pull * in_target[i / 3]) * from[i % 3] -
                      to[i / 3] * (pull * in_source[i % 3]);
    cofactors(fit.m, normal);
    add_multiple(-dot(gradient, normal) * reciprocal(dot(normal, normal)), normal, gradient);
    add_row(gradient, lines.residual, 2 * weight * lines.inverse_slope(), equations);
}

// Holds the two directions that the pairs say nothing about: the scale and the determinant.
__device__ inline void constrain(const Fit& fit, Equations& equations) {
    float normal[9], stiffness = 0;
    cofactors(fit.m, normal);
#pragma unroll
    for (int i = 0; i < 9; ++i) stiffness += equations.at(i, i) * (1.f / 64);
    add_row(fit.m, 0, stiffness * reciprocal(dot(fit.m, fit.m)), equations);
    add_row(normal, 0, stiffness * reciprocal(dot(normal, normal)), equations);
}

__device__ inline void descend(const float (&step)[UNKNOWNS], float (&m)[9]) {
    add_multiple(-1.f, step, m);
    make_singular(m);
}

// In the caller's coordinates, of unit norm, and with its largest element positive.
__device__ inline void export_matrix(const Fit& fit, double (&m)[9], const Origins& origins = {}) {
    const CallersFrame frame(fit.frame, origins);
#pragma unroll
    for (int i = 0; i < 9; ++i) m[i] = fit.m[i];
    make_singular(m);
    denormalise_sources(frame, m);
#pragma unroll
    for (int j = 0; j < 3; ++j) {
        m[6 + j] += frame.target_x * m[j] + frame.target_y * m[3 + j];
        m[j] *= frame.target_scale;
        m[3 + j] *= frame.target_scale;
    }
    double largest = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i)
        if (fabs(m[i]) > fabs(largest)) largest = m[i];
    multiply((largest < 0 ? -1 : 1) / sqrt(dot(m, m)), m);
}

// The share of a box that is within the threshold of its diagonal.
__device__ inline float chance(float threshold, float width, float height) {
    return 2 * threshold * sqrtf(square(width) + square(height)) / (width * height);
}
