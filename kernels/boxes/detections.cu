// Read a detector's boxes, and put them in the place of the tracker's, with ids by greedy IoU
// matching. A lost box gives its id only to a detection that looks like its object. Missed
// boxes that go on come after the detections. Each kernel is one block, with a thread for each box.
#include "boxes/look.cuh"
#include "common/collective.cuh"
#include "common/input_flags.cuh"
#include "common/numbers.cuh"

constexpr int THREADS = 1024;  // at most
// An object that was lost on its way out of the frame keeps its id for so many frames.
constexpr int MAX_FRAMES_AWAY = 5;
// A missed box that a detection overlaps so much is a double of it, and the two would trade ids.
constexpr float DOUBLE_IOU = 0.7f;

// What changes from call to call.
struct BoxSource {
    const char* data;  // (rows, 4)
    int64 row_stride;
    int64 column_stride;
    int64 type;
    int64 rows;        // negative for a frame without detections
    const int64* ids;  // (rows,), if given
    int64 first_id;    // negative unless the tracker starts afresh
};

KERNEL(THREADS)
void ingest_boxes(BoxSource source, Detections detections,
                  Batched<Tally> before) {  // (1,)
    const int row = threadIdx.x;
    if (row == 0) {
        *detections.count.mine() = source.rows;
        if (source.first_id >= 0) *before.mine() = {{}, 0, 0, 0, source.first_id};
    }
    if (row >= source.rows) return;
    float edges[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        edges[i] = load_number(source.data + row * source.row_stride + i * source.column_stride,
                               source.type);
    detections.edges.mine()[row] = {edges[0], edges[1], edges[2], edges[3]};
    detections.ids.mine()[row] = source.ids ? source.ids[row] : -1;
}

struct PairingMemory {  // shared
    // A box that is invalid or already paired has no area, and so overlaps nothing.
    float4 given[THREADS], old[THREADS];
    int choices[THREADS];  // of each old box
};

struct Overlap {
    int box;
    float iou;
};

// The first of the boxes that overlap `mine` most, of those that rank below `refused`; or box -1.
__device__ inline Overlap closest(float4 mine, const float4* others, int count, float min_iou,
                                  Overlap refused) {
    Overlap best = {-1, 0};
    if (area(mine) == 0) return best;
    const auto overlap = [&](float4 other) {
        return make_float2(fminf(mine.z, other.z) - fmaxf(mine.x, other.x),
                           fminf(mine.w, other.w) - fmaxf(mine.y, other.y));
    };
    // Few boxes overlap, and listing those first takes no branch. Rows past the count are empty.
    for (int first = 0; first < count; first += WARP) {
        unsigned overlapping = 0;
#pragma unroll 8
        for (int i = 0; i < WARP; ++i) {
            const float2 size = overlap(others[first + i]);
            overlapping |= unsigned((size.x > 0) & (size.y > 0)) << i;
        }
        for (; overlapping; overlapping &= overlapping - 1) {
            const int i = first + __ffs(overlapping) - 1;
            const float2 size = overlap(others[i]);
            const float both = size.x * size.y, iou = both / (area(mine) + area(others[i]) - both);
            const bool untried = iou < refused.iou || (iou == refused.iou && i > refused.box);
            if (iou >= min_iou && iou > best.iou && untried) best = {i, iou};
        }
    }
    return best;
}

// The test is slow, so it follows the search, where a warp's lanes make it together.
template <class Test>
__device__ inline int closest_allowed(float4 mine, const float4* others, int count, float min_iou,
                                      Test allowed) {
    Overlap choice = {-1, infinity()};
    do choice = closest(mine, others, count, min_iou, choice);
    while (choice.box >= 0 && !allowed(choice.box));
    return choice.box;
}

__device__ inline bool is_waiting(const Box& box) {
    return is_valid(box.edges) && box.frames_away <= MAX_FRAMES_AWAY;
}

// Returns the old box of this thread's detection, or -1. Each round pairs those that choose each
// other, which ends as taking the greatest overlaps first would.
__device__ inline int pair_by_overlap(float4 given, int given_count, const Look* given_looks,
                                      const BoxState& state, int count, float min_iou,
                                      PairingMemory& memory) {
    const int row = threadIdx.x;
    const Box* boxes = state.boxes.mine();
    const auto may_pair = [&](int detection, int box) {
        return boxes[box].confidence > 0 ||
               look_alike(given_looks[detection], state.looks.mine()[box]);
    };
    const float4 none = {};
    memory.given[row] = is_valid(given) ? given : none;
    memory.old[row] = row < count && is_waiting(boxes[row]) ? boxes[row].edges : none;
    __syncthreads();
    int source = -1;
    bool unpaired;
    do {
        const int choice = closest_allowed(memory.given[row], memory.old, count, min_iou,
                                           [&](int i) { return may_pair(row, i); });
        memory.choices[row] = closest_allowed(memory.old[row], memory.given, given_count, min_iou,
                                              [&](int i) { return may_pair(i, row); });
        __syncthreads();
        unpaired = choice >= 0 && memory.choices[choice] != row;
        if (choice >= 0 && !unpaired) {
            source = choice;
            memory.given[row] = memory.old[choice] = none;
        }
    } while (__syncthreads_or(unpaired));
    return source;
}

// Moves the missed boxes that go on to the rows after `count` detections, as far as there is room,
// and returns how many they are. They keep their slots, so it gives `detection` one that is free.
__device__ inline int keep_missed(Box& detection, int source, int count, Box* boxes, int old_count,
                                  int max_missed, int capacity, PairingMemory& memory,
                                  int (&sums)[WARP]) {
    const int row = threadIdx.x;
    __syncthreads();
    memory.given[row] = is_valid(detection.edges) ? detection.edges : float4{};
    memory.choices[row] = false;
    __syncthreads();
    if (source >= 0) memory.choices[source] = true;
    __syncthreads();
    Box old = row < old_count ? boxes[row] : Box{};
    const bool missed =
        !memory.choices[row] && is_waiting(old) && old.misses++ < max_missed &&
        closest(old.edges, memory.given, count, DOUBLE_IOU, {-1, infinity()}).box < 0;
    const Prefix places = block_count(missed, sums);
    const bool kept = missed && count + places.before < capacity;
    const Prefix free_slots = block_count(!kept, sums);
    if (kept) boxes[count + places.before] = old;
    else memory.choices[free_slots.before] = row;
    __syncthreads();
    detection.slot = memory.choices[row];
    return min(places.total, capacity - count);
}

// `after` comes with the boxes as they were carried into this frame.
KERNEL(THREADS)
void adopt_boxes(Detections detections,
                 Batched<Tally> before,     // (1,)
                 Batched<int> input_flags,  // about the frame, if given
                 float min_iou, int max_missed, int capacity, BoxState after) {
    __shared__ PairingMemory memory;
    __shared__ int sums[WARP];
    const int row = threadIdx.x, count = *detections.count.mine();
    const bool rejected = is_rejected(input_flags), present = row < count;
    Tally tally = *before.mine();
    tally.started |= !rejected, tally.input_flags[0] = rejected ? FAULT : 0;
    if (count >= 0 && !rejected) {
        Box* boxes = after.boxes.mine();
        const int64* ids = detections.ids.mine();
        Box box = {};
        int source = -1;
        if (present) box.edges = detections.edges.mine()[row];
        if (count > 0 && ids[0] >= 0) {
            if (present) box.id = ids[row];
            for (int i = 0; present && i < tally.count; ++i)
                if (boxes[i].id == box.id) source = i;
            for (int i = 0; row == 0 && i < count; ++i)
                if (ids[i] >= tally.next_id) tally.next_id = ids[i] + 1;
        } else {
            source = pair_by_overlap(box.edges, count, detections.looks.mine(), after, tally.count,
                                     min_iou, memory);
            const Prefix births = block_count(present && source < 0, sums);
            box.id = source < 0 ? tally.next_id + births.before : boxes[source].id;
            tally.next_id += births.total;
        }
        if (source >= 0) box.velocity = boxes[source].velocity;
        box.confidence = 1, box.detected = true, box.slot = row;
        if (max_missed > 0)
            tally.missed = keep_missed(box, source, count, boxes, tally.count, max_missed, capacity,
                                       memory, sums);
        __syncthreads();
        if (present) boxes[row] = box;
        tally.count = count + tally.missed;
    }
    if (row == 0) *after.tally.mine() = tally;
}
