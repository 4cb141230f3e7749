// Track every box's corners into the second frame by Lucas-Kanade, and look for its picture there.
// A block makes one search for one corner, or a part of the picture's, in every so many boxes. The
// grid's first row tracks points all over the frame instead, which show how the scene moves.
//
// Coarse levels reach far, but there a small object is lost in its background. So searches start
// from the box's velocity at several heights in the pyramid, and consensus.cuh takes the best.
#include "boxes/search.cuh"
#include "flow/lucas_kanade.cuh"
#include "image/gaps.cuh"

constexpr float LEVEL_PENALTY = 0.01f;  // for each level: a wider search meets more look-alikes
// With these, small windows seldom match across a cut.
constexpr float MIN_SCORE = 0.8f;
constexpr float MAX_ERROR = 20;  // grey levels

constexpr int NEAR_LEVELS = 1, FAR_LEVELS = 4, SCENE_LEVELS = 3;  // above the corner's own
constexpr int CHANGED = 12;                                       // grey levels
static_assert(THREADS == WARP);

// On an upper level a window is wider than a gap's reach, so it is tried at nine places.
__device__ inline bool meets_gap(const Gaps& gaps, float2 point, int level) {
    if (!gaps.summary.given()) return false;
    const float scale = 1 << level, side = (scale - 1) * (WINDOW_WIDTH / 2);
    bool met = false;
    for (int i = 0; i < 9; ++i)
        met |= gaps.are_near(
            {point.x * scale + (i % 3 - 1) * side, point.y * scale + (i / 3 - 1) * side});
    return met;
}

__device__ inline bool has_changed(const Image& frames, float2 point) {
    const int pixel = int(point.y) * frames.pitch + int(point.x), first = 2 * blockIdx.z;
    return abs(frames.origin.of(first)[pixel] - frames.origin.of(first + 1)[pixel]) > CHANGED;
}

__device__ inline int far_cell(int flow) {
    const int y = 2 * flow / INNER_SIDE, x = 2 * flow % INNER_SIDE + y % 2;
    return (y + 1) * SIDE + x + 1;
}

struct FlowMemory {  // shared
    WindowMemory window;
    Pyramids upper;  // from the corner's level up
};

__device__ inline CornerFlow track_corner(const Pyramids& pyramids, Criteria criteria,
                                          const Gaps& last_gaps, const Gaps& gaps, int level,
                                          int extra_levels, float2 start, float2 guess,
                                          FlowMemory& memory) {
    if (!exists(start)) return {};
    const int top = min(extra_levels, pyramids.top_level - level);
    __syncthreads();
    if (threadIdx.x <= top) memory.upper.levels[threadIdx.x] = pyramids.levels[level + threadIdx.x];
    if (threadIdx.x == 0) memory.upper.top_level = top;
    __syncthreads();
    float2 end = start + guess;
    LucasKanade lucas_kanade(memory.upper, criteria, memory.window);
    const bool found = lucas_kanade.track(0, 1, start, end, true);
    const float score = lucas_kanade.similarity.correlation - LEVEL_PENALTY * extra_levels;
    if (found && is_inside(end, memory.upper.levels[0]) && score > MIN_SCORE &&
        lucas_kanade.similarity.error <= MAX_ERROR && !meets_gap(last_gaps, start, level) &&
        !meets_gap(gaps, end, level))
        return {end - start, score, 0};
    return {};
}

KERNEL(THREADS)
void track_corners(const __grid_constant__ Pyramids pyramids, Criteria criteria, BoxState before,
                   Gaps last_gaps, Gaps gaps,
                   Batched<Exposure> exposure,  // (1,)
                   Batched<CornerFlow> flows,   // (capacity, FLOWS), for rigid boxes
                   Batched<CornerFlow> scene,   // (CELLS,), if there are boxes
                   Batched<Misses> misses) {    // (capacity,), for rigid boxes
    __shared__ FlowMemory memory;
    __shared__ SearchMemory search_memory;
    const int count = before.tally.mine()->count, rows = gridDim.y - 1;
    const int flow = int(blockIdx.x) - SEARCH_PARTS;
    const bool of_scene = blockIdx.y == 0;
    if (of_scene && (flow < 0 || flow >= CELLS || count == 0)) return;
    if (flow < 0) {
#pragma unroll 1
        for (int row = blockIdx.y - 1; row < count; row += rows) {
            const Box box = before.boxes.mine()[row];
            if (!is_rigid(box)) continue;
            const Picture& picture = before.pictures.mine()[box.slot];
            Image image = pyramids.levels[picture.level];
            image.origin = {reinterpret_cast<char*>(image.origin.of(2 * blockIdx.z + 1)), 0};
            search_part(picture, *exposure.mine(), shifted(box.edges, box.velocity), image,
                        blockIdx.x, search_memory, misses.mine()[row]);
        }
        return;
    }
    int corner = flow, extra_levels = SCENE_LEVELS;
    if (!of_scene) {
        if (flow >= CLOSE_FLOWS) corner = flow - CLOSE_FLOWS, extra_levels = 0;
        else if (flow >= NEAR_FLOWS) corner = flow - NEAR_FLOWS, extra_levels = NEAR_LEVELS;
        else corner = far_cell(flow), extra_levels = FAR_LEVELS;
    }
#pragma unroll 1
    for (int row = of_scene ? count - 1 : blockIdx.y - 1; row < count; row += rows) {
        const Image& frame = pyramids.levels[0];
        float2 start = {(corner % SIDE + 0.5f) / SIDE * frame.width,
                        (corner / SIDE + 0.5f) / SIDE * frame.height},
               guess = {};
        int level = 0;
        if (!of_scene) {
            const Box box = before.boxes.mine()[row];
            if (!is_rigid(box)) continue;
            start = before.corners.mine()[row * CORNERS + corner];
            level = box.level, guess = 1.0f / (1 << level) * box.velocity;
        }
        CornerFlow found = track_corner(pyramids, criteria, last_gaps, gaps, level, extra_levels,
                                        start, guess, memory);
        if (of_scene && found.score == 0) found.unexplained = has_changed(frame, start);
        if (threadIdx.x == 0) (of_scene ? scene.mine() : flows.mine() + row * FLOWS)[flow] = found;
    }
}
