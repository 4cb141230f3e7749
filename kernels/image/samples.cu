// Ingest of frames that may need a tone curve or lack data. A block reads a tile, and a thread a
// cell at a time. The launcher defines TYPE, the NumberType of the samples, or -1 if cameras
// differ.
constexpr int THREADS = 256;
#include "common/collective.cuh"
#include "common/numbers.cuh"
#include "image/ingest.cuh"
#include "image/samples.cuh"

constexpr int MAX_CAMERAS = 16;  // of one launch

struct Format {
    int type;
    float low;  // as in Scaling
    float scale;
    float white;  // as in Summary
};

struct Formats {
    Format of[MAX_CAMERAS];
};

// Sets `grey` and `scaled`, and returns what the pixel has.
template <int CHANNELS>
__device__ inline int read_pixel(const float (&samples)[CHANNELS], const Format& format,
                                 float& grey, unsigned& scaled) {
    const float overshoot = format.white == 1 ? OVERSHOOT : 0;
    const float rounding = format.type == F16 ? HALF_ROUNDING : ROUNDING;
    unsigned bytes[CHANNELS];
    int has = 0;
#pragma unroll
    for (int i = 0; i < CHANNELS; ++i) {
        const float sample = samples[i], level = Scaling{format.low, format.scale}.level(sample);
        if (!(fabsf(sample) < MAX_SAMPLE)) has |= HOLES;
        if (sample < -overshoot || sample > format.white + overshoot) has |= BEYOND;
        if (fabsf(level - rintf(level)) > fabsf(level) * rounding) has |= FRACTIONS;
        bytes[i] = as_byte(level);
    }
    grey = samples[0], scaled = bytes[0];
    if constexpr (CHANNELS == 3) {
        constexpr float UNIT = 0x1p-15f;
        grey = samples[0] * (BLUE * UNIT) + samples[1] * (GREEN * UNIT) + samples[2] * (RED * UNIT);
        scaled = to_grey(bytes[0], bytes[1], bytes[2]);
    }
    if (has & HOLES) grey = not_a_number(), has = HOLES;
    return has;
}

template <int CHANNELS>
__device__ inline int read_cell(const Source& source, const Format& format, int2 cell, int2 size,
                                float (&grey)[4], unsigned (&scaled)[4]) {
    const char* frame = source.data + blockIdx.z * source.camera_stride;
    float samples[4][CHANNELS];  // every load is under way before the first is used
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const char* at = frame + min(2 * cell.y + i / 2, size.y - 1) * source.row_stride +
                         min(2 * cell.x + i % 2, size.x - 1) * source.column_stride;
#pragma unroll
        for (int channel = 0; channel < CHANNELS; ++channel)
            samples[i][channel] =
                load_number(at + channel * source.channel_stride, TYPE < 0 ? format.type : TYPE);
    }
    int has = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) has |= read_pixel(samples[i], format, grey[i], scaled[i]);
    return has;
}

KERNEL(THREADS)
void read_samples(Source source, Batched<Source> scattered, const __grid_constant__ Formats formats,
                  int width, int height,
                  int across,  // cells of a tile
                  int down, Samples samples,
                  Batched<int> tiles) {  // (MEASURES, TILES)
    __shared__ int of_warps[MEASURES][THREADS / WARP];
    source = source_of(source, scattered);
    const Format format = formats.of[blockIdx.z];
    int found[MEASURES] = {NO_KEY, NO_KEY, NO_KEY, NO_KEY, NO_KEY, NO_KEY, NO_KEY, NO_KEY, 0};
    const auto note = [&](int measure, float value) {
        found[measure] = max(found[measure], key_of(value));
    };
    for (int i = threadIdx.x; i < across * down; i += blockDim.x) {
        const int2 cell =
            make_int2(blockIdx.x * across + i % across, blockIdx.y * down + i / across);
        if (cell.x >= samples.gaps.columns || cell.y >= samples.gaps.rows) continue;
        float grey[4];
        unsigned scaled[4];
        const int has = source.channel_stride
                            ? read_cell<3>(source, format, cell, {width, height}, grey, scaled)
                            : read_cell<1>(source, format, cell, {width, height}, grey, scaled);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int at = (2 * cell.y + row) * samples.pitch + 2 * cell.x;
            *reinterpret_cast<float2*>(samples.grey.mine() + at) = {grey[2 * row],
                                                                    grey[2 * row + 1]};
            *reinterpret_cast<unsigned short*>(samples.scaled.mine() + at) =
                scaled[2 * row] | scaled[2 * row + 1] << 8;
        }

        const float least = fminf(fminf(grey[0], grey[1]), fminf(grey[2], grey[3]));
        const float greatest = fmaxf(fmaxf(grey[0], grey[1]), fmaxf(grey[2], grey[3]));
        found[HAS] |= has, note(LOW, -least), note(HIGH, greatest);
        if (has & HOLES) continue;
        note(CELL_LOW, -greatest), note(CELL_HIGH, least);
        if (least < greatest) note(TILE_LOW, -greatest), note(TILE_HIGH, least);
    }

#pragma unroll
    for (int measure = 0; measure < MEASURES; ++measure) {
        const int total = measure == HAS ? warp_or(found[measure]) : warp_max(found[measure]);
        if (lane() == 0) of_warps[measure][warp()] = total;
    }
    __syncthreads();
    const int measure = threadIdx.x, tile = blockIdx.y * gridDim.x + blockIdx.x;
    if (measure >= MEASURES) return;
    const bool rounded = format.type >= U32 && format.type != F16 && format.type != F32;
    const auto greatest = [&](int measure) {
        int key = NO_KEY;
        for (int i = 0; i < blockDim.x / WARP; ++i) key = max(key, of_warps[measure][i]);
        return key;
    };
    int total = greatest(measure), has = rounded ? ROUNDED : 0;
    for (int i = 0; i < blockDim.x / WARP; ++i) has |= of_warps[HAS][i];
    // Where a frame was enlarged by repeating its pixels, every cell is flat.
    if (measure <= TILE_HIGH && total == NO_KEY &&
        value_of(greatest(CELL_HIGH)) > -value_of(greatest(CELL_LOW)))
        total = greatest(CELL_LOW + measure);
    if (measure == NOISE || measure == TEXTURE) {
        const int left = 2 * blockIdx.x * across, top = 2 * blockIdx.y * down;
        const int right = min(left + (measure == NOISE ? 2 : 2 * across), width) - 1;
        const int bottom = min(top + (measure == NOISE ? 2 : 2 * down), height) - 1;
        const float *upper = samples.grey.mine() + top * samples.pitch,
                    *lower = samples.grey.mine() + bottom * samples.pitch;
        total = key_of(fabsf(upper[left] - upper[right] - lower[left] + lower[right]));
    }
    tiles.mine()[measure * TILES + tile] = measure == HAS ? has : total;
    if (tile == 0 && measure == 0) samples.gaps.summary.mine()->white = format.white;
}
