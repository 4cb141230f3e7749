// From the samples of samples.cu to the bytes that are tracked, and to where they may be.
#include "common/input_flags.cuh"
#include "image/samples.cuh"

constexpr int THREADS = 256;
constexpr int TILE_WIDTH = 128;  // a warp's 32 words
constexpr int TILE_HEIGHT = 32;
constexpr int ROWS = TILE_HEIGHT / (THREADS / WARP);  // of a thread
constexpr int FRAMES = 2;

// The second frame is not given for a lone image, and does not count until `started`, if given.
struct Step {
    Samples frames[FRAMES];
    Image images[FRAMES];
    Batched<int> started;
    Batched<int> input_flags;  // if given; a rejected frame changes neither image

    __device__ bool is_first() const { return started.given() && !*started.mine(); }
    __device__ Summary summary(int frame) const {
        const Batched<Summary>& summary = frames[frame].gaps.summary;
        const bool counts = summary.given() && (frame == 0 || !is_first());
        return counts ? *summary.mine() : Summary{};
    }
};

// A frame's samples as bytes.
struct Toned {
    const float* grey;
    const uchar* scaled;
    int pitch, width, height;
    bool is_scaled;
    Curve curve;

    __device__ unsigned byte(int at) const {
        return is_scaled ? scaled[at] : as_byte(curve.level(grey[at]));
    }
    __device__ unsigned word(int at) const {
        if (is_scaled) return *reinterpret_cast<const unsigned*>(scaled + at);
        const float4 four = *reinterpret_cast<const float4*>(grey + at);
        return as_byte(curve.level(four.x)) | as_byte(curve.level(four.y)) << 8 |
               as_byte(curve.level(four.z)) << 16 | as_byte(curve.level(four.w)) << 24;
    }
    __device__ bool is_hole(int at) const { return grey[at] != grey[at]; }

    // A mean of the data met in four directions, and where dead lines cross at the corners too,
    // weighted by their nearness.
    __device__ unsigned filled(int x, int y) const {
        int sum = FILL_GREY, weights = 1;
#pragma unroll
        for (int direction = 0; direction < 4; ++direction) {
            const int sign = direction % 2 ? -1 : 1;
            int weight = 0, met = 0;
#pragma unroll  // from far to near, so that every load is under way at once
            for (int distance = FILL_REACH; distance; distance /= 2) {
                const int column = direction < 2 ? x + sign * distance : x;
                const int row = direction < 2 ? y : y + sign * distance;
                const bool inside = unsigned(column) < width && unsigned(row) < height;
                const int at = inside ? row * pitch + column : y * pitch + x;
                if (!is_hole(at))
                    weight = FILL_REACH / distance * (FILL_REACH / distance), met = at;
            }
            if (weight) sum += weight * byte(met), weights += weight;
        }
        const bool is_crossing = weights <= FILL_REACH * FILL_REACH;  // no neighbour has data
        for (int corner = 0; corner < 4 && is_crossing; ++corner) {
            const int column = x + corner % 2 * 2 - 1, row = y + corner / 2 * 2 - 1;
            if (unsigned(column) < width && unsigned(row) < height &&
                !is_hole(row * pitch + column))
                sum += CORNER_WEIGHT * byte(row * pitch + column), weights += CORNER_WEIGHT;
        }
        return (sum + weights / 2) / weights;
    }
};

// Fills a step's images, borders too. blockIdx.y runs through the first's tiles, then the second's.
KERNEL(THREADS)
void apply_tone(const __grid_constant__ Step step, int bands) {  // rows of tiles in an image
    const Image& image = step.images[blockIdx.y / bands];
    const int frame = step.is_first() ? 0 : blockIdx.y / bands;  // both pyramids are built
    const Samples& samples = step.frames[frame];
    const int x = blockIdx.x * TILE_WIDTH + 4 * lane() - image.border;
    const int top = blockIdx.y % bands * TILE_HEIGHT + warp() * ROWS - image.border;
    const Summary own = step.summary(frame), shared = own.shared_with(step.summary(1 - frame));
    const bool rejected = !step.is_first() && is_rejected(step.input_flags);
    if (!own.present || rejected || x >= image.pitch - image.border) return;
    const Toned toned = {samples.grey.mine(), samples.scaled.mine(),  samples.pitch, image.width,
                         image.height,        shared.keeps_scaling(), Curve(shared)};
    unsigned words[ROWS] = {};  // every load is under way before the first store
    if (x >= 0 && x + 4 <= image.width) {
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
            words[i] = toned.word(reflect(top + i, image.height) * samples.pitch + x);
    } else {
#pragma unroll
        for (int i = 0; i < 4 * ROWS; ++i) {
            const int row = reflect(top + i / 4, image.height),
                      column = reflect(x + i % 4, image.width);
            words[i / 4] |= toned.byte(row * samples.pitch + column) << i % 4 * 8;
        }
    }
    uchar* first = image.origin.mine() + top * image.pitch + x;
    const int rows = min(ROWS, image.height + image.border - top);
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (i < rows) *reinterpret_cast<unsigned*>(first + i * image.pitch) = words[i];
    if (!(own.has & HOLES)) return;
#pragma unroll 1
    for (int i = 0; i < 4 * rows; ++i) {
        const int row = reflect(top + i / 4, image.height),
                  column = reflect(x + i % 4, image.width);
        if (toned.is_hole(row * samples.pitch + column))
            first[i / 4 * image.pitch + i % 4] = toned.filled(column, row);
    }
}

