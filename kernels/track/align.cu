// Robust mode's search for a live track; one block takes one. Lucas-Kanade on contrast-normalised
// images gives a start, and affine alignment with the track's template gives the position and the
// score. Shi and Tomasi (1994) use such an alignment to monitor tracks. A renewed template must
// agree with the old one, as in Matthews, Ishikawa and Baker (2004).
#include "common/input_flags.cuh"
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"
#include "track/template.cuh"
#include "track/track_state.cuh"

// Where a search starts. Each later one takes only the tracks that are still not found.
enum Attempt { PREDICTION, COARSE_SHIFT, GLOBAL_MOTION };

struct Frames {
    Image previous;
    Image current;
    Gaps gaps;     // of the current one
    int index;     // of that in the pyramids
    float shrink;  // from a frame to the pyramids' first level
};

// The state of a table's row as the last frame left it, or a new one. Returns its slot in the last
// state buffer, or -1.
__device__ inline int load_state(const Tracks& tracks, int row, bool started,
                                 const StateBuffer& last, RobustState& state) {
    const int64 id = tracks.ids.mine()[row];
    const int age = tracks.ages.mine()[row], count = started ? *last.count.mine() : 0;
    state = {id, tracks.points.mine()[row]};
    int slot = slot_of(id, last.states, count);
    const RobustState old = slot < count ? last.states.at(slot) : RobustState{-1};
    if (old.id == id) state = old;
    else slot = -1;
    state.added = tracks.added.mine()[row];
    state.row = row, state.age = age, state.found = nowhere(), state.score = 0;
    if (age == 0) {
        const GlobalMotion& before = *last.motion.mine();
        state.step = before.homography * state.point - state.point, state.steady = before.steady;
    }
    return slot;
}

struct Search {
    float2 predicted;
    float2 start;   // where Lucas-Kanade went from there
    Linear change;  // of a patch's shape, since the last frame
    float max_uncertainty;
    bool trusted;  // this is the last attempt, or the prediction is the caller's
};

struct Outcome {
    float2 vote = nowhere();         // for the global motion; the track may still be undecided
    float uncertainty = infinity();  // the lowest among its matches
};

// The alignments of one search, in their order.
enum Trial { AS_PREDICTED, AS_TRACKED, RENEWAL };

// Aligns the template, and where that fits poorly the last frame's patch, which may replace it.
// `patch` is a working copy of `kept`.
__device__ static Outcome verify(const Frames& frames, const Rules& rules, const Search& search,
                                 RobustState& state, Template& patch, Template& kept) {
    __shared__ AlignmentMemory memory;
    Aligner aligner(frames.current, rules, memory);
    Outcome outcome;
    Alignment old;
    // On a repeated pattern Lucas-Kanade can land a period away, so a match as predicted wins.
    const bool strayed = !(norm(search.start - search.predicted) < rules.reach);
#pragma unroll 1  // one copy of the code
    for (int trial = strayed ? AS_PREDICTED : AS_TRACKED; trial <= RENEWAL; ++trial) {
        const Alignment found =
            aligner.align(patch, trial == AS_PREDICTED ? search.predicted : search.start,
                          trial == RENEWAL ? search.change : search.change * state.shape);
        const bool matches = found.score >= rules.min_score && !frames.gaps.are_near(found.point);
        const float uncertainty = matches ? found.uncertainty : infinity();
        const bool good = uncertainty < state.max_uncertainty(search.max_uncertainty, rules);
        if (trial == AS_PREDICTED && !(found.score >= rules.prediction_score)) continue;
        outcome.uncertainty = fminf(outcome.uncertainty, uncertainty);
        if (trial == AS_PREDICTED && !good) continue;
        if (trial == RENEWAL) {
            const bool better = 1 - found.score < rules.renewal_gain * (1 - old.score);
            if (!good || !(norm(found.point - old.point) < rules.renewal_shift)) break;
            if (!better && !(old.shape.stretch() > rules.renewal_stretch)) break;
            copy_template(patch, kept);
        }
        if (good) outcome.vote = found.point;
        if (trial == AS_PREDICTED && !search.trusted) break;  // the global motion will decide
        if (good) state.found = found.point, state.shape = found.shape;
        state.score = good ? found.score : fmaxf(state.score, found.score);

        const bool stale =
            found.score < rules.renewal_score || found.shape.stretch() > rules.renewal_stretch;
        const bool poor = good ? stale : found.score >= rules.renewal_floor;
        if (trial != AS_TRACKED || !poor || state.age == 0) break;
        old = found;
        capture(frames.previous, state.point, patch);
    }
    return outcome;
}

