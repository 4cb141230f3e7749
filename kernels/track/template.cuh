// A track's template, and the limits of its alignment in aligner.cuh. One warp takes one template.
#pragma once
#include "common/planar.cuh"
#include "track/rules.cuh"

constexpr int RADIUS = 10, PATCH = 2 * RADIUS + 1;
constexpr int STORED = 25;  // with the margin that the derivatives need
constexpr int TEMPLATE_WORDS = 160;
constexpr int APPEARANCE = 5, TERMS = 11;  // the last six are the warp's: xx, xy, yx, yy, x, y
constexpr int MAX_STEPS = 4;
constexpr float TAPER = 330;      // squared pixels from the centre at which a weight would be zero
constexpr float MIN_WEIGHT = 70;  // a fifth of a whole patch's
constexpr float CONVERGED_SHIFT = 0.02f;  // pixels
constexpr float CONVERGED_SHAPE = 0.01f;
constexpr float MAX_DEFORMATION = 0.4f;  // in one alignment
constexpr float MAX_STRETCH = 3;
constexpr float TINY = 1e-4f;  // keeps a flat patch's equations solvable

struct Template {
    uchar pixels[STORED * STORED + 3];
    float x, y;  // where the point was; the pixels are centred on the nearest whole position
    int spare;

    __device__ float2 centre() const { return {rintf(x), rintf(y)}; }
    __device__ float2 offset() const { return float2{x, y} - centre(); }
};
static_assert(STORED == PATCH + 4 && sizeof(Template) == 4 * TEMPLATE_WORDS);

__device__ inline void copy_template(const Template& from, Template& to) {
    unsigned words[TEMPLATE_WORDS / WARP];  // every load is under way before the first store
    __syncwarp();
#pragma unroll
    for (int i = 0; i < TEMPLATE_WORDS / WARP; ++i)
        words[i] = reinterpret_cast<const unsigned*>(&from)[i * WARP + lane()];
#pragma unroll
    for (int i = 0; i < TEMPLATE_WORDS / WARP; ++i)
        reinterpret_cast<unsigned*>(&to)[i * WARP + lane()] = words[i];
    __syncwarp();
}

// `point` must be inside the image.
__device__ inline void capture(const Image& image, float2 point, Template& patch) {
    const uchar* first = image.origin.mine() + (int(rintf(point.y)) - STORED / 2) * image.pitch +
                         int(rintf(point.x)) - STORED / 2;
    const int column = min(lane(), STORED - 1);
    uchar pixels[STORED];
#pragma unroll
    for (int row = 0; row < STORED; ++row)
        pixels[row] = __ldg(first + (row * image.pitch + column));
    __syncwarp();
    if (lane() < STORED) {
#pragma unroll
        for (int row = 0; row < STORED; ++row) patch.pixels[row * STORED + column] = pixels[row];
    }
    if (STORED * STORED + lane() < sizeof patch.pixels) patch.pixels[STORED * STORED + lane()] = 0;
    if (lane() == 0) patch.x = point.x, patch.y = point.y, patch.spare = 0;
    __syncwarp();
}

// Whether the two frames have the same pixels around a point. Every lane of the warp must call.
__device__ inline bool is_unchanged(const Image& previous, const Image& current, float2 point) {
    const int at = int(rintf(point.y)) * current.pitch + int(rintf(point.x)) +
                   min(lane(), STORED - 1) - STORED / 2;
    const uchar *before = previous.origin.mine() + at, *now = current.origin.mine() + at;
    if (__any_sync(ALL_LANES, __ldg(before) != __ldg(now))) return false;
    bool differs = false;
#pragma unroll 5
    for (int row = -STORED / 2; row <= STORED / 2; ++row)
        differs |= __ldg(before + row * current.pitch) != __ldg(now + row * current.pitch);
    return !__any_sync(ALL_LANES, differs);
}
