// Sparse optical flow (Lucas and Kanade 1981) on an image pyramid (Bouguet 2000), step for step as
// cv2.calcOpticalFlowPyrLK. One block tracks one point through every level; window.cuh says how its
// threads share the window. A launch lasts as long as its slowest point, so what counts is the
// latency of one step: a step reads only registers, and shared memory if it has crossed a pixel.
#pragma once
#include "flow/window.cuh"

constexpr int MAX_LEVELS = 13;         // the largest image, halved down to the smallest window
constexpr float SUM_SCALE = 0x1p-20f;  // undoes the fixed-point scale of a sum of products
constexpr float FLOAT_EPSILON = 0x1p-23f;
constexpr float OSCILLATION = 0.01f;  // pixels; two steps that cancel this nearly end a level

// Each level holds two frames for each camera: those of camera c are 2c and 2c + 1. In colour, a
// frame is CHANNELS images in a row.
struct Pyramids {
    Image levels[MAX_LEVELS];
    int top_level;
};

struct Criteria {
    int max_iterations;
    float epsilon_squared;
    float min_eigenvalue;
};

struct Similarity {
    float error;  // mean absolute difference, in grey levels
    float correlation;
};

class LucasKanade {
  public:
    Similarity similarity = {};
    float eigenvalue = 0;           // of the start's window, if that is in reach
    bool needs_eigenvalue = false;  // even where the guess is out of reach

    __device__ LucasKanade(const Pyramids& pyramids, Criteria criteria, WindowMemory& memory)
        : pyramids_(pyramids), criteria_(criteria), memory_(memory), sums_(memory) {}

    // Moves `point` from a guess to where `start` went, and returns cv2's status.
    // With `measure`, a found point has its `similarity` too.
    __device__ bool track(int from, int to, float2 start, float2& point, bool measure) {
        const int first_frame = 2 * blockIdx.z;
        point = scaled(point, pyramids_.top_level + 1);
        bool found = false;
        for (int level = pyramids_.top_level; level >= 0; --level) {
            point = make_float2(2 * point.x, 2 * point.y);
            found = refine(pyramids_.levels[level], first_frame + from, first_frame + to,
                           scaled(start, level), point, measure && level == 0);
        }
        return found;
    }

  private:
    static constexpr float HALF_WIDTH = (WINDOW_WIDTH - 1) * 0.5f;
    static constexpr float HALF_HEIGHT = (WINDOW_HEIGHT - 1) * 0.5f;

    __device__ static float2 scaled(float2 p, int halvings) {
        const float factor = __int_as_float((127 - halvings) << 23);
        return make_float2(p.x * factor, p.y * factor);
    }
    __device__ static float2 top_left(float2 centre) {
        return make_float2(centre.x - HALF_WIDTH, centre.y - HALF_HEIGHT);
    }

    // Moves the target tile if `corner` has left it. Returns false if the corner is out of reach.
    __device__ bool load_targets(const Corner& corner, const Image& image, int frame,
                                 TileView& view, Footprint (&targets)[THREAD_CELLS]) {
        if (!view.serves(corner)) {
            if (!corner.is_in_reach(image)) return false;
            view = TileView(corner, image);
            const TileLoad<TARGET_COPIES> load(image, frame, view);
            __syncthreads();
            load.store(memory_.target);
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < THREAD_CELLS; ++i)
            targets[i].load(memory_.target, view, corner, Cell(i));
        return true;
    }

