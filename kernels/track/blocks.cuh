// The blocks that tell a track on a repeated pattern which copy is its own. blocks.cu matches them,
// and any one thread can ask them about a track.
#pragma once
#include "common/planar.cuh"

constexpr int MIN_CELL_SIDE = 64;  // pixels
constexpr int MAX_CELLS = 12;      // a side
constexpr float NOISE = 3;         // squared grey levels: a residual that may be nothing else

constexpr float NEAR_BLOCK = 32;    // pixels, half a block, within which one is as near as another
constexpr float AGREEMENT = 2;      // pixels between two places that are the same
constexpr float OTHER_SURFACE = 5;  // times a block's residual, in a neighbour that spans two
constexpr float WORSE_FIT = 2;      // times the residual of a tie
// Pixels by which a block's motion may be off, at its centre and for each pixel from there.
constexpr float SLACK = 0.6f, SLACK_GROWTH = 0.01f;

// Of the ratio test. A cell may have no block, or one that shows only noise. A block may fit
// nowhere; or at several shifts, all poorly as where two motions meet, or all well; or best at one,
// poorly or well.
enum BlockVerdict { BLANK, NO_MATCH, MIXED, TIE, ROUGH, LIKELY, CERTAIN };

struct alignas(16) BlockMatch {
    float2 centre;   // in the last frame
    float residual;  // squared grey levels, at the best shift
    int verdict;
    Linear slope;    // of the step, across the block
    float2 step;     // at the centre
    float2 refuted;  // a track's step that fits clearly worse than the best, or NaN

    __device__ float2 carry(float2 point) const { return point + step + slope * (point - centre); }
};
constexpr int BLOCK_MATCH_BYTES = 48;
static_assert(sizeof(BlockMatch) == BLOCK_MATCH_BYTES);

// What the blocks around a point say of it.
struct Guide {
    float2 point = nowhere();  // where it went
    float slack = SLACK;
    bool certain = false;
    bool mixed = false;          // what is around it did not move as one
    bool changed = false;        // nothing around it fits well: it may be beyond the search
    float2 refuted = nowhere();  // by its own cell's block
};

// A grid over the frame, with a block for each cell.
struct Blocks {
    Batched<BlockMatch> matches;  // (rows, columns)
    int columns;
    int rows;
    int width;  // of the frame
    int height;

    __device__ int2 cell(float2 p) const {
        return make_int2(int(p.x) * columns / width, int(p.y) * rows / height);
    }

    __device__ int index(float2 p) const { return cell(p).y * columns + cell(p).x; }

    // The nearest block that fits well decides. `point` must be inside the frame. A block that may
    // show another surface can only confirm where the track was `found`.
    __device__ Guide guide(float2 point, float2 found) const {
        const int2 own = cell(point);
        const auto around = [&](int i) {
            return matches.mine()[min(max(own.y + i / 3 - 1, 0), rows - 1) * columns +
                                  min(max(own.x + i % 3 - 1, 0), columns - 1)];
        };
        float least = infinity(), tie = infinity(), mixed = 0;
        int chosen = -1, highest = BLANK;
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const BlockMatch match = around(i);
            const float cost =
                match.residual * (squared_distance(point, match.centre) + NEAR_BLOCK * NEAR_BLOCK);
            if (match.verdict > TIE && cost < least) least = cost, chosen = i;
            if (match.verdict == TIE) tie = fminf(tie, match.residual);
            if (match.verdict == MIXED) mixed = fmaxf(mixed, match.residual);
            highest = max(highest, match.verdict);
        }
        Guide guide;
        guide.refuted = around(4).refuted, guide.mixed = mixed > 0;
        guide.changed = highest == NO_MATCH || highest == MIXED || highest == ROUGH;
        if (chosen < 0) return guide;

        const BlockMatch match = around(chosen);
        const float2 offset = point - match.centre, end = match.carry(point);
        const bool confirms = norm(found - end) < AGREEMENT;
        bool weak = match.verdict == ROUGH;
        if (!confirms && !weak && fmaxf(fabsf(offset.x), fabsf(offset.y)) >= NEAR_BLOCK) {
            weak = mixed > OTHER_SURFACE * match.residual;
#pragma unroll 3
            for (int i = 0; i < 9; ++i) {
                const BlockMatch other = around(i);
                weak |= other.verdict > TIE && norm(other.carry(point) - end) > 2 * AGREEMENT;
            }
        }
        // A tie shows that the pattern tells nothing here, so a block is decided by what lies
        // beside the pattern. If it also fits worse than the tie, the two did not move as one.
        const bool outside = match.residual > fmaxf(WORSE_FIT * tie, NOISE);
        if (outside || (weak && !confirms)) {
            guide.mixed = true;
            return guide;
        }
        guide.point = end, guide.slack += SLACK_GROWTH * norm(offset);
        guide.certain = match.verdict != LIKELY && tie == infinity() && !guide.mixed;
        return guide;
    }
};
