// Ends the tracks that are outliers to a motion fitted by RANSAC, and reports that motion. A thread
// takes one track. With a lens, the fit is to normalised coordinates times the focal lengths.
#include "common/lens.cuh"
#include "common/losses.cuh"
#include "common/planar.cuh"
#include "common/tracks.cuh"
#include "motion/pairs.cuh"

constexpr int THREADS = 256;

struct Fitted {
    Batched<double> matrix;  // (3, 3)
    Batched<bool> ok;        // (1,)
    Batched<bool> inliers;   // (capacity,)
};

// The sine of the angle by which two unit rays miss the fit; NaN if there is no ray.
__device__ inline float miss_of(const double* matrix, bool epipolar, const Lens& lens, Ray from,
                                Ray to) {
    const float scales[3] = {lens.focal[0], lens.focal[1], 1};
    const float a[3] = {from.x, from.y, from.z}, b[3] = {to.x, to.y, to.z};
    float forward[3] = {}, backward[3] = {};
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int row = i / 3, column = i % 3;
        const float element =
            float(matrix[i]) * scales[column] * (epipolar ? scales[row] : 1 / scales[row]);
        forward[row] += element * a[column], backward[column] += element * b[row];
    }
    const auto dot = [](const float* u, const float* v) {
        return u[0] * v[0] + u[1] * v[1] + u[2] * v[2];
    };
    const float along = dot(forward, b);
    if (epipolar)
        return fabsf(along) / sqrtf(fminf(dot(forward, forward), dot(backward, backward)));
    const float across[3] = {forward[0] - along * b[0], forward[1] - along * b[1],
                             forward[2] - along * b[2]};
    return sqrtf(dot(across, across) / dot(forward, forward));
}

// Moves the origin of both frames from the lens's centre to their corner, and scales the matrix as
// `Motion` has it.
__device__ inline void move_origin(double (&m)[9], bool epipolar, const Lens& lens) {
    const double x = lens.centre[0], y = lens.centre[1];
    for (int i = 0; i < 9; i += 3) m[i + 2] -= x * m[i] + y * m[i + 1];
    for (int i = 0; i < 3; ++i) {
        if (epipolar) m[6 + i] -= x * m[i] + y * m[3 + i];
        else m[i] += x * m[6 + i], m[3 + i] += y * m[6 + i];
    }
    double squares = 0;
    for (double element : m) squares += element * element;
    const double scale = epipolar ? sqrt(squares) : m[8] ? m[8] : 1;
    for (double& element : m) element /= scale;
}

// None is an outlier if the fit is not trusted, nor is one that has no ray.
KERNEL(THREADS)
void reject_outliers(PairRows rows, Fitted fit, int epipolar, float threshold, int capacity,
                     Batched<Lens> lenses,  // (1,), if given
                     Tracks tracks,
                     Batched<float2> moved,     // (capacity,); NaN for a track that fails
                     Batched<float2> outliers,  // (capacity,): where each went; NaN for the rest
                     Fitted reported) {         // all but its inliers
    const int row = blockIdx.x * THREADS + threadIdx.x;
    const bool ok = *fit.ok.mine() && *tracks.started.mine();
    if (row == 0) {
        double m[9];
        for (int i = 0; i < 9; ++i) m[i] = ok ? fit.matrix.mine()[i] : not_a_number();
        if (lenses.given()) move_origin(m, epipolar, *lenses.mine());
        for (int i = 0; i < 9; ++i) reported.matrix.mine()[i] = m[i];
        *reported.ok.mine() = ok;
    }
    if (row >= capacity) return;
    bool ends = ok && row < *rows.count.mine() && !fit.inliers.mine()[row];
    if (ends && lenses.given() && lenses.mine()->fisheye) {
        // The plane magnifies the rim of a wide lens without bound, so the angle decides.
        const Lens lens = *lenses.mine();
        const Ray from = unproject(lens, tracks.points.mine()[row]).unit();
        const Ray to = unproject(lens, moved.mine()[row]).unit();
        ends = miss_of(fit.matrix.mine(), epipolar, lens, from, to) * lens.focal[0] > threshold;
    } else if (ends) {
        ends = is_usable(rows.at(row));
    }
    outliers.mine()[row] = ends ? moved.mine()[row] : nowhere();
    if (ends) moved.mine()[row] = lost_as(Lost::OUTLIER);
}

// For the rows of the frame's result. Every track that was judged and lives on is one.
KERNEL(THREADS)
void mark_inliers(Tracks tracks,
                  Batched<bool> returned,  // (capacity,), if given
                  Batched<Ray> bearings,   // (capacity,), if given
                  Fitted reported) {
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *tracks.count.mine()) return;
    reported.inliers.mine()[row] =
        *reported.ok.mine() && tracks.ages.mine()[row] > 0 &&
        !(returned.given() && returned.mine()[row]) &&
        !(bearings.given() && bearings.mine()[row].x != bearings.mine()[row].x);
}
