// What the stages of corner detection hand to each other:
//   a response kernel -> candidates.cu (find, then bucket) -> rebucket.cu -> selection.cu
#pragma once
#include "common/common.cuh"

struct ResponseMap {
    Batched<float> values;  // (height, pitch)
    int pitch;              // floats; candidates.cu needs a multiple of 4
    int width;
    int height;
};

// Candidates are sorted roughly, into buckets of similar response, strongest first.
constexpr int BUCKETS = 2048;

// The index of a response's bucket among the counters. Positive floats order as their bits do,
// which gives 64 buckets to each factor of two below 1. Neighbouring buckets are busy together,
// and atomics on one cache line queue up, so those 64 are spread over as many lines.
__device__ inline int counter_of(float response) {
    const int bucket = min(max(0x3f800000 - __float_as_int(response), 0) >> 17, BUCKETS - 1);
    return bucket % 64 * (BUCKETS / 64) + bucket / 64;
}

// If a bucket has more keys than this, rebucket.cu splits the list anew into so many buckets.
constexpr int MAX_BUCKET_KEYS = 32768;
constexpr int NEW_BUCKETS = 1024;

// The counters of one detection. The response kernel zeroes them.
struct Tally {
    int sizes[BUCKETS];
    int filled[BUCKETS];
    int peak;          // bits of the highest response where corners are allowed
    int listed;        // keys, before they are in buckets
    int last_counter;  // of the bucket that holds the quality threshold
    int last_start;
    int overfull;  // some bucket has more than MAX_BUCKET_KEYS
    int new_sizes[NEW_BUCKETS];
};
constexpr int TALLY_WORDS = 5125;
static_assert(sizeof(Tally) == 4 * TALLY_WORDS);

// A response kernel does this, where a tally is given.
__device__ inline void clear_tally(Batched<int> tally) {
    const int first = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    for (int i = first; tally.given() && i < TALLY_WORDS; i += gridDim.x * gridDim.y * blockDim.x)
        tally.mine()[i] = 0;
}

// A candidate is a key: response, then y, then x. The greater key wins, which gives a tie to the
// later pixel as OpenCV does. The spare top bit is set on the first candidate of a bucket.
constexpr uint64 OPENS_BUCKET = 1ull << 63;

__device__ inline uint64 make_key(float response, int x, int y) {
    return uint64(__float_as_uint(response)) << 32 | y << 16 | x;
}
__device__ inline int key_x(uint64 key) { return key & 0xffff; }
__device__ inline int key_y(uint64 key) { return key >> 16 & 0x7fff; }
__device__ inline float key_response(uint64 key) { return __uint_as_float(key >> 32); }

struct Spacing {
    float distance;  // pixels
    float squared;   // two points are too near if their squared distance is below this
};

// The live tracks and the barred places, which new corners must keep away from.
struct Survivors {
    Batched<float2> points;         // (count,), if given; NaN stands for none
    Batched<int> count;             // (1,)
    Batched<int> wanted;            // (1,): zero if there is nothing to refill
    Batched<float2> barred_points;  // (barred_count,), if given
    Batched<int> barred_count;      // (1,)
};

// A corner's response must exceed this. `peak` is the bits of a float.
__device__ inline float threshold(int peak, double quality) {
    return __int_as_float(peak) * quality;
}
