// Robust mode's search for a lost track, where the scene's motion has carried it. A warp takes one.
#include "anchor.cuh"
#include "findings.cuh"
#include "notes.cuh"
#include "repeats.cuh"

constexpr int THREADS = 32;

struct Evened {
    Image image;
    float shrink;  // from the frame
};

// Whether a track that is known to be another point is there: the caller's, or one that was live
// beside this one.
__device__ inline bool is_taken(float2 point, const Note& note, const Tracks& tracks,
                                const Recall& recall, const Journal& last, const Early& early,
                                float squared) {
    const int count = *tracks.count.mine();
    for (int base = 0; base < count; base += WARP) {
        const int mine = min(base + lane(), count - 1);
        const bool near = squared_distance(point, early.points.mine()[mine]) < squared;
        for (unsigned open = __ballot_sync(ALL_LANES, near); open; open &= open - 1) {
            const int row = min(base + __ffs(open) - 1, count - 1);
            const int64 id = tracks.ids.mine()[row];
            const int place = find_note(last, id);
            if (tracks.ages.mine()[row] >= note.missing || recall.was_just_added(id, tracks) ||
                (place >= 0 && last.notes.mine()[place].added))
                return true;
        }
    }
    return false;
}

// On a repeated pattern, a match proves nothing unless the pattern has stayed where it was. A live
// track on the same pattern that has kept its place in the scene is a witness to that.
__device__ inline bool is_ambiguous(float2 point, const Note& note, const Evened& even,
                                    const Journal& last, const Overall& overall) {
    const int2 period = Sample(even.image, even.shrink * point).period();
    if (period.x == 0 && period.y == 0) return false;
    if (!overall.known || note.still < note.missing) return true;
    const int count = *last.count.mine();
    for (int base = 0; base < count; base += WARP) {
        const Note& other = last.notes.mine()[min(base + lane(), count - 1)];
        const float2 now = overall.motion * other.point;
        bool witness = other.missing == 0 && other.still >= note.missing &&
                       is_inside(even.shrink * now, even.image);
        if (witness) {
            const Sample sample(even.image, even.shrink * now);
            witness = sample.repeats_at(period) || sample.repeats_at({-period.x, -period.y});
        }
        if (__any_sync(ALL_LANES, witness)) return false;
    }
    return true;
}

KERNEL(THREADS)
void recall_tracks(const __grid_constant__ Image frame, const __grid_constant__ Evened even,
                   const __grid_constant__ Rules rules, float crowding_squared, Tracks tracks,
                   Recall recall, Journal last, Journal journal,
                   Batched<int> findings,  // about the frame, if given
                   Early early) {
    __shared__ AlignmentMemory memory;
    __shared__ Anchor anchor;
    if (blockIdx.x >= *recall.remembered_count.mine()) return;
    const int64 id = recall.remembered_ids.mine()[blockIdx.x];
    const int place = blockIdx.x + count_below(id, tracks.ids.mine(), 1, *tracks.count.mine());
    const int last_place = find_note(last, id);
    Note note = last.notes.mine()[last_place];
    copy_anchor(last.anchors.mine()[last_place], anchor);
    copy_anchor(anchor, journal.anchors.mine()[place]);

    const Overall& overall = *journal.overall.mine();
    const float2 start = note.expected(overall, rules);
    note.row = REMEMBERED, note.found = nowhere(), note.score = 0;
    if (is_inside(start, frame) && !is_rejected(findings)) {
        const Linear shape = overall.motion.near(note.point) * note.shape;
        const Alignment found = Aligner(frame, rules, memory).align(anchor, start, shape);
        note.score = found.score;
        if (found.score >= fmaxf(rules.min_score, rules.return_score) &&
            found.uncertainty < overall.max_uncertainty(rules) &&
            norm(found.point - start) < rules.reach) {
            if (is_taken(found.point, note, tracks, recall, last, early, crowding_squared) ||
                is_ambiguous(found.point, note, even, last, overall))
                note.score = 0;  // so that it keeps no new track away
            else note.found = found.point, note.shape = found.shape;
        }
    }
    if (lane() == 0) journal.notes.mine()[place] = note;
}
