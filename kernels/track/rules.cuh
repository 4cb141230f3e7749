// Robust mode's limits and rules. tracker/_contract/robust.py has the rules' values and meanings.
#pragma once

constexpr int MAX_MISSING = 1000;     // frames: the largest `max_missing`
constexpr int MAX_COARSE_SHIFT = 31;  // pixels of the top level, each way

struct Rules {
    float min_score;
    float max_uncertainty;
    int max_missing;
    float shape_prior;
    float blur_prior;
    float min_mismatch;
    float abort_correlation;
    float reach;
    float median_factor;
    float renewal_score;
    float renewal_floor;
    float renewal_shift;
    float renewal_gain;
    float renewal_stretch;
    float copy_share;
    float max_unproven_step;
    float distinct_ratio;
    float max_likeness;
    float doubtful_score;
    float min_residual;
    float drift_share;
    float max_drift;
    float return_score;
    float adrift_score;
    float prediction_score;
    float max_slip;
    float blocking_score;
    float reserved_share;
    float reserved_frames;

    // Whether the caller's points are held by their looks, which prove no more than this score.
    __device__ bool holds() const { return min_score <= doubtful_score; }
};
