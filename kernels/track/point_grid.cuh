// A hashed grid of linked lists, which the whole GPU fills and later kernels search. The order of
// a list comes from atomics, and never matters.
#pragma once
#include "common/common.cuh"

struct PointGrid {
    Batched<int> heads;  // (slots,), zero at the start; a link is an index plus one
    Batched<int> next;   // (points,)
    int slots;           // a power of two
    float distance;      // two points are near if they are less than this apart
    float squared;

    // Every thread of the launch must call.
    __device__ void clear() const {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < slots; i += gridDim.x * blockDim.x)
            heads.mine()[i] = 0;
    }

    __device__ void insert(int index, float2 point) const {
        next.mine()[index] = atomicExch(head(point, 0, 0), index + 1);
    }

    // Whether is_wanted(index) holds for any of the inserted `points` that is near `point`.
    template <class Test>
    __device__ bool any_near(float2 point, const float2* points, Test is_wanted) const {
        int firsts[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) firsts[i] = *head(point, distance, i);
#pragma unroll
        for (const int first : firsts)
            for (int link = first; link;) {
                const int index = link - 1;
                link = __ldg(next.mine() + index);
                if (squared_distance(point, __ldg(points + index)) < squared && is_wanted(index))
                    return true;
            }
        return false;
    }

  private:
    // Cells are over twice the distance wide, so all near points are in the 2x2 cells that start
    // at the cell of (x - distance, y - distance).
    __device__ int* head(float2 point, float shift, int neighbour) const {
        const float cells_per_pixel = 1 / (2 * distance + 1);
        const int x = int(floorf((point.x - shift) * cells_per_pixel)) + neighbour % 2;
        const int y = int(floorf((point.y - shift) * cells_per_pixel)) + neighbour / 2;
        return heads.mine() + ((x + 997 * y) & (slots - 1));
    }
};
