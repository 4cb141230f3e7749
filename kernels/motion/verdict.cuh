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

// A fundamental matrix can bend to meet any few lone tracks, so those must not outweigh the rest.
constexpr float MAX_EPIPOLAR_VOTE = 0.15f;

// Tracks are more precise than most thresholds, within which a mapping can blend two motions. So
// they are scored at a tight tolerance too.
constexpr float TIGHT_PIXELS = 0.25f;
constexpr float TIGHT_SHARE = 0.75f;    // of a track's score
constexpr float MAX_TIGHT_MISS = 0.4f;  // of that tolerance; a mean error for which it is enough
constexpr float MIN_PULL = 1.1f;        // the mean error by count, over that by votes

// A foreground can take nearly all tracks. So a fit is in doubt if its inliers do not reach across
// the frame, and the rest are few, but stand for much and move another way together.
constexpr float ACROSS = 0.85f;      // share of the frame's width, or of its height
constexpr float REST_SHARE = 0.33f;  // they have less of the tracks, and more of the squared votes
constexpr float MAX_MISFIT = 0.2f;   // thresholds, RMS; beyond it the rest are a poor fit's tail
constexpr float MIN_COSINE = 0.65f;  // on average, between the fit's misses at two of them

// A mapping can bend to meet a few lone tracks, and still keep part of a crowd within the
// threshold. A crowd is the tracks of the candidate that fits most of them tightly.
constexpr float MIN_CROWD = 0.33f;    // share of the tracks
constexpr float CROWD_LEAD = 2;       // its tight score, over that of a fit that may be bent
constexpr float MIN_LEFT_OUT = 0.1f;  // share of the crowd that a bent fit misses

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
    float score;    // the sum of its tracks' scores at the tight tolerance
    bool is_tight;  // its tracks agree within the tight tolerance
    bool by_votes;  // crowded tracks fit worse, and would pull; else equal weights are more precise
};

// Merit is the sum of the pairs' scores. For tracks it is that of their votes, times the area that
// they span, as a scene lies around its foreground; and less by the share that any sample has.
// Votes have the power 1.5 there, since a foreground also takes the tracks that a scene would have.
__device__ inline Standing assess(const Fit& fit, Pairs pairs, float threshold, float reach,
                                  SumMemory& memory) {
    enum { ERROR, SCORE, MISS, LOOSE_SCORE, LOOSE_MISS, VOTED_SCORE, VOTED_MISS, SOURCES };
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
            const float miss = quick_sqrt(error), voted = vote * loose_score;
            sums[MISS] += score * miss;
            sums[LOOSE_SCORE] += loose_score, sums[LOOSE_MISS] += loose_score * miss;
            sums[VOTED_SCORE] += voted, sums[VOTED_MISS] += voted * miss;
            const float agreement = TIGHT_SHARE * score + (1 - TIGHT_SHARE) * loose_score;
            const float say = MODEL == FUNDAMENTAL ? fminf(vote, MAX_EPIPOLAR_VOTE) : vote;
            add_moments(source_of(pair), say * quick_sqrt(say) * agreement, sums + VOTERS);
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
    const float expected = chance(precision_of(inliers, sums[ERROR], threshold * scale), box, box);
    const bool by_chance =
        log_false_alarms(inliers, pairs.count, expected) > logf(MAX_FALSE_ALARMS);
    const float credit =
        by_chance ? CHANCE_CREDIT : (inliers - SAMPLE) * reciprocal(inliers + SAMPLE);
    const float tight_misses = MAX_TIGHT_MISS * tolerance * scale * (sums[SCORE] - SAMPLE);
    const bool is_tight = sums[MISS] < tight_misses;
    const bool pulls =
        sums[LOOSE_MISS] * sums[VOTED_SCORE] > MIN_PULL * sums[VOTED_MISS] * sums[LOOSE_SCORE];
    return {voters.count * span * credit, sums[SCORE], is_tight, pulls};
}

