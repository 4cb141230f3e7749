// RANSAC (Fischler and Bolles 1981) with local optimisation (Chum et al. 2003), for the MODEL.
//
// search_motion: a thread solves one random sample and scores it on a few pairs. Each warp scores
// its best on more, and the block refits the best of those into one candidate.
// finish_motion: one block a camera refits the best candidate on every pair, and flags the inliers.
#include "motion/verdict.cuh"

constexpr int SEARCH_THREADS = 128;
constexpr int FINISH_THREADS = 256;
constexpr int DRAWS = 16;  // tries at a good sample; one in five of pure outliers is
constexpr float SEARCH_CONVERGED = 1e-2f, FINISH_CONVERGED = 1e-3f;  // as CONVERGED

// Far more tracks than matches are inliers, so their search needs less of each of these.
constexpr int SEARCH_PAIRS = 1024, SEARCH_TRACKS = 256;  // what a block works on, at most
constexpr int PREVIEW_PAIRS = 256, PREVIEW_TRACKS = 64;  // what a thread scores, at most
constexpr int SEARCH_STEPS = 8, TRACK_STEPS = 3;         // of a refit
constexpr int FINISH_STEPS = 20, FINISH_TRACK_STEPS = 3;
constexpr int WIDENINGS = 3;  // blocks start their refit at 1, 2 and 4 times the cutoff in turn
constexpr int TRACK_WIDENING = 2;  // unless the refit is tight

// Blocks take turns in how they draw and score tracks: by their votes or the squares of those, or
// evenly. So there is a candidate for a sparse scene behind a dense foreground, and for a dense one
// among stray tracks.
enum Turn { TIGHTLY_BY_VOTES, TIGHTLY_BY_SQUARES, BY_VOTES, EVENLY, TURNS };

// For a mapping, two turns seek a sparse scene. They draw a similarity, which needs only two of its
// tracks and cannot bend to meet a foreground, and they prefer one whose inliers lie far apart.
__device__ inline bool is_sparse(int turn) {
    return MODEL != FUNDAMENTAL && (turn == TIGHTLY_BY_SQUARES || turn == BY_VOTES);
}

constexpr int FULL_VOTE = 4194304;  // as an integer; all votes together are under 2 ** 8 of them

struct Candidate {
    Fit fit;
    Standing standing;
};
constexpr int CANDIDATE_BYTES = 72;
static_assert(sizeof(Candidate) == CANDIDATE_BYTES);

// Copies all the pairs, or one at random from each of SEARCH_PAIRS equal stretches.
__device__ inline Pairs take_subset(Pairs all, Random& random, float4 (&subset)[SEARCH_PAIRS]) {
    const int stretches = max(all.count, SEARCH_PAIRS);
    const int whole = stretches / SEARCH_PAIRS, extra = stretches % SEARCH_PAIRS;
#pragma unroll
    for (int base = 0; base < SEARCH_PAIRS; base += SEARCH_THREADS) {
        const int i = base + threadIdx.x, first = i * whole + i * extra / SEARCH_PAIRS;
        const int end = (i + 1) * whole + (i + 1) * extra / SEARCH_PAIRS;
        if (i < all.count) subset[i] = all.at[first + random.below(end - first)];
    }
    __syncthreads();
    return {subset, min(all.count, SEARCH_PAIRS)};
}

