// The merit of a candidate, and whether the winner can be trusted. A block judges one fit.
// docs/features.md gives the rules.
#pragma once
#include "motion/chance.cuh"
#include "motion/conditioning.cuh"

constexpr int MIN_INLIERS = MODEL == FUNDAMENTAL ? 8 : SAMPLE;  // 7 can have three solutions
constexpr float MIN_VARIANCE_RATIO = 4e-6f;  // variance across a set of points, over that along it
constexpr float NOISE_FACTOR = 2;       // least variance of the inliers, in mean squared errors
constexpr float MIN_SPAN = 0.05f;       // of the reach: the width that a line of tracks spans
constexpr float CHANCE_CREDIT = 1e-6f;  // of a candidate that chance may explain: a last resort
constexpr int SPARE_PER_STRAY = 4;      // inliers beyond a sample, for each that may be a stray
// Tracks are more precise than most thresholds, within which a mapping can blend two motions. So
// they are scored at a tight tolerance too.
constexpr float TIGHT_PIXELS = 0.5f;
constexpr float TIGHT_SHARE = 0.75f;     // of a track's score
constexpr float MAX_TIGHT_MISS = 0.33f;  // of that tolerance; a mean error for which it is enough
constexpr float MIN_PULL = 1.1f;         // the mean error by count, over that by votes

// Sums of 1, x, y, xx, xy and yy.
constexpr int MOMENTS = 6;

__device__ inline void add_moments(float2 p, float weight, float* sums) {
    const float x = weight * p.x, y = weight * p.y;
    sums[0] += weight, sums[1] += x, sums[2] += y;
    sums[3] += x * p.x, sums[4] += x * p.y, sums[5] += y * p.y;
}

struct Covariance {
    float count;
    float x, y;  // the mean
    float xx, xy, yy;
    float along, across;  // the greatest and least variance in any direction

    __device__ explicit Covariance(const float* sums) : count(sums[0]) {
        const float share = reciprocal(count);
        x = sums[1] * share, y = sums[2] * share;
        xx = sums[3] * share - x * x, xy = sums[4] * share - x * y, yy = sums[5] * share - y * y;
        const float middle = (xx + yy) / 2, apart = sqrtf(square((xx - yy) / 2) + square(xy));
        along = middle + apart, across = middle - apart;
    }
};

// Whether a fit leaves its inliers no more width than their errors, as when many points match one.
// It would have more inliers than the true motion, and must not hide that.
__device__ inline bool collapses(const Fit& fit, const Covariance& sources,
                                 const Covariance& targets, float noise) {
    if (MODEL == SIMILARITY) return !(targets.along > fmaxf(noise, MIN_VARIANCE_RATIO));
    if (!(targets.across > noise && sources.across > MIN_VARIANCE_RATIO * sources.along))
        return true;
    if (MODEL != HOMOGRAPHY) return false;
    // A few sources by its horizon can spread the targets, so ask at the typical depth.
    const float (&m)[9] = fit.m;
    const float determinant = m[6] * (m[1] * m[5] - m[2] * m[4]) +
                              m[7] * (m[2] * m[3] - m[0] * m[5]) +
                              m[8] * (m[0] * m[4] - m[1] * m[3]);
    const float depth = square(fit.row(2, sources.x, sources.y)) + square(m[6]) * sources.xx +
                        2 * m[6] * m[7] * sources.xy + square(m[7]) * sources.yy;  // mean square
    return square(determinant) * sources.along * sources.across <=
           noise * targets.along * square(depth) * depth;
}

__device__ inline float tightened(float threshold) {
    return MODEL == FUNDAMENTAL ? threshold : fminf(threshold, TIGHT_PIXELS);
}

// A candidate's merit, and how to refit it on every pair.
struct Standing {
    float merit;    // zero if there is no fit
    bool is_tight;  // its tracks agree within the tight tolerance
    bool by_votes;  // crowded tracks fit worse, and would pull; else equal weights are more precise
};

