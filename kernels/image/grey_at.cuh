// The grey level between an image's pixels. Outside the image, it is that of the nearest edge.
#pragma once
#include "common/common.cuh"

__device__ inline float grey_at(const Image& image, float2 at) {
    const Split x(fminf(fmaxf(at.x, 0), image.width - 1));
    const Split y(fminf(fmaxf(at.y, 0), image.height - 1));
    const uchar *top = image.origin.mine() + y.whole * image.pitch + x.whole,
                *bottom = top + image.pitch;
    const float upper = fmaf(x.rest, top[1] - top[0], top[0]);
    const float lower = fmaf(x.rest, bottom[1] - bottom[0], bottom[0]);
    return fmaf(y.rest, lower - upper, upper);
}

__device__ inline unsigned byte_at(const Image& image, float2 at) {
    return Split(grey_at(image, at) + 0.5f).whole;
}
