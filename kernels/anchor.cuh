// A track's anchor, the patch that it is measured against, and the alignment of one to a frame.
// One warp does each; a lane has every 32nd pixel. tracker/cpu/anchors.py says it plainly.
//
// The frame, seen through an affine warp, is fitted as a sum of 11 images made from the anchor: a
// constant, the anchor, three second derivatives for a change of blur, and six for the warp.
#pragma once
#include "planar.cuh"
#include "rules.cuh"

constexpr int RADIUS = 10, PATCH = 2 * RADIUS + 1, PATCH_AREA = PATCH * PATCH;
constexpr int STORED = PATCH + 4;  // with the margin that the derivatives need
constexpr int ANCHOR_WORDS = 160;
constexpr int APPEARANCE = 5, TERMS = APPEARANCE + 6;
constexpr int MOST_STEPS = 4;
constexpr float TAPER = 1 / 330.f;      // weight lost for each squared pixel from the centre
constexpr float LEAST_WEIGHT = 70;      // a fifth of a whole patch's
constexpr float SETTLED_SHIFT = 0.02f;  // pixels
constexpr float SETTLED_SHAPE = 0.01f;
constexpr float MOST_DEFORMATION = 0.4f;  // in one alignment
constexpr float MOST_STRETCH = 3;
constexpr float TINY = 1e-4f;  // keeps a flat patch's equations solvable

struct Anchor {
    uchar pixels[STORED * STORED + 3];
    float x, y;  // where the point was; the pixels are centred on the nearest whole position
    int spare;

    __device__ float2 centre() const { return {rintf(x), rintf(y)}; }
    __device__ float2 offset() const { return float2{x, y} - centre(); }
};
static_assert(sizeof(Anchor) == 4 * ANCHOR_WORDS);

__device__ inline void copy_anchor(const Anchor& from, Anchor& to) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ANCHOR_WORDS / WARP; ++i)
        reinterpret_cast<unsigned*>(&to)[i * WARP + lane()] =
            reinterpret_cast<const unsigned*>(&from)[i * WARP + lane()];
    __syncwarp();
}

// `point` must be inside the image.
__device__ inline void capture(const Image& image, float2 point, Anchor& anchor) {
    const uchar* first = image.origin.mine() + (int(rintf(point.y)) - STORED / 2) * image.pitch +
                         int(rintf(point.x)) - STORED / 2;
    __syncwarp();
#pragma unroll 5
    for (int i = lane(); i < sizeof anchor.pixels; i += WARP)
        anchor.pixels[i] = first[i / STORED * image.pitch + i % STORED];
    if (lane() == 0) anchor.x = point.x, anchor.y = point.y, anchor.spare = 0;
    __syncwarp();
}

struct Alignment {
    float2 point;
    Linear shape;                    // from the anchor to the frame
    float score = 0;                 // the correlation, after allowing for blur
    float uncertainty = infinity();  // pixels; infinite if it is outside, or went out of reach
};

constexpr int ROUNDS_OF_PIXELS = (PATCH_AREA + WARP - 1) / WARP;
constexpr int SUMS_AT_ONCE = 22;

struct AlignmentMemory {  // shared
    // For each pixel, times the root of its weight: the terms of appearance, and the gradient.
    float4 appearance[ROUNDS_OF_PIXELS * WARP];
    float4 rest[ROUNDS_OF_PIXELS * WARP];
    alignas(16) float parts[SUMS_AT_ONCE][WARP + 4];  // the extra four avoid bank conflicts
    float totals[SUMS_AT_ONCE];
};

class Aligner {
  public:
    __device__ Aligner(const Image& image, const Rules& rules, AlignmentMemory& memory)
        : image_(image), rules_(rules), memory_(memory) {}

    __device__ Alignment align(const Anchor& anchor, float2 start, Linear shape) {
        float2 centre = start - shape * anchor.offset();
        if (!(is_near_image(centre) && shape.stretch() < MOST_STRETCH)) return {start, shape};
        prepare(anchor, centre, shape);
        if (!(weight_ > LEAST_WEIGHT)) return {start, shape};

        float moved[6] = {}, score = 0;  // xx, xy, yx, yy, x, y
        bool astray = false;
#pragma unroll 1
        for (int steps = 0; steps < MOST_STEPS; ++steps) {
            float step[6];
            if (!solve_step(centre, shape, moved, step, score) && steps == 0) return {start, shape};
            centre = centre - shape * float2{step[4], step[5]};
            shape = shape * Linear{1 - step[0], -step[1], -step[2], 1 - step[3]};
            bool settled = true;
            astray = false;
#pragma unroll
            for (int i = 0; i < 6; ++i) {
                moved[i] += step[i];
                settled &= fabsf(step[i]) <= (i < 4 ? SETTLED_SHAPE : SETTLED_SHIFT);
                astray |= !(fabsf(moved[i]) < (i < 4 ? MOST_DEFORMATION : rules_.reach));
            }
            if (settled || astray) break;
        }
        const float2 point = centre + shape * anchor.offset();
        const bool located = !astray && is_inside(point, image_);
        return {point, shape, score, located ? uncertainty(score) : infinity()};
    }

