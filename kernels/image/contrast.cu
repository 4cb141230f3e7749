// Local contrast normalisation, which removes gain and bias: each pixel becomes its distance from
// the mean of the box around it, in standard deviations of that box. One launch covers several
// images, borders too. A block takes a tile: it sums along rows, four pixels to a thread, and then
// down columns.
#include "common/common.cuh"

constexpr int THREADS = 256;
constexpr int TILE_WIDTH = 64;
constexpr int TILE_HEIGHT = 32;
constexpr int MAX_IMAGES = 13;
constexpr int RADIUS = 7, SIDE = 2 * RADIUS + 1, AREA = SIDE * SIDE;
constexpr int RUN = TILE_WIDTH * TILE_HEIGHT / THREADS;  // rows that a thread writes
constexpr int SUM_BITS = 12;                             // a row's squares take the other 20
constexpr float GAIN = 40;                               // grey levels for one standard deviation
constexpr float NOISE = 4;  // grey levels; a box that varies less is not amplified in full

struct Job {
    Image source;
    Image target;    // of the same size and border
    int first_tile;  // among all the launch's blocks
};

struct Jobs {
    Job at[MAX_IMAGES];
    int count;
};

// The sum of 15 pixels and that of their squares, packed, for the four boxes from column x.
__device__ inline void sum_along(const Image& image, int x, int y, unsigned* packed) {
    const uchar* row = image.origin.mine() +
                       min(max(y, -image.border), image.height + image.border - 1) * image.pitch;
    unsigned words[6] = {};
#pragma unroll
    for (int i = 0; i < 5; ++i) {
        const int at = min(max(x - 8 + 4 * i, -image.border), image.pitch - image.border - 4);
        words[i] = *reinterpret_cast<const unsigned*>(row + at);
    }
#pragma unroll
    for (int box = 0; box < 4; ++box) {
        unsigned sum = 0, squares = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int first = box + 1 + 4 * i;
            unsigned four = __funnelshift_r(words[first / 4], words[first / 4 + 1], first % 4 * 8);
            if (i == 3) four &= 0xffffff;
            sum = dot4(four, 0x01010101u, sum), squares = dot4(four, four, squares);
        }
        packed[box] = squares << SUM_BITS | sum;
    }
}

KERNEL(THREADS)
void normalise_contrast(const __grid_constant__ Jobs jobs) {
    __shared__ unsigned rows[TILE_HEIGHT + 2 * RADIUS][TILE_WIDTH];
    int index = 0;
    while (index + 1 < jobs.count && jobs.at[index + 1].first_tile <= blockIdx.x) ++index;
    const Image &source = jobs.at[index].source, &target = jobs.at[index].target;
    const int tile = blockIdx.x - jobs.at[index].first_tile;
    const int across = (source.pitch + TILE_WIDTH - 1) / TILE_WIDTH;
    const int left = tile % across * TILE_WIDTH - source.border;
    const int top = tile / across * TILE_HEIGHT - source.border;

    for (int i = threadIdx.x; i < (TILE_HEIGHT + 2 * RADIUS) * TILE_WIDTH / 4; i += THREADS) {
        const int row = i / (TILE_WIDTH / 4), column = i % (TILE_WIDTH / 4) * 4;
        sum_along(source, left + column, top + row - RADIUS, &rows[row][column]);
    }
    __syncthreads();

    const int column = threadIdx.x % TILE_WIDTH, first = threadIdx.x / TILE_WIDTH * RUN;
    if (left + column >= source.pitch - source.border) return;
    unsigned sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < SIDE - 1 + RUN; ++i) {
        const unsigned entering = rows[first + i][column];
        sum += entering % (1 << SUM_BITS), squares += entering >> SUM_BITS;
        const int row = first + i - (SIDE - 1);
        if (i < SIDE - 1 || top + row >= source.height + source.border) continue;
        const int at = (top + row) * source.pitch + left + column;
        const float spread = float(AREA * squares - sum * sum) + AREA * NOISE * AREA * NOISE;
        const float excess = AREA * source.origin.mine()[at] - int(sum);
        const int normalised = 128 + __float2int_rn(excess * GAIN * rsqrtf(spread));
        target.origin.mine()[at] = min(max(normalised, 0), 255);
        const unsigned leaving = rows[row][column];
        sum -= leaving % (1 << SUM_BITS), squares -= leaving >> SUM_BITS;
    }
}
