// A point's look: a running mean of the patches around it on three pyramid levels. Unlike a
// template it changes with the thing that the point is on. Pixels count by how near and how like
// the centre they are (Yoon and Kweon 2006), so a point beside an outline follows its own side.
//
// One block takes one point. A thread has one pixel of a patch, or in a search a few shifts.
#pragma once
#include "common/float_sums.cuh"
#include "common/planar.cuh"
#include "common/ranks.cuh"
#include "common/solve.cuh"
#include "image/grey_at.cuh"

constexpr int THREADS = 256;
constexpr int LOOK_RADIUS = 7, LOOK_SIDE = 2 * LOOK_RADIUS + 1, LOOK_AREA = LOOK_SIDE * LOOK_SIDE;
constexpr int LOOK_LEVELS = 3, LOOK_BYTES = 675;

constexpr float SPREAD = 5;            // a level's pixels: the deviation of the weights
constexpr float CENTRE_SPREAD = 1.5f;  // likewise, for the point itself
constexpr float SUPPORT = 40;          // grey levels from the centre's, at which a weight is 1 / e
constexpr float OUTLIER = 15;          // grey levels of difference that halve a pixel's weight
constexpr float BRIGHTNESS = 0.2f;     // how much a difference of the means counts in a mismatch
constexpr float NOISE_VARIANCE = 20;   // of two patches together
constexpr float FLAT_VARIANCE = 2;  // patches with less than this correlate, as they are both flat

constexpr int WIDE_REACH = 11, NEAR_REACH = 2;  // a level's pixels, each way
constexpr float MISMATCH_FLOOR = 0.05f;         // to a search, matches better than this are alike

constexpr int FIT_STEPS = 5;
constexpr float STIFFNESS = 2;    // against the squared gradient; it damps a change of shape
constexpr float DAMPING = 0.05f;  // squared grey levels per pixel; it damps every term

struct Look {
    uchar pixels[LOOK_LEVELS][LOOK_AREA];  // the finest first
};
static_assert(sizeof(Look) == LOOK_BYTES && LOOK_AREA <= THREADS);

// A pyramid level, read at the frame's coordinates.
struct Level {
    Image image;
    float scale;  // from it to the frame

    // At an offset, in its own pixels, from a point. Beyond the image it repeats the edge.
    __device__ float at(float2 point, float2 offset) const {
        return grey_at(image, 1 / scale * point + offset);
    }
};

// Of the cells of a square that reaches so far from its centre, row by row.
__device__ inline float2 offset_of(int cell, int reach) {
    return {float(cell % (2 * reach + 1) - reach), float(cell / (2 * reach + 1) - reach)};
}

// This thread's pixel of a patch. A spare thread repeats the last, with no weight.
__device__ inline int my_pixel() { return min(int(threadIdx.x), LOOK_AREA - 1); }
__device__ inline float2 my_offset() { return offset_of(my_pixel(), LOOK_RADIUS); }
__device__ inline float my_nearness(float spread) {
    const float squared = squared_distance(my_offset(), {0, 0});
    return threadIdx.x < LOOK_AREA ? expf(-squared / (2 * spread * spread)) : 0;
}

// Weighted sums of a look's and a frame's pixels, each less the look's centre.
struct Moments {
    float weight, look, look_squared, seen, seen_squared, product;

    __device__ float look_variance() const { return look_squared / weight - square(look / weight); }

    __device__ float correlation() const {
        const float a = look / weight, b = seen / weight;
        return (product / weight - a * b + FLAT_VARIANCE) /
               sqrtf((look_variance() + FLAT_VARIANCE) *
                     (seen_squared / weight - b * b + FLAT_VARIANCE));
    }

    // One less the correlation, if they have the same brightness and contrast; or else more.
    __device__ float mismatch() const {
        const float a = look / weight, b = seen / weight;
        const float variances = (look_squared + seen_squared) / weight - a * a - b * b;
        const float covariance = product / weight - a * b;
        return (variances - 2 * covariance + BRIGHTNESS * square(a - b)) /
               (variances + NOISE_VARIANCE);
    }
};