  private:
    static constexpr int PRODUCTS = TERMS * (TERMS + 1) / 2;
    __device__ static constexpr int index(int i, int j) { return i * (i + 1) / 2 + j; }

    __device__ static float2 place(int pixel) {
        return make_float2(pixel % PATCH - RADIUS, pixel / PATCH - RADIUS);
    }
    __device__ bool is_near_image(float2 p) const {
        return p.x > -RADIUS && p.y > -RADIUS && p.x < image_.width + RADIUS &&
               p.y < image_.height + RADIUS;
    }
    __device__ bool is_clear_of_edge(float2 p) const {
        return p.x >= 0.5f && p.y >= 0.5f && p.x <= image_.width - 1.5f &&
               p.y <= image_.height - 1.5f;
    }

    __device__ float sample(float2 p) const {
        const float x = fminf(fmaxf(p.x, -RADIUS), image_.width - 1 + RADIUS);
        const float y = fminf(fmaxf(p.y, -RADIUS), image_.height - 1 + RADIUS);
        const float left = floorf(x), top = floorf(y), across = x - left;
        const uchar* at = image_.origin.mine() + (int(top) * image_.pitch + int(left));
        const int a = __ldg(at), b = __ldg(at + 1);
        const int c = __ldg(at + image_.pitch), d = __ldg(at + image_.pitch + 1);
        const float upper = fmaf(across, b - a, a), lower = fmaf(across, d - c, c);
        return fmaf(y - top, lower - upper, upper);
    }

    __device__ void terms_at(int pixel, float (&terms)[TERMS]) const {
        const float4 a = memory_.appearance[pixel], b = memory_.rest[pixel];
        const float2 p = place(pixel);
        const float all[] = {a.x,       a.y,       a.z,       a.w, b.x, b.y * p.x,
                             b.y * p.y, b.z * p.x, b.z * p.y, b.y, b.z};
#pragma unroll
        for (int i = 0; i < TERMS; ++i) terms[i] = all[i];
    }

    // Makes the terms, leaving out pixels that are outside either frame, and factors their
    // products as L L'. The diagonal of L is stored inverted.
    __device__ void prepare(const Anchor& anchor, float2 centre, const Linear& shape) {
        const float2 origin = anchor.centre();
        const int middle = anchor.pixels[STORED * STORED / 2];  // keeps the sums small
#pragma unroll
        for (float& product : factor_) product = 0;
#pragma unroll 1
        for (int pixel = lane(); pixel < ROUNDS_OF_PIXELS * WARP; pixel += WARP) {
            const int real = min(pixel, PATCH_AREA - 1);
            const float2 p = place(real);
            const bool counts = pixel == real && is_clear_of_edge(origin + p) &&
                                is_clear_of_edge(centre + shape * p);
            const float root = counts ? sqrtf(1 - TAPER * (p.x * p.x + p.y * p.y)) : 0;
            const uchar* here = anchor.pixels + (real / PATCH + 2) * STORED + real % PATCH + 2;
            const auto at = [&](int x, int y) -> int { return here[y * STORED + x]; };
            const int falling = at(1, 1) - at(-1, -1), rising = at(1, -1) - at(-1, 1);
            const int dx = 3 * (falling + rising) + 10 * (at(1, 0) - at(-1, 0));
            const int dy = 3 * (falling - rising) + 10 * (at(0, 1) - at(0, -1));
            const int dxx = at(2, 0) + at(-2, 0) - 2 * at(0, 0);
            const int dyy = at(0, 2) + at(0, -2) - 2 * at(0, 0);
            const int dxy = at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1);
            memory_.appearance[pixel] = {root, root * (at(0, 0) - middle), root * dxx, root * dyy};
            memory_.rest[pixel] = {root * dxy, root * dx / 32, root * dy / 32, 0};
            float terms[TERMS];
            terms_at(pixel, terms);
#pragma unroll
            for (int i = 0; i < TERMS; ++i)
#pragma unroll
                for (int j = 0; j <= i; ++j)
                    factor_[index(i, j)] = fmaf(terms[i], terms[j], factor_[index(i, j)]);
        }
        add_up(factor_);

