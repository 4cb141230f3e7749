// The Summary of a frame, from the measures of its tiles. One block, with a thread for each tile.
#include "common/collective.cuh"
#include "common/input_flags.cuh"
#include "image/samples.cuh"

constexpr int THREADS = 1024;
constexpr int RANKS = 5;  // the first four measures, and the textures that are not zero
constexpr int MEDIAN = RANKS - 1;
constexpr int BINS = 256, BINS_OF_LANE = BINS / WARP;
static_assert(THREADS == TILES && MEDIAN == TEXTURE + 1);

struct SummaryMemory {  // shared
    int greatest[MEASURES];
    int bins[RANKS][BINS];
    int ranked[RANKS];
    int present[RANKS];
    int reached[MAX_GROWTHS][2];
    int brought[MAX_GROWTHS][2];
};

// Radix selection, a byte at a time, of the keys that one in so many of their kind are above.
// The block counts, and a warp for each kind finds its bin. A kind with no keys is left as it is.
__device__ inline void rank_keys(const int (&keys)[RANKS], SummaryMemory& memory) {
    int rank = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
#pragma unroll
        for (int kind = 0; kind < RANKS; ++kind) {
            const bool matches =
                shift == 24 || (keys[kind] ^ memory.ranked[kind]) >> shift >> 8 == 0;
            const int bin = unsigned(keys[kind] ^ ~NO_KEY) >> shift & 255;  // the greatest first
            if (keys[kind] != NO_KEY && matches) atomicAdd(&memory.bins[kind][bin], 1);
        }
        __syncthreads();
        if (const int kind = warp(); kind < RANKS) {
            int counts[BINS_OF_LANE], sum = 0;
#pragma unroll
            for (int i = 0; i < BINS_OF_LANE; ++i) {
                int& count = memory.bins[kind][lane() * BINS_OF_LANE + i];
                sum += counts[i] = count, count = 0;
            }
            int before = warp_running_sum(sum) - sum;
            if (shift == 24) {
                const int present = warp_sum(sum);
                rank = present / (kind <= TILE_HIGH ? OUTER_TILES : kind == MEDIAN ? 2 : 4);
                if (lane() == 0) memory.present[kind] = present;
            }
            int rest = 0;
#pragma unroll
            for (int i = 0; i < BINS_OF_LANE; before += counts[i++]) {
                if (rank < before || rank >= before + counts[i]) continue;
                memory.ranked[kind] ^= unsigned(lane() * BINS_OF_LANE + i) << shift;
                rest = rank - before;
            }
            rank = warp_sum(rest);
        }
        __syncthreads();
    }
}

// Moves each of the bulk's two ends out, as far as tiles keep coming.
__device__ inline void grow(const int (&keys)[RANKS], int (&ends)[2], SummaryMemory& memory) {
    bool growing[] = {true, true};
#pragma unroll 1
    for (int turn = 0; turn < MAX_GROWTHS && (growing[0] || growing[1]); ++turn) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const float end = value_of(ends[side]), width = end + value_of(memory.ranked[1 - side]);
            const bool is_new =
                keys[side] > ends[side] && keys[side] <= key_of(end + width * GROWTH);
            const int reached = warp_max(is_new ? keys[side] : ends[side]),
                      brought = warp_sum(is_new);
            if (lane() > 0) continue;
            atomicMax(&memory.reached[turn][side], reached);
            atomicAdd(&memory.brought[turn][side], brought);
        }
        __syncthreads();
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            growing[side] &= memory.brought[turn][side] * NEW_TILES >= memory.present[side];
            if (growing[side]) ends[side] = memory.reached[turn][side];
        }
    }
}

// The lowest and highest value of the bulk of those tiles that count; NaN if it spans nothing.
__device__ static float2 find_bulk(bool counts, int low, int high, SummaryMemory& memory) {
    __syncthreads();  // the last call's results have been read
    if (const int i = threadIdx.x; i < 2 * MAX_GROWTHS) {
        memory.reached[i / 2][i % 2] = NO_KEY, memory.brought[i / 2][i % 2] = 0;
        if (i <= TILE_HIGH) memory.ranked[i] = ~NO_KEY;
    }
    __syncthreads();
    const int keys[] = {counts ? low : NO_KEY, counts ? high : NO_KEY, NO_KEY, NO_KEY, NO_KEY};
    rank_keys(keys, memory);
    int ends[] = {memory.ranked[TILE_LOW], memory.ranked[TILE_HIGH]};
    if (!(value_of(ends[0]) + value_of(ends[1]) > MIN_SPAN))
        return {not_a_number(), not_a_number()};
    grow(keys, ends, memory);
    return {-value_of(ends[0]), value_of(ends[1])};
}

// The greatest gain for a bulk of this width.
__device__ inline float gain_for(float bulk, const SummaryMemory& memory) {
    const float noise = value_of(memory.ranked[NOISE]), texture = value_of(memory.ranked[TEXTURE]);
    if (value_of(memory.ranked[MEDIAN]) < bulk * SKIRTS) return 0;
    if (texture > noise * TEXTURE_RATIO && texture > bulk * TEXTURE_SHARE) return infinity();
    return noise > 0 ? fminf(NOISE_LEVELS / noise, PLAIN_LEVELS / bulk) : 0;
}