// The two places where a point is likely to be.
struct Expectation {
    float2 first, second;
    float tolerance;  // pixels

    __device__ float miss(float2 p) const {
        return sqrtf(fminf(squared_distance(p, first), squared_distance(p, second)));
    }
    // The factor by which a match there has to be better.
    __device__ float surprise(float2 p) const { return sqrtf(1 + square(miss(p) / tolerance)); }
};

struct Pose {
    float2 point;
    Linear shape;  // from the look to the frame
};

constexpr int MAX_REGION = LOOK_SIDE + 2 * WIDE_REACH;

struct LookMemory {  // shared
    SumMemory sums;
    float region[MAX_REGION * MAX_REGION];
    float2 weighted[LOOK_AREA];  // a pixel's weight, and that times its value
    int best[THREADS / WARP][2];
};

// Matches one level of a look to a frame. Every thread of the block must make each call.
class LookMatcher {
  public:
    __device__ LookMatcher(const uchar* pixels, const Level& level, LookMemory& memory)
        : pixels_(pixels),
          level_(level),
          memory_(memory),
          centre_(pixels[LOOK_AREA / 2]),
          value_(pixels[my_pixel()] - centre_),
          weight_(my_nearness(SPREAD) * expf(-fabsf(value_) / SUPPORT)) {}

    // The best of all whole shifts within reach of a point.
    __device__ float2 search(float2 point, int reach, const Expectation& expectation) const {
        const int side = LOOK_SIDE + 2 * reach, across = 2 * reach + 1;
        __syncthreads();  // the last search has read what is written here
        for (int i = threadIdx.x; i < side * side; i += THREADS)
            memory_.region[i] = level_.at(point, offset_of(i, LOOK_RADIUS + reach)) - centre_;
        if (threadIdx.x < LOOK_AREA) memory_.weighted[threadIdx.x] = {weight_, weight_ * value_};
        const Moments own = moments(0, weight_);

        float lowest = infinity();
        int choice = 0;
        for (int shift = threadIdx.x; shift < across * across; shift += THREADS) {
            const float* row = memory_.region + shift / across * side + shift % across;
            Moments sums = own;
#pragma unroll 1
            for (int y = 0; y < LOOK_SIDE; ++y, row += side)
#pragma unroll
                for (int x = 0; x < LOOK_SIDE; ++x) {
                    const float2 factors = memory_.weighted[y * LOOK_SIDE + x];
                    const float seen = factors.x * row[x];
                    sums.seen += seen, sums.seen_squared = fmaf(seen, row[x], sums.seen_squared);
                    sums.product = fmaf(factors.y, row[x], sums.product);
                }
            const float cost = (sums.mismatch() + MISMATCH_FLOOR) *
                               expectation.surprise(point + level_.scale * offset_of(shift, reach));
            if (cost < lowest) lowest = cost, choice = shift;
        }
        return point + level_.scale * offset_of(cheapest(lowest, choice), reach);
    }

    // Inverse compositional Gauss-Newton steps on a bias, a shift and a shape, in which pixels that
    // differ much count little.
    __device__ Pose fit(float2 start) const {
        const float2 p = my_offset(), g = {slope(p.x, 1), slope(p.y, LOOK_SIDE)};
        const float terms[FIT_TERMS] = {1, g.x, g.y, g.x * p.x, g.x * p.y, g.y * p.x, g.y * p.y};
        float moved[FIT_TERMS] = {};
        Pose pose = {start, {}};
#pragma unroll 1
        for (int turn = 0; turn < FIT_STEPS; ++turn) {
            const float error = seen(pose) - value_ - moved[0], weight = inlier_weight(error);
            float sums[FIT_SUMS], step[FIT_TERMS];
#pragma unroll
            for (int i = 0; i < FIT_TERMS; ++i)
#pragma unroll
                for (int j = i; j <= FIT_TERMS; ++j)
                    sums[index(i, j)] = weight * terms[i] * (j < FIT_TERMS ? terms[j] : error);
            block_sums(sums, memory_.sums);
            solve(sums, moved, step);
            pose.point = pose.point - level_.scale * (pose.shape * float2{step[1], step[2]});
            pose.shape = pose.shape * Linear{1 - step[3], -step[4], -step[5], 1 - step[6]};
        }
        return pose;
    }