        weight_ = factor_[0];
        energy_ = factor_[index(1, 1)] - factor_[1] * factor_[1] / weight_ + TINY * weight_;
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

    __device__ float prior(int term) const {
        return term < APPEARANCE ? rules_.blur_prior : term < TERMS - 2 ? rules_.shape_prior : 0;
    }

    // Returns false if the frame there is nothing like the anchor.
    __device__ bool solve_step(float2 centre, const Linear& shape, const float (&moved)[6],
                               float (&step)[6], float& score) {
        float sums[TERMS + 1] = {};  // the frame's product with each term, and with itself
        const float middle = sample(centre);
#pragma unroll 7
        for (int round = 0; round < ROUNDS_OF_PIXELS; ++round) {
            const int pixel = round * WARP + lane();
            float terms[TERMS];
            terms_at(pixel, terms);
            const float value = terms[0] * (sample(centre + shape * place(pixel)) - middle);
#pragma unroll
            for (int i = 0; i < TERMS; ++i) sums[i] = fmaf(terms[i], value, sums[i]);
            sums[TERMS] = fmaf(value, value, sums[TERMS]);
        }
        add_up(sums);

        // After substitution, each sum is the part of the frame that only its term explains.
        const float energy = sums[TERMS] - sums[0] * sums[0] / weight_ + TINY * weight_;
        const float gain = sqrtf(energy / energy_);
        float explained = 0;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            if (i >= APPEARANCE) sums[i] -= gain * energy_ * prior(i) * moved[i - APPEARANCE];
#pragma unroll
            for (int j = 0; j < i; ++j) sums[i] = fmaf(-factor_[index(i, j)], sums[j], sums[i]);
            sums[i] *= factor_[index(i, i)];
            if (i > 0 && i < APPEARANCE) explained = fmaf(sums[i], sums[i], explained);
        }
        score = fminf(sqrtf(explained / energy), 1);
        const float inverse_gain = 1 / gain;
#pragma unroll
        for (int i = TERMS - 1; i >= APPEARANCE; --i) {
#pragma unroll
            for (int j = TERMS - 1; j > i; --j)
                sums[i] = fmaf(-factor_[index(j, i)], sums[j], sums[i]);
            sums[i] *= factor_[index(i, i)];
            step[i - APPEARANCE] = sums[i] * inverse_gain;
        }
        return sums[1] >= rules_.hopeless * sqrtf(energy);
    }

    // The standard error of the position, in pixels, if the mismatch were noise.
    __device__ float uncertainty(float score) const {
        const float x = factor_[index(TERMS - 2, TERMS - 2)], y = factor_[PRODUCTS - 1];
        const float coupling = factor_[PRODUCTS - 2] * x * y;
        const float variance = 2 * (1 - score + rules_.least_mismatch) * energy_ / weight_;
        return sqrtf(variance * (x * x + y * y + coupling * coupling));
    }

    // Leaves the warp's totals in every lane. It takes a fraction of the instructions of shuffles.
    template <int N>
    __device__ void add_up(float (&values)[N]) {
#pragma unroll
        for (int first = 0; first < N; first += SUMS_AT_ONCE) {
#pragma unroll
            for (int i = 0; i < SUMS_AT_ONCE; ++i)
                if (first + i < N) memory_.parts[i][lane()] = values[first + i];
            __syncwarp();
            if (lane() < SUMS_AT_ONCE && first + lane() < N) {
                float total = 0;
#pragma unroll
                for (int i = 0; i < WARP / 4; ++i) {
                    const float4 four = reinterpret_cast<const float4*>(memory_.parts[lane()])[i];
                    total += (four.x + four.y) + (four.z + four.w);
                }
                memory_.totals[lane()] = total;
            }
            __syncwarp();
#pragma unroll
            for (int i = 0; i < SUMS_AT_ONCE; ++i)
                if (first + i < N) values[first + i] = memory_.totals[i];
        }
    }

    const Image& image_;
    const Rules& rules_;
    AlignmentMemory& memory_;
    float factor_[PRODUCTS];
    float weight_;  // of the pixels that count
    float energy_;  // of the anchor, about its mean
};
