// Tells the copies of a repeated pattern apart, by exhaustive block matching and a ratio test (Lowe
// 2004). One thread block takes a cell of a grid. If tracks there are ambiguous, it matches the
// 64×64 pixels around them at every shift, as 16×16 means of 4×4 boxes.
//
// Copies may differ by less than a fraction of a pixel's shift would change them. So each peak of
// the correlation is judged by its residual from a linear model, whose terms are those of
// aligner.cuh: gain, bias, an affine warp and blur.
#include "common/collective.cuh"
#include "common/input_flags.cuh"
#include "track/correlation.cuh"
#include "track/track_state.cuh"

constexpr int THREADS = 256;
constexpr int BOX = 4, SIDE = 16, SPAN = BOX * SIDE, AREA = SIDE * SIDE;
constexpr int REACH = 32;  // pixels each way from the middle of the search
constexpr int LEAD = 20;   // pixels; the middle leaves zero only to stay this near a track's step
constexpr float MIN_PEAK = 0.5f, PEAK_RANGE = 0.3f;  // a correlation; the latter below the highest
constexpr int SAME_PEAK = 6;                         // squared pixels

constexpr int TERMS = 10;  // and a constant
constexpr float RIDGE = 0.1f, RIDGE_SHARE = 1e-4f;
// Added to a residual, for rounding and for what the terms leave out: the latter of the variance.
constexpr float MIN_RESIDUAL = 0.1f, MIN_RESIDUAL_SHARE = 5e-4f;
constexpr float ROUGH_SHARE = 0.01f, MAX_RESIDUAL_SHARE = 0.3f;  // of the variance
// Of the best residual to its rival's. The larger ratio serves only where that is noise.
constexpr float CERTAIN_RATIO = 0.25f, LIKELY_RATIO = 0.6f;

constexpr int SHIFTS = 2 * REACH, REGION = SPAN + SHIFTS - BOX;
constexpr int PLANE = REGION / BOX, PLANE_WORDS = (PLANE + 3) / 4;
constexpr int MAX_PEAKS = SHIFTS * SHIFTS / 4 + 1;
static_assert(BOX == 4 && THREADS == AREA && SHIFTS == BOX * RUN_LENGTH);

struct BlockMemory {  // shared
    // The frame's means, parted by their place within a box. So a block at any shift is contiguous.
    unsigned planes[BOX * BOX][PLANE][PLANE_WORDS];
    uchar means[SPAN][SPAN];  // the last frame's, from a pixel before the block
    alignas(16) unsigned terms[TERMS + 1][AREA / 4];  // the block first, and the constant last
    unsigned products[TERMS + 1][TERMS + 1];
    float surface[SHIFTS][SHIFTS + 1];
    short peaks[MAX_PEAKS];
    float residuals[MAX_PEAKS];
    int count, highest, rival;
    uint64 best;
};

// Calls `store(word, i, top, row, mean)` for the box at each pixel (4 * word + i, top + row) of a
// square of an image. `top` is a multiple of BOX, so where a row goes is known at compile time.
template <int WIDTH, class Store>
__device__ inline void average_boxes(const Image& image, int2 corner, Store store) {
    constexpr int ACROSS = WIDTH / 4, DOWN = THREADS / ACROSS, ROWS = (WIDTH + DOWN - 1) / DOWN;
    static_assert(ROWS % BOX == 0);
    const unsigned x = threadIdx.x % ACROSS * 4, top = threadIdx.x / ACROSS * ROWS;
    unsigned words[ROWS + BOX - 1][2];  // every load is under way before the first store
#pragma unroll
    for (int row = 0; row < ROWS + BOX - 1; ++row)
#pragma unroll
        for (int i = 0; i < 2; ++i)
            words[row][i] = load_four(image, corner.x + x + 4 * i, corner.y + top + row);
#pragma unroll 1  // as this runs once, fetching its code takes longer than running it
    for (unsigned i = 0; i < 4; ++i) {
        unsigned totals[ROWS + BOX] = {};  // of the rows so far
#pragma unroll
        for (int row = 0; row < ROWS + BOX - 1; ++row)
            totals[row + 1] =
                dot4(__funnelshift_r(words[row][0], words[row][1], 8 * i), ONES, totals[row]);
#pragma unroll
        for (unsigned row = 0; row < ROWS; ++row)
            if (top + row < WIDTH)
                store(x / 4, i, top, row, (totals[row + BOX] - totals[row] + 8) / 16);
    }
}

