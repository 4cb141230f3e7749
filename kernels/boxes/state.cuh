// A box tracker's state. As in Median Flow (Kalal et al. 2010), a grid of tracked points moves each
// box. Here each cell has a corner, found anew in every frame, and a lasting weight: its trust.
// A box also has a ring of corners around it, a picture of its object, and that object's look.
// Once the object proves flexible, the box goes by its shape instead.
#pragma once
#include "boxes/edges.cuh"
#include "common/collective.cuh"
#include "common/input_flags.cuh"
#include "common/planar.cuh"

constexpr int SIDE = 8;  // cells
constexpr int CELLS = 64;
constexpr int RING = 32;  // cells outside the box: SIDE each to its left and right, above and below
constexpr int CORNERS = CELLS + RING;
// A box's searches, the slowest first: a far one for every other cell that is off the rim, as on a
// chessboard, a near one for each corner, and a close one for each cell.
constexpr int INNER_SIDE = SIDE - 2, NEAR_FLOWS = INNER_SIDE * INNER_SIDE / 2;
constexpr int CLOSE_FLOWS = NEAR_FLOWS + CORNERS, FLOWS = 178;
static_assert(FLOWS == CLOSE_FLOWS + CELLS);
constexpr int MIN_CORNERS = 3;
static_assert(CELLS == SIDE * SIDE && RING == 4 * SIDE && RING == WARP);

struct Box {
    float4 edges;  // x1, y1, x2, y2
    int64 id;
    float2 velocity;        // pixels a frame
    float confidence;       // zero once lost
    float usual_tolerance;  // pixels of its level; zero until it has had one
    float texture;          // peak sum of centrality over cells with corners; zero if new
    float parted, parting;  // from a rim that moves otherwise: so far, and in a frame
    float upright[4];       // what its leans count from
    int level;              // of the pyramid, at which its corners are
    int frames_away;        // since it was lost on its way out of the frame; zero if it was not
    // A bit for each side: where the ring has not moved with it, and as in lean.cuh.
    uchar clear_sides, leaning_sides, barred_sides;
    bool detected;  // in this frame, and so far without its look
    bool pictured;
    bool mixed;     // it was detected with an occluder in it, which its picture shows too
    bool turned;    // its corners have slid over its object
    bool led;       // by its picture, as its corners do not follow its plain object
    bool flexible;  // it goes by its shape until the next detection
    bool bends;     // in this frame, so its shape may take over
    int misses;     // sets of detections in a row that have not had it
    int slot;       // of its trust, picture, look and shape, which stay put when its row changes
};
constexpr int BOX_BYTES = 96;
static_assert(sizeof(Box) == BOX_BYTES);

// A pixel of an object, and the grey levels that it may have when seen again.
struct alignas(16) Sample {
    float2 offset;  // from the box's centre, in pixels of the picture
    float grey, slack;
};

constexpr int SAMPLES = 192;
struct Picture {
    Sample samples[SAMPLES];
    float width;     // of the box, in pixels of the picture
    int level;       // of the pyramid
    int stands_out;  // from its surroundings
    int plain;
};
constexpr int PICTURE_BYTES = 3088;
static_assert(sizeof(Picture) == PICTURE_BYTES);

constexpr int TILES_ACROSS = 6, TILES = TILES_ACROSS * TILES_ACROSS, GREY_BINS = 64;
struct Look {
    int tiles[TILES];       // sums of grey levels
    int darker[GREY_BINS];  // a running histogram
};
constexpr int LOOK_BYTES = 400;
static_assert(sizeof(Look) == LOOK_BYTES);

// What a box has learnt of its object's colours and layout, from views of it.
constexpr int VIEW_SIDE = 32, VIEW_TILES = VIEW_SIDE * VIEW_SIDE, PALETTE_KINDS = 1024;
struct alignas(16) Shape {
    float2 spectrum[VIEW_TILES];
    float powers[VIEW_TILES];
    float own[PALETTE_KINDS];    // each kind's share of the object
    float other[PALETTE_KINDS];  // and of the rest
    // At the detection: the mask's level around each side, where it ended, and how it stood out.
    float levels[4], places[4], standing;
};
constexpr int SHAPE_BYTES = 20528;
static_assert(sizeof(Shape) == SHAPE_BYTES);

