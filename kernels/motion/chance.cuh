// Whether chance explains a fit's inliers: an a-contrario test, after Moisan and Stival 2004.
// A block judges one fit.
#pragma once
#include "motion/refit.cuh"

constexpr float MAX_FALSE_ALARMS = 0.1f;  // fits as good to be expected of unrelated points
constexpr float MAX_CHANCE = 0.5f;
constexpr float PRECISION = 1.5f;       // RMS errors, within which inliers are taken to agree
constexpr float MIN_PRECISION = 0.05f;  // thresholds
constexpr float STRAY_BOX = 40;         // pixels a side, where Lucas-Kanade ends if it is misled
constexpr float SURVIVAL_POWER = 0.5f;  // false alarms grow by this power of tried over survived
constexpr int FEW_INLIERS = 256;        // up to so many, those at one place count once
constexpr float DUPLICATE_RADIUS = 2;   // thresholds
constexpr float MOST_PAIRS = 0.75f, MANY_TRIED = 0.1f;  // shares that chance never reaches together

// Burnt-in text and borders are still, whatever the pictures do. So still pairs are evidence only
// if they have a share of all votes, or fill their region.
constexpr float STILL_PIXELS = 1;
constexpr float MIN_STILL_SHARE = 0.2f;
constexpr float SCATTER_RADIUS = 0.125f;  // of the region's
constexpr int MIN_SCATTERED = 20;         // places; a line of text has under ten

__device__ inline bool is_still(float4 given, float threshold) {
    return squared_distance(source_of(given), target_of(given)) <=
           square(fminf(STILL_PIXELS, threshold));
}

// The inliers whose target is beyond `radius` of each earlier one's. Many wrong matches go to one
// keypoint, and ORB finds a corner on several levels, so the others are no further evidence.
// `inliers` is their number, which leaves out the still ones unless `with_still`.
__device__ static float count_places(const Fit& fit, Pairs pairs, float threshold, float inliers,
                                     bool with_still, float radius, SumMemory& memory) {
    __shared__ float2 targets[FEW_INLIERS];  // in any order
    __shared__ int rows[FEW_INLIERS], count;
    if (inliers > FEW_INLIERS) return inliers;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    pairs.share_out([&](float4 given, float, int row) {
        const float4 pair = fit.frame.local(given);
        if (!is_inlier(fit, pair, threshold) || (!with_still && is_still(given, threshold))) return;
        const int place = atomicAdd(&count, 1);
        targets[place] = target_of(pair), rows[place] = row;
    });
    __syncthreads();
    float places[1] = {};
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        bool duplicate = false;
        for (int j = 0; j < count; ++j)
            duplicate |=
                rows[j] < rows[i] && squared_distance(targets[i], targets[j]) <= square(radius);
        places[0] += !duplicate;
    }
    block_sums(places, memory);
    return places[0];
}

// The chance that an unrelated pair, whose target is anywhere in a box, agrees with a fit as
// closely as its inliers do. `error` is their sum of squares.
__device__ inline float chance_to_agree(float inliers, float error, float threshold, float width,
                                        float height) {
    const float rms = quick_sqrt(error * reciprocal(fmaxf(inliers - SAMPLE, 1)));
    const float precision = fminf(fmaxf(PRECISION * rms, MIN_PRECISION * threshold), threshold);
    return fminf(chance(precision, width, height), MAX_CHANCE);
}

// The logarithm of the number of samples, times Chernoff's bound on the chance that so many of the
// other pairs agree with one, if each does with the chance `expected`.
__device__ inline float log_false_alarms(float inliers, float pairs, float expected) {
    const float others = pairs - SAMPLE, share = (inliers - SAMPLE) / others;
    if (inliers <= SAMPLE || !(share > expected)) return infinity();
    float samples = 1;  // over a power of `pairs`, which could overflow
#pragma unroll
    for (int i = 1; i < SAMPLE; ++i) samples *= (1 - i * reciprocal(pairs)) * (1.f / (i + 1));
    float divergence = share * logf(share / expected);
    if (share < 1) divergence += (1 - share) * logf((1 - share) / (1 - expected));
    return logf(samples) + SAMPLE * logf(pairs) - others * divergence;
}
