// ORB (Rublee et al. 2011): orientation by intensity centroid, and the steered BRIEF descriptor. A
// warp takes one keypoint.
#include "common/points.cuh"
#include "detect/blur.cuh"
#include "detect/levels.cuh"
#include "image/gaps.cuh"

constexpr int THREADS = 128;
constexpr int DESCRIPTOR_WORDS = 8;
constexpr float NO_ANGLE = -1;  // as in OpenCV

struct Patch {
    Batched<unsigned> tests;  // (256,): the signed bytes x0, y0, x1, y1
    Batched<int> heights;     // (size / 2 + 1,): how far the disc reaches down, by column
    int size;
};

struct ScaleSpace {
    Batched<uchar> images;
    Batched<uchar> blurred;
};

struct Features {
    Batched<int> count;             // (1,)
    Batched<float2> points;         // (capacity,)
    Batched<float> responses;       // (capacity,)
    Batched<float> angles;          // (capacity,)
    Batched<float> sizes;           // (capacity,)
    Batched<int> octaves;           // (capacity,)
    Batched<unsigned> descriptors;  // (capacity, DESCRIPTOR_WORDS)
    Batched<uchar> valid;           // (capacity,)
};

struct Keypoint {
    float2 point;
    float response, angle;
    int octave;
};

// OpenCV's fastAtan2: a polynomial that is good to about a hundredth of a degree.
__device__ inline float degrees_of(float x, float y) {
    constexpr float DEGREES = 180 / 3.14159265358979323846;
    constexpr float P1 = 0.9997878412794807f * DEGREES, P3 = -0.3258083974640975f * DEGREES;
    constexpr float P5 = 0.1555786518463281f * DEGREES, P7 = -0.04432655554792128f * DEGREES;
    const float slope = fminf(fabsf(x), fabsf(y)) / (fmaxf(fabsf(x), fabsf(y)) + 0x1p-52f);
    const float square = slope * slope;
    float angle = (((P7 * square + P5) * square + P3) * square + P1) * slope;
    if (fabsf(x) < fabsf(y)) angle = 90 - angle;
    if (x < 0) angle = 180 - angle;
    return y < 0 ? 360 - angle : angle;
}

// The direction of the disc's centroid. A lane sums a column of pixel(dx, dy).
template <int UNROLL, class Pixels>
__device__ inline float centroid_angle(const Patch& patch, Pixels pixel) {
    const int half = patch.size / 2;
    int moment_x = 0, moment_y = 0;
    for (int dx = lane() - half; dx <= half; dx += WARP) {
        const int height = patch.heights.mine()[abs(dx)];
        int sum = 0;
        for (int first = -half; first <= half; first += UNROLL) {
#pragma unroll
            for (int dy = first; dy < first + UNROLL; ++dy) {
                const int value = pixel(dx, min(dy, half)) * (abs(dy) <= height);
                sum += value, moment_y += dy * value;
            }
        }
        moment_x += dx * sum;
    }
    return degrees_of(warp_sum(moment_x), warp_sum(moment_y));
}

// Returns word i of the descriptor to lane i.
template <class Pixels>
__device__ inline unsigned steered_tests(const Patch& patch, float angle, Pixels pixel) {
    // In doubles, as only a correctly rounded sine gives OpenCV's pixels every time.
    const double radians = angle * float(3.14159265358979323846 / 180);
    double exact_sine, exact_cosine;
    sincos(radians, &exact_sine, &exact_cosine);
    const float sine = exact_sine, cosine = exact_cosine;
    const auto sample = [&](unsigned bytes) {
        const float x = static_cast<signed char>(bytes), y = static_cast<signed char>(bytes >> 8);
        return pixel(__float2int_rn(x * cosine - y * sine), __float2int_rn(x * sine + y * cosine));
    };
    bool darker[DESCRIPTOR_WORDS];
#pragma unroll
    for (int i = 0; i < DESCRIPTOR_WORDS; ++i) {
        const unsigned test = patch.tests.mine()[i * WARP + lane()];
        darker[i] = sample(test) < sample(test >> 16);
    }
    unsigned mine = 0;
#pragma unroll
    for (int i = 0; i < DESCRIPTOR_WORDS; ++i) {
        const unsigned word = __ballot_sync(ALL_LANES, darker[i]);
        if (lane() == i) mine = word;
    }
    return mine;
}