    // No change of exposure affects it.
    __device__ float correlation(float2 point) const {
        return moments(seen({point, {}}), weight_).correlation();
    }

    // With the weights of the fit.
    __device__ Moments compare(const Pose& pose) const {
        const float value = seen(pose);
        return moments(value, inlier_weight(value - value_));
    }

    // The mean difference at the point itself, in grey levels.
    __device__ float centre_difference(const Pose& pose) const {
        const float weight = my_nearness(CENTRE_SPREAD);
        float sums[] = {weight, weight * fabsf(seen(pose) - value_)};
        block_sums(sums, memory_.sums);
        return sums[1] / sums[0];
    }

  private:
    // The sums are the upper triangle of the normal equations, with their right side.
    static constexpr int FIT_TERMS = 7, FIT_SUMS = FIT_TERMS * (FIT_TERMS + 3) / 2;
    __device__ static constexpr int index(int i, int j) { return j * (j + 1) / 2 + i; }

    // Adds the step to `moved`, which the damping draws back towards zero.
    __device__ static void solve(const float (&sums)[FIT_SUMS], float (&moved)[FIT_TERMS],
                                 float (&step)[FIT_TERMS]) {
        const float damping = DAMPING * sums[0];
        const float stiffness = STIFFNESS * (sums[index(1, 1)] + sums[index(2, 2)]);
        float matrix[FIT_TERMS][FIT_TERMS];
#pragma unroll
        for (int i = 0; i < FIT_TERMS; ++i) {
#pragma unroll
            for (int j = i; j < FIT_TERMS; ++j) matrix[i][j] = sums[index(i, j)];
            step[i] = sums[index(i, FIT_TERMS)];
            const float prior = i < 3 ? damping : damping + stiffness;
            if (i > 0) matrix[i][i] += prior, step[i] -= prior * moved[i];
        }
        solve_normal(matrix, step);
#pragma unroll
        for (int i = 0; i < FIT_TERMS; ++i) moved[i] += step[i];
    }

    __device__ float seen(const Pose& pose) const {
        return level_.at(pose.point, pose.shape * my_offset()) - centre_;
    }

    __device__ float inlier_weight(float error) const {
        return weight_ / (1 + square(error / OUTLIER));
    }

    // Along the axis on which this thread's pixel is at `offset`; one-sided at the patch's edge.
    __device__ float slope(float offset, int stride) const {
        const int back = offset > -LOOK_RADIUS, ahead = offset < LOOK_RADIUS;
        const uchar* mine = pixels_ + my_pixel();
        return float(mine[ahead * stride] - mine[-back * stride]) / (back + ahead);
    }

    __device__ Moments moments(float seen, float weight) const {
        const float a = weight * value_, b = weight * seen;
        float sums[] = {weight, a, a * value_, b, b * seen, a * seen};
        block_sums(sums, memory_.sums);
        return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
    }

    // The choice of the thread with the lowest cost, which is positive; the first of equal ones.
    __device__ int cheapest(float cost, int choice) const {
        const auto of_warp = [](int bits, int choice, int (&best)[2]) {
            best[0] = warp_min(bits);
            best[1] = warp_min(bits == best[0] ? choice : MAX_REGION * MAX_REGION);
        };
        int best[2];
        of_warp(__float_as_int(cost), choice, best);
        if (lane() == 0) memory_.best[warp()][0] = best[0], memory_.best[warp()][1] = best[1];
        __syncthreads();
        const int* other = memory_.best[lane() % (THREADS / WARP)];
        of_warp(other[0], other[1], best);
        return best[1];
    }

    const uchar* const pixels_;
    const Level& level_;
    LookMemory& memory_;
    const float centre_;  // the look's grey level at the point
    const float value_;   // of this thread's pixel, less that
    const float weight_;
};
