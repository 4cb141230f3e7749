// A tracker's table: its state between frames, and also each frame's result.
#pragma once
#include "common/common.cuh"

constexpr int UNBORN = -1;  // the age of a point that was added before the first frame

struct Tracks {
    Batched<int> count;           // (1,)
    Batched<int> lost_count;      // (1,)
    Batched<int> removed_count;   // (1,): lost_ids already starts with this many, from the caller
    Batched<int> started;         // (1,): a frame has been accepted
    Batched<int64> next_id;       // (1,)
    Batched<int64> ids;           // (capacity,), oldest first
    Batched<float2> points;       // (capacity,)
    Batched<float2> previous;     // (capacity,)
    Batched<int> ages;            // (capacity,)
    Batched<bool> added;          // (capacity,): by the caller, and not by the detector
    Batched<int64> lost_ids;      // (2 * capacity,)
    Batched<uchar> lost_reasons;  // likewise; see losses.cuh
};

// New tracks after the live ones, made by one block.
class Births {
  public:
    __device__ explicit Births(const Tracks& tracks)
        : tracks_(tracks), count_(*tracks.count.mine()), next_id_(*tracks.next_id.mine()) {}

    // Where the caller stores their points.
    __device__ float2* points() const { return tracks_.points.mine() + count_; }

    __device__ void start(int index, float2 point) const {
        tracks_.ids.mine()[count_ + index] = next_id_ + index;
        tracks_.previous.mine()[count_ + index] = point;
        tracks_.ages.mine()[count_ + index] = 0;
        tracks_.added.mine()[count_ + index] = false;
    }

    // Every thread of the block must call.
    __device__ void finish(int added) const {
        __syncthreads();
        if (threadIdx.x > 0) return;
        *tracks_.count.mine() = count_ + added;
        *tracks_.next_id.mine() = next_id_ + added;
    }

  private:
    const Tracks& tracks_;
    const int count_;
    const int64 next_id_;
};