// Merit is the sum of the pairs' scores. For tracks it is that of their votes, times the area that
// they span, as a scene lies around its foreground; and less by the share that any sample has.
// Votes have the power 1.5 there, since a foreground also takes the tracks that a scene would have.
__device__ inline Standing assess(const Fit& fit, Pairs pairs, float threshold, float reach,
                                  SumMemory& memory) {
    enum { ERROR, SCORE, MISS, VOTED_SCORE, VOTED_MISS, SOURCES };
    enum { TARGETS = SOURCES + MOMENTS, VOTERS = TARGETS + MOMENTS };
    const float tolerance = pairs.votes ? tightened(threshold) : threshold;
    const Biweight loose(fit, CUTOFF * threshold), tight(fit, CUTOFF * tolerance);
    float sums[VOTERS + MOMENTS] = {};
    pairs.share_out([&](float4 given, float vote, int) {
        const float4 pair = fit.frame.local(given);
        const float error = inlier_error(fit, pair), loose_score = loose.score(error);
        if (loose_score == 0) return;
        const float score = tight.score(error);
        sums[SCORE] += score;
        if (pairs.votes) {
            const float miss = score * quick_sqrt(error);
            sums[MISS] += miss, sums[VOTED_SCORE] += vote * score, sums[VOTED_MISS] += vote * miss;
            const float agreement = TIGHT_SHARE * score + (1 - TIGHT_SHARE) * loose_score;
            add_moments(source_of(pair), vote * quick_sqrt(vote) * agreement, sums + VOTERS);
        }
        if (!is_within(fit, error, threshold)) return;
        sums[ERROR] += error;
        add_moments(source_of(pair), 1, sums + SOURCES);
        add_moments(target_of(pair), 1, sums + TARGETS);
    });
    block_sums(sums, memory);
    const Covariance sources(sums + SOURCES), targets(sums + TARGETS);
    const float inliers = targets.count, noise = NOISE_FACTOR * sums[ERROR] * reciprocal(inliers);
    if (inliers < MIN_INLIERS || collapses(fit, sources, targets, noise)) return {};
    if (!pairs.votes) return {sums[SCORE]};
    const Covariance voters(sums + VOTERS);
    const float per_unit = reciprocal(square(fit.frame.source_scale * reach));
    const float span = quick_sqrt((voters.along * per_unit + square(MIN_SPAN)) *
                                  (voters.across * per_unit + square(MIN_SPAN)));
    const float scale = fit.frame.target_scale, box = STRAY_BOX * scale;
    const float expected = chance_to_agree(inliers, sums[ERROR], threshold * scale, box, box);
    const bool by_chance =
        log_false_alarms(inliers, pairs.count, expected) > logf(MAX_FALSE_ALARMS);
    const float credit =
        by_chance ? CHANCE_CREDIT : (inliers - SAMPLE) * reciprocal(inliers + SAMPLE);
    return {voters.count * span * credit,
            sums[MISS]<MAX_TIGHT_MISS * tolerance * scale*(sums[SCORE] - SAMPLE),
                       sums[MISS] * sums[VOTED_SCORE]> MIN_PULL *
                sums[VOTED_MISS] * sums[SCORE]};
}

// What a verdict rests on, in local units.
struct Evidence {
    Layout layout;
    Covariance inliers, all;  // of the targets
    float error;              // the inliers' sum of squares
    float still, still_votes;