// Whether a fit rests on a crowd that is another's. Most of its inliers are the crowd's, and the
// others do not vouch for it. One that covers the crowd and many more, as under parallax, is sound.
__device__ inline bool is_bent(const Fit& fit, const Fit& crowd, Pairs pairs, float threshold,
                               SumMemory& memory) {
    enum { OWN, BORROWED, LEFT_OUT, TIGHT_LEAD, SUMS };
    const float cutoff = CUTOFF * tightened(threshold);
    float sums[SUMS] = {};
    pairs.share_out([&](float4 given, float, int) {
        const float error = inlier_error(fit, fit.frame.local(given));
        const bool agrees = is_within(fit, error, threshold), tight = is_within(fit, error, cutoff);
        if (is_inlier(crowd, crowd.frame.local(given), cutoff))
            sums[BORROWED] += agrees, sums[LEFT_OUT] += !agrees, sums[TIGHT_LEAD] -= tight;
        else sums[OWN] += agrees, sums[TIGHT_LEAD] += tight;
    });
    block_sums(sums, memory);
    if (sums[BORROWED] <= sums[OWN] || (sums[OWN] > SAMPLE && sums[TIGHT_LEAD] > 0)) return false;
    return sums[OWN] < 2 * SAMPLE ||
           sums[LEFT_OUT] > MIN_LEFT_OUT * (sums[BORROWED] + sums[LEFT_OUT]);
}

// Half the length of an evenly filled line with the same greatest variance.
__device__ inline float radius_of(const Covariance& points) { return sqrtf(3 * points.along); }

// What a verdict rests on, in local units.
struct Evidence {
    Layout layout;
    Covariance inliers, still, all;  // of targets; the still ones are inliers
    float error;                     // the inliers' sum of squares
    float still_votes;
};

__device__ inline Evidence gather(const Trial& trial, SumMemory& memory) {
    enum { ERROR, STILL_VOTES, OF_INLIERS, OF_STILL = OF_INLIERS + MOMENTS };
    enum { OF_ALL = OF_STILL + MOMENTS, LAYOUT = OF_ALL + MOMENTS };
    float sums[LAYOUT + Layout::SUMS] = {};
    Layout layout = {};
    trial.pairs.share_out([&](float4 given, float vote, int) {
        const float4 pair = trial.fit.frame.local(given);
        const float error = inlier_error(trial.fit, pair);
        add_moments(target_of(pair), 1, sums + OF_ALL);
        if (!is_within(trial.fit, error, trial.threshold)) return;
        const float still = trial.kind_of(given) == STILL;
        sums[ERROR] += error, sums[STILL_VOTES] += still * vote;
        add_moments(target_of(pair), 1, sums + OF_INLIERS);
        add_moments(target_of(pair), still, sums + OF_STILL);
        layout.add(target_of(pair), 1);
    });
#pragma unroll
    for (int i = 0; i < Layout::SUMS; ++i) sums[LAYOUT + i] = layout.sums[i];
    block_sums(sums, memory);
#pragma unroll
    for (int i = 0; i < Layout::SUMS; ++i) layout.sums[i] = sums[LAYOUT + i];
    const Covariance inliers(sums + OF_INLIERS), still(sums + OF_STILL), all(sums + OF_ALL);
    return {layout, inliers, still, all, sums[ERROR], sums[STILL_VOTES]};
}

// Whether the inliers that are `counted` are more than unrelated points would give.
__device__ inline bool beats_chance(const Trial& trial, const Evidence& evidence, Counted counted,
                                    int tried, SumMemory& memory) {
    const auto& [fit, pairs, threshold, provenance, shift] = trial;
    const float found = evidence.inliers.count, outliers = pairs.count - found;
    const float inliers = counted == BOTH ? found : found - evidence.still.count;
    const float many =
        fmaxf(SAMPLE + min(SAMPLE, MANY_SPARE), fminf(MANY_INLIERS, MANY_TRIED * tried));
    if (inliers >= fmaxf(many, MOST_PAIRS * (inliers + outliers))) return true;
    const float scale = fit.frame.target_scale, local = threshold * scale;
    // The sides of a box that is evenly filled with the targets' variance.
    const float widest = provenance >= FLOW ? STRAY_BOX * scale : infinity();
    const float width =
        fminf(quick_sqrt(fmaxf(12 * evidence.all.along, square(2 * local))), widest);
    const float height =
        fminf(quick_sqrt(fmaxf(12 * evidence.all.across, square(2 * local))), widest);
    const float precision = precision_of(found, evidence.error, local);
    float expected = chance(precision, width, height);
    if (provenance == FLOW || (provenance == TRACKS && pairs.count < FEW_SURVIVORS * tried)) {
        const float ring = chance(2 * local, width, height) - chance(local, width, height);
        const float near = count_near_misses(trial, memory) * reciprocal(pairs.count);
        expected *= fmaxf(1, PEAK * near * reciprocal(ring));
    }
    const float places = count_places(trial, inliers, counted, DUPLICATE_RADIUS * local, memory);
    // The fewer that survived, the likelier that the images are unrelated.
    const float limit = MAX_FALSE_ALARMS * quick_sqrt(pairs.count * reciprocal(tried));
    return log_false_alarms(places, places + outliers, expected) < logf(limit);
}

