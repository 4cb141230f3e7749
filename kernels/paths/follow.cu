// Carry each point into the next frame, and judge whether it is seen. A block takes one point, and
// each of its warps one grid of the point's patches.
//
// As in MFT (Neoral, Šerých and Matas 2024), several places are proposed and patches of several
// ages judge them. Here those patches are aligned directly, and nothing is learnt.
#include "paths/change.cuh"
#include "paths/motion.cuh"
#include "paths/result.cuh"

constexpr int SEARCH = 7;  // samples each way; MAX_SEARCH for a hidden point
constexpr int SHIFT_STEPS = 2, WARP_STEPS = 3;
constexpr float PROPOSAL_SHIFT = 0.01f;  // these five are stiffnesses
constexpr float RECENT_SHIFT = 0.02f, RECENT_WARP = 20;
constexpr float FIRST_SHIFT = 0.05f, FIRST_WARP = 10;

// A proposal pays for straying from the flow, and from its companions. The distances count in these
// units, plus more for each hidden frame, plus a share of the speed.
constexpr float LEEWAY = 4, GAP_LEEWAY = 4, SPEED_LEEWAY = 0.3f;
constexpr float FLOW_WEIGHT = 0.1f, COMPANION_WEIGHT = 0.18f;
constexpr float FLOW_DOUBT = 0.3f;  // for each unit by which the flow fails to return

// A patch with a lookalike of this cost must beat it by the margin to move by over so many units,
// and by over this share of the way there.
constexpr float LOOKALIKE = -2, LOOKALIKE_MARGIN = 0.3f, LEAP = 6, GAP_LEAP = 1, TWIN_SHARE = 0.35f,
                BARRED = 9;
// A find anywhere in the frame needs this cost, and to beat the best place nearby by the margin.
constexpr float FOUND = -2.4f, FOUND_MARGIN = 0.7f;

// The first patch corrects half of the drift at this cost, and more with less.
constexpr float HALF_CORRECTED = -1.8f, CORRECTION_SLOPE = 4;
constexpr float KEPT_SHEAR = 0.8f, MAX_SCALE = 2;

// Doubt is the mean of the three patches' costs, with these shares, and more for a place that
// is covered, that strays, that the backward flow does not lead home from, or that ends a gap.
constexpr float RECENT_SHARE = 0.3f, FIRST_SHARE = 0.2f;
constexpr float COVER_DOUBT = 2, STRAY_DOUBT = 0.5f, BACK_DOUBT = 0.25f, GAP_DOUBT = 0.6f;
// A point is also doubted by as much as it costs more than it used to, past a margin. For one that
// comes back that is narrower, and grows with each hidden frame.
constexpr float WORSE_MARGIN = 1.5f, RETURN_MARGIN = 1, RETURN_GROWTH = 0.02f;
// Its lookalike shows what a patch costs by chance. Doubt gains this share of how much that is
// below the usual, down to a twin's.
constexpr float CHANCE_SHARE = 0.5f, USUAL_CHANCE = -1.9f, MIN_CHANCE = -2.6f;
constexpr float MAX_DOUBT = -1.4f;  // of a visible point
constexpr float DOUBT_SLOPE = 4;    // of the logistic curve from doubt to confidence
constexpr float GUESS = 0.17f;  // the confidence from which a fit is a hidden point's best guess

constexpr float VELOCITY_RATE = 0.5f, USUAL_RATE = 0.25f;

__device__ inline Pose between(const Pose& a, const Pose& b, float share) {
    return {between(a.place, b.place, share),
            {between(a.warp.xx, b.warp.xx, share), between(a.warp.xy, b.warp.xy, share),
             between(a.warp.yx, b.warp.yx, share), between(a.warp.yy, b.warp.yy, share)}};
}

// Shear is mostly an outline's pull, and would pile up.
__device__ inline Linear tamed(const Linear& warp) {
    const float2 turn = {(warp.xx + warp.yy) / 2, (warp.yx - warp.xy) / 2};
    const float2 shear = KEPT_SHEAR * float2{(warp.xx - warp.yy) / 2, (warp.yx + warp.xy) / 2};
    const float scale = norm(turn) + 1e-6f;
    const float k = fminf(fmaxf(scale, 1 / MAX_SCALE), MAX_SCALE) / scale;
    return {k * (turn.x + shear.x), k * (shear.y - turn.y), k * (turn.y + shear.y),
            k * (turn.x - shear.x)};
}

