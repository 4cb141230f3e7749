// Robust mode's track lifecycle: which tracks stay live, which are remembered and which end. The
// rules are this project's own. One block takes a camera, and a thread one track state at a time.
#include "common/input_flags.cuh"
#include "detect/spacing.cuh"
#include "track/track_state.cuh"

constexpr int LAST_RANK = 1022, FORGOTTEN = LAST_RANK + 1;  // the latter in place of `missing`
static_assert(MAX_MISSING < LAST_RANK && FORGOTTEN == BATCH - 1);
constexpr int RANKS = 2 * BATCH;  // those of the caller's tracks, and then of detected ones

// Moves a track's state on to this frame.
__device__ inline void advance(RobustState& state, const GlobalMotion& motion, const Rules& rules) {
    const float2 before = state.point, expected = state.expected(motion, rules);
    const bool tracked = exists(state.found) && state.row != REMEMBERED;
    const float2 step = (tracked ? state.found : expected) - before;
    if (tracked && state.age != UNBORN) {
        state.steady = state.age == 0 || is_steady(step, state.step);
        const float2 residual = state.found - motion.homography * before;
        if (motion.known)
            state.residual = state.residual + fmaxf(reciprocal(state.age + 1), RESIDUAL_RATE) *
                                                  (residual - state.residual);
    }
    state.slip =
        state.slip + (exists(state.found) ? state.found : expected) - motion.homography * before;
    if (motion.known && norm(state.slip) < rules.max_slip) ++state.still;
    else state.slip = {0, 0}, state.still = 0;
    if (exists(state.found)) {
        state.point = state.found, state.drift_bound = 0;
        state.doubtful &= state.is_ambiguous(rules);
        if (state.doubtful) state.score = fminf(state.score, rules.doubtful_score);
    } else {
        state.drift_bound += rules.drift_share * norm(state.guessed_step(motion, rules));
        state.point = expected, state.shape = motion.homography.jacobian(before) * state.shape;
    }
    state.step = step, ++state.age;
}

// The order in which lost tracks are kept: the caller's before detected ones, and the latest first.
// Those that were never tracked, such as the corners of a dark frame's noise, come last. A track
// that is live or forgotten has the last rank of all.
__device__ inline int rank_of(const RobustState& state) {
    if (state.missing == 0 || state.missing == FORGOTTEN) return RANKS - 1;
    const bool never_tracked = state.missing == state.age;
    return (state.added ? 0 : BATCH) +
           (never_tracked ? min(MAX_MISSING + state.missing, LAST_RANK) : state.missing);
}

// Whether a track was found in this frame, and is no outlier.
__device__ inline bool is_found(const RobustState& state, const float2* moved) {
    return exists(state.found) && (state.row == REMEMBERED || exists(moved[state.row]));
}

// Whether a lost track could still be told from others, if it came into view.
__device__ inline bool can_return(const RobustState& state, const Image& frame,
                                  const Rules& rules) {
    return state.age > 0 && state.missing <= rules.max_missing &&
           (state.added || state.drift_bound <= rules.max_drift) &&
           fabsf(state.point.x - 0.5f * frame.width) < frame.width &&
           fabsf(state.point.y - 0.5f * frame.height) < frame.height;
}

