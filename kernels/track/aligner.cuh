// The affine alignment of a track's template to a frame by inverse compositional Gauss-Newton
// (Baker and Matthews 2004). The warped frame is fitted as a sum of 11 images made from the
// template: a constant, the template, three second derivatives, and six for the warp. The first
// five are a linear appearance model (Hager and Belhumeur 1998) for bias, gain and blur.
//
// One warp of threads takes one template. The patch is cut into runs of 7 pixels down a column, and
// a lane has two, so that a warp's loads fall on few rows.
#pragma once
#include "track/template.cuh"

struct Alignment {
    float2 point;
    Linear shape;                    // from the template to the frame
    float score = 0;                 // the correlation, after allowing for blur
    float uncertainty = infinity();  // pixels; infinite if it is outside, or went out of reach
};

constexpr int RUN = 7, RUNS = PATCH * PATCH / RUN, RUNS_OF_LANE = (RUNS + WARP - 1) / WARP;
static_assert(PATCH % RUN == 0);
constexpr int PRODUCTS = TERMS * (TERMS + 1) / 2, SUMS_AT_ONCE = 22;

// One of this lane's runs. A spare one repeats the last, and counts for nothing.
struct Run {
    int column, row;  // of its first pixel, in the patch
    bool is_real;

    __device__ explicit Run(int turn) : is_real(turn * WARP + lane() < RUNS) {
        const unsigned index = min(turn * WARP + lane(), RUNS - 1);
        column = index % PATCH, row = index / PATCH * RUN;
    }
    // From the patch's centre.
    __device__ float2 place(int pixel) const {
        return {float(column - RADIUS), float(row - RADIUS) + pixel};
    }
};

struct PatchPixel {
    float4 appearance;  // the terms after the constant
    float2 gradient;
    float weight;
};

// Down a run x is fixed, so two of the terms are the last two times a constant. Sums leave those
// two out, and take the last two apart for each run.
constexpr int X_TERM = TERMS - 2;
__device__ constexpr bool is_times_x(int term) { return term == 5 || term == 7; }
__device__ constexpr int without_x(int term) { return term == 5 ? 9 : term == 7 ? 10 : term; }

__device__ inline void make_terms(const PatchPixel& pixel, float y, float (&terms)[TERMS]) {
    const float4 a = pixel.appearance;
    const float2 g = pixel.gradient;
    const float all[] = {1, a.x, a.y, a.z, a.w, 0, g.x * y, 0, g.y * y, g.x, g.y};
#pragma unroll
    for (int i = 0; i < TERMS; ++i) terms[i] = all[i];
}

struct AlignmentMemory {                         // shared
    float4 appearance[RUNS_OF_LANE][RUN][WARP];  // the parts of each PatchPixel
    float2 gradients[RUNS_OF_LANE][RUN][WARP];
    float weights[RUNS_OF_LANE][RUN][WARP];
    alignas(16) float parts[SUMS_AT_ONCE][WARP + 4];  // the extra four avoid bank conflicts
    alignas(16) float totals[(PRODUCTS - 1) / SUMS_AT_ONCE * SUMS_AT_ONCE + WARP];

    // Of this lane's runs.
    __device__ PatchPixel at(int turn, int y) const {
        return {appearance[turn][y][lane()], gradients[turn][y][lane()], weights[turn][y][lane()]};
    }
    __device__ void put(int turn, int y, const PatchPixel& pixel) {
        appearance[turn][y][lane()] = pixel.appearance;
        gradients[turn][y][lane()] = pixel.gradient, weights[turn][y][lane()] = pixel.weight;
    }
};

// The template around one run, which a lane reads once.
class Neighbourhood {
  public:
    __device__ Neighbourhood(const Template& patch, const Run& run) {
        const uchar* first = patch.pixels + run.row * STORED + run.column;
#pragma unroll
        for (int row = 0; row < RUN + 4; ++row)
#pragma unroll
            for (int column = 0; column < 5; ++column)
                pixels_[row][column] = first[row * STORED + column];
    }

    // `middle` is any typical pixel; taking it off keeps the sums small.
    __device__ PatchPixel pixel(int y, float middle, float weight) const {
        const float dx = fmaf(3, slope(y - 1) + slope(y + 1), 10 * slope(y));
        const float dy = smoothed(y + 1) - smoothed(y - 1);
        const float dxx = fmaf(-2, at(0, y), at(2, y) + at(-2, y));
        const float dyy = fmaf(-2, at(0, y), at(0, y + 2) + at(0, y - 2));
        const float dxy = slope(y + 1) - slope(y - 1);
        return {{at(0, y) - middle, dxx, dyy, dxy}, {dx / 32, dy / 32}, weight};
    }

