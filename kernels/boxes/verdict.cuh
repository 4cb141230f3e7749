// Hold what a box's corners say against its picture. Corners are exact and bear a change of pose,
// but cannot tell the copies of a pattern apart, and a plain object has none. So they carry the box
// unless the picture fits clearly better elsewhere. For a block, with a thread to each sample.
#pragma once
#include "boxes/search.cuh"
#include "image/gaps.cuh"

// Shares of the samples that miss.
constexpr float GOOD_FIT = 0.3f;     // for a picture to take a box from its corners
constexpr float LEADING_FIT = 0.4f;  // for it to keep a plain object's
constexpr float NO_FIT = 0.8f;       // a plain object is not in this box
// A surface has turned, if the ring clearly says so; if it only hints so; and has turned unchecked.
constexpr float WORN = 0.03f, WELL_WORN = 0.12f, WORN_OUT = 0.4f;
// After a cut a picture fits only by chance, as do corners whose confidence is doubtful.
constexpr float DOUBTFUL = 0.25f;
// Another place is clearly better if it is MIN_SLIP away, and wins ODDS samples for each that it
// loses, and MIN_WON more.
constexpr float MIN_SLIP = 3, MIN_WON = 0.02f;
constexpr int ODDS = 2;
// Corners that are sure must also miss so many times as often, as an occluder spoils the true place
// most. So must those of a box whose picture has an occluder in it. That box is then lost, since
// either of the two may be on the occluder.
constexpr float SURE = 0.5f, SURE_LEAD = 2, MIXED_LEAD = 4;
// The best shift is distinct if all that are far from it miss MIN_MARGIN more. Far is a share of
// the box's side, within bounds in pixels.
constexpr float MIN_MARGIN = 0.04f, FAR_SHARE = 0.25f, MIN_FAR = 4, MAX_FAR = 20;
constexpr float PLAIN_MARGIN = 0.06f;  // of the mean shift, while a plain object is led
// A picture that fits closely in many places, and poorly between them, cannot tell the copies of a
// pattern apart. Its box is lost if the corners are doubtful, or on wallpaper, if it leaves its
// expected place by more than MAX_SWERVE pixels.
constexpr float CLOSE_FIT = 0.1f, PATTERN_MARGIN = 0.2f, MAX_SWERVE = 2.5f;
// Far from a box's expected place there are look-alikes, so a fit there must be close. A plain
// object has so many that it may go there only until its pace is known.
constexpr float MAX_LEAP = 14;  // pixels
// The box goes to the middle of the shifts that tie with the best, within so many pixels of it.
constexpr float TIE = 0.01f, TIE_FACTOR = 1.3f;
constexpr int PLAIN_TIES = 4, OTHER_TIES = 1;
// A plain object that is partly hidden fits along a line, so it keeps its pace if that ties.
constexpr float PARTLY_HIDDEN = 0.02f, PACE_TIE = 0.03f, PACE_FACTOR = 1.7f, PACE_RATE = 0.4f;
// A plain box is the largest that fits. It shrinks only if it misses on all sides.
constexpr float WHOLE_FIT = 0.15f;  // with more misses it keeps its size
constexpr float ZOOM = 1.05f, SHRUNK_MISSES = 0.7f;
// A sample with more slack is on an edge, and says little about the light.
constexpr int SMOOTH_SLACK = 24;
constexpr float LIGHT_RIDGE = 100;  // the variance of grey levels that shows a change of contrast

struct Survey {
    int ties, tie_x, tie_y, rival, total;
};

struct VerdictMemory {  // shared
    Survey survey;
    int light[5];
};

enum class Carrier { NONE, CORNERS, PICTURE };

class Verdict {
  public:
    float4 edges;      // if the picture carries the box
    float missed = 1;  // the share of samples, where the box is carried

    __device__ Verdict(const Picture& picture, const Exposure& exposure, const Image& image,
                       const Misses& misses, const CornerFlow* scene, float4 expected,
                       VerdictMemory& memory)
        : picture_(picture),
          image_(image),
          misses_(misses),
          expected_(expected),
          memory_(memory),
          scale_(1 << picture.level),
          sample_(exposed(picture.samples[threadIdx.x % SAMPLES], exposure)),
          unexplained_(threadIdx.x < CELLS && scene[threadIdx.x].unexplained) {
        const int place = warp_min(misses.best[lane() % SEARCH_PARTS]) & ((1 << PLACE_BITS) - 1);
        best_ = shift_at(place), fewest_ = misses.at(place);
        at_best_ = misses_at(shifted(expected, scale_ * float2{float(best_.x), float(best_.y)}));
        if (threadIdx.x == 0) memory = {{0, 0, 0, SAMPLES, 0}, {}};
    }

