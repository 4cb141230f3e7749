// An object's look: a thumbnail and a histogram of the middle of its box. It is coarse enough to
// bear a detector's jitter and a change of pose, and tells whether a lost object has come back.
// A block takes or copies a look, and one thread compares two.
#pragma once
#include "boxes/state.cuh"

constexpr int TILE_SIDE = 4;  // pixels read
constexpr int LOOK_SIDE = TILES_ACROSS * TILE_SIDE, LOOK_PIXELS = LOOK_SIDE * LOOK_SIDE;
constexpr int SHEAR = 7;  // staggers the rows and columns, or a pattern would beat with them
constexpr float LOOK_SHARE = 0.75f;  // of the box's sides
constexpr float FLAT_VARIANCE = 8;   // thumbnails with less than this hardly correlate
// Two looks are alike if their histograms lie within so many grey levels, which is more the better
// their thumbnails correlate. With a close correlation the light may have changed too.
constexpr float ALIKE_GREYS = 6, GREYS_PER_CORRELATION = 26;
constexpr float CLOSE_CORRELATION = 0.8f, RELIT_GREYS = 50;

// `sums` is shared.
__device__ inline void take_look(const Image& image, float4 edges, Look& sums, Look& look) {
    const int own = threadIdx.x;
    if (own < TILES) sums.tiles[own] = 0;
    if (own < GREY_BINS) sums.darker[own] = 0;
    __syncthreads();
    const float2 centre = centre_of(edges), reach = LOOK_SHARE * reach_of(edges);
    const auto pixel = [](float centre, float reach, int index, int other, int size) {
        const float place = index + (other * SHEAR % LOOK_SIDE + 0.5f) / LOOK_SIDE;
        return min(max(int(floorf(centre + (place * 2 / LOOK_SIDE - 1) * reach)), 0), size - 1);
    };
    for (int i = own; i < LOOK_PIXELS; i += blockDim.x) {
        const int column = i % LOOK_SIDE, row = i / LOOK_SIDE;
        const int grey =
            image.origin.mine()[pixel(centre.y, reach.y, row, column, image.height) * image.pitch +
                                pixel(centre.x, reach.x, column, row, image.width)];
        atomicAdd(sums.tiles + row / TILE_SIDE * TILES_ACROSS + column / TILE_SIDE, grey);
        atomicAdd(sums.darker + grey * GREY_BINS / GREYS, 1);
    }
    __syncthreads();
    if (own < TILES) look.tiles[own] = sums.tiles[own];
    if (own >= GREY_BINS) return;
    int darker = 0;
    for (int bin = 0; bin <= own; ++bin) darker += sums.darker[bin];
    look.darker[own] = darker;
}

__device__ inline void copy_look(const Look& from, Look& to) {
    if (threadIdx.x < TILES) to.tiles[threadIdx.x] = from.tiles[threadIdx.x];
    if (threadIdx.x < GREY_BINS) to.darker[threadIdx.x] = from.darker[threadIdx.x];
}

__device__ inline bool look_alike(const Look& first, const Look& second) {
    int a = 0, b = 0, aa = 0, bb = 0, ab = 0, apart = 0;
#pragma unroll 6
    for (int i = 0; i < TILES; ++i) {
        const int x = first.tiles[i], y = second.tiles[i];
        a += x, b += y, aa += x * x, bb += y * y, ab += x * y;
    }
#pragma unroll 8
    for (int i = 0; i < GREY_BINS; ++i) apart += abs(first.darker[i] - second.darker[i]);
    const auto centred = [](int64 product, int64 x, int64 y) {
        constexpr float PIXELS = LOOK_PIXELS;
        return (TILES * product - x * y) / (PIXELS * PIXELS);
    };
    const float correlation = centred(ab, a, b) / sqrtf((centred(aa, a, a) + FLAT_VARIANCE) *
                                                        (centred(bb, b, b) + FLAT_VARIANCE));
    const float greys = float(apart) * (GREYS / GREY_BINS) / LOOK_PIXELS;  // earth mover's distance
    return greys < (correlation > CLOSE_CORRELATION
                        ? RELIT_GREYS
                        : ALIKE_GREYS + GREYS_PER_CORRELATION * fmaxf(correlation, 0));
}