  private:
    __device__ float at(int x, int y) const { return pixels_[y + 2][x + 2]; }
    __device__ float slope(int y) const { return at(1, y) - at(-1, y); }
    __device__ float smoothed(int y) const { return fmaf(3, at(1, y) + at(-1, y), 10 * at(0, y)); }

    float pixels_[RUN + 4][5];
};

class Aligner {
  public:
    __device__ Aligner(const Image& image, const Rules& rules, AlignmentMemory& memory)
        : image_(image), rules_(rules), memory_(memory) {}

    __device__ Alignment align(const Template& patch, float2 start, Linear shape) {
        float2 centre = start - shape * patch.offset();
        if (!(is_near_image(centre) && shape.stretch() < MAX_STRETCH)) return {start, shape};
        prepare(patch, centre, shape);
        if (!(weight_ > MIN_WEIGHT)) return {start, shape};

        float moved[6] = {}, score = 0;  // xx, xy, yx, yy, x, y
        bool diverged = false;
#pragma unroll 1
        for (int steps = 0; steps < MAX_STEPS; ++steps) {
            float step[6];
            if (!solve_step(centre, shape, moved, step, score) && steps == 0) return {start, shape};
            centre = centre - shape * float2{step[4], step[5]};
            shape = shape * Linear{1 - step[0], -step[1], -step[2], 1 - step[3]};
            bool converged = true;
            diverged = false;
#pragma unroll
            for (int i = 0; i < 6; ++i) {
                moved[i] += step[i];
                converged &= fabsf(step[i]) <= (i < 4 ? CONVERGED_SHAPE : CONVERGED_SHIFT);
                diverged |= !(fabsf(moved[i]) < (i < 4 ? MAX_DEFORMATION : rules_.reach));
            }
            if (converged || diverged) break;
        }
        const float2 point = centre + shape * patch.offset();
        const bool located = !diverged && is_inside(point, image_);
        return {point, shape, score, located ? uncertainty(score) : infinity()};
    }

  private:
    __device__ static constexpr int index(int i, int j) { return i * (i + 1) / 2 + j; }

    // These use & for &&, which could be a branch.
    __device__ bool is_near_image(float2 p) const {
        return (p.x > -RADIUS) & (p.y > -RADIUS) & (p.x < image_.width + RADIUS) &
               (p.y < image_.height + RADIUS);
    }
    __device__ bool is_clear_of_edge(float2 p) const {
        return (p.x >= 0.5f) & (p.y >= 0.5f) & (p.x <= image_.width - 1.5f) &
               (p.y <= image_.height - 1.5f);
    }

    // The image from (-RADIUS, -RADIUS) on, so that no offset is negative.
    struct Rows {
        const uchar *above, *below;
    };
    __device__ Rows first_rows() const {
        const uchar* first = image_.origin.mine() - RADIUS * (image_.pitch + 1);
        return {first, first + image_.pitch};
    }

    __device__ float sample(Rows rows, float2 p) const {
        const Split x(fminf(fmaxf(p.x, -RADIUS), image_.width - 1 + RADIUS));
        const Split y(fminf(fmaxf(p.y, -RADIUS), image_.height - 1 + RADIUS));
        const unsigned at = computed((y.whole + RADIUS) * image_.pitch + x.whole + RADIUS);
        const uchar *above = rows.above + at, *below = rows.below + at;
        const float a = __ldg(above), b = __ldg(above + 1), c = __ldg(below), d = __ldg(below + 1);
        const float upper = fmaf(x.rest, b - a, a), lower = fmaf(x.rest, d - c, c);
        return fmaf(y.rest, lower - upper, upper);
    }

    // A bit for each pixel of a run that is inside both frames.
    __device__ unsigned counted(const Run& run, float2 origin, float2 centre,
                                const Linear& shape) const {
        const auto counts = [&](int pixel) {
            const float2 p = run.place(pixel);
            return is_clear_of_edge(origin + p) & is_clear_of_edge(centre + shape * p);
        };
        unsigned bits = (1 << RUN) - 1;
        if (!(counts(0) & counts(RUN - 1))) {
#pragma unroll 1
            for (int pixel = 0; pixel < RUN; ++pixel) bits ^= !counts(pixel) << pixel;
        }
        return run.is_real ? bits : 0;
    }

