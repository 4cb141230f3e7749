// Robust mode's track lifecycle: which tracks stay live, which are remembered and which end. The
// rules are this project's own. Each state is advanced alone, and the places are thinned. Then one
// block takes a camera, and a thread one track at a time. For a few tracks that block does it all.
#include "common/input_flags.cuh"
#include "common/losses.cuh"
#include "track/thinning.cuh"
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
// that is forgotten has the last rank of all.
__device__ inline int rank_of(const RobustState& state) {
    if (state.missing == FORGOTTEN) return RANKS - 1;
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

// What keep_tracks needs of a state: the rank that it has if it is lost, and these bits.
constexpr int WAS_LIVE = RANKS, FOUND = 2 * RANKS, ADDED = 4 * RANKS;
constexpr int BLOCKS_REFILL = 8 * RANKS, RESERVES_ROW = 16 * RANKS;  // if it is remembered
constexpr int REASON = 32 * RANKS;  // times why it is lost, unless that is for want of room

struct Advanced {
    Batched<int> codes;      // (2 * capacity,), as are the others
    Batched<float2> places;  // of those that were found, and are no outliers; or NaN
    Batched<bool> added;
    Batched<float4> reports;  // for a row of the table: `previous`, the score, and the age's bits
};

// Leaves a state as it will be if the track is lost.
__device__ inline void advance_slot(int slot, Batched<float2> moved, const Image& frame,
                                    const Rules& rules, const StateBuffer& buffer,
                                    const Advanced& advanced) {
    const GlobalMotion motion = *buffer.motion.mine();
    RobustState state = buffer.states.at(slot);
    const bool was_live = state.row != REMEMBERED, found = exists(state.found);
    const bool stands = is_found(state, moved.mine());
    advanced.places.mine()[slot] = stands ? state.found : nowhere();
    const bool has_template = state.age > 0 || is_inside(state.point, frame);
    const float2 before = state.point;
    advance(state, motion, rules);
    ++state.missing;
    if (!has_template || !can_return(state, frame, rules)) state.missing = FORGOTTEN;
    buffer.states.put(slot, state);

    const bool blocks_refill = motion.known && !found && is_inside(state.point, frame) &&
                               state.score >= rules.blocking_score;
    const bool reserves_row = state.missing <= rules.reserved_frames * (state.age - state.missing);
    const Lost::Reason reason = stands ? Lost::CROWDED
                                : found
                                    ? Lost::OUTLIER
                                    : failure(state.point, state.score >= rules.min_score, frame);
    advanced.codes.mine()[slot] = rank_of(state) | was_live * WAS_LIVE | found * FOUND |
                                  state.added * ADDED | blocks_refill * BLOCKS_REFILL |
                                  reserves_row * RESERVES_ROW | reason * REASON;
    advanced.added.mine()[slot] = state.added;
    const float2 previous = was_live ? before : state.point - state.step;
    advanced.reports.mine()[slot] = {previous.x, previous.y, state.score,
                                     __int_as_float(state.age)};
}

constexpr int THREADS = 128;

KERNEL(THREADS)
void advance_tracks(
    Batched<float2> moved,     // (capacity,); NaN for a track that failed or is an outlier
    Batched<int> input_flags,  // about the frame, if given
    Image frame, const __grid_constant__ Rules rules, StateBuffer buffer, Advanced advanced) {
    const int slot = blockIdx.x * THREADS + threadIdx.x;
    if (slot >= *buffer.count.mine()) return;
    if (is_rejected(input_flags))
        advanced.places.mine()[slot] = nowhere(), advanced.added.mine()[slot] = false;
    else advance_slot(slot, moved, frame, rules, buffer, advanced);
}

// The places are then those that the refill keeps away from.
KERNEL(BATCH)
void keep_tracks(Batched<float2> moved,  // (capacity,), unless the states are advanced and thinned
                 Image frame, Thinning thinning,
                 Batched<int> input_flags,  // about the frame, if given
                 int capacity, const __grid_constant__ Rules rules, StateBuffer buffer,
                 Advanced advanced, Tracks tracks, RobustColumns robust,
                 Batched<int> wanted) {  // (1,): how many corners the refill may add
    __shared__ SpacingMemory memory;
    __shared__ int by_rank[RANKS];  // how many lost tracks have each rank
    __shared__ int sums[WARP];
    if (is_rejected(input_flags)) {
        if (threadIdx.x == 0) *wanted.mine() = 0;
        return;
    }
    const StatePlanes& states = buffer.states;
    const int count = *buffer.count.mine(), removed = *tracks.removed_count.mine();
    int* const codes = advanced.codes.mine();
    float2* const places = advanced.places.mine();
    if (moved.given()) {  // a thread has the same slots throughout
        for (int slot = threadIdx.x; slot < count; slot += BATCH)
            advance_slot(slot, moved, frame, rules, buffer, advanced);
        thinning.thin(places, advanced.added.mine(), count, [](int slot) { return slot; }, memory);
    }

    // The caller's live tracks stay, then those of the caller's that return, and then the oldest.
    by_rank[threadIdx.x] = by_rank[BATCH + threadIdx.x] = 0;
    int visible_added = 0, live_added = 0;
#pragma unroll 4
    for (int slot = threadIdx.x; slot < count; slot += BATCH) {
        const int code = codes[slot];
        if ((code & ADDED) && exists(places[slot]))
            ++visible_added, live_added += code / WAS_LIVE % 2;
    }
    int room = capacity - block_sum(visible_added, sums);
    int added_room = capacity - block_sum(live_added, sums), live = 0, lost = 0;
    struct Loaded {
        int code;
        int64 id;
        float2 place;
        float4 report;
    };
    const auto load = [&](int slot) -> Loaded {
        if (slot >= count) return {0, 0, nowhere(), {}};
        return {codes[slot], states.id(slot), places[slot], advanced.reports.mine()[slot]};
    };
    Loaded next = load(threadIdx.x);
    for (int slot = threadIdx.x; slot - int(threadIdx.x) < count; slot += BATCH) {
        const auto [code, id, place, report] = next;
        next = load(slot + BATCH);
        const bool was_live = code & WAS_LIVE, added = code & ADDED, visible = exists(place);
        const Prefix waiting =
            block_scan((visible && !added) | (visible && added && !was_live) << 16, sums);
        const bool stays = visible && (added ? was_live || waiting.before >> 16 < added_room
                                             : (waiting.before & 0xffff) < room);
        room -= waiting.total & 0xffff, added_room -= waiting.total >> 16;
        const Prefix rows = block_scan(stays | (was_live && !stays) << 16, sums);
        if (stays) {
            const int row = live + (rows.before & 0xffff);
            tracks.ids.mine()[row] = id, tracks.ages.mine()[row] = __float_as_int(report.w);
            tracks.points.mine()[row] = place, tracks.added.mine()[row] = added;
            tracks.previous.mine()[row] = {report.x, report.y};
            robust.scores.mine()[row] = report.z, robust.returned.mine()[row] = !was_live;
        } else if (was_live) {
            const int loss = removed + lost + (rows.before >> 16);
            tracks.lost_ids.mine()[loss] = id;
            tracks.lost_reasons.mine()[loss] = visible ? Lost::REPLACED : code / REASON;
        }
        live += rows.total & 0xffff, lost += rows.total >> 16;

        const bool settled = stays || ((code & FOUND) && !visible);  // live, or forgotten
        if (settled) states.missing(slot) = stays ? 0 : FORGOTTEN, codes[slot] = RANKS - 1;
        add_one(by_rank, code % RANKS, slot < count && !settled);
    }

    // If there are too many to remember, those of the last ranks go.
    __syncthreads();
    int* const mine = by_rank + 2 * threadIdx.x;
    const int first = mine[0], fewer = block_scan(first + mine[1], sums).before;
    mine[0] = fewer, mine[1] = fewer + first;
    const int with_room = block_sum((fewer < capacity) + (fewer + first < capacity), sums);
    const int last_kept = min(with_room, RANKS - 1) - 1;
    int ties = capacity - by_rank[last_kept], remembered = 0, reserved = 0;
    const auto code_at = [&](int slot) { return slot < count ? codes[slot] : RANKS - 1; };
    for (int slot = threadIdx.x, coming = code_at(slot); slot - int(threadIdx.x) < count;
         slot += BATCH) {
        const int code = coming, rank = code % RANKS;
        coming = code_at(slot + BATCH);
        const int64 id = rank <= last_kept ? states.id(slot) : 0;
        const Prefix ranked = block_scan((rank < last_kept) | (rank == last_kept) << 16, sums);
        const int tied_before = ranked.before >> 16, tied = min(ranked.total >> 16, ties);
        if (rank < last_kept || (rank == last_kept && tied_before < ties)) {
            robust.remembered_ids
                .mine()[remembered + (ranked.before & 0xffff) + min(tied_before, ties)] = id;
            if (code & BLOCKS_REFILL) places[slot] = states.at(slot).point;
            reserved += code / RESERVES_ROW % 2;
        }
        remembered += (ranked.total & 0xffff) + tied, ties -= tied;
    }
    reserved = block_sum(reserved, sums);

    for (int row = live + threadIdx.x; row < capacity; row += BATCH)  // for the refill's tracks
        robust.scores.mine()[row] = 1, robust.returned.mine()[row] = false;
    if (threadIdx.x > 0) return;
    reserved =
        buffer.motion.mine()->known ? min(reserved, int(rules.reserved_share * capacity)) : 0;
    *tracks.count.mine() = live, *tracks.lost_count.mine() = removed + lost;
    *tracks.removed_count.mine() = 0;
    *tracks.started.mine() = 1;
    *robust.remembered_count.mine() = remembered;
    *wanted.mine() = max(capacity - live - reserved, 0);
}