    // `box` is as the corners left it, with no confidence if they failed. They are `proven` if they
    // have carried it before.
    __device__ Carrier judge(const Box& box, bool proven, const Gaps& gaps) {
        const bool cut = __syncthreads_count(unexplained_) >= CUT_POINTS;
        if (cut && box.confidence < DOUBTFUL) return Carrier::NONE;
        const bool carried = box.confidence > 0;
        const bool at_corners = carried ? misses_at(box.edges) : threadIdx.x < SAMPLES;
        // Samples out of view win nothing, or they would draw a leaving box back into the frame.
        const int won = __syncthreads_count(in_view(expected_) && at_corners && !at_best_);
        const int lost = __syncthreads_count(at_best_ && !at_corners);
        missed = share(__syncthreads_count(at_corners));
        const float fit = share(fewest_);
        const Carrier corners = carried ? Carrier::CORNERS : Carrier::NONE;
        const bool swerves = !picture_.stands_out && distance(box.edges, expected_) > MAX_SWERVE;
        if (carried && !box.led && fit < CLOSE_FIT &&
            (swerves || (box.confidence < DOUBTFUL && !picture_.plain))) {
            survey(false);
            if (!is_distinct() && mean_margin() > PATTERN_MARGIN) return Carrier::NONE;
        }
        if (!picture_.stands_out) return corners;
        const Carrier otherwise = picture_.plain && missed > NO_FIT ? Carrier::NONE : corners;
        const bool mixed = box.mixed && !picture_.plain;
        const float lead = mixed ? MIXED_LEAD : proven && box.confidence > SURE ? SURE_LEAD : 0;
        if (!box.led && lead * fit > missed) return otherwise;
        if (box.led && fit > LEADING_FIT) return Carrier::NONE;
        if (!box.led && (fit > GOOD_FIT || share(won - ODDS * lost) <= MIN_WON)) return otherwise;
        survey(box.led);
        if (cut || gaps.are_near(centre_of(edges))) return otherwise;
        if (box.led && (mean_margin() < PLAIN_MARGIN || (fit > WHOLE_FIT && !is_distinct())))
            return Carrier::NONE;
        if (!box.led && (carried ? distance(box.edges, edges) < MIN_SLIP : !is_distinct()))
            return otherwise;
        const bool steady = picture_.plain && (box.led || proven);
        if (mixed || (distance(edges, expected_) > MAX_LEAP && (steady || fit > CLOSE_FIT)))
            return Carrier::NONE;
        if (picture_.plain && fit < WHOLE_FIT) resize();
        missed = fit;
        return Carrier::PICTURE;
    }

    // Writes the picture with the grey levels that its samples have in this box: it follows the
    // straight line through those that fit.
    __device__ void relight(float4 box, Picture& next) {
        const int grey = rintf(sample_.grey), change = difference(box, 1);
        const int fits = threadIdx.x < SAMPLES && abs(change) <= whole_slack(sample_) &&
                         whole_slack(sample_) <= SMOOTH_SLACK;
        const int terms[] = {1, grey, change, grey * grey, grey * change};
#pragma unroll
        for (int i = 0; i < 5; ++i) add_to(memory_.light[i], fits * terms[i]);
        __syncthreads();
        const int* sums = memory_.light;
        Sample sample = sample_;
        if (4 * sums[0] >= SAMPLES) {
            const float count = sums[0], mean = sums[1] / count, offset = sums[2] / count;
            const float slope =
                (sums[4] / count - mean * offset) / (sums[3] / count - mean * mean + LIGHT_RIDGE);
            sample.grey = fminf(fmaxf(sample.grey + offset + slope * (grey - mean), 0), GREYS - 1);
        }
        write_picture(picture_, sample, next);
    }

    __device__ static void write_picture(const Picture& old, Sample sample, Picture& next) {
        if (threadIdx.x < SAMPLES) next.samples[threadIdx.x] = sample;
        if (threadIdx.x > 0) return;
        next.width = old.width, next.level = old.level;
        next.stands_out = old.stands_out, next.plain = old.plain;
    }

  private:
    __device__ static float share(int count) { return float(count) / SAMPLES; }

