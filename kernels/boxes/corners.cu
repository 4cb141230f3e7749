// Find the strongest Shi-Tomasi corner in each cell of each box and of its ring, take its picture
// if it has none, and write the frame's result. A block takes one box. A cell has TRIES x TRIES
// positions, and a thread tries one column of them, so that a warp reads along one row of pixels. A
// cell of the ring has TRIES x RING_DEPTH.
#include "boxes/look.cuh"
#include "boxes/sampling.cuh"
#include "common/collective.cuh"

constexpr int TRIES = 8;
constexpr int THREADS = 768;
static_assert(THREADS == CORNERS * TRIES && THREADS == CANDIDATES);

constexpr int MAX_SIDE = 160;  // pixels; a box is tracked at the first level where it fits
constexpr int BLOCK = 5, REACH = BLOCK / 2 + 1;
// A window on a box's very edge is half background.
constexpr float INSET = 3, MAX_INSET = 0.2f;  // pixels, and the share of a side
constexpr int RING_GAP = 5, RING_DEPTH = 3;   // pixels
constexpr float MIN_RESPONSE = 2e-5f;         // on cv2's scale
constexpr float QUALITY = 0.005f;             // of the box's strongest corner

struct BoxTable {
    Batched<int> count;          // (1,)
    Batched<int> started;        // (1,)
    Batched<int64> next_id;      // (1,)
    Batched<int64> ids;          // (capacity,)
    Batched<float4> boxes;       // (capacity,)
    Batched<float> confidences;  // (capacity,)
    Batched<uchar> lost;         // (capacity,)
};

struct CornerMemory {  // shared
    float responses[CORNERS];
    float2 corners[CORNERS];
};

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

__device__ inline void search_cells(const Image& image, float4 edges, CornerMemory& memory) {
    const int cell = threadIdx.x / TRIES, column = threadIdx.x % TRIES;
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
    memory.responses[cell] = strongest;
    const int2 at = position(edges, cell, best % TRIES, best / TRIES);
    memory.corners[cell] = {at.x + dither(DITHER_X * cell), at.y + dither(DITHER_Y * cell)};
}

// For one warp. False if too few corners are strong enough.
__device__ inline bool keep_corners(Box& box, const CornerMemory& memory, float2* corners,
                                    float* trust) {
    float strongest = 0, texture = 0;
    int count = 0;
    for (int cell = lane(); cell < CELLS; cell += WARP)
        strongest = fmaxf(strongest, memory.responses[cell]);
    strongest = __int_as_float(warp_max(__float_as_int(strongest)));
    for (int cell = lane(); cell < CELLS; cell += WARP) {
        const bool kept = memory.responses[cell] >= fmaxf(MIN_RESPONSE, QUALITY * strongest);
        corners[cell] = kept ? memory.corners[cell] : nowhere();
        if (box.texture == 0) trust[cell] = centrality(cell);
        if (kept) ++count, texture += centrality(cell);
    }
    corners[CELLS + lane()] = memory.responses[CELLS + lane()] >= MIN_RESPONSE
                                  ? memory.corners[CELLS + lane()]
                                  : nowhere();
    box.texture = fmaxf(box.texture, warp_total(texture));
    return warp_sum(count) >= MIN_CORNERS;
}

KERNEL(THREADS)
void find_corners(const __grid_constant__ Levels frame, Detections detections, BoxState after,
                  BoxTable table) {
    __shared__ CornerMemory memory;
    __shared__ SamplingMemory sampling;
    const int row = blockIdx.x;
    const Tally tally = *after.tally.mine();
    if (row == 0 && threadIdx.x == 0) {
        *table.count.mine() = tally.count;
        *table.started.mine() = tally.started;
        *table.next_id.mine() = tally.next_id;
    }
    if (row >= tally.count) return;
    Box box = after.boxes.mine()[row];
    bool alive = box.confidence > 0 && is_valid(box.edges);
    Picture& picture = after.pictures.mine()[row];
    if (alive) {
        if (box.detected) copy_look(detections.looks.mine()[row], after.looks.mine()[row]);
        float4 edges = box.edges;
        box.level = 0;
        for (; box.level < frame.top_level && area(edges) > MAX_SIDE * MAX_SIDE; ++box.level)
            edges = at_level(edges, 1);
        search_cells(frame.levels[box.level], edges, memory);
        if (!box.pictured)
            alive = take_picture(frame.levels[box.level], box.level, edges, sampling, picture);
    }
    box.detected = false, box.pictured = true;
    __syncthreads();  // which also has every thread read the box before it is written
    if (warp() > 0) return;
    alive = alive && (keep_corners(box, memory, after.corners.mine() + row * CORNERS,
                                   after.trust.mine() + row * CELLS) ||
                      picture.stands_out);
    if (lane() > 0) return;
    if (!alive) box.confidence = 0;
    after.boxes.mine()[row] = box;
    table.ids.mine()[row] = box.id;
    table.boxes.mine()[row] = box.edges;
    table.confidences.mine()[row] = box.confidence;
    table.lost.mine()[row] = !alive;
}
