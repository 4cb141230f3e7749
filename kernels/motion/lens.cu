// Undistortion: each pixel's normalised coordinates and unit ray. A thread takes one point.
#include "common/lens.cuh"

constexpr int THREADS = 64;

KERNEL(THREADS)
void undistort_points(Batched<Lens> lenses,     // (1,)
                      int in_pixels,            // whether to multiply points by the focal lengths
                      Batched<int> count,       // (1,)
                      Batched<float2> pixels,   // (capacity,)
                      Batched<float2> points,   // (capacity,), if given; NaN from 90 degrees on
                      Batched<Ray> bearings) {  // (capacity,), if given
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    const Lens lens = *lenses.mine();
    const Ray ray = unproject(lens, pixels.mine()[row]);
    if (bearings.given()) bearings.mine()[row] = ray.unit();
    if (!points.given()) return;
    const float2 point = ray.normalised();
    points.mine()[row] =
        in_pixels ? make_float2(point.x * lens.focal[0], point.y * lens.focal[1]) : point;
}
