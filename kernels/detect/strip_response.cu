// The corner response for a small BLOCK, in half the instructions of response.cu; response.cuh has
// the measures. A warp walks down a strip with four columns in each lane, and keeps its sums in
// registers. The first and last lanes only supply their neighbours.
#define RESIDENT_BLOCKS 3
#include "common/output.cuh"
#include "detect/response.cuh"

constexpr int THREADS = 128;
constexpr int COLUMNS = 4;  // of a lane
constexpr int STRIP_WIDTH = 120;
constexpr int MAX_BLOCK = 5;       // the registers hold all but one of a square's rows
constexpr int BEFORE = BLOCK / 2;  // a square's pixels to the left of its own, and above
static_assert(STRIP_WIDTH == (WARP - 2) * COLUMNS && BLOCK <= MAX_BLOCK);

__device__ inline float from_left(float value) { return __shfl_up_sync(ALL_LANES, value, 1); }
__device__ inline float from_right(float value) { return __shfl_down_sync(ALL_LANES, value, 1); }

// Reads a lane's columns, row after row, turning back at the top and the bottom. With AT_SIDE the
// strip may reach past the image, or into the ends of rows that OpenCV rounds otherwise.
template <bool AT_SIDE>
class Walk {
  public:
    __device__ Walk(const Image& image, int x, int y)
        : origin_(image.origin.mine()),
          pitch_(image.pitch),
          height_(image.height),
          row_(reflect(y, height_)),
          step_(reflect(y + 1, height_) - row_) {
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) {
            columns_[i] = AT_SIDE ? reflect(x + i, image.width) : x + i;
            mirrored_[i] = AT_SIDE && reflect(x + i + 1, image.width) < columns_[i];
            fused_[i] = !AT_SIDE || columns_[i] < image.width / OPENCV_VECTOR * OPENCV_VECTOR;
        }
        load();
    }

    // Gives the next row, and starts to load the one after. Returns -1 if it lies above the last.
    __device__ float read(Across (&row)[COLUMNS]) {
        float pixels[COLUMNS + 2];
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i)
            pixels[i + 1] = AT_SIDE ? loaded_[i] : loaded_[0] >> 8 * i & 255;
        const float direction = step_ < 0 ? -1 : 1;
        if (unsigned(row_ + step_) >= unsigned(height_)) step_ = -step_;
        row_ += step_;
        load();
        pixels[0] = from_left(pixels[COLUMNS]), pixels[COLUMNS + 1] = from_right(pixels[1]);
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) {
            const float left = pixels[i], right = pixels[i + 2];
            row[i] = Across(mirrored_[i] ? right : left, pixels[i + 1], mirrored_[i] ? left : right,
                            fused_[i]);
        }
        return direction;
    }

  private:
    __device__ void load() {
        const uchar* line = origin_ + row_ * pitch_;
        if (!AT_SIDE) loaded_[0] = *reinterpret_cast<const unsigned*>(line + columns_[0]);
#pragma unroll
        for (int i = 0; AT_SIDE && i < COLUMNS; ++i) loaded_[i] = line[columns_[i]];
    }

    const uchar* const origin_;
    const int pitch_, height_;
    int row_, step_, columns_[COLUMNS];
    bool mirrored_[COLUMNS], fused_[COLUMNS];
    unsigned loaded_[COLUMNS];
};

// One entry of the tensor, for a lane's columns.
class SquareSums {
  public:
    // Adds a row's term to a column. The sums of the last BLOCK rows are then ready for `across`.
    __device__ void add(int column, float term) {
        const float coarse = (term + SUM_BIAS) - SUM_BIAS;
        const FineSum split = {coarse, term - coarse};
#pragma unroll
        for (int i = BLOCK - 1; i > 0; --i) down_[i][column] = down_[i - 1][column] + split;
        down_[0][column] = split;
    }

