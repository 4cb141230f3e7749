// Ingest of corresponding points, and the list of those that a motion can be fitted to, with their
// votes. A thread reads one row at a time.
#include "common/collective.cuh"
#include "common/points.cuh"
#include "motion/pairs.cuh"

constexpr int THREADS = 256;
constexpr int LIST_THREADS = 1024;
constexpr int PROBES = 32;          // rows that choose the origins
constexpr int OFF_CENTRE = 4;       // spreads; points nearer than this to zero keep it as origin
constexpr int WILD_SPREADS = 1024;  // beyond this, and MAX_COORDINATE, a number means "unknown"
constexpr int CELLS = 32;           // a side, of the box around the starts
constexpr int NEIGHBOUR_CELLS = 4;  // each way, whose tracks share a vote
static_assert(CELLS == WARP && CELLS * CELLS == LIST_THREADS && THREADS >= 4 * PROBES);

// A line of text fills little of those cells. So tracks in a cell's own row count more, beyond its
// share of them all and a few.
constexpr float LINE_WEIGHT = 16, ROW_SHARE = 0.15f, ROW_SLACK = 2;

// What a result knows of the points that were tried.
struct Trials {
    const int* ages;       // (rows,), if given: a track of age 0 has not moved yet
    const bool* returned;  // (rows,), if given: such a track's step was not measured
    const int* lost;       // (1,), if given: tracks that have no row
    const int2* matched;   // (rows,), if given: each match's query row, rising, and train row
    int failed;            // points that have no row, where the host knows that

    __device__ bool is_measured(int row) const {
        return !(ages && ages[row] <= 0) && !(returned && returned[row]);
    }
    __device__ int failures(int rows) const {
        return lost ? *lost : matched && rows ? matched[rows - 1].x + 1 - rows : failed;
    }
};

struct Sides {
    const PointSource &source, &target;
    int source_type, target_type;

    // Returns whether all four are finite.
    __device__ bool load(int row, double (&pair)[4]) const {
        load_point(source, source_type, row, pair[0], pair[1]);
        load_point(target, target_type, row, pair[2], pair[3]);
        return fabs(pair[0]) + fabs(pair[1]) + fabs(pair[2]) + fabs(pair[3]) < infinity();
    }
};

// A coordinate's origin, and how far from it a usable one can be.
struct Axis {
    double origin, limit;
};

// By the quartiles of the first finite row in each of PROBES stretches. Every block finds the same.
__device__ static void choose_axes(const Sides& sides, int count, Axis (&axes)[4]) {
    __shared__ double probes[4][PROBES], sorted[4][PROBES];
    bool found = false;
    if (threadIdx.x < PROBES) {
        double pair[4];
        const int end = (threadIdx.x + 1) * count / PROBES;
        for (int row = threadIdx.x * count / PROBES; row < end && !found; ++row)
            found = sides.load(row, pair);
#pragma unroll
        for (int i = 0; i < 4; ++i) probes[i][threadIdx.x] = found ? pair[i] : infinity();
    }
    const int finite = __syncthreads_count(found);
    if (finite == 0) return;
    if (threadIdx.x < 4 * PROBES) {
        const int axis = threadIdx.x / PROBES, own = threadIdx.x % PROBES;
        const double value = probes[axis][own];
        int rank = 0;
#pragma unroll 8
        for (int i = 0; i < PROBES; ++i)
            rank += i < own ? probes[axis][i] <= value : probes[axis][i] < value;
        sorted[axis][rank] = value;
    }
    __syncthreads();
    const auto range = [&](int i) { return sorted[i][finite * 3 / 4] - sorted[i][finite / 4]; };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const double median = sorted[i][finite / 2], spread = fmax(range(i), range(i ^ 1));
        axes[i].origin = fabs(median) > OFF_CENTRE * spread ? median : 0;
        axes[i].limit = fmax(axes[i].limit, WILD_SPREADS * spread);
    }
}

__device__ inline int check_inputs(const PointSource& source, const PointSource& target) {
    if (has_failed(source.input_flags) || has_failed(target.input_flags)) return FAULT;
    return length(source) != length(target) ? FAULT | LENGTHS_DIFFER : 0;
}

// Every camera gets the same pairs. A fault leaves none of them usable.
KERNEL(THREADS)
void ingest_pairs(PointSource source, int source_type, PointSource target, int target_type,
                  Trials trials, PairRows rows,
                  Batched<Origins> origins,    // (1,), given for numbers that a float cannot hold
                  Batched<int> failed,         // (1,), if given
                  Batched<int> input_flags) {  // (1,), if given
    const Sides sides = {source, target, source_type, target_type};
    const int first = blockIdx.x * THREADS + threadIdx.x;
    const int count = min(length(source), length(target));
    const int flags = input_flags.given() ? check_inputs(source, target) : 0;
    const int failures = trials.failures(count);  // loaded early, to arrive with the rows
    Axis axes[4];
#pragma unroll
    for (Axis& axis : axes) axis = {0, MAX_COORDINATE};
    if (origins.given()) choose_axes(sides, count, axes);
    for (int row = first; row < count; row += THREADS * gridDim.x) {
        double given[4];
        float pair[4];
        const bool is_measured = trials.is_measured(row);
        sides.load(row, given);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const double offset = given[i] - axes[i].origin;
            pair[i] = fabs(offset) < axes[i].limit ? float(offset) : not_a_number();
        }
        if (flags || !is_measured) pair[2] = not_a_number();
        rows.source.mine()[row] = make_float2(pair[0], pair[1]);
        rows.target.mine()[row] = make_float2(pair[2], pair[3]);
    }
    if (first > 0) return;
    *rows.count.mine() = count;
    if (origins.given())
        *origins.mine() = {axes[0].origin, axes[1].origin, axes[2].origin, axes[3].origin};
    if (failed.given()) *failed.mine() = failures;
    if (input_flags.given()) *input_flags.mine() = flags;
}

