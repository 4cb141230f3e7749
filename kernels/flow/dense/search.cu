// The inverse search of DIS (Kroeger, Timofte, Dai and Van Gool 2016, Fast optical flow using dense
// inverse search): each patch takes the best of a few flows, and descends from there.
//
// cv2 hands flows from patch to patch in raster order. Here a pass reads only what an earlier
// launch wrote, so no order matters: the first tries the coarser level's flow at the patch and
// around it, and a later one tries its neighbours'. Eight lanes share a patch, a column each.
#include "flow/dense/patches.cuh"

constexpr int THREADS = 128;
constexpr int CANDIDATES = 5;  // the patch's own, and one from each side
// On the top level the sides offer this many pixels of motion, which a descent would not reach. As
// nothing speaks for them, they must halve the cost and gain this much on top.
constexpr float LEAP = 2, LEAP_GAIN = 16;
constexpr int MIN_PIXELS = 16;  // of a patch, that are in both frames
// Marquardt's damping, as a share of the trace, and a floor in squared grey levels. They keep a
// patch from sliding along an edge, or wandering over noise.
constexpr float DAMPING = 0.05f, MIN_DAMPING = 4;
constexpr float MIN_STEP = 0.02f;                   // pixels; a shorter one is the last
constexpr float MAX_COST = 1e6f, MIN_TEXTURE = 16;  // which keep a weight above zero

