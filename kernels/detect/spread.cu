// Corners spread evenly over a grid: the cells take turns, each offering its strongest corner left.
//
// rank_cells has a block for each cell, which selects that cell's corners as if it were the whole
// image. A cell's live tracks have used its first turns. take_turns, one block, then goes through
// the offers by turn and strength, and spaces them again so that the distance holds across cells.
//
// Few turns are usually needed, so both run first with a limit on them. They run again without
// one, and then end at once unless the first attempt was cut short and fell short.
#include "common/tracks.cuh"
#include "detect/cells.cuh"
#include "detect/selection.cuh"

// An offer is a key: the earlier turn, then the response, then the later cell.
constexpr int CELL_BITS = 12;
constexpr int TURN_SHIFT = CELL_BITS + 31, LAST_TURN = (1 << (63 - TURN_SHIFT)) - 1;

struct Offers {
    Batched<uint64> keys;      // (cells * per_cell,), in any order
    Batched<uint64> spare;     // (cells * per_cell,)
    Batched<int> count;        // (1,), zero at the start
    Batched<float2> points;    // (cells, per_cell), strongest first
    Batched<int> first_turns;  // (cells,)
    int per_cell;              // at most

    __device__ float2* points_of(int cell) const { return points.mine() + int64(cell) * per_cell; }

    __device__ float2 locate(uint64 key) const {
        const int cell = key & ((1 << CELL_BITS) - 1), turn = LAST_TURN - (key >> TURN_SHIFT);
        return points_of(cell)[turn - first_turns.mine()[cell]];
    }
};

struct Attempt {
    Batched<int> wanted;  // (1,), if given; otherwise the capacity
    Batched<int> cut;     // (1,), zero at the start: the limit held back some cell's offers
    Batched<int> found;   // (1,)
    int capacity;
    int max_turns;  // zero in the second attempt, which has no limit

    __device__ int corners() const { return wanted.given() ? *wanted.mine() : capacity; }
    __device__ bool is_needed() const {
        return max_turns || (*cut.mine() && *found.mine() < corners());
    }
};

__device__ inline uint64 make_offer(int turn, uint64 candidate, int cell) {
    return uint64(LAST_TURN - turn) << TURN_SHIFT | candidate >> 32 << CELL_BITS | cell;
}
__device__ inline float offered_response(uint64 offer) {
    return __uint_as_float(offer >> CELL_BITS & 0x7fffffff);
}

// A cell's threshold is relative to its own peak, or to a share of the image's if that is higher.
struct Quality {
    Batched<int> image_peak;  // (1,): the bits of a float
    float min_share;
    double level;

    __device__ float threshold_for(int cell_peak) const {
        const float min_peak = __int_as_float(*image_peak.mine()) * min_share;
        return threshold(max(cell_peak, __float_as_int(min_peak)), level);
    }
};

// Drops the candidates that are too weak, and counts the cell's live tracks.
__device__ inline void prepare_cell(const CellLists& lists, const Survivors& survivors,
                                    Quality quality, int& first_turn, int (&shared)[WARP]) {
    const int cell = blockIdx.x, count = lists.count(cell);
    int &peak = shared[0], &tracks = shared[1], &retained = shared[2];
    if (threadIdx.x == 0) peak = tracks = 0;
    __syncthreads();
    int highest = 0, inside = 0;
    for_each_key(lists.list(cell), 0, count,
                 [&](bool, uint64 key) { highest = max(highest, int(key >> 32)); });
    if (survivors.points.given()) {
        for (int i = threadIdx.x; i < *survivors.count.mine(); i += BATCH) {
            const float2 point = survivors.points.mine()[i];
            inside += point.x == point.x && lists.cell_at(point.x, point.y) == cell;
        }
    }
    highest = warp_max(highest), inside = warp_sum(inside);
    if (lane() == 0) atomicMax(&peak, highest), atomicAdd(&tracks, inside);
    __syncthreads();
    const uint64 min_key = uint64(__float_as_uint(quality.threshold_for(peak)) + 1) << 32;
    const int left = retain(lists.list(cell), count, min_key, retained);
    if (threadIdx.x == 0) lists.count(cell) = left, first_turn = tracks;
    __syncthreads();
}

