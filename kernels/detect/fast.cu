// FAST corners in the three forms that later stages take. A block has a tile; see fast.cuh.
#include "common/output.cuh"
#include "detect/corner_mask.cuh"
#include "detect/corners.cuh"
#include "detect/fast.cuh"

__device__ inline Plane plane_of(const Image& image) {
    return {image.origin.mine(), image.pitch, image.width, image.height};
}

__device__ inline Tile tile_by_index() {
    return {0, int(blockIdx.x) * TILE_WIDTH, int(blockIdx.y) * TILE_HEIGHT};
}

// Every corner, for raster.cu.
KERNEL(THREADS)
void fast_corner_mask(Image image,
                      Batched<uchar> mask,  // if given
                      int threshold, FastRules rules, CornerMask corners, Output output,
                      Batched<Output> forwarded) {  // (1,), if given: for common/publish.cu
    __shared__ FastTile memory;
    forward_output(output, forwarded);
    const Tile tile = tile_by_index();
    const bool is_spare = tile.left >= image.width || tile.top >= image.height;
    if (!is_spare)
        find_fast(
            plane_of(image), mask.given() ? mask.mine() : nullptr, tile, threshold, rules, memory,
            [&](int x, int y, int score) { corners.scores.mine()[corners.index(x, y)] = score; });
    if (threadIdx.x < TILE_HEIGHT * TILE_WORDS) {
        const int row = threadIdx.x / TILE_WORDS, left = threadIdx.x % TILE_WORDS * 32;
        corners.bits.mine()[corners.index(tile.left + left, tile.top + row) / 32] =
            is_spare ? 0 : memory.corners[threadIdx.x];
    } else if (warp() == THREADS / WARP - 1) {
        int total = 0;
#pragma unroll
        for (int i = 0; i < TILE_HEIGHT * TILE_WORDS; i += WARP)
            total += is_spare ? 0 : __popc(memory.corners[i + lane()]);
        total = warp_sum(total);
        if (lane() == 0) corners.total(tile.left, tile.top) = total;
    }
}

// A list of keys for each cell of each level, for top_k.cu.
KERNEL(THREADS)
void list_fast(const __grid_constant__ Levels levels, Batched<uchar> images,
               Batched<uchar> masks,  // if given
               int threshold, FastRules rules, CellLists lists) {
    __shared__ FastTile memory;
    const Tile tile = levels.my_tile();
    const Level& level = levels.at[tile.level];
    if (tile.top >= level.height) return;  // a plan may serve several sizes
    find_fast(level.in(images), masks.given() ? level.in(masks).pixels : nullptr, tile, threshold,
              rules, memory, [](int, int, int) {});
    if (threadIdx.x >= TILE_HEIGHT * TILE_WORDS) return;
    bin_by_cell<32>(
        levels.lists(lists, tile.level), tile.left + threadIdx.x % TILE_WORDS * 32,
        tile.top + threadIdx.x / TILE_WORDS, memory.corners[threadIdx.x],
        [&](int x, int y) { return ranked_key(memory.score(x - tile.left, y - tile.top), x, y); });
}

// In place of response.cu, for a tracker: the score over 256 at each corner, and zero elsewhere.
KERNEL(THREADS)
void fast_response(Image image, int threshold, FastRules rules, ResponseMap response,
                   Batched<int> tally) {  // (TALLY_WORDS,), zeroed here, if given
    __shared__ FastTile memory;
    const Tile tile = tile_by_index();
    clear_tally(tally);
    find_fast(plane_of(image), nullptr, tile, threshold, rules, memory, [](int, int, int) {});
    for (int i = threadIdx.x; i < TILE_WIDTH * TILE_HEIGHT; i += THREADS) {
        const int column = i % TILE_WIDTH, row = i / TILE_WIDTH;
        const int x = tile.left + column, y = tile.top + row;
        if (x < response.pitch && y < response.height)
            response.values.mine()[y * response.pitch + x] =
                memory.corners[i / 32] >> i % 32 & 1 ? memory.score(column, row) / 256.0f : 0;
    }
}
