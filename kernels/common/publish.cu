// The last node of every plan: copy its table to the result's own block, padded to capacity, and
// the used rows to pinned host memory. blockIdx.y is the column; a thread moves 16 bytes at a time.
#include "common/input_flags.cuh"
#include "common/output.cuh"

constexpr int THREADS = 256;
constexpr int MAX_COLUMNS = 30;
constexpr int CHUNK = 16;  // bytes
static_assert(CHUNK == sizeof(uint4) && CHUNK == 4 * FLAG_WORDS);

struct Column {
    int64 offset;  // bytes from the start of the table, as are the others
    int64 bytes;   // up to the next column
    int64 row_bytes;
    int mirror_offset;
    int mirror_bytes;  // a column that uses more is left for the host to download
    int counter;       // where its number of rows is; zero for one row
    unsigned padding;
};

struct Columns {
    Column at[MAX_COLUMNS];
};

// A chunk of which only the first `used` bytes were written.
__device__ inline uint4 load_padded(const char* at, int64 used, unsigned padding) {
    if (used >= CHUNK) return *reinterpret_cast<const uint4*>(at);
    unsigned words[4] = {padding, padding, padding, padding};
    if (used > 0) {
#pragma unroll
        for (int i = 0; i < CHUNK; ++i)
            if (i < used)
                words[i / 4] = (words[i / 4] & ~(0xffu << i % 4 * 8)) | uchar(at[i]) << i % 4 * 8;
    }
    return {words[0], words[1], words[2], words[3]};
}

KERNEL(THREADS)
void publish(Batched<char> table,
             Batched<uint4> input_flags,  // (1,), if given
             const __grid_constant__ Columns columns, int64 table_bytes, int64 mirror_bytes,
             Output output,
             Batched<Output> forwarded) {  // (1,), if given, in place of `output`
    if (forwarded.given()) output = *forwarded.mine();
    const Column& column = columns.at[blockIdx.y];
    const char* source = table.mine();
    const int rows = column.counter ? *reinterpret_cast<const int*>(source + column.counter) : 1;
    const int64 used = rows * column.row_bytes;
    const int64 mirrored = used <= column.mirror_bytes ? used : 0;
    char* mirror = output.host + blockIdx.z * mirror_bytes + column.mirror_offset;
    for (int64 byte = CHUNK * (blockIdx.x * THREADS + threadIdx.x); byte < column.bytes;
         byte += CHUNK * THREADS * gridDim.x) {
        const int64 at = column.offset + byte;
        uint4 chunk = {0, 0, 0, 0};
        if (at > 0) chunk = load_padded(source + at, used - byte, column.padding);
        else if (input_flags.given()) chunk = *input_flags.mine();
        *reinterpret_cast<uint4*>(output.device + blockIdx.z * table_bytes + at) = chunk;
        if (byte < mirrored) *reinterpret_cast<uint4*>(mirror + byte) = chunk;
    }
}

// Comes before the kernels that count in these words, or report input flags in them.
KERNEL(THREADS)
void clear(Batched<int> words, int count) {  // (count,)
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < count) words.mine()[index] = 0;
}
