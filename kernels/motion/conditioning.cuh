// Whether a fit's inliers fix the model over the region that it is to serve. A block judges a fit.
//
// Any small change of a mapping is a mapping of the same kind, near the identity, applied after it.
// So the targets' layout alone says how their noise carries to other places (Hartley and Zisserman
// 2004). A fundamental matrix is left open by every plane, so it is asked only for a layout that
// would fix a homography.
#pragma once
#include "common/collective.cuh"
#include "motion/refit.cuh"

constexpr float MAX_DOUBT = 0.1f;   // standard error at the region's edge, over its radius
constexpr float MAX_AVERAGED = 50;  // inliers; noise along a line does not average out in more
constexpr float MAX_GAIN = 500;     // of one inlier's noise; a singular layout may round to more

// The noise that an exact fit may hide, as a share of the inliers' radius, times its distortion.
constexpr float PRIOR_NOISE = 0.002f;

constexpr float MAX_LEVERAGE = 0.5f;  // inliers that have less in all fix nothing alone
constexpr int FREEDOMS = MODEL == FUNDAMENTAL ? 8 : UNKNOWNS;

// A fit to a line or a point can meet a few outliers anywhere. Without so many, it is open again.
// Among many outliers the best epipolar fit meets more: so many times the spread of chance hits.
constexpr int EPIPOLAR_STRAYS = 5, MAX_EPIPOLAR_STRAYS = 16;
constexpr float LUCKY_DEVIATIONS = 4;
constexpr int STRAYS = MODEL == FUNDAMENTAL ? MAX_EPIPOLAR_STRAYS : 1;

// How far a fit is from keeping angles at a target, from zero to one: the ratio of the two parts of
// its Jacobian, one a turn and one a mirror. A fit that noise has fixed is seldom near either.
__device__ inline float distortion(const Fit& fit, float2 target) {
    if (MODEL == FUNDAMENTAL) return 1;
    const float (&m)[9] = fit.m;
    const float a = m[0] - target.x * m[6], b = m[1] - target.x * m[7];
    const float c = m[3] - target.y * m[6], d = m[4] - target.y * m[7];
    const float turn = square(a + d) + square(b - c), mirror = square(a - d) + square(b + c);
    return quick_sqrt(fminf(turn, mirror) * reciprocal(fmaxf(turn, mirror)));
}

// J' J, for the Jacobian J of such a change at the targets; or its factors.
struct Layout {
    static constexpr int SUMS = FREEDOMS * (FREEDOMS + 1) / 2;
    float sums[SUMS];

    __device__ float& at(int i, int j) { return sums[i * (i + 1) / 2 + j]; }
    __device__ float at(int i, int j) const { return sums[i * (i + 1) / 2 + j]; }

    // Calls `visit` on the two rows of J at a point: their columns, in rising order, and values.
    template <class Visit>
    __device__ static void rows(float2 p, Visit visit) {
#if MODEL == SIMILARITY
        visit(Row<3>{{0, 2, 3}, {1, p.x, -p.y}});
        visit(Row<3>{{1, 2, 3}, {1, p.y, p.x}});
#elif MODEL == AFFINE
        visit(Row<3>{{0, 2, 3}, {1, p.x, p.y}});
        visit(Row<3>{{1, 4, 5}, {1, p.x, p.y}});
#else
        visit(Row<5>{{0, 2, 3, 6, 7}, {1, p.x, p.y, p.x * p.x, p.x * p.y}});
        visit(Row<5>{{1, 4, 5, 6, 7}, {1, p.x, p.y, p.x * p.y, p.y * p.y}});
#endif
    }
    template <int N>
    struct Row {
        static constexpr int SIZE = N;
        int columns[N];
        float values[N];
    };

    __device__ void add(float2 target, float weight) {
        rows(target, [&](auto row) {
#pragma unroll
            for (int i = 0; i < row.SIZE; ++i)
#pragma unroll
                for (int j = 0; j <= i; ++j) {
                    float& sum = at(row.columns[i], row.columns[j]);
                    sum = fmaf(weight * row.values[i], row.values[j], sum);
                }
        });
    }