// Repeats each pair in proportion to the turn's weight for it: systematic resampling.
__device__ static Pairs take_ballot(Pairs all, int turn, float4 (&subset)[SEARCH_PAIRS]) {
    __shared__ int of_warps[WARP], rows[SEARCH_TRACKS];
    const auto weight = [&](int row) {
        const float vote = turn == EVENLY ? 0 : all.votes[row];
        return 1 + int(FULL_VOTE * vote * (turn == TIGHTLY_BY_SQUARES ? vote : 1));
    };
    int own = 0;
#pragma unroll 8
    for (int row = threadIdx.x; row < all.count; row += SEARCH_THREADS) own += weight(row);
    const Prefix weights = block_scan(own, of_warps);
    const float scale = (SEARCH_TRACKS + 0.5f) / weights.total;
    int sum = weights.before, place = sum * scale;
#pragma unroll 4
    for (int row = threadIdx.x; row < all.count; row += SEARCH_THREADS) {
        sum += weight(row);
#pragma unroll 1
        for (const int end = sum * scale; place < end; ++place) rows[place] = row;
    }
    __syncthreads();
#pragma unroll
    for (int base = 0; base < SEARCH_TRACKS; base += SEARCH_THREADS)
        subset[base + threadIdx.x] = all.at[rows[base + threadIdx.x]];
    __syncthreads();
    return {subset, SEARCH_TRACKS};
}

__device__ inline Pairs pairs_of(const PairList& list, const Survey& survey) {
    return {list.pairs.mine(), survey.count, list.votes.given() ? list.votes.mine() : nullptr};
}

// Floyd's way to draw without repeats.
__device__ inline void draw(Pairs pairs, Random& random, float4 (&sample)[SAMPLE]) {
    int rows[SAMPLE];
#pragma unroll
    for (int i = 0; i < SAMPLE; ++i) {
        const int last = pairs.count - SAMPLE + i;
        rows[i] = random.below(last + 1);
#pragma unroll
        for (int j = 0; j < i; ++j)
            if (rows[i] == rows[j]) rows[i] = last;
        sample[i] = pairs.at[rows[i]];
    }
}

__device__ inline LocalFrame frame_of(const float4 (&sample)[SAMPLE]) {
    float x = 0, y = 0, u = 0, v = 0, source_size = 0, target_size = 0;
#pragma unroll
    for (const float4& pair : sample) x += pair.x, y += pair.y, u += pair.z, v += pair.w;
    constexpr float SHARE = 1.f / SAMPLE;
    x *= SHARE, y *= SHARE, u *= SHARE, v *= SHARE;
#pragma unroll
    for (const float4& pair : sample) {
        source_size += fabsf(pair.x - x) + fabsf(pair.y - y);
        target_size += fabsf(pair.z - u) + fabsf(pair.w - v);
    }
    const float from = 2 * SAMPLE * reciprocal(source_size);
    const float to = 2 * SAMPLE * reciprocal(target_size);
    return {from, -x * from, -y * from, to, -u * to, -v * to};
}

// Solves the first good sample, or else the best that it drew.
__device__ inline Quality propose(Pairs pairs, float threshold, bool sparse, Random& random,
                                  Fit& fit) {
    float4 sample[SAMPLE];
    Quality best = DEGENERATE;
    Random before_best = random;
#pragma unroll 1
    for (int i = 0; i < DRAWS && best != GOOD; ++i) {
        const Random before = random;
        draw(pairs, random, sample);
        const Quality quality = check_sample(sample, threshold);
        if (quality > best) best = quality, before_best = before;
    }
    draw(pairs, before_best, sample);
    fit.frame = frame_of(sample);
#pragma unroll
    for (float4& pair : sample) pair = fit.frame.local(pair);
    solve(sample, random, fit.m);
#if MODEL == AFFINE || MODEL == HOMOGRAPHY
    if (sparse) solve_similarity(sample[0], sample[1], fit.m);
#endif
    return best;
}

// The sum of the pairs' scores; BY_SPAN, times the variance of their places. `total` adds up the
// parts of the threads that share the work.
template <bool BY_SPAN, class Total>
__device__ inline float score(const Fit& fit, Pairs pairs, int first, int stride, float threshold,
                              Total total) {
    const Biweight biweight(fit, CUTOFF * threshold);
    float sum = 0, x = 0, y = 0, squares = 0;
#pragma unroll 4
    for (int row = first; row < pairs.count; row += stride) {
        const float4 pair = fit.frame.local(pairs.at[row]);
        const float own = biweight.score(inlier_error(fit, pair));
        sum += own, x = fmaf(own, pair.x, x), y = fmaf(own, pair.y, y);
        squares = fmaf(own, fmaf(pair.x, pair.x, pair.y * pair.y), squares);
    }
    if (!BY_SPAN) return total(sum);
    sum = total(sum), x = total(x), y = total(y);
    const float scatter = total(squares) - (x * x + y * y) * reciprocal(sum);
    return fmaxf(scatter * reciprocal(square(fit.frame.source_scale)), 0);
}