struct Tally {
    int input_flags[FLAG_WORDS];  // of its frame, should that be gone over again
    int started;                  // a frame has been accepted
    int count;
    int missed;  // the last boxes of the count
    int64 next_id;
};
constexpr int TALLY_BYTES = 40;
static_assert(sizeof(Tally) == TALLY_BYTES);

// A frame reads one of these and writes another, so the host can take it back by ignoring it.
struct BoxState {
    Batched<Tally> tally;       // (1,)
    Batched<Box> boxes;         // (capacity,)
    Batched<float> trust;       // (capacity, CELLS), for rigid boxes
    Batched<float2> corners;    // (capacity, CORNERS), for rigid boxes; NaN for a cell with none
    Batched<Picture> pictures;  // (capacity,), for rigid boxes
    Batched<Look> looks;        // (capacity,)
    Batched<Shape> shapes;      // (capacity,), for live boxes
};

struct Detections {
    Batched<int> count;     // (1,); negative for a frame without any
    Batched<float4> edges;  // (capacity,)
    Batched<int64> ids;     // (capacity,); all negative unless the caller gave them
    Batched<Look> looks;    // (capacity,), for valid boxes
};

constexpr int PYRAMID_LEVELS = 13;
struct Levels {
    Image levels[PYRAMID_LEVELS];
    int top_level;
};

// For each 2x2 pixels: red less green in the low byte, and yellow less blue in the high one.
constexpr int NEUTRAL = 128;
struct Chroma {
    Batched<unsigned short> pairs;
    int width;

    __device__ unsigned short& at(int x, int y) const { return pairs.mine()[y * width + x]; }
};

// What the previous frame's grey levels have become.
constexpr int GREYS = 256;
struct alignas(16) Exposure {
    uchar curve[GREYS];
    int changed;  // negative if there is no box to carry
};
constexpr int EXPOSURE_BYTES = 272;
static_assert(sizeof(Exposure) == EXPOSURE_BYTES);

// The result of one search for a corner.
struct alignas(16) CornerFlow {
    float2 move;      // pixels of the box's level
    float score;      // correlation, less a penalty for extra levels; zero if it failed
    int unexplained;  // for a point of the scene: it was not found, and its pixel has changed
};
constexpr int FLOW_BYTES = 16;
static_assert(sizeof(CornerFlow) == FLOW_BYTES);

// For a warp, to a total in shared memory.
__device__ inline void add_to(int& total, int value) {
    value = warp_sum(value);
    if (lane() == 0) atomicAdd(&total, value);
}

// A cut leaves so many points of the scene unexplained.
constexpr int CUT_POINTS = 20;

// Whether it is live, and goes by its corners and its picture.
__device__ inline bool is_rigid(const Box& box) { return box.confidence > 0 && !box.flexible; }

// The trust that a cell starts with. A box's rim is the likeliest to be background.
__device__ inline float centrality(int cell) {
    const float x = (cell % SIDE + 0.5f) * 2 / SIDE - 1, y = (cell / SIDE + 0.5f) * 2 / SIDE - 1;
    const float arch = (1 - x * x) * (1 - y * y);
    return arch * arch;
}

constexpr float MIN_LEAVING = 0.25f;  // pixels a frame, across the frame's edge
__device__ inline bool is_leaving(const Box& box, const Image& frame) {
    const float2 pace = box.velocity;
    const float4 next = shifted(box.edges, pace);
    return (next.x < 0 && pace.x < -MIN_LEAVING) || (next.y < 0 && pace.y < -MIN_LEAVING) ||
           (next.z > frame.width && pace.x > MIN_LEAVING) ||
           (next.w > frame.height && pace.y > MIN_LEAVING);
}

__device__ inline void lose(Box& box, const Image& frame) {
    box.frames_away = is_leaving(box, frame);
    box.confidence = 0, box.velocity = {};
}
