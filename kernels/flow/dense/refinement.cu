// The variational refinement of DIS: constancy of brightness and of its gradient, and a smooth
// flow, each under a robust penalty (Brox, Bruhn, Papenberg and Weickert 2004), with the data terms
// normalised by the gradient (Zimmer, Bruhn and Weickert 2011). The weights are cv2's.
//
// A block does every iteration on its own tile, and gives up a margin of it, where it lacked its
// neighbours' changes. Each iteration warps the second frame anew, where cv2 warps once, and then
// takes a few red-black sweeps of over-relaxation. A thread has a red pixel and the black one above
// or below it. The launcher defines SIDE, the tile's.
#include "flow/dense/plane.cuh"

constexpr int THREADS = SIDE * SIDE / 2;
constexpr int MARGIN = 4;
constexpr int SWEEPS = 3;
constexpr float OVER_RELAXATION = 1.8f;
constexpr float NOISE = 0.5f;     // grey levels a pixel; a fainter gradient is not normalised
constexpr float DAMPING = 0.01f;  // holds a pixel that nothing else does

// Each is half of cv2's alpha, gamma or delta. `softness` is its epsilon, squared.
struct Penalties {
    float smoothness;
    float gradient;
    float brightness;
    float softness;
};

struct Tile {  // shared
    float2 flows[SIDE * SIDE];
    float means[SIDE * SIDE];    // of the first frame and the warped second
    float changes[SIDE * SIDE];  // from the one to the other
    float ties[SIDE * SIDE];     // the smoothness's weight, to the right and downward
};

// Catmull and Rom's, for four pixels from one before the place. A bilinear warp blurs by the
// fraction of a pixel, which biases the flow.
struct Cubic {
    float weights[4];

    __device__ explicit Cubic(float t) {
        const float u = 1 - t, bend = -0.5f * t * u;
        weights[0] = bend * u, weights[3] = bend * t;
        weights[1] = fmaf(bend, fmaf(3, t, -2), u), weights[2] = fmaf(bend, fmaf(3, u, -2), t);
    }
    template <class Reader>
    __device__ float blend(Reader at) const {
        return fmaf(weights[3], at(3),
                    fmaf(weights[2], at(2), fmaf(weights[1], at(1), weights[0] * at(0))));
    }
};

__device__ inline float warped(const Plane<float>& level, float2 place) {
    const float* pixels = level.values.of(1 - blockIdx.z);
    const int width = level.width, height = level.height;
    const Split across(fminf(fmaxf(place.x, -1), width)), down(fminf(fmaxf(place.y, -1), height));
    const Cubic along(across.rest), between_rows(down.rest);
    const int x = across.whole - 1, y = down.whole - 1;
    if ((unsigned(x) < width - 3) & (unsigned(y) < height - 3))
        return between_rows.blend([&](int j) {
            const float* row = pixels + ((y + j) * width + x);
            return along.blend([&](int i) { return __ldg(row + i); });
        });
    return between_rows.blend([&](int j) {
        const int row = clamp(y + j, height) * width;
        return along.blend([&](int i) { return __ldg(pixels + (row + clamp(x + i, width))); });
    });
}

// The part of the tile that is inside the level. Its edges repeat, and nothing is tied across them.
struct Bounds {
    int left, top, right, bottom;
};

class Pixel {
  public:
    float2 flow;

    // One outside the level does the work of the nearest inside, and writes nothing.
    __device__ Pixel(int x, int y, const Bounds& bounds)
        : bounds_(bounds),
          x_(min(max(x, bounds.left), bounds.right)),
          y_(min(max(y, bounds.top), bounds.bottom)),
          is_real_(x == x_ && y == y_) {}

    __device__ void load(const Plane<float>& level, const Plane<float2>& start, int2 origin,
                         Tile& tile) {
        place_ = make_float2(origin.x + x_, origin.y + y_);
        grey_ = level.at(origin.x + x_, origin.y + y_),
        flow = start.at(origin.x + x_, origin.y + y_);
        if (is_real_) tile.flows[at(0, 0)] = flow;
    }

    __device__ void warp(const Plane<float>& level, const Penalties& penalties, Tile& tile) {
        const float2 end = place_ + flow;
        const float there = warped(level, end);
        is_seen_ = (end.x >= -0.5f) & (end.y >= -0.5f) & (end.x <= level.width - 0.5f) &
                   (end.y <= level.height - 0.5f);
        const float2 across = tile.flows[at(1, 0)] - flow, down = tile.flows[at(0, 1)] - flow;
        const float roughness =
            fmaf(across.x, across.x,
                 fmaf(across.y, across.y,
                      fmaf(down.x, down.x, fmaf(down.y, down.y, penalties.softness))));
        if (!is_real_) return;
        tile.means[at(0, 0)] = 0.5f * (there + grey_), tile.changes[at(0, 0)] = there - grey_;
        tile.ties[at(0, 0)] = penalties.smoothness * rsqrtf(roughness);
    }

