// Ends the tracks that are too near an older one, or one of the caller's, by making their points
// NaN. That is serial in principle, so one block does it. But most tracks have no neighbour at all,
// and where there are many the whole GPU first finds the few that do.
#include "detect/spacing.cuh"
#include "track/point_grid.cuh"

constexpr int THREADS = 256;

KERNEL(THREADS)
void insert_points(Batched<int> count,      // (1,)
                   Batched<float2> points,  // (count,); NaN for none
                   PointGrid neighbours) {
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    const float2 point = points.mine()[row];
    if (point.x == point.x) neighbours.insert(row, point);
}

KERNEL(THREADS)
void find_contested(Batched<int> count, Batched<float2> points, PointGrid neighbours,
                    Batched<unsigned> contested) {  // a bit for each row
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row - lane() >= *count.mine()) return;
    const float2 point = row < *count.mine() ? points.mine()[row] : float2{not_a_number(), 0};
    const bool near =
        point.x == point.x &&
        neighbours.any_near(point, points.mine(), [&](int other) { return other != row; });
    const unsigned bits = __ballot_sync(ALL_LANES, near);
    if (lane() == 0) contested.mine()[row / WARP] = bits;
}

// Returns how many there are.
__device__ inline int list_rows(const unsigned* bits, int count, int* rows, int (&sums)[WARP]) {
    int total = 0;
    for (int base = 0; base * WARP < count; base += BATCH) {
        const int first = (base + threadIdx.x) * WARP;
        unsigned word = first < count ? bits[first / WARP] : 0;
        const Prefix listed = block_scan(__popc(word), sums);
        for (int place = total + listed.before; word; word &= word - 1)
            rows[place++] = first + __ffs(word) - 1;
        total += listed.total;
    }
    __syncthreads();
    return total;
}

KERNEL(BATCH)
void thin_points(Batched<int> count, Batched<float2> points,  // oldest first
                 Batched<bool> added,                         // (count,): by the caller
                 Batched<unsigned> contested,                 // if given; or else all may be
                 Spacing crowding, KeptGrid grid,
                 Batched<int> rows,       // (count,): scratch, beside `contested`
                 Batched<float2> kept) {  // (count,): scratch
    __shared__ SpacingMemory memory;
    int total = *count.mine(), place;
    if (contested.given())
        total = list_rows(contested.mine(), total, rows.mine(), memory.warp_sums);
    const auto row_at = [&](int index) {
        return contested.given() ? rows.mine()[min(index, total - 1)] : min(index, total - 1);
    };
    bool any_added = false;
    for (int i = threadIdx.x; i < total; i += BATCH) any_added |= added.mine()[row_at(i)];

    // The caller's points are never crowded out, so they take their room first.
    Spacer spacer(crowding, grid, kept.mine(), memory);
    for (int of_caller = __syncthreads_or(any_added) != 0; of_caller >= 0; --of_caller)
        for (int base = 0; base < total; base += BATCH) {
            const int row = row_at(base + threadIdx.x);
            const float2 point = points.mine()[row];
            const bool present =
                base + threadIdx.x < total && point.x == point.x && added.mine()[row] == of_caller;
            // These have barriers, so every row of the batch is read before any is written.
            if (of_caller ? spacer.force(point, present, place)
                          : spacer.take(point, present, place))
                kept.mine()[place] = point;
            else if (present) points.mine()[row] = {not_a_number(), not_a_number()};
        }
}
