// A frame's chroma, at every other pixel of every other row. A thread reads one.
constexpr int THREADS = 128;
#include "boxes/state.cuh"
#include "image/colour.cuh"

// A pixel with no data is neutral.
KERNEL(THREADS)
void read_chroma(Source source, Scaling scaling,
                 Batched<Summary> summary,  // given if the frame may need a curve
                 Chroma chroma) {
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y;
    if (x >= chroma.width) return;
    const Colour colour(source, scaling, summary, 2 * x, 2 * y);
    const auto byte = [&](int difference) {
        return colour.is_hole ? NEUTRAL : min(max(NEUTRAL + difference, 0), 255);
    };
    const int blue = colour.levels[0], green = colour.levels[1], red = colour.levels[2];
    chroma.at(x, y) = byte((red + green) / 2 - blue) << 8 | byte(red - green);
}
