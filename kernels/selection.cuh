// OpenCV's choice among candidates: strongest first, spaced greedily, until there are enough.
//
// One block reads whole buckets from the front of the list, a batch at a time, sorts them and
// spaces them. It stops at the cap, so it seldom sees more than the strongest few thousand.
#pragma once
#include "spacing.cuh"

struct Candidates {
    Batched<uint64> keys;     // (pixels,), in buckets
    Batched<unsigned> spare;  // (pixels,), for splitting a bucket
    Batched<Tally> tally;
    ResponseMap response;
};

struct SelectionMemory {  // shared
    SpacingMemory spacing;
    union {
        uint64 keys[2][BATCH];   // as loaded, and sorted
        int digits[2][BUCKETS];  // while splitting: counts, and starts
    };
    unsigned closers[WARP];  // a bit for each thread whose key is the last of its bucket
    int bucket_end;
    int top_bit;
};

// Smaller batches settle sooner, so the first is sized by this guess. It affects only speed.
constexpr int CANDIDATES_PER_CORNER = 4;
constexpr int SPLIT_LOADS = 8;  // under way at once in each thread: one block must hide the latency

// Calls visit(present, key) with the whole block, for the keys in [begin, end).
template <class Visitor>
__device__ inline void for_each_key(const uint64* keys, int begin, int end, Visitor visit) {
    for (int base = begin + threadIdx.x; base - lane() < end; base += SPLIT_LOADS * BATCH) {
        uint64 loaded[SPLIT_LOADS];
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i) loaded[i] = keys[min(base + i * BATCH, end - 1)];
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i)
            visit(base + i * BATCH < end, loaded[i] & ~OPENS_BUCKET);
    }
}

// Finds where the bucket at `begin` ends, and the highest bit in which its keys differ.
__device__ inline void survey_bucket(const uint64* keys, int begin, int total,
                                     SelectionMemory& memory) {
    if (threadIdx.x == 0) memory.bucket_end = total, memory.top_bit = 0;
    __syncthreads();
    const uint64 first = keys[begin] & ~OPENS_BUCKET;
    uint64 differing = 0;
    for (int base = begin + 1, end = total; base < end; base += SPLIT_LOADS * BATCH) {
        uint64 loaded[SPLIT_LOADS];
        const int mine = base + threadIdx.x;
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i) loaded[i] = keys[min(mine + i * BATCH, total - 1)];
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i)
            if (loaded[i] & OPENS_BUCKET)
                atomicMin(&memory.bucket_end, min(mine + i * BATCH, total - 1));
        __syncthreads();
        end = memory.bucket_end;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i)
            if (mine + i * BATCH < end) differing |= loaded[i] ^ first;
    }
    const int top_bit = warp_max(63 - __clzll(differing));
    if (lane() == 0) atomicMax(&memory.top_bit, top_bit);
    __syncthreads();
}

// Splits a bucket that is larger than a batch, which takes thousands of near ties, by the highest
// eleven bits in which its keys can differ.
__device__ inline void split_bucket(const Candidates& candidates, int begin, int total,
                                    SelectionMemory& memory) {
    static_assert(BUCKETS == 1 << 11 && BUCKETS == 2 * BATCH);
    constexpr unsigned OPENS = 1u << 31;
    uint64* keys = candidates.keys.mine();
    unsigned* spare = candidates.spare.mine();
    int (&counts)[BUCKETS] = memory.digits[0], (&starts)[BUCKETS] = memory.digits[1];
    const int even = 2 * threadIdx.x, odd = even + 1;

    counts[even] = counts[odd] = 0;
    survey_bucket(keys, begin, total, memory);
    const int end = memory.bucket_end, shift = max(memory.top_bit - 10, 0);
    const auto digit = [&](uint64 key) { return int(~key >> shift) & (BUCKETS - 1); };
    for_each_key(keys, begin, end,
                 [&](bool present, uint64 key) { add_one(counts, digit(key), present); });
    __syncthreads();
    starts[even] = begin + block_scan(counts[even] + counts[odd], memory.spacing.warp_sums).before;
    starts[odd] = starts[even] + counts[even];
    counts[even] = counts[odd] = 0;
    __syncthreads();

    // Only positions move, which halves the spare memory; the responses are looked up again.
    for_each_key(keys, begin, end, [&](bool present, uint64 key) {
        const int place = take_ticket(counts, digit(key), present);
        if (present) spare[starts[digit(key)] + place] = unsigned(key) | (place ? 0 : OPENS);
    });
    __syncthreads();
    const ResponseMap& map = candidates.response;
    for (int base = begin + threadIdx.x; base < end; base += SPLIT_LOADS * BATCH) {
        uint64 rebuilt[SPLIT_LOADS];
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i) {
            const unsigned position = spare[min(base + i * BATCH, end - 1)];
            const int x = key_x(position), y = key_y(position);
            rebuilt[i] = make_key(map.values.mine()[y * map.pitch + x], x, y) |
                         (position & OPENS ? OPENS_BUCKET : 0);
        }
#pragma unroll
        for (int i = 0; i < SPLIT_LOADS; ++i)
            if (base + i * BATCH < end) keys[base + i * BATCH] = rebuilt[i];
    }
    __syncthreads();
}

