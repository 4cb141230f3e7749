// What robust mode knows of each track, live or remembered, beyond the tracker's table.
//
// Two state buffers take turns, as the pyramids do: a frame reads the last one and writes its own.
// The table says which ids exist, so the caller can edit it, or take a frame back. These structs
// have no padding, which a copy would read unwritten.
#pragma once
#include "common/planar.cuh"
#include "common/ranks.cuh"
#include "common/tracks.cuh"
#include "track/blocks.cuh"
#include "track/rules.cuh"

constexpr int REMEMBERED = -1;  // in place of a row of the table
constexpr float STEADY_RATIO = 0.9f;
constexpr float RESIDUAL_RATE = 0.3f;  // weight of the latest step in a track's mean residual

// How the scene as a whole moved into a frame.
struct GlobalMotion {
    Projective homography;
    float median_uncertainty = 0;
    int known = false;
    int proven = false;        // by votes that are on the right copies of any pattern
    int needs_blocks = false;  // many votes are ambiguous
    int steady = false;        // the previous frame's motion predicted it
    int needs_shift = false;   // most tracks were not found, and the rest agree on no motion

    // On poor footage a new track would be no better, so the limit is relaxed.
    __device__ float max_uncertainty(const Rules& rules) const {
        return fminf(fmaxf(rules.median_factor * median_uncertainty, rules.max_uncertainty),
                     2 * rules.max_uncertainty);
    }
};

// The result of find_coarse_shift: the best of each row of shifts.
struct CoarseShifts {
    Batched<int2> rows;  // (2 * reach_y + 1,): a score, and the column that has it
    int reach_x;
    int reach_y;
    float scale;  // from the top level to the frame

    // In the frame's pixels. Every lane of the warp must call.
    __device__ float2 best() const {
        const int2* all = rows.mine();
        const int near = min(lane(), 2 * reach_y), far = min(lane() + WARP, 2 * reach_y);
        const int mine = all[far].x > all[near].x ? far : near;
        const int highest = warp_max(all[mine].x);
        const int row = warp_min(all[mine].x == highest ? mine : 2 * WARP);
        return make_float2(scale * (all[row].y - reach_x), scale * (row - reach_y));
    }
};

// Of a track's match. One that is ambiguous may still be a small step, as predicted.
enum Ambiguity { SMALL_STEP, AMBIGUOUS, UNMATCHED, DISTINCT };
constexpr int REQUEST_RANKS = 3;  // the ambiguities that ask for a block; the lowest leads it

// A track's surroundings are inspected for lookalikes at its first step, and then now and again.
constexpr int INSPECTION_FRAMES = 32;
__device__ inline bool is_inspected(int64 id, int age) {
    return age == 0 || (age > 0 && (id + age) % INSPECTION_FRAMES == 0);
}

// Each live track's result before the last attempt, which starts from the global motion.
struct EarlyResults {
    Batched<float2> points;        // (capacity,); NaN if not found
    Batched<float> uncertainties;  // (capacity,); infinite if nothing matched
    Batched<int> slots;            // (capacity,): in this frame's state buffer
    Batched<int> ages;             // (capacity,); the highest int for a track that the caller added
    Batched<int> ambiguities;      // (capacity,)
    // The first attempt's alone, since the blocks are matched beside the second.
    Batched<int> requests;  // (capacity,): (1 + its cell) * REQUEST_RANKS + its ambiguity; or 0
    Batched<float2> steps;  // (capacity,): to its match, or else as predicted
};

// Whether a step was nearer to the one before than to standing still.
__device__ inline bool is_steady(float2 step, float2 before) {
    return norm(step - before) < STEADY_RATIO * norm(step);
}

struct alignas(16) RobustState {
    int64 id;
    float2 point;     // in the last frame; where it was expected, if it was not found
    float2 step;      // that brought it there
    float2 residual;  // running mean of its step, less the global motion
    float2 slip;      // the sum of its residual steps over the last `still` frames
    float2 found;     // in this frame, or NaN
    Linear shape;     // from its template to `found` if there is one, or else to `point`
    float score;
    float drift_bound;  // pixels by which `point` may be off
    int row;            // in the table, before this frame
    int age;
    // These four words end the state.
    int missing;     // frames since it was last reported
    int still;       // frames for which it has kept its place in the scene
    float likeness;  // the correlation of its best lookalike
    uchar period;    // pixels to its nearest; 0 if it has none
    uchar doubtful;  // it has taken a step with no proof of its copy
    uchar steady;    // its next step is expected to be like the last
    uchar added;     // by the caller

