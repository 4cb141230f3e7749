// A correlation filter (Bolme et al. 2010) on a view's mask and grey levels. The two are the parts
// of one complex number. For a block, with a thread to each tile and frequency.
#pragma once
#include "boxes/complex.cuh"
#include "boxes/palette.cuh"

constexpr float PEAK_WIDTH = 1.25f;  // tiles: the deviation of the response that is aimed for
constexpr float RIDGE = 0.03f;       // of the mean power
constexpr float FILTER_RATE = 0.1f;
constexpr int GREY_UNIT = 128;  // grey levels that count as much as a full mask
constexpr float PI = 3.14159265f;

struct FilterMemory {                       // shared
    float2 grid[VIEW_SIDE][VIEW_SIDE + 1];  // the extra column spreads the others over the banks
    float2 twiddles[VIEW_SIDE / 2];
    float window[VIEW_SIDE], peak[VIEW_SIDE];
    float totals[WARP];
};

// A barrier must follow.
__device__ inline void fill_tables(FilterMemory& memory) {
    const int i = threadIdx.x;
    if (i >= VIEW_SIDE) return;
    const float angle = 2 * PI * i / VIEW_SIDE, arch = sinf(PI * (i + 0.5f) / VIEW_SIDE);
    if (i < VIEW_SIDE / 2) memory.twiddles[i] = {cosf(angle), -sinf(angle)};
    memory.window[i] = arch * arch * arch;
    const float spread = PI * PEAK_WIDTH * min(i, VIEW_SIDE - i) / VIEW_SIDE;
    memory.peak[i] = sqrtf(2 * PI) * PEAK_WIDTH * expf(-2 * spread * spread);
}

__device__ inline float block_total(float value, FilterMemory& memory) {
    value = warp_total(value);
    __syncthreads();
    if (lane() == 0) memory.totals[warp()] = value;
    __syncthreads();
    return warp_total(memory.totals[lane()]);
}

// The two-dimensional Fourier transform. A warp transforms a row, and leaves it as a column.
__device__ inline float2 fourier(float2 value, FilterMemory& memory) {
#pragma unroll 1
    for (int axis = 0; axis < 2; ++axis) {
        int frequency = 0;
#pragma unroll
        for (int span = VIEW_SIDE / 2; span; span /= 2) {
            const int stride = VIEW_SIDE / 2 / span;
            const float2 other = {__shfl_xor_sync(ALL_LANES, value.x, span),
                                  __shfl_xor_sync(ALL_LANES, value.y, span)};
            const float2 turned = (other - value) * memory.twiddles[lane() % span * stride];
            value = lane() & span ? turned : value + other;
            frequency += lane() & span ? stride : 0;
        }
        __syncthreads();
        memory.grid[frequency][warp()] = value;
        __syncthreads();
        value = memory.grid[warp()][lane()];
    }
    return value;
}

// The sum over a tile's dots.
__device__ inline int mask_of(const Tile& tile, const PaletteMemory& palette) {
    int sum = 0;
#pragma unroll
    for (int kind : tile.kinds) sum += mask_of(kind, palette);
    return sum;
}

__device__ inline float2 spectrum_of(const Tile& tile, PaletteMemory& palette,
                                     FilterMemory& memory) {
    const auto centred = [&](int sum, int unit) {
        return float(sum * VIEW_TILES - block_sum(sum, palette.sums)) / (DOTS * VIEW_TILES * unit);
    };
    const float mask = centred(mask_of(tile, palette), FULL), grey = centred(tile.grey, GREY_UNIT);
    return fourier(memory.window[lane()] * memory.window[warp()] * float2{mask, grey}, memory);
}

// That of the mask and that of the grey levels, added.
__device__ inline float power_of(float2 spectrum, const FilterMemory& memory) {
    const float2 mirror =
        memory.grid[(VIEW_SIDE - warp()) % VIEW_SIDE][(VIEW_SIDE - lane()) % VIEW_SIDE];
    return (spectrum.x * spectrum.x + spectrum.y * spectrum.y + mirror.x * mirror.x +
            mirror.y * mirror.y) /
           2;
}

class Filter {
  public:
    __device__ Filter(const Shape& shape, FilterMemory& memory) : memory_(memory) {
        const float power = shape.powers[threadIdx.x];
        const float ridge = RIDGE * block_total(power, memory) / VIEW_TILES + RARE;
        gain_ = memory.peak[lane()] * memory.peak[warp()] / (power + ridge) / VIEW_TILES;
        weight_ = gain_ * shape.spectrum[threadIdx.x];
        own_energy_ = response_at_rest(shape.spectrum[threadIdx.x]);
    }

    // The response of a view with this contrast that is just like the object.
    __device__ float ceiling(float2 spectrum) const {
        const float power = squared_norm(spectrum);
        return fmaxf(sqrtf(own_energy_ * block_total(gain_ * power, memory_)), RARE);
    }

    // Up to 1, for the object being where the view expects it.
    __device__ float likeness_at_rest(float2 spectrum) const {
        const float response = response_at_rest(spectrum);
        return response / ceiling(spectrum);
    }

    // For its being as far away as this thread's tile is from the middle one.
    __device__ float response(float2 spectrum) const {
        const float sign = (lane() + warp()) % 2 ? -1 : 1;
        return fourier(sign * (weight_ * conjugate(spectrum)), memory_).x;
    }

  private:
    __device__ float response_at_rest(float2 spectrum) const {
        return block_total(weight_.x * spectrum.x + weight_.y * spectrum.y, memory_);
    }

    FilterMemory& memory_;
    float2 weight_;
    float gain_, own_energy_;
};
