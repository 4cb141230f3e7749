// One pyramid level from the one below, as cv2.pyrDown: the 5x5 binomial filter at every second
// pixel, (sum + 128) >> 8. A thread writes four pixels side by side, border included.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int TILE_WIDTH = 128;
constexpr int TILE_HEIGHT = 8;

// The taps 1 4 6 4 1 as bytes of two neighbouring words. An odd output pixel's taps start at a
// word, and an even one's two bytes in.
constexpr unsigned ODD_FIRST = 0x04060401, ODD_SECOND = 0x00000001;
constexpr unsigned EVEN_FIRST = 0x04010000, EVEN_SECOND = 0x00010406;

__device__ inline unsigned row_weight(int row) { return row == 2 ? 6 : row % 2 ? 4 : 1; }

__device__ inline unsigned add_taps(unsigned sum, unsigned first, unsigned second, bool odd,
                                    int row) {
    sum = __dp4a(first, (odd ? ODD_FIRST : EVEN_FIRST) * row_weight(row), sum);
    return __dp4a(second, (odd ? ODD_SECOND : EVEN_SECOND) * row_weight(row), sum);
}

KERNEL(THREADS)
void pyramid_down(Image fine, Image coarse) {
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - coarse.border;
    const int y = blockIdx.y * TILE_HEIGHT + warp() - coarse.border;
    if (x >= coarse.pitch - coarse.border || y >= coarse.height + coarse.border) return;
    const uchar* top = fine.origin.mine() + (2 * reflect(y, coarse.height) - 2) * fine.pitch;

    unsigned sums[4] = {128, 128, 128, 128};
    if (x >= 0 && x + 4 <= coarse.width) {
#pragma unroll
        for (int row = 0; row < 5; ++row) {
            const uchar* at = top + row * fine.pitch + 2 * x;
            const unsigned left = *reinterpret_cast<const unsigned*>(at - 4);
            const uint2 middle = *reinterpret_cast<const uint2*>(at);
            const unsigned right = *reinterpret_cast<const unsigned*>(at + 8);
            sums[0] = add_taps(sums[0], left, middle.x, false, row);
            sums[1] = add_taps(sums[1], middle.x, middle.y, true, row);
            sums[2] = add_taps(sums[2], middle.x, middle.y, false, row);
            sums[3] = add_taps(sums[3], middle.y, right, true, row);
        }
    } else {
        int columns[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) columns[i] = reflect(x + i, coarse.width);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
            for (int row = 0; row < 5; ++row) {
                const uchar* at = top + row * fine.pitch + ((2 * columns[i] - 2) & ~3);
                const unsigned* words = reinterpret_cast<const unsigned*>(at);
                sums[i] = add_taps(sums[i], words[0], words[1], columns[i] % 2, row);
            }
        }
    }
    *reinterpret_cast<unsigned*>(coarse.origin.mine() + y * coarse.pitch + x) =
        sums[0] >> 8 | sums[1] >> 8 << 8 | sums[2] >> 8 << 16 | sums[3] >> 8 << 24;
}
