// From a response map to a list of candidate corners in buckets, strongest bucket first.
//
// find_candidates flags the 3x3 maxima where corners are allowed, counts them by bucket, and finds
// the peak response. bucket_candidates then files those above the quality threshold. In both, a
// thread has a cell of 4x4 pixels, and a warp a row of cells. The order within a bucket comes from
// atomics; selection sorts it away.
#include "collective.cuh"
#include "corners.cuh"

constexpr int THREADS = 256;
constexpr int CELL = 4;
constexpr int TILE_WIDTH = 128;
constexpr int TILE_HEIGHT = 32;
constexpr int TILE_WORDS = TILE_WIDTH / 32;  // of one row of a tile, at a bit a pixel

// One bit for each pixel of a thread's cell: bit 4 * row + column.
using CellBits = unsigned short;

// The live tracks, which new corners must keep away from.
struct Survivors {
    Batched<float2> points;  // (count,), if given
    Batched<int> count;      // (1,)
    Batched<int> wanted;     // (1,): zero if there is nothing to refill
};

__device__ inline int cell_x() { return blockIdx.x * TILE_WIDTH + lane() * CELL; }
__device__ inline int cell_y() { return blockIdx.y * TILE_HEIGHT + warp() * CELL; }
__device__ inline int cell_index() {
    return (blockIdx.y * gridDim.x + blockIdx.x) * THREADS + threadIdx.x;
}

__device__ inline float threshold(int peak, double quality) { return __int_as_float(peak) * quality; }

// The bits of this thread's cell that lie in the columns [x0, x1) and the rows [y0, y1).
__device__ inline unsigned cell_within(int x0, int y0, int x1, int y1) {
    unsigned columns = 0, rows = 0;
#pragma unroll
    for (int i = 0; i < CELL; ++i) {
        if (cell_x() + i >= x0 && cell_x() + i < x1) columns |= 0x1111 << i;
        if (cell_y() + i >= y0 && cell_y() + i < y1) rows |= 0xf << CELL * i;
    }
    return columns & rows;
}

__device__ inline unsigned cell_in_mask(const Image& mask) {
    unsigned bits = 0;
#pragma unroll
    for (int row = 0; row < CELL; ++row) {
        if (cell_x() >= mask.width || cell_y() + row >= mask.height) continue;
        const uchar* at = mask.origin.mine() + (cell_y() + row) * mask.pitch + cell_x();
        bits |= __dp4a(*reinterpret_cast<const unsigned*>(at), 0x08040201u, 0u) << CELL * row;
    }
    return bits;
}

// Sets the bits of one row of the tile that are too near to `centre`.
__device__ inline void cover_row(float2 centre, Spacing spacing, int y, unsigned (&row)[TILE_WORDS]) {
    const auto is_near = [&](int x) {
        return squared_distance(make_float2(x, y), centre) < spacing.squared;
    };
    const float dy = y - centre.y, room = spacing.squared - dy * dy;
    if (room <= 0) return;
    // The square root only narrows the search; the exact test settles both ends.
    const int left = blockIdx.x * TILE_WIDTH;
    int first = max(int(centre.x - sqrtf(room)) - 1, left);
    int last = min(int(centre.x + sqrtf(room)) + 1, left + TILE_WIDTH - 1);
    while (first <= last && !is_near(first)) ++first;
    while (first <= last && !is_near(last)) --last;
    for (int x = first - left; x <= last - left; x = (x | 31) + 1) {
        const int end = min(last - left, x | 31);
        atomicOr(&row[x / 32], ALL_LANES << x % 32 & ALL_LANES >> (31 - end % 32));
    }
}

// Each warp looks through a share of the survivors, and draws those that touch the tile with a
// lane for each row. Returns the bits of this thread's cell that are covered.
__device__ inline unsigned cell_near(const Survivors& survivors, Spacing spacing,
                                     unsigned (&covered)[TILE_HEIGHT][TILE_WORDS]) {
    static_assert(TILE_HEIGHT == WARP);
    constexpr int LOADS = 4;  // under way at once
    const int count = *survivors.count.mine(), top = blockIdx.y * TILE_HEIGHT;
    const float2 middle = make_float2((blockIdx.x + 0.5f) * TILE_WIDTH, top + 0.5f * TILE_HEIGHT);
    for (int base = 0; base < count; base += LOADS * THREADS) {
        float2 points[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int row = base + i * THREADS + threadIdx.x;
            points[i] = row < count ? survivors.points.mine()[row] : make_float2(infinity(), 0);
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const bool touches = fabsf(points[i].x - middle.x) <= TILE_WIDTH / 2 + spacing.distance &&
                                 fabsf(points[i].y - middle.y) <= TILE_HEIGHT / 2 + spacing.distance;
            for (unsigned left = __ballot_sync(ALL_LANES, touches); left; left &= left - 1) {
                const float2 centre = make_float2(__shfl_sync(ALL_LANES, points[i].x, __ffs(left) - 1),
                                                  __shfl_sync(ALL_LANES, points[i].y, __ffs(left) - 1));
                cover_row(centre, spacing, top + lane(), covered[lane()]);
            }
        }
    }
    __syncthreads();
    unsigned bits = 0;
#pragma unroll
    for (int row = 0; row < CELL; ++row)
        bits |= (covered[warp() * CELL + row][lane() / 8] >> lane() % 8 * CELL & 0xf) << CELL * row;
    return bits;
}

