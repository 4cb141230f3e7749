// Fit a patch to a frame, in inverse compositional steps (Baker and Matthews 2004).
//
// A grid's *mismatch* is its robust squared difference after gain and bias, over its variance. The
// *cost* is the mean logarithm of the mismatches, so a grid that fits badly, because it reaches
// another motion or has nothing but noise, has little say.
//
// A warp takes one grid, with a few samples to each lane. Each thread of the block gets the result.
#pragma once
#include "common/solve.cuh"
#include "paths/patch.cuh"

constexpr float NOISE = 30;  // squared grey levels over the three channels, added to each variance
constexpr float PLAIN = 0.1f;          // the mismatch of two blank grids
constexpr float MIN_MISMATCH = 0.01f;  // what resampling alone leaves
// The mismatch gains this if one side is blank and the other is not, which the gain would excuse.
constexpr float FADED = 0.2f;
constexpr float OUTLIER = 0.5f;  // a squared difference of this share of the variance counts half
// So much of a difference in mean colour counts, after brightness. Black has these grey levels.
constexpr float TINT = 0.3f, BLACK = 10;
constexpr float OVERSTEP = 1.1f;  // reweighted steps fall short

// How hard a fit is held to where it began.
struct Stiffness {
    float shift;  // for each squared unit
    float warp;   // zero for a fit that only shifts
};

// Lane k gets the warp's total of values[k % COUNT]. Each round halves what a lane holds.
template <int COUNT>
__device__ inline float total_by_lane(float (&values)[COUNT]) {
#pragma unroll
    for (int half = COUNT / 2; half; half /= 2) {
        const bool is_upper = lane() & half;
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) {
            if (i >= half) continue;
            const float given = is_upper ? values[i] : values[i + half];
            values[i] =
                (is_upper ? values[i + half] : values[i]) + __shfl_xor_sync(ALL_LANES, given, half);
        }
    }
    for (int step = COUNT; step < WARP; step *= 2)
        values[0] += __shfl_xor_sync(ALL_LANES, values[0], step);
    return values[0];
}

// Replaces each value by its total over the warp.
template <int COUNT>
__device__ inline void warp_totals(float (&values)[COUNT]) {
    const float total = total_by_lane(values);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] = __shfl_sync(ALL_LANES, total, i);
}

// This lane's samples of a patch.
struct Template {
    float4 colours[SAMPLES_EACH];  // less the grid's mean, with their weights
    float4 across[SAMPLES_EACH];   // the gradients, likewise less their means
    float4 down[SAMPLES_EACH];
    float2 offsets[SAMPLES_EACH];
    float4 mean;
    float weight;  // of the whole grid

    __device__ Template(const Patch& patch, const Shares* trust) {
        const float4* cells = patch.cells[warp()];
        float sums[16] = {};
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i) {
            const int sample = lane() + i * WARP, cell = cell_of(min(sample, SAMPLES - 1));
            colours[i] = cells[cell], offsets[i] = offset_of(cell);
            across[i] = add_scaled({}, 0.5f, cells[cell + 1] - cells[cell - 1]);
            down[i] = add_scaled({}, 0.5f, cells[cell + ROW] - cells[cell - ROW]);
            colours[i].w *= sample >= SAMPLES ? 0 : trust ? (*trust)[warp()][cell] : 1;
            add(sums, colours[i].w, colours[i]), add(sums + 3, colours[i].w, across[i]);
            add(sums + 6, colours[i].w, down[i]), sums[9] += colours[i].w;
        }
        warp_totals(sums);
        weight = sums[9], mean = mean_of(sums, weight);
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i) {
            const float own = colours[i].w;
            colours[i] = colours[i] - mean, colours[i].w = own;
            across[i] = across[i] - mean_of(sums + 3, weight);
            down[i] = down[i] - mean_of(sums + 6, weight);
        }
    }

    __device__ static void add(float* sums, float weight, float4 colour) {
        sums[0] = fmaf(weight, colour.x, sums[0]), sums[1] = fmaf(weight, colour.y, sums[1]);
        sums[2] = fmaf(weight, colour.z, sums[2]);
    }
    __device__ static float4 mean_of(const float* sums, float weight) {
        return add_scaled({}, reciprocal(weight), {sums[0], sums[1], sums[2]});
    }
};

// How one grid differs from the frame at a pose.
struct Comparison {
    float4 residuals[SAMPLES_EACH];  // with their weights in the next step
    float mismatch;

    __device__ Comparison(const View& view, const Template& of, const Pose& pose) {
        float4 seen[SAMPLES_EACH];
        float weights[SAMPLES_EACH], sums[16] = {};
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i) {
            const float4 colour = view.mine().sample(pose, of.offsets[i]), own = of.colours[i];
            const float weight = weights[i] = own.w * colour.w;
            seen[i] = colour - of.mean;
            Template::add(sums, weight, own), Template::add(sums + 3, weight, seen[i]);
            sums[6] = fmaf(weight, dot(own, own), sums[6]);
            sums[7] = fmaf(weight, dot(seen[i], seen[i]), sums[7]), sums[8] += weight;
        }
        warp_totals(sums);
        const float weight = sums[8];
        const float4 was = Template::mean_of(sums, weight),
                     is = Template::mean_of(sums + 3, weight);
        const float before = fmaxf(sums[6] / weight - dot(was, was), 0);
        const float after = fmaxf(sums[7] / weight - dot(is, is), 0);
        const float gain = quick_sqrt((before + NOISE) / (after + NOISE));
        const float variance = before + gain * gain * after + NOISE;
        const float4 bias = add_scaled(add_scaled(was, -gain, is), TINT, tint(of.mean, was, is));

