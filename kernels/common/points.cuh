// Read the caller's points, of any type and strides, or an earlier result's.
#pragma once
#include "common/input_flags.cuh"
#include "common/numbers.cuh"

constexpr int LENGTHS_DIFFER = 16;  // an input flag about two sources

struct PointSource {
    const char* data;  // (rows, 2)
    int64 row_stride;
    int64 column_stride;
    int64 rows;
    const int* count;        // replaces `rows`, if given
    const uchar* kept;       // (rows,), if given: zero for a point that was lost earlier
    const int* input_flags;  // (FLAG_WORDS,), if given: those of the result that holds the points
};

__device__ inline int length(const PointSource& source) {
    return source.count ? *source.count : source.rows;
}

template <class T>
__device__ inline void load_point(const PointSource& source, int type, int row, T& x, T& y) {
    x = y = not_a_number();
    if (row >= length(source) || (source.kept && !source.kept[row])) return;
    const char* at = source.data + row * source.row_stride;
    x = load_number<T>(at, type), y = load_number<T>(at + source.column_stride, type);
}

__device__ inline float2 load_point(const PointSource& source, int type, int row) {
    float2 point;
    load_point(source, type, row, point.x, point.y);
    return point;
}
