// Read one element of a caller's array, whatever its type.
#pragma once
#include "common/common.cuh"

enum NumberType { U8, BOOL, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64 };

__device__ inline float from_half(unsigned bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = __uint_as_float((exponent + 127 - 15) << 23 | fraction << 13);
    if (exponent == 0) size = fraction * 0x1p-24f;
    if (exponent == 31) size = fraction ? not_a_number() : infinity();
    return bits >> 15 ? -size : size;
}

template <class T = float>
__device__ inline T load_number(const char* at, int type) {
    switch (type) {
        case U8: return *reinterpret_cast<const uchar*>(at);
        case BOOL: return *at != 0;
        case I8: return *reinterpret_cast<const signed char*>(at);
        case U16: return *reinterpret_cast<const unsigned short*>(at);
        case I16: return *reinterpret_cast<const short*>(at);
        case U32: return *reinterpret_cast<const unsigned*>(at);
        case I32: return *reinterpret_cast<const int*>(at);
        case U64: return *reinterpret_cast<const uint64*>(at);
        case I64: return *reinterpret_cast<const int64*>(at);
        case F16: return from_half(*reinterpret_cast<const unsigned short*>(at));
        case F32: return *reinterpret_cast<const float*>(at);
        default: return *reinterpret_cast<const double*>(at);
    }
}
