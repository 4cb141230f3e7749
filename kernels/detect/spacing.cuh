// Minimum distance, by one block: take points in order, and keep each unless a kept one is near.
//
// The points come in batches, a thread for each. A point is decided once every earlier point near
// it is, so a batch settles in a few rounds, with exactly the serial result. Neighbours are found
// through hashed grids of linked lists, whose order comes from atomics and never matters. Ties
// make chains that would take a round for every link; what is left of those is swept in order.
#pragma once
#include "common/keys.cuh"
#include "detect/corners.cuh"

constexpr int BATCH_SLOTS = 2048;
constexpr int NONE = -1;
constexpr int ROUNDS = 6;  // before the sweep; photographs seldom need more

// The grid of points kept from earlier batches.
struct KeptGrid {
    Batched<int> heads;  // (slots,)
    Batched<int> next;   // (capacity,)
    int slots;           // a power of two

    // The grid of one block among several, where each keeps up to `capacity` points.
    __device__ KeptGrid part(int index, int capacity) const {
        KeptGrid own = *this;
        own.heads.address += int64(index) * slots * sizeof(int);
        own.next.address += int64(index) * capacity * sizeof(int);
        return own;
    }
};

enum Verdict : uchar { UNDECIDED, KEPT, DROPPED };

struct SpacingMemory {  // shared
    float2 points[BATCH];
    int heads[BATCH_SLOTS];
    short next[BATCH];
    Verdict verdicts[BATCH];
    int warp_sums[WARP];
    unsigned swept[WARP];  // for each warp, the lanes that the sweep kept
};

// The earlier points of a batch that are near this thread's, and were undecided when last seen.
// Searching the grid is most of the work, so one search is remembered for as long as it serves.
struct Conflicts {
    static constexpr int BITS = 10, ROOM = 64 / BITS;
    static_assert(BATCH == 1 << BITS);

    unsigned lanes = 0;  // those in this warp
    uint64 others = 0;   // the rest, packed
    int listed = 0;
    bool complete = false;  // `others` had room for all

    __device__ bool needs_search() const { return !complete && listed == 0; }

    __device__ void add(int index) {
        if (index / WARP == warp()) lanes |= 1u << index % WARP;
        else if (listed < ROOM) others = others << BITS | index, ++listed;
        else complete = false;
    }

    // Forgets those of other warps that were dropped. Returns false if one was kept.
    __device__ bool drop_decided(const Verdict* verdicts) {
        uint64 unseen = others;
        const int count = listed;
        listed = 0;
        for (int i = 0; i < count; ++i, unseen >>= BITS) {
            const int index = unseen % BATCH;
            if (verdicts[index] == KEPT) return false;
            if (verdicts[index] == UNDECIDED) others = others << BITS | index, ++listed;
        }
        return true;
    }
};

class Spacer {
  public:
    // The caller stores each kept point in `kept_points`, at the place that `take` gives it.
    // An earlier launch may have handed on so many `kept`.
    __device__ Spacer(Spacing spacing, KeptGrid grid, const float2* kept_points,
                      SpacingMemory& memory, int kept = 0)
        : spacing_(spacing),
          cells_per_pixel_(1 / (2 * spacing.distance + 1)),
          grid_(grid),
          kept_points_(kept_points),
          memory_(memory),
          kept_(kept),
          remembered_(kept) {}

    __device__ int kept() const { return kept_; }
    // Whether the last batch came in rows, or had no point to keep.
    __device__ bool is_crowded() const { return crowded_; }

    // Decides one batch. Returns whether this thread's point is kept; `place` is the number of
    // points kept before it. Every thread of the block must call.
    __device__ bool take(float2 point, bool present, int& place) {
        crowded_ = false;
        if (spacing_.squared > 0) {
            remember_last_batch();
            present = settle(point, present && !is_near_kept(point));
        }
        return admit(point, present, place);
    }

