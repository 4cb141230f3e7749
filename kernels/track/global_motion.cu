// The global motion: a homography between two frames, which tells robust mode where to search.
//
// It is fitted by MSAC (Torr and Zisserman 2000), one block a camera. Each cell of a grid votes
// through its oldest track, a distinct one if it can, with a weight for the area that it stands
// for. So an object with many corners does not pass for the scene. A thread tries one similarity on
// some votes, each warp its best on all, and the block refits the best as a homography. If many
// votes are ambiguous, the matched blocks then confirm the fit or redo it.
#include "common/input_flags.cuh"
#include "motion/refit.cuh"
#include "track/track_state.cuh"

constexpr int CELLS = 16;  // a side
constexpr int THREADS = 256;
static_assert(THREADS == CELLS * CELLS);
constexpr float BINS_PER_PIXEL = 256;  // of uncertainty
constexpr int LOADS = 4;               // tracks under way at once in each thread
constexpr int AMBIGUOUS_VOTER = 1 << 20, NO_VOTER = 0x7fffffff;  // the first is added to a row
constexpr int NEIGHBOUR_CELLS = 2;  // each way, whose tracks share a vote
constexpr int MIN_PROVEN = 4;       // votes with evidence for their copies
// If over one vote in so many is ambiguous, the blocks must confirm so many for each they deny.
constexpr int PATTERN_RATIO = 3, CONFIRMED_RATIO = 3;
constexpr float SETTLED_SHARE = 0.75f;  // of the matches; with fewer small steps, a pattern moved
constexpr float TOLERANCE = 2;          // pixels
constexpr float WIDENING = 2.9f;        // of the tolerance, until the fit has its perspective
// Votes count more within that divided by a ratio, so that no blend of two motions wins.
constexpr float NARROWING_RATIO = 4, CLOSE_WEIGHT = 4;
constexpr int PREVIEW_VOTES = 64;  // what a thread scores, at most
constexpr int REFIT_STEPS = 5;     // of which three narrow the tolerance
constexpr int MIN_REFITTED = 12;   // votes; a homography of fewer would stray between them
constexpr float MIN_CONSENSUS = 2.5f, CONSENSUS_SHARE = 0.8f;  // fewer will do, if nearly all agree
constexpr int PAIR_STRIDE = 97;  // a prime, which spreads the threads' pairs over the votes
constexpr int KNOWN_RATIO = 10, MEDIAN_RATIO = 5;  // each needs a match for one track in so many

// Through two pairs; a shift if they are one.
__device__ inline Projective similarity(float4 a, float4 b) {
    const float2 from = source_of(b) - source_of(a), to = target_of(b) - target_of(a);
    const float span = from.x * from.x + from.y * from.y;
    const float c = span > 0 ? (from.x * to.x + from.y * to.y) / span : 1;
    const float s = span > 0 ? (from.x * to.y - from.y * to.x) / span : 0;
    return {{c, -s, a.z - (c * a.x - s * a.y), s, c, a.w - (s * a.x + c * a.y), 0, 0, 1}};
}

struct Tally {
    float agreeing, rank;
};

__device__ inline Tally tally(Projective similarity, Pairs votes, int first, int stride) {
    const float (&m)[9] = similarity.m;
    float agreeing = 0, closely = 0;
#pragma unroll 4
    for (int i = first; i < votes.count; i += stride) {
        const float4 vote = votes.at[i];
        const float dx = fmaf(m[0], vote.x, fmaf(m[1], vote.y, m[2] - vote.z));
        const float dy = fmaf(m[3], vote.x, fmaf(m[4], vote.y, m[5] - vote.w));
        const float miss = 1 / square(TOLERANCE * WIDENING) * fmaf(dx, dx, dy * dy);
        agreeing = fmaf(votes.votes[i], fmaxf(1 - miss, 0), agreeing);
        closely = fmaf(votes.votes[i], fmaxf(fmaf(-square(NARROWING_RATIO), miss, 1), 0), closely);
    }
    return {agreeing, agreeing + CLOSE_WEIGHT * closely};
}

