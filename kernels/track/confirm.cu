// Checks, by this project's own rules, that a lost track's match is that track and no other point.
// confirm_returns: a block takes one match, and its threads share out the other tracks.
// find_support: for the few matches on a repeated pattern, several blocks share them out.
#include "track/repeats.cuh"
#include "track/track_state.cuh"

constexpr int THREADS = 256;
constexpr int SUPPORT_THREADS = 64;

struct Normalised {
    Image image;
    float shrink;  // from the frame
};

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

// On a repeated pattern, a match proves nothing unless the pattern has stayed where it was. So it
// needs support: a live track on the same pattern that has kept its place in the scene.
struct AmbiguousMatch {
    float2 found;
    int2 period;  // zero if there is no such match, or it cannot be supported
    float score;
    int missing;
};
constexpr int AMBIGUOUS_MATCH_BYTES = 24;
static_assert(sizeof(AmbiguousMatch) == AMBIGUOUS_MATCH_BYTES);

KERNEL(THREADS)
void confirm_returns(const __grid_constant__ Normalised normalised, float crowding_squared,
                     Tracks tracks, RobustColumns robust, StateBuffer buffer, EarlyResults early,
                     Batched<int> matched,  // (capacity,): the slot of its state, or -1
                     Batched<AmbiguousMatch> ambiguous) {  // (capacity,)
    __shared__ int shared;
    if (blockIdx.x >= *robust.remembered_count.mine()) return;
    const int slot = matched.mine()[blockIdx.x];
    AmbiguousMatch match = {};
    if (slot >= 0) {
        const RobustState state = buffer.states.at(slot);
        const bool taken =
            !state.added && is_taken(state, early, *tracks.count.mine(), crowding_squared);
        int2 period = {0, 0};
        if (!taken)
            period = Sample(normalised.image, normalised.shrink * state.found).period(shared);
        // With its score zeroed, a refused match does not block the refill.
        if ((taken || period.x || period.y) && threadIdx.x == 0)
            buffer.states.put_match(slot, nowhere(), 0);
        if (buffer.motion.mine()->known && state.still >= state.missing)
            match = {state.found, period, state.score, state.missing};
    }
    if (threadIdx.x == 0) ambiguous.mine()[blockIdx.x] = match;
}

__device__ inline bool supports(const RobustState& other, const AmbiguousMatch& match,
                                const Normalised& normalised, const GlobalMotion& motion) {
    const float2 now = normalised.shrink * (motion.homography * other.point);
    if (other.missing || other.still < match.missing || !is_inside(now, normalised.image))
        return false;
    const Sample sample(normalised.image, now);
    return sample.repeats_at(match.period) || sample.repeats_at({-match.period.x, -match.period.y});
}

// blockIdx.x shares out the tracks, and blockIdx.y the ambiguous matches.
KERNEL(SUPPORT_THREADS)
void find_support(const __grid_constant__ Normalised normalised, RobustColumns robust,
                  StateBuffer last, StateBuffer buffer,
                  Batched<int> matched,                 // (capacity,)
                  Batched<AmbiguousMatch> ambiguous) {  // (capacity,)
    for (int row = blockIdx.y; row < *robust.remembered_count.mine(); row += gridDim.y) {
        const AmbiguousMatch match = ambiguous.mine()[row];
        if (match.period.x == 0 && match.period.y == 0) continue;
        const int count = *last.count.mine(), step = gridDim.x * SUPPORT_THREADS;
        for (int first = blockIdx.x * SUPPORT_THREADS; first < count; first += step) {
            const RobustState other = last.states.at(min(first + int(threadIdx.x), count - 1));
            if (!__syncthreads_or(supports(other, match, normalised, *buffer.motion.mine())))
                continue;
            // Several blocks may write this, all alike.
            if (threadIdx.x == 0)
                buffer.states.put_match(matched.mine()[row], match.found, match.score);
            break;
        }
    }
}
