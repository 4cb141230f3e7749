// Follow a flexible box by its object's colours and layout, and learn those for every box. As in
// Staple (Bertinetto et al. 2016), a correlation filter and a mask place it. The filter then scales
// each axis, and the mask moves each side. A block takes one box.
#include "boxes/filter.cuh"
#include "boxes/outline.cuh"
#include "common/input_flags.cuh"

// A place's score is the filter's response, mixed with this share of how full of the mask a box
// there would be. It loses FAR_COST for the square of its distance, in half sides of the box.
constexpr float MASK_SHARE = 0.35f, FAR_COST = 0.4f;
// An axis grows by the whole of STRETCH if the likeness there is STRETCH_LEAD above that at as much
// less.
constexpr float STRETCH = 1.06f, STRETCH_LEAD = 0.04f;
constexpr float VELOCITY_RATE = 0.25f;  // limbs and sides make single steps uneven
constexpr float MIN_STANDING = 0.05f;   // a mask that stands out less is mostly chance
// A shape takes a box from its corners only with this confidence, and this share of theirs.
constexpr float TAKEOVER = 0.25f, TAKEOVER_SHARE = 0.6f;

struct ShapeMemory {  // shared
    PaletteMemory palette;
    FilterMemory filter;
    OutlineMemory outline;
    int row_masks[VIEW_SIDE][VIEW_SIDE];
    float scores[VIEW_SIDE][VIEW_SIDE];
    float row_bests[VIEW_SIDE];
    float likeness;  // of the view to the object, where that was found
};

// How full of the mask the box would be, were it as far away as this tile is from the middle one.
__device__ inline float fullness(const Tile& tile, ShapeMemory& memory) {
    constexpr int HALF = VIEW_SIDE / 4;
    const int running = warp_running_sum(mask_of(tile, memory.palette));
    const int to_end = __shfl_sync(ALL_LANES, running, min(lane() + HALF, VIEW_SIDE) - 1),
              to_start = __shfl_sync(ALL_LANES, running, max(lane() - HALF - 1, 0));
    memory.row_masks[warp()][lane()] = to_end - (lane() > HALF ? to_start : 0);
    __syncthreads();
    int sum = 0;
    for (int row = max(warp() - HALF, 0); row < min(warp() + HALF, VIEW_SIDE); ++row)
        sum += memory.row_masks[row][lane()];
    return float(sum) / (4 * HALF * HALF * DOTS * FULL);
}

// Where the parabola through three scores peaks.
__device__ inline float vertex(float before, float at, float after) {
    return fminf(fmaxf((after - before) / fmaxf(2 * (2 * at - before - after), RARE), -0.5f), 0.5f);
}

// The object's offset in the view, in half sides. Also sets the likeness.
__device__ inline float2 locate(const Tile& tile, const Filter& filter, ShapeMemory& memory) {
    constexpr int MIDDLE = VIEW_SIDE / 2, HALF = VIEW_SIDE / 4;
    const float2 spectrum = spectrum_of(tile, memory.palette, memory.filter);
    const float response = filter.response(spectrum), ceiling = filter.ceiling(spectrum);
    const int x = lane() - MIDDLE, y = warp() - MIDDLE;
    const float score = (1 - MASK_SHARE) * response + MASK_SHARE * fullness(tile, memory) -
                        FAR_COST * (x * x + y * y) / (HALF * HALF);
    memory.scores[warp()][lane()] = score;
    // The view's rim has none, so the best has neighbours.
    const auto rank = [&](int row) {
        const bool inner = max(abs(x), abs(row - MIDDLE)) < MIDDLE - 1;
        return inner ? fmaxf(memory.scores[row][lane()] + 1, RARE) : 0;
    };
    const int row_best = warp_max(__float_as_int(rank(warp())));
    if (lane() == 0) memory.row_bests[warp()] = __int_as_float(row_best);
    __syncthreads();
    const int row = best_lane(memory.row_bests[lane()]), column = best_lane(rank(row));
    if (warp() == row && lane() == column) memory.likeness = response / ceiling;
    const auto& scores = memory.scores;
    return 1.0f / HALF *
           float2{
               column - MIDDLE +
                   vertex(scores[row][column - 1], scores[row][column], scores[row][column + 1]),
               row - MIDDLE +
                   vertex(scores[row - 1][column], scores[row][column], scores[row + 1][column])};
}

