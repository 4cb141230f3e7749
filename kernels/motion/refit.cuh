// Reweighted Gauss-Newton on Tukey's biweight. A block refits one model: its threads share out the
// pairs, then each solves the same equations.
#pragma once
#include "common/float_sums.cuh"
#include "motion/fit.cuh"
#if MODEL == FUNDAMENTAL  // both headers define the same functions
#include "motion/epipolar.cuh"
#else
#include "motion/mapping.cuh"
#endif

// In thresholds: where a pair's weight reaches zero. Above one, so that every inlier counts.
constexpr float CUTOFF = 1.5f;
constexpr float NARROWING = 0.7f;           // of a wider cutoff, at each step
constexpr float CONVERGED = 1e-4f;          // share of the squared error that a last step removes
constexpr float ROUNDING = 1e-13f;          // a squared error, in local units
constexpr float MIN_SCORE_RATIO = 0.9999f;  // share of the score before; above it may be rounding
constexpr float MIN_PIVOT = 1e-6f;          // share of its diagonal element

// Pairs in shared or global memory.
struct Pairs {
    const float4* at;
    int count;
    const float* votes = nullptr;  // if not given, each has one

    __device__ float vote(int row) const { return votes ? votes[row] : 1; }

    // Calls `visit` on each pair of this thread's share, its vote and its row, loading ahead.
    template <class Visit>
    __device__ void share_out(Visit visit) const {
        if (threadIdx.x >= count) return;
        float4 next = at[threadIdx.x];
        float next_vote = vote(threadIdx.x);
#pragma unroll 1
        for (int row = threadIdx.x; row < count; row += blockDim.x) {
            const float4 pair = next;
            const float own_vote = next_vote;
            const int ahead = min(row + int(blockDim.x), count - 1);
            next = at[ahead], next_vote = vote(ahead);
            visit(pair, own_vote, row);
        }
    }
};

__device__ inline bool is_within(const Fit& fit, float squared_error, float threshold) {
    return squared_error <= square(threshold * fit.frame.target_scale);
}

__device__ inline bool is_inlier(const Fit& fit, float4 local_pair, float threshold) {
    return is_within(fit, inlier_error(fit, local_pair), threshold);
}

// A pair's closeness falls from one to zero. Its square is a weight, and its cube a score.
struct Biweight {
    float falloff;

    __device__ Biweight(const Fit& fit, float cutoff)
        : falloff(reciprocal(square(cutoff * fit.frame.target_scale))) {}
    __device__ float closeness(float squared_error) const {
        const float value = fmaf(-squared_error, falloff, 1);
        return value > 0 ? value : 0;  // also for NaN
    }
    __device__ float score(float squared_error) const {
        return square(closeness(squared_error)) * closeness(squared_error);
    }
};

// By L D L'. An unknown that the pairs leave open stays as it is. Returns the squared error that
// the step should remove.
__device__ inline float solve_step(Equations equations, float (&step)[UNKNOWNS]) {
    constexpr int R = Equations::RESIDUAL;
    float min_pivots[UNKNOWNS], gain = 0;
#pragma unroll
    for (int k = 0; k < UNKNOWNS; ++k) min_pivots[k] = MIN_PIVOT * equations.at(k, k);
#pragma unroll
    for (int k = 0; k < UNKNOWNS; ++k) {
        const float inverse =
            equations.at(k, k) > min_pivots[k] ? reciprocal(equations.at(k, k)) : 0;
        gain = fmaf(square(equations.at(R, k)), inverse, gain);
#pragma unroll
        for (int i = R; i > k; --i) {
            const float factor = equations.at(i, k) * inverse;
#pragma unroll
            for (int j = k + 1; j <= i; ++j)
                equations.at(i, j) = fmaf(-factor, equations.at(j, k), equations.at(i, j));
            equations.at(i, k) = factor;
        }
    }
#pragma unroll
    for (int k = UNKNOWNS - 1; k >= 0; --k) {
        step[k] = equations.at(R, k);
#pragma unroll
        for (int i = UNKNOWNS - 1; i > k; --i)
            step[k] = fmaf(-equations.at(i, k), step[i], step[k]);
    }
    return gain;
}

// Starts at `widening` times the final cutoff, which draws in pairs that a rough fit misses.
__device__ inline void refit(Fit& fit, Pairs pairs, float threshold, float widening, int steps,
                             SumMemory& memory, float converged = CONVERGED) {
    Fit before = fit;
    float score_before = 0;
#pragma unroll 1
    for (; steps; --steps, widening = fmaxf(1, widening * NARROWING)) {
        const Biweight biweight(fit, widening * CUTOFF * threshold);
        Equations equations = {};
        pairs.share_out([&](float4 given, float vote, int) {
            const float4 pair = fit.frame.local(given);
            const float closeness = biweight.closeness(fit_error(fit, pair));
            if (closeness == 0) return;
            const float weight = vote * square(closeness);
            equations.score() += weight * closeness;
            linearise(fit, pair, weight, equations);
        });
        block_sums(equations.sums, memory);
        if (equations.score() <= MIN_SCORE_RATIO * score_before) {
            fit = before;
            return;
        }
        before = fit;
        if (widening == 1) score_before = equations.score();
        float step[UNKNOWNS];
        constrain(fit, equations);
        const float gain = solve_step(equations, step);
        descend(step, fit.m);
        const float error = equations.at(Equations::RESIDUAL, Equations::RESIDUAL);
        if (widening == 1 && gain <= converged * error + ROUNDING * equations.score()) return;
    }
}
