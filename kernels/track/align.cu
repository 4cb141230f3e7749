// Robust mode's search for a live track; one block takes one. Lucas-Kanade on contrast-normalised
// images gives a start, and affine alignment with the track's template gives the position and the
// score. Shi and Tomasi (1994) use such an alignment to monitor tracks. A renewed template must
// agree with the old one, as in Matthews, Ishikawa and Baker (2004).
#include "common/input_flags.cuh"
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"
#include "track/aligner.cuh"
#include "track/copies.cuh"

// Where a search starts. Each later one takes the tracks that are still not found, and the last
// also those that may be on the wrong copy of a pattern.
enum Attempt { PREDICTION, COARSE_SHIFT, GLOBAL_MOTION };

// A block may run the whole of a first attempt, or one launch may track and the next align. That is
// for many tracks: their blocks get out of step, and the whole search does not fit the instruction
// cache.
enum Part { WHOLE, TRACKING, ALIGNING };  // the launcher defines PART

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
    bool trusted;  // the prediction needs no global motion to confirm it
    bool renews = true;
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
                                 RobustState& state, Template& patch, Template& kept,
                                 AlignmentMemory& memory) {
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
        const bool astray = state.period && !(norm(found.point - search.predicted) <
                                              rules.copy_share * state.period);
        if (trial == AS_PREDICTED && (astray || !(found.score >= rules.prediction_score))) continue;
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

        const bool changed = found.score < rules.renewal_score;
        const bool stale = changed || found.shape.stretch() > rules.renewal_stretch;
        const bool poor = good ? stale : found.score >= rules.renewal_floor;
        if (trial != AS_TRACKED || !poor || state.age == 0 || !search.renews) break;
        // A slow occluder looks like a change. The caller's point has its look to follow those.
        if (state.added && rules.holds() && changed) break;
        old = found;
        capture(frames.previous, state.point, patch);
    }
    return outcome;
}

// With `given`, the prediction is the caller's.
__device__ inline int ambiguity_of(const RobustState& state, float2 predicted, bool given,
                                   const Rules& rules) {
    if (!state.is_ambiguous(rules)) return DISTINCT;
    if (!exists(state.found)) return UNMATCHED;
    const bool small =
        given || norm(state.found - state.point) < rules.max_unproven_step * state.period;
    return small && state.is_on_copy(predicted, rules) ? SMALL_STEP : AMBIGUOUS;
}

