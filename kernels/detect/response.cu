// The corner response for any BLOCK; response.cuh has the measures. A block of threads puts the
// gradients of one tile in shared memory, and a thread then sums for a short column of pixels.
#include "common/output.cuh"
#include "detect/response.cuh"

constexpr int THREADS = 256;
constexpr int TILE_WIDTH = 64;
constexpr int TILE_HEIGHT = 32;
constexpr int ROWS_PER_THREAD = TILE_HEIGHT / (THREADS / TILE_WIDTH);
constexpr int HALO_WIDTH = TILE_WIDTH + BLOCK - 1, HALO_HEIGHT = TILE_HEIGHT + BLOCK - 1;
// Gradients are made in vertical runs, which may end below the halo.
constexpr int RUNS = THREADS / HALO_WIDTH, RUN = (HALO_HEIGHT + RUNS - 1) / RUNS;

// Sums up to one row of a block.
struct RowSum {
    float biased = SUM_BIAS, fine = 0;

    __device__ void operator+=(float term) {
        const float next = biased + term;
        fine += term - (next - biased);
        biased = next;
    }
    __device__ FineSum sum() const { return {biased - SUM_BIAS, fine}; }
};

// Walks down a column that is well inside the image. `step` is from the last row to the one read.
struct InnerWalk {
    const uchar* at;
    int pitch;
    static constexpr int step = 1;

    __device__ InnerWalk(const Image& image, int x, int y)
        : at(image.origin.mine() + y * image.pitch + x), pitch(image.pitch) {}
    __device__ Across read() const { return {float(at[-1]), float(at[0]), float(at[1]), true}; }
    __device__ void advance() { at += pitch; }
};

// The same for any column, turning back at the top and the bottom.
struct EdgeWalk {
    const uchar* origin;
    int pitch, height, middle, left, right, row, step;
    bool fused;

    __device__ EdgeWalk(const Image& image, int x, int y)
        : origin(image.origin.mine()),
          pitch(image.pitch),
          height(image.height),
          middle(reflect(x, image.width)),
          left(reflect(middle - 1, image.width)),
          right(reflect(middle + 1, image.width)),
          row(reflect(y, height)),
          step(reflect(y + 1, height) - row),
          fused(middle < image.width / OPENCV_VECTOR * OPENCV_VECTOR) {}
    __device__ Across read() const {
        const uchar* line = origin + row * pitch;
        return {float(line[left]), float(line[middle]), float(line[right]), fused};
    }
    __device__ void advance() {
        if (unsigned(row + step) >= unsigned(height)) step = -step;
        row += step;
    }
};

// Writes the gradients of a run to a column of the tile. The walk starts one row above it.
// OpenCV reflects the gradients themselves, so a walk that goes up must not change their sign.
template <class Walk>
__device__ inline void sobel(Walk walk, float2* column) {
    Across above = walk.read();
    walk.advance();
    Across level = walk.read();
#pragma unroll
    for (int row = 0; row < RUN; ++row) {
        walk.advance();
        const Across below = walk.read();
        const float down = below.smoothed - above.smoothed;
        column[row * HALO_WIDTH] =
            make_float2(fmaf(above.difference + below.difference, SOBEL_SCALE,
                             level.difference * (2 * SOBEL_SCALE)),
                        walk.step < 0 ? -down : down);
        above = level, level = below;
    }
}

KERNEL(THREADS)
void corner_response(Image image, int harris, float harris_k, ResponseMap response,
                     Batched<int> tally,   // (TALLY_WORDS,), zeroed here, if given
                     Batched<int> wanted,  // (1,), if given: zero if no corner is
                     Output output,
                     Batched<Output> forwarded) {  // (1,), if given: for common/publish.cu
    __shared__ float2 gradients[RUNS * RUN][HALO_WIDTH];
    const int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT;
    clear_tally(tally);
    forward_output(output, forwarded);
    if (wanted.given() && *wanted.mine() == 0) return;
    if (left >= image.width || top >= image.height) return;

    if (threadIdx.x < RUNS * HALO_WIDTH) {
        const int x0 = left - BLOCK / 2, y0 = top - BLOCK / 2;
        const int column = threadIdx.x % HALO_WIDTH, row = threadIdx.x / HALO_WIDTH * RUN;
        const int x = x0 + column, y = y0 + row - 1;
        if (x0 > 0 && x0 + HALO_WIDTH < image.width / OPENCV_VECTOR * OPENCV_VECTOR && y0 > 0 &&
            y0 + RUNS * RUN < image.height)
            sobel(InnerWalk(image, x, y), &gradients[row][column]);
        else sobel(EdgeWalk(image, x, y), &gradients[row][column]);
    }
    __syncthreads();

    const int column = threadIdx.x % TILE_WIDTH, first = threadIdx.x / TILE_WIDTH * ROWS_PER_THREAD;
    FineSum xx[ROWS_PER_THREAD], xy[ROWS_PER_THREAD], yy[ROWS_PER_THREAD];
#pragma unroll
    for (int row = 0; row < ROWS_PER_THREAD + BLOCK - 1; ++row) {
        RowSum row_xx, row_xy, row_yy;
#pragma unroll 3
        for (int i = 0; i < BLOCK; ++i) {
            const float2 g = gradients[first + row][column + i];
            row_xx += g.x * g.x, row_xy += g.x * g.y, row_yy += g.y * g.y;
        }
#pragma unroll
        for (int i = 0; i < ROWS_PER_THREAD; ++i) {
            if (row == i) xx[i] = row_xx.sum(), xy[i] = row_xy.sum(), yy[i] = row_yy.sum();
            if (row > i && row < i + BLOCK)
                xx[i] += row_xx.sum(), xy[i] += row_xy.sum(), yy[i] += row_yy.sum();
        }
    }

    const int x = left + column, y = top + first;
    if (x >= response.pitch) return;
    float values[ROWS_PER_THREAD];
    if (harris) {
#pragma unroll
        for (int i = 0; i < ROWS_PER_THREAD; ++i)
            values[i] = harris_measure(xx[i].rounded(), xy[i].rounded(), yy[i].rounded(), harris_k);
    } else {
#pragma unroll
        for (int i = 0; i < ROWS_PER_THREAD; ++i)
            values[i] = smaller_eigenvalue(xx[i].rounded(), xy[i].rounded(), yy[i].rounded());
    }
    float* const first_value = response.values.mine() + (y * response.pitch + x);
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i)
        if (y + i < response.height) first_value[i * response.pitch] = values[i];
}
