// The images of ORB's scale pyramid: each level resized from the one before, and all blurred.
// In both kernels a thread writes four pixels side by side, on each of a few rows. The
// launcher defines SHRINK_ROWS.
#include "detect/blur.cuh"
#include "detect/levels.cuh"

constexpr int SHRINK_THREADS = 256;
constexpr int BLUR_THREADS = 128;
constexpr int BLUR_ROWS = TILE_HEIGHT / (BLUR_THREADS / WARP);
static_assert(TILE_WIDTH == 4 * WARP);

// Where a pixel of the smaller level lies between two of the larger, in one direction.
struct Tap {
    int first, second, weight;  // of the second, in 256ths

    __device__ explicit Tap(unsigned packed)
        : first(packed >> 16), second(first + ((packed & 0xffff) != 0)), weight(packed & 0xffff) {}
    __device__ unsigned weights() const { return weight << 16 | (256 - weight); }
};

// Two output pixels' taps along a row. Mostly all four lie within two words.
struct TapPair {
    Tap left, right;
    int start;

    __device__ TapPair(unsigned first, unsigned second, int pitch)
        : left(first), right(second), start(min(left.first & ~3, pitch - 8)) {}

    __device__ bool is_close() const { return right.second - start < 8; }

    template <bool CLOSE>
    __device__ unsigned pixels(Plane image, int y) const {
        const auto at = [&](int x) {
            return computed(image.pixels) + unsigned(y * image.pitch + x);
        };
        if (!CLOSE)
            return *at(left.first) | *at(left.second) << 8 | *at(right.first) << 16 |
                   unsigned(*at(right.second)) << 24;
        const unsigned selector = (left.first - start) | (left.second - start) << 4 |
                                  (right.first - start) << 8 | (right.second - start) << 12;
        const unsigned* words = reinterpret_cast<const unsigned*>(at(start));
        return __byte_perm(__ldg(words), __ldg(words + 1), selector);
    }
};

// OpenCV's INTER_LINEAR_EXACT. A mask's bytes are 0 and 1; OpenCV resizes it as 0 and 255, and
// keeps what is still 255.
template <bool MASK, bool CLOSE>
__device__ inline void shrink(Plane fine, Plane coarse, int x, int top, const TapPair (&across)[2],
                              const unsigned (&rows)[SHRINK_ROWS]) {
    unsigned words[SHRINK_ROWS];  // every load is under way before the first store
#pragma unroll
    for (int row = 0; row < SHRINK_ROWS; ++row) {
        const Tap down(rows[row]);
        unsigned halves[2];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const unsigned upper = across[i].template pixels<CLOSE>(fine, down.first);
            const unsigned lower = across[i].template pixels<CLOSE>(fine, down.second);
            const auto mix = [&](int above, int below) -> unsigned {  // into the third byte
                const int sum = (256 - down.weight) * above + down.weight * below;
                return MASK ? (255 * sum + (1 << 15) >= 255 << 16) << 16 : sum + (1 << 15);
            };
            const unsigned left = across[i].left.weights(), right = across[i].right.weights();
            halves[i] =
                __byte_perm(mix(dot2<false>(left, upper, 0), dot2<false>(left, lower, 0)),
                            mix(dot2<true>(right, upper, 0), dot2<true>(right, lower, 0)), 0x62);
        }
        words[row] = __byte_perm(halves[0], halves[1], 0x5410);
    }
#pragma unroll
    for (int row = 0; row < SHRINK_ROWS; ++row)
        if (top + row < coarse.height)
            *reinterpret_cast<unsigned*>(coarse.row(top + row) + x) = words[row];
}

KERNEL(SHRINK_THREADS)
void shrink_level(Level fine, Level coarse,
                  Batched<unsigned> taps,  // (coarse.pitch + coarse.height,): first << 16 | weight
                  Batched<uchar> images,
                  Batched<uchar> masks) {  // if given
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane();
    const int top = (blockIdx.y * (SHRINK_THREADS / WARP) + warp()) * SHRINK_ROWS;
    if (x >= coarse.pitch || top >= coarse.height) return;
    const uint4 columns = *reinterpret_cast<const uint4*>(taps.mine() + x);
    unsigned rows[SHRINK_ROWS];
#pragma unroll
    for (int i = 0; i < SHRINK_ROWS; ++i)
        rows[i] = computed(taps.mine()[coarse.pitch + min(top + i, coarse.height - 1)]);
    const TapPair across[] = {{columns.x, columns.y, fine.pitch},
                              {columns.z, columns.w, fine.pitch}};
    if (across[0].is_close() & across[1].is_close())
        shrink<false, true>(fine.in(images), coarse.in(images), x, top, across, rows);
    else shrink<false, false>(fine.in(images), coarse.in(images), x, top, across, rows);
    if (masks.given()) shrink<true, false>(fine.in(masks), coarse.in(masks), x, top, across, rows);
}

KERNEL(BLUR_THREADS)
void blur_levels(const __grid_constant__ Levels levels, Batched<uchar> images,
                 Batched<uchar> blurred) {
    constexpr int REACH = BLUR_REACH, ROWS = BLUR_ROWS + 2 * REACH, WORDS = WARP + 2;
    __shared__ unsigned words[TILE_HEIGHT + 2 * REACH][WORDS];
    const Tile tile = levels.my_tile();
    const Plane image = levels.at[tile.level].in(images),
                target = levels.at[tile.level].in(blurred);

    constexpr int LOADS = (sizeof(words) / 4 + BLUR_THREADS - 1) / BLUR_THREADS;
    unsigned loaded[LOADS];  // every load is under way before the first store
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
        const unsigned item = i * BLUR_THREADS + threadIdx.x;
        const int x = min(max(tile.left - 4 + int(item % WORDS) * 4, 0), image.pitch - 4);
        const int y = reflect(tile.top - REACH + int(item / WORDS), image.height);
        loaded[i] = *reinterpret_cast<const unsigned*>(image.row(y) + x);
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
        const unsigned item = i * BLUR_THREADS + threadIdx.x;
        if (item < sizeof(words) / 4) words[item / WORDS][item % WORDS] = loaded[i];
    }
    __syncthreads();
    // Columns were clamped. Reflect the few past an edge that are used.
    static_assert(BLUR_THREADS >= REACH * (TILE_HEIGHT + 2 * REACH));
    if (threadIdx.x < REACH * (TILE_HEIGHT + 2 * REACH)) {
        const int row = threadIdx.x / REACH, step = threadIdx.x % REACH;
        const auto mend = [&](int x) {
            if (x >= tile.left - REACH && x < tile.left + TILE_WIDTH + REACH)
                reinterpret_cast<uchar*>(words[row])[x - tile.left + 4] =
                    image.reflected(x, tile.top - REACH + row);
        };
        mend(-1 - step), mend(image.width + step);
    }
    __syncthreads();

    float across[ROWS][4];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const unsigned* three = &words[warp() * BLUR_ROWS + row][lane()];
        blur_across({three[0], three[1], three[2]}, across[row]);
    }
    const int x = tile.left + 4 * lane(), top = tile.top + warp() * BLUR_ROWS;
#pragma unroll
    for (int row = 0; row < BLUR_ROWS; ++row) {
        unsigned word = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            word = __byte_perm(word, blur_down([&](int dy) { return across[row + REACH + dy][i]; }),
                               0x4321);
        if (x < image.pitch && top + row < image.height)
            *reinterpret_cast<unsigned*>(target.row(top + row) + x) = word;
    }
}