// Leaves the warp's best preview in `leader`, with its score on all the pairs.
template <bool BY_SPAN>
__device__ inline void elect(const Fit& fit, bool proposed, Pairs pairs, int stride,
                             float tolerance, Candidate& leader) {
    const auto alone = [](float part) { return part; };
    const auto together = [](float part) { return warp_total(part); };
    const float preview =
        proposed ? score<BY_SPAN>(fit, pairs, warp() % stride, stride, tolerance, alone) : 0;
    if (lane() == best_lane(preview)) leader = {fit, {preview}};
    __syncwarp();
    const float total = leader.standing.merit > 0
                            ? score<BY_SPAN>(leader.fit, pairs, lane(), WARP, tolerance, together)
                            : 0;
    __syncwarp();
    if (lane() == 0) leader.standing.merit = total;
}

template <int WARPS>
__device__ inline Candidate best_of(const Candidate (&of_warps)[WARPS]) {
    __syncthreads();
    int best = 0;
#pragma unroll
    for (int i = 1; i < WARPS; ++i)
        if (of_warps[i].standing.merit > of_warps[best].standing.merit) best = i;
    return of_warps[best];
}

KERNEL(SEARCH_THREADS)
void search_motion(PairList list, float threshold, int iterations, int64 seed,
                   Batched<Candidate> candidates) {  // (blocks,)
    __shared__ float4 subset[SEARCH_PAIRS];
    __shared__ Candidate of_warps[SEARCH_THREADS / WARP];
    __shared__ SumMemory memory;
    const Survey survey = *list.survey.mine();
    const Pairs all = pairs_of(list, survey);
    Candidate& output = candidates.mine()[blockIdx.x];
    if (all.count < MIN_INLIERS) {
        if (threadIdx.x == 0) output = {};
        return;
    }
    const int iteration = blockIdx.x * SEARCH_THREADS + threadIdx.x;
    Random random(seed, iteration);
    const int turn = all.votes ? blockIdx.x % TURNS : EVENLY;
    const Pairs pairs =
        all.votes ? take_ballot(all, turn, subset) : take_subset(all, random, subset);
    const float tolerance = turn <= TIGHTLY_BY_SQUARES ? tightened(threshold) : threshold;

    Fit fit;
    Quality quality = propose(pairs, threshold, is_sparse(turn), random, fit);
    if (iteration >= iterations) quality = DEGENERATE;
    const bool proposed = quality == (__syncthreads_or(quality == GOOD) ? GOOD : POOR);
    const int stride = all.votes ? SEARCH_TRACKS / PREVIEW_TRACKS
                                 : (pairs.count + PREVIEW_PAIRS - 1) / PREVIEW_PAIRS;
    if (is_sparse(turn)) elect<true>(fit, proposed, pairs, stride, tolerance, of_warps[warp()]);
    else elect<false>(fit, proposed, pairs, stride, tolerance, of_warps[warp()]);

    Candidate best = best_of(of_warps);
    if (best.standing.merit > 0) {
        int widening = 1 << blockIdx.x % WIDENINGS, steps = SEARCH_STEPS;
        if (all.votes)
            widening = turn <= TIGHTLY_BY_SQUARES ? 1 : TRACK_WIDENING, steps = TRACK_STEPS;
        refit(best.fit, pairs, tolerance, widening, steps, memory, SEARCH_CONVERGED);
        best.standing = assess(best.fit, all, threshold, survey.reach, memory);
    }
    if (threadIdx.x == 0) output = best;
}

