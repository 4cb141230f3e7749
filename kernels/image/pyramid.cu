// A Gaussian pyramid (Burt and Adelson 1983) as cv2.pyrDown makes it: the 5x5 binomial filter at
// every second pixel, (sum + 128) >> 8. A thread makes four pixels side by side, which are one
// word.
//
// pyramid_levels: a block takes a tile through up to three levels in shared memory, and writes each
// pixel to its own place and to its mirror images in the border.
// pyramid_down: one level, border included, for levels so small that the border reflects twice.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900  // which hold 2,048 threads
#define RESIDENT_BLOCKS 4                         // a block spends most of its time waiting
#endif
#include "common/common.cuh"

// The taps 1 4 6 4 1 as bytes of two neighbouring words. An odd output pixel's taps start at a
// word, and an even one's two bytes in.
constexpr unsigned ODD_FIRST = 0x04060401, ODD_SECOND = 0x00000001;
constexpr unsigned EVEN_FIRST = 0x04010000, EVEN_SECOND = 0x00010406;

__device__ inline unsigned row_weight(int row) { return row == 2 ? 6 : row % 2 ? 4 : 1; }

__device__ inline unsigned add_taps(unsigned sum, unsigned first, unsigned second, bool odd,
                                    int row) {
    sum = dot4(first, (odd ? ODD_FIRST : EVEN_FIRST) * row_weight(row), sum);
    return dot4(second, (odd ? ODD_SECOND : EVEN_SECOND) * row_weight(row), sum);
}

__device__ inline unsigned as_word(const unsigned (&sums)[4]) {
    return sums[0] >> 8 | sums[1] >> 8 << 8 | sums[2] >> 8 << 16 | sums[3] >> 8 << 24;
}

// `centre` is the finer level's pixel under the first of the four, and is 8-byte aligned.
__device__ inline unsigned four_pixels(const uchar* centre, int pitch) {
    unsigned sums[4] = {128, 128, 128, 128};
#pragma unroll
    for (int row = 0; row < 5; ++row) {
        const uchar* at = centre + (row - 2) * pitch;
        const unsigned left = *reinterpret_cast<const unsigned*>(at - 4);
        const uint2 middle = *reinterpret_cast<const uint2*>(at);
        const unsigned right = *reinterpret_cast<const unsigned*>(at + 8);
        sums[0] = add_taps(sums[0], left, middle.x, false, row);
        sums[1] = add_taps(sums[1], middle.x, middle.y, true, row);
        sums[2] = add_taps(sums[2], middle.x, middle.y, false, row);
        sums[3] = add_taps(sums[3], middle.y, right, true, row);
    }
    return as_word(sums);
}

constexpr int MAX_LEVELS = 3;
constexpr int THREADS = 416;    // for the first level's words in two rounds
constexpr int TILE_WIDTH = 64;  // on the first level
constexpr int TILE_HEIGHT = 32;

struct Coarser {
    Image at[MAX_LEVELS];
    int count;
};

// Where a level's pixels can be read: in its image, or in a block's part of it.
struct View {
    const uchar* first;
    int pitch, left, top;

    __device__ const uchar* at(int x, int y) const {
        return first + ((y - top) * pitch + x - left);
    }
};

// Writes the word at (x, y) wherever the image or its border shows those pixels.
__device__ inline void write_with_mirrors(const Image& image, int x, int y, unsigned word) {
    const int right = 2 * (image.width - 1), end = image.pitch - image.border;
    const bool near_side = x <= image.border || right - (x + 3) < end;
    const int rows[] = {y, -y, 2 * (image.height - 1) - y};
#pragma unroll
    for (const int row : rows) {
        if (row < -image.border || row >= image.height + image.border) continue;
        uchar* line = image.origin.mine() + row * image.pitch;
        if (x + 4 <= image.width) *reinterpret_cast<unsigned*>(line + x) = word;
        if (!near_side) continue;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int column = x + i;
            const uchar pixel = word >> 8 * i;
            if ((column < image.width) & (x + 4 > image.width)) line[column] = pixel;
            if (column <= image.border) line[-column] = pixel;
            if ((column < image.width) & (right - column < end)) line[right - column] = pixel;
        }
    }
}