    // Makes the terms, leaving out pixels that are outside either frame, and factors their
    // products as L L'. The diagonal of L is stored inverted.
    __device__ void prepare(const Template& patch, float2 centre, const Linear& shape) {
        const float2 origin = patch.centre();
        const float middle = patch.pixels[STORED * STORED / 2];
#pragma unroll 1
        for (int turn = 0; turn < RUNS_OF_LANE; ++turn) {
            const Run run(turn);
            const unsigned counts = counted(run, origin, centre, shape);
            const Neighbourhood around(patch, run);
#pragma unroll
            for (int y = 0; y < RUN; ++y) {
                const float2 p = run.place(y);
                const float weight = fmaf(-1 / TAPER, fmaf(p.y, p.y, p.x * p.x), 1);
                memory_.put(turn, y, around.pixel(y, middle, counts >> y & 1 ? weight : 0));
            }
        }
#pragma unroll
        for (float& product : factor_) product = 0;
#pragma unroll 1
        for (int turn = 0; turn < RUNS_OF_LANE; ++turn) add_products(turn);
        add_up(factor_);

        weight_ = factor_[0];
        energy_ =
            factor_[index(1, 1)] - factor_[1] * factor_[1] * reciprocal(weight_) + TINY * weight_;
#pragma unroll
        for (int i = 1; i < TERMS; ++i)
            factor_[index(i, i)] += i == 1 ? TINY * weight_ : (TINY + prior(i)) * energy_;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
#pragma unroll
            for (int j = 0; j <= i; ++j) {
                float rest = factor_[index(i, j)];
#pragma unroll
                for (int k = 0; k < j; ++k)
                    rest = fmaf(-factor_[index(i, k)], factor_[index(j, k)], rest);
                factor_[index(i, j)] = j < i ? rest * factor_[index(j, j)] : rsqrtf(rest);
            }
        }
    }

    // Adds a run's part to the weighted product of each two terms.
    __device__ void add_products(int turn) {
        const float2 first = Run(turn).place(0);
        float of_run[TERMS - X_TERM][TERMS] = {};
        // Unrolled, the alignment outgrows the instruction cache and takes an eighth longer.
        PatchPixel next = memory_.at(turn, 0);
#pragma unroll 1
        for (int y = 0; y < RUN; ++y) {
            float terms[TERMS];
            const float weight = next.weight;
            make_terms(next, first.y + y, terms);
            next = memory_.at(turn, min(y + 1, RUN - 1));
#pragma unroll
            for (int i = 0; i < TERMS; ++i)
#pragma unroll
                for (int j = 0; j <= i; ++j) {
                    if (is_times_x(i) || is_times_x(j)) continue;
                    float& sum = i < X_TERM ? factor_[index(i, j)] : of_run[i - X_TERM][j];
                    sum = fmaf(terms[i], weight * terms[j], sum);
                }
        }
#pragma unroll
        for (int i = 0; i < TERMS; ++i)
#pragma unroll
            for (int j = 0; j <= i; ++j) {
                const int high = max(without_x(i), without_x(j)),
                          low = min(without_x(i), without_x(j));
                if (high < X_TERM) continue;
                const float scale = (is_times_x(i) ? first.x : 1) * (is_times_x(j) ? first.x : 1);
                factor_[index(i, j)] =
                    fmaf(scale, of_run[high - X_TERM][low], factor_[index(i, j)]);
            }
    }

    __device__ float prior(int term) const {
        return term < APPEARANCE ? rules_.blur_prior : term < TERMS - 2 ? rules_.shape_prior : 0;
    }

    // Returns false if the frame there is nothing like the template.
    __device__ bool solve_step(float2 centre, const Linear& shape, const float (&moved)[6],
                               float (&step)[6], float& score) {
        float sums[TERMS + 1] = {};  // the frame's product with each term, and with itself
        const Rows rows = first_rows();
        const float middle = sample(rows, centre);
#pragma unroll 1
        for (int turn = 0; turn < RUNS_OF_LANE; ++turn) {
            const float2 place = Run(turn).place(0), first = centre + shape * place;
            float2 of_run = {};
#pragma unroll
            for (int y = 0; y < RUN; ++y) {
                const PatchPixel pixel = memory_.at(turn, y);
                const float2 at = {fmaf(y, shape.xy, first.x), fmaf(y, shape.yy, first.y)};
                const float value = sample(rows, at) - middle;
                const float weighted = pixel.weight * value, down = weighted * (place.y + y);
                const float4 a = pixel.appearance;
                const float2 g = pixel.gradient;
                const float factors[] = {1, a.x, a.y, a.z, a.w};
#pragma unroll
                for (int i = 0; i < APPEARANCE; ++i) sums[i] = fmaf(factors[i], weighted, sums[i]);
                sums[6] = fmaf(g.x, down, sums[6]), sums[8] = fmaf(g.y, down, sums[8]);
                of_run = {fmaf(g.x, weighted, of_run.x), fmaf(g.y, weighted, of_run.y)};
                sums[TERMS] = fmaf(value, weighted, sums[TERMS]);
            }
            sums[5] = fmaf(place.x, of_run.x, sums[5]), sums[7] = fmaf(place.x, of_run.y, sums[7]);
            sums[X_TERM] += of_run.x, sums[X_TERM + 1] += of_run.y;
        }
        add_up(sums);

        // After substitution, each sum is the part of the frame that only its term explains.
        const float energy = sums[TERMS] - sums[0] * sums[0] * reciprocal(weight_) + TINY * weight_;
        const float gain = quick_sqrt(energy * reciprocal(energy_));
        float explained = 0;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            if (i >= APPEARANCE) sums[i] -= gain * energy_ * prior(i) * moved[i - APPEARANCE];
#pragma unroll
            for (int j = 0; j < i; ++j) sums[i] = fmaf(-factor_[index(i, j)], sums[j], sums[i]);
            sums[i] *= factor_[index(i, i)];
            if (i > 0 && i < APPEARANCE) explained = fmaf(sums[i], sums[i], explained);
        }
        score = fminf(quick_sqrt(explained * reciprocal(energy)), 1);
        const float inverse_gain = reciprocal(gain);
