// A lost point of the caller's that was moving against the scene is on some object. The nearest
// live track that moved as it did is taken to be on that object too, and carries it along.
// A warp takes one point, and its lanes share out the live tracks.
#pragma once
#include "track/track_state.cuh"

constexpr float LIKENESS = 0.5f;  // two residuals may differ by this share, and by noise

// Of a track's last step alone.
__device__ inline float2 last_residual(const RobustState& state, const Projective& scene) {
    return state.point - scene * (state.point - state.step);
}

// Puts a lost track's last step, which was a guess, right. Returns how far its next is likely to be
// from the expected one. Every lane of the warp must call.
__device__ inline float2 follow_companion(RobustState& state, const StateBuffer& last,
                                          const Rules& rules) {
    if (!state.added || state.drift_bound == 0) return {0, 0};
    const Projective scene = last.motion.mine()->homography;
    const float tolerance = rules.min_residual + LIKENESS * norm(state.residual);
    const int count = *last.count.mine();
    float nearest = infinity();
    int slot = count;
#pragma unroll 4
    for (int i = lane(); i < count; i += WARP) {
        const RobustState other = last.states.at(i);
        // Its mean residual before the last step, which the lost one's does not have either.
        const float2 earlier = 1 / (1 - RESIDUAL_RATE) *
                               (other.residual - RESIDUAL_RATE * last_residual(other, scene));
        const float squared = squared_distance(other.point, state.point);
        const bool alike = norm(earlier - state.residual) < tolerance;
        if (alike && other.missing == 0 && other.age > 0 && squared < nearest)
            nearest = squared, slot = i;
    }
    const int least = warp_min(__float_as_int(nearest));
    slot = warp_min(__float_as_int(nearest) == least ? slot : count);
    if (slot == count) return {0, 0};
    const RobustState other = last.states.at(slot);
    const float2 latest = last_residual(other, scene);
    state.point = scene * (state.point - state.step) + latest, state.residual = other.residual;
    return latest - other.residual;
}
