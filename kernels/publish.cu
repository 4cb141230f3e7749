// The last node of every plan: copy its table to the result's own block, padded to capacity, and
// the used rows to pinned host memory. blockIdx.y is the column, and a thread has one word of it.
#include "findings.cuh"

constexpr int THREADS = 256;
constexpr int MAX_COLUMNS = 12;

struct Column {
    int offset;  // bytes from the start of the table, as are the others
    int bytes;   // up to the next column
    int row_bytes;
    int counter;  // where its number of rows is; zero for the scalars, which are one row
    unsigned padding;
};

struct Columns {
    Column at[MAX_COLUMNS];
};

// Each holds the cameras' tables one after another.
struct Output {
    char* device;
    char* host;  // if given
};

KERNEL(THREADS)
void publish(Batched<char> table,
             Batched<int> findings,  // (FINDINGS,), if given
             const __grid_constant__ Columns columns, int table_bytes, Output output) {
    const Column& column = columns.at[blockIdx.y];
    const int byte = 4 * (blockIdx.x * THREADS + threadIdx.x), at = column.offset + byte;
    if (byte >= column.bytes) return;
    const char* source = table.mine();
    const int rows = column.counter ? *reinterpret_cast<const int*>(source + column.counter) : 1;
    const int used = rows * column.row_bytes;

    unsigned word = column.padding;
    if (at < 4 * FINDINGS) {
        word = findings.given() ? findings.mine()[at / 4] : 0;
    } else if (byte + 4 <= used) {
        word = *reinterpret_cast<const unsigned*>(source + at);
    } else {  // a column of bytes, whose padding is zero, can end inside a word
        for (int i = 0; byte + i < used; ++i) word |= uchar(source[at + i]) << 8 * i;
    }
    const int64 target = int64(blockIdx.z) * table_bytes + at;
    *reinterpret_cast<unsigned*>(output.device + target) = word;
    if (output.host && byte < used) *reinterpret_cast<unsigned*>(output.host + target) = word;
}

// Comes before the first kernel that reports a finding.
KERNEL(WARP)
void clear_findings(Batched<int> findings) {  // (FINDINGS,)
    if (threadIdx.x < FINDINGS) findings.mine()[threadIdx.x] = 0;
}
