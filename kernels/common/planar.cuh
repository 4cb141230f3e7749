// Points, linear maps and homographies of the image plane.
#pragma once
#include "common/common.cuh"

__device__ inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ inline float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ inline float2 operator*(float k, float2 a) { return {k * a.x, k * a.y}; }
__device__ inline float squared_norm(float2 a) { return a.x * a.x + a.y * a.y; }
__device__ inline float norm(float2 a) { return quick_sqrt(squared_norm(a)); }
__device__ inline float2 nowhere() { return {not_a_number(), not_a_number()}; }
__device__ inline bool exists(float2 point) { return point.x == point.x; }

struct Linear {
    float xx = 1, xy = 0, yx = 0, yy = 1;  // row by row

    __device__ float2 operator*(float2 p) const {
        return {fmaf(xx, p.x, xy * p.y), fmaf(yx, p.x, yy * p.y)};
    }
    __device__ Linear operator*(const Linear& first) const {
        const float2 x = *this * float2{first.xx, first.yx}, y = *this * float2{first.xy, first.yy};
        return {x.x, y.x, x.y, y.y};
    }
    // The greatest factor by which it lengthens or shortens; infinite for a mirror.
    __device__ float stretch() const {
        const float even = norm({xx + yy, yx - xy}) / 2, odd = norm({xx - yy, yx + xy}) / 2;
        return even > odd ? fmaxf(even + odd, reciprocal(even - odd)) : infinity();
    }
};

struct Projective {
    float m[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1};  // row by row; the depth is positive in the frame

    __device__ float depth(float2 p) const { return m[6] * p.x + m[7] * p.y + m[8]; }
    __device__ float2 operator*(float2 p) const {
        const float2 lifted = {m[0] * p.x + m[1] * p.y + m[2], m[3] * p.x + m[4] * p.y + m[5]};
        return depth(p) > 0 ? reciprocal(depth(p)) * lifted : nowhere();
    }
    // What it does to a small patch at a point.
    __device__ Linear jacobian(float2 p) const {
        const float2 q = *this * p;
        const float k = reciprocal(depth(p));
        return {k * (m[0] - q.x * m[6]), k * (m[1] - q.x * m[7]), k * (m[3] - q.y * m[6]),
                k * (m[4] - q.y * m[7])};
    }
};
