// The covariance of each track's step, whichever mode took it. One warp takes a track.
//
// The patches around the step's two ends are compared by one Gauss-Newton step of an affine warp,
// after matching their gain and bias. What that leaves is noise, and gives the usual covariance of
// a least-squares fit. The shift that it finds is the tracker's own error, as when a window that
// only moves follows a patch that grows. Both are smoothed by 3x3 pixels first, so that noise
// counts the same after interpolation or compression. The factors were fitted to rendered clips.
#include "common/collective.cuh"
#include "common/planar.cuh"
#include "common/solve.cuh"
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
};

// A lane has one column of a patch, filtered across. Lanes 1 to SIDE have the columns that count.
struct Column {
    float smooth[SAMPLED], slope[SAMPLED];
    float roughness = 0;  // summed over the rows that are `clear`

    __device__ Column(const Image& image, float2 centre, unsigned clear) {
        const Split x(centre.x), y(centre.y);
        const auto clamped = [](int at, int size) {
            return min(max(at - RADIUS - 1, 0), size - 1);
        };
        const uchar* column = image.origin.mine() + clamped(x.whole + lane(), image.width);
        float rows[SAMPLED + 1], bend[SAMPLED];
#pragma unroll
        for (int i = 0; i <= SAMPLED; ++i)
            rows[i] = __ldg(column + clamped(y.whole + i, image.height) * image.pitch);
        // Values are counted from the centre's, which keeps their sums small.
        const float base = __shfl_sync(ALL_LANES, rows[RADIUS + 1], RADIUS + 1);
#pragma unroll
        for (int i = 0; i < SAMPLED; ++i) {
            const float down = fmaf(y.rest, rows[i + 1] - rows[i], rows[i] - base);
            const float own = fmaf(x.rest, __shfl_down_sync(ALL_LANES, down, 1) - down, down);
            const float left = __shfl_up_sync(ALL_LANES, own, 1);
            const float right = __shfl_down_sync(ALL_LANES, own, 1);
            bend[i] = fmaf(-2, own, left + right);
            smooth[i] = fmaf(0.25f, bend[i], own), slope[i] = (right - left) / 2;
            if (i >= 2 && clear >> (i - 2) & 1)
                roughness += fabsf(fmaf(-2, bend[i - 1], bend[i - 2] + bend[i]));
        }
    }

    __device__ Filtered at(int row) const {
        return {fmaf(2, smooth[row + 1], smooth[row] + smooth[row + 2]) / 4,
                fmaf(2, slope[row + 1], slope[row] + slope[row + 2]) / 4,
                (smooth[row + 2] - smooth[row]) / 2};
    }
};

// A bit for each pixel of this lane's column that has all of its neighbours inside the image.
__device__ inline unsigned clear_rows(const Image& image, float2 centre) {
    const float x = centre.x + (lane() - 1 - RADIUS), y = centre.y + (lane() - RADIUS);
    const unsigned rows =
        __ballot_sync(ALL_LANES, lane() < SIDE && y >= 1 && y <= image.height - 2);
    return lane() >= 1 && lane() <= SIDE && x >= 1 && x <= image.width - 2 ? rows : 0;
}

// The last two unknowns' part of a matrix's inverse, from what `solve_normal` has left of it.
__device__ inline Linear shift_covariance(const float (&left)[TERMS][TERMS]) {
    const float of_x = left[SHAPE][SHAPE], of_y = left[SHAPE + 1][SHAPE + 1];
    const float lean = -left[SHAPE][SHAPE + 1] * of_x;
    return {of_x + lean * lean * of_y, lean * of_y, lean * of_y, of_y};
}

KERNEL(WARP)
void estimate_covariances(Image previous, Image current, int robust, Tracks tracks,
                          Batched<float4> covariances) {  // (capacity,)
    const int row = blockIdx.x;
    if (row >= *tracks.count.mine()) return;
    const float2 start = tracks.previous.mine()[row], end = tracks.points.mine()[row];
    const bool is_new = tracks.ages.mine()[row] == 0;
    const unsigned clear = clear_rows(current, start) & clear_rows(current, end);
    const Column before(is_new ? current : previous, start, clear), after(current, end, clear);

    float moments[6] = {float(__popc(clear)), 0, 0, 0, 0, after.roughness};
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
        if (!(clear >> i & 1)) continue;
        const float a = before.at(i).value, b = after.at(i).value;
        moments[1] += a, moments[2] += b;
        moments[3] = fmaf(a, a, moments[3]), moments[4] = fmaf(b, b, moments[4]);
    }
#pragma unroll
    for (float& sum : moments) sum = warp_total(sum);
    const float count = fmaxf(moments[0], 1);
    const float first_mean = moments[1] / count, second_mean = moments[2] / count;
    const float gain = sqrtf((fmaxf(moments[3] - first_mean * moments[1], 0) + 1) /
                             (fmaxf(moments[4] - second_mean * moments[2], 0) + 1));

    float rows[TERMS][TERMS] = {}, right_side[TERMS] = {}, residual = 0, false_detail = 0;
    const float across = float(lane() - 1 - RADIUS) / RADIUS,
                bias = first_mean - gain * second_mean;
#pragma unroll
    for (int pixel = 0; pixel < SIDE; ++pixel) {
        if (!(clear >> pixel & 1)) continue;
        const Filtered a = before.at(pixel), b = after.at(pixel);
        const float x = fmaf(gain, b.x, a.x) / 2, y = fmaf(gain, b.y, a.y) / 2;
        const float difference = fmaf(-gain, b.value, a.value - bias);
        const float down = float(pixel - RADIUS) / RADIUS;
        const float terms[] = {x * across, x * down, y * across, y * down, x, y};
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
#pragma unroll
            for (int j = i; j < TERMS; ++j) rows[i][j] = fmaf(terms[i], terms[j], rows[i][j]);
            right_side[i] = fmaf(terms[i], difference, right_side[i]);
        }
        residual = fmaf(difference, difference, residual);
        false_detail += (square(a.x - x) + square(a.y - y)) / 2;
    }
    float step[TERMS];
#pragma unroll
    for (int i = 0; i < TERMS; ++i) {
#pragma unroll
        for (int j = i; j < TERMS; ++j) rows[i][j] = warp_total(rows[i][j]);
        step[i] = right_side[i] = warp_total(right_side[i]);
    }
    residual = warp_total(residual), false_detail = warp_total(false_detail);
    if (lane() > 0) return;

    const float information = (rows[SHAPE][SHAPE] + rows[SHAPE + 1][SHAPE + 1]) / 2;
#pragma unroll
    for (int i = 0; i < TERMS; ++i)
        rows[i][i] += TINY + (i < SHAPE ? SHAPE_PRIOR : TINY) * information;
    solve_normal(rows, step);
    const Linear unit = shift_covariance(rows);
    float deformation = 0;
#pragma unroll
    for (int i = 0; i < TERMS; ++i) {
        residual -= right_side[i] * step[i];
        if (i < SHAPE) deformation += square(step[i]);
    }
    residual = fmaxf(residual, 0) / count;
    if (is_new) {
        const float variance = square(NOISE_OF_ROUGHNESS * moments[5] / count);
        residual = RESIDUAL_SHARE * variance, false_detail = GRADIENT_SHARE * variance * count;
    }
    const float noise = (robust ? ROBUST_NOISE_FACTOR : NOISE_FACTOR) * (residual + MIN_RESIDUAL);
    const float k = FALSE_DETAIL * false_detail;
    const float x = step[SHAPE], y = step[SHAPE + 1];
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