// Puts whole buckets into memory.keys[1], strongest key first, until there are `enough` keys or no
// more fit. Returns the number of keys, which is zero if the first bucket alone is too large.
__device__ inline int load_sorted_batch(const uint64* keys, int begin, int total, int enough,
                                        SelectionMemory& memory) {
    const int me = threadIdx.x, at = begin + me;
    const uint64 key = at < total ? keys[at] & ~OPENS_BUCKET : 0;
    const bool closes = at + 1 < total ? (keys[at + 1] & OPENS_BUCKET) != 0 : at + 1 == total;
    const unsigned closers = __ballot_sync(ALL_LANES, closes);
    if (lane() == 0) memory.closers[warp()] = closers;
    memory.keys[0][me] = key;
    __syncthreads();

    // Lane i looks at warp i's closers, to find the batch's end and the nearest on either side.
    const unsigned theirs = memory.closers[lane()];
    const int after_last = theirs ? (lane() + 1) * WARP - __clz(theirs) : 0;
    const int after_first = theirs ? lane() * WARP + __ffs(theirs) : BATCH;
    const int size =
        min(warp_max(after_last), -warp_max(after_first >= enough ? -after_first : -BATCH));
    int first = warp_max(lane() < warp() ? after_last : 0);
    int end = -warp_max(lane() > warp() ? -after_first : -BATCH);
    if (closers & lanes_below()) first = (warp() + 1) * WARP - __clz(closers & lanes_below());
    if (closers & ~lanes_below()) end = warp() * WARP + __ffs(closers & ~lanes_below());

    if (me < size) {
        int rank = first;
#pragma unroll 4
        for (int other = first; other < end; ++other) rank += memory.keys[0][other] > key;
        memory.keys[1][rank] = key;
    }
    __syncthreads();
    return size;
}

// Writes up to `wanted` corners to `points`, calls chosen(index, point, response) for each, and
// returns how many there are. Every thread of the block must call.
template <class Sink>
__device__ inline int select_strongest(const Candidates& candidates, int wanted, Spacing spacing,
                                       KeptGrid grid, float2* points, SelectionMemory& memory,
                                       Sink chosen) {
    const Tally& tally = *candidates.tally.mine();
    const int total = tally.last_start + tally.filled[tally.last_counter];
    Spacer spacer(spacing, grid, points, memory.spacing);
    for (int begin = 0; begin < total && spacer.kept() < wanted;) {
        const int enough = begin == 0 ? CANDIDATES_PER_CORNER * wanted + WARP : BATCH;
        const int size = load_sorted_batch(candidates.keys.mine(), begin, total, enough, memory);
        if (size == 0) {
            split_bucket(candidates, begin, total, memory);
            continue;
        }
        const bool present = threadIdx.x < size;
        const uint64 key = present ? memory.keys[1][threadIdx.x] : 0;
        const float2 point = make_float2(key_x(key), key_y(key));
        int place;
        if (spacer.take(point, present, place) && place < wanted) {
            points[place] = point;
            chosen(place, point, key_response(key));
        }
        begin += size;
    }
    return min(spacer.kept(), wanted);
}
