// Find the strongest Shi-Tomasi corner in each cell of each box and of its ring. A cell has TRIES x
// TRIES positions, or TRIES x RING_DEPTH in the ring. A thread tries one column of them, so that a
// warp reads along one row of pixels. PARTS blocks share a box, and one more measures its strips.
#include "boxes/lean.cuh"

constexpr int TRIES = 8;
constexpr int THREADS = 128;
constexpr int PARTS = 6;
static_assert(THREADS * PARTS == CORNERS * TRIES);

constexpr int BLOCK = 5, REACH = BLOCK / 2 + 1;
// A window on a box's very edge is half background, and one in the ring must be clear of the box.
constexpr float INSET = 3, MAX_INSET = 0.2f;  // pixels, and the share of a side
constexpr int RING_GAP = 5, RING_DEPTH = 3;   // pixels

// As cv2.cornerMinEigenVal, and zero where that would read outside the image.
__device__ inline float response(const Image& image, int x, int y) {
    if (x < REACH || y < REACH || x >= image.width - REACH || y >= image.height - REACH) return 0;
    const uchar* pixels = image.origin.mine() + (y - REACH) * image.pitch + x - REACH;
    int slopes[BLOCK + 2][BLOCK], blurs[BLOCK + 2][BLOCK], xx = 0, xy = 0, yy = 0;
#pragma unroll
    for (int row = 0; row < BLOCK + 2; ++row, pixels += image.pitch) {
#pragma unroll
        for (int i = 0; i < BLOCK; ++i) {
            slopes[row][i] = pixels[i + 2] - pixels[i];
            blurs[row][i] = pixels[i] + 2 * pixels[i + 1] + pixels[i + 2];
            if (row < 2) continue;
            const int dx = slopes[row - 2][i] + 2 * slopes[row - 1][i] + slopes[row][i];
            const int dy = blurs[row][i] - blurs[row - 2][i];
            xx += dx * dx, xy += dx * dy, yy += dy * dy;
        }
    }
    constexpr float SCALE = 1.0f / (4 * BLOCK * 255);
    const float half_gap = 0.5f * (xx - yy), cross = xy;
    return (0.5f * (xx + yy) - sqrtf(half_gap * half_gap + cross * cross)) * (SCALE * SCALE);
}

// The pixel of one of the SIDE * TRIES positions between two edges.
__device__ inline int pixel_at(float low, float high, int index) {
    const float inset = fminf(INSET, MAX_INSET * (high - low));
    return floorf(low + inset + (index + 0.5f) / (SIDE * TRIES) * (high - low - 2 * inset));
}

// From whole pixels Lucas-Kanade misjudges small moves, always the same way, and a box's size
// would drift. Starts spread evenly over a pixel cancel that.
constexpr int DITHER_X = 27, DITHER_Y = 11;  // strides that share no factor with CELLS
__device__ inline float dither(int turn) { return (turn % CELLS + 0.5f) / CELLS - 0.5f; }

// The pixel of a position in a cell. In the ring, rows run outward.
__device__ inline int2 position(float4 edges, int cell, int column, int row) {
    if (cell < CELLS)
        return {pixel_at(edges.x, edges.z, cell % SIDE * TRIES + column),
                pixel_at(edges.y, edges.w, cell / SIDE * TRIES + row)};
    const int side = (cell - CELLS) / SIDE, along = cell % SIDE * TRIES + column;
    const float out = RING_GAP + 0.5f + row;
    if (side < 2)
        return {int(floorf(side ? edges.z + out : edges.x - out)),
                pixel_at(edges.y, edges.w, along)};
    return {pixel_at(edges.x, edges.z, along),
            int(floorf(side > 2 ? edges.w + out : edges.y - out))};
}

KERNEL(THREADS)
void find_corners(const __grid_constant__ Levels frame, BoxState after,
                  Batched<float> responses,  // (capacity, CORNERS), for rigid boxes
                  Batched<Strips> strips) {  // (capacity,), for rigid boxes
    __shared__ LeanMemory memory;
    const int index = blockIdx.y, column = threadIdx.x % TRIES;
    const int cell = (blockIdx.x * THREADS + threadIdx.x) / TRIES;
    if (index >= after.tally.mine()->count) return;
    const Box& box = after.boxes.mine()[index];
    if (!is_rigid(box) || !is_valid(box.edges)) return;
    const int level = level_of(box.edges, frame.top_level);
    const float4 edges = at_level(box.edges, level);
    const Image image = frame.levels[level];
    if (blockIdx.x == PARTS)
        return measure_strips<THREADS>(image, edges, memory, strips.mine()[index]);
    float strongest = -1;
    int best = column;
    int2 last = {};
#pragma unroll 1
    for (int row = 0; row < (cell < CELLS ? TRIES : RING_DEPTH); ++row) {
        const int2 at = position(edges, cell, column, row);
        if (row > 0 && at.x == last.x && at.y == last.y) continue;
        last = at;
        const float measured = response(image, at.x, at.y);
        if (measured > strongest) strongest = measured, best = row * TRIES + column;
    }
    for (int step = TRIES / 2; step; step /= 2) {
        const float other_strongest = __shfl_xor_sync(ALL_LANES, strongest, step);
        const int other = __shfl_xor_sync(ALL_LANES, best, step);
        if (other_strongest > strongest || (other_strongest == strongest && other < best))
            strongest = other_strongest, best = other;
    }
    if (column > 0) return;
    const int2 at = position(edges, cell, best % TRIES, best / TRIES);
    responses.mine()[index * CORNERS + cell] = strongest;
    after.corners.mine()[index * CORNERS + cell] = {at.x + dither(DITHER_X * cell),
                                                    at.y + dither(DITHER_Y * cell)};
}
