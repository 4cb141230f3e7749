// Non-maximum suppression: from a response map to candidate corners in buckets, strongest first.
//
// find_candidates lists the 3x3 maxima where corners are allowed, counts them by bucket, and finds
// the peak response. A thread has a patch of 4x8 pixels, and a warp a row of patches.
// bucket_candidates then files those above the quality threshold. The order within a bucket comes
// from atomics; selection sorts it away. With a grid, bin_candidates takes the place of both.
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

__device__ inline unsigned patch_within(const ResponseMap& map, int margin) {
    const Box box = {margin, margin, map.width - margin, map.height - margin};
    return bits_within<COLUMNS>(patch_x(), patch_y(), box);
}

// The bits of this thread's patch where corners may be. Every thread of the block must call.
__device__ inline unsigned patch_allowed(const ResponseMap& map, const Image& mask,
                                         const Survivors& survivors, Spacing spacing,
                                         TileDiscs& discs) {
    unsigned refused = 0;
    if (mask.origin.given() && patch_x() < map.width) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const uchar* at =
                mask.origin.mine() + (min(patch_y() + row, map.height - 1) * mask.pitch + patch_x());
            refused |= (15 ^ __dp4a(*reinterpret_cast<const unsigned*>(at), 0x08040201u, 0u))
                       << COLUMNS * row;
        }
    }
    if (survivors.points.given()) {
        discs.draw(survivors, spacing);
#pragma unroll
        for (int row = 0; row < ROWS; ++row)
            refused |= (discs.covered[warp() * ROWS + row][lane() / 8] >> lane() % 8 * COLUMNS & 15)
                       << COLUMNS * row;
    }
    return patch_within(map, 0) & ~refused;
}

// A patch's responses, and a pixel around it, as their bits: positive floats order as those do, and
// no others count. Coordinates are clamped, which affects only pixels on the image's edge or past it.
class Patch {
  public:
    __device__ explicit Patch(const ResponseMap& map) {
        const int x = min(patch_x(), (map.width - 1) & -COLUMNS);
        // Lanes get the pixels beside theirs from each other, but for the first and the last.
        const int beside = lane() == 0 ? max(x - 1, 0) : min(x + COLUMNS, map.width - 1);
#pragma unroll
        for (int row = 0; row < ROWS + 2; ++row) {
            const int* line = reinterpret_cast<const int*>(map.values.mine()) +
                              min(max(patch_y() + row - 1, 0), map.height - 1) * map.pitch;
            const uint4 four = *reinterpret_cast<const uint4*>(line + x);
            int* own = bits_[row];
            own[0] = lane() % (WARP - 1) == 0 ? line[beside] : 0;
            own[1] = four.x, own[2] = four.y, own[3] = four.z, own[4] = four.w;
        }
    }

    // The bits of pixels that exceed `floor`, and that no neighbour exceeds. The warp must call.
    __device__ unsigned maxima(int floor) const {
        int highest[ROWS + 2][COLUMNS];  // of three side by side
#pragma unroll
        for (int row = 0; row < ROWS + 2; ++row) {
            const int* own = bits_[row];
            const int left = __shfl_up_sync(ALL_LANES, own[COLUMNS], 1);
            const int right = __shfl_down_sync(ALL_LANES, own[1], 1);
            const int six[] = {lane() == 0 ? own[0] : left, own[1], own[2], own[3], own[4],
                               lane() == WARP - 1 ? own[0] : right};
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i)
                highest[row][i] = max(max(six[i], six[i + 1]), six[i + 2]);
        }
        unsigned found = 0;
#pragma unroll
        for (int bit = 0; bit < ROWS * COLUMNS; ++bit) {
            const int row = bit / COLUMNS, i = bit % COLUMNS;
            const int around = max(max(highest[row][i], highest[row + 1][i]), highest[row + 2][i]);
            if ((at(bit) >= around) & (at(bit) > floor)) found |= 1u << bit;
        }
        return found;
    }

    // The highest of some pixels, or zero.
    __device__ int peak(unsigned among) const {
        int peak = 0;
#pragma unroll
        for (int bit = 0; bit < ROWS * COLUMNS; ++bit)
            if (among >> bit & 1) peak = max(peak, at(bit));
        return peak;
    }

  private:
    __device__ int at(int bit) const { return bits_[bit / COLUMNS + 1][bit % COLUMNS + 1]; }

    int bits_[ROWS + 2][1 + COLUMNS];
};