// The best place within `reach` samples of a pose. A lookalike lies beyond OWN_PEAK, and any other
// place pays for its distance.
__device__ __noinline__ float2 search_near(const View& view, const Patch& patch,
                                           const Shares& trust, Pose pose, int reach,
                                           bool is_lookalike) {
    const Grid& grid = view.grids[NEAR_GRID];
    const auto rank = [&](float mismatch, int2 shift) {
        const float squared = shift.x * shift.x + shift.y * shift.y;
        if (is_lookalike) return squared < square(OWN_PEAK) ? NO_PEAK : peak_of(mismatch, shift);
        return peak_of(mismatch * (1 + squared / (reach * reach)), shift);
    };
    const Peak peak = search(grid, patch.cells[NEAR_GRID], trust[NEAR_GRID], pose, reach, rank);
    return pose.place + grid.spacing * (pose.warp * place_of(peak));
}

__device__ inline Pose wide_peak(const View& view, const Follower& follower) {
    return {view.grids[WIDE_GRID].spacing * place_of(follower.peak)};
}

// In the query's frame.
__device__ inline void note_lookalikes(const View& view, const Follower& follower, Course& course) {
    const Pose places[] = {
        {search_near(view, follower.first, follower.trust, course.pose, MAX_SEARCH, true)},
        wide_peak(view, follower)};
    for (const Pose& place : places) {
        const Fit fit = align(view, follower.first, nullptr, place, WARP_STEPS, {PROPOSAL_SHIFT});
        const float distance = norm(fit.pose.place - course.pose.place);
        if (!(distance > LEAP * view.unit)) continue;
        course.lookalike = fminf(course.lookalike, fit.cost);
        if (fit.cost < LOOKALIKE) course.twin_distance = fminf(course.twin_distance, distance);
    }
}

struct Proposal {
    Pose pose;
    float stray;
};

// The best of where the companions lead, where the flow does, and a search around the first.
__device__ inline Proposal propose(const View& view, const Flows& flows, const Follower& follower,
                                   const Course& course, const Patch& recent, float2 expected,
                                   float2 ridden) {
    const float slack = SPEED_LEEWAY * norm(course.velocity);
    const float leeway = square(view.unit * (LEEWAY + GAP_LEEWAY * course.gap) + slack);
    const float leap = square(fmaxf(view.unit * (LEAP + GAP_LEAP * course.gap) + slack,
                                    TWIN_SHARE * course.twin_distance));
    const float miss = norm(ridden + flows.back(ridden) - course.ridden) / view.unit;
    const Pose centre = {expected, course.pose.warp};
    const float2 starts[] = {
        expected, ridden,
        search_near(view, recent, follower.trust, centre, course.gap ? MAX_SEARCH : SEARCH, false)};

    Proposal best = {centre, BARRED};
    float least = infinity();
    for (const float2 start : starts) {
        const Fit fit = align(view, recent, &follower.trust, {start, centre.warp}, SHIFT_STEPS,
                              {PROPOSAL_SHIFT});
        const float off_flow = squared_distance(fit.pose.place, ridden);
        const float off_course = squared_distance(fit.pose.place, expected);
        float stray = FLOW_WEIGHT / (1 + FLOW_DOUBT * miss) * logf(1 + off_flow / leeway) +
                      COMPANION_WEIGHT * logf(1 + off_course / leeway);
        const bool is_ambiguous = fit.cost > course.lookalike - LOOKALIKE_MARGIN;
        if (is_ambiguous && off_course > leap && (course.gap || off_flow > leap)) stray += BARRED;
        if (fit.cost + stray < least) least = fit.cost + stray, best = {fit.pose, stray};
    }
    return best;
}

// Whether the search of the whole frame has found a clearly better place. It then sets `pose`.
__device__ inline bool is_found_elsewhere(const View& view, const Follower& follower,
                                          const Course& course, Pose& pose) {
    if (!course.is_sought()) return false;
    const Patch& first = follower.first;
    Fit fit = align(view, first, nullptr, wide_peak(view, follower), SHIFT_STEPS, {PROPOSAL_SHIFT});
    fit = align(view, first, nullptr, fit.pose, WARP_STEPS, {FIRST_SHIFT, FIRST_WARP});
    if (!(fit.cost < fminf(FOUND, course.lookalike - LOOKALIKE_MARGIN))) return false;
    if (!(fit.cost < align(view, first, nullptr, pose, 0).cost - FOUND_MARGIN)) return false;
    pose = fit.pose;
    return true;
}

__device__ inline void remember(Follower& follower, const Glimpse& glimpse) {
    glimpse.each([&](int cell, float4 colour) {
        float4& usual = follower.usual.cells[warp()][cell];
        follower.last.cells[warp()][cell] = colour, usual = between(usual, colour, USUAL_RATE);
    });
    renew_trust(follower, glimpse);
}

