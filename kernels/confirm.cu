// Robust mode's check that a lost track's match is that track, and no other point. A block takes
// one match, and its threads share out the other tracks.
#include "notes.cuh"
#include "repeats.cuh"

constexpr int THREADS = 256;

struct Evened {
    Image image;
    float shrink;  // from the frame
};

// Whether a track that is known to be another point is there: the caller's, or one that was live
// beside this one.
__device__ inline bool is_taken(const Note& note, const Early& early, int count, float squared) {
    bool taken = false;
    for (int row = threadIdx.x; row < count; row += THREADS)
        taken |= squared_distance(note.found, early.points.mine()[row]) < squared &&
                 early.seniorities.mine()[row] >= note.missing;
    return __syncthreads_or(taken);
}

// On a repeated pattern, a match proves nothing unless the pattern has stayed where it was. A live
// track on the same pattern that has kept its place in the scene is a witness to that.
__device__ inline bool is_ambiguous(const Note& note, const Evened& even, const Journal& last,
                                    const Overall& overall, int& shared) {
    const int2 period = Sample(even.image, even.shrink * note.found).period(shared);
    if (period.x == 0 && period.y == 0) return false;
    if (!overall.known || note.still < note.missing) return true;
    const int count = *last.count.mine();
    for (int base = 0; base < count; base += THREADS) {
        const Note& other = last.notes.mine()[min(base + int(threadIdx.x), count - 1)];
        const float2 now = even.shrink * (overall.motion * other.point);
        bool witness =
            other.missing == 0 && other.still >= note.missing && is_inside(now, even.image);
        if (witness) {
            const Sample sample(even.image, now);
            witness = sample.repeats_at(period) || sample.repeats_at({-period.x, -period.y});
        }
        if (__syncthreads_or(witness)) return false;
    }
    return true;
}

KERNEL(THREADS)
void confirm_returns(const __grid_constant__ Evened even, float crowding_squared, Tracks tracks,
                     Recall recall, Journal last, Journal journal, Early early,
                     Batched<int> matched) {  // (capacity,): the place of its note, or -1
    __shared__ int shared;
    if (blockIdx.x >= *recall.remembered_count.mine() || matched.mine()[blockIdx.x] < 0) return;
    Note& stored = journal.notes.mine()[matched.mine()[blockIdx.x]];
    const Note note = stored;
    const bool refused = is_taken(note, early, *tracks.count.mine(), crowding_squared) ||
                         is_ambiguous(note, even, last, *journal.overall.mine(), shared);
    // With no score, it keeps no new track away.
    if (refused && threadIdx.x == 0) stored.found = nowhere(), stored.score = 0;
}
