// The lifecycle of a KLT tracker (Shi and Tomasi 1994), one block a camera: drop the failed and the
// crowded tracks, then refill with new corners.
#include "common/input_flags.cuh"
#include "common/losses.cuh"
#include "common/tracks.cuh"
#include "detect/selection.cuh"

// Compacts the table in place. The caller's points are never crowded out, so they take their room
// first. Rows are in order of age, so among the rest the older track wins.
KERNEL(BATCH)
void drop_tracks(Batched<float2> moved,     // (capacity,); NaN for a track that failed
                 Batched<int> input_flags,  // about the frame, if given
                 int capacity, Spacing crowding, KeptGrid grid, Tracks tracks,
                 Batched<float2> kept,   // (capacity,): scratch
                 Batched<int> wanted) {  // (1,): how many corners the refill may add
    __shared__ SpacingMemory memory;
    __shared__ int sums[WARP];
    if (is_rejected(input_flags)) {
        if (threadIdx.x == 0) *wanted.mine() = 0;
        return;
    }
    const int count = *tracks.count.mine(), removed = *tracks.removed_count.mine();
    Spacer spacer(crowding, grid, kept.mine(), memory);
    int place, live = 0;
    bool any_added = false;
    for (int row = threadIdx.x; row < count; row += BATCH) any_added |= tracks.added.mine()[row];
    any_added = __syncthreads_or(any_added);
    for (int base = 0; any_added && base < count; base += BATCH) {
        const int row = min(base + int(threadIdx.x), count - 1);
        const float2 now = moved.mine()[row];
        const bool added = base + threadIdx.x < count && tracks.added.mine()[row];
        if (spacer.force(now, added && now.x == now.x, place)) kept.mine()[place] = now;
    }
    for (int base = 0; base < count; base += BATCH) {
        const int row = min(base + int(threadIdx.x), count - 1);
        const bool present = base + threadIdx.x < count;
        const int64 id = tracks.ids.mine()[row];
        const int age = tracks.ages.mine()[row];
        const float2 before = tracks.points.mine()[row], now = moved.mine()[row];
        const bool added = tracks.added.mine()[row], found = present && now.x == now.x;
        // `take` has barriers, so every row of the batch is read before any is written.
        bool stays = spacer.take(now, found && !added, place);
        if (stays) kept.mine()[place] = now;
        if (any_added) {
            const Prefix rows = block_count(stays |= found && added, sums);
            place = live + rows.before, live += rows.total;
        }
        if (stays) {
            tracks.added.mine()[place] = added;
            tracks.ids.mine()[place] = id;
            tracks.ages.mine()[place] = age + 1;
            tracks.points.mine()[place] = now;
            tracks.previous.mine()[place] = before;
        } else if (present) {
            tracks.lost_ids.mine()[removed + row - place] = id;
            tracks.lost_reasons.mine()[removed + row - place] = reason_of(now);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        *tracks.count.mine() = spacer.kept();
        *tracks.lost_count.mine() = removed + count - spacer.kept();
        *tracks.removed_count.mine() = 0;
        *tracks.started.mine() = 1;
        *wanted.mine() = capacity - spacer.kept();
    }
}

KERNEL(BATCH)
void refill_tracks(Candidates candidates, Leg leg, Batched<int> wanted, Spacing spacing,
                   KeptGrid grid, Tracks tracks) {
    __shared__ SelectionMemory memory;
    if (*wanted.mine() == 0) return;
    const Births births(tracks);
    const int found = select_strongest(
        candidates.buckets(), leg, *wanted.mine(), spacing, grid, births.points(), memory,
        [&](int index, float2 point, uint64) { births.start(index, point); });
    if (!leg.after.given()) births.finish(found);
}