__device__ inline float patch_sum(float value) {
#pragma unroll
    for (int step = 1; step < PATCH; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

struct Match {
    float2 flow;
    float cost;       // the squared differences less their mean, for a whole patch; or infinite
    float2 gradient;  // of half the cost
};

class Patch {
  public:
    __device__ Patch(const Plane<float>& level, int left, int top)
        : target_(level.values.of(1 - blockIdx.z)),
          width_(level.width),
          height_(level.height),
          left_(left),
          top_(top) {
        const float* source = level.values.mine();
        const int x = left + column(), middle = min(x, width_ - 1);
        const int before = clamp(x - 1, width_), after = min(x + 1, width_ - 1);
        float changes[PATCH + 2], smoothed[PATCH + 2];
#pragma unroll
        for (int i = 0; i < PATCH + 2; ++i) {
            const int row = clamp(top - 1 + i, height_) * width_;
            const float a = __ldg(source + (row + before)), b = __ldg(source + (row + middle)),
                        c = __ldg(source + (row + after));
            changes[i] = c - a, smoothed[i] = fmaf(2, b, a + c);
            if (i >= 1 && i <= PATCH) pixels_[i - 1] = b;
        }
        float2 sum = {0, 0};
        float xx = 0, xy = 0, yy = 0;
#pragma unroll
        for (int i = 0; i < PATCH; ++i) {  // Sobel's derivatives
            const float2 slope = slopes_[i] =
                0.125f * float2{fmaf(2, changes[i + 1], changes[i] + changes[i + 2]),
                                smoothed[i + 2] - smoothed[i]};
            sum = sum + slope, xx = fmaf(slope.x, slope.x, xx);
            xy = fmaf(slope.x, slope.y, xy), yy = fmaf(slope.y, slope.y, yy);
        }
        sum = (1.0f / PATCH) * float2{patch_sum(sum.x), patch_sum(sum.y)};
        xx = fmaxf(patch_sum(xx) - sum.x * sum.x, 0), yy = fmaxf(patch_sum(yy) - sum.y * sum.y, 0);
        xy = patch_sum(xy) - sum.x * sum.y;
        texture_ = xx + yy;
        const float damping = fmaf(DAMPING, texture_, MIN_DAMPING);
        xx += damping, yy += damping;
        const float k = reciprocal(xx * yy - xy * xy);
        inverse_ = {k * yy, -k * xy, -k * xy, k * xx};
    }

    __device__ bool is_clear_of_edges(float2 flow) const {
        return (left_ + fminf(flow.x, 0) >= 0) & (top_ + fminf(flow.y, 0) >= 0) &
               (left_ + fmaxf(flow.x, 0) < width_ - PATCH) &
               (top_ + fmaxf(flow.y, 0) < height_ - PATCH);
    }

    // Near an edge, only the pixels that are in both frames count.
    template <bool NEAR_EDGE>
    __device__ Match match(float2 flow) const {
        const Split across(left_ + flow.x), down(top_ + flow.y);
        const int x = computed(across.whole + column()), y = computed(down.whole);
        float rows[PATCH + 1];
#pragma unroll
        for (int i = 0; i <= PATCH; ++i) {
            const float* row = computed(
                target_ + (NEAR_EDGE ? clamp(y + i, height_) * width_ : (y + i) * width_ + x));
            rows[i] = between(__ldg(row + (NEAR_EDGE ? clamp(x, width_) : 0)),
                              __ldg(row + (NEAR_EDGE ? clamp(x + 1, width_) : 1)), across.rest);
        }
        unsigned counted = ALL;  // a bit for each row of this column
        float pixels = PATCH * PATCH;
        if (NEAR_EDGE) {
            const unsigned columns = in_both(left_, across, width_);
            const unsigned lines = in_both(top_, down, height_);
            counted = columns >> column() & 1 ? lines : 0, pixels = __popc(columns) * __popc(lines);
        }
        float differences[PATCH], sum = 0;
#pragma unroll
        for (int i = 0; i < PATCH; ++i) {
            differences[i] = between(rows[i], rows[i + 1], down.rest) - pixels_[i];
            if (counted >> i & 1) sum += differences[i];
        }
        const float mean = patch_sum(sum) * reciprocal(pixels);
        float cost = 0, dx = 0, dy = 0;
#pragma unroll
        for (int i = 0; i < PATCH; ++i) {
            const float difference = counted >> i & 1 ? differences[i] - mean : 0;
            cost = fmaf(difference, difference, cost);
            dx = fmaf(difference, slopes_[i].x, dx), dy = fmaf(difference, slopes_[i].y, dy);
        }
        cost = patch_sum(cost) * (PATCH * PATCH - 1) * reciprocal(pixels - 1);
        return {flow, pixels >= MIN_PIXELS ? cost : infinity(), {patch_sum(dx), patch_sum(dy)}};
    }

    __device__ Match match(float2 flow) const {
        return __any_sync(ALL_LANES, !is_clear_of_edges(flow)) ? match<true>(flow)
                                                               : match<false>(flow);
    }

    // Gauss-Newton steps, to within a patch of the start. On fine texture they overshoot, so one
    // that raises the cost is tried again at half of its length.
    __device__ Match descend(Match best, int steps) const {
        const float2 start = best.flow;
        bool moving = best.cost < infinity();
        float share = 1;
        for (int i = 0; i < steps; ++i) {
            const float2 next = best.flow - share * (inverse_ * best.gradient);
            moving &= squared_distance(next, start) <= PATCH * PATCH;
            if (moving & (squared_distance(next, best.flow) < MIN_STEP * MIN_STEP))
                best.flow = next, moving = false;
            if (!__any_sync(ALL_LANES, moving)) break;
            const Match tried = match(moving ? next : start);
            if (moving & (tried.cost < best.cost)) best = tried;
            else share /= 2;
        }
        return best;
    }

    // A plain patch matches anywhere, so a low cost alone says little.
    __device__ float weight(const Match& match) const {
        return quick_sqrt(texture_ + MIN_TEXTURE) *
               reciprocal(1 + fminf(match.cost, MAX_COST) / (PATCH * PATCH));
    }

    __device__ static int column() { return threadIdx.x % PATCH; }

  private:
    static constexpr unsigned ALL = (1 << PATCH) - 1;

    // A bit for each of the patch's places along one axis that is inside the level at both ends.
    __device__ static unsigned in_both(int start, const Split& end, int count) {
        const int nearest = end.whole + (end.rest > 0.5f);
        const int first = min(max(-nearest, 0), PATCH);
        const int last = min(max(count - max(nearest, start), 0), PATCH);
        return ALL << first & ALL >> (PATCH - last);
    }

    const float* target_;
    int width_, height_, left_, top_;
    float pixels_[PATCH];
    float2 slopes_[PATCH];
    float texture_;
    Linear inverse_;
};

KERNEL(THREADS)
void search_patches(Plane<float> level, int stride, int steps,
                    int reach,                 // patches, to the candidates at the sides
                    Plane<PatchFlow> earlier,  // given for a later pass
                    Resized coarser,           // given for the first, but on the top level
                    Resized initial,           // given for the first, if the caller has one
                    Plane<PatchFlow> patches) {
    const int index = (blockIdx.x * THREADS + threadIdx.x) / PATCH;
    const int x = min(index, patches.width - 1), y = blockIdx.y;
    const bool is_top = !earlier.values.given() && !coarser.plane.values.given();

    // Each lane fetches one candidate.
    const int which = Patch::column();
    const int dx = (which == 1) - (which == 2), dy = (which == 3) - (which == 4);
    const float centre_x = (x + reach * dx) * stride + 0.5f * (PATCH - 1);
    const float centre_y = (y + reach * dy) * stride + 0.5f * (PATCH - 1);
    float2 offer = LEAP * make_float2(dx, dy);
    if (earlier.values.given())
        offer =
            earlier.at(clamp(x + reach * dx, patches.width), clamp(y + reach * dy, patches.height))
                .flow;
    else if (!is_top) offer = coarser.at(centre_x, centre_y);
    if (which == CANDIDATES) offer = initial.at(centre_x, centre_y);
    const auto candidate = [&](int i) {
        const int from = lane() - which + i;
        return float2{__shfl_sync(ALL_LANES, offer.x, from), __shfl_sync(ALL_LANES, offer.y, from)};
    };

    const Patch patch(level, x * stride, y * stride);
    Match best;
    const auto choose = [&](auto match) {
        best = match(candidate(0));
        // A patch that has left the frame has no say on where to, and keeps its flow.
        float bar = best.cost == infinity() ? 0 : is_top ? best.cost / 2 - LEAP_GAIN : best.cost;
#pragma unroll
        for (int i = 1; i < CANDIDATES; ++i) {
            const Match tried = match(candidate(i));
            if (tried.cost < bar) best = tried, bar = tried.cost;
        }
    };
    if (__any_sync(ALL_LANES, !patch.is_clear_of_edges(offer)))
        choose([&](float2 flow) { return patch.match<true>(flow); });
    else choose([&](float2 flow) { return patch.match<false>(flow); });
    if (initial.plane.values.given()) {
        const Match tried = patch.match(candidate(CANDIDATES));
        if (tried.cost < best.cost) best = tried;
    }

    best = patch.descend(best, steps);
    if (which == 0 && index < patches.width) patches.at(x, y) = {best.flow, patch.weight(best), 0};
}