        float sum = 0;
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i) {
            residuals[i] = add_scaled(bias - of.colours[i], gain, seen[i]);
            const float squared = dot(residuals[i], residuals[i]);
            const float share = reciprocal(1 + squared * reciprocal(OUTLIER * variance));
            sum = fmaf(weights[i] * share, squared, sum);
            residuals[i].w = weights[i] * share * share;
        }
        mismatch = (warp_total(sum) / weight + PLAIN * NOISE) / variance + MIN_MISMATCH +
                   FADED * square(NOISE / (before + NOISE) - NOISE / (after + NOISE));
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i)
            residuals[i].w *= reciprocal(of.weight * variance * mismatch);
    }

    // The two means are given from `base`.
    __device__ static float4 tint(float4 base, float4 was, float4 is) {
        const float4 ones = {1, 1, 1}, floor = add_scaled(base, BLACK, ones);
        was = add_scaled(floor, 1, was), is = add_scaled(floor, 1, is);
        return add_scaled({}, dot(was, ones) / dot(is, ones), is) - was;
    }
};

// The normal equations for a shift, and the warp's columns. Each of those three is a pair, and
// each pair of pairs has the sums xx, xy and yy.
struct Equations {
    static constexpr int PRODUCTS = 0, PULLS = 18, COST = 24;
    float sums[WARP];

    __device__ Equations(const View& view, const Template& of, const Comparison& found) : sums{} {
        __shared__ float of_grids[GRIDS][WARP];
#pragma unroll
        for (int i = 0; i < SAMPLES_EACH; ++i) {
            const float4 x = of.across[i], y = of.down[i], residual = found.residuals[i];
            const float tensor[] = {dot(x, x), dot(x, y), dot(y, y)};
            const float pull[] = {dot(x, residual), dot(y, residual)};
            const float arms[] = {reciprocal(view.mine().spacing), of.offsets[i].x,
                                  of.offsets[i].y};
#pragma unroll
            for (int a = 0; a < 3; ++a) {
                const float arm = residual.w * arms[a];
                for (int k = 0; k < 2; ++k) add(PULLS + 2 * a + k, arm, pull[k]);
                for (int b = 0; b <= a; ++b)
                    for (int k = 0; k < 3; ++k) add(pair(a, b) + k, arm * arms[b], tensor[k]);
            }
        }
        sums[COST] = lane() ? 0 : logf(found.mismatch);
        const float total = total_by_lane(sums);
        __syncthreads();  // the last call's readers are done
        of_grids[warp()][lane()] = total;
        __syncthreads();
#pragma unroll
        for (int i = 0; i <= COST; ++i)
            sums[i] = (of_grids[0][i] + of_grids[1][i] + of_grids[2][i] + of_grids[3][i]) / GRIDS;
    }

    // `travelled` has the steps so far, and takes this one.
    __device__ void step(Pose& pose, Stiffness stiffness, float (&travelled)[6]) const {
        constexpr float RIGID = 1e20f;
        float matrix[6][6], x[6];
#pragma unroll
        for (int i = 0; i < 6; ++i) {
            const float hold = i < 2 ? stiffness.shift : stiffness.warp ? stiffness.warp : RIGID;
#pragma unroll
            for (int j = 0; j < 6; ++j)
                if (j >= i) matrix[i][j] = sums[pair(j / 2, i / 2) + i % 2 + j % 2];
            matrix[i][i] += hold;
            x[i] = sums[PULLS + i] - (hold < RIGID ? hold * travelled[i] : 0);
        }
        solve_normal(matrix, x);
#pragma unroll
        for (int i = 0; i < 6; ++i) x[i] *= OVERSTEP, travelled[i] += x[i];
        pose.place = pose.place - pose.warp * float2{x[0], x[1]};
        pose.warp = pose.warp * Linear{1 - x[2], -x[4], -x[3], 1 - x[5]};
    }

  private:
    __device__ static int pair(int a, int b) { return PRODUCTS + 3 * (a * (a + 1) / 2 + b); }
    __device__ void add(int index, float a, float b) { sums[index] = fmaf(a, b, sums[index]); }
};

struct Fit {
    Pose pose;
    float cost;
    float grid_cost;  // of this warp's grid alone
};

// `trust` may be null. It is called from many places, and one copy compiles several times sooner.
__device__ __noinline__ Fit align(const View& view, const Patch& patch, const Shares* trust,
                                  Pose pose, int steps, Stiffness stiffness = {}) {
    const Template of(patch, trust);
    stiffness.shift /= square(view.unit);
    float travelled[6] = {};
#pragma unroll 1
    for (;; --steps) {
        const Comparison comparison(view, of, pose);
        const Equations equations(view, of, comparison);
        if (!steps) return {pose, equations.sums[Equations::COST], logf(comparison.mismatch)};
        equations.step(pose, stiffness, travelled);
    }
}