    // One level. On failure `point` stays where it got to, and the next level starts from there.
    __device__ bool refine(const Image& image, int from, int to, float2 start, float2& point,
                           bool measure) {
        float2 at = top_left(point);
        const Corner source(top_left(start)), guess(at);
        eigenvalue = 0;
        const bool has_target = guess.is_in_reach(image);  // or else the first step fails
        if (!(source.is_in_reach(image) & (has_target | needs_eigenvalue))) return false;
        const TileView source_view(source, image);
        TileView view = has_target ? TileView(guess, image) : source_view;
        {
            const TileLoad<1> source_load(image, from, source_view);
            const TileLoad<TARGET_COPIES> target_load(image, to, view);
            __syncthreads();
            source_load.store(memory_.source);
            target_load.store(memory_.target);
            __syncthreads();
        }

        SourceCell cells[THREAD_CELLS];
        if (source.is_clear_of_edges(image)) {
#pragma unroll
            for (int i = 0; i < THREAD_CELLS; ++i)
                cells[i].sample_inside(memory_.source[0], source_view, source, Cell(i));
        } else {
#pragma unroll
            for (int i = 0; i < THREAD_CELLS; ++i)
                cells[i].sample(memory_.source[0], source_view, source, Cell(i), image);
        }
        int products[3] = {};
#pragma unroll
        for (int i = 0; i < THREAD_CELLS; ++i) {
            for_each_pixel([&](int row, int column) {
                const int x = cells[i].dx[row][column], y = cells[i].dy[row][column];
                products[0] += x * x, products[1] += x * y, products[2] += y * y;
            });
        }
        float tensor[3];
        sums_.add(products, tensor);
        const float xx = tensor[0] * SUM_SCALE, xy = tensor[1] * SUM_SCALE,
                    yy = tensor[2] * SUM_SCALE;
        const float determinant = xx * yy - xy * xy;
        eigenvalue = (yy + xx - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy)) / (2 * WINDOW_AREA);
        if (eigenvalue < criteria_.min_eigenvalue || determinant < FLOAT_EPSILON) return false;
        const float inverse = 1 / determinant * SUM_SCALE;

        // The inner loop has a single branch, since each costs a tenth of a step.
        Corner corner = guess;
        float2 step = make_float2(infinity(), infinity());
        int remaining = criteria_.max_iterations;
        bool converged, oscillates, done;
        Footprint targets[THREAD_CELLS];
        do {
            if (!load_targets(corner, image, to, view, targets)) return false;
            const int x = corner.x, y = corner.y;
            do {
                int mismatch[2] = {};
#pragma unroll
                for (int i = 0; i < THREAD_CELLS; ++i)
                    for_each_pixel([&](int row, int column) {
                        const int difference = cells[i].difference(targets[i], corner, row, column);
                        mismatch[0] += difference * cells[i].dx[row][column];
                        mismatch[1] += difference * cells[i].dy[row][column];
                    });
                float b[2];
                sums_.add_small(mismatch, b);
                const float2 last = step;
                step = make_float2((xy * b[1] - yy * b[0]) * inverse,
                                   (xy * b[0] - xx * b[1]) * inverse);
                at = make_float2(at.x + step.x, at.y + step.y);
                corner = Corner(at);
                converged = step.x * step.x + step.y * step.y <= criteria_.epsilon_squared;
                oscillates = fmaxf(fabsf(step.x + last.x), fabsf(step.y + last.y)) <= OSCILLATION;
                done = converged | oscillates | (--remaining == 0);
            } while (!done & (corner.x == x) & (corner.y == y));
            point = make_float2(at.x + HALF_WIDTH, at.y + HALF_HEIGHT);
        } while (!done);
        if (oscillates && !converged)
            point = make_float2(point.x - 0.5f * step.x, point.y - 0.5f * step.y);

        if (!measure) return true;
        const Corner end(top_left(point));
        if (!load_targets(end, image, to, view, targets)) return false;
        similarity = compare(cells, targets, end);
        return true;
    }

    __device__ Similarity compare(const SourceCell (&cells)[THREAD_CELLS],
                                  const Footprint (&targets)[THREAD_CELLS], const Corner& corner) {
        int parts[6] = {};
#pragma unroll
        for (int i = 0; i < THREAD_CELLS; ++i) {
            const Cell cell(i);
            for_each_pixel([&](int row, int column) {
                if (!cell.is_real || !cell.holds(row, column)) return;
                const int difference = cells[i].difference(targets[i], corner, row, column);
                const int a = cells[i].pixel(row, column), b = a + difference;
                parts[0] += abs(difference), parts[1] += a, parts[2] += b;
                parts[3] += a * a, parts[4] += b * b, parts[5] += a * b;
            });
        }
        float sums[6];
        sums_.add(parts, sums);
        const auto centred = [](float product, float a, float b) {
            return product - a * b * (1.0f / (CHANNELS * WINDOW_AREA));
        };
        const float spread =
            centred(sums[3], sums[1], sums[1]) * centred(sums[4], sums[2], sums[2]);
        const float correlation =
            spread > 0 ? centred(sums[5], sums[1], sums[2]) / sqrtf(spread) : 0;
        return {sums[0] / (CHANNELS * WINDOW_AREA << EXTRA_BITS), fmaxf(correlation, -1)};
    }

    const Pyramids& pyramids_;
    const Criteria criteria_;
    WindowMemory& memory_;
    WindowSums sums_;
};
