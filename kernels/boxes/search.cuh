// Count the samples of a box's picture that miss, at every shift from where the box is expected. A
// sample misses if the pixel under it is beyond its slack, or outside the frame. As in Birchfield
// and Tomasi 1998, the slack covers the half pixel by which whole shifts can be off.
#pragma once
#include "boxes/state.cuh"
#include "common/ranks.cuh"

constexpr int RANGE = 28, SHIFTS = 2 * RANGE;  // along each axis, from -RANGE pixels
constexpr int RUN = 8;                         // shifts that a thread counts, in bytes
constexpr int RUNS = SHIFTS * SHIFTS / RUN, SEARCH_PARTS = 13;  // of a warp each
constexpr int PIXELS_PER_MISS = 24;  // of two shifts that are about as good, the shorter wins
constexpr int WIDEST_SLACK = 127;
constexpr int PLACE_BITS = 12;
constexpr int NO_RANK = 1 << 30;
static_assert(SEARCH_PARTS == (RUNS + WARP - 1) / WARP);
static_assert(SHIFTS % RUN == 0 && SHIFTS * SHIFTS <= 1 << PLACE_BITS && SAMPLES < 256);

struct alignas(16) Misses {
    uint2 runs[RUNS];  // (SHIFTS, SHIFTS) bytes
    int best[16];      // the least rank in each part

    __device__ int at(int place) const { return reinterpret_cast<const uchar*>(runs)[place]; }
};
constexpr int MISSES_BYTES = 3200;
static_assert(sizeof(Misses) == MISSES_BYTES && SEARCH_PARTS <= 16);

__device__ inline int2 shift_at(int place) {
    return {place % SHIFTS - RANGE, place / SHIFTS - RANGE};
}

__device__ inline Sample exposed(Sample sample, const Exposure& exposure) {
    const int grey = rintf(sample.grey);
    sample.grey = fminf(fmaxf(sample.grey + (exposure.curve[grey] - grey), 0), GREYS - 1);
    return sample;
}

__device__ inline int whole_slack(const Sample& sample) {
    return min(int(rintf(sample.slack)), WIDEST_SLACK);
}

// The pixel under a sample, at the picture's level, for a box with these edges in the frame.
__device__ inline int2 pixel_under(const Sample& sample, const Picture& picture, float4 edges,
                                   float zoom = 1) {
    edges = at_level(edges, picture.level);
    const float2 at = centre_of(edges) + zoom * (edges.z - edges.x) / picture.width * sample.offset;
    return {int(floorf(at.x)), int(floorf(at.y))};
}

struct alignas(16) Probe {
    int x, y;
    unsigned grey, headroom;  // in each byte; a difference of over 127 less headroom is a miss
};

struct SearchMemory {  // shared
    Probe probes[SAMPLES];
};

constexpr unsigned EACH_BYTE = 0x01010101u;

// Bit 7 of each byte says whether it misses.
__device__ inline unsigned missing(unsigned pixels, const Probe& probe) {
    const unsigned difference = __vabsdiffu4(pixels, probe.grey);
    return ((difference & 127 * EACH_BYTE) + probe.headroom) | difference;
}

// The same for four pixels from column x, and whether they are outside the frame.
__device__ inline unsigned outside(int x, int width) {
    const uint64 all = 0xffffffffu;
    return ~((all << 8 * min(max(-x, 0), 4)) & (all >> 8 * min(max(x + 4 - width, 0), 4)));
}

template <bool NEAR_EDGE>
__device__ inline uint2 count_run(const SearchMemory& memory, const Image& image, int2 shift) {
    const uchar* origin = image.origin.mine();
    uint2 counts = {};
#pragma unroll 8
    for (int i = 0; i < SAMPLES; ++i) {
        const Probe probe = memory.probes[i];
        int x = probe.x + shift.x, y = probe.y + shift.y;
        if (NEAR_EDGE) {
            x = unsigned(y) < unsigned(image.height) ? min(max(x, -RUN), image.width) : -RUN;
            y = min(max(y, 0), image.height - 1);
        }
        const unsigned* words =
            reinterpret_cast<const unsigned*>(origin + (y * image.pitch + (x & ~3)));
        const unsigned middle = words[1], bits = 8 * (x & 3);
        unsigned left = missing(__funnelshift_r(words[0], middle, bits), probe);
        unsigned right = missing(__funnelshift_r(middle, words[2], bits), probe);
        if (NEAR_EDGE) left |= outside(x, image.width), right |= outside(x + 4, image.width);
        counts.x += (left & 128 * EACH_BYTE) >> 7, counts.y += (right & 128 * EACH_BYTE) >> 7;
    }
    return counts;
}

// For a block of one warp.
__device__ inline void search_part(const Picture& picture, const Exposure& exposure,
                                   float4 expected, const Image& image, int part,
                                   SearchMemory& memory, Misses& misses) {
    bool near_edge = false;
    __syncthreads();
#pragma unroll
    for (int base = 0; base < SAMPLES; base += WARP) {
        const Sample sample = exposed(picture.samples[base + lane()], exposure);
        const int2 at = pixel_under(sample, picture, expected);
        memory.probes[base + lane()] = {at.x, at.y, unsigned(rintf(sample.grey)) * EACH_BYTE,
                                        (WIDEST_SLACK - whole_slack(sample)) * EACH_BYTE};
        near_edge |= at.x < RANGE || at.y < RANGE || at.x > image.width - RANGE ||
                     at.y > image.height - RANGE;
    }
    near_edge = __syncthreads_or(near_edge);
    const int run = part * WARP + lane();
    int best = NO_RANK;
    if (run < RUNS) {
        const int2 first = shift_at(run * RUN);
        const uint2 counts = near_edge ? count_run<true>(memory, image, first)
                                       : count_run<false>(memory, image, first);
        misses.runs[run] = counts;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const int count = (i < 4 ? counts.x : counts.y) >> 8 * (i % 4) & 255;
            const int cost = count * PIXELS_PER_MISS + abs(first.x + i) + abs(first.y);
            best = min(best, cost << PLACE_BITS | (run * RUN + i));
        }
    }
    best = warp_min(best);
    if (lane() == 0) misses.best[part] = best;
}
