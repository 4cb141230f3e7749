// Holds the caller's points where their templates fail, as on things that bend and turn, and finds
// lost ones further from where they are expected. The rules are this project's own. A block takes
// a few of the states, one at a time: it brings a point's look up to date, searches for that on two
// coarse levels, and fits it on the finest.
#include "common/input_flags.cuh"
#include "image/gaps.cuh"
#include "track/look.cuh"
#include "track/track_state.cuh"

constexpr float SURE_SCORE = 0.95f;  // a template that matches this well needs no second opinion
constexpr float SAME_PLACE = 2;      // pixels; the template's match stands if the look's is so near
// Pixels of the finest level by which a step may well differ from the expected one.
constexpr float STEP_TOLERANCE = 8, FIRST_STEP_TOLERANCE = 20;
constexpr float MAX_CENTRE_DIFFERENCE = 15;   // grey levels; more, and the point itself is covered
constexpr float MIN_VARIANCE = 2;             // of a look that can be followed, on its middle level
constexpr float MAX_RETURN_MISMATCH = 0.17f;  // for a lost point, where it is expected

struct LookLevels {
    Level previous[LOOK_LEVELS];
    Level current[LOOK_LEVELS];
};

// Blends the last frame's patches into the look of a point that was live there. Only a point that
// has not yet taken a step has none `before`.
__device__ inline void refresh(const RobustState& state, bool was_seen, const Look* before,
                               const LookLevels& levels, Look& look, Look& kept) {
    __syncthreads();  // the last point's look is no longer read
    for (int level = 0; level < LOOK_LEVELS && threadIdx.x < LOOK_AREA; ++level) {
        float value = before ? before->pixels[level][threadIdx.x] : 0;
        if (was_seen)
            value += (before ? LOOK_RATE : 1) *
                     (levels.previous[level].at(state.point, my_offset()) - value);
        kept.pixels[level][threadIdx.x] = look.pixels[level][threadIdx.x] = __float2int_rn(value);
    }
    __syncthreads();
}

// A point may keep its step against the scene, or in the frame, as when the camera follows it.
__device__ inline Expectation expectation_of(const RobustState& state, float2 guess,
                                             const GlobalMotion& motion, const Rules& rules,
                                             float scale) {
    if (exists(guess)) return {guess, guess, scale * STEP_TOLERANCE};
    const float2 expected = state.expected(motion, rules);
    if (state.age == 0) return {expected, state.point, scale * FIRST_STEP_TOLERANCE};
    return {expected, state.point + state.step, scale * STEP_TOLERANCE + state.drift_bound};
}

struct Sighting {
    float2 point;
    float mismatch;
    bool shows;  // the look has something to follow, and the point itself is as it was
};

__device__ inline Sighting seek(const Look& look, const Level (&levels)[LOOK_LEVELS],
                                const Expectation& expectation, LookMemory& memory) {
    // Midway between the two places, but so that the first is well within reach.
    const float2 half = 0.5f * (expectation.second - expectation.first);
    float2 point = expectation.first + fminf(LOOK_RADIUS * levels[2].scale / norm(half), 1) * half;
#pragma unroll 1
    for (int level = 2; level > 0; --level)
        point = LookMatcher(look.pixels[level], levels[level], memory)
                    .search(point, level == 2 ? WIDE_REACH : NEAR_REACH, expectation);
    const LookMatcher fine(look.pixels[0], levels[0], memory);
    const Pose pose = fine.fit(point);
    const Moments middle = LookMatcher(look.pixels[1], levels[1], memory).compare(pose);
    const float mismatch = (fine.compare(pose).mismatch() + middle.mismatch()) / 2;
    const float difference = fine.centre_difference(pose);
    return {pose.point, mismatch,
            difference < MAX_CENTRE_DIFFERENCE && middle.look_variance() > MIN_VARIANCE};
}

// The further a lost point is from where it was expected, the better it has to match. On a repeated
// pattern a point has to be on the copy that is there.
__device__ inline bool is_credible(const Sighting& seen, const RobustState& state,
                                   const Expectation& expectation, const Rules& rules) {
    const bool returns = seen.mismatch * expectation.surprise(seen.point) < MAX_RETURN_MISMATCH;
    const bool on_copy = norm(seen.point - expectation.first) < rules.copy_share * state.period;
    return seen.shows && 1 - seen.mismatch >= rules.min_score &&
           (state.row != REMEMBERED || returns) && (!state.period || on_copy);
}

KERNEL(THREADS)
void hold_points(const __grid_constant__ LookLevels levels, Image frame,
                 const __grid_constant__ Rules rules, StateBuffer last, StateBuffer buffer,
                 Gaps gaps,
                 Batched<int> input_flags,  // about the frame, if given
                 Batched<float2> guesses,   // (capacity,), if given; NaN for no prediction
                 Batched<Look> last_looks,  // (2 * capacity,), as the last buffer's states
                 Batched<Look> looks,       // likewise, as this one's
                 Batched<float2> moved) {   // (capacity,); NaN for a track that fails
    __shared__ LookMemory memory;
    __shared__ Look look;
    const bool rejected = is_rejected(input_flags);
    for (int slot = blockIdx.x; slot < *buffer.count.mine(); slot += gridDim.x) {
        RobustState state = buffer.states.at(slot);
        const bool live = state.row != REMEMBERED, is_new = state.age == 0;
        if (!state.added || state.age == UNBORN) continue;
        if (is_new && (rejected || !is_inside(state.point, frame))) continue;
        const Look* before =
            is_new ? nullptr
                   : last_looks.mine() + slot_of(state.id, last.states, *last.count.mine());
        refresh(state, live && !rejected, before, levels, look, looks.mine()[slot]);
        if (rejected || (exists(state.found) && (state.score >= SURE_SCORE || state.period)))
            continue;

        const GlobalMotion& motion = *buffer.motion.mine();
        const float2 guess = live && guesses.given() ? guesses.mine()[state.row] : nowhere();
        const Expectation expectation =
            expectation_of(state, guess, motion, rules, levels.current[0].scale);
        if (!is_inside(expectation.first, frame)) continue;
        const Sighting seen = seek(look, levels.current, expectation, memory);
        if (threadIdx.x > 0 || !is_credible(seen, state, expectation, rules) ||
            !is_inside(seen.point, frame) || gaps.are_near(seen.point) ||
            norm(seen.point - state.found) < SAME_PLACE)
            continue;
        if (!exists(state.found))
            state.shape = motion.homography.jacobian(state.point) * state.shape;
        state.found = seen.point, state.score = fminf(1 - seen.mismatch, rules.doubtful_score);
        state.doubtful |= state.period > 0;
        buffer.states.put(slot, state);
        if (live) moved.mine()[state.row] = state.found;
    }
}
