// If most tracks failed, finds the jump of the view from which they try again, by correlating the
// pyramids' top levels. A block takes one row of shifts, and a thread a part of one shift's sum.
#include "track/track_state.cuh"

constexpr int THREADS = 1024;
constexpr int LATTICE = 32;  // pixels compared, a side, spread over the level

KERNEL(THREADS)
void find_coarse_shift(Image previous, Image current, StateBuffer buffer, CoarseShifts shifts) {
    constexpr int COLUMNS = 2 * WARP, PARTS = THREADS / COLUMNS;
    static_assert(2 * MAX_COARSE_SHIFT < COLUMNS);
    __shared__ int parts[PARTS][COLUMNS];
    if (!buffer.motion.mine()->needs_shift) return;
    const int column = threadIdx.x % COLUMNS, part = threadIdx.x / COLUMNS;
    const int width = previous.width - 2 * shifts.reach_x;
    const int height = previous.height - 2 * shifts.reach_y;
    const uchar* from = previous.origin.mine() + shifts.reach_y * previous.pitch + shifts.reach_x;
    const uchar* to =
        current.origin.mine() + blockIdx.x * current.pitch + min(column, 2 * shifts.reach_x);
    int sum = 0;
#pragma unroll 16
    for (int i = part; i < LATTICE * LATTICE; i += PARTS) {
        const int at =
            i / LATTICE * height / LATTICE * previous.pitch + i % LATTICE * width / LATTICE;
        sum += (from[at] - 128) * (to[at] - 128);
    }
    parts[part][column] = sum;
    __syncthreads();
    if (warp() > 0) return;
    int near = 0, far = 0;
    for (int i = 0; i < PARTS; ++i) near += parts[i][lane()], far += parts[i][lane() + WARP];
    const int highest = warp_max(max(near, far));
    const int first = near == highest ? lane() : far == highest ? lane() + WARP : COLUMNS;
    const int best = warp_min(first);
    if (lane() == 0) shifts.rows.mine()[blockIdx.x] = make_int2(highest, best);
}
