// What the caller does to a tracker's table between frames: `drop`, or `add`. One block does one.
#include "common/collective.cuh"
#include "common/losses.cuh"
#include "common/numbers.cuh"
#include "common/output.cuh"
#include "common/tracks.cuh"
#include "track/barred.cuh"

constexpr int THREADS = 1024;

struct Edit {
    const char* ids;       // (rows,), to drop; or null
    int64 id_stride;       // bytes
    const char* mask;      // (rows,): which of those, if given
    int64 mask_stride;     // bytes
    const float2* points;  // (rows,), to add; or null
    int64 rows;
    int64 next_id;      // for the first of the points
    int64 first_added;  // ids from here on were in no result, so none reports them as lost
    int id_type;
    int camera;
};

// Sets leaving[row] for the row that has `id`, if one has. The ids rise.
__device__ inline void mark(int64 id, const int64* ids, int count, bool* leaving) {
    int low = 0;
    for (int high = count; low < high;) {
        const int middle = (low + high) / 2;
        if (ids[middle] < id) low = middle + 1;
        else high = middle;
    }
    if (low < count && ids[low] == id) leaving[low] = true;
}

// Marks all but `room` tracks. The caller's new points are the first to stay, then the caller's
// older ones, and then detected tracks; within each kind, the oldest.
__device__ inline void mark_surplus(const int64* ids, const bool* added, int count, int room,
                                    int64 first_added, bool* leaving, int (&sums)[WARP]) {
    for (int kind = 0; kind < 3; ++kind)
        for (int row = threadIdx.x; row - int(threadIdx.x) < count; row += THREADS) {
            const bool is_kind = row < count && (!added[row] ? 2 : ids[row] < first_added) == kind;
            const Prefix earlier = block_count(is_kind, sums);
            if (is_kind) leaving[row] = earlier.before >= room;
            room -= earlier.total;
        }
}

// To drop every track is to ask for a fresh start, which the same corners may serve.
__device__ inline void bar_dropped(const Barred& barred, int camera, int capacity,
                                   const float2* points, const bool* leaving, int count,
                                   int (&sums)[WARP]) {
    const int before = *barred.count.of(camera);
    bool any_stays = false;
    for (int row = threadIdx.x; row < count; row += THREADS) any_stays |= !leaving[row];
    if (!__syncthreads_or(any_stays)) return;
    const auto place_at = [&](int i) -> BarredPlace {
        if (i < before) return {barred.points.of(camera)[i], barred.frames.of(camera)[i]};
        return {leaving[i - before] ? points[i - before] : nowhere(), BARRED_FRAMES};
    };
    barred.rewrite(camera, capacity, before + count, place_at, sums);
}

KERNEL(THREADS)
void edit_tracks(Edit edit, int capacity, Tracks tracks,
                 Barred barred,                               // if given
                 Batched<int> remembered_count,               // (1,), if given
                 Batched<int64> remembered_ids,               // (capacity,), rising
                 Batched<bool> marks,                         // (2 * capacity,): scratch
                 Output output, Batched<Output> forwarded) {  // (1,): for common/publish.cu
    __shared__ int sums[WARP];
    forward_output(output, forwarded);
    const int camera = edit.camera, count = *tracks.count.of(camera);
    const int remembered = remembered_count.given() ? *remembered_count.of(camera) : 0;
    int64 *const ids = tracks.ids.of(camera), *const lost = remembered_ids.of(camera);
    float2* const points = tracks.points.of(camera);
    int* const ages = tracks.ages.of(camera);
    bool *const added = tracks.added.of(camera), *const leaving = marks.mine(),
                *const forgotten = leaving + capacity;
    int removed = *tracks.removed_count.of(camera);

    for (int row = threadIdx.x; row < max(count, remembered); row += THREADS)
        leaving[row] = forgotten[row] = false;
    __syncthreads();
    const int born = edit.points ? edit.rows : 0;
    if (count + born > capacity)
        mark_surplus(ids, added, count, capacity - born, edit.first_added, leaving, sums);
    for (int64 i = threadIdx.x; edit.ids && i < edit.rows; i += THREADS) {
        if (edit.mask && !edit.mask[i * edit.mask_stride]) continue;
        const int64 id = load_number<int64>(edit.ids + i * edit.id_stride, edit.id_type);
        mark(id, ids, count, leaving), mark(id, lost, remembered, forgotten);
    }
    __syncthreads();
    if (edit.ids && barred.count.given() && *tracks.started.of(camera))
        bar_dropped(barred, camera, capacity, points, leaving, count, sums);

    // A scan has barriers, so every row of a batch is read before any is written.
    int live = 0, kept = 0;
    for (int base = 0; base < count; base += THREADS) {
        const int row = min(base + int(threadIdx.x), count - 1);
        const int64 id = ids[row];
        const float2 point = points[row];
        const int age = ages[row];
        const bool present = base + threadIdx.x < count, is_added = added[row];
        const bool stays = present && !leaving[row];
        const bool reported = present && !stays && id < edit.first_added;
        const Prefix rows = block_scan(stays | reported << 16, sums);
        const int place = live + (rows.before & 0xffff), loss = removed + (rows.before >> 16);
        if (stays)
            ids[place] = id, points[place] = point, ages[place] = age, added[place] = is_added;
        // More than this pile up only between rejected frames, whose results nobody can read.
        if (reported && loss < capacity) {
            tracks.lost_ids.of(camera)[loss] = id;
            tracks.lost_reasons.of(camera)[loss] = born ? Lost::REPLACED : Lost::DROPPED;
        }
        live += rows.total & 0xffff, removed = min(removed + (rows.total >> 16), capacity);
    }
    for (int base = 0; base < remembered; base += THREADS) {
        const int row = min(base + int(threadIdx.x), remembered - 1);
        const int64 id = lost[row];
        const bool stays = base + threadIdx.x < remembered && !forgotten[row];
        const Prefix rows = block_count(stays, sums);
        if (stays) lost[kept + rows.before] = id;
        kept += rows.total;
    }
    for (int i = threadIdx.x; i < born; i += THREADS) {
        ids[live + i] = edit.next_id + i, points[live + i] = edit.points[i];
        ages[live + i] = *tracks.started.of(camera) ? 0 : UNBORN, added[live + i] = true;
    }
    if (threadIdx.x > 0) return;
    *tracks.count.of(camera) = live + born;
    *tracks.lost_count.of(camera) = *tracks.removed_count.of(camera) = removed;
    if (edit.points) *tracks.next_id.of(camera) = edit.next_id + born;
    if (remembered_count.given()) *remembered_count.of(camera) = kept;
}