KERNEL(THREADS)
void find_candidates(ResponseMap response,
                     Image mask,  // bytes of 0 and 1, if given
                     Survivors survivors, Spacing spacing, double quality, Batched<Tally> tally,
                     Batched<uint64> listed) {  // (pixels,): in no order
    __shared__ union {
        TileDiscs discs;
        unsigned short places[TILE_WIDTH * TILE_HEIGHT];  // of the maxima: a thread and its bit
    } memory;
    __shared__ int sizes[BUCKETS];
    __shared__ int sums[WARP];
    __shared__ int tile_peak, first_key;
    if (!has_work(response, survivors)) return;
    Tally& counts = *tally.mine();
    const Patch patch(response);
    if (threadIdx.x == 0) tile_peak = 0;
    for (int i = threadIdx.x; i < BUCKETS; i += THREADS) sizes[i] = 0;
    const unsigned allowed = patch_allowed(response, mask, survivors, spacing, memory.discs);

    // The peak so far gives a threshold no higher than the final one, which spares most listing.
    const int peak = warp_max(patch.peak(allowed));
    __syncthreads();
    if (lane() == 0) atomicMax(&tile_peak, peak);
    __syncthreads();
    if (threadIdx.x == 0) tile_peak = max(tile_peak, atomicMax(&counts.peak, tile_peak));
    __syncthreads();
    unsigned bits = patch.maxima(__float_as_int(threshold(tile_peak, quality))) & allowed &
                    patch_within(response, 1);
    const Prefix own = block_scan(__popc(bits), sums);
    if (own.total == 0) return;
    if (threadIdx.x == 0) first_key = atomicAdd(&counts.listed, own.total);
    for (int place = own.before; bits; bits &= bits - 1)
        memory.places[place++] = threadIdx.x * 32 + __ffs(bits) - 1;
    __syncthreads();

    for (int i = threadIdx.x; i - lane() < own.total; i += THREADS) {
        const unsigned place = memory.places[min(i, own.total - 1)];
        const unsigned thread = place / 32, bit = place % 32;
        const int x = blockIdx.x * TILE_WIDTH + thread % WARP * COLUMNS + bit % COLUMNS;
        const int y = blockIdx.y * TILE_HEIGHT + thread / WARP * ROWS + bit / COLUMNS;
        const float value = response.values.mine()[y * response.pitch + x];
        add_one(sizes, counter_of(value), i < own.total);
        if (i < own.total) listed.mine()[first_key + i] = make_key(value, x, y);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < BUCKETS; i += THREADS)
        if (sizes[i]) atomicAdd(counts.sizes + i, sizes[i]);
}

KERNEL(THREADS)
void bucket_candidates(Batched<uint64> listed,  // (pixels,)
                       Batched<int> wanted,     // (1,), if given
                       double quality, Batched<Tally> tally,
                       Batched<uint64> keys) {  // (pixels,)
    constexpr int SHARE = BUCKETS / THREADS;
    constexpr int AT_ONCE = 4;       // keys under way in each thread
    __shared__ int starts[BUCKETS];  // by counter
    __shared__ int sums[THREADS / WARP][WARP];
    if (wanted.given() && *wanted.mine() == 0) return;
    Tally& counts = *tally.mine();
    const int total = counts.listed, step = gridDim.x * THREADS;
    const float min_response = threshold(counts.peak, quality);
    if (blockIdx.x > 0 && blockIdx.x * THREADS >= total) return;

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
        uint64 found[AT_ONCE];
        Ticket tickets[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            found[i] = base + i * step < total ? listed.mine()[base + i * step] : 0;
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
    const Patch patch(response);
    const unsigned bits = patch_allowed(response, mask, survivors, spacing, discs) &
                          patch.maxima(0) & patch_within(response, 1);
    const int highest = warp_max(patch.peak(bits));
    if (lane() == 0 && highest > *peak.mine()) atomicMax(peak.mine(), highest);
    bin_by_cell<COLUMNS>(lists, patch_x(), patch_y(), bits, [&](int x, int y) {
        return make_key(response.values.mine()[y * response.pitch + x], x, y);
    });
}
