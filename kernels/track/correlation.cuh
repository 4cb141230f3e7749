// Normalised cross-correlation of a square sample with a run of squares, each a pixel to the right
// of the last. One thread takes a run, so it reads each of their rows once.
#pragma once
#include "common/common.cuh"

constexpr int RUN_LENGTH = 16;
constexpr unsigned ONES = 0x01010101u;

// The covariance of two squares of `area` bytes, times the square of that area.
__device__ inline float centred(int area, unsigned products, unsigned first, unsigned second) {
    return int(area * products - first * second);
}

// `rows` is the first square's corner, and `pitch` is in words.
template <int SIDE>
__device__ inline void correlate_run(const unsigned* sample, const unsigned* rows, int pitch,
                                     float (&correlations)[RUN_LENGTH]) {
    constexpr int WORDS = SIDE / 4, COLUMNS = RUN_LENGTH + SIDE - 4, AREA = SIDE * SIDE;
    unsigned products[RUN_LENGTH] = {}, sums[COLUMNS] = {}, squares[COLUMNS] = {};
    unsigned own_sum = 0, own_squares = 0;
#pragma unroll 2
    for (int row = 0; row < SIDE; ++row) {
        unsigned own[WORDS], words[COLUMNS / 4 + 1];
#pragma unroll
        for (int i = 0; i < WORDS; ++i) {
            own[i] = sample[row * WORDS + i];
            own_sum = dot4(own[i], ONES, own_sum);
            own_squares = dot4(own[i], own[i], own_squares);
        }
#pragma unroll
        for (int i = 0; i <= COLUMNS / 4; ++i) words[i] = rows[row * pitch + i];
#pragma unroll
        for (int x = 0; x < COLUMNS; ++x) {
            const unsigned four = __funnelshift_r(words[x / 4], words[x / 4 + 1], x % 4 * 8);
            sums[x] = dot4(four, ONES, sums[x]), squares[x] = dot4(four, four, squares[x]);
#pragma unroll
            for (int i = 0; i < WORDS; ++i) {
                const int shift = x - 4 * i;
                if (shift >= 0 && shift < RUN_LENGTH)
                    products[shift] = dot4(four, own[i], products[shift]);
            }
        }
    }
    const float own_spread = centred(AREA, own_squares, own_sum, own_sum);
#pragma unroll
    for (int shift = 0; shift < RUN_LENGTH; ++shift) {
        unsigned sum = 0, square = 0;
#pragma unroll
        for (int i = 0; i < WORDS; ++i)
            sum += sums[shift + 4 * i], square += squares[shift + 4 * i];
        const float spread = own_spread * centred(AREA, square, sum, sum);
        correlations[shift] = centred(AREA, products[shift], sum, own_sum) * rsqrtf(spread + 1);
    }
}

// Four pixels of a row, from any column. Beyond the image's border they are those of its edge.
__device__ inline unsigned load_four(const Image& image, int x, int y) {
    const int row = min(max(y, -image.border), image.height + image.border - 1);
    const int column = min(max(x & ~3, -image.border), image.pitch - image.border - 8);
    const auto* at =
        reinterpret_cast<const unsigned*>(image.origin.mine() + row * image.pitch + column);
    return __funnelshift_r(__ldg(at), __ldg(at + 1), (x & 3) * 8);
}
