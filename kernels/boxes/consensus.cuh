// Fit each box's similarity by weighted consensus of its corners, and update the cells' trust. A
// block takes one box. Each thread scores one proposal; then the first warp refits the best by
// reweighted least squares, with two cells to a lane. Lengths are in pixels of the box's level.
#pragma once
#include "boxes/complex.cuh"
#include "boxes/state.cuh"
#include "common/ranks.cuh"

constexpr int THREADS = 256;
constexpr int OWN = CELLS / WARP;

constexpr int BESIDE = 3, DIAGONAL = 19, BELOW = 24;  // cells from a corner to its partner
constexpr float MIN_VOTE_WIDTH = 0.4f;  // a residual of half the width gets half a vote
constexpr float MAX_CHANGE = 0.2f;      // of size or angle, in a frame
constexpr float USUAL_CHANGE = 0.025f;  // corners that cannot resolve this leave the size alone
constexpr int REFITS = 3;
// The tolerance follows the typical residual. So it is tight for a rigid object, which tells it
// from a slow background, and loose for a walker.
constexpr float QUANTILE = 0.4f, TOLERANCE_FACTOR = 3;
constexpr float MIN_TOLERANCE = 0.12f, MAX_TOLERANCE = 3;
constexpr float TOLERANCE_RATE = 0.25f;
// A box counts as occluded while this share of it is distrusted and moves as one.
// Its tolerance then widens slowly, or it would come to take the occluder in.
constexpr float OCCLUDED_SHARE = 0.25f, OCCLUDED_RATE = 0.05f, MAX_WIDENING = 1.25f;
// Shares of the way that trust moves in a frame. A limb may agree again; a covered cell will not.
constexpr float TRUST_GAIN = 0.25f, RIGID_LOSS = 0.85f, NONRIGID_LOSS = 0.45f;
// An occluded box is hidden once its middle has this little support beside the occluder's. The
// last cells straddle the occluder's edge, and would carry the box off with it.
constexpr float HIDDEN_SHARE = 0.16f;

__device__ inline float2 warp_total(float2 a) { return {warp_total(a.x), warp_total(a.y)}; }

struct Cell {       // all zeros if its corner was not found
    float2 offset;  // from the box's centre
    float2 move;
    float weight;
    float distrust;  // how far its trust has fallen below its centrality
    int found;
};

// A similarity. A box cannot show its rotation, but with it a turning object's corners agree.
struct Motion {
    float2 shift, change;

    __device__ float2 slip(const Cell& cell) const {
        return cell.move - shift - change * cell.offset;
    }
    __device__ float squared_residual(const Cell& cell) const { return squared_norm(slip(cell)); }
};

struct Proposal {
    Motion motion;
    float votes;  // negative if it is implausible
    float occluder_votes;
};

struct Fit {
    Motion motion;
    uint64 agreeing, strays;  // a bit for each cell
};

struct FitMemory {  // shared
    Cell cells[CELLS];
    Proposal proposals[THREADS];
    float residuals[CELLS];
};

__device__ inline Cell read_cell(const Box& box, float2 corner, float trust,
                                 const CornerFlow* flows, int cell) {
    CornerFlow best = flows[CLOSE_FLOWS + cell];
    const CornerFlow near = flows[NEAR_FLOWS + cell];
    const unsigned x = cell % SIDE - 1, y = cell / SIDE - 1;
    const CornerFlow far = x < INNER_SIDE && y < INNER_SIDE && (x + y) % 2 == 0
                               ? flows[(y * INNER_SIDE + x) / 2]
                               : CornerFlow{};
    if (near.score > best.score) best = near;
    if (far.score > best.score) best = far;
    if (best.score == 0) return {};
    const float2 offset = corner - centre_of(box.edges) * (1.0f / (1 << box.level));
    return {offset, best.move, trust, fmaxf(centrality(cell) - trust, 0), 1};
}

