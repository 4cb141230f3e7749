// The epipolar geometry of two views whose poses and lenses are unknown.
//
// A match has a midpoint (x, y), and a shift that is (u, v) along and across an assumed baseline.
// It lies on its line if a(x, y) + u b(x, y) + v c(x, y) = 0. With a quadratic and the others
// linear, that is any fundamental matrix. One more degree in a and b bends the lines as lenses do.
#pragma once
#include "common/collective.cuh"

constexpr int VOTES = 256;    // matches that stand for the rest
constexpr int MIN_VOTES = 8;  // fewer say nothing of one another
constexpr int BASELINES = 5;  // along rows, columns, each diagonal, and the optical axis
constexpr int COLUMNS = 1, FORWARD = 4;
constexpr int TERMS = 19, U_TERMS = 10, V_TERMS = 16;  // where those of b and of c start
constexpr int TERM_PAIRS = 361;
static_assert(TERM_PAIRS == TERMS * TERMS);
constexpr float TOLERANCE = 1;       // pixels from a line
constexpr float NOISE = 0.5f;        // of a match, in pixels
constexpr float TIED_SHARE = 0.03f;  // of the votes; a fit this near the best one may be right too
constexpr float DEVIATIONS = 2;      // of a line's own uncertainty, that a match may be off it
constexpr float ROW_ERROR = 2;  // pixels; in rectified views, a line this near a row is the row

// The fit that started from one of the baselines.
struct Rig {
    float coefficients[TERMS];
    float covariance[TERM_PAIRS];  // in units of the noise's variance
    float score;                   // in votes, less what it strays from the prior
    int votes;
    int matches;
    int rectified;
    int side;  // if rectified, the sign that nearly every disparity has; or else zero
};

__device__ inline float dot(float2 a, float2 b) { return a.x * b.x + a.y * b.y; }

// To a sum in shared memory. Every lane of the warp must call.
__device__ inline void add_up(int& sum, int part) {
    part = warp_sum(part);
    if (lane() == 0) atomicAdd(&sum, part);
}

// Pixels' axes to a baseline's, or back.
__device__ inline float2 turned(float2 p, int baseline) {
    constexpr float HALF = 0.70710678f;
    const bool is_plain = baseline % FORWARD == 0, is_swap = baseline == COLUMNS;
    const float same = is_plain ? 1 : is_swap ? 0 : baseline == 2 ? HALF : -HALF;
    const float other = is_plain ? 0 : is_swap ? 1 : HALF;
    return make_float2(same * p.x + other * p.y, other * p.x + (is_plain ? 1 : -same) * p.y);
}

// A match is the left point and then the right one.
__device__ inline float2 shift_of(float4 match) {
    return make_float2(match.z - match.x, match.w - match.y);
}

struct EpipolarLine {
    float distance;         // of the match, in pixels, with a sign
    float2 normal;          // in the baseline's axes
    float gradient[TERMS];  // of that distance

    __device__ EpipolarLine(const float (&coefficients)[TERMS], float4 match, int baseline,
                            const Image& image) {
        const float unit = reciprocal(max(image.width, image.height));
        const float x = (match.x + match.z - image.width) * unit;
        const float y = (match.y + match.w - image.height) * unit;
        const float powers[U_TERMS] = {1,     x,         y,         x * x,     x * y,
                                       y * y, x * x * x, x * x * y, x * y * y, y * y * y};
        float a = 0, b = 0, c = 0;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            if (i < U_TERMS) a = fmaf(coefficients[i], powers[i], a);
            else if (i < V_TERMS) b = fmaf(coefficients[i], powers[i - U_TERMS], b);
            else c = fmaf(coefficients[i], powers[i - V_TERMS], c);
        }
        const float scale = rsqrtf(b * b + c * c + 1e-12f);
        const float2 shift = turned(shift_of(match), baseline);
        normal = make_float2(b * scale, c * scale);
        distance = a * scale + dot(shift, normal);
        const float u = shift.x - distance * normal.x, v = shift.y - distance * normal.y;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            if (i < U_TERMS) gradient[i] = scale * powers[i];
            else if (i < V_TERMS) gradient[i] = scale * u * powers[i - U_TERMS];
            else gradient[i] = scale * v * powers[i - V_TERMS];
        }
    }
};

struct Verdict {
    bool on_line;
    bool wrong_side;  // of infinity, unless the views converge
    float2 along;     // the line's direction
};

__device__ inline Verdict judge(const Rig* rigs, int baseline, float4 match, const Image& image) {
    const Rig& rig = rigs[baseline];
    float best = rig.score;
    for (int i = 0; i < BASELINES; ++i) best = fmaxf(best, rigs[i].score);
    const EpipolarLine line(rig.coefficients, match, baseline, image);
    if (rig.score < best - 1 - TIED_SHARE * rig.votes) return {};
    const float2 along = turned(make_float2(line.normal.y, -line.normal.x), baseline);
    const float2 shift = turned(shift_of(match), baseline);
    float excess = square(line.distance) - square(TOLERANCE);
    if (rig.rectified && fabsf(shift.y - line.distance) < ROW_ERROR) {
        excess = fabsf(shift.y) - TOLERANCE;
    } else if (excess > 0) {
        float variance = 0;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            const float* covariances = rig.covariance + i * TERMS;
            float sum = covariances[i] / 2 * line.gradient[i];
#pragma unroll
            for (int j = 0; j < i; ++j) sum = fmaf(covariances[j], line.gradient[j], sum);
            variance = fmaf(2 * sum, line.gradient[i], variance);
        }
        excess -= square(DEVIATIONS * NOISE) * variance;
    }
    // Just past infinity there is only the error of a distant match, which no depth explains.
    const float disparity = rig.side * shift.x;
    const bool wrong_side = rig.side && disparity <= 0;
    return {excess <= 0 && !(wrong_side && disparity > -TOLERANCE), wrong_side, along};
}

// By the first fit that takes the match. Every thread of the block must call, and gets the answer.
__device__ static Verdict judge_by_all(const Rig* rigs, float4 match, const Image& image) {
    __shared__ Verdict verdicts[BASELINES];
    if (threadIdx.x < BASELINES) verdicts[threadIdx.x] = judge(rigs, threadIdx.x, match, image);
    __syncthreads();
    int baseline = 0;
    while (baseline < BASELINES - 1 && !verdicts[baseline].on_line) ++baseline;
    return verdicts[baseline];
}
