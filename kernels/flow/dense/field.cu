// What is done with a finished field: marking where it cannot be trusted, and moving points by it.
// A thread has one pixel, or one point.
#include "common/input_flags.cuh"
#include "flow/dense/plane.cuh"
#include "image/gaps.cuh"

constexpr int THREADS = 256;
// A round trip may miss by the root of SLACK plus this share of both flows' squared lengths
// (Sundaram, Brox and Keutzer 2010, Dense point trajectories by GPU-accelerated large displacement
// optical flow).
constexpr float SHARE = 0.01f, SLACK = 0.5f;
constexpr int ERROR_REACH = 3;  // pixels; a sample's error is over 7x7

KERNEL(THREADS)
void check_field(Plane<float2> flows,  // forward, and backward if `consistent` is given
                 Gaps first, Gaps second,
                 Batched<uchar> consistent,  // (height, width), if given
                 Output output) {            // the forward flow, with NaN near a gap
    const int x = blockIdx.x * THREADS + threadIdx.x, y = blockIdx.y, at = y * flows.width + x;
    if (x >= flows.width) return;
    const float2 flow = flows.at(x, y), start = make_float2(x, y), end = start + flow;
    const bool has_data = !first.are_near(start) && !second.are_near(end);
    reinterpret_cast<float2*>(output.device)[at] = has_data ? flow : nowhere();
    if (!consistent.given()) return;
    const float2 back = flows.interpolated(end, 1);
    consistent.mine()[at] =
        has_data && is_within(end, flows.width, flows.height, 0.5f) &&
        squared_norm(flow + back) <= SHARE * (squared_norm(flow) + squared_norm(back)) + SLACK;
}

// A `FlowField` on the device.
struct Field {
    const char* flow;         // float2 (height, width)
    const uchar* frames;      // (2, height, pitch)
    const uchar* consistent;  // (height, width), if given
    const int* input_flags;
    int pitch;
    int width;
    int height;

    __device__ float grey(int frame, float2 p) const {
        return bilinear(frames + frame * height * pitch, pitch, width, height, p);
    }
    __device__ float error(float2 start, float2 end) const {
        float sum = 0;
        for (int y = -ERROR_REACH; y <= ERROR_REACH; ++y)
#pragma unroll
            for (int x = -ERROR_REACH; x <= ERROR_REACH; ++x)
                sum += fabsf(grey(1, end + make_float2(x, y)) - grey(0, start + make_float2(x, y)));
        return sum / square(2 * ERROR_REACH + 1);
    }
};

KERNEL(THREADS)
void sample_field(Field field,
                  Batched<int> count,          // (1,)
                  Batched<float2> starts,      // (count,)
                  Batched<float2> points,      // (count,)
                  Batched<uchar> found,        // (count,)
                  Batched<float> errors,       // (count,)
                  Batched<int> input_flags) {  // (1,), if given
    const int row = blockIdx.x * THREADS + threadIdx.x, width = field.width, height = field.height;
    if (row == 0 && input_flags.given())
        *input_flags.mine() = has_failed(field.input_flags) ? FAULT : 0;
    if (row >= *count.mine()) return;
    const Plane<float2> flow = {{const_cast<char*>(field.flow), 0}, width, height};
    const float2 start = starts.mine()[row], end = start + flow.interpolated(start, 0);
    bool good = is_within(start, width, height, 0) && is_within(end, width, height, 0);
    if (good && field.consistent)
        good = field.consistent[int(start.y + 0.5f) * width + int(start.x + 0.5f)];
    points.mine()[row] = end;
    found.mine()[row] = good;
    errors.mine()[row] = good ? field.error(start, end) : infinity();
}
