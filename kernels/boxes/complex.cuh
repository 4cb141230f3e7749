// Points and moves as complex numbers, so that one product turns and scales.
#pragma once
#include "common/planar.cuh"

__device__ inline float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
__device__ inline float2 operator*(float2 a, float2 b) {
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}
__device__ inline float2 conjugate(float2 a) { return {a.x, -a.y}; }