    __device__ void linearise(const Penalties& penalties, const Tile& tile) {
        const auto mean = [&](int dx, int dy) { return tile.means[at(dx, dy)]; };
        const auto change = [&](int dx, int dy) { return tile.changes[at(dx, dy)]; };
        const Constancy brightness(
            {0.5f * (mean(1, 0) - mean(-1, 0)), 0.5f * (mean(0, 1) - mean(0, -1))}, change(0, 0));
        const float xx = 0.25f * fmaf(-2, mean(0, 0), mean(2, 0) + mean(-2, 0));
        const float yy = 0.25f * fmaf(-2, mean(0, 0), mean(0, 2) + mean(0, -2));
        const float xy = 0.25f * (mean(1, 1) - mean(-1, 1) - (mean(1, -1) - mean(-1, -1)));
        const Constancy across({xx, xy}, 0.5f * (change(1, 0) - change(-1, 0)));
        const Constancy down({xy, yy}, 0.5f * (change(0, 1) - change(0, -1)));
        const float of_brightness =
            penalties.brightness * rsqrtf(brightness.cost() + penalties.softness);
        const float of_gradient =
            penalties.gradient * rsqrtf(across.cost() + down.cost() + penalties.softness);

        Linear data = {DAMPING, 0, 0, DAMPING};
        float2 pull = {0, 0};
        brightness.add(is_seen_ ? of_brightness : 0, data, pull);
        across.add(is_seen_ ? of_gradient : 0, data, pull);
        down.add(is_seen_ ? of_gradient : 0, data, pull);
        constant_ = data * flow - pull, coupling_ = data.xy;

        const float own = tile.ties[at(0, 0)];
        ties_[0] = x_ > bounds_.left ? tile.ties[at(-1, 0)] : 0;
        ties_[1] = y_ > bounds_.top ? tile.ties[at(0, -1)] : 0;
        ties_[2] = x_ < bounds_.right ? own : 0, ties_[3] = y_ < bounds_.bottom ? own : 0;
        const float tied = ties_[0] + ties_[1] + ties_[2] + ties_[3];
        gain_ = OVER_RELAXATION * float2{reciprocal(data.xx + tied), reciprocal(data.yy + tied)};
    }

    __device__ void relax(Tile& tile) {
        if (!is_real_) return;
        const int sides[] = {at(-1, 0), at(0, -1), at(1, 0), at(0, 1)};
        float2 sum = constant_;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float2 other = tile.flows[sides[i]];
            sum = {fmaf(ties_[i], other.x, sum.x), fmaf(ties_[i], other.y, sum.y)};
        }
        flow.x = fmaf(gain_.x, fmaf(-coupling_, flow.y, sum.x), (1 - OVER_RELAXATION) * flow.x);
        flow.y = fmaf(gain_.y, fmaf(-coupling_, flow.x, sum.y), (1 - OVER_RELAXATION) * flow.y);
        tile.flows[at(0, 0)] = flow;
    }

    __device__ void store(const Plane<float2>& refined, int2 origin) const {
        if (is_real_ && unsigned(x_ - MARGIN) < SIDE - 2 * MARGIN &&
            unsigned(y_ - MARGIN) < SIDE - 2 * MARGIN)
            refined.at(origin.x + x_, origin.y + y_) = flow;
    }

  private:
    // Something that should not change along the flow: slope . step + change = 0.
    struct Constancy {
        float2 slope;
        float change, normaliser;

        __device__ Constancy(float2 gradient, float difference)
            : slope(gradient),
              change(difference),
              normaliser(
                  reciprocal(fmaf(slope.x, slope.x, fmaf(slope.y, slope.y, NOISE * NOISE)))) {}
        __device__ float cost() const { return change * change * normaliser; }
        __device__ void add(float weight, Linear& data, float2& pull) const {
            const float2 weighted = weight * normaliser * slope;
            data.xx = fmaf(weighted.x, slope.x, data.xx),
            data.yy = fmaf(weighted.y, slope.y, data.yy);
            data.xy = data.yx = fmaf(weighted.x, slope.y, data.xy);
            pull = {fmaf(weighted.x, change, pull.x), fmaf(weighted.y, change, pull.y)};
        }
    };

    __device__ int at(int dx, int dy) const {
        const int x = dx < 0   ? max(x_ + dx, bounds_.left)
                      : dx > 0 ? min(x_ + dx, bounds_.right)
                               : x_;
        const int y = dy < 0   ? max(y_ + dy, bounds_.top)
                      : dy > 0 ? min(y_ + dy, bounds_.bottom)
                               : y_;
        return y * SIDE + x;
    }

    const Bounds& bounds_;
    const int x_, y_;  // in the tile
    const bool is_real_;
    bool is_seen_;
    float2 place_, constant_, gain_;
    float grey_, coupling_, ties_[4];
};

KERNEL(THREADS)
void refine_flow(Plane<float> level, Plane<float2> start, Penalties penalties, int iterations,
                 Plane<float2> refined) {
    __shared__ Tile tile;
    const int2 origin = make_int2(blockIdx.x * (SIDE - 2 * MARGIN) - MARGIN,
                                  blockIdx.y * (SIDE - 2 * MARGIN) - MARGIN);
    const Bounds bounds = {max(-origin.x, 0), max(-origin.y, 0),
                           min(level.width - origin.x, SIDE) - 1,
                           min(level.height - origin.y, SIDE) - 1};
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE * 2;
    Pixel red(x, y + x % 2, bounds), black(x, y + 1 - x % 2, bounds);
    red.load(level, start, origin, tile), black.load(level, start, origin, tile);
    __syncthreads();
    for (int iteration = 0; iteration < iterations; ++iteration) {
        red.warp(level, penalties, tile), black.warp(level, penalties, tile);
        __syncthreads();
        red.linearise(penalties, tile), black.linearise(penalties, tile);
#pragma unroll
        for (int sweep = 0; sweep < SWEEPS; ++sweep) {
            red.relax(tile);
            __syncthreads();
            black.relax(tile);
            __syncthreads();
        }
    }
    red.store(refined, origin), black.store(refined, origin);
}