KERNEL(THREADS)
void align_tracks(int attempt, const __grid_constant__ Pyramids pyramids,
                  const __grid_constant__ Frames frames, Criteria criteria,
                  const __grid_constant__ Rules rules, Tracks tracks, RobustColumns robust,
                  StateBuffer last, StateBuffer buffer, CoarseShifts shifts,
                  Batched<int> input_flags,    // about the frame, if given
                  Batched<float2> guesses,     // (capacity,), if given; NaN for no prediction
                  Batched<float2> lookalikes,  // (capacity,): from lookalikes.cu
                  EarlyResults early, Blocks blocks,
                  Batched<float2> moved) {  // (capacity,); NaN for a track that fails
    __shared__ union {
        WindowMemory window;
        alignas(AlignmentMemory) char alignment[PART == TRACKING ? 1 : sizeof(AlignmentMemory)];
    } memory;
    __shared__ Template patch;
    const int row = blockIdx.x, count = *tracks.count.mine();
    const bool rejected = is_rejected(input_flags), started = *tracks.started.mine();
    if (PART != WHOLE) attempt = PREDICTION;
    const bool first = attempt == PREDICTION, is_last = attempt == GLOBAL_MOTION;
    if (attempt == COARSE_SHIFT && !buffer.motion.mine()->needs_shift) return;
    if (row >= count || (!first && (rejected || !started))) return;

    const float2 point = tracks.points.mine()[row];
    const bool inside = is_inside(point, frames.current);
    if (!first && !inside) return;
    CopyChoice choice(rules);
    RobustState state;
    int slot, last_slot = -1;
    if (first) {
        slot = row + count_below(tracks.ids.mine()[row], robust.remembered_ids.mine(), 1,
                                 *robust.remembered_count.mine());
        last_slot = load_state(tracks, row, started, last, state);
        if (inside && is_inspected(state.id, state.age))
            state.period = lookalikes.mine()[row].x, state.likeness = lookalikes.mine()[row].y;
    } else {
        slot = early.slots.mine()[row];
        const float2 found = (is_last ? moved : early.points).mine()[row];
        if (is_last) choice.begin(blocks.guide(point, found), early.ambiguities.mine()[row]);
        if (exists(found) && !(is_last && choice.questions(found))) return;
        state = buffer.states.at(slot);
    }

    const GlobalMotion& motion = *buffer.motion.mine();
    const bool given = first && guesses.given() && exists(guesses.mine()[row]);
    Search search = {
        point + state.momentum(), {}, {}, rules.max_uncertainty, is_last || given || state.period};
    if (given) search.predicted = guesses.mine()[row];
    if (attempt == COARSE_SHIFT) search.predicted = point + shifts.best();
    const bool was_found = exists(state.found),
               disputed = was_found && choice.disputes(state, motion);
    if (is_last) {
        const bool guided = was_found || (state.period && choice.is_guided());
        search.predicted = guided ? choice.target(state, motion) : state.expected(motion, rules);
        if (!was_found) search.change = motion.homography.jacobian(point);
        search.max_uncertainty = motion.max_uncertainty(rules), search.renews = !was_found;
    }
    const bool searched = inside && state.age != UNBORN && !rejected && !was_found;
    const bool unchanged = searched && is_unchanged(frames.previous, frames.current, point);
    if (unchanged) search.predicted = point;
    search.start = search.predicted;
    if (PART == ALIGNING) {
        search.start = moved.mine()[row];
    } else if (searched && !unchanged) {
        float2 end = frames.shrink * search.predicted;
        LucasKanade(pyramids, criteria, memory.window)
            .track(frames.index ^ 1, frames.index, frames.shrink * point, end, false);
        search.start = 1 / frames.shrink * end;
    }
    if (PART == TRACKING) {
        if (threadIdx.x == 0) moved.mine()[row] = search.start;
        return;
    }
    __syncthreads();  // every warp has read what the first one writes below
    if (warp() > 0) return;

    Template& kept = buffer.templates.mine()[slot];
    const bool inherits = first && last_slot >= 0 && state.age > 0;
    if (inherits || searched || disputed) {
        if (first && !inherits) capture(frames.previous, point, patch);
        else copy_template(first ? last.templates.mine()[last_slot] : kept, patch);
        if (first) copy_template(patch, kept);
    }
    Outcome outcome;
    if (disputed) state.found = nowhere(), state.score = 0;
    if (searched || disputed)
        outcome = verify(frames, rules, search, state, patch, kept,
                         reinterpret_cast<AlignmentMemory&>(memory));
    else if (first && inside && !rejected && !frames.gaps.are_near(point))
        outcome.vote = state.found = point, state.score = 1;
    if (lane() > 0) return;
    if (unchanged && exists(state.found)) outcome.vote = state.found = point;
    if (disputed)
        state = choice.better(buffer.states.at(slot), state, search.start, frames.current);
    if (is_last) choice.settle(state, motion);
    buffer.states.put(slot, state);
    moved.mine()[row] = state.found;
    if (is_last) return;
    const int ambiguity =
        searched ? ambiguity_of(state, first ? search.predicted : nowhere(), given, rules)
                 : DISTINCT;
    early.points.mine()[row] = outcome.vote, early.ambiguities.mine()[row] = ambiguity;
    if (!first) return;
    early.slots.mine()[row] = slot;
    early.uncertainties.mine()[row] = outcome.uncertainty;
    early.ages.mine()[row] = state.added ? 0x7fffffff : state.age;
    early.steps.mine()[row] = (exists(state.found) ? state.found : search.predicted) - point;
    early.requests.mine()[row] =
        ambiguity == DISTINCT ? 0 : (1 + blocks.index(point)) * REQUEST_RANKS + ambiguity;
}
