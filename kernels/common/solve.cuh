// A few normal equations, in one thread's registers.
#pragma once
#include "common/common.cuh"

// Turns the right side `x` into the solution. The matrix is positive definite, and only its upper
// triangle is read. That is left as elimination leaves it, but with each pivot's reciprocal.
template <int N>
__device__ inline void solve_normal(float (&matrix)[N][N], float (&x)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
        matrix[i][i] = reciprocal(matrix[i][i]);
#pragma unroll
        for (int j = 0; j < N; ++j) {
            if (j <= i) continue;
            const float factor = -matrix[i][j] * matrix[i][i];
#pragma unroll
            for (int k = 0; k < N; ++k)
                if (k >= j) matrix[j][k] = fmaf(factor, matrix[i][k], matrix[j][k]);
            x[j] = fmaf(factor, x[i], x[j]);
        }
    }
#pragma unroll
    for (int i = N - 1; i >= 0; --i) {
#pragma unroll
        for (int j = 0; j < N; ++j)
            if (j > i) x[i] = fmaf(-matrix[i][j], x[j], x[i]);
        x[i] *= matrix[i][i];
    }
}
