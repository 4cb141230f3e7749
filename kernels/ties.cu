// Refile a list that has a crowded bucket, as a regular pattern gives, into a thousand even ones.
// One block would take milliseconds to split it. With no crowded bucket, both kernels end at once.
//
// Sorted samples of the list bound the new buckets. Each block has one stretch of the list:
// count_ties counts it and moves it to the spare memory, and refile_ties brings it back in place.
#include "sorting.cuh"

static_assert(TIE_BUCKETS == BATCH);

// The number of bounds above a key. The last bound is not used.
__device__ inline int bucket_among(const uint64* bounds, uint64 key) {
    int bucket = 0;
#pragma unroll
    for (int step = TIE_BUCKETS / 2; step; step /= 2)
        if (bounds[bucket + step - 1] > key) bucket += step;
    return bucket;
}

__device__ inline int share_of(int total, int part, int parts) {
    return int64(total) * part / parts;
}

// A bucket may have been counted before the threshold rose past it.
__device__ inline bool is_crowded(const Candidates& candidates) {
    return candidates.tally.mine()->crowded && candidates.buckets().total > CROWD;
}

KERNEL(BATCH)
void count_ties(Candidates candidates,
                Batched<uint64> bounds) {  // (TIE_BUCKETS,), descending
    __shared__ uint64 samples[BATCH], sorted[BATCH];
    Tally& tally = *candidates.tally.mine();
    if (!is_crowded(candidates)) return;
    const Buckets list = candidates.buckets();
    const uint64 sample = list.keys[share_of(list.total, threadIdx.x, BATCH)] & ~OPENS_BUCKET;
    samples[threadIdx.x] = sample;
    __syncthreads();
    sorted[count_greater(samples, 0, BATCH, sample)] = sample;
    __syncthreads();
    if (blockIdx.x == 0) bounds.mine()[threadIdx.x] = sorted[threadIdx.x];

    const int begin = share_of(list.total, blockIdx.x, gridDim.x);
    int at = begin + threadIdx.x;
    for_each_key(list.keys, begin, share_of(list.total, blockIdx.x + 1, gridDim.x),
                 [&](bool present, uint64 key) {
                     add_one(tally.tie_sizes, bucket_among(sorted, key & ~OPENS_BUCKET), present);
                     if (present) list.spare[at] = key & ~OPENS_BUCKET;
                     at += BATCH;
                 });
}

KERNEL(BATCH)
void refile_ties(Candidates candidates, Batched<uint64> bounds) {
    __shared__ uint64 sorted[TIE_BUCKETS];
    __shared__ int starts[TIE_BUCKETS], warp_sums[WARP];
    Tally& tally = *candidates.tally.mine();
    if (!is_crowded(candidates)) return;
    const Buckets list = candidates.buckets();
    sorted[threadIdx.x] = bounds.mine()[threadIdx.x];
    starts[threadIdx.x] = block_scan(tally.tie_sizes[threadIdx.x], warp_sums).before;
    __syncthreads();
    for_each_key(list.spare, share_of(list.total, blockIdx.x, gridDim.x),
                 share_of(list.total, blockIdx.x + 1, gridDim.x), [&](bool present, uint64 key) {
                     const int bucket = bucket_among(sorted, key);
                     const int place = take_ticket(tally.tie_filled, bucket, present);
                     if (present) list.keys[starts[bucket] + place] = key | (place ? 0 : OPENS_BUCKET);
                 });
}