// For one warp. A bit for each cell that was found and passes the test.
template <class Test>
__device__ inline uint64 cells_where(const Cell (&cells)[CELLS], Test test) {
    const Cell &low = cells[lane()], &high = cells[WARP + lane()];
    const uint64 lows = __ballot_sync(ALL_LANES, low.found && test(low));
    return uint64(__ballot_sync(ALL_LANES, high.found && test(high))) << WARP | lows;
}

// Gives a vote to a residual, from its square.
struct Nearness {
    float sharpness;

    __device__ explicit Nearness(float usual_tolerance) {
        const float width = fmaxf(usual_tolerance, MIN_VOTE_WIDTH) / 2;
        sharpness = 1 / (width * width);
    }
    __device__ float operator()(float squared) const { return reciprocal(1 + squared * sharpness); }
};

// From a corner alone, or with one that is beside, diagonal to or below it.
__device__ inline Proposal propose(const Cell (&cells)[CELLS], Nearness near) {
    const int kind = threadIdx.x / CELLS;
    const int partner = kind == 3 ? BELOW : kind == 2 ? DIAGONAL : BESIDE * kind;
    const Cell first = cells[threadIdx.x % CELLS], second = cells[(threadIdx.x + partner) % CELLS];
    const float2 span = second.offset - first.offset;
    const float2 change =
        (second.move - first.move) * conjugate(span) * (1 / fmaxf(squared_norm(span), 1));
    Proposal proposal = {{first.move - change * first.offset, change}, 0, 0};
    if (!first.found || !second.found || !(squared_norm(change) < MAX_CHANGE * MAX_CHANGE))
        return {proposal.motion, -1, 0};
#pragma unroll 4
    for (int i = 0; i < CELLS; ++i) {
        const float nearness = near(proposal.motion.squared_residual(cells[i]));
        proposal.votes += nearness * cells[i].weight;
        proposal.occluder_votes += nearness * cells[i].distrust;
    }
    return proposal;
}

// The first of those with the most votes, and the most votes for an occluder of any.
__device__ inline Proposal best_of(const Proposal (&proposals)[THREADS]) {
    int best = lane();
    float occluder_votes = 0;
    for (int i = lane(); i < THREADS; i += WARP) {
        if (proposals[i].votes > proposals[best].votes) best = i;
        occluder_votes = fmaxf(occluder_votes, proposals[i].occluder_votes);
    }
    const float votes = warp_fmax(proposals[best].votes);
    best = warp_min(proposals[best].votes == votes ? best : THREADS);
    return {proposals[best].motion, votes, warp_fmax(occluder_votes)};
}

__device__ inline bool is_occluded(const Box& box, const Proposal& best) {
    return best.occluder_votes >= OCCLUDED_SHARE * box.texture;
}

// The weighted QUANTILE of the residuals.
__device__ inline float typical_residual(const Motion& motion, FitMemory& memory) {
    for (int i = lane(); i < CELLS; i += WARP)
        memory.residuals[i] = motion.squared_residual(memory.cells[i]);
    __syncwarp();
    float within[OWN] = {}, total = 0, typical = infinity();
#pragma unroll 4
    for (int i = 0; i < CELLS; ++i) {
        total += memory.cells[i].weight;
        for (int own = 0; own < OWN; ++own)
            if (memory.residuals[i] <= memory.residuals[own * WARP + lane()])
                within[own] += memory.cells[i].weight;
    }
    for (int own = 0; own < OWN; ++own)
        if (within[own] >= QUANTILE * total)
            typical = fminf(typical, memory.residuals[own * WARP + lane()]);
    return sqrtf(-warp_fmax(-typical));
}

__device__ inline float agreement(const Motion& motion, const Cell& cell, float tolerance) {
    const float ratio = motion.squared_residual(cell) / (tolerance * tolerance);
    return cell.found / (1 + ratio * ratio);
}