// `after` comes with the boxes as fit.cu left them.
KERNEL(THREADS)
void follow_shapes(const __grid_constant__ Colours frame, BoxState before,
                   Batched<Exposure> exposure,  // (1,)
                   Batched<CornerFlow> scene,   // (CELLS,)
                   Batched<int> input_flags,    // about the frame, if given
                   float min_confidence, BoxState after) {
    __shared__ ShapeMemory memory;
    const int row = blockIdx.x;
    if (row >= before.tally.mine()->count || is_rejected(input_flags)) return;
    Box& box = after.boxes.mine()[row];
    const Box& last = before.boxes.mine()[row];
    if (last.confidence == 0 || !(last.flexible || box.bends)) return;
    const Shape& shape = before.shapes.mine()[last.slot];
    const Exposure* light = is_relit(*exposure.mine()) ? exposure.mine() : nullptr;
    // A quick pan also leaves the scene unexplained, but has much the same grey levels.
    if (light && __syncthreads_count(threadIdx.x < CELLS &&
                                     scene.mine()[threadIdx.x].unexplained) >= CUT_POINTS) {
        if (threadIdx.x == 0 && last.flexible) lose(box, frame.grey);
        return;
    }
    fill_tables(memory.filter);
    set_mask({shape.own[threadIdx.x], shape.other[threadIdx.x]}, memory.palette);
    const Filter filter(shape, memory.filter);

    const float4 expected = shifted(last.edges, last.velocity);
    float2 reach = reach_of(expected);
    const float2 offset = locate(Tile(frame, expected, light), filter, memory);
    const float2 centre = centre_of(expected) + float2{offset.x * reach.x, offset.y * reach.y};

    float2 leads = {};
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
        const float stretch = i % 2 ? STRETCH : 1 / STRETCH;
        const float2 tried =
            i < 2 ? float2{reach.x * stretch, reach.y} : float2{reach.x, reach.y * stretch};
        const Tile tile(frame, box_around(centre, tried), light);
        const float likeness =
            filter.likeness_at_rest(spectrum_of(tile, memory.palette, memory.filter));
        (i < 2 ? leads.x : leads.y) += i % 2 ? likeness : -likeness;
    }
    const auto growth = [](float lead) {
        return powf(STRETCH, fminf(fmaxf(lead / STRETCH_LEAD, -1), 1));
    };
    reach = {reach.x * growth(leads.x), reach.y * growth(leads.y)};

    const Tile tile(frame, box_around(centre, reach), light);
    const float standing = measure_outline(tile, memory.palette, memory.outline);
    float* moves = memory.outline.moves;
    if (warp() < 4) {
        const float place = side_place(shape.levels[warp()], memory.outline);
        if (lane() == 0) moves[warp()] = SIDE_RATE * (place - shape.places[warp()]);
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    const float4 edges = {centre.x - reach.x * (1 + moves[0]), centre.y - reach.y * (1 + moves[2]),
                          centre.x + reach.x * (1 + moves[1]), centre.y + reach.y * (1 + moves[3])};
    const float confidence = fminf(fmaxf(memory.likeness, 0), 1) *
                             fminf(standing / fmaxf(shape.standing, MIN_STANDING), 1);
    const float takeover = last.flexible ? 0 : fmaxf(TAKEOVER, TAKEOVER_SHARE * box.confidence);
    if (confidence >= fmaxf(min_confidence, takeover) && is_valid(edges)) {
        box.velocity = last.velocity + VELOCITY_RATE * (centre - centre_of(expected));
        box.edges = edges, box.confidence = confidence, box.flexible = true, box.frames_away = 0;
    } else if (last.flexible) lose(box, frame.grey);
}

// `after` comes with this frame's boxes, each of which has been detected or has its old row's slot.
KERNEL(THREADS)
void learn_shapes(const __grid_constant__ Colours frame, BoxState before,
                  Batched<Exposure> exposure,  // (1,)
                  Batched<int> input_flags,    // about the frame, if given
                  BoxState after) {
    __shared__ ShapeMemory memory;
    const int own = threadIdx.x;
    if (blockIdx.x >= after.tally.mine()->count) return;
    const Box& box = after.boxes.mine()[blockIdx.x];
    if (box.confidence == 0 || !is_valid(box.edges)) return;
    Shape& shape = after.shapes.mine()[box.slot];
    const Shape* last =
        box.detected ? nullptr : before.shapes.mine() + before.boxes.mine()[box.slot].slot;
    const bool afresh = box.detected || (is_relit(*exposure.mine()) && !is_rejected(input_flags));
    const float pace = !is_rejected(input_flags);
    const auto blend = [&](auto old, auto seen, float rate) {
        return old + pace * rate * (seen - old);
    };

    fill_tables(memory.filter);
    const Tile tile(frame, box.edges);
    Shares shares = measure_palette(tile, box.detected ? 0 : MARGIN, memory.palette);
    if (!afresh)
        shares = {blend(last->own[own], shares.own, PALETTE_RATE),
                  blend(last->other[own], shares.other, PALETTE_RATE)};
    shape.own[own] = shares.own, shape.other[own] = shares.other;
    set_mask(shares, memory.palette);
    const float2 spectrum = spectrum_of(tile, memory.palette, memory.filter);
    const float power = power_of(spectrum, memory.filter);
    shape.spectrum[own] = afresh ? spectrum : blend(last->spectrum[own], spectrum, FILTER_RATE);
    shape.powers[own] = afresh ? power : blend(last->powers[own], power, FILTER_RATE);

    const float standing =
        last ? last->standing : measure_outline(tile, memory.palette, memory.outline);
    if (warp() >= 4) return;
    const float level = last ? last->levels[warp()] : side_level(memory.outline);
    const float place = last ? last->places[warp()] : side_place(level, memory.outline);
    if (lane() == 0) shape.levels[warp()] = level, shape.places[warp()] = place;
    if (own == 0) shape.standing = standing;
}
