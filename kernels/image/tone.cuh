// The tone curve that takes samples of any depth to 0..255, chosen from the frames themselves.
// docs/library.md has the rules, and tracker/_contract/tone.py the same arithmetic for the host.
//
// A *cell* is 2x2 pixels. Its least value ignores a bright pixel or line, and its greatest a dark
// one. A *tile* is a rectangle of cells, and is textured if one of its cells is not flat. The
// *bulk* is the span of the textured tiles, less those beyond Tukey's fences: a hot engine, say, or
// the black border of a warped frame. What lies outside the bulk is compressed, never clipped,
// since it may be all there is to track.
#pragma once
#include "common/common.cuh"

constexpr float MAX_SAMPLE = 1e30f;  // what is not smaller is no data, as files mark it
constexpr float MIN_SPAN = 1e-30f;   // a frame that spans less is blank
constexpr int MAX_TILES = 32;        // along a side
constexpr int MIN_TILE = 4;          // cells, along a side
constexpr int OUTER_TILES = 5;       // one tile in so many lies beyond each end of the fences' box
constexpr float SLACK = 0.125f;      // of the cells' span: how far single pixels can extend it
constexpr float BULK_LEVELS = 191;   // of 255, that the bulk is given if it has less
// The most grey levels that the median |a - b - c + d| of a cell is stretched to. Noise then has a
// standard deviation of 2 (Donoho and Johnstone 1994), and a level resolves all that there is.
constexpr float NOISE_LEVELS = 2.7f;
// A frame uses its type's range if its cells span this share of it, and its bulk or its noise
// has so many grey levels there. 12 bits in a uint16 have 16.
constexpr float USED_SHARE = 0.5f, USED_BULK = 20, USED_NOISE = 0.7f;
constexpr float OVERSHOOT = 0.5f;  // that resampling may give to floats in 0..1
// How near, relatively, a sample must be to a grey level to be one: a float16, and any other.
constexpr float HALF_ROUNDING = 1e-3f, ROUNDING = 1e-6f;
// Past the first, float32 lacks some integers. A span must then be the second's share of its ends.
constexpr float EXACT_INTEGERS = 16777216.0f, MIN_SHARE = 1.52587890625e-5f;

// What a frame has.
constexpr int HOLES = 1;      // pixels with no data
constexpr int GAPS = 2;       // cells with none
constexpr int FRACTIONS = 4;  // samples between the grey levels of its type's range
constexpr int BEYOND = 8;     // samples outside that range

// A straight line to 0..255: the caller's range, or the type's.
struct Scaling {
    float low;
    float scale;

    __device__ float level(float sample) const { return (sample - low) * scale; }
};

__device__ inline unsigned as_byte(float level) {
    return __float2int_rn(fminf(fmaxf(level, 0), 255));
}

struct Summary {
    int has;
    int present;  // zero until a frame has been read
    float white;  // of its type's range; zero if its range is fixed
    float low;    // with `high`, the ends of the curve
    float high;
    float cell_span;
    float bulk_low;
    float bulk_high;
    float noise;

    __device__ bool adapts() const { return white > 0 && high - low > MIN_SPAN; }

    // The two frames of a step have one curve, unless they have no values in common.
    __device__ Summary shared_with(const Summary& other) const {
        if (!adapts() || !other.adapts() || white != other.white || bulk_low > other.bulk_high ||
            other.bulk_low > bulk_high)
            return *this;
        return {has | other.has,
                present,
                white,
                fminf(low, other.low),
                fmaxf(high, other.high),
                fmaxf(cell_span, other.cell_span),
                fminf(bulk_low, other.bulk_low),
                fmaxf(bulk_high, other.bulk_high),
                fmaxf(noise, other.noise)};
    }

    // Whether the straight line serves.
    __device__ bool keeps_scaling() const {
        if (!adapts()) return true;
        const float scale = 255 / white;
        const bool resolved =
            (bulk_high - bulk_low) * scale >= USED_BULK || noise * scale >= USED_NOISE;
        const bool used = cell_span >= USED_SHARE * white && resolved;
        return !(has & BEYOND) && (used || !(has & FRACTIONS));
    }
};

constexpr int SUMMARY_BYTES = 36;
static_assert(sizeof(Summary) == SUMMARY_BYTES);

// Three straight pieces. With nothing far outside the bulk, they are one.
class Curve {
  public:
    __device__ explicit Curve(const Summary& summary) : of_(summary) {
        const float whole = of_.high - of_.low, bulk = of_.bulk_high - of_.bulk_low;
        const float gain = fminf(BULK_LEVELS / bulk, NOISE_LEVELS / of_.noise);
        gain_ = 255 / whole, extra_ = 0;
        if (gain > gain_) gain_ = (255 - gain * bulk) / (whole - bulk), extra_ = gain - gain_;
    }

    __device__ float level(float sample) const {
        return above(sample, of_.low, of_.high) * gain_ +
               above(sample, of_.bulk_low, of_.bulk_high) * extra_;
    }

  private:
    __device__ static float above(float sample, float low, float high) {
        return fminf(fmaxf(sample, low), high) - low;
    }

    const Summary of_;
    float gain_, extra_;
};