    // As `take`, for points that are kept whatever is near them.
    __device__ bool force(float2 point, bool present, int& place) {
        remember_last_batch();
        return admit(point, present, place);
    }

    // Puts the last batch into the grid. It is left until another batch or launch comes, as most
    // calls need only one. Every thread of the block must call.
    __device__ void remember_last_batch() {
        if (spacing_.squared <= 0 || remembered_ == kept_) return;
        int* heads = grid_.heads.mine();
        if (remembered_ == 0) {
            for (int i = threadIdx.x; i < grid_.slots; i += BATCH) heads[i] = NONE;
            __syncthreads();
        }
        remembered_ = kept_;
        if (last_place_ != NONE)
            grid_.next.mine()[last_place_] =
                atomicExch(heads + slot(last_point_, 0, 0, grid_.slots), last_place_);
        __syncthreads();
    }

    // Whether no kept point is near. Every thread of the block must call.
    __device__ bool is_free(float2 point) {
        remember_last_batch();
        return !is_near_kept(point);
    }

    // Returns the first thread whose point is free, or BATCH. Every thread of the block must call.
    __device__ int first_free(float2 point) {
        const unsigned free = __ballot_sync(ALL_LANES, is_free(point));
        __syncthreads();
        if (lane() == 0) memory_.warp_sums[warp()] = free ? threadIdx.x + __ffs(free) - 1 : BATCH;
        __syncthreads();
        return -warp_max(-memory_.warp_sums[lane()]);
    }

  private:
    __device__ bool admit(float2 point, bool present, int& place) {
        const Prefix prefix = block_count(present, memory_.warp_sums);
        place = kept_ + prefix.before;
        kept_ += prefix.total;
        crowded_ |= prefix.total == 0;
        last_point_ = point, last_place_ = present ? place : NONE;
        return present;
    }

    // Cells are over twice the distance wide, so all near points are in the 2x2 cells that start
    // at the cell of (x - distance, y - distance).
    __device__ int slot(float2 point, float shift, int neighbour, int slots) const {
        const int x = int(floorf((point.x - shift) * cells_per_pixel_)) + neighbour % 2;
        const int y = int(floorf((point.y - shift) * cells_per_pixel_)) + neighbour / 2;
        return (x + 997 * y) & (slots - 1);
    }