// The guesses of a gap ended `miss` short of where the point came back. Each takes its share.
__device__ inline void close_gap(const Paths& paths, int64 end, int direction, int gap,
                                 float2 miss) {
    for (int back = 1 + threadIdx.x; back <= gap; back += THREADS) {
        const int64 at = end - back * direction;
        if (paths.confidences[at] < GUESS)
            paths.points[at] = paths.points[at] + (1 - back / (gap + 1.0f)) * miss;
    }
}

KERNEL(THREADS)
void follow_paths(Step step, Paths paths, const __grid_constant__ View view, Flows flows,
                  Batched<int> input_flags) {  // of this frame, if given
    if (input_flags.given() && blockIdx.x == 0 && threadIdx.x < FLAG_WORDS)
        paths.input_flags[threadIdx.x] |= input_flags.mine()[threadIdx.x];
    const int age = step.age();
    if (age < 0) return;
    Follower& follower = step.follower();
    Course course = follower.course;
    const int64 at = int64(blockIdx.x) * paths.length + step.frame;
    const auto finish = [&](float2 point, float confidence) {
        __syncthreads();  // every thread has read the course and the peak
        if (threadIdx.x) return;
        paths.points[at] = point, paths.confidences[at] = confidence;
        paths.visible[at] = confidence > 0.5f;
        follower.course = course, follower.peak = NO_PEAK;
    };
    if (age == 0) {
        note_lookalikes(view, follower, course);
        return finish(course.pose.place, 1);
    }

    const float2 before = course.pose.place, ridden = course.ridden + flows.ahead(course.ridden);
    if (age == 1) course.velocity = ridden - before;
    const float2 velocity = companions_velocity(flows, course, view.unit);
    const float2 expected = before + velocity;
    const Patch& recent = course.gap ? follower.usual : follower.last;
    auto [pose, stray] = propose(view, flows, follower, course, recent, expected, ridden);
    const bool has_leapt = is_found_elsewhere(view, follower, course, pose);
    if (has_leapt) forget(follower);

    const Shares* trust = &follower.trust;
    const Fit latest = align(view, recent, trust, pose, WARP_STEPS, {RECENT_SHIFT, RECENT_WARP});
    const Fit usual = align(view, follower.usual, trust, latest.pose, 0);
    const Fit first =
        align(view, follower.first, trust, latest.pose, WARP_STEPS, {FIRST_SHIFT, FIRST_WARP});
    pose = between(latest.pose, first.pose,
                   logistic(CORRECTION_SLOPE * (HALF_CORRECTED - first.cost)));
    pose.warp = tamed(pose.warp);

    const float2 place = pose.place, back = flows.back(place);
    const Glimpse glimpse(view, pose);
    const Cover cover(glimpse, follower.usual, usual.grid_cost, course.unrest);
    float doubt = usual.cost + RECENT_SHARE * (latest.cost - usual.cost) +
                  FIRST_SHARE * (first.cost - usual.cost) + COVER_DOUBT * cover.evidence;
    if (!has_leapt) {
        const float astray = BACK_DOUBT * logf(1 + norm(place + back - before) / view.unit);
        const float margin = course.gap ? RETURN_MARGIN + RETURN_GROWTH * course.gap : WORSE_MARGIN;
        doubt += fmaxf(usual.cost - course.usual_cost - margin, 0);
        doubt +=
            CHANCE_SHARE * (USUAL_CHANCE - fminf(fmaxf(course.lookalike, MIN_CHANCE), MAX_DOUBT));
        doubt += STRAY_DOUBT * stray + (course.gap ? GAP_DOUBT : astray);
    }
    const bool shows = view.holds(place) && view.has_data(place);
    const float confidence = shows ? logistic(DOUBT_SLOPE * (MAX_DOUBT - doubt)) : 0;

    if (confidence > 0.5f) {
        remember(follower, glimpse);
        course.unrest = between(course.unrest, cover.unrest, USUAL_RATE);
        course.usual_cost = between(course.usual_cost, usual.cost, USUAL_RATE);
        close_gap(paths, at, step.direction, course.gap, place - expected);
        course.velocity = has_leapt    ? -1 * back
                          : course.gap ? velocity
                                       : between(velocity, place - before, VELOCITY_RATE);
        course.pose = pose, course.ridden = place, course.gap = 0, course.first_cost = first.cost;
    } else {
        course.pose.place = expected, course.velocity = velocity, course.ridden = ridden;
        ++course.gap;
    }
    finish(confidence >= GUESS ? place : expected, confidence);
}
