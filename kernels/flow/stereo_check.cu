// Drops the stereo matches that disagree with the rest: those off their epipolar line, and those
// that may have taken the wrong copy of a pattern. The disparities of nearby matches decide between
// copies (after Pollard, Mayhew and Frisby 1985).
//
// find_anchors: a block takes one vote. An anchor is on its line, correlates well enough that a
// copy would show, and has none. check_stereo: a block takes one match.
#include "common/collective.cuh"
#include "flow/stereo_copies.cuh"
#include "flow/stereo_rig.cuh"

constexpr float NEIGHBOURHOOD = 0.1f;  // of the longer side; a vote from there counts a quarter
constexpr int FULL_WEIGHT = 65536;     // of a vote from the same place
// A match with a copy needs this many times the copy's support, and, since a whole pattern can take
// the wrong copy, over one part in so many of the anchors' weight.
constexpr int SUPPORT_RATIO = 3, ANCHOR_RATIO = 16;
// Unrelated views match by chance, at under one track in so many. Where so few are found, a match
// needs this many votes, and most of their weight.
constexpr int CHANCE_RATIO = 10, MIN_SUPPORTERS = 6;

KERNEL(THREADS)
void find_anchors(Image left, Image right,   // with normalised contrast
                  Batched<float4> votes,     // (VOTES,)
                  Batched<Rig> rigs,         // (BASELINES,)
                  Batched<uchar> anchors) {  // (VOTES,)
    __shared__ LineScan scan;
    const float4 vote = votes.mine()[blockIdx.x];
    Verdict verdict = {};
    if (vote.z == vote.z) verdict = judge_by_all(rigs.mine(), vote, left);
    const bool is_anchor = verdict.on_line &&
                           !__syncthreads_or(scan.find_copy(left, right, vote, verdict.along)) &&
                           scan.own() > COPY_CORRELATION + COPY_MARGIN;
    if (threadIdx.x == 0) anchors.mine()[blockIdx.x] = is_anchor;
}

struct Votes {
    const float4* matches;
    const uchar* anchors;
};

// The votes' weights, for one match.
struct Support {                 // shared
    int by_step[2 * REACH + 1];  // by how far along its line their shifts lie from its own
    int total;
    int supporters;  // how many agree with it
    int anchored;    // of the anchors among those
    int anchors;     // of all anchors

    // Every thread of the block must call.
    __device__ void collect(Votes votes, float4 match, float2 along, const Image& image) {
        if (threadIdx.x <= 2 * REACH) by_step[threadIdx.x] = 0;
        if (threadIdx.x == 0) total = supporters = anchored = anchors = 0;
        __syncthreads();
        const float falloff = reciprocal(square(NEIGHBOURHOOD * max(image.width, image.height)));
#pragma unroll
        for (int first = 0; first < VOTES; first += THREADS) {
            const float4 vote = votes.matches[first + threadIdx.x];
            const bool is_anchor = votes.anchors[first + threadIdx.x];
            const float2 theirs = shift_of(vote), own = shift_of(match);
            const float2 change = make_float2(theirs.x - own.x, theirs.y - own.y);
            const float apart = square(vote.x - match.x) + square(vote.y - match.y);
            const bool counts = vote.z == vote.z && apart > 0;
            const int weight = counts ? FULL_WEIGHT * square(reciprocal(1 + apart * falloff)) : 0;
            const int step = counts ? __float2int_rn(dot(change, along)) : 0;
            const bool on_line = counts && abs(step) <= REACH &&
                                 fabsf(change.x * along.y - change.y * along.x) <= AGREEMENT;
            const bool agrees = on_line && abs(step) <= AGREEMENT;
            add_many(by_step, REACH + step, on_line * weight);
            add_up(total, weight), add_up(supporters, agrees);
            add_up(anchored, agrees * is_anchor * weight), add_up(anchors, is_anchor * weight);
        }
        __syncthreads();
    }
    __device__ int at(int step) const {
        int sum = 0;
        for (int i = -AGREEMENT; i <= AGREEMENT; ++i) sum += by_step[REACH + step + i];
        return sum;
    }
};

// Every thread of the block must call, and gets the answer.
__device__ static bool agrees(const Image& left, const Image& right, float4 match, int count,
                              Votes votes, const Rig* rigs, float min_correlation) {
    __shared__ Support support;
    __shared__ LineScan scan;
    const bool may_be_chance = CHANCE_RATIO * rigs->matches < count;
    if (rigs->votes < MIN_VOTES) return !may_be_chance;
    const Verdict verdict = judge_by_all(rigs, match, left);
    if (!verdict.on_line) return false;

    support.collect(votes, match, verdict.along, left);
    const int own = support.at(0), others = support.total - own;
    if (may_be_chance && (support.supporters < MIN_SUPPORTERS || own <= others)) return false;
    const bool is_lone = support.supporters == 0 || verdict.wrong_side;
    const bool is_adrift = is_lone || ANCHOR_RATIO * support.anchored <= support.anchors;
    if (!is_adrift && own >= SUPPORT_RATIO * others) return true;  // whatever copies it has

    const bool is_rival = scan.find_copy(left, right, match, verdict.along) &&
                          (is_adrift || SUPPORT_RATIO * support.at(scan.step()) > own);
    return !__syncthreads_or(is_rival) && !(is_lone && scan.own() < min_correlation);
}

KERNEL(THREADS)
void check_stereo(Image left, Image right,  // with normalised contrast
                  float min_correlation,    // for a match that no other supports
                  Batched<int> count,       // (1,)
                  Batched<float2> starts,   // (capacity,)
                  Batched<float4> votes,    // (VOTES,)
                  Batched<uchar> anchors,   // (VOTES,)
                  Batched<Rig> rigs,        // (BASELINES,)
                  Batched<float2> ends,     // (capacity,); NaN for a point that has failed
                  Batched<uchar> found) {   // (capacity,)
    const int row = blockIdx.x, rows = *count.mine();
    if (row >= rows) return;
    const float2 start = starts.mine()[row], end = ends.mine()[row];
    if (__syncthreads_or(end.x != end.x)) return;  // all have read it before it is written
    const float4 match = {start.x, start.y, end.x, end.y};
    if (agrees(left, right, match, rows, {votes.mine(), anchors.mine()}, rigs.mine(),
               min_correlation) ||
        threadIdx.x != 0)
        return;
    ends.mine()[row] = make_float2(not_a_number(), not_a_number());
    found.mine()[row] = false;
}