KERNEL(BATCH)
void keep_tracks(
    Batched<float2> moved,     // (capacity,); NaN for a track that failed or is an outlier
    Batched<int> input_flags,  // about the frame, if given
    int capacity, Image frame, Rules rules, Spacing crowding, KeptGrid grid, StateBuffer buffer,
    Tracks tracks, RobustColumns robust,
    Survivors occupied) {  // with room for 2 * capacity points
    __shared__ SpacingMemory memory;
    __shared__ int by_rank[RANKS];  // how many lost tracks have each rank
    __shared__ int sums[WARP];
    if (is_rejected(input_flags)) {
        if (threadIdx.x == 0) *occupied.wanted.mine() = *occupied.count.mine() = 0;
        return;
    }
    const StatePlanes& states = buffer.states;
    const GlobalMotion motion = *buffer.motion.mine();
    const int count = *buffer.count.mine(), removed = *tracks.removed_count.mine();

    // The caller's tracks are never crowded out, so they take their room first.
    by_rank[threadIdx.x] = by_rank[BATCH + threadIdx.x] = 0;
    bool any_added = false;
    for (int i = threadIdx.x; i < count; i += BATCH) any_added |= states.at(i).added != 0;
    any_added = __syncthreads_or(any_added);
    Spacer spacer(crowding, grid, occupied.points.mine(), memory);
    int place, added_room = capacity;
    for (int base = 0; any_added && base < count; base += BATCH) {
        RobustState state = {};
        if (base + threadIdx.x < count) state = states.at(base + threadIdx.x);
        const bool visible = state.added && is_found(state, moved.mine());
        if (spacer.force(state.found, visible, place)) occupied.points.mine()[place] = state.found;
        added_room -= __syncthreads_count(visible && state.row != REMEMBERED);
    }

    // The caller's live tracks stay, then those of the caller's that return, and then the oldest.
    int room = capacity - spacer.kept(), live = 0, lost = 0;
    for (int base = 0; base < count; base += BATCH) {
        const bool present = base + threadIdx.x < count;
        RobustState state = {};
        if (present) state = states.at(base + threadIdx.x);
        const bool was_live = present && state.row != REMEMBERED;
        const bool found = present && exists(state.found);
        bool visible = present && is_found(state, moved.mine());
        const bool has_template = state.age > 0 || is_inside(state.point, frame);
        const float2 before = state.point;
        advance(state, motion, rules);

        const bool spaced = spacer.take(state.point, visible && !state.added, place);
        if (spaced) occupied.points.mine()[place] = state.point;
        if (!state.added) visible = spaced;
        const Prefix waiting =
            block_scan(spaced | (visible && state.added && !was_live) << 16, sums);
        const bool stays = visible && (state.added ? was_live || waiting.before >> 16 < added_room
                                                   : (waiting.before & 0xffff) < room);
        room -= waiting.total & 0xffff, added_room -= waiting.total >> 16;
        const Prefix rows = block_scan(stays | (was_live && !stays) << 16, sums);
        if (stays) {
            const int row = live + (rows.before & 0xffff);
            tracks.ids.mine()[row] = state.id, tracks.ages.mine()[row] = state.age;
            tracks.points.mine()[row] = state.point, tracks.added.mine()[row] = state.added;
            tracks.previous.mine()[row] = was_live ? before : state.point - state.step;
            robust.scores.mine()[row] = state.score, robust.returned.mine()[row] = !was_live;
        } else if (was_live) {
            tracks.lost_ids.mine()[removed + lost + (rows.before >> 16)] = state.id;
        }
        live += rows.total & 0xffff, lost += rows.total >> 16;

        state.missing = stays ? 0 : state.missing + 1;
        if (!stays && ((found && !visible) || !has_template || !can_return(state, frame, rules)))
            state.missing = FORGOTTEN;
        add_one(by_rank, rank_of(state), present && !stays);
        if (present) states.put(base + threadIdx.x, state);
    }

    // If there are too many to remember, those of the last ranks go.
    __syncthreads();
    int* const mine = by_rank + 2 * threadIdx.x;
    const int first = mine[0], fewer = block_scan(first + mine[1], sums).before;
    mine[0] = fewer, mine[1] = fewer + first;
    const int with_room = block_sum((fewer < capacity) + (fewer + first < capacity), sums);
    const int last_kept = min(with_room, RANKS - 1) - 1;
    int ties = capacity - by_rank[last_kept];
    int remembered = 0, taken = spacer.kept(), reserved = 0;
    for (int base = 0; base < count; base += BATCH) {
        RobustState state = {};
        if (base + threadIdx.x < count) state = states.at(base + threadIdx.x);
        const int rank = rank_of(state);
        const Prefix tied = block_count(rank == last_kept, sums);
        const bool kept = rank <= last_kept - (tied.before >= ties);
        ties -= tied.total;
        const bool blocks_refill = kept && motion.known && !exists(state.found) &&
                                   is_inside(state.point, frame) &&
                                   state.score >= rules.blocking_score;
        const Prefix places = block_scan(kept | blocks_refill << 16, sums);
        if (kept) robust.remembered_ids.mine()[remembered + (places.before & 0xffff)] = state.id;
        if (blocks_refill) occupied.points.mine()[taken + (places.before >> 16)] = state.point;
        remembered += places.total & 0xffff, taken += places.total >> 16;
        const int seen = state.age - state.missing;
        reserved += __syncthreads_count(kept && state.missing <= rules.reserved_frames * seen);
    }

    for (int row = live + threadIdx.x; row < capacity; row += BATCH)  // for the refill's tracks
        robust.scores.mine()[row] = 1, robust.returned.mine()[row] = false;
    if (threadIdx.x > 0) return;
    reserved = motion.known ? min(reserved, int(rules.reserved_share * capacity)) : 0;
    *tracks.count.mine() = live, *tracks.lost_count.mine() = removed + lost;
    *tracks.removed_count.mine() = 0;
    *tracks.started.mine() = 1;
    *robust.remembered_count.mine() = remembered;
    *occupied.count.mine() = taken, *occupied.wanted.mine() = max(capacity - live - reserved, 0);
}