// A thread makes one sample of each. All but the first are about 128.
__device__ inline void make_terms(BlockMemory& memory) {
    const int column = threadIdx.x % SIDE, row = threadIdx.x / SIDE;
    const auto at = [&](int x, int y) -> int {
        return memory.means[BOX * row + 1 + y][BOX * column + 1 + x];
    };
    const int dx = at(1, 0) - at(-1, 0), dy = at(0, 1) - at(0, -1), twice = 2 * at(0, 0);
    const int u = 2 * column - (SIDE - 1), v = 2 * row - (SIDE - 1);
    const int terms[] = {at(0, 0) - 128,
                         at(1, 0) + at(-1, 0) - twice,
                         at(0, 1) + at(0, -1) - twice,
                         at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1),
                         (dx * u + 8) >> 4,
                         (dx * v + 8) >> 4,
                         (dy * u + 8) >> 4,
                         (dy * v + 8) >> 4,
                         dx,
                         dy,
                         1 - 128};
#pragma unroll
    for (int i = 0; i <= TERMS; ++i)
        reinterpret_cast<uchar*>(memory.terms[i])[threadIdx.x] = min(max(128 + terms[i], 0), 255);
}

__device__ inline void multiply_terms(BlockMemory& memory) {
    const int i = threadIdx.x / (TERMS + 1), j = threadIdx.x % (TERMS + 1);
    if (i > TERMS || j > i) return;
    unsigned product = 0;
#pragma unroll 16
    for (int word = 0; word < AREA / 4; ++word) {
        const int at = (word + lane()) % (AREA / 4);  // which avoids bank conflicts
        product = dot4(memory.terms[i][at], memory.terms[j][at], product);
    }
    memory.products[i][j] = product;
}

__device__ inline float covariance(unsigned products, unsigned first, unsigned second) {
    return centred(AREA, products, first, second) * (1.f / AREA / AREA);
}

// The least-squares fit of the terms to the frame at one shift.
class Regression {
  public:
    float residual;  // in the block's grey levels, whatever the gain

    __device__ Regression(const BlockMemory& memory, float variance, int peak) {
        const int x = peak % SHIFTS, y = peak / SHIFTS;
        const auto* rows = &memory.planes[y % BOX * BOX + x % BOX][y / BOX];
        unsigned sums[TERMS + 1] = {}, squares = 0;
#pragma unroll 2
        for (int row = 0; row < SIDE; ++row) {
            const unsigned* words = rows[row] + x / BOX / 4;
#pragma unroll
            for (int i = 0; i < SIDE / 4; ++i) {
                const unsigned four = __funnelshift_r(words[i], words[i + 1], x / BOX % 4 * 8);
                squares = dot4(four, four, squares);
#pragma unroll
                for (int term = 0; term <= TERMS; ++term)
                    sums[term] = dot4(four, memory.terms[term][row * SIDE / 4 + i], sums[term]);
            }
        }

        // By Cholesky's L L', whose diagonal is stored inverted.
        const unsigned* totals = memory.products[TERMS];
        float explained = 0;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            parts_[i] = covariance(sums[i], sums[TERMS], totals[i]);
#pragma unroll
            for (int j = 0; j <= i; ++j) {
                float rest = covariance(memory.products[i][j], totals[i], totals[j]);
                if (j == i) rest += RIDGE_SHARE * rest + (i ? RIDGE : RIDGE_SHARE);
#pragma unroll
                for (int k = 0; k < j; ++k) rest = fmaf(-factor_[i][k], factor_[j][k], rest);
                factor_[i][j] = j < i ? rest * factor_[j][j] : rsqrtf(rest);
                if (j < i) parts_[i] = fmaf(-factor_[i][j], parts_[j], parts_[i]);
            }
            parts_[i] *= factor_[i][i];
            explained = fmaf(parts_[i], parts_[i], explained);
        }
        explained *= reciprocal(covariance(squares, sums[TERMS], sums[TERMS]) + RIDGE_SHARE);
        residual = (1 - explained + MIN_RESIDUAL_SHARE) * variance + MIN_RESIDUAL;
    }

    // Adds the warp to a match's whole step.
    __device__ void refine(BlockMatch& match) {
#pragma unroll
        for (int i = TERMS - 1; i >= 0; --i) {
#pragma unroll
            for (int j = TERMS - 1; j > i; --j) parts_[i] -= factor_[j][i] * parts_[j];
            parts_[i] *= factor_[i][i];
        }
        const float k = -reciprocal(parts_[0]), tilt = k / 16;
        match.slope = {tilt * parts_[4], tilt * parts_[5], tilt * parts_[6], tilt * parts_[7]};
        match.step = match.step + 2 * k * float2{parts_[8], parts_[9]};
    }

  private:
    float factor_[TERMS][TERMS], parts_[TERMS];
};

