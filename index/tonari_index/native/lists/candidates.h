/* The rows whose estimates could matter, in the order that they were found, and the best of them.
 *
 * They are kept and chosen LANES at a time. A heap, or a test of each, would have the processor
 * guess wrongly at nearly every one. So every array here has room for LANES more than it holds. */

#pragma once

#include "../page.h"

enum { FIRST_ROOM = 2048 };

typedef struct {
    float *estimates;
    float *hopes;    /* how high the true score may be; SETTLED once it is known, or of no use */
    int32_t *places;
    /* The leaders are the eligible candidates with the best estimates. */
    int32_t *leaders;
    float *leading;  /* their estimates */
    int32_t *chosen; /* for whichever step is running */
    float *ranked;   /* likewise */
    int32_t count, room, leader_count;
} Candidates;

#define SETTLED (-INFINITY)

static bool make_room(Candidates *c, int32_t more) {
    enum { ARRAYS = 7 };
    int64_t needed = (int64_t)c->count + more + BLOCK_ROWS + LANES;
    if (needed <= c->room) return true;
    int64_t room = MIN(MAX(4 * needed, FIRST_ROOM), INT32_MAX);
    float *all = malloc(ARRAYS * sizeof(float) * (size_t)room);
    if (!all) return false;
    Candidates larger = {all, all + room, (void *)(all + 2 * room), (void *)(all + 3 * room),
                         all + 4 * room, (void *)(all + 5 * room), all + 6 * room,
                         c->count, (int32_t)room, c->leader_count};
    if (c->room) {
        size_t found = sizeof(float) * (size_t)c->count;
        size_t led = sizeof(float) * (size_t)c->leader_count;
        memcpy(larger.estimates, c->estimates, found);
        memcpy(larger.hopes, c->hopes, found);
        memcpy(larger.places, c->places, found);
        memcpy(larger.leaders, c->leaders, led);
        memcpy(larger.leading, c->leading, led);
    }
    free(c->estimates);
    *c = larger;
    return true;
}

/* Adds the chosen ones of LANES rows, from the place `first` on. */
INLINED void keep(Candidates *c, uint32_t chosen, f32x16 estimates, f32x16 hopes, int32_t first) {
#ifdef __AVX2__
    int32_t count = c->count;
    write_chosen(c->estimates + count, (i32x16)estimates, chosen);
    write_chosen(c->hopes + count, (i32x16)hopes, chosen);
    write_chosen(c->places + count, LANE_NUMBERS + first, chosen);
    c->count = count + __builtin_popcount(chosen);
#else
    for (; chosen; chosen &= chosen - 1, c->count++) {
        int32_t lane = __builtin_ctz(chosen);
        c->estimates[c->count] = ((float *)&estimates)[lane];
        c->hopes[c->count] = ((float *)&hopes)[lane];
        c->places[c->count] = first + lane;
    }
#endif
}

INLINED uint32_t at_least(const float *values, int32_t first, int32_t end, float line) {
    return bits_of(*(const f32x16 *)(values + first) >= line) & first_bits(end - first);
}

static inline int32_t count_at_least(const float *values, int32_t count, float line) {
    int32_t total = 0;
    for (int32_t at = 0; at < count; at += LANES)
        total += __builtin_popcount(at_least(values, at, count, line));
    return total;
}

/* Lists which of the values from `first` to `end` are at least `line`. Returns how many. */
static inline int32_t list_at_least(const float *values, int32_t first, int32_t end, float line,
                                    int32_t *listed) {
    int32_t count = 0;
    for (; first < end; first += LANES) {
        uint32_t high = at_least(values, first, end, line);
        write_chosen(listed + count, LANE_NUMBERS + first, high);
        count += __builtin_popcount(high);
    }
    return count;
}

/* A line that the best `wanted` of the values reach. No others do, but those that tie. */
static float line_of_best(const float *values, int32_t count, int32_t wanted) {
    f32x16 least = values[0], most = values[0];
    for (int32_t at = 0; at < count; at += LANES) {
        f32x16 some = LANE_NUMBERS < count - at ? *(const f32x16 *)(values + at) : values[0];
        least = MIN(least, some);
        most = MAX(most, some);
    }
    float low = lowest_lane(least), high = highest_lane(most);
    if (count <= wanted) return low;
    if (count_at_least(values, count, high) >= wanted) return high;
    for (float middle; middle = low / 2 + high / 2, low < middle && middle < high;) {
        int32_t reached = count_at_least(values, count, middle);
        if (reached == wanted) return middle;
        low = reached > wanted ? middle : low;
        high = reached > wanted ? high : middle;
    }
    return low;
}

/* Leaves the best `wanted` leaders. Returns the estimate that a new one needs. */
static float trim_leaders(Candidates *c, int32_t wanted) {
    if (c->leader_count < wanted) return -INFINITY;
    float line = line_of_best(c->leading, c->leader_count, wanted);
    int32_t count = 0, spare = count_at_least(c->leading, c->leader_count, line) - wanted;
    /* Of those that tie, the latest go. */
    for (int32_t at = c->leader_count - 1; spare > 0 && at >= 0; at--)
        if (c->leading[at] == line) c->leading[at] = NAN, spare--;
    for (int32_t at = 0; at < c->leader_count; at += LANES) {
        uint32_t high = at_least(c->leading, at, c->leader_count, line);
        i32x16 leaders = *(i32x16 *)(c->leaders + at), leading = *(i32x16 *)(c->leading + at);
        write_chosen(c->leaders + count, leaders, high);
        write_chosen(c->leading + count, leading, high);
        count += __builtin_popcount(high);
    }
    c->leader_count = count;
    return line;
}