// The gaps that begin in a cell, which may be outside the image.
__device__ inline int count_gaps(const Samples& samples, const Image& image, int x, int y) {
    if (x < 0 || y < 0 || 2 * x >= image.width || 2 * y >= image.height) return 0;
    unsigned rows[3] = {};  // a bit for each hole
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int column = 2 * x + i % 3, row = 2 * y + i / 3;
        const bool inside = column < image.width && row < image.height;
        const float grey = inside ? samples.grey.mine()[row * samples.pitch + column] : 0;
        rows[i / 3] |= (grey != grey) << i % 3;
    }
    const unsigned pairs = (rows[0] & rows[1]) | (rows[1] & rows[2]) << 4;
    return __popc(pairs & pairs >> 1);
}

constexpr int MAX_REACH = 25;  // cells

// Writes `near` for a frame's gaps, and keeps corners off its holes and away from them. A block
// takes a tile of pixels: it adds gaps up along rows of cells, and then down.
KERNEL(THREADS)
void mark_gaps(Samples samples,
               int reach,       // cells
               Image mask,      // bytes of 0 and 1; or only the size
               int is_given) {  // by the caller; or else it is written whole
    constexpr int ACROSS = TILE_WIDTH / 2, DOWN = TILE_HEIGHT / 2;
    __shared__ uchar counts[DOWN + 2 * MAX_REACH][ACROSS + 2 * MAX_REACH];
    __shared__ uchar along[DOWN + 2 * MAX_REACH][ACROSS];
    const Gaps& gaps = samples.gaps;
    const int has = gaps.summary.mine()->has, left = blockIdx.x * ACROSS, top = blockIdx.y * DOWN;
    if (!(has & HOLES)) {
        const int x = blockIdx.x * TILE_WIDTH + threadIdx.x % 8 * 16;
        const int y = blockIdx.y * TILE_HEIGHT + threadIdx.x / 8;
        constexpr unsigned ONES = 0x01010101;
        if (mask.origin.given() && !is_given && x < mask.pitch && y < mask.height)
            *reinterpret_cast<uint4*>(mask.origin.mine() + y * mask.pitch + x) = {ONES, ONES, ONES,
                                                                                  ONES};
        return;
    }
    const int side = 2 * reach + 1, columns = ACROSS + 2 * reach, rows = DOWN + 2 * reach;
    for (int i = threadIdx.x; i < rows * columns; i += THREADS)
        counts[i / columns][i % columns] =
            count_gaps(samples, mask, left - reach + i % columns, top - reach + i / columns);
    __syncthreads();
    for (int i = threadIdx.x; i < rows * ACROSS; i += THREADS) {
        int sum = 0;
        for (int step = 0; step < side; ++step) sum += counts[i / ACROSS][i % ACROSS + step];
        along[i / ACROSS][i % ACROSS] = sum;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < DOWN * ACROSS; i += THREADS) {
        const int x = left + i % ACROSS, y = top + i / ACROSS;
        int sum = 0;
        for (int step = 0; step < side; ++step) sum += along[i / ACROSS + step][i % ACROSS];
        const bool near = sum > side * side / CELLS_PER_GAP;
        if (x < gaps.columns && y < gaps.rows) gaps.near.mine()[y * gaps.columns + x] = near;
        for (int pixel = 0; pixel < 4 && mask.origin.given(); ++pixel) {
            const int column = 2 * x + pixel % 2, row = 2 * y + pixel / 2;
            if (column >= mask.pitch || row >= mask.height) continue;
            const float grey =
                samples.grey.mine()[row * samples.pitch + min(column, mask.width - 1)];
            uchar& allowed = mask.origin.mine()[row * mask.pitch + column];
            allowed = !near && grey == grey && (!is_given || allowed);
        }
    }
}

// As undo_rejected in ingest.cu, for the samples. A thread copies a cell at a time.
KERNEL(THREADS)
void undo_samples(Batched<int> input_flags, Batched<int> started, Samples previous,
                  Samples samples) {
    if (!is_rejected(input_flags) || !*started.mine()) return;
    const Summary summary = *previous.gaps.summary.mine();
    if (blockIdx.x == 0 && threadIdx.x == 0) *samples.gaps.summary.mine() = summary;
    const int columns = samples.gaps.columns, cells = summary.present * columns * samples.gaps.rows;
    for (int cell = blockIdx.x * THREADS + threadIdx.x; cell < cells; cell += THREADS * gridDim.x) {
        for (int pixel = 0; pixel < 4; ++pixel) {
            const int at =
                (cell / columns * 2 + pixel / 2) * samples.pitch + cell % columns * 2 + pixel % 2;
            samples.grey.mine()[at] = previous.grey.mine()[at];
            samples.scaled.mine()[at] = previous.scaled.mine()[at];
        }
    }
}

// For corner_response: nothing responds where no corner could be.
KERNEL(THREADS)
void mask_values(Image mask, Batched<float> values) {  // (height, width)
    const int at = blockIdx.x * THREADS + threadIdx.x, y = at / mask.width;
    if (y < mask.height && !mask.origin.mine()[y * mask.pitch + at % mask.width])
        values.mine()[at] = 0;
}
