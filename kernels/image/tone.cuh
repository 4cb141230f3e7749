// The tone curve that takes samples of any depth to 0..255, chosen from the frames themselves.
// docs/library.md has the rules, and tracker/_contract/tone.py the same arithmetic for the host.
//
// A *cell* is 2x2 pixels. Its least value ignores a bright pixel or line, and its greatest a dark
// one. A *tile* is a rectangle of cells, and spans what those do that are not flat. The *bulk* is
// the span of the tiles, less a few that lie far from the rest (Tukey 1977): a hot engine, say, or
// the edge of a warped frame. It takes most of the grey levels if it has texture of its own, and
// not if it is only the sky behind what there is to track. If it is two textured objects whose
// values lie far apart, the *void* between them is no part of it.
#pragma once
#include "common/common.cuh"

constexpr float MAX_SAMPLE = 1e30f;  // what is not smaller is no data, as files mark it
constexpr float MIN_SPAN = 1e-30f;   // a frame that spans less is blank
constexpr int MAX_TILES = 32;        // along a side
constexpr int MIN_TILE = 4;          // cells, along a side
// Only tiles with texture count, if one in BUSY_TILES has any. The bulk begins without one in
// OUTER_TILES at each end, and grows by a share of its width while that brings in one in NEW_TILES.
constexpr int BUSY_TILES = 16, OUTER_TILES = 4, NEW_TILES = 64, MAX_GROWTHS = 16;
constexpr float GROWTH = 0.25f;
// There is a void if the lowest and highest SIDE_SHARE of the bulk each hold one in SIDE_TILES
// whole, and between them PARTED_SHARE of those with texture; and it is VOID_SHARE of the bulk.
constexpr int SIDE_TILES = 8;
constexpr float SIDE_SHARE = 0.25f, PARTED_SHARE = 0.75f, VOID_SHARE = 0.85f;
// How far flat cells, and single pixels, can extend the span of the others. In a frame that has
// noise, what is flat is a defect or a border, and counts as single pixels do.
constexpr float PLATEAU_SLACK = 2, PEAK_SLACK = 0.35f;
constexpr float DEFECT_SLACK = 0.04f;  // left for the true peaks, if a pixel is further out
// The bulk is given so many of the 255 levels if that is over MIN_STRETCH times what it has. A bend
// costs a little accuracy, and few ordinary pictures then have one.
constexpr float BULK_LEVELS = 224, MIN_STRETCH = 2;
// Texture and noise are the upper quartile of |a - b - c + d|, at the corners of tiles and of cells
// (Donoho and Johnstone 1994). There is texture if that is so many times the noise, and this share
// of the bulk, which shading alone does not reach.
constexpr float TEXTURE_RATIO = 2, TEXTURE_SHARE = 0.01f;
// If the median texture is less than this share of the bulk, that is only the skirts of noiseless
// spots.
constexpr float SKIRTS = 1e-4f;
// Without texture, the noise is stretched to at most these grey levels: a standard deviation of
// 0.6, which is resolved and yet is not tracked.
constexpr float NOISE_LEVELS = 1.4f;
constexpr float PLAIN_LEVELS = 64;  // and the bulk to at most these
// A frame uses its type's range if its cells span this share of it; and there its bulk has so many
// grey levels (12 bits in a uint16 have 16), or would not be stretched.
constexpr float USED_SHARE = 0.5f, USED_BULK = 20;
// In a frame without texture, single pixels count for that if the cells span this share of them:
// they are then the peaks of stars or particles.
constexpr float PEAK_SHARE = 0.125f;
// Integers that span fewer levels are the counts of a faint scene, and not an 8-bit picture.
constexpr float MIN_COUNTS = 64;
constexpr float OVERSHOOT = 0.5f;  // that resampling may give to floats in 0..1
// How near, relatively, a sample must be to a grey level to be one: a float16, and any other.
constexpr float HALF_ROUNDING = 1e-3f, ROUNDING = 1e-6f;
// Past the first, float32 lacks some integers. A span must then be the second's share of its ends.
constexpr float EXACT_INTEGERS = 16777216.0f, MIN_SHARE = 1.52587890625e-5f;

// What a frame has.
constexpr int HOLES = 1;      // pixels with no data
constexpr int FRACTIONS = 2;  // samples between the grey levels of its type's range
constexpr int BEYOND = 4;     // samples outside that range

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
    float max_gain;  // of the bulk
    float void_low;  // equal to `void_high` if there is none
    float void_high;

    __device__ float bulk() const { return (bulk_high - bulk_low) - (void_high - void_low); }
    __device__ bool adapts() const { return white > 0 && high - low > MIN_SPAN; }

    // The two frames of a step have one curve, unless they have no values in common.
    __device__ Summary shared_with(const Summary& other) const {
        if (!adapts() || !other.adapts() || white != other.white || bulk_low > other.bulk_high ||
            other.bulk_low > bulk_high)
            return *this;
        const float shared_low = fmaxf(void_low, other.void_low);
        return {has | other.has,
                present,
                white,
                fminf(low, other.low),
                fmaxf(high, other.high),
                fmaxf(cell_span, other.cell_span),
                fminf(bulk_low, other.bulk_low),
                fmaxf(bulk_high, other.bulk_high),
                fmaxf(max_gain, other.max_gain),
                shared_low,
                fmaxf(shared_low, fminf(void_high, other.void_high))};
    }

    // Whether the straight line serves.
    __device__ bool keeps_scaling() const {
        if (!adapts()) return true;
        const float scale = 255 / white;
        const bool resolved = bulk() * scale >= USED_BULK || max_gain <= MIN_STRETCH * scale;
        const bool used = cell_span >= USED_SHARE * white && resolved;
        return !(has & BEYOND) && (used || !(has & FRACTIONS));
    }
};

constexpr int SUMMARY_BYTES = 44;
static_assert(sizeof(Summary) == SUMMARY_BYTES);

// Straight pieces, of one slope in the bulk and one elsewhere. With nothing far from it, they are
// one.
class Curve {
  public:
    __device__ explicit Curve(const Summary& summary) : of_(summary) {
        const float whole = of_.high - of_.low, bulk = of_.bulk();
        const float gain = fminf(BULK_LEVELS / bulk, of_.max_gain);
        gain_ = 255 / whole, extra_ = 0;
        if (gain > MIN_STRETCH * gain_)
            gain_ = (255 - gain * bulk) / (whole - bulk), extra_ = gain - gain_;
    }

    __device__ float level(float sample) const {
        return above(sample, of_.low, of_.high) * gain_ +
               (above(sample, of_.bulk_low, of_.bulk_high) -
                above(sample, of_.void_low, of_.void_high)) *
                   extra_;
    }

  private:
    __device__ static float above(float sample, float low, float high) {
        return fminf(fmaxf(sample, low), high) - low;
    }

    const Summary of_;
    float gain_, extra_;
};
