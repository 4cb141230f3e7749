// Checks, by this project's own rules, that a lost track's match is that track and no other point.
// A thread takes one match.
#include "track/live_index.cuh"

constexpr int THREADS = 128;
constexpr float SAME_PERIOD = 1.3f;  // a factor

// Whether a track that is known to be another point is there: the caller's, or one that was live
// at the same time as this one. No track keeps one of the caller's from its place.
__device__ inline bool is_taken(const RobustState& state, const EarlyResults& early,
                                const LiveIndex& index) {
    return index.places.any_near(state.found, early.points.mine(),
                                 [&](int row) { return early.ages.mine()[row] >= state.missing; });
}

// An ambiguous match proves nothing unless its pattern has stayed where it was. So it needs
// support: a live track of that period, which has kept its place in the scene throughout the gap.
// It must itself have kept its place before the gap, as the global motion may be a foreground's.
__device__ inline bool is_supported(const RobustState& state, const LiveIndex& index) {
    int longest = 0;
    for (int period = state.period / 2; period < min(2 * state.period, PERIODS); ++period)
        if (period < SAME_PERIOD * state.period && state.period < SAME_PERIOD * period)
            longest = max(longest, index.longest.mine()[period]);
    return longest >= state.missing;
}

KERNEL(THREADS)
void confirm_returns(const __grid_constant__ Rules rules, RobustColumns robust, StateBuffer buffer,
                     EarlyResults early, LiveIndex index,
                     Batched<int> matched) {  // (capacity,): the slot of its state, or -1
    const int lost = blockIdx.x * THREADS + threadIdx.x;
    if (lost >= *robust.remembered_count.mine()) return;
    const int slot = matched.mine()[lost];
    if (slot < 0) return;
    RobustState state = buffer.states.at(slot);
    bool refused = !state.added && is_taken(state, early, index);
    const bool ambiguous = state.is_ambiguous(rules);
    if (ambiguous && !refused)
        refused = !buffer.motion.mine()->known || state.still <= state.missing ||
                  rules.doubtful_score < rules.min_score || !is_supported(state, index);
    if (!(refused || ambiguous)) return;
    // With its score zeroed, a refused match does not block the refill.
    if (refused) state.found = nowhere(), state.score = 0;
    else state.doubtful = true;
    buffer.states.put(slot, state);
}
