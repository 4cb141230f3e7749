// Copy the luma of a decoder's surface, whatever its strides, straight into a result's block,
// without gaps. A thread writes four bytes.
#include "common/output.cuh"

constexpr int THREADS = 256;
constexpr int BYTES_PER_THREAD = 4;

// Strides are in bytes, and may be negative. RGB is three planes: green, blue and red.
struct Plane {
    const uchar* data;
    int64 row_stride;
    int64 column_stride;
    int64 plane_stride;  // zero if the plane is luma already
};

// Samples of more than 8 bits fill 16 from the top.
__device__ inline unsigned sample_at(const uchar* at, int bits) {
    return bits == 8 ? *at : *reinterpret_cast<const unsigned short*>(at) >> (16 - bits);
}

__device__ inline unsigned luma_at(const uchar* at, int64 plane_stride, int bits) {
    const unsigned first = sample_at(at, bits);
    if (plane_stride == 0) return first;
    const unsigned blue = sample_at(at + plane_stride, bits);
    const unsigned red = sample_at(at + 2 * plane_stride, bits);
    return (3735 * blue + 19235 * first + 9798 * red + (1 << 14)) >> 15;  // as OpenCV's grey
}

KERNEL(THREADS)
void copy_luma(Plane plane, int width, int height, int bits,
               int offset,  // bytes from the start of the block
               Output output) {
    const int thread = blockIdx.x * THREADS + threadIdx.x;
    const int size = bits == 8 ? 1 : 2, count = BYTES_PER_THREAD / size, first = count * thread;
    if (first >= width * height) return;
    unsigned word = 0;
    for (int i = 0; i < count; ++i) {
        const int pixel = min(first + i, width * height - 1), y = pixel / width;
        const int64 at = y * plane.row_stride + (pixel - y * width) * plane.column_stride;
        word |= luma_at(plane.data + at, plane.plane_stride, bits) << 8 * size * i;
    }
    *reinterpret_cast<unsigned*>(output.device + offset + BYTES_PER_THREAD * thread) = word;
}