KERNEL(BATCH)
void rank_cells(Attempt attempt, Leg leg, CellLists lists,
                Batched<uint64> spare,  // as lists.keys
                Survivors survivors, Quality quality, Spacing spacing,
                KeptGrid grids,  // one for each cell
                Offers offers) {
    __shared__ SelectionMemory memory;
    const int cell = blockIdx.x;
    if (!attempt.is_needed() || lists.count(cell) == 0) return;
    int& first_turn = offers.first_turns.mine()[cell];
    if (attempt.max_turns && !leg.before.given())
        prepare_cell(lists, survivors, quality, first_turn, memory.sorting.warp_sums);
    const int turn = first_turn, wanted = min(attempt.corners(), offers.per_cell);
    const int limit = attempt.max_turns ? min(max(attempt.max_turns - turn, 0), wanted) : wanted;
    const Buckets list = {lists.list(cell), spare.mine() + int64(cell) * lists.room,
                          lists.count(cell)};
    const int offered =
        select_strongest(list, leg, limit, spacing, grids.part(cell, offers.per_cell),
                         offers.points_of(cell), memory, [&](int index, float2, uint64 key) {
                             offers.keys.mine()[atomicAdd(offers.count.mine(), 1)] =
                                 make_offer(turn + index, key, cell);
                         });
    if (threadIdx.x == 0 && offered == limit && limit < wanted) atomicOr(attempt.cut.mine(), 1);
}

// Leaves the corners that were taken as candidates' keys, in order of turn.
KERNEL(BATCH)
void take_turns(Attempt attempt, Offers offers, Spacing spacing, KeptGrid grid,
                Batched<float2> points,   // (capacity,)
                Batched<uint64> taken) {  // (capacity,)
    __shared__ SelectionMemory memory;
    if (!attempt.is_needed()) return;
    const int found = select_greatest(
        {offers.keys.mine(), offers.spare.mine(), *offers.count.mine()}, {}, attempt.corners(),
        spacing, grid, points.mine(), memory, [&](uint64 offer) { return offers.locate(offer); },
        [&](int index, float2 point, uint64 offer) {
            taken.mine()[index] = make_key(offered_response(offer), point.x, point.y);
        });
    __syncthreads();
    if (threadIdx.x == 0) *attempt.found.mine() = found;
}

// Calls write(row, point, response) for those corners, strongest first.
template <class Writer>
__device__ inline void in_order(Buckets list, SortingMemory& memory, Writer write) {
    for (int begin = 0, size; begin < list.total; begin += size) {
        uint64 key;
        size = next_batch(list, begin, BATCH, memory, key, [](uint64) { return true; });
        if (key) write(begin + threadIdx.x, make_float2(key_x(key), key_y(key)), key_response(key));
        __syncthreads();
    }
}

// Writes them as a detector's result, or else as new tracks.
KERNEL(BATCH)
void order_taken(Batched<uint64> taken,     // (capacity,)
                 Batched<uint64> spare,     // as many as were taken, at least
                 Batched<int> count,        // (1,)
                 Batched<float2> points,    // (capacity,), if given
                 Batched<float> responses,  // (capacity,), if given
                 Tracks tracks) {
    __shared__ SortingMemory memory;
    const Buckets list = {taken.mine(), spare.mine(), *count.mine()};
    if (points.given()) {
        in_order(list, memory, [&](int row, float2 point, float response) {
            points.mine()[row] = point, responses.mine()[row] = response;
        });
    } else {
        const Births births(tracks);
        in_order(list, memory, [&](int row, float2 point, float) {
            births.start(row, births.points()[row] = point);
        });
        births.finish(list.total);
    }
}