KERNEL(THREADS)
void align_tracks(int attempt, const __grid_constant__ Pyramids pyramids,
                  const __grid_constant__ Frames frames, Criteria criteria,
                  const __grid_constant__ Rules rules, Tracks tracks, RobustColumns robust,
                  StateBuffer last, StateBuffer buffer, CoarseShifts shifts,
                  Batched<int> input_flags,  // about the frame, if given
                  Batched<float2> guesses,   // (capacity,), if given; NaN for no prediction
                  EarlyResults early,
                  Batched<float2> moved) {  // (capacity,); NaN for a track that fails
    __shared__ WindowMemory memory;
    __shared__ Template patch;
    const int row = blockIdx.x, count = *tracks.count.mine();
    const bool rejected = is_rejected(input_flags), started = *tracks.started.mine();
    const bool first = attempt == PREDICTION, is_last = attempt == GLOBAL_MOTION;
    if (attempt == COARSE_SHIFT && !buffer.motion.mine()->needs_shift) return;
    if (row >= count || (!first && (rejected || !started))) return;

    RobustState state;
    int slot, last_slot = -1;
    if (first) {
        slot = row + count_below(tracks.ids.mine()[row], robust.remembered_ids.mine(), 1,
                                 *robust.remembered_count.mine());
        last_slot = load_state(tracks, row, started, last, state);
    } else {
        slot = early.slots.mine()[row];
        if (exists((is_last ? moved : early.points).mine()[row])) return;
        state = buffer.states.at(slot);
    }

    Search search = {state.point + state.momentum(), {}, {}, rules.max_uncertainty, is_last};
    if (attempt == COARSE_SHIFT) {
        search.predicted = state.point + shifts.best();
    } else if (is_last) {
        const GlobalMotion& motion = *buffer.motion.mine();
        search.predicted = state.expected(motion, rules);
        search.change = motion.homography.jacobian(state.point);
        search.max_uncertainty = motion.max_uncertainty(rules);
    } else if (guesses.given() && exists(guesses.mine()[row])) {
        search.predicted = guesses.mine()[row], search.trusted = true;
    }
    const bool inside = is_inside(state.point, frames.current);
    const bool searched = inside && state.age != UNBORN && !rejected;
    if (searched) {
        float2 point = frames.shrink * search.predicted;
        LucasKanade(pyramids, criteria, memory)
            .track(frames.index ^ 1, frames.index, frames.shrink * state.point, point, false);
        search.start = 1 / frames.shrink * point;
    }
    __syncthreads();  // every warp has read what the first one writes below
    if (warp() > 0) return;

    Template& kept = buffer.templates.mine()[slot];
    const bool inherits = last_slot >= 0 && state.age > 0;
    if (inherits || searched) {
        if (first && !inherits) capture(frames.previous, state.point, patch);
        else copy_template(first ? last.templates.mine()[last_slot] : kept, patch);
        if (first) copy_template(patch, kept);
    }
    Outcome outcome;
    if (searched) outcome = verify(frames, rules, search, state, patch, kept);
    else if (inside && !rejected && !frames.gaps.are_near(state.point))
        outcome.vote = state.found = state.point, state.score = 1;
    if (lane() > 0) return;
    buffer.states.put(slot, state);
    moved.mine()[row] = state.found;
    if (!is_last) early.points.mine()[row] = outcome.vote;
    if (!first) return;
    early.slots.mine()[row] = slot;
    early.uncertainties.mine()[row] = outcome.uncertainty;
    early.ages.mine()[row] = state.added ? 0x7fffffff : state.age;
}
