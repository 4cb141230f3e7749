// A box's view: the box and half as much again on each side, resampled to a fixed grid, whatever
// its size and shape. A thread has one tile of 2x2 dots, and a dot is the mean of 2x2 pixels.
#pragma once
#include "boxes/state.cuh"
#include "common/collective.cuh"

constexpr int THREADS = 1024;
static_assert(THREADS == VIEW_TILES && VIEW_SIDE == WARP);
constexpr int DOTS = 4;  // of a tile

// A dot's kind is its grey level, its two chromas, and whether its tile is rough.
constexpr int KIND_LEVELS = 8;  // of each of the first three
constexpr int CHROMA_STEP = 8;  // levels end at 0 and at 1, 2 and 4 steps, as most colours are dull
constexpr int ROUGH = 24;       // grey levels between a tile's dots
static_assert(2 * KIND_LEVELS * KIND_LEVELS * KIND_LEVELS == PALETTE_KINDS);

// The light has changed if the exposure moves a quarter, the middle or three quarters of the grey
// levels by more than this.
constexpr int RELIT = 16;

struct Colours {
    Image grey;
    Chroma chroma;
};

__device__ inline bool is_relit(const Exposure& exposure) {
    bool relit = false;
    for (int grey = GREYS / 4; grey < GREYS; grey += GREYS / 4)
        relit |= exposure.changed > 0 && abs(exposure.curve[grey] - grey) > RELIT;
    return relit;
}

// What a grey level was before the exposure changed.
__device__ inline int unexposed(int grey, const Exposure& exposure) {
    int was = 0;
    for (int step = GREYS / 2; step; step /= 2)
        was += step * (exposure.curve[was + step - 1] < grey);
    return was;
}

__device__ inline int chroma_level(int chroma) {
    int level = chroma >= 0;
    for (int end = CHROMA_STEP; end <= 4 * CHROMA_STEP; end *= 2)
        level += (chroma >= end) + (chroma >= -end);
    return level;
}

// A dot's column and row in the view.
__device__ inline int2 dot_at(int dot) { return {2 * lane() + dot % 2, 2 * warp() + dot / 2}; }
// Whether a tile's column or row passes through the box.
__device__ inline bool is_middle(int index) {
    return index >= VIEW_SIDE / 4 && index < 3 * VIEW_SIDE / 4;
}
__device__ inline bool is_in_box() { return is_middle(lane()) && is_middle(warp()); }

struct Tile {
    int grey = 0;     // the sum of its dots
    int kinds[DOTS];  // -1 outside the frame

    // With an exposure, its colours are those of the light before.
    __device__ Tile(const Colours& frame, float4 edges, const Exposure* exposure = nullptr) {
        const float2 centre = centre_of(edges), reach = reach_of(edges);
        const auto pixel = [](float centre, float reach, int index) {
            return int(floorf(centre + ((index + 0.5f) / VIEW_SIDE - 2) * reach));
        };
        const Image& image = frame.grey;
        int darkest = GREYS, brightest = 0;
#pragma unroll
        for (int dot = 0; dot < DOTS; ++dot) {
            int sum = 2, chromas = 2 << 16 | 2;  // which rounds their means
            bool seen = true;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const int2 at = {pixel(centre.x, reach.x, 2 * dot_at(dot).x + i % 2),
                                 pixel(centre.y, reach.y, 2 * dot_at(dot).y + i / 2)};
                const int x = min(max(at.x, 0), image.width - 1),
                          y = min(max(at.y, 0), image.height - 1);
                seen &= x == at.x && y == at.y;
                sum += image.origin.mine()[y * image.pitch + x];
                const int both = frame.chroma.at(x / 2, y / 2);
                chromas += both >> 8 << 16 | (both & 255);
            }
            const int level = exposure ? unexposed(sum / 4, *exposure) : sum / 4;
            const auto level_of = [&](int chroma) {
                if (!exposure) return chroma_level(chroma);
                return chroma_level(unexposed(sum / 4 + chroma, *exposure) - level);
            };
            const int red = level_of((chromas & 0xffff) / 4 - NEUTRAL),
                      yellow = level_of((chromas >> 16) / 4 - NEUTRAL);
            const int kind =
                (level * KIND_LEVELS / GREYS * KIND_LEVELS + red) * KIND_LEVELS + yellow;
            kinds[dot] = seen ? 2 * kind : -1;
            grey += level, darkest = min(darkest, level), brightest = max(brightest, level);
        }
#pragma unroll
        for (int& kind : kinds) kind |= brightest - darkest > ROUGH;
    }
};