__device__ inline bool has_place(float2 point) {
    return fabsf(point.x) < MAX_COORDINATE && fabsf(point.y) < MAX_COORDINATE;
}

// A box of whole pixels.
struct Extent {
    int left, top, width, height;

    __device__ int cell(float2 point) const {
        const int x = (int(point.x) - left + 0.5f) * (CELLS * reciprocal(width));
        const int y = (int(point.y) - top + 0.5f) * (CELLS * reciprocal(height));
        return min(y, CELLS - 1) * CELLS + min(x, CELLS - 1);
    }
};

// Every thread of the block must call.
__device__ static Extent extent_of(const float2* points, int count) {
    __shared__ int of_warps[4][WARP];
    int edges[4] = {-MAX_COORDINATE, -MAX_COORDINATE, -MAX_COORDINATE, -MAX_COORDINATE};
#pragma unroll 2
    for (int row = threadIdx.x; row < count; row += LIST_THREADS) {
        const float2 point = points[row];
        if (!has_place(point)) continue;
        const int x = point.x, y = point.y;
        edges[0] = max(edges[0], -x), edges[1] = max(edges[1], -y);
        edges[2] = max(edges[2], x), edges[3] = max(edges[3], y);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int edge = warp_max(edges[i]);
        if (lane() == 0) of_warps[i][warp()] = edge;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) edges[i] = warp_max(of_warps[i][lane()]);
    return {-edges[0], -edges[1], edges[2] + edges[0] + 1, edges[3] + edges[1] + 1};
}

// The points in the cells around one share a vote, so each stands for its part of that area. A
// thread takes one cell. Returns the sum of all points' votes to the first warp.
__device__ static float share_votes(const float2* points, int count, const Extent& extent,
                                    float (&votes)[LIST_THREADS]) {
    __shared__ int counts[LIST_THREADS], in_rows[LIST_THREADS];
    __shared__ float of_warps[WARP];
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 2
    for (int row = threadIdx.x; row < count; row += LIST_THREADS)
        if (has_place(points[row])) atomicAdd(&counts[extent.cell(points[row])], 1);
    __syncthreads();
    const auto around = [](const int* cells, int place, int stride) {
        int sum = 0;
#pragma unroll
        for (int i = -NEIGHBOUR_CELLS; i <= NEIGHBOUR_CELLS; ++i)
            if (unsigned(place + i) < CELLS) sum += cells[int(threadIdx.x) + i * stride];
        return sum;
    };
    const int in_row = in_rows[threadIdx.x] = around(counts, lane(), 1);
    __syncthreads();
    const float sharing = max(around(in_rows, warp(), CELLS), 1);
    const float lined_up = fmaxf(in_row - ROW_SLACK - ROW_SHARE * sharing, 0);
    votes[threadIdx.x] = reciprocal(sharing + LINE_WEIGHT * lined_up);
    const float total = warp_total(counts[threadIdx.x] * votes[threadIdx.x]);
    if (lane() == 0) of_warps[warp()] = total;
    __syncthreads();
    return warp() == 0 ? warp_total(of_warps[lane()]) : 0;
}

// One block a camera. Later stages see only the list.
KERNEL(LIST_THREADS)
void list_pairs(PairRows rows,
                Batched<float2> starts,  // (capacity,): the sources, as pixels
                Batched<int> failed,     // (1,), if given; or else each row was tried
                PairList list) {
    __shared__ int of_warps[WARP];
    __shared__ float votes[LIST_THREADS];
    const int count = *rows.count.mine();
    const auto load = [&](int row) { return row < count ? rows.at(row) : float4{infinity()}; };
    float4 next = load(threadIdx.x);
    const int failures = failed.given() ? *failed.mine() : 0;
    const Extent extent = list.provenance >= FLOW ? extent_of(starts.mine(), count) : Extent{};
    const bool by_area = list.votes.given();
    const float of_rows = by_area ? share_votes(starts.mine(), count, extent, votes) : 0;
    int listed = 0;
    for (int base = 0; base < count; base += LIST_THREADS) {
        const float4 pair = next;
        next = load(base + LIST_THREADS + threadIdx.x);  // in flight across the barriers
        const bool votes_here = by_area && is_usable(pair);
        const float vote = votes_here ? votes[extent.cell(starts.mine()[base + threadIdx.x])] : 0;
        const Prefix usable = block_count(is_usable(pair), of_warps);
        if (is_usable(pair)) list.pairs.mine()[listed + usable.before] = pair;
        if (votes_here) list.votes.mine()[listed + usable.before] = vote;
        listed += usable.total;
    }
    if (threadIdx.x > 0) return;
    const int tried = failed.given() || list.provenance == GIVEN ? listed + failures : count;
    const float width = extent.width, height = extent.height;
    // New tracks stand in for lost ones, whose places a result does not hold.
    const float all_votes = by_area ? of_rows * fmaxf(1, float(tried) / count) : tried;
    const float reach = sqrtf(width * width + height * height) / 2;
    *list.survey.mine() = {
        listed, tried, reach, all_votes, extent.left + width, extent.top + height};
}
