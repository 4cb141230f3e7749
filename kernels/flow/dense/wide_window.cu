// An iteration of Farnebäck's flow for a window that is too wide for the tile of farneback.cu.
// The equations go through memory, as five planes. A thread has one pixel, or a run for the sums.
#include "flow/dense/farneback.cuh"

constexpr int THREADS = 128;
constexpr int RUN = 8;

KERNEL(THREADS)
void write_equations(Expansions expansions, Start start,
                     Batched<float> planes) {  // (TERMS, height, width)
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y, width = expansions.width;
    if (x >= width) return;
    const float2 flow = start.last.values.given() ? start.last.at(x, y) : start.coarser.at(x, y);
    const Equations equations = equations_at(expansions, x, y, flow);
    for (int term = 0; term < TERMS; ++term)
        planes.mine()[(term * expansions.height + y) * width + x] = equations.terms[term];
}

// Sums down each column and transposes, so that a second launch finishes the window.
KERNEL(THREADS)
void sum_columns(Batched<float> planes,   // (TERMS, height, width)
                 Batched<float> weights,  // (2 * radius + 2 * RUN,): zeros after the window's
                 int radius, int width, int height,
                 Batched<float> transposed) {  // (TERMS, width, height)
    __shared__ float turned[THREADS][RUN + 1];
    const int term = blockIdx.y % TERMS, top = blockIdx.y / TERMS * RUN;
    const int left = blockIdx.x * THREADS, x = min(left + int(threadIdx.x), width - 1);
    const float* column = planes.mine() + (term * height * width + x);
    float sums[RUN] = {}, recent[RUN] = {};  // the latest weights, by their index modulo RUN
    for (int first = 0; first < 2 * radius + RUN; first += RUN) {
#pragma unroll
        for (int tap = 0; tap < RUN; ++tap) {
            const float value = __ldg(column + clamp(top - radius + first + tap, height) * width);
            recent[tap] = __ldg(weights.of(0) + first + tap);
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                sums[i] = fmaf(recent[(tap + RUN - i) % RUN], value, sums[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < RUN; ++i) turned[threadIdx.x][i] = sums[i];
    __syncthreads();
    for (int i = threadIdx.x; i < THREADS * RUN; i += THREADS)
        if (left + i / RUN < width && top + i % RUN < height)
            transposed.mine()[(term * width + left + i / RUN) * height + top + i % RUN] =
                turned[i / RUN][i % RUN];
}

KERNEL(THREADS)
void solve_equations(Batched<float> planes,  // (TERMS, height, width)
                     float damping, Plane<float2> flow, Output output) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= flow.width) return;
    float sums[TERMS];
    for (int term = 0; term < TERMS; ++term)
        sums[term] = planes.mine()[(term * flow.height + y) * flow.width + x];
    target_of(flow, output)[y * flow.width + x] = solve(sums, damping);
}
