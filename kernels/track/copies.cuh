// Which copy of a repeated pattern a live track is on, by this project's own rules. The evidence
// is, in order: the blocks around it; a global motion that rests on evidence; a step so small that
// no other copy is nearly as close; Lucas-Kanade's own answer, where two motions meet and so no
// block can tell. Only the first leaves the track free of doubt. Each thread of the track's block
// makes the same choice.
#pragma once
#include "track/track_state.cuh"

constexpr float LOOKALIKE_SCORE = 0.5f;  // where a track should be, this is some copy of it
// A match there does not replace one whose mismatch, times this and plus that, is still less.
constexpr float POORER_FACTOR = 1.5f, POORER_MARGIN = 0.002f;

class CopyChoice {
  public:
    __device__ explicit CopyChoice(const Rules& rules) : rules_(rules) {}

    // `ambiguity` is that of the track's match so far.
    __device__ void begin(const Guide& guide, int ambiguity) {
        guide_ = guide, ambiguity_ = ambiguity;
    }

    __device__ bool is_guided() const { return exists(guide_.point); }

    // Even a match that seemed distinct may be a lookalike, if the blocks put the track elsewhere.
    __device__ bool questions(float2 found) const {
        return ambiguity_ != DISTINCT || norm(found - guide_.point) > AGREEMENT;
    }

    // Where the evidence puts the track, or NaN.
    __device__ float2 target(const RobustState& state, const GlobalMotion& motion) const {
        return is_guided() || !applies(motion) ? guide_.point : motion.homography * state.point;
    }

    // Whether a track whose match is in question should be looked for at the target too.
    __device__ bool disputes(const RobustState& state, const GlobalMotion& motion) const {
        if (ambiguity_ == DISTINCT) return true;
        if (is_guided())
            return !state.is_on_copy(guide_.point, rules_) ||
                   norm(state.found - guide_.point) > AGREEMENT;
        return applies(motion) && !follows(state, motion);
    }

    // Of the track's match so far, and the `other` at the target.
    __device__ RobustState better(const RobustState& state, const RobustState& other, float2 target,
                                  const Image& frame) {
        const float miss = norm(other.found - target);
        if (exists(other.found) &&
            1 - other.score > POORER_FACTOR * (1 - state.score) + POORER_MARGIN)
            return state;
        if (ambiguity_ == DISTINCT ? miss < rules_.reach && other.score > state.score
                                   : miss < fminf(guide_.slack, rules_.copy_share * state.period))
            return other;
        const bool same = norm(other.found - state.found) < 1;
        outranked_ = !is_inside(target, frame) || (other.score >= LOOKALIKE_SCORE && !same);
        return state;
    }

    // Ends an ambiguous match that nothing speaks for.
    __device__ void settle(RobustState& state, const GlobalMotion& motion) const {
        if (!exists(state.found) || !state.is_ambiguous(rules_)) return;
        const bool guided = state.is_on_copy(guide_.point, rules_);
        const bool refuted = state.is_on_copy(state.point + guide_.refuted, rules_);
        const bool carried = applies(motion) && follows(state, motion);
        const bool small =
            ambiguity_ == SMALL_STEP && motion.known && (motion.proven || !guide_.changed);
        // On a small object that moves against the scene, Lucas-Kanade has seen its outline.
        const bool apart = motion.proven && guide_.mixed && !is_guided() && ambiguity_ != UNMATCHED;
        const bool kept = guided || (!refuted && !outranked_ && (small || carried || apart));
        state.doubtful |= !(guided && guide_.certain);
        // With its score zeroed, it does not block the refill.
        if (!kept || (state.doubtful && rules_.doubtful_score < rules_.min_score))
            state.found = nowhere(), state.score = 0;
    }

  private:
    __device__ bool applies(const GlobalMotion& motion) const {
        return motion.proven && !guide_.mixed;
    }

    __device__ bool follows(const RobustState& state, const GlobalMotion& motion) const {
        return state.is_on_copy(motion.homography * state.point, rules_) ||
               state.is_on_copy(state.expected(motion, rules_), rules_);
    }

    Guide guide_;
    int ambiguity_ = DISTINCT;
    const Rules& rules_;
    bool outranked_ = false;  // the target is out of sight, or has another copy
};
