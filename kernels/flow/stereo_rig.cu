// Fits the geometry of stereo_rig.cuh to a frame's matches, by reweighted Gauss-Newton on the
// Geman-McClure loss with a narrowing cutoff. A Gaussian prior holds what the matches leave open,
// as those of a plane do. A block starts from one baseline, and a thread has one vote.
#include "common/collective.cuh"
#include "flow/stereo_rig.cuh"

constexpr int STEPS = 6;
constexpr float CUTOFF = 2;  // pixels; the first step has none, and the last has the tolerance
// The first steps fit only the linear terms of a. A free fit would bend to a wrong patch.
constexpr int STIFF_STEPS = 3, LINEAR_TERMS = 3;
constexpr float SCORE_UNITS = 256;  // of a vote, since only integers add alike in any order
// The prior's deviations: of the terms of a, in pixels, and of those of b and c.
constexpr float CANTED_OFFSET = 20, ALIGNED_OFFSET = 1, SLOPE = 0.15f;
constexpr float HELD_SLOPE = 0.0015f;  // of the one term that sets the equation's scale
constexpr float DAMPING = 1e-5f;       // of the diagonal; it outweighs the rounding of floats
// Views are aligned if this share of the matches move along their row, or their column.
constexpr float ALIGNED_SHARE = 0.667f;
// They are rectified too if, of the matches within NEAR_ROW pixels of it, this share are on it.
constexpr float RECTIFIED_SHARE = 0.875f, NEAR_ROW = 3;
constexpr float ONE_SIDE_SHARE = 0.8f;  // of those on it, whose disparities have one sign

constexpr int SIDE = TERMS + 1;       // of the normal equations, with their right-hand side
constexpr int TILE = 4, SLICES = 16;  // a thread sums one tile of them over one slice of votes
constexpr int TILES = SIDE / TILE;    // a side
constexpr int PAIRS = SIDE / 2, ROWS = (VOTES + PAIRS - 1) / PAIRS;  // of `Entries`
static_assert(ROWS >= SIDE && SIDE % TILE == 0 && SLICES == TILE * TILE &&
              TILES * (TILES + 1) / 2 * SLICES <= VOTES);

struct Census {
    int votes, matches, near_row, on_row, rising, falling;
};

// Counts the matches of this thread's run of rows, and returns the first, or NaN.
__device__ inline float4 take_census(const float2* starts, const float2* ends, int count,
                                     Census& total) {
    const int run = (count + VOTES - 1) / VOTES, first = threadIdx.x * run;
    float4 vote = {0, 0, not_a_number(), not_a_number()};
    Census mine = {};
#pragma unroll 4
    for (int row = min(first + run, count) - 1; row >= first; --row) {
        const float2 start = starts[row], end = ends[row];
        const float4 match = {start.x, start.y, end.x, end.y};
        const float2 shift = turned(shift_of(match), blockIdx.x);
        const bool on_row = fabsf(shift.y) <= TOLERANCE;
        if (end.x == end.x) vote = match, mine.votes = 1, ++mine.matches;
        mine.near_row += fabsf(shift.y) <= NEAR_ROW, mine.on_row += on_row;
        mine.rising += on_row && shift.x > TOLERANCE;
        mine.falling += on_row && shift.x < -TOLERANCE;
    }
    add_up(total.votes, mine.votes), add_up(total.matches, mine.matches);
    add_up(total.near_row, mine.near_row), add_up(total.on_row, mine.on_row);
    add_up(total.rising, mine.rising), add_up(total.falling, mine.falling);
    return vote;
}

// products = rows' rows. Every thread of the block must call.
__device__ inline void multiply(const float4 (&rows)[VOTES][TILES], float (&products)[ROWS][SIDE]) {
    int down = 0, across = threadIdx.x / SLICES;
    while (down < TILES - 1 && across > down) across -= ++down;
    const bool is_spare = across > down;
    float sums[SLICES] = {};
#pragma unroll 4
    for (int vote = threadIdx.x % SLICES; vote < VOTES; vote += SLICES) {
        const float4 a = rows[vote][down], b = rows[vote][min(across, down)];
        const float left[TILE] = {a.x, a.y, a.z, a.w}, right[TILE] = {b.x, b.y, b.z, b.w};
#pragma unroll
        for (int i = 0; i < SLICES; ++i) sums[i] = fmaf(left[i / TILE], right[i % TILE], sums[i]);
    }
    // Threads swap halves of their sums, until each has one of the tile's totals.
#pragma unroll
    for (int kept = SLICES / 2; kept; kept /= 2) {
        const bool is_upper = threadIdx.x & kept;
#pragma unroll
        for (int i = 0; i < SLICES / 2; ++i) {
            if (i >= kept) break;
            const float lower = sums[i], upper = sums[i + kept];
            sums[i] = (is_upper ? upper : lower) +
                      __shfl_xor_sync(ALL_LANES, is_upper ? lower : upper, kept);
        }
    }
    if (is_spare) return;
    const int i = TILE * down + threadIdx.x % SLICES / TILE, j = TILE * across + threadIdx.x % TILE;
    products[i][j] = sums[0];
    if (down != across) products[j][i] = sums[0];
}

// A thread's two entries of the normal equations. Threads beyond the last row have spare ones.
struct Entries {
    int row = threadIdx.x / PAIRS, column = threadIdx.x % PAIRS * 2;
    float at[2];