// Describes the keypoint at (x, y) of a level, giving it an angle if that is NaN.
__device__ inline unsigned describe(const Level& level, const ScaleSpace& space, const Patch& patch,
                                    int x, int y, float& angle) {
    const Plane image = level.in(space.images), blurred = level.in(space.blurred);
    const int at = y * image.pitch + x;
    if (angle != angle && image.surrounds(x, y, patch.size / 2))
        angle = centroid_angle<16>(
            patch, [&](int dx, int dy) { return image.pixels[at + dy * image.pitch + dx]; });
    else if (angle != angle)
        angle = centroid_angle<1>(patch,
                                  [&](int dx, int dy) { return image.reflected(x + dx, y + dy); });
    if (image.surrounds(x, y, patch.size * 3 / 4 + 1))  // which exceeds the patch's half diagonal
        return steered_tests(patch, angle, [&](int dx, int dy) -> int {
            return blurred.pixels[at + dy * image.pitch + dx];
        });
    // OpenCV blurs each level inside a reflected border, and leaves that border as it was.
    return steered_tests(patch, angle, [&](int dx, int dy) {
        return (image.surrounds(x + dx, y + dy, 0) ? blurred : image).reflected(x + dx, y + dy);
    });
}

// With few keypoints for the pixels, a warp blurs only what its own keypoint's tests read.
constexpr int TEST_REACH = 18;    // pixels, at any angle
constexpr int PATCH_MARGIN = 25;  // that it reads around the keypoint

struct BlurredPatch {  // shared
    static constexpr int REACH = TEST_REACH + BLUR_REACH, ROWS = 2 * REACH + 1;
    static constexpr int WORDS = (2 * TEST_REACH + 1 + 3) / 4;
    static_assert(PATCH_MARGIN >= TEST_REACH + 3 + 4 && PATCH_MARGIN >= 4 * WORDS + 3 - TEST_REACH);
    alignas(16) float across[ROWS * WORDS][4];

    // As the function above, for a keypoint with no angle.
    __device__ unsigned describe(Plane image, const Patch& patch, int x, int y, float& angle) {
        const int left = (x - TEST_REACH) & ~3;
        const uchar* first = image.row(y - REACH) + left;
        __syncwarp();
#pragma unroll 7
        for (int base = 0; base < ROWS * WORDS; base += WARP) {
            const unsigned item = min(base + lane(), ROWS * WORDS - 1);
            const auto* at = reinterpret_cast<const unsigned*>(first + item / WORDS * image.pitch) +
                             item % WORDS;
            float sums[4];
            blur_across({__ldg(at - 1), __ldg(at), __ldg(at + 1)}, sums);
            if (base + lane() == item)
                *reinterpret_cast<float4*>(across[item]) = {sums[0], sums[1], sums[2], sums[3]};
        }
        __syncwarp();
        const int at = y * image.pitch + x;
        angle = centroid_angle<16>(
            patch, [&](int dx, int dy) { return image.pixels[at + dy * image.pitch + dx]; });
        const float* centre = reinterpret_cast<const float*>(across) + 4 * WORDS * REACH + x - left;
        return steered_tests(patch, angle, [&](int dx, int dy) {
            return blur_down([&](int down) { return centre[(dy + down) * 4 * WORDS + dx]; });
        });
    }
};

__device__ inline void store(const Features& features, int row, Keypoint keypoint, float size,
                             unsigned word, bool valid) {
    if (lane() < DESCRIPTOR_WORDS)
        features.descriptors.mine()[row * DESCRIPTOR_WORDS + lane()] = word;
    if (lane() > 0) return;
    features.points.mine()[row] = keypoint.point;
    features.responses.mine()[row] = keypoint.response;
    features.angles.mine()[row] = keypoint.angle;
    features.sizes.mine()[row] = size;
    features.octaves.mine()[row] = keypoint.octave;
    features.valid.mine()[row] = valid;
}

__device__ inline int first_item() { return blockIdx.x * (THREADS / WARP) + warp(); }
__device__ inline int item_step() { return gridDim.x * (THREADS / WARP); }

// For detect_orb. A warp finds its keypoint's row by counting the greater keys of its level.
template <class Describer>
__device__ inline void describe_each(const Levels& levels, const Patch& patch,
                                     Batched<uint64> chosen, Batched<int> totals, int capacity,
                                     const Features& features, Describer word_of) {
    static_assert(MAX_LEVELS == WARP);
    const int total = lane() < levels.count ? totals.mine()[lane()] : 0;
    const int end = warp_running_sum(total), count = __shfl_sync(ALL_LANES, end, WARP - 1);
    if (blockIdx.x == 0 && threadIdx.x == 0) *features.count.mine() = min(count, capacity);
    for (int item = first_item(); item < count; item += item_step()) {
        const int octave = __popc(__ballot_sync(ALL_LANES, end <= item));
        const int first = __shfl_sync(ALL_LANES, end - total, octave);
        const int peers = __shfl_sync(ALL_LANES, total, octave);
        const Level& level = levels.at[octave];
        const uint64* keys = chosen.mine() + level.first_row;
        const uint64 key = keys[item - first];
        int ahead = 0;
#pragma unroll 8
        for (int i = lane(); i < peers; i += WARP) ahead += keys[i] > key;
        const int row = first + warp_sum(ahead), x = ranked_x(key), y = ranked_y(key);
        if (row >= capacity) continue;  // the levels' rounded shares can add up to a few more

        Keypoint keypoint = {make_float2(x * level.scale, y * level.scale),
                             response_of(ranked_rank(key)), not_a_number(), octave};
        const unsigned word = word_of(level, x, y, keypoint.angle);
        store(features, row, keypoint, patch.size * level.scale, word, true);
    }
}

