// The variational refinement of DIS: constancy of brightness and of its gradient, and a smooth
// flow, each under a robust penalty (Brox, Bruhn, Papenberg and Weickert 2004), with the data terms
// normalised by the gradient (Zimmer, Bruhn and Weickert 2011).
//
// A block does every iteration on its own tile, whose margin lacks its neighbours' changes. Each
// iteration warps the second frame anew, where cv2 warps once, and then takes a few red-black
// sweeps of over-relaxation. A thread has a red pixel and the black one above or below it. The
// launcher defines SIDE, the tile's.
#define RESIDENT_BLOCKS (2048 / (SIDE * SIDE))
#include "flow/dense/spline.cuh"

constexpr int THREADS = SIDE * SIDE / 2;
constexpr int MARGIN = 4, INNER = SIDE - 2 * MARGIN;
constexpr int SWEEPS = 3;
constexpr float OVER_RELAXATION = 1.8f;
constexpr float NOISE = 0.5f;     // grey levels a pixel; a fainter gradient is not normalised
constexpr float DAMPING = 0.01f;  // holds a pixel that nothing else does

// From cv2's alpha, gamma, delta and epsilon; the last is squared.
struct Penalties {
    float smoothness;
    float gradient;
    float brightness;
    float softness;
};

// The tile is inside a border as wide as the derivatives reach, so that no reader needs bounds.
constexpr int BORDER = 2, PITCH = SIDE + BORDER, PLACES = (SIDE + 2 * BORDER) * PITCH + BORDER;

struct Tile {  // shared
    float2 flows[PLACES];
    float means[PLACES];    // of the first frame and the warped second
    float changes[PLACES];  // from the one to the other
    float ties[PLACES];     // the smoothness's weight, to the right and downward

    __device__ static int place(int x, int y) { return (y + BORDER) * PITCH + x + BORDER; }
};

class Pixel {
  public:
    // One outside the level repeats the nearest inside. Nothing is tied across the edges of the
    // level or of the tile, and the tile's rim has no derivatives.
    __device__ Pixel(int x, int y, const Plane<float>& level, const Plane<float2>& start,
                     Tile& tile)
        : tile_(tile), at_(Tile::place(x, y)) {
        const int column = blockIdx.x * INNER - MARGIN + x, row = blockIdx.y * INNER - MARGIN + y;
        const int near_x = clamp(column, level.width), near_y = clamp(row, level.height);
        const auto is_inside_rim = [&](int rim) {
            return (unsigned(x - rim) < SIDE - 2 * rim) & (unsigned(y - rim) < SIDE - 2 * rim);
        };
        nearest_ = Tile::place(x + near_x - column, y + near_y - row);
        is_tied_[0] = x > 0 && column > 0, is_tied_[2] = x < SIDE - 1 && column < level.width - 1;
        is_tied_[1] = y > 0 && row > 0, is_tied_[3] = y < SIDE - 1 && row < level.height - 1;
        has_derivatives_ = is_inside_rim(BORDER), is_inner_ = is_inside_rim(MARGIN);
        place_ = make_float2(near_x, near_y), grey_ = softened(level, near_x, near_y);
        flow_ = start.at(near_x, near_y);
    }

    __device__ void publish() { tile_.flows[at_] = flow_; }

    __device__ float2 end() {
        flow_ = tile_.flows[nearest_];
        return place_ + flow_;
    }

    // `there` is the second frame at this pixel's end.
    __device__ void compare(float there, const Penalties& penalties) {
        const float2 across = tile_.flows[at_ + is_tied_[2]] - flow_;
        const float2 down = tile_.flows[at_ + is_tied_[3] * PITCH] - flow_;
        const float roughness =
            fmaf(across.x, across.x,
                 fmaf(across.y, across.y,
                      fmaf(down.x, down.x, fmaf(down.y, down.y, penalties.softness))));
        tile_.means[at_] = 0.5f * (there + grey_), tile_.changes[at_] = there - grey_;
        tile_.ties[at_] = penalties.smoothness * rsqrtf(roughness);
    }

    __device__ void linearise(const Plane<float>& level, const Penalties& penalties) {
        const auto mean = [&](int dx, int dy) { return tile_.means[at_ + dy * PITCH + dx]; };
        const auto change = [&](int dx, int dy) { return tile_.changes[at_ + dy * PITCH + dx]; };
        const Constancy brightness(
            {0.5f * (mean(1, 0) - mean(-1, 0)), 0.5f * (mean(0, 1) - mean(0, -1))}, change(0, 0));
        const float xx = 0.25f * fmaf(-2, mean(0, 0), mean(2, 0) + mean(-2, 0));
        const float yy = 0.25f * fmaf(-2, mean(0, 0), mean(0, 2) + mean(0, -2));
        const float xy = 0.25f * (mean(1, 1) - mean(-1, 1) - (mean(1, -1) - mean(-1, -1)));
        const Constancy across({xx, xy}, 0.5f * (change(1, 0) - change(-1, 0)));
        const Constancy down({xy, yy}, 0.5f * (change(0, 1) - change(0, -1)));
        const bool counts =
            has_derivatives_ & is_within(place_ + flow_, level.width, level.height, 0.5f);
        const float of_brightness =
            counts ? penalties.brightness * rsqrtf(brightness.cost() + penalties.softness) : 0;
        const float of_gradient =
            counts ? penalties.gradient * rsqrtf(across.cost() + down.cost() + penalties.softness)
                   : 0;

        Linear data = {DAMPING, 0, 0, DAMPING};
        float2 pull = {0, 0};
        brightness.add(of_brightness, data, pull);
        across.add(of_gradient, data, pull), down.add(of_gradient, data, pull);
        constant_ = data * flow_ - pull, coupling_ = data.xy;

        const float ties[] = {tile_.ties[at_ - 1], tile_.ties[at_ - PITCH], tile_.ties[at_],
                              tile_.ties[at_]};
#pragma unroll
        for (int i = 0; i < 4; ++i) ties_[i] = is_tied_[i] ? ties[i] : 0;
        const float tied = ties_[0] + ties_[1] + ties_[2] + ties_[3];
        gain_ = OVER_RELAXATION * float2{reciprocal(data.xx + tied), reciprocal(data.yy + tied)};
    }

