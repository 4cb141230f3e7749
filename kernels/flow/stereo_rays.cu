// The ray of each stereo match, in the right camera's axes. A thread takes one match.
#include "common/lens.cuh"

constexpr int THREADS = 64;

KERNEL(THREADS)
void unproject_matches(Batched<Lens> lenses,     // (1,)
                       Batched<int> count,       // (1,)
                       Batched<float2> ends,     // (capacity,); NaN for a point that has failed
                       Batched<Ray> bearings) {  // (capacity,); likewise
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    bearings.mine()[row] = unproject(*lenses.mine(), ends.mine()[row]).unit();
}
