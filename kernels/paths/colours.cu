// The colour pyramid of a clip's frame. A pixel is one word: blue, green, red, and last how much
// data it has. A thread makes one pixel.
constexpr int THREADS = 256;
#include "flow/dense/plane.cuh"
#include "image/colour.cuh"

// A pixel with no data takes what `grey` has filled it with.
KERNEL(THREADS)
void read_colours(Source source, Scaling scaling,
                  Batched<Summary> summary,  // given if the frame may need a curve
                  Image grey, Plane<unsigned> colours) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= colours.width) return;
    const Colour colour(source, scaling, summary, x, y);
    const unsigned word =
        0xff000000 | colour.levels[2] << 16 | colour.levels[1] << 8 | colour.levels[0];
    colours.at(x, y) = colour.is_hole ? 0x010101u * grey.origin.mine()[y * grey.pitch + x] : word;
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