    __device__ void relax() {
        constexpr int SIDES[] = {-1, -PITCH, 1, PITCH};
        float2 sum = constant_;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float2 other = tile_.flows[at_ + SIDES[i]];
            sum = {fmaf(ties_[i], other.x, sum.x), fmaf(ties_[i], other.y, sum.y)};
        }
        flow_.x = fmaf(gain_.x, fmaf(-coupling_, flow_.y, sum.x), (1 - OVER_RELAXATION) * flow_.x);
        flow_.y = fmaf(gain_.y, fmaf(-coupling_, flow_.x, sum.y), (1 - OVER_RELAXATION) * flow_.y);
        if (at_ == nearest_) publish();
    }

    __device__ void store_inner(const Plane<float2>& refined) const {
        if (is_inner_ && at_ == nearest_) refined.at(place_.x, place_.y) = flow_;
    }
    __device__ float2 flow() const { return flow_; }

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
            data.xx = fmaf(weighted.x, slope.x, data.xx);
            data.yy = fmaf(weighted.y, slope.y, data.yy);
            data.xy = data.yx = fmaf(weighted.x, slope.y, data.xy);
            pull = {fmaf(weighted.x, change, pull.x), fmaf(weighted.y, change, pull.y)};
        }
    };

    Tile& tile_;
    const int at_;
    int nearest_;
    bool is_tied_[4], has_derivatives_, is_inner_;  // the ties go left, up, right and down
    float2 place_, flow_, constant_, gain_;
    float grey_, coupling_, ties_[4];
};

KERNEL(THREADS)
void refine_flow(Plane<float> level, Plane<float2> start, Penalties penalties, int iterations,
                 int keeps_margins,  // then `refined` has whole tiles side by side
                 Plane<float2> refined) {
    __shared__ Tile tile;
    const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE * 2;
    Pixel red(x, y + x % 2, level, start, tile), black(x, y + 1 - x % 2, level, start, tile);
    for (int i = threadIdx.x; i < PLACES; i += THREADS)
        tile.flows[i] = {0, 0}, tile.means[i] = tile.changes[i] = tile.ties[i] = 0;
    __syncthreads();
    red.publish(), black.publish();
    __syncthreads();
    for (int iteration = 0; iteration < iterations; ++iteration) {
        Surroundings of_red(level, red.end()), of_black(level, black.end());
        if (__any_sync(ALL_LANES,
                       !(of_red.is_clear_of_edges(level) & of_black.is_clear_of_edges(level))))
            of_red.load<true>(level), of_black.load<true>(level);
        else of_red.load<false>(level), of_black.load<false>(level);
        red.compare(of_red.interpolated(), penalties);
        black.compare(of_black.interpolated(), penalties);
        __syncthreads();
        red.linearise(level, penalties), black.linearise(level, penalties);
#pragma unroll
        for (int sweep = 0; sweep < SWEEPS; ++sweep) {
            red.relax();
            __syncthreads();
            black.relax();
            __syncthreads();
        }
    }
    if (!keeps_margins) {
        red.store_inner(refined), black.store_inner(refined);
        return;
    }
    refined.at(blockIdx.x * SIDE + x, blockIdx.y * SIDE + y + x % 2) = red.flow();
    refined.at(blockIdx.x * SIDE + x, blockIdx.y * SIDE + y + 1 - x % 2) = black.flow();
}

// Where a coordinate of the level is among whole tiles: in one, or in two that overlap.
struct Fade {
    int first, second;
    float share;

    __device__ Fade(unsigned at, int length) {
        const int tile = (at + MARGIN) / INNER, within = (at + MARGIN) % INNER;
        const int place = tile * SIDE + within;
        first = tile > 0 && within < 2 * MARGIN ? place - 2 * MARGIN : place;
        second = place < length ? place : first, share = (within + 0.5f) / (2 * MARGIN);
    }
};

// Fades each tile into the next. A cut would show as a grid in the flow's derivatives.
// A thread has one pixel.
KERNEL(THREADS)
void join_tiles(Plane<float2> tiles, Plane<float2> refined) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= refined.width) return;
    const Fade x(column, tiles.width), y(blockIdx.y, tiles.height);
    const auto along = [&](int row) {
        return between(tiles.at(x.first, row), tiles.at(x.second, row), x.share);
    };
    refined.at(column, blockIdx.y) = between(along(y.first), along(y.second), y.share);
}