// One round of weighted least squares. False if no corner has a vote.
__device__ inline bool refit(Motion& motion, const Cell (&cells)[CELLS], float tolerance,
                             float typical) {
    float votes[OWN], total = 0, spread = 0;
    float2 middle = {}, shift = {}, change = {};
    for (int own = 0; own < OWN; ++own) {
        const Cell& cell = cells[own * WARP + lane()];
        total += votes[own] = cell.weight * agreement(motion, cell, tolerance);
        middle = middle + cell.offset * votes[own], shift = shift + cell.move * votes[own];
    }
    total = warp_total(total);
    if (!(total > 1e-30f)) return false;
    middle = warp_total(middle) * (1 / total), shift = warp_total(shift) * (1 / total);
    for (int own = 0; own < OWN; ++own) {
        const Cell& cell = cells[own * WARP + lane()];
        const float2 arm = cell.offset - middle;
        spread += votes[own] * squared_norm(arm);
        change = change + conjugate(arm) * (cell.move - shift) * votes[own];
    }
    const float ridge = total * (1 + typical * typical / (USUAL_CHANGE * USUAL_CHANGE));
    change = warp_total(change) * (1 / (warp_total(spread) + ridge));
    motion = {shift - change * middle, change};
    return true;
}

__device__ inline void move_box(Box& box, const Motion& motion) {
    box.velocity = motion.shift * float(1 << box.level);
    // The size of a surface that turns says nothing about its object's.
    const float scale = box.turned ? 1 : sqrtf(squared_norm(make_float2(1, 0) + motion.change));
    box.edges = box_around(centre_of(box.edges) + box.velocity, reach_of(box.edges) * scale);
}

// For one warp. False, with the box where it was, if it is lost.
__device__ inline bool carry(Box& box, const Proposal& best, FitMemory& memory,
                             float min_confidence, const float* trust, float* next_trust,
                             Fit& fit) {
    Motion& motion = fit.motion = best.motion;
    const float typical = typical_residual(motion, memory);
    float tolerance = fminf(fmaxf(TOLERANCE_FACTOR * typical, MIN_TOLERANCE), MAX_TOLERANCE);
    const bool occluded = is_occluded(box, best);
    if (occluded) tolerance = fminf(tolerance, MAX_WIDENING * box.usual_tolerance);
#pragma unroll 1
    for (int round = 0; round < REFITS; ++round)
        if (!refit(motion, memory.cells, tolerance, typical)) return false;

    float agrees[OWN], agreeing = 0, trusted = 0, central = 0;
    fit.agreeing = fit.strays = 0;
    for (int own = 0; own < OWN; ++own) {
        const Cell& cell = memory.cells[own * WARP + lane()];
        agreeing += agrees[own] = agreement(motion, cell, tolerance);
        trusted += agrees[own] * cell.weight;
        central += agrees[own] * centrality(own * WARP + lane());
        const bool near = agrees[own] >= 0.5f;
        fit.agreeing |= uint64(__ballot_sync(ALL_LANES, near)) << own * WARP;
        fit.strays |= uint64(__ballot_sync(ALL_LANES, cell.found && !near)) << own * WARP;
    }
    agreeing = warp_total(agreeing), central = warp_total(central);
    trusted = fminf(warp_total(trusted), box.texture);
    box.confidence = (trusted + fminf(central, trusted)) / (2 * box.texture);
    if (box.confidence < min_confidence || agreeing < MIN_CORNERS - 0.5f ||
        (occluded && central < HIDDEN_SHARE * best.occluder_votes))
        return false;

    move_box(box, motion);
    const float rate = occluded ? OCCLUDED_RATE : TOLERANCE_RATE;
    float& usual = box.usual_tolerance;
    usual = usual > 0 ? usual + rate * (tolerance - usual) : tolerance;
    // While all agree, as around an object at rest, agreeing shows nothing about the rim.
    const int found = __popcll(fit.agreeing | fit.strays);
    const float disagreement = fminf(2 * (1 - agreeing / found), 1);
    const float loss = RIGID_LOSS + fminf(usual, 1) * (NONRIGID_LOSS - RIGID_LOSS);
    for (int own = 0; own < OWN; ++own) {
        const int cell = own * WARP + lane();
        const float earned =
            agrees[own] * (centrality(cell) + disagreement * (1 - centrality(cell)));
        const float gap = earned - trust[cell];
        next_trust[cell] = trust[cell] + (gap > 0 ? TRUST_GAIN : loss) * gap;
    }
    return true;
}
