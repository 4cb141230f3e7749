// Where each track is expected in the new frame, from the caller's points or homography.
// A thread takes one track.
#include "common/planar.cuh"
#include "common/points.cuh"
#include "common/tracks.cuh"

constexpr int THREADS = 128;
constexpr int ELEMENTS = 9;
constexpr int SINGULAR = 32;              // an input flag
constexpr double MIN_DETERMINANT = 1e-6;  // as a share of the sum of its terms' sizes

// These two hold 64-bit words only, so that each call can name them anew. In a batch, each
// camera's own is `scattered` to it by batch.cu.
struct Expected {
    PointSource points;  // a row for each of the last result's, or padded to the capacity
    int64 type;          // a NumberType
    const int* origins;  // (count,), if rows were added or dropped since: each one's row, or -1
    int64 reported;      // the last result's rows then; otherwise -1
};

struct Homography {
    const char* data;  // (3, 3), if given, in place of `values`
    int64 row_stride;
    int64 column_stride;
    int64 type;              // a NumberType
    const int* input_flags;  // (FLAG_WORDS,), if given: those of the result that holds the matrix
    double values[ELEMENTS];

    __device__ double at(int i) const {
        if (!data) return values[i];
        const char* element = data + i / 3 * row_stride + i % 3 * column_stride;
        return type == F64 ? *reinterpret_cast<const double*>(element) : load_number(element, type);
    }
};

KERNEL(THREADS)
void guess_from_points(Expected expected, Batched<Expected> scattered, Tracks tracks, int capacity,
                       Batched<float2> guesses,     // (capacity,); NaN for no prediction
                       Batched<int> input_flags) {  // (1,), if given
    if (scattered.given()) expected = *scattered.mine();
    const int row = blockIdx.x * THREADS + threadIdx.x, count = *tracks.count.mine();
    if (row == 0 && input_flags.given()) {
        const int given = length(expected.points);
        const bool fits =
            given == capacity || given == (expected.reported < 0 ? count : expected.reported);
        *input_flags.mine() = has_failed(expected.points.input_flags) ? FAULT
                              : fits                                  ? 0
                                                                      : FAULT | LENGTHS_DIFFER;
    }
    if (row >= count) return;
    const int origin = expected.reported < 0 ? row : expected.origins[row];
    const float2 guess =
        origin < 0 ? nowhere() : load_point(expected.points, expected.type, origin);
    guesses.mine()[row] = guess.x == guess.x && guess.y == guess.y ? guess : nowhere();
}

// Zero for a matrix that is singular or not finite.
__device__ inline double determinant_of(const double (&m)[ELEMENTS]) {
    const double terms[] = {m[0] * m[4] * m[8],  m[1] * m[5] * m[6],  m[2] * m[3] * m[7],
                            -m[2] * m[4] * m[6], -m[1] * m[3] * m[8], -m[0] * m[5] * m[7]};
    double sum = 0, size = 0;
#pragma unroll
    for (const double term : terms) sum += term, size += fabs(term);
    return fabs(sum) > MIN_DETERMINANT * size ? sum : 0;
}

// A matrix of NaN is what a failed fit gives, and predicts nothing.
KERNEL(THREADS)
void guess_from_homography(const __grid_constant__ Homography common, Batched<Homography> scattered,
                           Tracks tracks,
                           Batched<float2> guesses,     // (capacity,); NaN for no prediction
                           Batched<int> input_flags) {  // (1,), if given
    const Homography& homography = scattered.given() ? *scattered.mine() : common;
    const int row = blockIdx.x * THREADS + threadIdx.x;
    double m[ELEMENTS];
    bool blank = true;
#pragma unroll
    for (int i = 0; i < ELEMENTS; ++i) m[i] = homography.at(i), blank &= m[i] != m[i];
    const double determinant = determinant_of(m);
    if (row == 0 && input_flags.given())
        *input_flags.mine() = has_failed(homography.input_flags) ? FAULT
                              : blank || determinant != 0        ? 0
                                                                 : FAULT | SINGULAR;
    if (row >= *tracks.count.mine()) return;
    const float2 start = tracks.points.mine()[row];
    const auto mapped = [&](int i) { return m[i] * start.x + m[i + 1] * start.y + m[i + 2]; };
    const double depth = mapped(6);
    float2 guess = make_float2(mapped(0) / depth, mapped(3) / depth);
    if (depth * determinant <= 0) guess = {infinity(), infinity()};  // behind the camera
    guesses.mine()[row] = determinant != 0 ? guess : nowhere();
}
