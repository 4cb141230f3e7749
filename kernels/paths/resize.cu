// Copy the frames so far into a result of another length. A thread takes one frame of one point.
#include "paths/result.cuh"

constexpr int THREADS = 256;

KERNEL(THREADS)
void resize_paths(Paths from, Paths to, int count,
                  int start,  // the frames that have been written
                  int stop) {
    const int first = blockIdx.x * THREADS + threadIdx.x, frames = stop - start;
    if (first < FLAG_WORDS) to.input_flags[first] = from.input_flags[first];
    for (int i = first; i < count * frames; i += gridDim.x * THREADS) {
        const int64 row = i / frames, frame = start + i % frames;
        const int64 was = row * from.length + frame, is = row * to.length + frame;
        to.points[is] = from.points[was], to.visible[is] = from.visible[was];
        to.confidences[is] = from.confidences[was];
    }
}