// Gives `summary` a void, if its bulk is two objects. `busy` of the `count` tiles have texture.
__device__ inline void find_void(Summary& summary, bool is_busy, int busy, int count, int low,
                                 int high, SummaryMemory& memory) {
    const float side = summary.bulk() * SIDE_SHARE;
    const bool below = is_busy && value_of(high) < summary.bulk_low + side;
    const bool above = is_busy && -value_of(low) > summary.bulk_high - side;
    const int lower = __syncthreads_count(below), upper = __syncthreads_count(above);
    if (min(lower, upper) * SIDE_TILES < count || lower + upper < PARTED_SHARE * busy) return;
    const float2 first = find_bulk(below, low, high, memory);
    const float2 second = find_bulk(above, low, high, memory);
    Summary parted = summary;
    parted.bulk_low = first.x, parted.void_low = first.y;
    parted.void_high = second.x, parted.bulk_high = second.y;
    parted.max_gain = gain_for(parted.bulk(), memory);
    if (second.x - first.y > (second.y - first.x) * VOID_SHARE && parted.max_gain == infinity())
        summary = parted;
}

// Leaves stuck pixels, dead lines and false plateaus out of the ends of `summary`.
__device__ inline void trim(Summary& summary, const int (&greatest)[MEASURES], bool noisy) {
    const float tile_low = -value_of(greatest[TILE_LOW]), tile_high = value_of(greatest[TILE_HIGH]);
    float cell_low = -value_of(greatest[CELL_LOW]), cell_high = value_of(greatest[CELL_HIGH]);
    const float span = tile_high - tile_low;
    if (span > 0 && cell_low < tile_low - span * PLATEAU_SLACK) cell_low = tile_low;
    if (span > 0 && cell_high > tile_high + span * PLATEAU_SLACK) cell_high = tile_high;
    if (cell_high > cell_low) summary.cell_span = cell_high - cell_low;
    if (span > 0 && noisy) cell_low = tile_low, cell_high = tile_high;
    if (const float cells = cell_high - cell_low; cells > 0) {
        if (summary.low < cell_low - cells * PEAK_SLACK)
            summary.low = cell_low - cells * DEFECT_SLACK;
        if (summary.high > cell_high + cells * PEAK_SLACK)
            summary.high = cell_high + cells * DEFECT_SLACK;
    }
    summary.bulk_low = summary.low, summary.bulk_high = summary.high;
}

// A block has at least RANKS warps.
KERNEL(THREADS)
void summarise(Batched<int> tiles,  // (MEASURES, TILES)
               int count,           // of tiles
               Batched<Summary> summary,
               Batched<int> input_flags) {  // (1,), if given
    __shared__ SummaryMemory memory;
    const float white = summary.mine()->white;
    int mine[MEASURES];
#pragma unroll
    for (int i = 0; i < MEASURES; ++i)
        mine[i] = threadIdx.x < count ? tiles.mine()[i * TILES + threadIdx.x]
                  : i == HAS          ? 0
                                      : NO_KEY;
    for (int i = threadIdx.x; i < RANKS * BINS; i += blockDim.x)
        memory.bins[i / BINS][i % BINS] = 0;
    if (const int i = threadIdx.x; i < MEASURES) {
        memory.greatest[i] = i == HAS ? 0 : NO_KEY;
        if (i < RANKS) memory.ranked[i] = ~NO_KEY;  // which is NaN, until a key is found
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < MEASURES; ++i) {
        const int total = i == HAS ? warp_or(mine[i]) : warp_max(mine[i]);
        if (lane() == 0)
            i == HAS ? atomicOr(memory.greatest + i, total) : atomicMax(memory.greatest + i, total);
    }
    const bool noisy = 2 * __syncthreads_count(mine[NOISE] > 0) > count;
    const float low = -value_of(memory.greatest[LOW]), high = value_of(memory.greatest[HIGH]);
    Summary made = {memory.greatest[HAS], true, white, low, high, high - low, low, high, 0, 0, 0};
    if (white == 255 && high - low < MIN_COUNTS) made.has |= FRACTIONS;

    if (white > 0 &&
        (made.has & (FRACTIONS | BEYOND))) {  // or else the straight line loses nothing
        trim(made, memory.greatest, noisy);
        const int rough = mine[TEXTURE] > 0 ? mine[TEXTURE] : NO_KEY;
        rank_keys({NO_KEY, NO_KEY, mine[NOISE], mine[TEXTURE], rough}, memory);
        const bool is_busy =
            value_of(mine[TEXTURE]) > value_of(memory.ranked[NOISE]) * TEXTURE_RATIO;
        const int busy = __syncthreads_count(is_busy);
        const bool counts = busy * BUSY_TILES <= count || is_busy;
        const float2 bulk = find_bulk(counts, mine[TILE_LOW], mine[TILE_HIGH], memory);
        if (bulk.x == bulk.x) {
            made.bulk_low = bulk.x, made.bulk_high = bulk.y;
            made.max_gain = gain_for(made.bulk(), memory);
            find_void(made, is_busy, busy, count, mine[TILE_LOW], mine[TILE_HIGH], memory);
        }
        if (made.max_gain < infinity() && made.cell_span >= (high - low) * PEAK_SHARE)
            made.cell_span = high - low;
    }
    if (threadIdx.x > 0) return;
    *summary.mine() = made;
    const float distance = fmaxf(-made.low, made.high), span = made.high - made.low;
    if (input_flags.given() && (made.has & ROUNDED) && white > 0 && distance > EXACT_INTEGERS &&
        span > 0 && span < distance * MIN_SHARE)
        *input_flags.mine() = FAULT;
}
