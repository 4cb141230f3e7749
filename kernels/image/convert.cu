// Ingest of masks, and of integers with a fixed range. The launcher defines TYPE, the NumberType of
// the samples. ingest.cuh says how work maps to threads.
constexpr int THREADS = 256;
#include "common/numbers.cuh"
#include "image/ingest.cuh"
#include "image/tone.cuh"

KERNEL(THREADS)
void ingest_numbers(Source source, Batched<Source> scattered, Scaling scaling, Image image) {
    source = source_of(source, scattered);
    const auto sample = [&](const char* pixel, int channel) {
        return as_byte(scaling.level(load_number(pixel + channel * source.channel_stride, TYPE)));
    };
    fill_by_pixel(source, image, [&](const char* at) {
        return source.channel_stride ? to_grey(sample(at, 0), sample(at, 1), sample(at, 2))
                                     : sample(at, 0);
    });
}

KERNEL(THREADS)
void ingest_mask(Source source, Batched<Source> scattered, Image mask) {
    fill_by_pixel(source_of(source, scattered), mask, [&](const char* at) {
        // By their bits, less the sign: as a float, a tiny value is rounded or flushed to zero.
        if (TYPE == F64) return unsigned(*reinterpret_cast<const uint64*>(at) << 1 != 0);
        if (TYPE == F32) return unsigned(*reinterpret_cast<const unsigned*>(at) << 1 != 0);
        return unsigned(load_number(at, TYPE) != 0);
    });
}
