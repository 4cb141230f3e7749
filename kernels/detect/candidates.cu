// Non-maximum suppression: from a response map to candidate corners in buckets, strongest first.
//
// find_candidates lists the 3x3 maxima where corners are allowed, counts them by bucket, and finds
// the peak response. A thread has a patch of 4x8 pixels, and a warp a row of patches.
// bucket_candidates then files those above the quality threshold. The order within a bucket comes
// from atomics; selection sorts it away. With a grid, bin_candidates takes the place of both.
#define RESIDENT_BLOCKS 4  // a block spends most of its time waiting
#include "detect/cells.cuh"
#include "detect/discs.cuh"

constexpr int THREADS = 256;
constexpr int COLUMNS = 4, ROWS = 8;  // of a patch, whose bits are COLUMNS * row + column
constexpr int TILE_WIDTH = 128;
constexpr int TILE_HEIGHT = 64;
static_assert(TILE_WIDTH == WARP * COLUMNS && TILE_HEIGHT == THREADS / WARP * ROWS);
using TileDiscs = Discs<THREADS, TILE_WIDTH, TILE_HEIGHT>;

__device__ inline int patch_x() { return blockIdx.x * TILE_WIDTH + lane() * COLUMNS; }
__device__ inline int patch_y() { return blockIdx.y * TILE_HEIGHT + warp() * ROWS; }

// A plan may serve several sizes, and so have blocks to spare.
__device__ inline bool has_work(const ResponseMap& map, const Survivors& survivors) {
    return blockIdx.x * TILE_WIDTH < map.width && blockIdx.y * TILE_HEIGHT < map.height &&
           !(survivors.wanted.given() && *survivors.wanted.mine() == 0);
}

// Of the live tracks, and of the barred places.
__device__ inline int2 counts_of(const Survivors& survivors) {
    return {computed(survivors.points.given() ? *survivors.count.mine() : 0),
            computed(survivors.barred_points.given() ? *survivors.barred_count.mine() : 0)};
}

__device__ inline unsigned patch_within(const ResponseMap& map, int margin) {
    if (blockIdx.x > 0 && blockIdx.y > 0 && (blockIdx.x + 1) * TILE_WIDTH < map.width &&
        (blockIdx.y + 1) * TILE_HEIGHT < map.height)
        return ALL_LANES;
    const Box box = {margin, margin, map.width - margin, map.height - margin};
    return bits_within<COLUMNS>(patch_x(), patch_y(), box);
}

// The bits of this thread's patch where corners may be. Every thread of the block must call.
__device__ inline unsigned patch_allowed(const ResponseMap& map, const Image& mask,
                                         const Survivors& survivors, int2 counts, Spacing spacing,
                                         TileDiscs& discs) {
    unsigned refused = 0;
    if (mask.origin.given() && patch_x() < map.width) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const uchar* at = mask.origin.mine() +
                              (min(patch_y() + row, map.height - 1) * mask.pitch + patch_x());
            refused |= (15 ^ dot4(*reinterpret_cast<const unsigned*>(at), 0x08040201u, 0u))
                       << COLUMNS * row;
        }
    }
    if (counts.x + counts.y > 0) {
        discs.clear();
        const int drawn = discs.draw(survivors.points.mine(), counts.x, spacing, 0);
        discs.draw(survivors.barred_points.mine(), counts.y, spacing, drawn);
#pragma unroll
        for (int row = 0; row < ROWS; ++row)
            refused |= (discs.covered[warp() * ROWS + row][lane() / 8] >> lane() % 8 * COLUMNS & 15)
                       << COLUMNS * row;
    }
    return patch_within(map, 0) & ~refused;
}

// Responses count as their bits: positive floats order as those do, and no others matter.
// Coordinates are clamped, which affects only pixels on the image's edge or past it.
__device__ inline const int* response_row(const ResponseMap& map, int y) {
    return reinterpret_cast<const int*>(computed(map.values.mine())) +
           unsigned(min(max(y, 0), map.height - 1) * map.pitch);
}

struct Maxima {
    unsigned bits = 0;  // of the pixels that no neighbour exceeds
    int highest = 0;    // of all the patch's