// Most fits reach across the frame, and need no pass over the pairs.
__device__ inline bool may_be_foreground(const Trial& trial, const Evidence& evidence,
                                         const Survey& survey, SumMemory& memory) {
    const Covariance& inliers = evidence.inliers;
    const float rest = survey.count - inliers.count, side = ACROSS * trial.fit.frame.target_scale;
    if (rest < 2 || rest >= REST_SHARE * survey.count) return false;
    if (12 * inliers.xx >= square(side * survey.right)) return false;
    if (12 * inliers.yy >= square(side * survey.bottom)) return false;
    if (!is_within(trial.fit, evidence.error * reciprocal(inliers.count),
                   MAX_MISFIT * trial.threshold))
        return false;
    enum { SUPPORT, REST, PULL_X, PULL_Y, SQUARES, SUMS };
    float sums[SUMS] = {};
    trial.pairs.share_out([&](float4 given, float vote, int) {
        const float4 pair = trial.fit.frame.local(given);
        const float weight = square(vote);
        if (is_inlier(trial.fit, pair, trial.threshold)) {
            sums[SUPPORT] += weight;
            return;
        }
        const float2 miss = miss_of(trial.fit, pair);
        const float pull = weight * reciprocal(quick_sqrt(square(miss.x) + square(miss.y)));
        sums[PULL_X] += pull * miss.x, sums[PULL_Y] += pull * miss.y;
        sums[REST] += weight, sums[SQUARES] += square(weight);
    });
    block_sums(sums, memory);
    // Only products of two tracks are left, so a lone stray is nothing, and scattered ones cancel.
    const float together = square(sums[PULL_X]) + square(sums[PULL_Y]) - sums[SQUARES];
    return together > fmaxf(MIN_COSINE * (square(sums[REST]) - sums[SQUARES]),
                            square(REST_SHARE / (1 - REST_SHARE) * sums[SUPPORT]));
}

// The outliers that a fit to a line or a point could meet.
__device__ inline int count_strays(const Trial& trial, const Evidence& evidence) {
    if (MODEL != FUNDAMENTAL) return STRAYS;
    const Covariance& all = evidence.all;
    const float met = (all.count - evidence.inliers.count) *
                      chance(trial.threshold * trial.fit.frame.target_scale,
                             quick_sqrt(12 * all.along), quick_sqrt(12 * all.across));
    return fminf(EPIPOLAR_STRAYS + LUCKY_DEVIATIONS * quick_sqrt(met), STRAYS);
}

__device__ inline bool is_trusted(const Trial& trial, const Survey& survey, SumMemory& memory) {
    const auto& [fit, pairs, threshold, provenance, shift] = trial;
    const Evidence evidence = gather(trial, memory);
    const int inliers = evidence.inliers.count, spare = inliers - SAMPLE;
    if (inliers < MIN_INLIERS) return false;
    if (pairs.votes && may_be_foreground(trial, evidence, survey, memory)) return false;
    const float radius = radius_of(evidence.inliers);
    const float2 centre = {evidence.inliers.x, evidence.inliers.y};
    const float prior = PRIOR_NOISE * radius * distortion(fit, centre);
    const int redundancy = spare * (MODEL == FUNDAMENTAL ? 1 : 2);
    const float noise = (evidence.error + square(prior)) * reciprocal(redundancy + 1);
    const float reach = MODEL == FUNDAMENTAL ? 0 : survey.reach * fit.frame.source_scale;
    const Region region = {centre, fmaxf(radius, reach)};
    const int strays = min(count_strays(trial, evidence), min(spare, 2 * (pairs.count - inliers)));
    if (!fixes_model(fit, pairs, threshold, evidence.layout, region, noise, strays)) return false;
    if (inliers == pairs.count && inliers >= MOST_TRIED * survey.tried) return true;

    const Covariance& still = evidence.still;
    const bool is_strip = !(STRIP_RATIO * still.across > still.along);
    const float share = provenance == MATCHES && !is_strip ? FILLING_MATCHES : MIN_STILL_SHARE;
    bool all_count = provenance == GIVEN || (provenance == MATCHES && 2 * still.count < inliers) ||
                     evidence.still_votes >= share * survey.all_votes;
    if (!all_count && beats_chance(trial, evidence, MOVING, survey.tried, memory)) return true;
    if (!all_count && !is_strip)
        all_count = count_places(trial, still.count, STILL, SCATTER_RADIUS * radius_of(still),
                                 memory) >= MIN_SCATTERED;
    return all_count && beats_chance(trial, evidence, BOTH, survey.tried, memory);
}