    // Whether it has lookalikes, and no match that is far better than they would be.
    __device__ bool is_ambiguous(const Rules& rules) const {
        return period && !(exists(found) &&
                           1 - score < rules.distinct_ratio * (rules.max_likeness - likeness));
    }
    // Whether it was found on the copy that is at a place.
    __device__ bool is_on_copy(float2 place, const Rules& rules) const {
        return norm(found - place) < rules.copy_share * period;
    }

    __device__ float2 momentum() const { return steady ? step : float2{0, 0}; }

    // No other corner would do for one of the caller's, so its limit is always fully relaxed.
    __device__ float max_uncertainty(float usual, const Rules& rules) const {
        return added ? 2 * rules.max_uncertainty : usual;
    }

    // The part of its next step that the global motion does not give.
    __device__ float2 guessed_step(const GlobalMotion& motion, const Rules& rules) const {
        if (!motion.known) return momentum();
        return norm(residual) > rules.min_residual ? residual : float2{0, 0};
    }
    __device__ float2 expected(const GlobalMotion& motion, const Rules& rules) const {
        return motion.homography * point + guessed_step(motion, rules);
    }
};
constexpr int STATE_BYTES = 96;
constexpr int MISSING_BYTE = STATE_BYTES - 16;  // where `missing` is
constexpr int GLOBAL_MOTION_BYTES = 60;
static_assert(sizeof(RobustState) == STATE_BYTES && sizeof(GlobalMotion) == GLOBAL_MOTION_BYTES);

// The tracks' states in planes, each with 16 bytes of every state. The one block that reads them
// all is several times faster so than with whole states side by side.
struct StatePlanes {
    Batched<uint4> planes;  // (STATE_BYTES / 16, room)
    int room;

    __device__ RobustState at(int slot) const {
        uint4 parts[STATE_BYTES / 16];
#pragma unroll
        for (int i = 0; i < STATE_BYTES / 16; ++i) parts[i] = planes.mine()[i * room + slot];
        RobustState state;
        memcpy(&state, parts, sizeof state);
        return state;
    }
    __device__ int64 id(int slot) const {
        return reinterpret_cast<int64*>(planes.mine() + slot)[0];
    }
    __device__ int& missing(int slot) const {
        return reinterpret_cast<int*>(planes.mine() + MISSING_BYTE / 16 * room +
                                      slot)[MISSING_BYTE % 16 / 4];
    }
    __device__ void put(int slot, const RobustState& state) const {
        uint4 parts[STATE_BYTES / 16];
        memcpy(parts, &state, sizeof state);
#pragma unroll
        for (int i = 0; i < STATE_BYTES / 16; ++i) planes.mine()[i * room + slot] = parts[i];
    }
};

struct Template;

struct StateBuffer {
    StatePlanes states;            // 2 * capacity, by id
    Batched<Template> templates;   // (2 * capacity,), likewise
    Batched<int> count;            // (1,)
    Batched<GlobalMotion> motion;  // (1,)
};

// Robust mode's part of the tracker's table.
struct RobustColumns {
    Batched<int> remembered_count;  // (1,)
    Batched<int64> remembered_ids;  // (capacity,), rising
    Batched<float> scores;          // (capacity,)
    Batched<bool> returned;         // (capacity,)
};

// How many of `count` rising ids are below `id`. A warp looks at 32 of them at a time.
__device__ inline int count_below(int64 id, const int64* ids, int stride, int count) {
    int low = 0;
    for (int span = count; span > 0;) {
        const int part = (span + WARP - 1) / WARP, last = (lane() + 1) * part - 1;
        const bool below = last < span && ids[int64(low + last) * stride] < id;
        const int passed = part * __popc(__ballot_sync(ALL_LANES, below));
        low += passed, span = min(part - 1, span - passed);
    }
    return low;
}

// A track's slot among `count` states, if it has one. Every lane of the warp must call.
__device__ inline int slot_of(int64 id, const StatePlanes& states, int count) {
    return count_below(id, reinterpret_cast<const int64*>(states.planes.mine()), 2, count);
}