// Every thread of the block must call, and gets the answer.
__device__ static Projective fit_votes(Pairs votes, const Image& frame, bool& agreed) {
    __shared__ Projective hypotheses[THREADS / WARP];
    __shared__ Tally tallies[THREADS / WARP];
    __shared__ SumMemory memory;
    const float k = 2.f / max(frame.width, frame.height);
    const float x = -0.5f * k * frame.width, y = -0.5f * k * frame.height;
    Fit fit = {{k, x, y, k, x, y}};

    const int one = threadIdx.x % votes.count;
    const int other = (one + 1 + threadIdx.x * PAIR_STRIDE % max(votes.count - 1, 1)) % votes.count;
    const Projective mine = similarity(votes.at[one], votes.at[other]);
    const int stride = (votes.count + PREVIEW_VOTES - 1) / PREVIEW_VOTES;
    if (lane() == best_lane(tally(mine, votes, warp() % stride, stride).rank))
        hypotheses[warp()] = mine;
    __syncwarp();
    const Tally part = tally(hypotheses[warp()], votes, lane(), WARP);
    const Tally total = {warp_total(part.agreeing), warp_total(part.rank)};
    if (lane() == 0) tallies[warp()] = total;
    __syncthreads();
    int leader = 0;
    for (int i = 1; i < THREADS / WARP; ++i)
        if (tallies[i].rank > tallies[leader].rank) leader = i;
    Projective best = hypotheses[leader];
    const float agreeing = tallies[leader].agreeing;
    agreed = agreeing >= fminf(fmaxf(CONSENSUS_SHARE * votes.count, MIN_CONSENSUS), MIN_REFITTED);
    if (agreeing < MIN_REFITTED) return best;

    for (int i = 0; i < 9; ++i) fit.m[i] = best.m[i];
    fit.m[2] = k * best.m[2] + x - (best.m[0] * x + best.m[1] * y);
    fit.m[5] = k * best.m[5] + y - (best.m[3] * x + best.m[4] * y);
    refit(fit, votes, TOLERANCE, WIDENING, REFIT_STEPS, memory);
    double m[9];
    export_matrix(fit, m);
    for (int i = 0; i < 9; ++i) best.m[i] = m[i];
    return best;
}

// The tracks around a cell share one vote. Returns this thread's cell's part, if it votes, as a
// multiple of the mean. A cell with a vote counts at least one track.
__device__ static float area_share(bool votes, int voters, int (&tracks)[THREADS],
                                   int (&sums)[WARP]) {
    const int own = tracks[threadIdx.x] = votes ? max(tracks[threadIdx.x], 1) : 0;
    __syncthreads();
    int around = 0;
#pragma unroll
    for (int down = -NEIGHBOUR_CELLS; down <= NEIGHBOUR_CELLS; ++down)
#pragma unroll
        for (int across = -NEIGHBOUR_CELLS; across <= NEIGHBOUR_CELLS; ++across) {
            const unsigned x = threadIdx.x % CELLS + across, y = threadIdx.x / CELLS + down;
            around += x < CELLS && y < CELLS ? tracks[y * CELLS + x] : 0;
        }
    const int area = votes ? 1 + 4096 * own / around : 0;
    return area * voters * reciprocal(block_sum(area, sums));
}

