// The colour pyramid of a clip's frame. A pixel is one word: blue, green, red, and last how much
// data it has. A thread makes one pixel. The launcher defines TYPE, the NumberType of the samples.
constexpr int THREADS = 256;
#include "common/numbers.cuh"
#include "flow/dense/plane.cuh"
#include "image/ingest.cuh"
#include "image/tone.cuh"

// Each channel takes the line or the curve that `grey` was made with. A pixel with no data takes
// what `grey` has filled it with.
KERNEL(THREADS)
void read_colours(Source source, Scaling scaling,
                  Batched<Summary> summary,  // given if the frame may need a curve
                  Image grey, Plane<unsigned> colours) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= colours.width) return;
    const char* at = source.data + y * source.row_stride + x * source.column_stride;
    const bool is_curved = summary.given() && !summary.mine()->keeps_scaling();
    unsigned word = 0xff000000;
    bool is_hole = false;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        const float sample = load_number(at + channel * source.channel_stride, TYPE);
        const float level =
            is_curved ? Curve(*summary.mine()).level(sample) : scaling.level(sample);
        word |= as_byte(level) << 8 * channel, is_hole |= !(fabsf(sample) < MAX_SAMPLE);
    }
    colours.at(x, y) = is_hole ? 0x010101u * grey.origin.mine()[y * grey.pitch + x] : word;
}

// As cv2.pyrDown. Two channels at a time are summed in the halves of a word.
KERNEL(THREADS)
void halve_colours(Plane<unsigned> fine, Plane<unsigned> coarse) {
    constexpr unsigned ALTERNATE = 0x00ff00ff, HALVES = 0x00800080, TAPS[] = {1, 4, 6, 4, 1};
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= coarse.width) return;
    unsigned even = HALVES, odd = HALVES;
#pragma unroll
    for (int i = 0; i < 25; ++i) {
        const unsigned word = fine.at(mirrored(2 * x + i % 5 - 2, fine.width),
                                      mirrored(2 * y + i / 5 - 2, fine.height));
        const unsigned weight = TAPS[i % 5] * TAPS[i / 5];
        even += weight * (word & ALTERNATE), odd += weight * (word >> 8 & ALTERNATE);
    }
    coarse.at(x, y) = (even >> 8 & ALTERNATE) | (odd & ~ALTERNATE);
}
