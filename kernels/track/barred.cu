// Moves the barred places on to this frame, and adds its outliers. One block takes a camera.
#include "common/input_flags.cuh"
#include "track/barred.cuh"

constexpr int THREADS = 1024;

KERNEL(THREADS)
void bar_places(Batched<int> input_flags,  // about the frame, if given
                int capacity, Barred barred,
                Batched<float2> followed,    // (capacity,): where Lucas-Kanade took each place
                Batched<bool> found,         // (capacity,)
                Batched<float2> outliers) {  // (capacity,), if given; NaN for none
    __shared__ int sums[WARP];
    if (is_rejected(input_flags)) return;
    const int before = *barred.count.mine();
    const auto place_at = [&](int i) -> BarredPlace {
        if (i >= before) return {outliers.mine()[i - before], BARRED_FRAMES};
        const int frames = barred.frames.mine()[i];
        return {frames > 0 && found.mine()[i] ? followed.mine()[i] : nowhere(), frames - 1};
    };
    const int total = before + (outliers.given() ? capacity : 0);
    barred.rewrite(blockIdx.z, capacity, total, place_at, sums);
}
