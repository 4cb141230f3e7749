// Each pixel's equations for its displacement (Farnebäck 2003, Two-frame motion estimation based on
// polynomial expansion), with the weights and the damping of cv2.calcOpticalFlowFarneback.
#pragma once
#include "flow/dense/expansion.cuh"

// The normal equations [XX XY; XY YY] flow = [X; Y], which a window sums.
enum Term { XX, XY, YY, X, Y };
constexpr int TERMS = 5;
constexpr float DAMPING = 1e-3f;  // added to the determinant

struct Equations {
    float terms[TERMS];
};

// The flow that an iteration starts from: the last one's, or else the coarser level's.
struct Start {
    Plane<float2> last;
    Resized coarser;
};

// Expansions near an edge count for less, since they saw repeated pixels.
__device__ inline float edge_weight(int i, int count) {
    const int distance = min(i, count - 1 - i);
    return distance < 2 ? 0.14f : distance < 5 ? 0.4472f : 1;
}

// The second frame's expansion is taken where `flow` leads. Outside that frame it has no slope.
__device__ inline Equations equations_at(const Expansions& both, int x, int y, float2 flow) {
    const int from = blockIdx.z, to = 1 - from, width = both.width;
    const Split across(x + flow.x), down(y + flow.y);
    const bool inside = (unsigned(across.whole) < unsigned(width - 1)) &
                        (unsigned(down.whole) < unsigned(both.height - 1));
    const int here = y * width + x;
    const int there = computed(inside ? down.whole * width + across.whole : 0);
    const float4 own = __ldg(both.terms.of(from) + here);
    const float own_mixed = __ldg(both.mixed.of(from) + here);
    const float4* terms = both.terms.of(to) + there;
    const float* mixed = both.mixed.of(to) + there;
    const float4 a = __ldg(terms), b = __ldg(terms + 1), c = __ldg(terms + width),
                 d = __ldg(terms + width + 1);
    const float4 e = {__ldg(mixed), __ldg(mixed + 1), __ldg(mixed + width),
                      __ldg(mixed + width + 1)};
    const float s = across.rest, t = down.rest;
    const float w00 = (1 - s) * (1 - t), w01 = s * (1 - t), w10 = (1 - s) * t, w11 = s * t;
    const auto blend = [&](float p, float q, float r, float u, float otherwise) {
        return inside ? fmaf(w11, u, fmaf(w10, r, fmaf(w01, q, w00 * p))) : otherwise;
    };
    const float half = 0.5f * edge_weight(x, width) * edge_weight(y, both.height);
    const float xx = half * (own.z + blend(a.z, b.z, c.z, d.z, own.z));
    const float yy = half * (own.w + blend(a.w, b.w, c.w, d.w, own.w));
    const float xy = half * (own_mixed + blend(e.x, e.y, e.z, e.w, own_mixed));
    const float dx =
        fmaf(xx, flow.x, fmaf(xy, flow.y, half * (own.x - blend(a.x, b.x, c.x, d.x, 0))));
    const float dy =
        fmaf(xy, flow.x, fmaf(yy, flow.y, half * (own.y - blend(a.y, b.y, c.y, d.y, 0))));
    return {fmaf(xx, xx, xy * xy), (xx + yy) * xy, fmaf(yy, yy, xy * xy), fmaf(xx, dx, xy * dy),
            fmaf(xy, dx, yy * dy)};
}

// a * b - c * d, rounded as if once. Along an edge the two nearly cancel, and cv2 takes doubles.
__device__ inline float cross(float a, float b, float c, float d) {
    const float product = c * d;
    return fmaf(a, b, -product) - fmaf(c, d, -product);
}

// `damping` is DAMPING for sums that are means, and scales with the square of their weight.
__device__ inline float2 solve(const float (&sums)[TERMS], float damping) {
    const float inverse = reciprocal(cross(sums[XX], sums[YY], sums[XY], sums[XY]) + damping);
    return {cross(sums[YY], sums[X], sums[XY], sums[Y]) * inverse,
            cross(sums[XX], sums[Y], sums[XY], sums[X]) * inverse};
}
