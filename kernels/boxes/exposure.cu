// Bring the previous frame to the exposure of the current one, as Lucas-Kanade assumes it to be.
// The curve between them matches their quantiles, so it covers a gain, an offset and a gamma.
#include "boxes/state.cuh"
#include "common/collective.cuh"

constexpr int GRID = 32;  // pixels measured along each side of the frame
constexpr int THREADS = 256;
constexpr int KNOTS = 16;
// Motion makes as many pixels brighter as darker. The exposure has changed if, in the brighter or
// the darker half, one kind leads by MIN_LEAD pixels.
constexpr int MIN_LEAD = 150, STEADY = 2;  // grey levels
constexpr int CHUNK = 16;                  // bytes
static_assert(THREADS == GREYS);

struct ExposureMemory {  // shared
    int counts[GREYS];   // the previous frame's in the low half, and the current one's in the high
    int was[KNOTS], is[KNOTS], leads[2], sums[WARP];
};

// Writes this thread's grey level to the knots whose ranks it holds.
__device__ inline void mark_knots(int before, int count, int (&knots)[KNOTS]) {
    constexpr int STEP = GRID * GRID / KNOTS;
    for (int knot = (before + STEP / 2 - 1) / STEP; knot * STEP + STEP / 2 < before + count; ++knot)
        knots[knot] = threadIdx.x;
}

// Straight between the knots, and a gain beyond them.
__device__ inline int along_curve(int grey, const ExposureMemory& memory) {
    int above = 0;
    for (int knot = 0; knot < KNOTS; ++knot) above += memory.was[knot] <= grey;
    const bool between = above > 0 && above < KNOTS;
    const int x = between ? memory.was[above - 1] : 0, y = between ? memory.is[above - 1] : 0;
    const int knot = min(above, KNOTS - 1), run = max(memory.was[knot] - x, 1);
    return min(y + ((grey - x) * (memory.is[knot] - y) + run / 2) / run, GREYS - 1);
}

// One block; a thread owns one grey level.
KERNEL(THREADS)
void measure_exposure(Image previous, Image current,
                      Batched<Tally> before,         // (1,)
                      Batched<Exposure> exposure) {  // (1,)
    __shared__ ExposureMemory memory;
    const int grey = threadIdx.x;
    if (before.mine()->count == 0) {
        if (grey == 0) exposure.mine()->changed = -1;
        return;
    }
    constexpr int OWN = GRID * GRID / THREADS;
    int was[OWN], is[OWN];
#pragma unroll
    for (int own = 0; own < OWN; ++own) {
        const int place = own * THREADS + threadIdx.x;
        const int x = (2 * (place % GRID) + 1) * current.width / (2 * GRID);
        const int y = (2 * (place / GRID) + 1) * current.height / (2 * GRID);
        was[own] = previous.origin.mine()[y * previous.pitch + x];
        is[own] = current.origin.mine()[y * current.pitch + x];
    }
    memory.counts[grey] = 0;
    if (grey < 2) memory.leads[grey] = 0;
    __syncthreads();
#pragma unroll
    for (int own = 0; own < OWN; ++own) {
        atomicAdd(memory.counts + was[own], 1);
        atomicAdd(memory.counts + is[own], 1 << 16);
    }
    __syncthreads();
    const int counts = memory.counts[grey], lower = block_scan(counts, memory.sums).before;
    mark_knots(lower & 0xffff, counts & 0xffff, memory.was);
    mark_knots(lower >> 16, counts >> 16, memory.is);
    __syncthreads();
    int dark = 0, bright = 0;
#pragma unroll
    for (int own = 0; own < OWN; ++own) {
        const int sign = (is[own] > was[own] + STEADY) - (is[own] < was[own] - STEADY);
        if (was[own] + is[own] > memory.was[KNOTS / 2] + memory.is[KNOTS / 2]) bright += sign;
        else dark += sign;
    }
    dark = warp_sum(dark), bright = warp_sum(bright);
    if (lane() < 2) atomicAdd(memory.leads + lane(), lane() ? bright : dark);
    __syncthreads();
    const bool changed = max(abs(memory.leads[0]), abs(memory.leads[1])) >= MIN_LEAD;
    exposure.mine()->curve[grey] = changed ? along_curve(grey, memory) : grey;
    if (grey == 0) exposure.mine()->changed = changed;
}

__device__ inline uint4* chunks(const Image& image) {
    return reinterpret_cast<uint4*>(image.origin.mine() - image.border * (image.pitch + 1));
}

__device__ inline unsigned exposed(unsigned pixels, const uchar* curve) {
    unsigned word = 0;
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8)
        word |= unsigned(curve[pixels >> shift & 255]) << shift;
    return word;
}

// Fills the pyramids' lowest level, borders and all. A thread copies a chunk of each frame.
KERNEL(THREADS)
void expose_frames(Image previous, Image current,
                   Batched<Exposure> exposure,  // (1,)
                   Image first, Image second) {
    const int chunk = blockIdx.x * THREADS + threadIdx.x, changed = exposure.mine()->changed;
    if (chunk >= current.pitch / CHUNK * (current.height + 2 * current.border)) return;
    const uchar* curve = exposure.mine()->curve;
    const uint4 is = chunks(current)[chunk];
    uint4 was = changed < 0 ? is : chunks(previous)[chunk];
    if (changed > 0)
        was = {exposed(was.x, curve), exposed(was.y, curve), exposed(was.z, curve),
               exposed(was.w, curve)};
    chunks(first)[chunk] = was;
    chunks(second)[chunk] = is;
}