    // Gauss-Jordan elimination of the first unknowns. It leaves the inverse in place of the matrix,
    // and the solution in place of the right-hand side. Every thread of the block must call.
    __device__ void eliminate(int unknowns, float (&turns)[2][ROWS][SIDE]) {
#pragma unroll 1
        for (int k = 0; k < unknowns; ++k) {
            auto& matrix = turns[k % 2];
            matrix[row][column] = at[0], matrix[row][column + 1] = at[1];
            __syncthreads();
            const float beside = matrix[row][k];
            const float above[2] = {matrix[k][column], matrix[k][column + 1]};
            const float factor = (row == k ? 1 : -beside) * reciprocal(matrix[k][k]);
#pragma unroll
            for (int i = 0; i < 2; ++i)
                at[i] = column + i == k ? factor : fmaf(factor, above[i], row == k ? 0 : at[i]);
        }
    }
};

// One coefficient's. Forward, a shift points along the midpoint: x v - y u = 0.
struct Prior {
    float mean, weight;

    __device__ Prior(int term, bool aligned) {
        const bool forward = blockIdx.x == FORWARD, held = term == V_TERMS + forward;
        const float offset = aligned ? ALIGNED_OFFSET : CANTED_OFFSET;
        mean = held ? 1 : forward && term == U_TERMS + 2 ? -1 : 0;
        weight = square(NOISE / (held ? HELD_SLOPE : term < U_TERMS ? offset : SLOPE));
    }
};

KERNEL(VOTES)
void fit_rig(Image image,
             Batched<int> count,      // (1,)
             Batched<float2> starts,  // (capacity,)
             Batched<float2> ends,    // (capacity,); NaN for a point that has failed
             Batched<float4> votes,   // (VOTES,); likewise
             Batched<Rig> rigs) {     // (BASELINES,)
    __shared__ Census census;
    __shared__ int score;
    __shared__ float4 rows[VOTES][TILES];  // of the weighted Jacobian, and the residual
    __shared__ float products[2][ROWS][SIDE], coefficients[TERMS];
    Entries entries;
    const int baseline = blockIdx.x, term = min(entries.row, TERMS - 1);
    const bool has_row = entries.row < TERMS, has_solution = has_row && entries.column + 1 == TERMS;
    Rig& rig = rigs.mine()[baseline];
    if (threadIdx.x == 0) census = {}, score = 0;
    __syncthreads();
    const float4 vote = take_census(starts.mine(), ends.mine(), *count.mine(), census);
    if (baseline == 0) votes.mine()[threadIdx.x] = vote;
    __syncthreads();
    const bool aligned =
        baseline <= COLUMNS && census.rising + census.falling > ALIGNED_SHARE * census.matches;
    const Prior prior(term, aligned);
    float coefficient = prior.mean;
    if (has_solution) coefficients[term] = coefficient;
    __syncthreads();

#pragma unroll 1
    for (int step = 0;; ++step) {
        const EpipolarLine line(coefficients, vote, baseline, image);
        if (step == STEPS) {
            float merit = fmaxf(1 - square(line.distance / TOLERANCE), 0);  // zero for NaN
            if (has_solution) merit -= prior.weight * square(coefficient - prior.mean);
            add_up(score, __float2int_rn(SCORE_UNITS * fmaxf(merit, -VOTES)));
            break;
        }
        const float sharpness = aligned || step == STEPS - 1 ? 1 / TOLERANCE
                                : step                       ? 1 / CUTOFF
                                                             : 0;
        const float root_weight = reciprocal(1 + square(line.distance * sharpness));
        const auto entry = [&](int i) {
            return vote.z == vote.z ? root_weight * (i < TERMS ? line.gradient[i] : line.distance)
                                    : 0;
        };
#pragma unroll
        for (int i = 0; i < SIDE; i += TILE)
            rows[threadIdx.x][i / TILE] = {entry(i), entry(i + 1), entry(i + 2), entry(i + 3)};
        __syncthreads();
        multiply(rows, products[0]);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float product = has_row ? products[0][term][entries.column + i] : 0;
            const bool on_diagonal = entries.column + i == term;
            entries.at[i] = on_diagonal ? (product + prior.weight) * (1 + DAMPING) : product;
        }
        if (has_solution) entries.at[1] += prior.weight * (coefficient - prior.mean);
        const int unknowns = step < STIFF_STEPS ? LINEAR_TERMS : TERMS;
        entries.eliminate(unknowns, products);
        if (has_solution && term < unknowns) coefficients[term] = coefficient -= entries.at[1];
        __syncthreads();
    }
    if (has_row) {
        float* covariances = rig.covariance + term * TERMS + entries.column;
        covariances[0] = entries.at[0];
        if (has_solution) rig.coefficients[term] = coefficient;
        else covariances[1] = entries.at[1];
    }
    __syncthreads();
    if (threadIdx.x != 0) return;
    // That views are aligned is no accident, so it outranks whatever another baseline explains.
    rig.score = score / SCORE_UNITS + aligned * VOTES;
    rig.votes = census.votes, rig.matches = census.matches;
    const bool rectified = aligned && census.on_row >= RECTIFIED_SHARE * census.near_row;
    const float most = ONE_SIDE_SHARE * census.on_row;
    rig.rectified = rectified;
    rig.side = rectified * ((census.rising > most) - (census.falling > most));
}