// Loads this thread's cell, and returns the bits of pixels that no neighbour exceeds.
// Coordinates are clamped, which affects only pixels on the image's edge or past it.
__device__ inline unsigned load_cell(const ResponseMap& map, float (&cell)[CELL * CELL]) {
    const int x = min(cell_x(), map.pitch - CELL);
    float highest[CELL + 2][CELL];  // of three side by side
#pragma unroll
    for (int row = 0; row < CELL + 2; ++row) {
        const float* line = map.values.mine() + min(max(cell_y() + row - 1, 0), map.height - 1) * map.pitch;
        const float4 four = *reinterpret_cast<const float4*>(line + x);
        const float six[] = {line[max(x - 1, 0)], four.x, four.y, four.z, four.w,
                             line[min(x + CELL, map.pitch - 1)]};
#pragma unroll
        for (int i = 0; i < CELL; ++i) {
            highest[row][i] = fmaxf(fmaxf(six[i], six[i + 1]), six[i + 2]);
            if (row >= 1 && row <= CELL) cell[(row - 1) * CELL + i] = six[i + 1];
        }
    }
    unsigned maxima = 0;
#pragma unroll
    for (int i = 0; i < CELL * CELL; ++i) {
        const int row = i / CELL, column = i % CELL;
        if (cell[i] >= fmaxf(fmaxf(highest[row][column], highest[row + 1][column]), highest[row + 2][column]))
            maxima |= 1 << i;
    }
    return maxima;
}

// Calls visit(active, response, x, y) with the whole warp, until each lane has had all its bits.
template <class Visitor>
__device__ inline void for_each_flagged(const ResponseMap& map, unsigned bits, Visitor visit) {
    for (; __any_sync(ALL_LANES, bits); bits &= bits - 1) {
        const int bit = __ffs(bits) - 1, x = cell_x() + bit % CELL, y = cell_y() + bit / CELL;
        visit(bits != 0, bits ? map.values.mine()[y * map.pitch + x] : 0.0f, x, y);
    }
}

KERNEL(THREADS) find_candidates(ResponseMap response,
                                Image mask,  // bytes of 0 and 1, if given
                                Survivors survivors, Spacing spacing, double quality,
                                Batched<CellBits> flags,  // (tiles, THREADS)
                                Batched<Tally> tally) {
    __shared__ unsigned covered[TILE_HEIGHT][TILE_WORDS];
    __shared__ int tile_peak;
    __shared__ float least;
    if (survivors.wanted.given() && *survivors.wanted.mine() == 0) return;
    if (threadIdx.x < TILE_HEIGHT * TILE_WORDS)
        covered[threadIdx.x / TILE_WORDS][threadIdx.x % TILE_WORDS] = 0;
    if (threadIdx.x == 0) tile_peak = 0;
    __syncthreads();

    float cell[CELL * CELL];
    unsigned bits = load_cell(response, cell);
    unsigned allowed = cell_within(0, 0, response.width, response.height);
    if (mask.origin.given()) allowed &= cell_in_mask(mask);
    if (survivors.points.given()) allowed &= ~cell_near(survivors, spacing, covered);

    int peak = 0;
#pragma unroll
    for (int i = 0; i < CELL * CELL; ++i)
        if (allowed >> i & 1) peak = max(peak, __float_as_int(cell[i]));
    peak = warp_max(peak);
    if (lane() == 0) atomicMax(&tile_peak, peak);
    __syncthreads();
    // The peak so far gives a threshold no higher than the final one, which spares most counting.
    if (threadIdx.x == 0)
        least = threshold(max(tile_peak, atomicMax(&tally.mine()->peak, tile_peak)), quality);
    __syncthreads();

    bits &= allowed & cell_within(1, 1, response.width - 1, response.height - 1);
#pragma unroll
    for (int i = 0; i < CELL * CELL; ++i)
        if (!(cell[i] > least)) bits &= ~(1 << i);
    flags.mine()[cell_index()] = bits;
    for_each_flagged(response, bits, [&](bool active, float value, int, int) {
        add_one(tally.mine()->sizes, counter_of(bucket_of(value)), active);
    });
}

KERNEL(THREADS) bucket_candidates(ResponseMap response,
                                  Batched<CellBits> flags,  // (tiles, THREADS)
                                  Batched<int> wanted,      // (1,), if given
                                  double quality, Batched<Tally> tally,
                                  Batched<uint64> keys) {  // (pixels,)
    constexpr int SHARE = BUCKETS / THREADS;
    __shared__ int starts[BUCKETS];
    __shared__ int warp_sums[WARP];
    if (wanted.given() && *wanted.mine() == 0) return;
    Tally& counts = *tally.mine();
    const unsigned bits = flags.mine()[cell_index()];
    const float least = threshold(counts.peak, quality);

    // Every block works out the buckets' starts for itself, which is cheaper than another launch.
    int sizes[SHARE], sum = 0;
#pragma unroll
    for (int i = 0; i < SHARE; ++i) sum += sizes[i] = counts.sizes[counter_of(threadIdx.x * SHARE + i)];
    int start = block_scan(sum, warp_sums).before;
#pragma unroll
    for (int i = 0; i < SHARE; ++i) starts[threadIdx.x * SHARE + i] = start, start += sizes[i];
    __syncthreads();
    // Only the threshold's own bucket ends up with fewer than were counted, and it is the last.
    if (cell_index() == 0) {
        counts.last_bucket = bucket_of(least);
        counts.last_start = starts[bucket_of(least)];
    }

    for_each_flagged(response, bits, [&](bool active, float value, int x, int y) {
        active = active && value > least;
        const int bucket = bucket_of(value);
        const int place = take_ticket(counts.filled, counter_of(bucket), active);
        if (active)
            keys.mine()[starts[bucket] + place] = make_key(value, x, y) | (place ? 0 : OPENS_BUCKET);
    });
}