// Along one axis: the middle of the search, and the block's corner. The search stays inside a frame
// that has room for it, so that no copy is missed.
__device__ inline int2 place_block(int centre, float step, int size) {
    const float spare = max(size - SPAN - SHIFTS, 0);
    const int middle = fminf(fmaxf(rintf(step - fminf(fmaxf(step, -LEAD), LEAD)), -spare), spare);
    const int low = max(REACH - middle, 0), high = size - SPAN - max(REACH + middle, 0);
    return make_int2(middle,
                     low <= high ? min(max(centre - SPAN / 2, low), high) : (low + high) >> 1);
}

// Lists the peaks of the correlation, in any order.
__device__ inline void find_peaks(BlockMemory& memory) {
    const int phase = threadIdx.x / RUN_LENGTH, row = threadIdx.x % RUN_LENGTH;
    const int y = BOX * row + phase / BOX;
    float run[RUN_LENGTH], highest = 0;
    correlate_run<SIDE>(memory.terms[0], memory.planes[phase][row], PLANE_WORDS, run);
#pragma unroll
    for (int i = 0; i < RUN_LENGTH; ++i)
        memory.surface[y][BOX * i + phase % BOX] = run[i], highest = fmaxf(highest, run[i]);
    const int bits = warp_max(__float_as_int(highest));
    if (lane() == 0) atomicMax(&memory.highest, bits);
    __syncthreads();

    const float least = fmaxf(__int_as_float(memory.highest) - PEAK_RANGE, MIN_PEAK);
    unsigned high = 0;
#pragma unroll
    for (int i = 0; i < RUN_LENGTH; ++i) high |= (run[i] > least) << i;
    for (; high; high &= high - 1) {
        const int x = BOX * (__ffs(high) - 1) + phase % BOX;
        const float middle = memory.surface[y][x];
        bool is_peak = true;
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const unsigned at_x = x + i % 3 - 1, at_y = y + i / 3 - 1;
            const float other = at_x < SHIFTS && at_y < SHIFTS ? memory.surface[at_y][at_x] : 0;
            is_peak &= i <= 4 ? middle >= other : middle > other;
        }
        if (is_peak) memory.peaks[atomicAdd(&memory.count, 1)] = y * SHIFTS + x;
    }
    __syncthreads();
}