    // Those at or below `floor` are left out. The whole warp must call.
    __device__ Maxima(const ResponseMap& map, int floor) {
        const int x = min(patch_x(), (map.width - 1) & -COLUMNS);
        // Lanes get the pixels beside theirs from each other, but for the first and the last.
        const int beside = lane() == 0 ? max(x - 1, 0) : min(x + COLUMNS, map.width - 1);
        int own[ROWS + 2][COLUMNS], across[ROWS + 2][COLUMNS];  // the highest of three side by side
#pragma unroll
        for (int row = 0; row < ROWS + 2; ++row) {
            const int* line = response_row(map, patch_y() + row - 1);
            const uint4 four = __ldg(reinterpret_cast<const uint4*>(line + x));
            const int outer = __ldg(line + beside);
            const int left = __shfl_up_sync(ALL_LANES, four.w, 1);
            const int right = __shfl_down_sync(ALL_LANES, four.x, 1);
            const int six[] = {lane() == 0 ? outer : left,
                               int(four.x),
                               int(four.y),
                               int(four.z),
                               int(four.w),
                               lane() == WARP - 1 ? outer : right};
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i) {
                own[row][i] = six[i + 1], across[row][i] = max(max(six[i], six[i + 1]), six[i + 2]);
                if (row < 2) continue;
                const int centre = own[row - 1][i];
                const int around = max(max(across[row - 2][i], across[row - 1][i]), across[row][i]);
                if ((centre >= around) & (centre > floor)) bits |= 1u << (COLUMNS * (row - 2) + i);
                highest = max(highest, centre);
            }
        }
    }
};

// The highest of some of this thread's pixels, or zero.
__device__ inline int peak_among(const ResponseMap& map, unsigned bits) {
    int peak = 0;
#pragma unroll 4
    for (int row = 0; row < ROWS; ++row, bits >>= COLUMNS) {
        const uint4 four =
            __ldg(reinterpret_cast<const uint4*>(response_row(map, patch_y() + row) + patch_x()));
        const unsigned values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i)
            if (bits >> i & 1) peak = max(peak, int(values[i]));
    }
    return peak;
}

KERNEL(THREADS)
void find_candidates(ResponseMap response,
                     Image mask,  // bytes of 0 and 1, if given
                     Survivors survivors, Spacing spacing, double quality, Batched<Tally> tally,
                     Batched<uint64> listed) {  // (pixels,): in no order
    __shared__ union {
        TileDiscs discs;
        unsigned short places[TILE_WIDTH * TILE_HEIGHT];  // of the maxima, in the tile
    } memory;
    __shared__ int sizes[BUCKETS];
    __shared__ int sums[WARP];
    __shared__ int tile_peak, first_key;
    __shared__ float min_response;
    Tally& counts = *tally.mine();
    // The peak so far gives a threshold no higher than the final one, which spares most listing.
    const int known_peak = computed(counts.peak);
    const int2 occupied = counts_of(survivors);
    if (!has_work(response, survivors)) return;
    const Maxima maxima(response, __float_as_int(threshold(known_peak, quality)));
    if (threadIdx.x == 0) tile_peak = 0;
#pragma unroll
    for (int i = 0; i < BUCKETS; i += THREADS) sizes[i + threadIdx.x] = 0;
    const unsigned allowed =
        patch_allowed(response, mask, survivors, occupied, spacing, memory.discs);
    int peak = allowed == ALL_LANES ? maxima.highest : 0;
    const int to_beat = max(known_peak, warp_max(peak));
    if (allowed && maxima.highest > to_beat) peak = peak_among(response, allowed);
    peak = warp_max(peak);

    unsigned bits = maxima.bits & allowed & patch_within(response, 1);
    const Prefix own = block_scan(__popc(bits), sums);
    if (lane() == 0) atomicMax(&tile_peak, peak);
    __syncthreads();
    if (threadIdx.x == 0) {
        const int others = atomicMax(&counts.peak, tile_peak);
        first_key = atomicAdd(&counts.listed, own.total);
        min_response = threshold(max(others, tile_peak), quality);
    }
    if (own.total == 0) return;
    const int first = warp() * ROWS * TILE_WIDTH + lane() * COLUMNS;
    for (int place = own.before; bits;) {
        const unsigned bit = 31 - __clz(bits);
        bits ^= 1u << bit;
        memory.places[place++] = first + bit / COLUMNS * (TILE_WIDTH - COLUMNS) + bit;
    }
    __syncthreads();

    const float* values = computed(response.values.mine());
    uint64* keys = computed(listed.mine() + first_key);
#pragma unroll 2
    for (int i = threadIdx.x; i < own.total; i += THREADS) {
        const int x = blockIdx.x * TILE_WIDTH + memory.places[i] % TILE_WIDTH;
        const int y = blockIdx.y * TILE_HEIGHT + memory.places[i] / TILE_WIDTH;
        const float value = __ldg(values + unsigned(y * response.pitch + x));
        if (value > min_response) atomicAdd(sizes + counter_of(value), 1);
        keys[i] = make_key(value, x, y);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < BUCKETS; i += THREADS)
        if (const int size = sizes[i + threadIdx.x])
            atomicAdd(counts.sizes + i + threadIdx.x, size);
}

