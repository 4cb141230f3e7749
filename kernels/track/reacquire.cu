// Reacquires lost tracks: a warp aligns one's template where the global motion has carried it.
#include "common/input_flags.cuh"
#include "image/gaps.cuh"
#include "track/aligner.cuh"
#include "track/companion.cuh"
#include "track/live_index.cuh"

KERNEL(WARP)
void reacquire_tracks(const __grid_constant__ Image frame, const __grid_constant__ Rules rules,
                      Tracks tracks, RobustColumns robust, StateBuffer last, StateBuffer buffer,
                      EarlyResults early, LiveIndex index, Gaps gaps,
                      Batched<int> input_flags,  // about the frame, if given
                      Batched<int> matched) {    // (capacity,): the slot of its state, or -1
    __shared__ AlignmentMemory memory;
    __shared__ Template patch;
    const int remembered = *robust.remembered_count.mine();
    if (remembered > 0) index.fill(early, *tracks.count.mine(), last);
    if (blockIdx.x >= remembered) return;
    const int64 id = robust.remembered_ids.mine()[blockIdx.x];
    const int slot = blockIdx.x + count_below(id, tracks.ids.mine(), 1, *tracks.count.mine());
    const int last_slot = slot_of(id, last.states, *last.count.mine());
    RobustState state = last.states.at(last_slot);
    copy_template(last.templates.mine()[last_slot], patch);
    copy_template(patch, buffer.templates.mine()[slot]);

    const float2 offset =
        is_rejected(input_flags) ? float2{0, 0} : follow_companion(state, last, rules);
    const GlobalMotion& motion = *buffer.motion.mine();
    const float2 start = state.expected(motion, rules) + offset;
    state.row = REMEMBERED, state.found = nowhere(), state.score = 0;
    if (is_inside(start, frame) && !is_rejected(input_flags)) {
        const Linear shape = motion.homography.jacobian(state.point) * state.shape;
        const Alignment found = Aligner(frame, rules, memory).align(patch, start, shape);
        state.score = found.score;
        const bool adrift = state.drift_bound > rules.max_drift;
        if (found.score >=
                fmaxf(rules.min_score, adrift ? rules.adrift_score : rules.return_score) &&
            found.uncertainty < state.max_uncertainty(motion.max_uncertainty(rules), rules) &&
            norm(found.point - start) < rules.reach && !gaps.are_near(found.point))
            state.found = found.point, state.shape = found.shape;
    }
    if (lane() > 0) return;
    buffer.states.put(slot, state);
    matched.mine()[blockIdx.x] = exists(state.found) ? slot : -1;
}
