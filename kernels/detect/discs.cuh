// The pixels of a block's tile that are too near a live track for a new corner.
#pragma once
#include "detect/corners.cuh"

template <int THREADS, int WIDTH, int HEIGHT>
struct Discs {  // shared
    static constexpr int LOADS = 4, ROOM = LOADS * THREADS, WORDS = WIDTH / 32;
    float2 centres[ROOM];
    int listed;
    unsigned covered[HEIGHT][WORDS];  // a bit a pixel

    // Every thread of the block must call both of these.
    __device__ void clear() {
        static_assert(HEIGHT * WORDS == THREADS);
        covered[threadIdx.x / WORDS][threadIdx.x % WORDS] = 0;
        if (threadIdx.x == 0) listed = 0;
        __syncthreads();
    }

    // Lists the survivors that touch the tile, and draws each row of each disc with a thread of its
    // own. Takes how many are drawn so far, and returns that.
    __device__ int draw(const float2* survivors, int count, Spacing spacing, int drawn) {
        const int top = blockIdx.y * HEIGHT;
        const float2 middle = make_float2((blockIdx.x + 0.5f) * WIDTH, top + 0.5f * HEIGHT);
        const int reach = spacing.distance, rows = min(2 * reach + 2, HEIGHT);
        for (int base = 0; base < count; base += ROOM) {
            float2 points[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const int row = base + i * THREADS + threadIdx.x;
                points[i] = row < count ? survivors[row] : make_float2(infinity(), 0);
            }
            unsigned near = 0;
#pragma unroll
            for (int i = 0; i < LOADS; ++i)
                near |= ((fabsf(points[i].x - middle.x) <= WIDTH / 2 + spacing.distance) &
                         (fabsf(points[i].y - middle.y) <= HEIGHT / 2 + spacing.distance))
                        << i;
            if (near) {
                int place = atomicAdd(&listed, __popc(near)) - drawn;
#pragma unroll
                for (int i = 0; i < LOADS; ++i)
                    if (near >> i & 1) centres[place++] = points[i];
            }
            __syncthreads();
            const int found = listed - drawn;
            for (int i = threadIdx.x; i < found * rows; i += THREADS) {
                const float2 centre = centres[i / rows];
                const int row = max(int(centre.y) - reach - top, 0) + i % rows;
                if (row < HEIGHT) cover_row(centre, spacing, top + row, covered[row]);
            }
            drawn += found;
            __syncthreads();
        }
        return drawn;
    }

  private:
    __device__ static void cover_row(float2 centre, Spacing spacing, int y,
                                     unsigned (&row)[WORDS]) {
        const auto is_near = [&](int x) {
            return squared_distance(make_float2(x, y), centre) < spacing.squared;
        };
        const float dy = y - centre.y, room = spacing.squared - dy * dy;
        if (room <= 0) return;
        // The square root only narrows the search; the exact test settles both ends.
        const int left = blockIdx.x * WIDTH;
        const float half = quick_sqrt(room);
        int first = max(int(centre.x - half) - 1, left);
        int last = min(int(centre.x + half) + 1, left + WIDTH - 1);
#pragma unroll 1
        while (first <= last && !is_near(first)) ++first;
#pragma unroll 1
        while (first <= last && !is_near(last)) --last;
#pragma unroll 1
        for (int x = first - left; x <= last - left; x = (x | 31) + 1) {
            const int end = min(last - left, x | 31);
            atomicOr(&row[x / 32], ALL_LANES << x % 32 & ALL_LANES >> (31 - end % 32));
        }
    }
};