    // Calls visit(index) for each point of a grid that is too near to `point`.
    template <class Link, class Visitor>
    __device__ void for_each_near(float2 point, const int* heads, int slots, const Link* next,
                                  const float2* points, Visitor visit) const {
        // One loop walks the four lists in turn, as a warp takes as long as its longest lane.
        int at = NONE, second = NONE, third = NONE, fourth = NONE;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int head = heads[slot(point, spacing_.distance, i, slots)];
            if (head != NONE) fourth = third, third = second, second = at, at = head;
        }
        while (at != NONE) {
            const int other = at;
            at = next[other];
            if (at == NONE) at = second, second = third, third = fourth, fourth = NONE;
            if (squared_distance(point, points[other]) < spacing_.squared) visit(other);
        }
    }

    __device__ bool is_near_kept(float2 point) const {
        bool near = false;
        if (remembered_ > 0)
            for_each_near(point, grid_.heads.mine(), grid_.slots, grid_.next.mine(), kept_points_,
                          [&](int) { near = true; });
        return near;
    }

    __device__ bool settle(float2 point, bool present) {
        const int me = threadIdx.x;
        for (int i = me; i < BATCH_SLOTS; i += BATCH) memory_.heads[i] = NONE;
        Verdict verdict = memory_.verdicts[me] = present ? UNDECIDED : DROPPED;
        memory_.points[me] = point;
        // A plateau's points come in rows, where a search for each one would be wasted.
        const float2 third = make_float2(__shfl_up_sync(ALL_LANES, point.x, 2),
                                         __shfl_up_sync(ALL_LANES, point.y, 2));
        const bool in_row =
            present && lane() >= 2 && squared_distance(point, third) < spacing_.squared;
        if ((crowded_ = __syncthreads_count(in_row) > BATCH / 4)) return sweep(point, verdict);
        if (present)
            memory_.next[me] = atomicExch(&memory_.heads[slot(point, 0, 0, BATCH_SLOTS)], me);

        Conflicts conflicts;
        for (int round = 0; __syncthreads_or(verdict == UNDECIDED); ++round) {
            if (round == ROUNDS) {
                if (verdict == UNDECIDED)
                    for_each_near(point, memory_.heads, BATCH_SLOTS, memory_.next, memory_.points,
                                  [&](int other) {
                                      if (memory_.verdicts[other] == KEPT) verdict = DROPPED;
                                  });
                return sweep(point, verdict);
            }
            if (verdict == UNDECIDED && !conflicts.drop_decided(memory_.verdicts))
                verdict = DROPPED;
            if (verdict == UNDECIDED && conflicts.needs_search()) {
                conflicts.complete = true;
                for_each_near(point, memory_.heads, BATCH_SLOTS, memory_.next, memory_.points,
                              [&](int other) {
                                  if (other >= me) return;
                                  if (memory_.verdicts[other] == KEPT) verdict = DROPPED;
                                  if (memory_.verdicts[other] == UNDECIDED) conflicts.add(other);
                              });
            }
            // Ties make long chains of neighbours, so a warp goes on while it gets anywhere.
            for (unsigned before = 0, open;
                 (open = __ballot_sync(ALL_LANES, verdict == UNDECIDED)) != before; before = open) {
                const bool blocked =
                    (conflicts.lanes & open) || conflicts.listed || !conflicts.complete;
                if (verdict == UNDECIDED && !blocked) verdict = KEPT;
                const unsigned kept = __ballot_sync(ALL_LANES, verdict == KEPT);
                if (conflicts.lanes & kept) verdict = DROPPED;
            }
            __syncthreads();
            memory_.verdicts[me] = verdict;
        }
        return verdict == KEPT;
    }

    // Decides the rest a warp at a time: it keeps what it can, and all later warps give way.
    // No undecided point may be near a kept one at the start.
    __device__ bool sweep(float2 point, Verdict verdict) {
        const auto is_near = [&](int other) {
            return squared_distance(point, memory_.points[other]) < spacing_.squared;
        };
        unsigned neighbours = 0;  // in this warp; worked out now, as turns come one after another
#pragma unroll 4
        for (int i = 0; i < WARP; ++i) neighbours |= unsigned(is_near(warp() * WARP + i)) << i;
#pragma unroll 1
        for (int turn = 0; turn < BATCH / WARP; ++turn) {
            if (warp() == turn) {
                unsigned kept = 0;
                for (unsigned open = __ballot_sync(ALL_LANES, verdict == UNDECIDED); open;) {
                    kept |= open & -open;
                    open &= ~(kept | __shfl_sync(ALL_LANES, neighbours, __ffs(open) - 1));
                }
                if (verdict == UNDECIDED) verdict = kept >> lane() & 1 ? KEPT : DROPPED;
                if (lane() == 0) memory_.swept[turn] = kept;
            }
            __syncthreads();
            for (unsigned kept = memory_.swept[turn]; kept && verdict == UNDECIDED;
                 kept &= kept - 1)
                if (is_near(turn * WARP + __ffs(kept) - 1)) verdict = DROPPED;
        }
        return verdict == KEPT;
    }

    const Spacing spacing_;
    const float cells_per_pixel_;
    const KeptGrid grid_;
    const float2* const kept_points_;
    SpacingMemory& memory_;
    int kept_;
    int remembered_;  // of those, how many are in the grid
    bool crowded_ = false;
    float2 last_point_ = {0, 0};
    int last_place_ = NONE;
};