    __device__ static Evidence of(const Fit& fit, Pairs pairs, float threshold, SumMemory& memory) {
        enum { ERROR, STILL, STILL_VOTES, INLIERS, ALL = INLIERS + MOMENTS, REST = ALL + MOMENTS };
        float sums[REST + Layout::SUMS] = {};
        Layout layout = {};
        pairs.share_out([&](float4 given, float vote, int) {
            const float4 pair = fit.frame.local(given);
            const float error = inlier_error(fit, pair);
            add_moments(target_of(pair), 1, sums + ALL);
            if (!is_within(fit, error, threshold)) return;
            sums[ERROR] += error;
            if (is_still(given, threshold)) sums[STILL] += 1, sums[STILL_VOTES] += vote;
            add_moments(target_of(pair), 1, sums + INLIERS);
            layout.add(target_of(pair), 1);
        });
#pragma unroll
        for (int i = 0; i < Layout::SUMS; ++i) sums[REST + i] = layout.sums[i];
        block_sums(sums, memory);
#pragma unroll
        for (int i = 0; i < Layout::SUMS; ++i) layout.sums[i] = sums[REST + i];
        return {layout,      Covariance(sums + INLIERS), Covariance(sums + ALL), sums[ERROR],
                sums[STILL], sums[STILL_VOTES]};
    }
    // Half the length of an evenly filled line with the inliers' greatest variance.
    __device__ float radius() const { return sqrtf(3 * inliers.along); }
};

__device__ inline bool beats_chance(const Fit& fit, Pairs pairs, float threshold,
                                    const Evidence& evidence, const Survey& survey, int provenance,
                                    SumMemory& memory) {
    const float found = evidence.inliers.count, scale = fit.frame.target_scale;
    if (found == pairs.count && 2 * found > survey.tried) return true;  // none was picked to suit
    const float outliers = pairs.count - found, local = threshold * scale;
    // The sides of a box that is evenly filled with the targets' variance.
    const float widest = provenance >= FLOW ? STRAY_BOX * scale : infinity();
    const float width = fminf(sqrtf(fmaxf(12 * evidence.all.along, square(2 * local))), widest);
    const float height = fminf(sqrtf(fmaxf(12 * evidence.all.across, square(2 * local))), widest);
    const float expected = chance_to_agree(found, evidence.error, local, width, height);
    const float limit =
        logf(MAX_FALSE_ALARMS) - SURVIVAL_POWER * logf(float(survey.tried) / pairs.count);

    const auto suffice = [&](float inliers, bool with_still) {
        if (inliers >= 2 * SAMPLE && inliers >= MOST_PAIRS * (inliers + outliers) &&
            inliers >= MANY_TRIED * survey.tried)
            return true;
        const float places = count_places(fit, pairs, threshold, inliers, with_still,
                                          DUPLICATE_RADIUS * local, memory);
        return log_false_alarms(places, places + outliers, expected) < limit;
    };
    const bool with_still =
        provenance == GIVEN || evidence.still_votes >= MIN_STILL_SHARE * survey.all_votes;
    if (suffice(with_still ? found : found - evidence.still, with_still)) return true;
    if (with_still) return false;
    const float apart = SCATTER_RADIUS * evidence.radius();
    return count_places(fit, pairs, threshold, found, true, apart, memory) >= MIN_SCATTERED &&
           suffice(found, true);
}

__device__ inline bool is_trusted(const Fit& fit, Pairs pairs, float threshold,
                                  const Survey& survey, int provenance, SumMemory& memory) {
    const Evidence evidence = Evidence::of(fit, pairs, threshold, memory);
    const int inliers = evidence.inliers.count;
    if (inliers < MIN_INLIERS) return false;
    const float scale = fit.frame.target_scale, radius = evidence.radius();
    const float prior = fminf(PRIOR_NOISE * threshold * scale, MAX_PRIOR_NOISE * radius);
    const int redundancy = (inliers - SAMPLE) * (MODEL == FUNDAMENTAL ? 1 : 2);
    const float noise = (evidence.error + square(prior)) / (redundancy + 1);
    const float reach = MODEL == FUNDAMENTAL ? 0 : survey.reach * fit.frame.source_scale;
    const Region region = {{evidence.inliers.x, evidence.inliers.y}, fmaxf(radius, reach)};
    const int strays =
        min(min(STRAYS, survey.tried - inliers), (inliers - SAMPLE) / SPARE_PER_STRAY);
    return fixes_model(fit, pairs, threshold, evidence.layout, region, noise, strays) &&
           beats_chance(fit, pairs, threshold, evidence, survey, provenance, memory);
}
