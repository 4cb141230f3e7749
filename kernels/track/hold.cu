// Holds the caller's points where their templates fail, as on things that bend and turn, finds lost
// ones further from where they are expected, and refutes a template's match that is by chance. The
// rules are this project's own. A block takes a few of the states, one at a time: it brings a
// point's look up to date, searches for that on two coarse levels, and fits it on the finest.
#include "common/input_flags.cuh"
#include "image/gaps.cuh"
#include "track/look.cuh"
#include "track/template.cuh"
#include "track/track_state.cuh"

// The latest frame's share in a look, and the difference of a pixel, in grey levels, that halves
// it. So a look follows a gradual change, but hardly an occluder's edge.
constexpr float LOOK_RATE = 0.75f, SUDDEN_CHANGE = 20;
constexpr float SURE_SCORE = 0.95f;  // a template that matches this well needs no search
constexpr float SAME_PLACE = 2;      // pixels; the template's match stands if the look's is so near
// Pixels of the finest level by which a step may well differ from the expected one.
constexpr float STEP_TOLERANCE = 8, FIRST_STEP_TOLERANCE = 20;
constexpr float MAX_DOUBT = 0.3f;  // one less the look's correlation at a template's match
constexpr float MAX_CENTRE_DIFFERENCE = 18;   // grey levels; more, and the point itself is covered
constexpr float MAX_RETURN_MISMATCH = 0.17f;  // for a lost point, where it is expected
// Of a look's finest level. A plainer one would be pushed along by any edge that came near.
constexpr float MIN_VARIANCE = 4, MIN_RETURN_VARIANCE = 15;
constexpr float MAX_LIKENESS = 0.9f;  // of a lookalike that a look can tell from the point
constexpr int SETTLED_FRAMES = 4;  // so long in one place in the scene, only its template moves it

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
        const float change =
            was_seen ? levels.previous[level].at(state.point, my_offset()) - value : 0;
        value += before ? LOOK_RATE * change / (1 + square(change / SUDDEN_CHANGE)) : change;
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

// With its warp, gain and blur, a template fits many a wrong place, as after a cut. The wider
// surroundings there do not.
__device__ inline bool refutes(const Look& look, const Level (&levels)[LOOK_LEVELS], float2 point,
                               const Expectation& expectation, LookMemory& memory) {
    float sum = 0;
#pragma unroll 1
    for (int level = 0; level < LOOK_LEVELS; ++level)
        sum += LookMatcher(look.pixels[level], levels[level], memory).correlation(point);
    return (1 - sum / LOOK_LEVELS) * expectation.surprise(point) > MAX_DOUBT;
}

__device__ inline Pose locate(const Look& look, const Level (&levels)[LOOK_LEVELS],
                              const Expectation& expectation, LookMemory& memory) {
    // Midway between the two places, but so that the first is well within reach.
    const float2 half = 0.5f * (expectation.second - expectation.first);
    float2 point = expectation.first + fminf(LOOK_RADIUS * levels[2].scale / norm(half), 1) * half;
#pragma unroll 1
    for (int level = 2; level > 0; --level)
        point = LookMatcher(look.pixels[level], levels[level], memory)
                    .search(point, level == 2 ? WIDE_REACH : NEAR_REACH, expectation);
    return LookMatcher(look.pixels[0], levels[0], memory).fit(point);
}

// The score of a look's match, or -1 if it is not to be believed. The further a lost point is from
// where it was expected, the better it has to match.
__device__ inline float judge(const Look& look, const Level (&levels)[LOOK_LEVELS],
                              const Pose& pose, const RobustState& state,
                              const Expectation& expectation, const Rules& rules,
                              LookMemory& memory) {
    const LookMatcher fine(look.pixels[0], levels[0], memory);
    const Moments near = fine.compare(pose);
    const Moments around = LookMatcher(look.pixels[1], levels[1], memory).compare(pose);
    const bool shows = fine.centre_difference(pose) < MAX_CENTRE_DIFFERENCE;
    const float mismatch = (near.mismatch() + around.mismatch()) / 2;
    const float miss = norm(pose.point - expectation.first);
    const bool goes_on = near.look_variance() > MIN_VARIANCE &&
                         (state.still < SETTLED_FRAMES || miss < rules.max_slip * levels[0].scale);
    const bool returns = near.look_variance() > MIN_RETURN_VARIANCE &&
                         mismatch * expectation.surprise(pose.point) < MAX_RETURN_MISMATCH;
    const bool on_copy = !state.period || miss < rules.copy_share * state.period;
    return shows && on_copy && (state.row == REMEMBERED ? returns : goes_on) ? 1 - mismatch : -1;
}

KERNEL(THREADS)
void hold_points(const __grid_constant__ LookLevels levels, Image previous, Image frame,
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
        const int last_slot = is_new ? 0 : slot_of(state.id, last.states, *last.count.mine());
        refresh(state, live && !rejected, is_new ? nullptr : last_looks.mine() + last_slot, levels,
                look, looks.mine()[slot]);
        if (rejected) continue;

        const GlobalMotion& motion = *buffer.motion.mine();
        const bool unchanged = live && is_unchanged(previous, frame, state.point);
        const float2 guess = live && guesses.given() ? guesses.mine()[state.row] : nowhere();
        const Expectation expectation = expectation_of(state, unchanged ? state.point : guess,
                                                       motion, rules, levels.current[0].scale);
        const bool matched = exists(state.found), sure = state.score >= SURE_SCORE;
        const bool as_expected = motion.known && expectation.miss(state.found) < rules.reach;
        if (matched && (unchanged || (sure && as_expected))) continue;
        const bool stands =
            matched && !(live && refutes(look, levels.current, state.found, expectation, memory));
        if (stands && (sure || state.period)) continue;

        Pose pose = {state.point, {}};
        float score = -1;
        const bool distinct = !state.period || state.likeness < MAX_LIKENESS || motion.proven;
        if (rules.holds() && distinct && is_inside(expectation.first, frame)) {
            if (!unchanged) pose = locate(look, levels.current, expectation, memory);
            score = judge(look, levels.current, pose, state, expectation, rules, memory);
        }
        const bool held = score >= rules.min_score && is_inside(pose.point, frame) &&
                          !gaps.are_near(pose.point) &&
                          !(stands && norm(pose.point - state.found) < SAME_PLACE);
        if (threadIdx.x > 0 || !(held || (matched && !stands))) continue;

        state.shape = is_new ? Linear{} : last.states.at(last_slot).shape;
        if (held) state.shape = motion.homography.jacobian(state.point) * state.shape;
        state.found = held ? pose.point : nowhere();
        state.score = held ? fminf(score, rules.doubtful_score) : 0;
        state.doubtful |= held && state.period;
        buffer.states.put(slot, state);
        if (live) moved.mine()[state.row] = state.found;
    }
}
