// The covariance of each track's step, whichever mode took it. One warp takes a track.
//
// The patches around the step's two ends are compared by one Gauss-Newton step of an affine warp,
// after matching their gain and bias. What that leaves is noise, and gives the usual covariance of
// a least-squares fit. The shift that it finds is the tracker's own error, as when a window that
// only moves follows a patch that grows. Both are smoothed by 3x3 pixels first, so that noise
// counts the same after interpolation or compression. The factors were fitted to rendered clips.
#include "common/collective.cuh"
#include "common/planar.cuh"
#include "common/tracks.cuh"

constexpr int RADIUS = 10, SIDE = 2 * RADIUS + 1, SAMPLED = SIDE + 2;
constexpr int SHAPE = 4, TERMS = 6;    // the shape's, in pixels at the patch's edge; then x and y
constexpr float SHAPE_PRIOR = 0.015f;  // against the patch's mean information on its shift
constexpr float TINY = 1e-4f;          // keeps a flat patch's equations solvable
constexpr float MIN_RESIDUAL = 0.01f;  // squared grey levels, about what rounding leaves

// Smoothed residuals are not independent. Robust mode also fits a shape at both ends of a step.
constexpr float NOISE_FACTOR = 3.0f, ROBUST_NOISE_FACTOR = 3.8f;
constexpr float SHIFT_FACTOR = 1.25f;
constexpr float FALSE_DETAIL = 3.0f;  // noise in the gradients looks like detail, but is none
// Of a deformation, since none is quite affine.
constexpr float SHAPE_ERROR = 0.08f, ROBUST_SHAPE_ERROR = 0.045f;
constexpr float MIN_ERROR = 0.0085f;    // pixels, of interpolation
constexpr float MIN_ROUNDNESS = 1e-4f;  // of the trace, so that floats keep it positive definite

// A new track has one patch. Its noise is estimated as by Immerkaer (1996), from the mean absolute
// second difference. These are the shares of that variance in a residual, and in a false gradient.
constexpr float NOISE_OF_ROUGHNESS = 0.209f, RESIDUAL_SHARE = 0.281f, GRADIENT_SHARE = 0.094f;

struct Filtered {
    float value, x, y;  // smoothed, and its gradient
    float roughness;
};

struct Patch {  // shared
    float pixels[SAMPLED][SAMPLED];

    __device__ void sample(const Image& image, float2 centre) {
        for (int i = lane(); i < SAMPLED * SAMPLED; i += WARP) {
            const Split x(fminf(fmaxf(centre.x + (i % SAMPLED - RADIUS - 1), 0), image.width - 1));
            const Split y(fminf(fmaxf(centre.y + (i / SAMPLED - RADIUS - 1), 0), image.height - 1));
            const uchar *top = image.origin.mine() + y.whole * image.pitch + x.whole,
                        *bottom = top + image.pitch;
            const float above = top[0] + x.rest * (top[1] - top[0]);
            const float below = bottom[0] + x.rest * (bottom[1] - bottom[0]);
            pixels[i / SAMPLED][i % SAMPLED] = above + y.rest * (below - above);
        }
    }

    // Values are counted from the centre's, which keeps their sums small.
    __device__ Filtered at(int column, int row) const {
        float smooth[3], slope[3], bend[3];
#pragma unroll
        for (int i = 0; i < 3; ++i) {
            const float* p = pixels[row + i] + column;
            smooth[i] = (p[0] + 2 * p[1] + p[2]) / 4, slope[i] = (p[2] - p[0]) / 2;
            bend[i] = p[0] - 2 * p[1] + p[2];
        }
        return {(smooth[0] + 2 * smooth[1] + smooth[2]) / 4 - pixels[RADIUS + 1][RADIUS + 1],
                (slope[0] + 2 * slope[1] + slope[2]) / 4, (smooth[2] - smooth[0]) / 2,
                fabsf(bend[0] - 2 * bend[1] + bend[2])};
    }
};

// Eliminates all but the last two unknowns, whose covariance it returns. The last column has the
// right side, and gets the solution.
__device__ inline Linear solve(float (&rows)[TERMS][TERMS + 1]) {
    Linear covariance;
#pragma unroll
    for (int i = 0; i < TERMS; ++i) {
        if (i == SHAPE) {
            const float xx = rows[i][i], xy = rows[i][i + 1], yy = rows[i + 1][i + 1];
            const float k = 1 / (xx * yy - xy * xy);
            covariance = {k * yy, -k * xy, -k * xy, k * xx};
        }
#pragma unroll
        for (int j = i + 1; j < TERMS; ++j) {
            const float share = rows[i][j] / rows[i][i];
#pragma unroll
            for (int k = j; k <= TERMS; ++k) rows[j][k] -= share * rows[i][k];
        }
    }
#pragma unroll
    for (int i = TERMS - 1; i >= 0; --i) {
#pragma unroll
        for (int j = i + 1; j < TERMS; ++j) rows[i][TERMS] -= rows[i][j] * rows[j][TERMS];
        rows[i][TERMS] /= rows[i][i];
    }
    return covariance;
}

