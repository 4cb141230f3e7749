// The CUDA built-ins that the kernels use, for g++. A block's threads run as fibres (fibres.cpp).
#pragma once
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __grid_constant__
#define __noinline__
#define __launch_bounds__(...)
// Blocks run one at a time, so a static serves. The section lets each block start with poison.
#define __shared__ static __attribute__((section("emulated_shared")))

struct Index {
    unsigned x, y, z;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) int2 {
    int x, y;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
inline float2 make_float2(float x, float y) { return {x, y}; }
inline int2 make_int2(int x, int y) { return {x, y}; }

extern Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
// Waits for the whole block, and returns how many threads passed true.
int block_barrier(bool flag);
// Waits for the whole warp, and returns what each of its 32 lanes passed.
const unsigned* warp_exchange(unsigned mask, unsigned value);
// Returns null, or what went wrong.
const char* run(void (*thread)(void**), void** arguments, Index grid, unsigned threads,
                char* shared, std::size_t shared_bytes, unsigned seed);

template <class To, class From>
To bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <class T>
T from_lane(unsigned mask, T value, unsigned lane) {
    unsigned words[sizeof(T) / 4];
    std::memcpy(words, &value, sizeof value);
    for (unsigned& word : words) word = warp_exchange(mask, word)[lane % 32];
    std::memcpy(&value, words, sizeof value);
    return value;
}

template <class... Parameters, std::size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
int parameter_size(void (*)(Parameters...), unsigned index) {
    const int sizes[] = {sizeof(Parameters)...};
    return index < sizeof...(Parameters) ? sizes[index] : 0;
}
}  // namespace emulator

extern "C" char __start_emulated_shared[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_emulated_shared[] __attribute__((weak, visibility("hidden")));

// The entry points that Python calls for one kernel.
#define EMULATE(kernel)                                                                       \
    extern "C" const char* run_##kernel(void** arguments, unsigned x, unsigned y, unsigned z, \
                                        unsigned threads, unsigned seed) {                    \
        return emulator::run([](void** given) { emulator::call(kernel, given); }, arguments,  \
                             {x, y, z}, threads, __start_emulated_shared,                     \
                             __stop_emulated_shared - __start_emulated_shared, seed);         \
    }                                                                                         \
    extern "C" int parameter_size_##kernel(unsigned index) {                                  \
        return emulator::parameter_size(kernel, index);                                       \
    }

inline void __syncthreads() { emulator::block_barrier(false); }
inline int __syncthreads_count(int flag) { return emulator::block_barrier(flag); }
inline int __syncthreads_or(int flag) { return __syncthreads_count(flag) != 0; }
inline void __syncwarp() { emulator::warp_exchange(~0u, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
    return emulator::from_lane(mask, value, lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return emulator::from_lane(mask, value, threadIdx.x ^ flip);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by) {
    return emulator::from_lane(mask, value,
                               threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by) {
    return emulator::from_lane(mask, value,
                               threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}
inline unsigned __ballot_sync(unsigned mask, int flag) {
    const unsigned* flags = emulator::warp_exchange(mask, flag != 0);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= flags[lane] << lane;
    return ballot;
}
inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }

// Fibres switch only at the calls above, so these need no lock.
template <class T> T atomicExch(T* at, T value) { return std::exchange(*at, value); }
template <class T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <class T> T atomicOr(T* at, T value) { return std::exchange(*at, *at | value); }
template <class T> T atomicMax(T* at, T value) {
    return std::exchange(*at, T(*at > value ? *at : value));
}
template <class T> T atomicMin(T* at, T value) {
    return std::exchange(*at, T(*at < value ? *at : value));
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T __ldg(const T* at) { return *at; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __float_as_int(float x) { return emulator::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits<float>(x); }
using std::abs;
inline int __float2int_rn(float x) { return int(std::nearbyint(x)); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline float __fadd_rd(float a, float b) {
    const float sum = a + b, part = sum - a;
    const float error = (a - (sum - part)) + (b - part);  // exact
    return error < 0 ? std::nextafter(sum, -INFINITY) : sum;
}

inline unsigned __vabsdiffu4(unsigned a, unsigned b) {
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= unsigned(abs(int(a >> shift & 255) - int(b >> shift & 255))) << shift;
    return result;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned word = 0;
    for (int i = 0; i < 4; ++i)
        word |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return word;
}
