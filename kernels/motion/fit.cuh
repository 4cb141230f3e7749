// What all motion models share: a matrix in local coordinates, and its normal equations.
#pragma once
#include "motion/pairs.cuh"

// The launcher defines MODEL as one of these names.
#define SIMILARITY 0
#define AFFINE 1
#define HOMOGRAPHY 2
#define FUNDAMENTAL 3
#ifndef MODEL
#define MODEL HOMOGRAPHY
#endif

constexpr int SAMPLE = MODEL == FUNDAMENTAL ? 7 : MODEL + 2;  // pairs that fix a model
constexpr int UNKNOWNS = MODEL == FUNDAMENTAL ? 9 : 2 * SAMPLE;

// Normalisation (Hartley 1997): centres each side on a sample, so no outlier has a say, and scales
// it to about one. Floats then suffice at any offset or unit. Errors are in local target units.
struct LocalFrame {
    float source_scale, source_x, source_y;
    float target_scale, target_x, target_y;

    __device__ float4 local(float4 pair) const {
        return {fmaf(pair.x, source_scale, source_x), fmaf(pair.y, source_scale, source_y),
                fmaf(pair.z, target_scale, target_x), fmaf(pair.w, target_scale, target_y)};
    }
};

struct Fit {
    LocalFrame frame;
    float m[9];  // row by row, in local coordinates

    __device__ float row(int i, float x, float y) const {
        return fmaf(m[3 * i], x, fmaf(m[3 * i + 1], y, m[3 * i + 2]));
    }
    __device__ float column(int j, float x, float y) const {
        return fmaf(m[j], x, fmaf(m[3 + j], y, m[6 + j]));
    }
};

// A LocalFrame for the caller's own coordinates.
struct CallersFrame {
    double source_scale, source_x, source_y;
    double target_scale, target_x, target_y;

    __device__ CallersFrame(const LocalFrame& frame, const Origins& origins)
        : source_scale(frame.source_scale),
          source_x(frame.source_x - source_scale * origins.source_x),
          source_y(frame.source_y - source_scale * origins.source_y),
          target_scale(frame.target_scale),
          target_x(frame.target_x - target_scale * origins.target_x),
          target_y(frame.target_y - target_scale * origins.target_y) {}
};

// Makes a matrix that acts on local sources act on the caller's.
__device__ inline void denormalise_sources(const CallersFrame& frame, double (&m)[9]) {
#pragma unroll
    for (int i = 0; i < 9; i += 3) {
        m[i + 2] += m[i] * frame.source_x + m[i + 1] * frame.source_y;
        m[i] *= frame.source_scale;
        m[i + 1] *= frame.source_scale;
    }
}

// The lower triangle of [J r]' W [J r], for the Jacobian J and residuals r; then the fit's score.
struct Equations {
    static constexpr int RESIDUAL = UNKNOWNS;  // r's column
    static constexpr int SUMS = (UNKNOWNS + 1) * (UNKNOWNS + 2) / 2 + 1;
    float sums[SUMS];

    __device__ float& at(int i, int j) { return sums[i * (i + 1) / 2 + j]; }
    __device__ float& score() { return sums[SUMS - 1]; }

    // One row of [J r], which is zero outside `columns`. Those are constants, in rising order.
    template <int N>
    __device__ void add(float weight, const int (&columns)[N], const float (&values)[N]) {
#pragma unroll
        for (int i = 0; i < N; ++i)
#pragma unroll
            for (int j = 0; j <= i; ++j) {
                float& sum = at(columns[i], columns[j]);
                sum = fmaf(weight * values[i], values[j], sum);
            }
    }
};

// A stream of hashed counters, so that each thread draws the same numbers in every launch.
struct Random {
    unsigned state;

    __device__ static unsigned mix(unsigned bits) {
        bits = (bits ^ bits >> 16) * 0x85ebca6bu;
        bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
        return bits ^ bits >> 16;
    }
    __device__ Random(uint64 seed, unsigned stream)
        : state(mix(mix(mix(seed >> 32) + unsigned(seed)) + stream)) {}
    __device__ unsigned next() { return mix(state += 0x9e3779b9u); }
    __device__ int below(int limit) { return __umulhi(next(), limit); }
    __device__ float signed_fraction() { return int(next()) * 0x1p-31f; }
};

// How well a sample fixes a model. A POOR one does, but seldom the right one.
enum Quality { DEGENERATE, POOR, GOOD };