KERNEL(THREADS)
void bucket_candidates(Batched<uint64> listed,  // (pixels,)
                       double quality, Batched<Tally> tally,
                       Batched<uint64> keys) {  // (pixels,)
    constexpr int SHARE = BUCKETS / THREADS;
    constexpr int AT_ONCE = 4;       // keys under way in each thread
    __shared__ int starts[BUCKETS];  // by counter
    __shared__ int sums[THREADS / WARP][WARP];
    Tally& counts = *tally.mine();
    const int total = counts.listed, step = gridDim.x * THREADS;
    const float min_response = threshold(counts.peak, quality);
    if (blockIdx.x > 0 && blockIdx.x * THREADS >= total) return;
    uint64 found[AT_ONCE];
    const auto load = [&](int base) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            found[i] = base + i * step < total ? listed.mine()[base + i * step] : 0;
    };
    load(blockIdx.x * THREADS + threadIdx.x);

    // Every block works out the buckets' starts for itself, which is cheaper than another launch.
    // In the counters' order, a lane has 64 buckets in a row, and each warp a share of those.
    static_assert(BUCKETS == 64 * WARP);
    int sizes[SHARE], sum = 0;
#pragma unroll
    for (int i = 0; i < SHARE; ++i)
        sum += sizes[i] = counts.sizes[(warp() * SHARE + i) * WARP + lane()];
    sums[warp()][lane()] = sum;
    __syncthreads();
    int of_lane = 0, start = 0;
#pragma unroll
    for (int other = 0; other < THREADS / WARP; ++other) {
        of_lane += sums[other][lane()];
        if (other < warp()) start += sums[other][lane()];
    }
    start += warp_running_sum(of_lane) - of_lane;
#pragma unroll
    for (int i = 0; i < SHARE; ++i)
        starts[(warp() * SHARE + i) * WARP + lane()] = start, start += sizes[i];
    __syncthreads();
    if (blockIdx.x == 0) {
#pragma unroll
        for (int i = 0; i < SHARE; ++i)
            if (sizes[i] > MAX_BUCKET_KEYS) counts.overfull = 1;
    }
    // Only the threshold's own bucket ends up with fewer than were counted, and it is the last.
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        counts.last_counter = counter_of(min_response);
        counts.last_start = starts[counter_of(min_response)];
    }

    for (int base = blockIdx.x * THREADS + threadIdx.x; base - lane() < total;
         base += AT_ONCE * step) {
        Ticket tickets[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            const float value = key_response(found[i]);
            tickets[i] = Ticket::take(counts.filled, counter_of(value), value > min_response);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            const float value = key_response(found[i]);
            const int place = tickets[i].place();
            if (value > min_response)
                keys.mine()[starts[counter_of(value)] + place] =
                    found[i] | (place ? 0 : OPENS_BUCKET);
        }
        load(base + AT_ONCE * step);
    }
}

// Lists every positive maximum where corners are allowed under its cell, for spread.cu.
KERNEL(THREADS)
void bin_candidates(ResponseMap response,
                    Image mask,  // bytes of 0 and 1, if given
                    Survivors survivors, Spacing spacing, CellLists lists,
                    Batched<int> peak) {  // (1,), zero at the start: bits of the highest listed
    __shared__ TileDiscs discs;
    if (!has_work(response, survivors)) return;
    unsigned bits = Maxima(response, 0).bits & patch_within(response, 1);
    bits &= patch_allowed(response, mask, survivors, counts_of(survivors), spacing, discs);
    const int highest = warp_max(bits ? peak_among(response, bits) : 0);
    if (lane() == 0 && highest > *peak.mine()) atomicMax(peak.mine(), highest);
    bin_by_cell<COLUMNS>(lists, patch_x(), patch_y(), bits, [&](int x, int y) {
        return make_key(response.values.mine()[y * response.pitch + x], x, y);
    });
}
