// Ingest of the caller's points, of any type and strides, or of an earlier result's.
// A thread reads one point.
#include "findings.cuh"
#include "numbers.cuh"

constexpr int THREADS = 256;
constexpr int LENGTHS_DIFFER = 16;  // a finding

struct PointSource {
    const char* data;  // (rows, 2)
    int64 row_stride;
    int64 column_stride;
    int64 rows;
    const int* count;     // replaces `rows`, if given
    const uchar* kept;    // (rows,), if given: zero for a point that was lost earlier
    const int* findings;  // (FINDINGS,), if given: those of the result that holds the points
};

__device__ inline int length(const PointSource& source) {
    return source.count ? *source.count : source.rows;
}

__device__ inline float2 load_point(const PointSource& source, int type, int row) {
    if (row >= length(source) || (source.kept && !source.kept[row]))
        return make_float2(not_a_number(), not_a_number());
    const char* at = source.data + row * source.row_stride;
    return make_float2(load_number(at, type), load_number(at + source.column_stride, type));
}

// A result that failed fails all those made from it, since a chain's middle is never read.
__device__ inline int examine(const PointSource& points, const PointSource& initial) {
    for (int i = 0; i < FINDINGS; ++i) {
        if (points.findings && is_fault(points.findings[i])) return FAULT;
        if (initial.findings && is_fault(initial.findings[i])) return FAULT;
    }
    return points.count && initial.count && *points.count != *initial.count ? FAULT | LENGTHS_DIFFER
                                                                            : 0;
}

// Every camera gets the same points. Without `initial`, a point is its own guess.
KERNEL(THREADS)
void ingest_points(PointSource points, int points_type, PointSource initial, int initial_type,
                   Batched<float2> starts,   // (capacity,)
                   Batched<float2> guesses,  // (capacity,)
                   Batched<int> count,       // (1,)
                   Batched<int> findings) {  // (1,), if given
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row == 0) {
        *count.mine() = length(points);
        if (findings.given()) *findings.mine() = examine(points, initial);
    }
    if (row >= length(points)) return;
    const float2 start = load_point(points, points_type, row);
    starts.mine()[row] = start;
    guesses.mine()[row] = initial.data ? load_point(initial, initial_type, row) : start;
}
