// The two ends of a BatchTracker's frame, for one group of its cameras: `scatter` gives each camera
// what this call brought for it, and `stack` gathers their tables' columns.
#include "common/input_flags.cuh"
#include "common/output.cuh"

constexpr int THREADS = 128;
constexpr int MAX_WORDS = 496;  // a kernel's arguments are at most 4 KB
constexpr int MAX_FIELDS = 18;

// A record of `record_words` for each camera, one after another.
struct Records {
    int64 words[MAX_WORDS];
};

// One block a camera, and one thread a word.
KERNEL(THREADS)
void scatter(const __grid_constant__ Records records, int record_words,
             Batched<int64> scattered,  // (record_words,)
             Output output,
             Batched<Output> forwarded) {  // (1,): for common/publish.cu, and `stack`
    if (threadIdx.x == 0) *forwarded.mine() = output;
    if (threadIdx.x < record_words)
        scattered.mine()[threadIdx.x] = records.words[blockIdx.z * record_words + threadIdx.x];
}

// Offsets are from the group's first table.
struct Field {
    int64 offset;
    int64 stacked_offset;
    int64 bytes;     // of one camera
    unsigned blank;  // four bytes of padding
};

struct Fields {
    Field at[MAX_FIELDS];
};

// blockIdx.y is the field, and a thread moves a byte at a time: a stack has no gaps to align it.
// A camera that was skipped or rejected gets no rows.
KERNEL(THREADS)
void stack(const __grid_constant__ Fields fields, int64 table_bytes, Batched<Output> forwarded) {
    const Field& field = fields.at[blockIdx.y];
    char* const first_table = forwarded.mine()->device;
    const char* table = first_table + blockIdx.z * table_bytes;
    char* stacked = first_table + field.stacked_offset + blockIdx.z * field.bytes;
    const bool blank = has_failed(reinterpret_cast<const int*>(table));
    for (int64 i = blockIdx.x * THREADS + threadIdx.x; i < field.bytes; i += THREADS * gridDim.x)
        stacked[i] = blank ? char(field.blank >> i % 4 * 8) : table[field.offset + i];
}