// The candidate with the greatest `key`, or the first if none is positive. Each warp finds it
// alone.
template <class Key>
__device__ inline Candidate most(const Candidate* candidates, int count, Key key) {
    float greatest = 0;
    int index = 0;
#pragma unroll 1
    for (int i = lane(); i < count; i += WARP)
        if (const float own = key(candidates[i].standing); own > greatest)
            greatest = own, index = i;
    return candidates[__shfl_sync(ALL_LANES, index, best_lane(greatest))];
}

// While `best` is bent, the next in merit takes its place, down to the crowd's own fit.
__device__ inline void pass_over_bent(Candidate& best, const Candidate* candidates, int count,
                                      Pairs pairs, float threshold, SumMemory& memory) {
    if (CROWD_LEAD * best.standing.score >= pairs.count) return;
    const Candidate crowd =
        most(candidates, count, [](Standing s) { return s.merit > 0 ? s.score : 0; });
    if (crowd.standing.score < MIN_CROWD * pairs.count) return;
#pragma unroll 1
    while (CROWD_LEAD * best.standing.score < crowd.standing.score &&
           is_bent(best.fit, crowd.fit, pairs, threshold, memory)) {
        const float limit = best.standing.merit;
        if (limit <= crowd.standing.merit) best = crowd;
        else
            best =
                most(candidates, count, [&](Standing s) { return s.merit < limit ? s.merit : 0; });
    }
}

KERNEL(FINISH_THREADS)
void finish_motion(PairRows rows, PairList list, float threshold,
                   Batched<Candidate> candidates,  // (candidate_count,)
                   int candidate_count,
                   Batched<Origins> origins,  // (1,), if given
                   Batched<double> matrix,    // (3, 3); NaN unless ok
                   Batched<bool> inliers,     // (capacity,)
                   Batched<bool> ok) {        // (1,)
    __shared__ Candidate of_warps[FINISH_THREADS / WARP];
    __shared__ SumMemory memory;
    const Survey survey = *list.survey.mine();
    const Pairs pairs = pairs_of(list, survey);
    const int count = *rows.count.mine();
    const float2 shift = origins.given() ? origins.mine()->shift() : float2{};
    Candidate best = {};
#pragma unroll 1
    for (int i = threadIdx.x; i < candidate_count; i += FINISH_THREADS) {
        const Candidate other = candidates.mine()[i];
        if (other.standing.merit > best.standing.merit) best = other;
    }
    if (lane() == best_lane(best.standing.merit)) of_warps[warp()] = best;
    best = best_of(of_warps);
    if (MODEL != FUNDAMENTAL && pairs.votes)
        pass_over_bent(best, candidates.mine(), candidate_count, pairs, threshold, memory);

    Fit& fit = best.fit;
    bool trusted = best.standing.merit > 0;
    if (trusted) {
        const Pairs weighted = best.standing.by_votes ? pairs : Pairs{pairs.at, pairs.count};
        const float tolerance = best.standing.is_tight ? tightened(threshold) : threshold;
        const int steps = pairs.votes ? FINISH_TRACK_STEPS : FINISH_STEPS;
        refit(fit, weighted, tolerance, 1, steps, memory, FINISH_CONVERGED);
        trusted = is_trusted({fit, pairs, threshold, list.provenance, shift}, survey, memory);
    }
#pragma unroll 4
    for (int row = threadIdx.x; row < count; row += FINISH_THREADS) {
        const float4 pair = rows.at(row);
        const bool agrees = is_inlier(fit, fit.frame.local(pair), threshold);
        inliers.mine()[row] = trusted && is_usable(pair) && agrees;
    }
    if (threadIdx.x == 0) {
        double m[9];
        export_matrix(fit, m, origins.given() ? *origins.mine() : Origins{});
#pragma unroll
        for (int i = 0; i < 9; ++i) matrix.mine()[i] = trusted ? m[i] : not_a_number();
        *ok.mine() = trusted;
    }
}
