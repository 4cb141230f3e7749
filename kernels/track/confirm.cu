// Checks, by this project's own rules, that a lost track's match is that track and no other point.
// A block takes one match, and its threads share out the other tracks.
#include "track/track_state.cuh"

constexpr int THREADS = 256;
constexpr float SAME_PERIOD = 1.3f;  // a factor

// Whether a track that is known to be another point is there: the caller's, or one that was live
// at the same time as this one. No track keeps one of the caller's from its place.
__device__ inline bool is_taken(const RobustState& state, const EarlyResults& early, int count,
                                float squared) {
    bool taken = false;
    for (int row = threadIdx.x; row < count; row += THREADS)
        taken |= squared_distance(state.found, early.points.mine()[row]) < squared &&
                 early.ages.mine()[row] >= state.missing;
    return __syncthreads_or(taken);
}

// An ambiguous match proves nothing unless its pattern has stayed where it was. So it needs
// support: a live track of that period, which has kept its place in the scene throughout the gap.
// It must itself have kept its place before the gap, as the global motion may be a foreground's.
__device__ inline bool is_supported(const RobustState& state, const StateBuffer& last) {
    const int count = *last.count.mine();
    for (int first = 0; first < count; first += THREADS) {
        const RobustState other = last.states.at(min(first + int(threadIdx.x), count - 1));
        if (__syncthreads_or(other.missing == 0 && other.still >= state.missing &&
                             other.period < SAME_PERIOD * state.period &&
                             state.period < SAME_PERIOD * other.period))
            return true;
    }
    return false;
}

KERNEL(THREADS)
void confirm_returns(float crowding_squared, const __grid_constant__ Rules rules, Tracks tracks,
                     RobustColumns robust, StateBuffer last, StateBuffer buffer, EarlyResults early,
                     Batched<int> matched) {  // (capacity,): the slot of its state, or -1
    if (blockIdx.x >= *robust.remembered_count.mine()) return;
    const int slot = matched.mine()[blockIdx.x];
    if (slot < 0) return;
    RobustState state = buffer.states.at(slot);
    bool refused = !state.added && is_taken(state, early, *tracks.count.mine(), crowding_squared);
    const bool ambiguous = state.is_ambiguous(rules);
    if (ambiguous && !refused)
        refused = !buffer.motion.mine()->known || state.still <= state.missing ||
                  rules.doubtful_score < rules.min_score || !is_supported(state, last);
    __syncthreads();  // every thread has read the state
    if (threadIdx.x > 0 || !(refused || ambiguous)) return;
    // With its score zeroed, a refused match does not block the refill.
    if (refused) state.found = nowhere(), state.score = 0;
    else state.doubtful = true;
    buffer.states.put(slot, state);
}