// With `again`, it redoes a fit that needed a coarse shift or the blocks.
KERNEL(THREADS)
void fit_global_motion(int again, Image frame, Tracks tracks, RobustColumns robust,
                       StateBuffer last, StateBuffer buffer,
                       Batched<int> input_flags,  // about the frame, if given
                       Batched<float4> probes,    // (cells,), if given: from probe.cu
                       EarlyResults early, Blocks blocks) {
    __shared__ int voters[THREADS], in_cells[THREADS], by_uncertainty[THREADS];
    __shared__ float4 votes[THREADS];
    __shared__ float areas[THREADS];
    __shared__ int sums[WARP];
    GlobalMotion& output = *buffer.motion.mine();
    if (again && !output.needs_shift && !output.needs_blocks) return;
    const int count = *tracks.count.mine();
    const bool started = *tracks.started.mine();
    GlobalMotion before = started ? *last.motion.mine() : GlobalMotion{};
    before.needs_shift = before.needs_blocks = false;
    if (threadIdx.x == 0) *buffer.count.mine() = count + *robust.remembered_count.mine();
    if (!started || is_rejected(input_flags)) {
        if (threadIdx.x == 0) output = before;
        return;
    }

    voters[threadIdx.x] = NO_VOTER, in_cells[threadIdx.x] = by_uncertainty[threadIdx.x] = 0;
    __syncthreads();
    int found = 0, settled = 0;
    for (int base = threadIdx.x; base < count; base += LOADS * THREADS) {
        float2 from[LOADS], to[LOADS];
        float bins[LOADS];
        int ambiguities[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int row = min(base + i * THREADS, count - 1);
            from[i] = tracks.points.mine()[row], to[i] = early.points.mine()[row];
            bins[i] = early.uncertainties.mine()[row] * BINS_PER_PIXEL;
            ambiguities[i] = early.ambiguities.mine()[row];
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int row = base + i * THREADS;
            if (row < count && bins[i] < THREADS) atomicAdd(&by_uncertainty[int(bins[i])], 1);
            const bool distinct = ambiguities[i] == DISTINCT;
            if (row >= count || (distinct && !exists(to[i]))) continue;
            const int x = int(from[i].x) * CELLS / frame.width;
            const int y = int(from[i].y) * CELLS / frame.height;
            atomicMin(&voters[y * CELLS + x], distinct ? row : AMBIGUOUS_VOTER + row);
            if (exists(to[i])) atomicAdd(&in_cells[y * CELLS + x], 1);
            found += exists(to[i]), settled += distinct || ambiguities[i] == SMALL_STEP;
        }
    }
    found = block_sum(found, sums);
    const int voter = voters[threadIdx.x], row = voter % AMBIGUOUS_VOTER;
    const bool distinct = voter < AMBIGUOUS_VOTER, ambiguous = !distinct && voter != NO_VOTER;
    float2 from = {}, match = nowhere();
    if (voter != NO_VOTER) from = tracks.points.mine()[row], match = early.points.mine()[row];
    float2 to = distinct ? match : nowhere();
    if (ambiguous && again) to = blocks.guide(from, match).point;
    const int voting = __syncthreads_count(voter != NO_VOTER);
    const bool patterned = PATTERN_RATIO * __syncthreads_count(ambiguous) > voting;
    const bool proven = __syncthreads_count(exists(to)) >= MIN_PROVEN,
               tentative = patterned && !again;
    // The first fit stands, if its votes were on the right copies.
    if (again && !output.needs_shift) {
        const float miss = ambiguous ? norm(match - to) : not_a_number();
        const int astray = __syncthreads_count(miss > TOLERANCE);
        const int confirmed = __syncthreads_count(miss <= TOLERANCE);
        if (proven && output.known && CONFIRMED_RATIO * astray < confirmed) {
            if (threadIdx.x == 0) output.proven = true;
            return;
        }
    }
    if (ambiguous && !exists(to) &&
        (!again || (!proven && early.ambiguities.mine()[row] == SMALL_STEP)))
        to = match;

    const float4 probe = probes.given() ? probes.mine()[threadIdx.x] : float4{};
    const bool has_probe = probes.given() && probe.z == probe.z, has_vote = exists(to) || has_probe;
    const int tried = probes.given() ? THREADS : 0;
    const int probed = tried ? __syncthreads_count(has_probe) : 0;
    const Prefix listed = block_count(has_vote, sums);
    const float area = area_share(has_vote, listed.total, in_cells, sums);
    if (has_vote) {
        votes[listed.before] = exists(to) ? float4{from.x, from.y, to.x, to.y} : probe;
        areas[listed.before] = area;
    }
    const Prefix matched = block_scan(by_uncertainty[threadIdx.x], sums);
    const int median = __syncthreads_count(2 * matched.before < matched.total);

    GlobalMotion motion;
    if (MEDIAN_RATIO * matched.total >= count) motion.median_uncertainty = median / BINS_PER_PIXEL;
    motion.known = found > 0 && KNOWN_RATIO * found >= count;  // after a cut, a few are by chance
    if (patterned && again && !proven)
        motion.known &= block_sum(settled, sums) >= SETTLED_SHARE * found;
    motion.known &= listed.total > 0;
    motion.known |= KNOWN_RATIO * probed >= THREADS;
    bool agreed = false;
    if (motion.known) motion.homography = fit_votes({votes, listed.total, areas}, frame, agreed);
    motion.proven = proven && agreed && !tentative, motion.needs_blocks = tentative;
    motion.needs_shift = 2 * (found + probed) < count + tried && !agreed;
    const float2 middle = make_float2(frame.width / 2, frame.height / 2);
    const float2 step = motion.homography * middle - middle;
    motion.steady = !before.known || is_steady(step, before.homography * middle - middle);
    if (threadIdx.x == 0) output = motion;
}