KERNEL(WARP)
void estimate_covariances(Image previous, Image current, int robust, Tracks tracks,
                          Batched<float4> covariances) {  // (capacity,)
    __shared__ Patch before, after;
    const int row = blockIdx.x;
    if (row >= *tracks.count.mine()) return;
    const float2 start = tracks.previous.mine()[row], end = tracks.points.mine()[row];
    const bool is_new = tracks.ages.mine()[row] == 0;
    before.sample(is_new ? current : previous, start), after.sample(current, end);
    __syncwarp();

    const auto for_each_pixel = [&](auto visit) {
        const auto is_clear = [&](float2 p) {
            return p.x >= 1 && p.y >= 1 && p.x <= current.width - 2 && p.y <= current.height - 2;
        };
        for (int i = lane(); i < SIDE * SIDE; i += WARP) {
            const float2 offset = make_float2(i % SIDE - RADIUS, i / SIDE - RADIUS);
            if (is_clear(start + offset) && is_clear(end + offset))
                visit(1.0f / RADIUS * offset, before.at(i % SIDE, i / SIDE),
                      after.at(i % SIDE, i / SIDE));
        }
    };
    float moments[6] = {};
    for_each_pixel([&](float2, Filtered a, Filtered b) {
        moments[0] += 1, moments[1] += a.value, moments[2] += b.value;
        moments[3] += square(a.value), moments[4] += square(b.value), moments[5] += b.roughness;
    });
#pragma unroll
    for (float& sum : moments) sum = warp_total(sum);
    const float count = fmaxf(moments[0], 1);
    const float first_mean = moments[1] / count, second_mean = moments[2] / count;
    const float gain = sqrtf((fmaxf(moments[3] - first_mean * moments[1], 0) + 1) /
                             (fmaxf(moments[4] - second_mean * moments[2], 0) + 1));

    float rows[TERMS][TERMS + 1] = {}, residual = 0, false_detail = 0;  // of the upper triangle
    for_each_pixel([&](float2 place, Filtered a, Filtered b) {
        const float x = (a.x + gain * b.x) / 2, y = (a.y + gain * b.y) / 2;
        const float difference = a.value - first_mean - gain * (b.value - second_mean);
        const float terms[] = {x * place.x, x * place.y, y * place.x, y * place.y,
                               x,           y,           difference};
#pragma unroll
        for (int i = 0; i < TERMS; ++i)
#pragma unroll
            for (int j = i; j <= TERMS; ++j) rows[i][j] += terms[i] * terms[j];
        residual += square(difference), false_detail += (square(a.x - x) + square(a.y - y)) / 2;
    });
    float right_side[TERMS];
#pragma unroll
    for (int i = 0; i < TERMS; ++i) {
#pragma unroll
        for (int j = i; j <= TERMS; ++j) rows[i][j] = warp_total(rows[i][j]);
        right_side[i] = rows[i][TERMS];
    }
    residual = warp_total(residual), false_detail = warp_total(false_detail);
    if (lane() > 0) return;

    const float information = (rows[SHAPE][SHAPE] + rows[SHAPE + 1][SHAPE + 1]) / 2;
#pragma unroll
    for (int i = 0; i < TERMS; ++i)
        rows[i][i] += TINY + (i < SHAPE ? SHAPE_PRIOR : TINY) * information;
    const Linear unit = solve(rows);
    float deformation = 0;
#pragma unroll
    for (int i = 0; i < TERMS; ++i) {
        residual -= right_side[i] * rows[i][TERMS];
        if (i < SHAPE) deformation += square(rows[i][TERMS]);
    }
    residual = fmaxf(residual, 0) / count;
    if (is_new) {
        const float variance = square(NOISE_OF_ROUGHNESS * moments[5] / count);
        residual = RESIDUAL_SHARE * variance, false_detail = GRADIENT_SHARE * variance * count;
    }
    const float noise = (robust ? ROBUST_NOISE_FACTOR : NOISE_FACTOR) * (residual + MIN_RESIDUAL);
    const float k = FALSE_DETAIL * false_detail;
    const float x = rows[SHAPE][TERMS], y = rows[SHAPE + 1][TERMS];
    const float cross = noise * unit.xy + SHIFT_FACTOR * x * y;
    const Linear widening = {1 + k * unit.xx, k * unit.xy, k * unit.yx, 1 + k * unit.yy};
    const Linear wide = widening *
                        Linear{noise * unit.xx + SHIFT_FACTOR * x * x, cross, cross,
                               noise * unit.yy + SHIFT_FACTOR * y * y} *
                        widening;
    const float least = square(MIN_ERROR) +
                        square(robust ? ROBUST_SHAPE_ERROR : SHAPE_ERROR) * deformation +
                        MIN_ROUNDNESS * (wide.xx + wide.yy);
    covariances.mine()[row] = {wide.xx + least, wide.xy, wide.xy, wide.yy + least};
}
