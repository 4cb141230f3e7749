// Whether chance explains a fit's inliers: an a-contrario test, after Moisan and Stival 2004.
// A block judges one fit.
#pragma once
#include "motion/refit.cuh"

constexpr float MAX_FALSE_ALARMS = 0.1f;  // fits as good to be expected of unrelated points
constexpr float MAX_CHANCE = 0.5f;
constexpr float PRECISION = 1.5f;       // RMS errors, within which inliers are taken to agree
constexpr float MIN_PRECISION = 0.05f;  // thresholds
constexpr float STRAY_BOX = 40;         // pixels a side, where Lucas-Kanade ends if it is misled
constexpr int FEW_INLIERS = 256;        // up to so many, those at one place count once
constexpr float DUPLICATE_RADIUS = 2;   // thresholds

// With small windows or few levels its strays are many and close, and peak where a fit settles.
constexpr float PEAK = 2;               // their density there, over that in a ring around it
constexpr float FEW_SURVIVORS = 0.15f;  // share of strays that a tracker's checks can let through

// Chance never has most of the pairs agree, if those are also many, or many of the points tried.
constexpr float MOST_PAIRS = 0.7f, MANY_INLIERS = 20, MANY_TRIED = 0.05f;
constexpr int MANY_SPARE = 4;        // beyond a sample, or as many again
constexpr float MOST_TRIED = 0.75f;  // share; if so many survive and all agree, none was picked

// Burnt-in text and borders are still, whatever the pictures do. So still pairs are evidence only
// if they have a share of all votes, or fill a region that is no thin strip, or are the lesser part
// of a fit to matches.
constexpr float STILL_TRACK = 1, STILL_MATCH = 3;  // pixels; ORB's upper levels are coarse
constexpr float MIN_STILL_SHARE = 0.2f;
constexpr float STRIP_RATIO = 36;         // variance along it, over that across it
constexpr float SCATTER_RADIUS = 0.125f;  // of the region's
constexpr int MIN_SCATTERED = 30;         // places; a border has fewer
constexpr float FILLING_MATCHES = 0.05f;  // share of those tried; ORB crowds into few places

enum Counted { MOVING = 1, STILL = 2, BOTH = MOVING | STILL };

// A fit on trial.
struct Trial {
    const Fit& fit;
    Pairs pairs;
    float threshold;
    int provenance;
    float2 shift;  // from the sources' origin to the targets'

    __device__ Counted kind_of(float4 given) const {
        const float step =
            square(given.z - given.x + shift.x) + square(given.w - given.y + shift.y);
        const float limit = fminf(provenance == MATCHES ? STILL_MATCH : STILL_TRACK, threshold);
        return step <= square(limit) ? STILL : MOVING;
    }
};

// Of the `inliers` that are `counted`, those whose target is beyond `radius` of each earlier one's.
// Many wrong matches go to one keypoint, and ORB finds a corner on several levels, so the others
// are no further evidence.
__device__ static float count_places(const Trial& trial, float inliers, Counted counted,
                                     float radius, SumMemory& memory) {
    __shared__ float2 targets[FEW_INLIERS];  // in any order
    __shared__ int rows[FEW_INLIERS], count;
    if (inliers > FEW_INLIERS) return inliers;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    trial.pairs.share_out([&](float4 given, float, int row) {
        const float4 pair = trial.fit.frame.local(given);
        if (!is_inlier(trial.fit, pair, trial.threshold) || !(counted & trial.kind_of(given)))
            return;
        const int place = atomicAdd(&count, 1);
        targets[place] = target_of(pair), rows[place] = row;
    });
    __syncthreads();
    float places[1] = {};
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        bool duplicate = false;
#pragma unroll 8
        for (int j = 0; j < count; ++j)
            duplicate |=
                (rows[j] < rows[i]) & (squared_distance(targets[i], targets[j]) <= square(radius));
        places[0] += !duplicate;
    }
    block_sums(places, memory);
    return places[0];
}

// The pairs that are between one and two thresholds from the fit.
__device__ inline float count_near_misses(const Trial& trial, SumMemory& memory) {
    float near[1] = {};
    trial.pairs.share_out([&](float4 given, float, int) {
        const float error = inlier_error(trial.fit, trial.fit.frame.local(given));
        near[0] += is_within(trial.fit, error, 2 * trial.threshold) &&
                   !is_within(trial.fit, error, trial.threshold);
    });
    block_sums(near, memory);
    return near[0];
}

// How closely inliers agree, from the sum of their squared errors.
__device__ inline float precision_of(float inliers, float error, float threshold) {
    const float rms = quick_sqrt(error * reciprocal(fmaxf(inliers - SAMPLE, 1)));
    return fminf(fmaxf(PRECISION * rms, MIN_PRECISION * threshold), threshold);
}

// The logarithm of the number of samples, times Chernoff's bound on the chance that so many of the
// other pairs agree with one, if each does with the chance `expected`.
__device__ inline float log_false_alarms(float inliers, float pairs, float expected) {
    expected = fminf(expected, MAX_CHANCE);
    const float others = pairs - SAMPLE, share = (inliers - SAMPLE) / others;
    if (inliers <= SAMPLE || !(share > expected)) return infinity();
    float samples = 1;  // over a power of `pairs`, which could overflow
#pragma unroll
    for (int i = 1; i < SAMPLE; ++i) samples *= (1 - i * reciprocal(pairs)) * (1.f / (i + 1));
    float divergence = share * logf(share / expected);
    if (share < 1) divergence += (1 - share) * logf((1 - share) / (1 - expected));
    return logf(samples) + SAMPLE * logf(pairs) - others * divergence;
}
