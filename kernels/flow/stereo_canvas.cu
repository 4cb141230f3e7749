// Two canted views on one canvas of the frame's size, where they look as parallel cameras' would.
// The left view is only shifted, by whole pixels. The right one is redrawn as the left lens would
// see it from the right camera's place, so that the two agree at infinity.
//
// draw_views and blank_views: a thread takes one pixel, borders too, and blockIdx.y is the view.
// place_tracks and finish_matches: a thread takes one track.
#include "common/lens.cuh"
#include "image/gaps.cuh"
#include "image/grey_at.cuh"

constexpr int THREADS = 256;
constexpr int GRID_STEP = 4;  // pixels; a lens bends a line by hundredths of a pixel over so many
constexpr int BLANK = 128;    // the grey of no contrast
constexpr int MAX_LEVELS = 13;

// `Canvas` in tracker/_contract/stereo_canvas.py.
struct Canvas {
    Batched<float2> offset;    // (1,)
    Batched<float2> vergence;  // (1,)
    Batched<float2> grid;      // (rows, columns)
    int columns;

    // The point is on the canvas.
    __device__ float2 to_right(float2 point) const {
        const Split x(point.x / GRID_STEP), y(point.y / GRID_STEP);
        const float2 *top = grid.mine() + y.whole * columns + x.whole, *bottom = top + columns;
        const auto between = [](float2 a, float2 b, float share) { return a + share * (b - a); };
        const float2 upper = between(top[0], top[1], x.rest);
        return between(upper, between(bottom[0], bottom[1], x.rest), y.rest);
    }
    __device__ float2 to_view(int view, float2 point) const {
        return view ? to_right(point) : point - *offset.mine();
    }
};

// In each, view v of camera c is image 2c + v.
struct Levels {
    Image at[MAX_LEVELS];
    int count;
};

// This thread's pixel of a level, and the point of the canvas that it shows.
struct Pixel {
    uchar* address = nullptr;  // if the level has too few
    float2 point;

    __device__ Pixel(const Image& image, int level) {
        const int index = blockIdx.x * THREADS + threadIdx.x;
        if (index >= image.pitch * (image.height + 2 * image.border)) return;
        const int x = index % image.pitch - image.border, y = index / image.pitch - image.border;
        address = image.origin.of(2 * blockIdx.z + blockIdx.y) + y * image.pitch + x;
        point = make_float2(reflect(x, image.width) << level, reflect(y, image.height) << level);
    }
};

KERNEL(THREADS)
void draw_views(Canvas canvas, Image left, Image right,
                Image views) {  // as one of `Levels`
    const Pixel pixel(views, 0);
    if (!pixel.address) return;
    const float2 source = canvas.to_view(blockIdx.y, pixel.point);
    *pixel.address = blockIdx.y ? byte_at(right, source) : byte_at(left, source);
}

// What a camera does not see must not pull at a window. It is blanked once contrast has been
// normalised, which would otherwise make an edge of its outline.
KERNEL(THREADS)
void blank_views(Canvas canvas, const __grid_constant__ Levels levels) {
    for (int level = 0; level < levels.count; ++level) {
        const Pixel pixel(levels.at[level], level);
        if (!pixel.address) return;
        if (!is_inside(canvas.to_view(blockIdx.y, pixel.point), levels.at[0]))
            *pixel.address = BLANK;
    }
}

KERNEL(THREADS)
void place_tracks(Canvas canvas, Image image,
                  float share,               // of the vergence, to move them by
                  Batched<int> count,        // (1,)
                  Batched<float2> points,    // (capacity,)
                  Batched<float2> placed) {  // (capacity,); NaN for one that is off the canvas
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    float2 point = points.mine()[row] + *canvas.offset.mine();
    if (share) point = point + share * *canvas.vergence.mine();
    placed.mine()[row] = is_inside(point, image) ? point : nowhere();
}

// Takes matches from the canvas, if there is one, to the right image. Then finds their rays.
KERNEL(THREADS)
void finish_matches(Canvas canvas, Image right, Gaps gaps,
                    Batched<Lens> lenses,     // (1,): the right one
                    Batched<int> count,       // (1,)
                    Batched<float2> ends,     // (capacity,); NaN for a point that has failed
                    Batched<uchar> found,     // (capacity,)
                    Batched<Ray> bearings) {  // (capacity,)
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= *count.mine()) return;
    float2 end = ends.mine()[row];
    if (canvas.grid.given() && exists(end)) {
        end = canvas.to_right(end);
        if (!is_inside(end, right) || gaps.are_near(end)) end = nowhere();
        ends.mine()[row] = end, found.mine()[row] = exists(end);
    }
    bearings.mine()[row] = unproject(*lenses.mine(), end).unit();
}