KERNEL(THREADS)
void describe_chosen(const __grid_constant__ Levels levels, ScaleSpace space, Patch patch,
                     Batched<uint64> chosen,  // each level's from its first_row, in any order
                     Batched<int> totals,     // (levels,)
                     int capacity, Features features) {
    describe_each(levels, patch, chosen, totals, capacity, features,
                  [&](const Level& level, int x, int y, float& angle) {
                      return describe(level, space, patch, x, y, angle);
                  });
}

// The same, where `space` has no blurred copy.
KERNEL(THREADS)
void blur_and_describe(const __grid_constant__ Levels levels, ScaleSpace space, Patch patch,
                       Batched<uint64> chosen, Batched<int> totals, int capacity,
                       Features features) {
    __shared__ BlurredPatch patches[THREADS / WARP];
    describe_each(levels, patch, chosen, totals, capacity, features,
                  [&](const Level& level, int x, int y, float& angle) {
                      return patches[warp()].describe(level.in(space.images), patch, x, y, angle);
                  });
}

// What the caller's keypoints have besides their points; each is (rows,), if given.
struct Attributes {
    const float* responses;
    const float* angles;
    const int* octaves;
};

// For describe_orb. Every camera gets the same keypoints.
KERNEL(THREADS)
void describe_given(const __grid_constant__ Levels levels, ScaleSpace space, Patch patch,
                    PointSource points, int points_type, Attributes attributes, int margin,
                    float default_angle,  // NaN to compute it
                    Gaps gaps, Features features,
                    Batched<int> input_flags) {  // (1,), if given
    const int count = length(points);
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        *features.count.mine() = count;
        if (input_flags.given()) *input_flags.mine() = has_failed(points.input_flags) ? FAULT : 0;
    }
    for (int row = first_item(); row < count; row += item_step()) {
        Keypoint keypoint = {load_point(points, points_type, row),
                             attributes.responses ? attributes.responses[row] : 0,
                             attributes.angles ? attributes.angles[row] : NO_ANGLE,
                             attributes.octaves ? attributes.octaves[row] : 0};
        const Level& level = levels.at[keypoint.octave];
        const float x = rintf(keypoint.point.x), y = rintf(keypoint.point.y);
        const bool valid = keypoint.octave < levels.count && x >= margin && y >= margin &&
                           x < levels.at[0].width - margin && y < levels.at[0].height - margin &&
                           !gaps.are_near(keypoint.point);
        unsigned word = 0;
        if (valid) {
            if (keypoint.angle == NO_ANGLE) keypoint.angle = default_angle;
            const float shrink = 1 / level.scale;
            word = describe(level, space, patch, __float2int_rn(keypoint.point.x * shrink),
                            __float2int_rn(keypoint.point.y * shrink), keypoint.angle);
        }
        store(features, row, keypoint, patch.size * level.scale, word, valid);
    }
}

// For a tracker: what describe_given makes of bare points, for each camera's own.
KERNEL(THREADS)
void describe_tracks(Level level, ScaleSpace space, Patch patch, int margin, Gaps gaps,
                     Batched<int> count,             // (1,)
                     Batched<float2> points,         // (capacity,)
                     Batched<unsigned> descriptors,  // (capacity, DESCRIPTOR_WORDS)
                     Batched<uchar> described) {     // (capacity,)
    const int rows = *count.mine();
    for (int row = first_item(); row < rows; row += item_step()) {
        const float2 point = points.mine()[row];
        const int x = __float2int_rn(point.x), y = __float2int_rn(point.y);
        const bool valid = level.in(space.images).surrounds(x, y, margin) && !gaps.are_near(point);
        float angle = not_a_number();
        const unsigned word = valid ? describe(level, space, patch, x, y, angle) : 0;
        if (lane() < DESCRIPTOR_WORDS) descriptors.mine()[row * DESCRIPTOR_WORDS + lane()] = word;
        if (lane() == 0) described.mine()[row] = valid;
    }
}