    // In pixels of the picture.
    __device__ float distance(float4 a, float4 b) const {
        return fmaxf(fmaxf(fabsf(a.x - b.x), fabsf(a.y - b.y)),
                     fmaxf(fabsf(a.z - b.z), fabsf(a.w - b.w))) /
               scale_;
    }

    __device__ bool in_view(float4 box, float zoom = 1) const {
        const int2 at = pixel_under(sample_, picture_, box, zoom);
        return unsigned(at.x) < unsigned(image_.width) && unsigned(at.y) < unsigned(image_.height);
    }
    __device__ int difference(float4 box, float zoom) const {
        if (!in_view(box, zoom)) return GREYS;
        const int2 at = pixel_under(sample_, picture_, box, zoom);
        return image_.origin.mine()[at.y * image_.pitch + at.x] - int(rintf(sample_.grey));
    }
    __device__ bool misses_at(float4 box, float zoom = 1) const {
        return threadIdx.x < SAMPLES && abs(difference(box, zoom)) > whole_slack(sample_);
    }

    __device__ bool is_distinct() const {
        return share(memory_.survey.rival - fewest_) >= MIN_MARGIN;
    }
    __device__ float mean_margin() const {
        return share(memory_.survey.total) / (SHIFTS * SHIFTS) - share(fewest_);
    }

    // Reads every shift, once, and sets `edges`.
    __device__ void survey(bool led) {
        if (surveyed_) return;
        surveyed_ = true;
        const float tie = TIE_FACTOR * fewest_ + TIE * SAMPLES;
        const int near = picture_.plain ? PLAIN_TIES : OTHER_TIES;
        const float2 far = 2 * FAR_SHARE / scale_ * reach_of(expected_);
        const float far_x = fminf(fmaxf(far.x, MIN_FAR), MAX_FAR),
                    far_y = fminf(fmaxf(far.y, MIN_FAR), MAX_FAR);
        Survey own = {0, 0, 0, SAMPLES, 0};
        for (int run = threadIdx.x; run < RUNS; run += blockDim.x) {
            const uint2 counts = misses_.runs[run];
            const int2 first = shift_at(run * RUN);
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const int count = (i < 4 ? counts.x : counts.y) >> 8 * (i % 4) & 255;
                const int x = abs(first.x + i - best_.x), y = abs(first.y - best_.y);
                if (max(x, y) <= near && count <= tie)
                    ++own.ties, own.tie_x += first.x + i, own.tie_y += first.y;
                if (x >= far_x || y >= far_y) own.rival = min(own.rival, count);
                own.total += count;
            }
        }
        own = {warp_sum(own.ties), warp_sum(own.tie_x), warp_sum(own.tie_y), warp_min(own.rival),
               warp_sum(own.total)};
        Survey& all = memory_.survey;
        if (lane() == 0) {
            atomicAdd(&all.ties, own.ties), atomicAdd(&all.tie_x, own.tie_x),
                atomicAdd(&all.tie_y, own.tie_y);
            atomicMin(&all.rival, own.rival), atomicAdd(&all.total, own.total);
        }
        __syncthreads();
        const bool keeps_pace =
            led && share(fewest_) > PARTLY_HIDDEN &&
            misses_.at(RANGE * SHIFTS + RANGE) <= PACE_FACTOR * fewest_ + PACE_TIE * SAMPLES;
        edges = keeps_pace ? expected_
                           : shifted(expected_, scale_ / all.ties *
                                                    float2{float(all.tie_x), float(all.tie_y)});
    }

    __device__ void resize() {
        const float2 reach = reach_of(edges);
        const bool here = misses_at(edges), grown = misses_at(edges, ZOOM),
                   shrunk = misses_at(edges, 1 / ZOOM);
        const bool at_side = fabsf(sample_.offset.x) * reach.y > fabsf(sample_.offset.y) * reach.x;
        const int count = __syncthreads_count(here),
                  at_sides = __syncthreads_count(here && at_side);
        const bool grows = __syncthreads_count(grown) <= count;
        const bool shrinks = __syncthreads_count(shrunk) < SHRUNK_MISSES * count &&
                             4 * at_sides >= count && 4 * at_sides <= 3 * count;
        if (grows || shrinks)
            edges = box_around(centre_of(edges), sqrtf(grows ? ZOOM : 1 / ZOOM) * reach);
    }

    const Picture& picture_;
    const Image& image_;
    const Misses& misses_;
    const float4 expected_;
    VerdictMemory& memory_;
    const float scale_;
    const Sample sample_;
    const bool unexplained_;
    int2 best_;
    int fewest_;
    bool at_best_, surveyed_ = false;
};
