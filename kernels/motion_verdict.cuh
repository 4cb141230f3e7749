// Whether a fit can be trusted. A block judges one fit. docs/motion.md gives the rules, and
// tracker/cpu/motion_verdict.py has the same constants.
#pragma once
#include "motion_refit.cuh"

constexpr int FEWEST_INLIERS = MODEL == FUNDAMENTAL ? 8 : SAMPLE;  // 7 can have three solutions
constexpr float FLATTEST = 4e-6f;     // variance across a set of points, over that along it
constexpr float ABOVE_NOISE = 2;      // least variance of the inliers, in mean squared errors
constexpr float FALSE_ALARMS = 0.1f;  // fits as good that unrelated points may be expected to have
constexpr float GREATEST_CHANCE = 0.5f;

// Sums of x, y, xx, xy and yy.
constexpr int MOMENTS = 5;

__device__ inline void add_moments(float2 p, float* sums) {
    sums[0] += p.x, sums[1] += p.y;
    sums[2] += p.x * p.x, sums[3] += p.x * p.y, sums[4] += p.y * p.y;
}

struct Covariance {
    float xx, xy, yy;

    __device__ Covariance(const float* sums, float count) {
        const float share = reciprocal(count), x = sums[0] * share, y = sums[1] * share;
        xx = sums[2] * share - x * x, xy = sums[3] * share - x * y, yy = sums[4] * share - y * y;
    }

    // Whether the points vary by more than `noise` in as many directions as the model needs.
    __device__ bool is_spread(float noise) const {
        const float middle = (xx + yy) / 2, apart = sqrtf(square((xx - yy) / 2) + square(xy));
        if (MODEL == SIMILARITY) return middle + apart > fmaxf(noise, FLATTEST);
        return middle - apart > fmaxf(noise, FLATTEST * (middle + apart));
    }
};

// Chernoff's bound on the chance that so many unrelated pairs agree with a sample, times the
// number of samples.
__device__ inline bool beats_chance(float inliers, float count, const Covariance& targets,
                                    float threshold) {
    if (inliers == count) return true;
    // The sides of a box that is evenly filled with the same variance.
    const float width = sqrtf(fmaxf(12 * targets.xx, square(2 * threshold)));
    const float height = sqrtf(fmaxf(12 * targets.yy, square(2 * threshold)));
    const float expected = fminf(chance(threshold, width, height), GREATEST_CHANCE);
    const float others = count - SAMPLE, share = (inliers - SAMPLE) / others;
    float samples = 0;  // its logarithm
#pragma unroll 1
    for (int i = 0; i < SAMPLE; ++i) samples += logf((count - i) / (i + 1));
    const float surprise =
        share * logf(share / expected) + (1 - share) * logf((1 - share) / (1 - expected));
    return share > expected && samples - others * surprise < logf(FALSE_ALARMS);
}

__device__ inline bool is_within(const Fit& fit, float squared_error, float threshold) {
    return squared_error <= square(threshold * fit.frame.target_scale);
}

struct Verdict {
    float score;
    bool sound;        // the inliers fix the model, and it does not collapse the plane
    bool significant;  // there are more of them than chance would give
};

__device__ inline Verdict assess(const Fit& fit, Pairs pairs, float threshold, SumMemory& memory) {
    enum { SCORE, INLIERS, ERROR, SOURCES, TARGETS = SOURCES + MOMENTS, ALL = TARGETS + MOMENTS };
    const Biweight biweight(fit, REACH * threshold);
    float sums[ALL + MOMENTS] = {};
    pairs.share_out([&](float4 given) {
        const float4 pair = fit.frame.local(given);
        const float error = inlier_error(fit, pair);
        sums[SCORE] += biweight.score(fit_error(fit, pair));
        add_moments(target_of(pair), sums + ALL);
        if (!is_within(fit, error, threshold)) return;
        sums[INLIERS] += 1, sums[ERROR] += error;
        add_moments(source_of(pair), sums + SOURCES);
        add_moments(target_of(pair), sums + TARGETS);
    });
    block_sums(sums, memory);
    const float inliers = sums[INLIERS], noise = ABOVE_NOISE * sums[ERROR] / inliers;
    return {sums[SCORE],
            inliers >= FEWEST_INLIERS && Covariance(sums + SOURCES, inliers).is_spread(0) &&
                Covariance(sums + TARGETS, inliers).is_spread(noise),
            beats_chance(inliers, pairs.count, Covariance(sums + ALL, pairs.count),
                         threshold * fit.frame.target_scale)};
}
