// Ready each box for the next frame, and write this frame's result. A block takes one box: it drops
// the weak corners, takes the picture of a box that has none, and loses one that leans too far.
#include "boxes/lean.cuh"
#include "boxes/look.cuh"

constexpr int THREADS = 768;
static_assert(THREADS == CANDIDATES);

constexpr float MIN_RESPONSE = 2e-5f;  // on cv2's scale
constexpr float QUALITY = 0.005f;      // of the box's strongest corner

struct BoxColumns {
    Batched<int> count;          // (1,)
    Batched<int64> ids;          // (capacity,)
    Batched<float4> boxes;       // (capacity,)
    Batched<float> confidences;  // (capacity,)
    Batched<uchar> lost;         // (capacity,)
};

struct BoxTable {
    Batched<int> started;    // (1,)
    Batched<int64> next_id;  // (1,)
    BoxColumns detected;
    BoxColumns missed;  // if they are kept
};

// For one warp. False if too few corners are strong enough.
__device__ inline bool keep_corners(Box& box, const float* responses, float2* corners,
                                    float* trust) {
    float strongest = 0, texture = 0;
    int count = 0;
    if (responses[CELLS + lane()] < MIN_RESPONSE) corners[CELLS + lane()] = nowhere();
    for (int cell = lane(); cell < CELLS; cell += WARP)
        strongest = fmaxf(strongest, responses[cell]);
    strongest = __int_as_float(warp_max(__float_as_int(strongest)));
    for (int cell = lane(); cell < CELLS; cell += WARP) {
        const bool kept = responses[cell] >= fmaxf(MIN_RESPONSE, QUALITY * strongest);
        if (box.texture == 0) trust[cell] = centrality(cell);
        if (kept) ++count, texture += centrality(cell);
        else corners[cell] = nowhere();
    }
    box.texture = fmaxf(box.texture, warp_total(texture));
    return warp_sum(count) >= MIN_CORNERS;
}

KERNEL(THREADS)
void finish_boxes(const __grid_constant__ Levels frame, Detections detections, BoxState after,
                  Batched<float> responses,  // (capacity, CORNERS)
                  Batched<Strips> strips,    // (capacity,)
                  BoxTable table) {
    __shared__ SamplingMemory sampling;
    const int row = blockIdx.x;
    const Tally tally = *after.tally.mine();
    if (row == 0 && threadIdx.x == 0) {
        *table.detected.count.mine() = tally.count - tally.missed;
        if (table.missed.count.given()) *table.missed.count.mine() = tally.missed;
        *table.started.mine() = tally.started;
        *table.next_id.mine() = tally.next_id;
    }
    if (row >= tally.count) return;
    Box box = after.boxes.mine()[row];
    bool alive = box.confidence > 0 && is_valid(box.edges);
    Picture& picture = after.pictures.mine()[box.slot];
    if (alive && !box.flexible) {
        if (box.detected) copy_look(detections.looks.mine()[row], after.looks.mine()[box.slot]);
        box.level = level_of(box.edges, frame.top_level);
        if (!box.pictured)
            alive = take_picture(frame.levels[box.level], box.level, at_level(box.edges, box.level),
                                 sampling, picture);
    }
    __syncthreads();  // which also has every thread read the box before it is written
    if (warp() > 0) return;
    alive = alive && (box.flexible ||
                      keep_corners(box, responses.mine() + row * CORNERS,
                                   after.corners.mine() + row * CORNERS,
                                   after.trust.mine() + box.slot * CELLS) ||
                      picture.stands_out);
    if (lane() > 0) return;
    alive = alive && (box.flexible || take_leans(box, strips.mine()[row]));
    box.detected = box.bends = false, box.pictured = true;
    if (!alive && box.confidence > 0) lose(box, frame.levels[0]);
    after.boxes.mine()[row] = box;
    const auto write = [&](const BoxColumns& columns, int index) {
        columns.ids.mine()[index] = box.id;
        columns.boxes.mine()[index] = box.edges;
        columns.confidences.mine()[index] = box.confidence;
        columns.lost.mine()[index] = !alive;
    };
    if (box.misses == 0) write(table.detected, row);
    else write(table.missed, row - (tally.count - tally.missed));
}
