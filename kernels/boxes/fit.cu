// Move each rigid box as its corners, its ring and its picture say, or lose it, and mark those that
// may have changed their shape. A block takes one box. The grid's second row takes the looks of
// this frame's detections.
#include "boxes/layers.cuh"
#include "boxes/look.cuh"
#include "boxes/verdict.cuh"
#include "common/input_flags.cuh"

static_assert(THREADS >= SAMPLES);

// An object is flexible if its picture has begun to miss and its corners are not rigid. In its
// first step a smaller tolerance shows that, if so few corners agree that they may be the
// background's.
constexpr float BENT_MISSES = 0.02f, FIRST_TOLERANCE = 0.15f, FIRST_CONFIDENCE = 0.6f;

struct Carried {  // shared: what the corners make of a box
    Box box;
    float2 background;
    StepBack back;
    float trust[CELLS], second_votes[CELLS];
};

__device__ inline void carry_by_corners(Box box, const float2* corners, const float* trust,
                                        const CornerFlow* flows, const CornerFlow* scene,
                                        float min_confidence, FitMemory& memory, Carried& carried) {
    const int cell = threadIdx.x;
    const float2 ring = move_of(flows[NEAR_FLOWS + CELLS + lane()]);
    if (cell < CELLS) memory.cells[cell] = read_cell(box, corners[cell], trust[cell], flows, cell);
    if (warp() == OWN) {
        const float2 background = background_motion(ring, scene, box.level);
        if (lane() == 0) carried.background = background;
    }
    __syncthreads();
    const Nearness near(box.usual_tolerance);
    memory.proposals[threadIdx.x] = propose(memory.cells, near);
    __syncthreads();
    const Layer first = best_layer(memory.cells, memory.proposals[lane()].votes,
                                   memory.proposals[WARP + lane()].votes);
    vote_again(memory.cells, first.shift, near, carried.second_votes);
    __syncthreads();
    if (warp() == 0) {
        const Layer second = best_layer(memory.cells, carried.second_votes[lane()],
                                        carried.second_votes[WARP + lane()]);
        Proposal best = best_of(memory.proposals);
        const bool layered = choose_layer(box, first, second, ring, scene, memory.cells, best);
        const bool fresh = box.usual_tolerance == 0;
        StepBack back = {};
        Fit fit;
        if (carry(box, best, memory, min_confidence, trust, carried.trust, fit)) {
            box.mixed |= check_split(box, fit, memory.cells, ring, scene) && layered && fresh;
            back = step_back(box, memory.cells, ring, carried.background);
        } else box.confidence = 0;
        if (lane() == 0) carried.box = box, carried.back = back;
    }
    __syncthreads();
}

// Where the corners fail a box that was rigid, it is hidden. Any other may have changed its shape.
__device__ inline bool may_bend(const Box& box, const Box& carried, Carrier carrier) {
    const float usual = box.usual_tolerance;
    if (box.led) return false;
    if (carrier == Carrier::NONE || carried.confidence == 0)
        return usual == 0 || usual > RIGID_TOLERANCE;
    const bool doubtful = usual == 0 && carried.confidence < FIRST_CONFIDENCE;
    return carried.usual_tolerance > (doubtful ? FIRST_TOLERANCE : RIGID_TOLERANCE);
}

