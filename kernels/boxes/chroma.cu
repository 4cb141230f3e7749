// A frame's chroma, at every other pixel of every other row. A thread reads one.
// The launcher defines TYPE, the NumberType of the samples.
constexpr int THREADS = 128;
#include "boxes/state.cuh"
#include "common/numbers.cuh"
#include "image/ingest.cuh"
#include "image/tone.cuh"

// Each channel takes the line or the curve of the frame's grey. A pixel with no data is neutral.
KERNEL(THREADS)
void read_chroma(Source source, Scaling scaling,
                 Batched<Summary> summary,  // given if the frame may need a curve
                 Chroma chroma) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= chroma.width) return;
    const char* at = source.data + 2 * (y * source.row_stride + x * source.column_stride);
    const bool is_curved = summary.given() && !summary.mine()->keeps_scaling();
    int levels[3];
    bool is_hole = false;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const float sample = load_number(at + channel * source.channel_stride, TYPE);
        levels[channel] =
            as_byte(is_curved ? Curve(*summary.mine()).level(sample) : scaling.level(sample));
        is_hole |= !(fabsf(sample) < MAX_SAMPLE);
    }
    const auto byte = [&](int difference) {
        return is_hole ? NEUTRAL : min(max(NEUTRAL + difference, 0), 255);
    };
    const int blue = levels[0], green = levels[1], red = levels[2];
    chroma.at(x, y) = byte((red + green) / 2 - blue) << 8 | byte(red - green);
}