KERNEL(THREADS)
void match_blocks(const __grid_constant__ Image previous, const __grid_constant__ Image frame,
                  Tracks tracks, EarlyResults early, Blocks blocks,
                  Batched<int> input_flags) {  // about the frame, if given
    __shared__ BlockMemory memory;
    __shared__ unsigned leader, members, sum_x, sum_y;
    const int cell = blockIdx.x, count = *tracks.count.mine();
    BlockMatch& output = blocks.matches.mine()[cell];
    if (threadIdx.x == 0) {
        output = {{}, 0, BLANK, {}, {}, nowhere()};
        leader = 0x7fffffff, members = sum_x = sum_y = memory.count = memory.highest = 0;
        memory.best = ~0ull, memory.rival = __float_as_int(infinity());
    }
    if (is_rejected(input_flags) || !*tracks.started.mine()) return;
    __syncthreads();
#pragma unroll 8
    for (int row = threadIdx.x; row < count; row += THREADS) {
        const int request = early.requests.mine()[row];
        if (request / REQUEST_RANKS != cell + 1) continue;
        const float2 point = tracks.points.mine()[row];
        atomicMin(&leader, unsigned(request % REQUEST_RANKS << 20 | row));
        atomicAdd(&members, 1u);
        atomicAdd(&sum_x, unsigned(point.x)), atomicAdd(&sum_y, unsigned(point.y));
    }
    __syncthreads();
    if (members == 0) return;

    const float2 step = early.steps.mine()[leader & 0xfffff];
    const int2 across = place_block(sum_x / members, step.x, frame.width);
    const int2 down = place_block(sum_y / members, step.y, frame.height);
    const int first_x = across.x - REACH, first_y = down.x - REACH;  // of the shifts
    average_boxes<SPAN>(previous, make_int2(across.y - 1, down.y - 1),
                        [&](int word, int i, int top, int row, int mean) {
                            memory.means[top + row][4 * word + i] = mean;
                        });
    average_boxes<REGION>(frame, make_int2(across.y + first_x, down.y + first_y),
                          [&](int word, int i, unsigned top, int row, int mean) {
                              reinterpret_cast<uchar*>(
                                  memory.planes[row % BOX * BOX + i][top / BOX + row / BOX])[word] =
                                  mean;
                          });
    __syncthreads();
    make_terms(memory);
    __syncthreads();
    multiply_terms(memory);
    find_peaks(memory);
    const unsigned total = memory.products[TERMS][0];
    const float variance = covariance(memory.products[0][0], total, total);
    const int unmatched = MAX_RESIDUAL_SHARE * variance > NOISE ? NO_MATCH : BLANK;
    if (memory.count == 0) {
        if (threadIdx.x == 0) output.verdict = unmatched;
        return;
    }

    // The leading track's own step is judged too, after the peaks.
    const float own_x = rintf(step.x) - first_x, own_y = rintf(step.y) - first_y;
    const bool has_own = own_x >= 0 && own_y >= 0 && own_x < SHIFTS && own_y < SHIFTS;
    const int peaks = memory.count, candidates = peaks + has_own;
    const auto candidate = [&](int i) {
        return i < peaks ? memory.peaks[i] : int(own_y * SHIFTS + own_x);
    };
    BlockMatch match = {{across.y + (SPAN - 1) / 2.f, down.y + (SPAN - 1) / 2.f}};
    uint64 mine = ~0ull - 1;  // a residual's bits, and its peak
    for (int i = threadIdx.x; i < candidates; i += THREADS) {
        const int peak = candidate(i);
        Regression fit(memory, variance, peak);
        memory.residuals[i] = fit.residual;
        const uint64 key = uint64(__float_as_uint(fit.residual)) << 32 | peak;
        if (i == peaks || key > mine) continue;
        mine = key, match.residual = fit.residual;
        match.step = make_float2(first_x + peak % SHIFTS, first_y + peak / SHIFTS);
        fit.refine(match);
        atomicMin(&memory.best, key);
    }
    __syncthreads();
    const int x = unsigned(memory.best) % SHIFTS, y = unsigned(memory.best) / SHIFTS;
    for (int i = threadIdx.x; i < peaks; i += THREADS) {
        const int dx = memory.peaks[i] % SHIFTS - x, dy = memory.peaks[i] / SHIFTS - y;
        if (dx * dx + dy * dy > SAME_PEAK)
            atomicMin(&memory.rival, __float_as_int(memory.residuals[i]));
    }
    __syncthreads();
    if (mine != memory.best) return;

    const float residual = match.residual, rival = __int_as_float(memory.rival);
    const bool rough = residual >= NOISE + ROUGH_SHARE * variance;
    if (residual < CERTAIN_RATIO * rival) match.verdict = rough ? ROUGH : CERTAIN;
    else if (residual >= NOISE + 2 * MIN_RESIDUAL_SHARE * variance) match.verdict = MIXED;
    else match.verdict = residual < fminf(LIKELY_RATIO * rival, NOISE) ? LIKELY : TIE;
    const bool at_rim = min(x, y) == 0 || max(x, y) == SHIFTS - 1;  // the peak may lie beyond
    if (!(residual < MAX_RESIDUAL_SHARE * variance) || (at_rim && match.verdict > TIE))
        match.verdict = unmatched;
    match.refuted = has_own && residual < LIKELY_RATIO * memory.residuals[peaks] ? step : nowhere();
    output = match;
}