// Returns what has carried the box. If nothing has, the box is as it was.
__device__ inline Carrier move(Box& box, const Carried& carried, const Verdict& verdict,
                               Carrier carrier, bool plain, const Image& frame,
                               float min_confidence) {
    if (carrier == Carrier::PICTURE) {
        if (1 - verdict.missed < min_confidence) return Carrier::NONE;
        const float2 step = centre_of(verdict.edges) - centre_of(box.edges);
        box.velocity = box.led ? box.velocity + PACE_RATE * (step - box.velocity) : step;
        box.edges = verdict.edges, box.confidence = 1 - verdict.missed, box.led = plain;
    } else if (carrier == Carrier::CORNERS) {
        if (carried.box.parted > MAX_PARTED) return Carrier::NONE;
        const bool worn = box.turned || verdict.missed >= (carried.back.centred ? WORN : WELL_WORN);
        // What sticks out behind a box that leaves the frame is the next object in line.
        const bool slid = squared_norm(carried.back.step) > 0 && worn &&
                          !(carried.box.mixed && !plain) && !is_leaving(carried.box, frame);
        const bool rigid = box.usual_tolerance <= RIGID_TOLERANCE;
        if (!slid && box.turned && rigid && verdict.missed > WORN_OUT) return Carrier::NONE;
        box = carried.box;
        if (slid)
            box.edges = shifted(box.edges, carried.back.step), box.turned = true,
            box.pictured = false;
    }
    return carrier;
}

KERNEL(THREADS)
void fit_boxes(const __grid_constant__ Levels frame, Gaps gaps, Detections detections,
               BoxState before,
               Batched<Exposure> exposure,  // (1,)
               Batched<CornerFlow> flows,   // (capacity, FLOWS)
               Batched<CornerFlow> scene,   // (CELLS,)
               Batched<Misses> misses,      // (capacity,)
               Batched<int> input_flags,    // about the frame, if given
               float min_confidence, BoxState after) {
    __shared__ FitMemory memory;
    __shared__ Carried carried;
    __shared__ VerdictMemory verdict_memory;
    __shared__ Look look;
    const int row = blockIdx.x, cell = threadIdx.x;
    if (blockIdx.y > 0) {
        if (row < *detections.count.mine() && is_valid(detections.edges.mine()[row]))
            take_look(frame.levels[0], detections.edges.mine()[row], look,
                      detections.looks.mine()[row]);
        return;
    }
    if (row >= before.tally.mine()->count) return;
    Box box = before.boxes.mine()[row];
    const bool rejected = is_rejected(input_flags);
    const Picture& picture = before.pictures.mine()[box.slot];
    Picture& next_picture = after.pictures.mine()[row];
    const float* trust = before.trust.mine() + box.slot * CELLS;
    float* next_trust = after.trust.mine() + row * CELLS;
    if (!is_rigid(box)) {
        if (box.frames_away > 0 && !rejected) box.frames_away = min(box.frames_away + 1, 1 << 30);
    } else if (rejected) {
        if (cell < CELLS) next_trust[cell] = trust[cell];
        Verdict::write_picture(picture, picture.samples[threadIdx.x % SAMPLES], next_picture);
    } else {
        Verdict verdict(picture, *exposure.mine(), frame.levels[picture.level], misses.mine()[row],
                        scene.mine(), shifted(box.edges, box.velocity), verdict_memory);
        carry_by_corners(box, before.corners.mine() + row * CORNERS, trust,
                         flows.mine() + row * FLOWS, scene.mine(), min_confidence, memory, carried);
        Carrier carrier = verdict.judge(carried.box, box.usual_tolerance > 0, gaps);
        const bool changed = verdict.missed > (picture.plain ? WHOLE_FIT : BENT_MISSES);
        const bool bends = changed && may_bend(box, carried.box, carrier);
        carrier =
            move(box, carried, verdict, carrier, picture.plain, frame.levels[0], min_confidence);
        if (carrier == Carrier::NONE) lose(box, frame.levels[0]);
        else verdict.relight(box.edges, next_picture);
        box.bends = bends && box.pictured;  // unless a step back has explained it
        if (cell < CELLS)
            next_trust[cell] = (carrier == Carrier::CORNERS ? carried.trust : trust)[cell];
    }
    if (is_valid(box.edges)) copy_look(before.looks.mine()[box.slot], after.looks.mine()[row]);
    box.slot = row;
    if (threadIdx.x == 0) after.boxes.mine()[row] = box;
}
