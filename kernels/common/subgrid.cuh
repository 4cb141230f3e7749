// Goes before a kernel file that is launched a run of blocks at a time; see subgrids.py.
// From here on, blockIdx and gridDim are those of the whole grid.
#pragma once

using int64 = long long;

struct Subgrid {
    int64 first;  // block of the run, counting along x, then y, then z
    unsigned width;
    unsigned height;
    unsigned depth;
};

struct PlaceInGrid {
    struct {
        unsigned x, y, z;
    } block, size;
};

#ifdef __CUDA_ARCH__
__shared__ PlaceInGrid place_in_grid;
#else  // g++ cannot put it in one section with a function's shared memory
static PlaceInGrid place_in_grid;
#endif

__device__ inline void enter(const Subgrid& subgrid) {
    if (threadIdx.x == 0) {
        const auto [first, width, height, depth] = subgrid;
        const auto block = first + blockIdx.x, row = block / width;
        place_in_grid = {{unsigned(block % width), unsigned(row % height), unsigned(row / height)},
                         {width, height, depth}};
    }
    __syncthreads();
}

#define blockIdx place_in_grid.block
#define gridDim place_in_grid.size
