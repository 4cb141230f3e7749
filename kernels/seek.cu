// Robust mode's search for a live track: Lucas-Kanade on evened images gives a start, and alignment
// with the track's anchor gives the position and the verdict. One block takes one track.
#include "anchor.cuh"
#include "findings.cuh"
#include "follower.cuh"
#include "leap.cuh"
#include "notes.cuh"

// Where a search starts. Each later one takes only the tracks that are still not found.
enum Attempt { OWN_MOTION, LEAP, OVERALL_MOTION };

struct Frames {
    Image previous;
    Image current;
    int index;     // of the current one in the pyramids
    float shrink;  // from a frame to the pyramids' first level
};

// The note of a table's row as the last frame left it, or a new one.
__device__ inline Note open_note(const Tracks& tracks, const Recall& recall, int row,
                                 const Journal& last, int place) {
    Note note = {tracks.ids.mine()[row], tracks.points.mine()[row]};
    if (place >= 0) note = last.notes.mine()[place];
    note.added |= note.id >= *tracks.next_id.mine() - *recall.added_count.mine();
    note.row = row, note.age = tracks.ages.mine()[row], note.found = nowhere(), note.score = 0;
    if (note.age == 0) {
        const Overall& before = *last.overall.mine();
        note.step = before.motion * note.point - note.point, note.steady = before.steady;
    }
    return note;
}

struct Search {
    float2 start;
    Linear change;  // of a patch's shape, since the last frame
    float max_uncertainty;
};

// Aligns the anchor, and where that fits poorly the last frame's patch, which may replace it.
// Returns the least uncertainty of a match.
__device__ static float verify(const Frames& frames, const Rules& rules, const Search& search,
                               Note& note, Anchor& kept) {
    __shared__ AlignmentMemory memory;
    __shared__ Anchor anchor;
    Aligner aligner(frames.current, rules, memory);
    float least = infinity(), to_beat = 1;  // a mismatch
    float2 old = {0, 0};
    copy_anchor(kept, anchor);
#pragma unroll 1  // one copy of the code
    for (int fresh = 0; fresh < 2; ++fresh) {
        const Linear shape = fresh ? search.change : search.change * note.shape;
        const Alignment found = aligner.align(anchor, search.start, shape);
        const bool matches = found.score >= rules.min_score;
        const bool good = matches && found.uncertainty < search.max_uncertainty;
        if (matches) least = fminf(least, found.uncertainty);
        if (!fresh) note.score = fmaxf(note.score, found.score);
        if (good && (!fresh || (1 - found.score < to_beat && norm(found.point - old) < rules.renewal_shift))) {
            note.found = found.point, note.shape = found.shape, note.score = found.score;
            if (fresh) copy_anchor(anchor, kept);
        }
        const bool stretched = found.shape.stretch() > rules.renewal_stretch;
        const bool poor = good ? found.score < rules.renewal_score || stretched
                               : found.score >= rules.renewal_floor;
        if (fresh || !poor || note.age == 0) break;
        if (!stretched) to_beat = rules.renewal_gain * (1 - found.score);
        old = found.point;
        capture(frames.previous, note.point, anchor);
    }
    return least;
}

KERNEL(THREADS)
void seek_tracks(int attempt, const __grid_constant__ Pyramids pyramids,
                 const __grid_constant__ Frames frames, Criteria criteria,
                 const __grid_constant__ Rules rules, Tracks tracks, Recall recall, Journal last,
                 Journal journal, Leaps leaps,
                 Batched<int> findings,    // about the frame, if given
                 Batched<float2> guesses,  // (capacity,), if given; NaN for no prediction
                 Early early,
                 Batched<float2> moved) {  // (capacity,); NaN for a track that fails
    __shared__ WindowMemory memory;
    const int row = blockIdx.x;
    if (row >= *tracks.count.mine()) return;
    const bool halted = is_rejected(findings), first = attempt == OWN_MOTION;
    if (!first && (halted || !*tracks.started.mine() || exists(moved.mine()[row]))) return;
    if (attempt == LEAP && !journal.overall.mine()->struggling) return;

    const int64 id = tracks.ids.mine()[row];
    const int place =
        row + count_below(id, recall.remembered_ids.mine(), 1, *recall.remembered_count.mine());
    const int last_place = first && *tracks.started.mine() ? find_note(last, id) : -1;
    Note note =
        first ? open_note(tracks, recall, row, last, last_place) : journal.notes.mine()[place];

    float2 start = note.point + note.momentum();
    Search search = {start, {}, rules.max_uncertainty};
    if (attempt == LEAP) {
        start = note.point + leaps.best();
    } else if (attempt == OVERALL_MOTION) {
        const Overall& overall = *journal.overall.mine();
        start = note.expected(overall, rules);
        search.change = overall.motion.near(note.point);
        search.max_uncertainty = overall.max_uncertainty(rules);
    } else if (guesses.given() && exists(guesses.mine()[row])) {
        start = guesses.mine()[row];
    }
    const bool inside = is_inside(note.point, frames.current);
    const bool sought = inside && note.age != UNBORN && !halted;
    if (sought) {
        start = frames.shrink * start;
        Follower(pyramids, criteria, memory)
            .follow(frames.index ^ 1, frames.index, frames.shrink * note.point, start, false);
    }
    __syncthreads();  // every warp has read what the first one writes below
    if (warp() > 0) return;

    Anchor& anchor = reinterpret_cast<Anchor*>(journal.anchors.mine())[place];
    if (last_place >= 0 && note.age > 0)
        copy_anchor(reinterpret_cast<Anchor*>(last.anchors.mine())[last_place], anchor);
    else if (first && sought) capture(frames.previous, note.point, anchor);
    search.start = 1 / frames.shrink * start;
    const float uncertainty = sought ? verify(frames, rules, search, note, anchor) : infinity();
    if (inside && !sought && !halted) note.found = note.point, note.score = 1;
    if (lane() > 0) return;
    journal.notes.mine()[place] = note;
    moved.mine()[row] = note.found;
    if (attempt != OVERALL_MOTION) early.points.mine()[row] = note.found;
    if (first) early.uncertainties.mine()[row] = uncertainty;
}