    // Becomes L and the inverse of D, of L D L'. Returns false if it is singular.
    __device__ bool factorise() {
        bool regular = true;
#pragma unroll
        for (int k = 0; k < FREEDOMS; ++k) {
            regular &= at(k, k) > 0;
            at(k, k) = reciprocal(at(k, k));
#pragma unroll
            for (int i = FREEDOMS - 1; i > k; --i) {
                const float factor = at(i, k) * at(k, k);
#pragma unroll
                for (int j = k + 1; j <= i; ++j) at(i, j) = fmaf(-factor, at(j, k), at(i, j));
                at(i, k) = factor;
            }
        }
        return regular;
    }

    // From the factors: the variance of the prediction at a point, in x plus y, for unit noise. At
    // an inlier that is its leverage.
    __device__ float variance(float2 point) const {
        float sum = 0;
        rows(point, [&](auto row) {
            float solved[FREEDOMS] = {};
#pragma unroll
            for (int i = 0; i < row.SIZE; ++i) solved[row.columns[i]] = row.values[i];
#pragma unroll
            for (int i = 0; i < FREEDOMS; ++i) {
#pragma unroll
                for (int j = 0; j < i; ++j) solved[i] = fmaf(-at(i, j), solved[j], solved[i]);
                sum = fmaf(square(solved[i]), at(i, i), sum);
            }
        });
        return sum;
    }
};

struct Region {  // a disc, in local target units
    float2 centre;
    float radius;

    // The mean at the corners of the upright square inside it.
    __device__ float variance(const Layout& factors) const {
        const float half = radius * 0.70710678f;
        const float2 corner = {centre.x + (lane() & 1 ? half : -half),
                               centre.y + (lane() & 2 ? half : -half)};
        return warp_total(factors.variance(corner)) / WARP;
    }
};

struct Leverage {
    float value;
    int row;
};

// The inlier with the most, the first of equals, but for those whose rows are `left_out`.
__device__ static Leverage most_leverage(const Fit& fit, Pairs pairs, float threshold,
                                         const Layout& factors, const int (&left_out)[STRAYS]) {
    __shared__ Leverage of_warps[WARP];
    const auto warp_best = [](Leverage own) {
        const int bits = __float_as_int(own.value), most = warp_max(bits);
        return Leverage{__int_as_float(most), -warp_max(bits == most ? -own.row : -0x7fffffff)};
    };
    Leverage best = {};
    pairs.share_out([&](float4 given, float, int row) {
        const float4 pair = fit.frame.local(given);
        bool counts = is_inlier(fit, pair, threshold);
#pragma unroll
        for (int other : left_out) counts &= row != other;
        const float value = counts ? factors.variance(target_of(pair)) : 0;
        if (value > best.value) best = {value, row};
    });
    best = warp_best(best);
    __syncthreads();  // `of_warps` may still be in use from the call before
    if (lane() == 0) of_warps[warp()] = best;
    __syncthreads();
    return warp_best(lane() < blockDim.x / WARP ? of_warps[lane()] : Leverage{});
}

// `noise` is the variance of a target's x or y. Without its `strays` inliers of most leverage, the
// layout need only be wider than that noise, as for a fundamental matrix.
__device__ inline bool fixes_model(const Fit& fit, Pairs pairs, float threshold, Layout layout,
                                   Region region, float noise, int strays) {
    int left_out[STRAYS];
#pragma unroll
    for (int& row : left_out) row = -1;
#pragma unroll 1
    for (bool is_strict = MODEL != FUNDAMENTAL;; --strays, is_strict = false) {
        Layout factors = layout;
        if (!factors.factorise()) return false;
        const float inliers = layout.at(0, 0), gain = inliers * region.variance(factors);
        const float averaged = is_strict ? fminf(inliers, MAX_AVERAGED) : MAX_AVERAGED;
        const float limit = square(MAX_DOUBT * region.radius) * averaged;
        const bool is_sample = is_strict && inliers == SAMPLE;  // the search takes no singular one
        if (!(gain * noise <= limit && (is_sample || gain <= square(MAX_GAIN)))) return false;
        if (strays <= 0) return true;
        const Leverage most = most_leverage(fit, pairs, threshold, factors, left_out);
        if (min(strays, EPIPOLAR_STRAYS) * most.value < MAX_LEVERAGE) return true;
        layout.add(target_of(fit.frame.local(pairs.at[most.row])), -1);
#pragma unroll
        for (int i = 0; i < STRAYS; ++i)
            if (i == strays - 1) left_out[i] = most.row;
    }
}