    __device__ void across(float (&sums)[COLUMNS]) const {
        const FineSum(&own)[COLUMNS] = down_[BLOCK - 1];
        FineSum row[COLUMNS + BLOCK - 1];
#pragma unroll
        for (int i = 0; i < COLUMNS + BLOCK - 1; ++i) {
            const FineSum theirs = own[(i - BEFORE + COLUMNS) % COLUMNS];
            if (i < BEFORE) row[i] = {from_left(theirs.coarse), from_left(theirs.fine)};
            else if (i < BEFORE + COLUMNS) row[i] = theirs;
            else row[i] = {from_right(theirs.coarse), from_right(theirs.fine)};
        }
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) {
            FineSum sum = row[i] + row[i + 1];
#pragma unroll
            for (int j = 2; j < BLOCK; j += 2)
                sum += j + 1 < BLOCK ? row[i + j] + row[i + j + 1] : row[i + j];
            sums[i] = sum.rounded();
        }
    }

  private:
    FineSum down_[BLOCK][COLUMNS] = {};  // of the last 1, 2, ... rows
};

template <bool AT_SIDE>
__device__ inline void respond(const Image& image, int x, int top, int bottom, bool harris,
                               float harris_k, const ResponseMap& response) {
    Walk<AT_SIDE> walk(image, x, top - BEFORE - 1);
    Across above[COLUMNS], level[COLUMNS], below[COLUMNS];
    walk.read(above), walk.read(level);
    SquareSums xx, xy, yy;
    const bool writes = lane() > 0 && lane() < WARP - 1 && x < response.width;
    float* line = response.values.mine() + (top * response.pitch + x);
#pragma unroll 2
    for (int y = top - (BLOCK - 1); y < bottom; ++y) {
        // OpenCV reflects the gradients themselves. A walk that goes up gives y's the wrong sign,
        // and giving x's the wrong one too costs nothing.
        const float scale = walk.read(below) * SOBEL_SCALE;
#pragma unroll
        for (int i = 0; i < COLUMNS; ++i) {
            const float dx = fmaf(above[i].difference + below[i].difference, scale,
                                  level[i].difference * (2 * scale));
            const float dy = below[i].smoothed - above[i].smoothed;
            xx.add(i, dx * dx), xy.add(i, dx * dy), yy.add(i, dy * dy);
            above[i] = level[i], level[i] = below[i];
        }
        if (y < top) continue;
        float a[COLUMNS], b[COLUMNS], c[COLUMNS], values[COLUMNS];
        xx.across(a), xy.across(b), yy.across(c);
        if (harris) {
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i)
                values[i] = harris_measure(a[i], b[i], c[i], harris_k);
        } else {
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i) values[i] = smaller_eigenvalue(a[i], b[i], c[i]);
        }
        if (response.pitch % COLUMNS == 0) {
            if (writes)
                *reinterpret_cast<float4*>(line) = {values[0], values[1], values[2], values[3]};
        } else {
#pragma unroll
            for (int i = 0; i < COLUMNS; ++i)
                if (writes && x + i < response.width) line[i] = values[i];
        }
        line += response.pitch;
    }
}

KERNEL(THREADS)
void strip_response(Image image, int rows,  // of a strip
                    int harris, float harris_k, ResponseMap response,
                    Batched<int> tally,   // (TALLY_WORDS,), zeroed here, if given
                    Batched<int> wanted,  // (1,), if given: zero if no corner is
                    Output output,
                    Batched<Output> forwarded) {  // (1,), if given: for common/publish.cu
    clear_tally(tally);
    forward_output(output, forwarded);
    if (wanted.given() && *wanted.mine() == 0) return;
    const int left = blockIdx.x * STRIP_WIDTH - COLUMNS, x = left + lane() * COLUMNS;
    const int top = __shfl_sync(ALL_LANES, (blockIdx.y * (THREADS / WARP) + warp()) * rows, 0);
    const int bottom = min(top + rows, image.height);
    if (top >= bottom || left + COLUMNS >= image.width) return;
    if (left >= 0 && left + WARP * COLUMNS <= image.width / OPENCV_VECTOR * OPENCV_VECTOR)
        respond<false>(image, x, top, bottom, harris, harris_k, response);
    else respond<true>(image, x, top, bottom, harris, harris_k, response);
}
