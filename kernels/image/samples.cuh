// A frame that may need a tone curve or lack data, as it is kept until its step is over.
#pragma once
#include "image/gaps.cuh"

// The planes have whole cells: an odd side repeats its last pixel.
struct Samples {
    Gaps gaps;
    Batched<float> grey;    // (2 * rows, pitch); NaN for no data
    Batched<uchar> scaled;  // (2 * rows, pitch): by the straight line
    int pitch;              // pixels, a multiple of 16
};

// What is measured of each tile. All but the last are the keys of floats, and the lows are negated,
// so that each is a maximum.
enum Measure { TILE_LOW, TILE_HIGH, NOISE, TEXTURE, CELL_LOW, CELL_HIGH, LOW, HIGH, HAS };
constexpr int MEASURES = 9;
constexpr int TILES = MAX_TILES * MAX_TILES;
constexpr int ROUNDED = 8;  // in HAS: its type has more digits than float32

constexpr int NO_KEY = -0x7fffffff - 1;

// Keys are in the order of their floats, and NaN has none.
__device__ inline int key_of(float value) {
    const int bits = __float_as_int(value);
    return value == value ? bits ^ (bits >> 31 & 0x7fffffff) : NO_KEY;
}

__device__ inline float value_of(int key) { return __int_as_float(key ^ (key >> 31 & 0x7fffffff)); }
