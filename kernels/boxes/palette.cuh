// How common each kind of dot is on a box's object and off it, and the mask of the object that
// follows from that, as in Possegger et al. 2015. For a block, with a thread to each kind and tile.
#pragma once
#include "boxes/view.cuh"

static_assert(THREADS == PALETTE_KINDS);

constexpr int FULL = 256;             // a mask's value on what is surely the object
constexpr int UNSURE = 64;            // and on a kind that has not been seen, or outside the frame
constexpr float RARE = 1e-5f;         // the share of a kind that has not been seen
constexpr float CENTRE_PRIOR = 0.8f;  // that the middle of a box is on its object
// After the detection an object may stick out of its box. So many dots around it then count for
// neither, or what sticks out would soon be taken for background.
constexpr int MARGIN = 3;
constexpr float PALETTE_RATE = 0.1f;

struct PaletteMemory {  // shared
    int own[PALETTE_KINDS], other[PALETTE_KINDS];
    float likelihoods[PALETTE_KINDS];
    int masks[PALETTE_KINDS];
    int sums[WARP];
};

struct Shares {  // of one kind
    float own, other;

    __device__ float likelihood() const { return (own + RARE) / (own + other + 2 * RARE); }
};

// The square keeps the background that only the box holds out of the mask.
__device__ inline void set_mask(Shares shares, PaletteMemory& memory) {
    const float likely = shares.likelihood();
    memory.masks[threadIdx.x] = likely * likely * FULL;
    __syncthreads();
}

__device__ inline int mask_of(int kind, const PaletteMemory& memory) {
    return kind < 0 ? UNSURE : memory.masks[kind];
}

// Counts the dots, of which `on_object(kind, arch)` is the object's share within the box.
template <class Share>
__device__ inline Shares count_kinds(const Tile& tile, int margin, Share on_object,
                                     PaletteMemory& memory) {
    memory.own[threadIdx.x] = memory.other[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int dot = 0; dot < DOTS; ++dot) {
        const int kind = tile.kinds[dot];
        // In half dots from the centre.
        const int x = abs(2 * dot_at(dot).x + 1 - 2 * VIEW_SIDE),
                  y = abs(2 * dot_at(dot).y + 1 - 2 * VIEW_SIDE);
        int own = 0, other = FULL * (kind >= 0 && max(x, y) > VIEW_SIDE + 2 * margin);
        if (kind >= 0 && is_in_box()) {
            const int arch =
                (VIEW_TILES - x * x) * (VIEW_TILES - y * y) / (VIEW_TILES * VIEW_TILES / FULL);
            const float share = on_object(kind, arch);
            own = arch * share, other = FULL * (1 - share);
        }
        add_many(memory.own, kind, own), add_many(memory.other, kind, other);
    }
    __syncthreads();
    const int own = memory.own[threadIdx.x], other = memory.other[threadIdx.x];
    const int owns = block_sum(own, memory.sums), others = block_sum(other, memory.sums);
    return {float(own) / max(owns, 1), float(other) / max(others, 1)};
}

// First the whole box is taken for the object. That shows which of its dots are background.
__device__ inline Shares measure_palette(const Tile& tile, int margin, PaletteMemory& memory) {
    memory.likelihoods[threadIdx.x] =
        count_kinds(tile, margin, [](int, int) { return 1.0f; }, memory).likelihood();
    const auto on_object = [&](int kind, int arch) {
        const float likely = memory.likelihoods[kind],
                    prior = CENTRE_PRIOR * sqrtf(float(arch) / FULL);
        return likely * prior / (likely * prior + (1 - likely) * (1 - prior));
    };
    return count_kinds(tile, margin, on_object, memory);
}
