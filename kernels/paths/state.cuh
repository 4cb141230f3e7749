// What is kept of each followed point, and what one step through a clip is given.
#pragma once
#include "paths/search.cuh"

// A lookalike is sought beyond this many samples of a query.
constexpr float OWN_PEAK = 2.5f;
constexpr int NEAR_GRID = 2, WIDE_GRID = 3;  // that search around a point, and the whole frame
constexpr float DOUBTED = -2;  // the first patch's cost from which the whole frame is searched
// Until they are known. That unrest is about 12 grey levels.
constexpr float FIRST_UNREST = 6, FIRST_USUAL_COST = -2;

__device__ inline float logistic(float x) { return 1 / (1 + expf(-x)); }

// What changes in every frame. The values given are those in the query's.
struct Course {
    Pose pose;
    float2 velocity;
    float2 ridden;  // where the dense flow has carried it since it was last seen
    int gap = 0;    // frames since then
    float first_cost = DOUBTED;
    float lookalike = 0;  // the least cost of the first patch elsewhere in the query's frame
    float twin_distance = infinity();     // to the nearest such place that could be taken for it
    float unrest = FIRST_UNREST;          // a running mean of Cover's
    float usual_cost = FIRST_USUAL_COST;  // likewise, of the usual patch's

    __device__ bool is_sought() const { return gap || first_cost > DOUBTED; }
};

struct Follower {
    Patch first, last;  // from the query's frame, and from the last sighting
    Patch usual;        // a running mean of the sightings
    Shares trust;       // low where it has changed, as on a background that slides by
    Course course;
    Peak peak;  // of the search of this whole frame, in samples
};
constexpr int FOLLOWER_BYTES = 25248;
static_assert(sizeof(Follower) == FOLLOWER_BYTES);

// Back to how the point looked in its query's frame.
__device__ inline void forget(Follower& follower) {
    for (int cell = lane(); cell < CELLS; cell += WARP) {
        follower.last.cells[warp()][cell] = follower.first.cells[warp()][cell];
        follower.usual.cells[warp()][cell] = follower.first.cells[warp()][cell];
        follower.trust[warp()][cell] = 1;
    }
    __syncthreads();
}

struct Step {
    Follower* followers;
    const float* queries;  // (count, 3): frame, x, y
    int count;
    int frame;
    int direction;  // 1 or -1

    // The steps since the frame of the block's query; negative before it.
    __device__ int age() const {
        return blockIdx.x < count ? (frame - int(queries[3 * blockIdx.x])) * direction : -1;
    }
    __device__ float2 query() const {
        return {queries[3 * blockIdx.x + 1], queries[3 * blockIdx.x + 2]};
    }
    __device__ Follower& follower() const { return followers[blockIdx.x]; }
};
