// The parts of a step that need no dense flow, and so run beside it. A block takes one point.
#include "paths/state.cuh"

// Takes the patches of the queries in this frame.
KERNEL(THREADS)
void start_paths(Step step, const __grid_constant__ View view) {
    if (step.age() != 0) return;
    Follower& follower = step.follower();
    const Pose pose = {step.query()};
    Glimpse(view, pose).each([&](int cell, float4 colour) {
        follower.first.cells[warp()][cell] = colour;
    });
    forget(follower);  // a lane copies only the cells that it has written
    if (threadIdx.x == 0) follower.course = {pose, {}, pose.place}, follower.peak = NO_PEAK;
}

// Seeks the first patch all over the frame: in the query's own frame for its lookalike, and later
// for a point that is hidden or has changed. blockIdx.y is a tile of shifts.
KERNEL(THREADS)
void search_frame(Step step, const __grid_constant__ View view,
                  int columns,  // shifts
                  int rows) {
    constexpr int TILE = 2 * MAX_SEARCH + 1;
    const int age = step.age(), across = (columns + TILE - 1) / TILE;
    if (age < 0 || (age > 0 && !step.follower().course.is_sought())) return;
    Follower& follower = step.follower();
    const Grid& grid = view.grids[WIDE_GRID];
    const int left = blockIdx.y % across * TILE + MAX_SEARCH;
    const int top = blockIdx.y / across * TILE + MAX_SEARCH;
    const float2 query = (1 / grid.spacing) * step.query();
    const auto rank = [&](float mismatch, int2 shift) {
        const int x = left + shift.x, y = top + shift.y;
        const bool is_own =
            !age && squared_distance({float(x), float(y)}, query) < square(OWN_PEAK);
        return x >= columns || y >= rows || is_own ? NO_PEAK : peak_of(mismatch, {x, y});
    };
    const Pose middle = {grid.spacing * float2{float(left), float(top)}};
    const Peak peak =
        search(grid, follower.first.cells[WIDE_GRID], nullptr, middle, MAX_SEARCH, rank);
    if (threadIdx.x == 0) atomicMin(&follower.peak, peak);
}