#pragma unroll
        for (int i = TERMS - 1; i >= APPEARANCE; --i) {
#pragma unroll
            for (int j = TERMS - 1; j > i; --j)
                sums[i] = fmaf(-factor_[index(j, i)], sums[j], sums[i]);
            sums[i] *= factor_[index(i, i)];
            step[i - APPEARANCE] = sums[i] * inverse_gain;
        }
        return sums[1] >= rules_.abort_correlation * quick_sqrt(energy);
    }

    // The standard error of the position, in pixels, if the mismatch were noise.
    __device__ float uncertainty(float score) const {
        const float x = factor_[index(TERMS - 2, TERMS - 2)], y = factor_[PRODUCTS - 1];
        const float coupling = factor_[PRODUCTS - 2] * x * y;
        const float variance =
            2 * (1 - score + rules_.min_mismatch) * energy_ * reciprocal(weight_);
        return quick_sqrt(variance * (x * x + y * y + coupling * coupling));
    }

    // Leaves the warp's totals in every lane. It takes a fraction of the instructions of shuffles.
    template <int N>
    __device__ void add_up(float (&values)[N]) {
        static_assert(N <= PRODUCTS);
#pragma unroll
        for (int first = 0; first < N; first += SUMS_AT_ONCE) {
#pragma unroll
            for (int i = 0; i < SUMS_AT_ONCE; ++i)
                if (first + i < N) memory_.parts[i][lane()] = values[first + i];
            __syncwarp();
            // Spare lanes add the last row too, which saves a branch; nothing reads their totals.
            const int row = min(lane(), min(N - first, SUMS_AT_ONCE) - 1);
            float4 total = reinterpret_cast<const float4*>(memory_.parts[row])[0];
#pragma unroll
            for (int i = 1; i < WARP / 4; ++i) {
                const float4 four = reinterpret_cast<const float4*>(memory_.parts[row])[i];
                total = {total.x + four.x, total.y + four.y, total.z + four.z, total.w + four.w};
            }
            memory_.totals[first + lane()] = (total.x + total.y) + (total.z + total.w);
            __syncwarp();
        }
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = memory_.totals[i];
    }

    const Image& image_;
    const Rules& rules_;
    AlignmentMemory& memory_;
    float factor_[PRODUCTS];
    float weight_;  // of the pixels that count
    float energy_;  // of the template, about its mean
};
