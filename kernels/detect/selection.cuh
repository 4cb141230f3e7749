// OpenCV's choice among candidates: strongest first, spaced greedily, until there are enough.
//
// One block sorts and spaces a batch at a time from the front of the list. It stops at the cap, so
// it seldom sees more than the strongest few thousand.
#pragma once
#include "detect/sorting.cuh"
#include "detect/spacing.cuh"

struct SelectionMemory {  // shared
    SpacingMemory spacing;
    SortingMemory sorting;
};

// A huge list takes several launches, so that none is long enough for a display's watchdog.
// Each block hands on how many candidates it has passed, and how many it has kept.
struct Leg {
    Batched<int2> before;  // (blocks,), unless this is the first
    Batched<int2> after;   // (blocks,), unless this is the last
    int end;               // the candidate at which to hand on
};

// Smaller batches settle sooner, so each is sized by a guess. It affects only speed.
__device__ inline int likely_enough(int wanted, int kept, int seen) {
    const float candidates_per_corner = kept ? 3.0f * seen / kept : 4;
    return fminf(candidates_per_corner * (wanted - kept) + WARP, BATCH);
}

// Writes up to `wanted` points to `points`, calls chosen(index, point, key) for each, and returns
// how many there are so far. locate(key) gives a key's point. Every thread of the block must call.
template <class Locator, class Sink>
__device__ inline int select_greatest(Buckets list, const Leg& leg, int wanted, Spacing spacing,
                                      KeptGrid grid, float2* points, SelectionMemory& memory,
                                      Locator locate, Sink chosen) {
    const int2 start = leg.before.given() ? leg.before.mine()[blockIdx.x] : make_int2(0, 0);
    const int end = leg.after.given() ? min(leg.end, list.total) : list.total;
    Spacer spacer(spacing, grid, points, memory.spacing, start.y);
    int begin = start.x;
    while (begin < end && spacer.kept() < wanted) {
        const int enough = likely_enough(wanted, spacer.kept(), begin);
        uint64 key;
        const int size = next_batch(list, begin, enough, memory.sorting, key, [&](uint64 unsorted) {
            return spacer.is_free(locate(unsorted));
        });
        const bool present = key != 0;
        const float2 point = present ? locate(key) : make_float2(0, 0);
        int place;
        if (spacer.take(point, present, place) && place < wanted) {
            points[place] = point;
            chosen(place, point, key);
        }
        begin += size;
        // On a plateau, whole rows lie beside kept points. Those need no sorting.
        for (int passed = BATCH;
             spacer.is_crowded() && spacer.kept() < wanted && passed == BATCH && begin < end;
             begin += passed) {
            const int at = min(begin + int(threadIdx.x), list.total - 1);
            passed = spacer.first_free(locate(list.keys[at] & ~OPENS_BUCKET));
        }
    }
    if (leg.after.given()) {
        if (spacer.kept() < wanted) spacer.remember_last_batch();
        if (threadIdx.x == 0) leg.after.mine()[blockIdx.x] = make_int2(begin, spacer.kept());
    }
    return min(spacer.kept(), wanted);
}

// The same for candidates' keys, which hold their points.
template <class Sink>
__device__ inline int select_strongest(Buckets list, const Leg& leg, int wanted, Spacing spacing,
                                       KeptGrid grid, float2* points, SelectionMemory& memory,
                                       Sink chosen) {
    return select_greatest(
        list, leg, wanted, spacing, grid, points, memory,
        [](uint64 key) { return make_float2(key_x(key), key_y(key)); }, chosen);
}
