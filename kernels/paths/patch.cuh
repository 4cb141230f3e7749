// What a followed point looks like: square grids of colours around it, from close to wide, as an
// eye has them. A sample counts for more if its colour is like the centre's, so that a point near
// an outline follows its own side (Yoon and Kweon 2006).
//
// A block has one point, and each of its warps has one grid.
#pragma once
#include "common/collective.cuh"
#include "flow/dense/plane.cuh"

constexpr int GRIDS = 4, THREADS = 128;
constexpr int REACH = 4;  // samples, each way from the centre
constexpr int SIDE = 2 * REACH + 1, SAMPLES = SIDE * SIDE;
constexpr int ROW = SIDE + 2, CELLS = ROW * ROW;  // with a margin for the gradients
constexpr int SAMPLES_EACH = (SAMPLES + WARP - 1) / WARP, CELLS_EACH = (CELLS + WARP - 1) / WARP;

constexpr float SPREAD = 4;  // samples; of the Gaussian that weighs them
// A sample's weight falls by e for each such distance from the centre's colour: these grey levels,
// and this share of the grid's mean distance.
constexpr float LIKENESS = 20, LIKENESS_SHARE = 0.5f;
constexpr float CENTRE_BLUR = 0.3f;  // the second grid's share in the centre's colour
// A sample outside the frame, or with less than this share of data, has next to no weight.
constexpr float MIN_DATA = 0.75f, MIN_WEIGHT = 0.001f;

struct Pose {
    float2 place;
    Linear warp;  // from the axes of the query's frame
};

// A level of the colour pyramid, and how one grid lies on it.
struct Grid {
    Plane<unsigned> level;
    float scale;    // of the level against the frame
    float spacing;  // of the samples, in the frame's pixels

    // `offset` counts samples. The last component is a weight.
    __device__ float4 sample(const Pose& pose, float2 offset) const {
        const float2 at = scale * (pose.place + spacing * (pose.warp * offset));
        const Straddle x(at.x, level.width), y(at.y, level.height);
        const unsigned words[] = {level.at(x.first, y.first), level.at(x.second, y.first),
                                  level.at(x.first, y.second), level.at(x.second, y.second)};
        const auto mixed = [&](int i) {
            return between(between(byte_as_float(words[0], i), byte_as_float(words[1], i), x.share),
                           between(byte_as_float(words[2], i), byte_as_float(words[3], i), x.share),
                           y.share);
        };
        const float outside = fabsf(at.x - x.first - x.share) + fabsf(at.y - y.first - y.share);
        const float data = (mixed(3) * (1.0f / 255) - MIN_DATA) * (1 / (1 - MIN_DATA));
        return {mixed(0), mixed(1), mixed(2), fmaxf(1 - outside, 0) * fmaxf(data, 0) + MIN_WEIGHT};
    }
};

struct View {
    Grid grids[GRIDS];
    float unit;  // pixels; lengths of motion are in these, so that they grow with the frame

    __device__ const Grid& mine() const { return grids[warp()]; }
    // To its outer edge, as far as a query may lie.
    __device__ bool holds(float2 p) const {
        return p.x >= -0.5f && p.y >= -0.5f && p.x <= grids[0].level.width &&
               p.y <= grids[0].level.height;
    }
    // By the second grid, so that a lone dead pixel hides nothing.
    __device__ bool has_data(float2 p) const {
        const Grid& grid = grids[1];
        const int x = clamp(__float2int_rn(grid.scale * p.x), grid.level.width);
        const int y = clamp(__float2int_rn(grid.scale * p.y), grid.level.height);
        return grid.level.at(x, y) >> 24 >= 128;
    }
};

// Blue, green, red and a weight, which is zero in the margin.
struct Patch {
    float4 cells[GRIDS][CELLS];
};

// A number for each cell.
using Shares = float[GRIDS][CELLS];

__device__ inline float2 offset_of(int cell) {
    return {float(cell % ROW - REACH - 1), float(cell / ROW - REACH - 1)};
}

__device__ inline int cell_of(int sample) { return (sample / SIDE + 1) * ROW + sample % SIDE + 1; }

__device__ inline float nearness(float2 offset) {
    const bool is_margin = fmaxf(fabsf(offset.x), fabsf(offset.y)) > REACH;
    return is_margin ? 0 : expf(squared_distance(offset, {0, 0}) * (-0.5f / (SPREAD * SPREAD)));
}

__device__ inline float4 between(float4 a, float4 b, float share) {
    return {between(a.x, b.x, share), between(a.y, b.y, share), between(a.z, b.z, share),
            between(a.w, b.w, share)};
}

// These three leave the last component out.
__device__ inline float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline float dot(float4 a, float4 b) {
    return fmaf(a.x, b.x, fmaf(a.y, b.y, a.z * b.z));
}
__device__ inline float4 add_scaled(float4 sum, float k, float4 a) {
    return {fmaf(k, a.x, sum.x), fmaf(k, a.y, sum.y), fmaf(k, a.z, sum.z)};
}

// This lane's cells of the patch at a pose. Its cell i is lane() + i * WARP.
struct Glimpse {
    float4 cells[CELLS_EACH];

    __device__ Glimpse(const View& view, const Pose& pose) {
        const float4 centre = between(view.grids[0].sample(pose, {0, 0}),
                                      view.grids[1].sample(pose, {0, 0}), CENTRE_BLUR);
        float distances[CELLS_EACH], sum = 0, weights = 0;
#pragma unroll
        for (int i = 0; i < CELLS_EACH; ++i) {
            const float2 offset = offset_of(lane() + i * WARP);
            const float weight = nearness(offset);
            cells[i] = view.mine().sample(pose, offset), cells[i].w *= weight;
            distances[i] = quick_sqrt(dot(cells[i] - centre, cells[i] - centre));
            sum = fmaf(weight, distances[i], sum), weights += weight;
        }
        const float rate = -1 / (LIKENESS + LIKENESS_SHARE * warp_total(sum) / warp_total(weights));
#pragma unroll
        for (int i = 0; i < CELLS_EACH; ++i) cells[i].w *= expf(rate * distances[i]);
    }

    // Calls visit(its cell in the grid, the colour there).
    template <class Visit>
    __device__ void each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < CELLS_EACH; ++i)
            if (lane() + i * WARP < CELLS) visit(lane() + i * WARP, cells[i]);
    }
};
