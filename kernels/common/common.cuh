// Types and small helpers that every kernel uses.
//
// The runtime reads each KERNEL's parameters, and the structs among them, from the source text.
// Such a struct lists its data first, one member to a declaration.
#pragma once

using uchar = unsigned char;
using int64 = long long;
using uint64 = unsigned long long;

#ifdef RESIDENT_BLOCKS  // of one multiprocessor; it is defined to ration the registers
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, RESIDENT_BLOCKS)
#else
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// One array for each camera of a batch. The camera is blockIdx.z. A null address means "not given".
template <class T>
struct Batched {
    char* address;
    int64 stride;  // bytes

    __device__ T* of(int camera) const { return reinterpret_cast<T*>(address + camera * stride); }
    __device__ T* mine() const { return of(blockIdx.z); }
    __device__ bool given() const { return address != nullptr; }
};

// A grey image inside a border of reflected pixels, so that readers need no bounds logic.
// Rows run from -border to height + border, and columns from -border to pitch - border.
struct Image {
    Batched<uchar> origin;  // pixel (0, 0), 16-byte aligned
    int pitch;              // bytes, a multiple of 16
    int width;
    int height;
    int border;  // pixels, a multiple of 16
};

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline int warp() { return threadIdx.x / WARP; }
__device__ inline float infinity() { return __uint_as_float(0x7f800000u); }
__device__ inline float not_a_number() { return __uint_as_float(0x7fc00000u); }

// Has a value worked out here and once. The compiler may otherwise redo that at each of its uses.
__device__ inline int computed(int value) {
#ifdef __CUDA_ARCH__
    asm("" : "+r"(value));
#endif
    return value;
}

template <class T>
__device__ inline T* computed(T* pointer) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(pointer));
#endif
    return pointer;
}

// These two are good to two units in the last place. Exact ones take several times as long, most of
// it for a branch to their rare cases.
__device__ inline float reciprocal(float value) {
#ifdef __CUDA_ARCH__
    return __fdividef(1, value);
#else
    return 1 / value;
#endif
}

__device__ inline float quick_sqrt(float value) {
#ifdef __CUDA_ARCH__
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return sqrtf(value);
#endif
}

// c + the dot product of two words' unsigned bytes.
__device__ inline unsigned dot4(unsigned a, unsigned b, unsigned c) {
#ifdef __CUDA_ARCH__  // NVRTC declares __dp4a, but has no body for it before 12.3
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
#else
    for (int shift = 0; shift < 32; shift += 8) c += uchar(a >> shift) * uchar(b >> shift);
#endif
    return c;
}

// c + the dot product of two signed 16-bit weights with the low or the high two bytes of `pixels`.
template <bool HIGH>
__device__ inline int dot2(unsigned weights, unsigned pixels, int c) {
#ifdef __CUDA_ARCH__  // CUDA has no intrinsic for mixed signs
    if (HIGH) asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(weights), "r"(pixels));
    else asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(c) : "r"(weights), "r"(pixels));
    return c;
#else
    if (HIGH) pixels >>= 16;
    return c + short(weights) * uchar(pixels) + short(weights >> 16) * uchar(pixels >> 8);
#endif
}

// A coordinate as a whole pixel and the rest. Adding ROUNDER leaves an integer in a float's low
// bits, several times sooner than a conversion does. Huge or NaN comes out as a huge integer.
constexpr float ROUNDER = 0x1.8p23f;

struct Split {
    int whole;
    float rest;

    __device__ explicit Split(float at) {
        const float shifted = __fadd_rd(at, ROUNDER);
        whole = __float_as_uint(shifted) - __float_as_uint(ROUNDER);
        rest = at - (shifted - ROUNDER);
    }
};

// OpenCV's BORDER_REFLECT_101: ... 2 1 | 0 1 2 ... n-1 | n-2 ...
__device__ inline int reflect(int i, int n) {
    if (n == 1) return 0;
    while (unsigned(i) >= unsigned(n)) i = i < 0 ? -i : 2 * (n - 1) - i;
    return i;
}

__device__ inline bool is_inside(float2 p, const Image& image) {
    return p.x >= 0 && p.y >= 0 && p.x <= image.width - 1 && p.y <= image.height - 1;
}

__device__ inline float square(float value) { return value * value; }

__device__ inline float squared_distance(float2 a, float2 b) {
    const float dx = a.x - b.x, dy = a.y - b.y;
    return dx * dx + dy * dy;
}