// A block's part of one level: its tile, and as much around that as the later levels read.
template <int LEVEL>
struct Part {  // shared
    static constexpr int WIDTH = TILE_WIDTH >> LEVEL, HEIGHT = TILE_HEIGHT >> LEVEL;
    static constexpr int AFTER = (1 << (MAX_LEVELS - 1 - LEVEL)) - 1,
                         BEFORE = 2 * AFTER;  // pixels
    static constexpr int WORDS_BEFORE = (BEFORE + 3) / 4;
    static constexpr int WORDS = WORDS_BEFORE + (WIDTH + AFTER + 3) / 4;
    static constexpr int ROWS = BEFORE + HEIGHT + AFTER;
    // The next level's first and last words read further, for pixels that nothing uses.
    static constexpr int SIDE = 16, PITCH = WIDTH + 2 * SIDE;

    alignas(8) uchar pixels[ROWS][PITCH];

    // Every thread of the block must call.
    __device__ View fill(const View& fine, const Image& image) {
        const int left = blockIdx.x * WIDTH, top = blockIdx.y * HEIGHT;
        constexpr int ROUNDS = (ROWS * WORDS + THREADS - 1) / THREADS;
        const auto row_of = [](int round) { return (round * THREADS + threadIdx.x) / WORDS; };
        const auto column_of = [](int round) {
            return 4 * (int((round * THREADS + threadIdx.x) % WORDS) - WORDS_BEFORE);
        };
        unsigned words[ROUNDS];  // every load is under way before the first store
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            if (ROUNDS == 1 && row_of(round) >= ROWS) break;
            // Only two pixels past an edge are read again.
            const int x = min(max(left + column_of(round), 0), (image.width - 1) & ~3);
            const int row = min(int(row_of(round)), ROWS - 1);
            const int y = min(abs(max(top + row - BEFORE, -2)), image.height + (AFTER ? 1 : -1));
            words[round] =
                four_pixels(fine.at(2 * x, 2 * min(y, 2 * (image.height - 1) - y)), fine.pitch);
        }
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            const int row = row_of(round), column = column_of(round);
            if (row >= ROWS) break;
            *reinterpret_cast<unsigned*>(&pixels[row][SIDE + column]) = words[round];
            const int x = left + column, y = top + row - BEFORE;
            if ((unsigned(column) < WIDTH) & (unsigned(row - BEFORE) < HEIGHT) & (x < image.width) &
                (y < image.height))
                write_with_mirrors(image, x, y, words[round]);
        }
        if (AFTER > 0) reflect_sides(left, image.width - left);
        return {&pixels[0][0], PITCH, left - SIDE, top - BEFORE};
    }

  private:
    // `width` is the image's, from the tile's left edge.
    __device__ void reflect_sides(int left, int width) {
        __syncthreads();
        if (left > 0 && width >= WIDTH + AFTER) return;
        if (threadIdx.x < ROWS) {
            uchar* line = pixels[threadIdx.x] + SIDE;
            if (left == 0) line[-1] = line[1], line[-2] = line[2];
            if (width < WIDTH + AFTER)
                line[width] = line[width - 2], line[width + 1] = line[width - 3];
        }
        __syncthreads();
    }
};

// Each of `coarser` must be larger than the border on any side of it.
KERNEL(THREADS)
void pyramid_levels(Image fine, const __grid_constant__ Coarser coarser) {
    __shared__ Part<0> first;
    __shared__ Part<1> second;
    __shared__ Part<2> third;
    View view = first.fill({fine.origin.mine(), fine.pitch, 0, 0}, coarser.at[0]);
    if (coarser.count < 2) return;
    view = second.fill(view, coarser.at[1]);
    if (coarser.count < 3) return;
    third.fill(view, coarser.at[2]);
}

constexpr int DOWN_THREADS = 256;

// A warp has 32 words of one row.
KERNEL(DOWN_THREADS)
void pyramid_down(Image fine, Image coarse) {
    const int x = 4 * (blockIdx.x * WARP + lane()) - coarse.border;
    const int y = blockIdx.y * (DOWN_THREADS / WARP) + warp() - coarse.border;
    if (x >= coarse.pitch - coarse.border || y >= coarse.height + coarse.border) return;
    const uchar* top = fine.origin.mine() + (2 * reflect(y, coarse.height) - 2) * fine.pitch;
    int columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[i] = reflect(x + i, coarse.width);
    unsigned sums[4] = {128, 128, 128, 128};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int row = 0; row < 5; ++row) {
            const uchar* at = top + row * fine.pitch + ((2 * columns[i] - 2) & ~3);
            const unsigned* words = reinterpret_cast<const unsigned*>(at);
            sums[i] = add_taps(sums[i], words[0], words[1], columns[i] % 2, row);
        }
    }
    *reinterpret_cast<unsigned*>(coarse.origin.mine() + y * coarse.pitch + x) = as_word(sums);
}
