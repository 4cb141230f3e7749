// Take a box's picture: pixels that are likely to be its object's. As in Possegger et al. 2015, a
// pixel counts for more the commoner its kind is in the box than around it. A kind is a range of
// grey levels and one of contrasts. A thread weighs one candidate inside the box and one outside.
#pragma once
#include "boxes/state.cuh"
#include "common/collective.cuh"

// They lie on a lattice, which no pattern's period divides.
constexpr int CANDIDATES = 768, LATTICE_STRIDE = 293;
constexpr float SURROUNDINGS = 1.6f;  // times the box's sides
constexpr int KIND_GREYS = 16, KINDS = 4 * GREYS / KIND_GREYS;
constexpr int FAINT = 12, FLAT = 30, SHARP = 75;     // contrasts: the range of 3x3 pixels
constexpr int CENTRE_WEIGHT = 256, RIM_WEIGHT = 64;  // the rim shows which copy of a pattern it is
// A picture stands out if its kinds are inside the box this often. Wallpaper has a half.
constexpr float MIN_OWN_SHARE = 0.62f;
constexpr int SHARE_STEPS = 1024;
// A picture is plain if this share of it is flat, and within so many neighbouring GREY_BINS.
constexpr float PLAIN_SHARE = 0.65f;
constexpr int PLAIN_BINS = 8;
// The slack for noise, in grey levels, is a share of the contrast in and around the box.
constexpr float NOISE_SHARE = 0.4f, MIN_SLACK = 3, MAX_SLACK = 10;

struct Spot {
    int2 at;
    int grey, low, high;  // of 3x3 pixels
    bool seen;

    __device__ Spot(const Image& image, float2 place)
        : at{int(floorf(place.x)), int(floorf(place.y))}, grey(0), low(GREYS - 1), high(0) {
        seen = at.x >= 1 && at.y >= 1 && at.x < image.width - 1 && at.y < image.height - 1;
        if (!seen) return;
        const uchar* pixel = image.origin.mine() + at.y * image.pitch + at.x;
        grey = *pixel;
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const int near = pixel[(i / 3 - 1) * image.pitch + i % 3 - 1];
            low = min(low, near), high = max(high, near);
        }
    }
    __device__ int kind() const {
        const int contrast = high - low;
        return grey / KIND_GREYS * 4 + (contrast >= FAINT) + (contrast >= FLAT) +
               (contrast >= SHARP);
    }
};

struct SamplingMemory {  // shared
    int inside[KINDS], outside[KINDS];
    int weight, weighted_grey, outsiders, spots, contrast, own_shares;
    int running_weights[CANDIDATES];
    int flat_greys[GREY_BINS];  // a histogram
    int sums[WARP];
};

// From -1 to 1.
__device__ inline float2 lattice(int index) {
    return {(index + 0.5f) * 2 / CANDIDATES - 1,
            (index * LATTICE_STRIDE % CANDIDATES + 0.5f) * 2 / CANDIDATES - 1};
}

// A spot's weight in its box.
__device__ inline int arch_at(float2 share) {
    return 1 + int((1 - share.x * share.x) * (1 - share.y * share.y) * CENTRE_WEIGHT);
}

__device__ inline float2 place_in(float4 edges, float2 share) {
    const float2 reach = reach_of(edges);
    return centre_of(edges) + float2{share.x * reach.x, share.y * reach.y};
}

// How much of this kind is inside the box, had the box and its surroundings one area.
__device__ inline float own_share(int kind, const SamplingMemory& memory) {
    const float inside = float(memory.inside[kind]) / memory.weight;
    return inside / (inside + (memory.outside[kind] + 0.5f) / (memory.outsiders + KINDS / 2));
}

// The candidate that this thread's sample is, by systematic resampling.
__device__ inline int drawn_candidate(const SamplingMemory& memory) {
    const int mark = (2 * threadIdx.x + 1) * memory.running_weights[CANDIDATES - 1] / (2 * SAMPLES);
    int low = 0, high = CANDIDATES - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (memory.running_weights[middle] > mark) high = middle;
        else low = middle + 1;
    }
    return low;
}

// For a block of CANDIDATES threads, with `edges` at the image's level. False if none is in view.
__device__ inline bool take_picture(const Image& image, int level, float4 edges,
                                    SamplingMemory& memory, Picture& picture) {
    const int own = threadIdx.x;
    const float2 share = lattice(own), wide = SURROUNDINGS * share;
    const Spot inner(image, place_in(edges, share)), outer(image, place_in(edges, wide));
    const bool around = outer.seen && fmaxf(fabsf(wide.x), fabsf(wide.y)) > 1;
    const int arch = inner.seen ? arch_at(share) : 0;
    if (own < KINDS) memory.inside[own] = memory.outside[own] = 0;
    if (own < GREY_BINS) memory.flat_greys[own] = 0;
    if (own == 0)
        memory.weight = memory.weighted_grey = memory.outsiders = memory.spots = memory.contrast =
            memory.own_shares = 0;
    __syncthreads();
    if (inner.seen) atomicAdd(memory.inside + inner.kind(), arch);
    if (around) atomicAdd(memory.outside + outer.kind(), 1);
    add_to(memory.weight, arch), add_to(memory.weighted_grey, arch * inner.grey);
    add_to(memory.outsiders, around), add_to(memory.spots, inner.seen + around);
    __syncthreads();
    if (memory.weight == 0) return false;

    const int mean = memory.weighted_grey / memory.weight;
    add_to(memory.contrast, inner.seen * abs(inner.grey - mean) + around * abs(outer.grey - mean));
    const float likely = inner.seen ? own_share(inner.kind(), memory) : 0;
    const int weight = inner.seen + int(likely * likely * (4 * (RIM_WEIGHT + arch)));
    memory.running_weights[own] = block_scan(weight, memory.sums).before + weight;
    __syncthreads();

    if (own < SAMPLES) {
        const Spot spot(image, place_in(edges, lattice(drawn_candidate(memory))));
        // Half a pixel away, a sharp edge gives up to half the contrast.
        const float swing = (spot.high - spot.low) * 0.5f;
        const float low = fmaxf(spot.low, spot.grey - swing),
                    high = fminf(spot.high, spot.grey + swing);
        const float noise =
            fminf(fmaxf(NOISE_SHARE * memory.contrast / memory.spots, MIN_SLACK), MAX_SLACK);
        picture.samples[own] = {float2{spot.at.x + 0.5f, spot.at.y + 0.5f} - centre_of(edges),
                                (low + high) / 2, noise + (high - low) / 2};
        add_one(memory.flat_greys, spot.grey * GREY_BINS / GREYS, spot.high - spot.low < FLAT);
        add_to(memory.own_shares, int(own_share(spot.kind(), memory) * SHARE_STEPS));
    }
    __syncthreads();
    int alike = 0;
    if (own + PLAIN_BINS <= GREY_BINS)
        for (int i = 0; i < PLAIN_BINS; ++i) alike += memory.flat_greys[own + i];
    const bool plain = __syncthreads_or(alike >= PLAIN_SHARE * SAMPLES);
    if (own == 0) {
        picture.width = edges.z - edges.x, picture.level = level, picture.plain = plain;
        picture.stands_out = memory.own_shares >= MIN_OWN_SHARE * SHARE_STEPS * SAMPLES;
    }
    return true;
}
