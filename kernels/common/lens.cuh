// From a pixel to its ray. OpenCV's pinhole (Brown 1966) and fisheye (Kannala and Brandt 2006)
// models are inverted by iteration; a fisheye is radial too, in angles rather than their tangents.
// The double-sphere (Usenko, Demmel and Cremers 2018) and extended unified (Khomutenko, Garcia and
// Martinet 2016) models share one closed form.
#pragma once
#include "common/planar.cuh"

constexpr int AXES = 2;
constexpr int MATRIX_ELEMENTS = 9;
constexpr int NUMERATOR_TERMS = 4;
constexpr int DENOMINATOR_TERMS = 3;
constexpr int PRISM_TERMS = 4;

constexpr int MAX_TRIALS = 64;              // a point that has an inverse takes about five
constexpr float CONVERGED = 2e-7f;          // a step, as a share of the distorted radius
constexpr float TOLERANCE = 1e-5f;          // a residual, as a share of that radius or of 1
constexpr float RIGHT_ANGLE = 1.57079637f;  // the first float past it

// `Lens` in tracker/_contract/settings.py.
struct Lens {
    float focal[AXES];
    float centre[AXES];
    float untilt[MATRIX_ELEMENTS];
    float numerator[NUMERATOR_TERMS];
    float denominator[DENOMINATOR_TERMS];
    float tangential[AXES];
    float prism[PRISM_TERMS];
    float reach;
    int fisheye;
    int unified;
    float xi;
    float alpha;
    float beta;
};

struct Distorted {
    float2 image;
    float xx, xy, yx, yy;  // the Jacobian
};

__device__ inline Distorted distort(const Lens& lens, float2 point) {
    const float x = point.x, y = point.y, s = squared_norm(point);
    const float *a = lens.numerator, *b = lens.denominator, *prism = lens.prism;
    const float p1 = lens.tangential[0], p2 = lens.tangential[1];
    const float below = 1 + s * (b[0] + s * (b[1] + s * b[2]));
    const float gain = (1 + s * (a[0] + s * (a[1] + s * (a[2] + s * a[3])))) / below;
    const float rise = a[0] + s * (2 * a[1] + s * (3 * a[2] + s * 4 * a[3]));
    const float slope = (rise - gain * (b[0] + s * (2 * b[1] + s * 3 * b[2]))) / below;
    const float scale = gain + 2 * (p2 * x + p1 * y);
    const float2 image = make_float2(x * scale + s * (p2 + prism[0] + s * prism[1]),
                                     y * scale + s * (p1 + prism[2] + s * prism[3]));
    // Twice the derivatives of the two by s.
    const float u = 2 * (x * slope + p2 + prism[0] + 2 * s * prism[1]);
    const float v = 2 * (y * slope + p1 + prism[2] + 2 * s * prism[3]);
    return {image, scale + (u + 2 * p2) * x, u * y + 2 * p1 * x, v * x + 2 * p2 * y,
            scale + (v + 2 * p1) * y};
}

// Newton's method from the centre. A step is halved until it comes nearer without crossing a fold,
// so the answer is never one of those beyond.
__device__ inline float2 invert(const Lens& lens, float2 target) {
    const float size = squared_norm(target);
    float2 point = make_float2(0, 0), step = target;
    float min_residual = size;
#pragma unroll 1
    for (int i = 0; i < MAX_TRIALS && squared_norm(step) > CONVERGED * CONVERGED * size; ++i) {
        const float2 trial = make_float2(point.x + step.x, point.y + step.y);
        const Distorted at = distort(lens, trial);
        const float dx = target.x - at.image.x, dy = target.y - at.image.y;
        const float residual = dx * dx + dy * dy, determinant = at.xx * at.yy - at.xy * at.yx;
        if (squared_norm(trial) < lens.reach * lens.reach && determinant > 0 &&
            residual < min_residual) {
            point = trial, min_residual = residual;
            step = make_float2((at.yy * dx - at.xy * dy) / determinant,
                               (at.xx * dy - at.yx * dx) / determinant);
        } else {
            step = make_float2(step.x / 2, step.y / 2);
        }
    }
    const bool solved = min_residual / fmaxf(size, 1) <= TOLERANCE * TOLERANCE;
    return solved ? point : nowhere();
}

// A pixel's direction, at any length. It is NaN where the lens has no inverse.
struct Ray {
    float x, y, z;

    // Where it meets the plane z = 1, or NaN.
    __device__ float2 normalised() const { return z > 0 ? make_float2(x / z, y / z) : nowhere(); }
    __device__ Ray unit() const {
        const float length = sqrtf(x * x + y * y + z * z);
        return {x / length, y / length, z / length};
    }
};

__device__ inline Ray no_ray() { return {not_a_number(), not_a_number(), not_a_number()}; }

__device__ inline Ray unproject_unified(const Lens& lens, float2 image) {
    const float xi = lens.xi, alpha = lens.alpha;
    const float x = image.x / (1 + xi), y = image.y / (1 + xi), s = x * x + y * y;
    const float root = sqrtf(1 - (2 * alpha - 1) * lens.beta * s);
    const float z = (1 - alpha * alpha * lens.beta * s) / (alpha * root + 1 - alpha);
    const float scale = (z * xi + sqrtf(z * z + (1 - xi * xi) * s)) / (z * z + s);
    return scale > 0 ? Ray{scale * x, scale * y, scale * z - xi} : no_ray();
}

__device__ inline Ray unproject(const Lens& lens, float2 pixel) {
    const float x = (pixel.x - lens.centre[0]) / lens.focal[0];
    const float y = (pixel.y - lens.centre[1]) / lens.focal[1];
    const auto row = [&](int i) {
        return lens.untilt[i] * x + lens.untilt[i + 1] * y + lens.untilt[i + 2];
    };
    if (!(row(6) > 0)) return no_ray();  // past the horizon of a tilted sensor
    const float2 image = make_float2(row(0) / row(6), row(3) / row(6));
    if (lens.unified) return unproject_unified(lens, image);
    const float2 point = invert(lens, image);
    if (!exists(point)) return no_ray();
    if (!lens.fisheye) return {point.x, point.y, 1};
    const float angle = sqrtf(squared_norm(point));
    const float scale = angle > 0 ? tanf(angle) / angle : 1;
    const float side = angle >= RIGHT_ANGLE ? -1 : 1;  // behind the camera, a tangent is negative
    return {side * point.x * scale, side * point.y * scale, side};
}
