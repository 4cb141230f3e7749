// A pixel of the caller's frame, in colour. The launcher defines TYPE, the NumberType of the
// samples, and the file that includes this sets THREADS.
#pragma once
#include "common/numbers.cuh"
#include "image/ingest.cuh"
#include "image/tone.cuh"

// Each channel takes the line or the curve that the frame's grey was made with.
struct Colour {
    int levels[3];         // blue, green and red, from 0 to 255
    bool is_hole = false;  // it has no data

    // `summary` is given if the frame may need a curve.
    __device__ Colour(const Source& source, const Scaling& scaling, const Batched<Summary>& summary,
                      int x, int y) {
        const char* at = source.data + y * source.row_stride + x * source.column_stride;
        const bool is_curved = summary.given() && !summary.mine()->keeps_scaling();
#pragma unroll
        for (int channel = 0; channel < 3; ++channel) {
            const float sample = load_number(at + channel * source.channel_stride, TYPE);
            levels[channel] =
                as_byte(is_curved ? Curve(*summary.mine()).level(sample) : scaling.level(sample));
            is_hole |= !(fabsf(sample) < MAX_SAMPLE);
        }
    }
};
