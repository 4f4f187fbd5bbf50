/* Choosing among the candidates, LANES at a time. A heap, or a test of each, would have the
 * processor guess wrongly at nearly every one. */

#include "lists.h"

enum { FIRST_ROOM = 2048, ARRAYS = 8 };

void make_room(ListSearch *s, int32_t more) {
    Candidates *c = &s->found;
    int64_t needed = (int64_t)c->count + c->repeat_count + more + BLOCK_ROWS + LANES;
    if (needed <= c->room) return;
    if (needed > INT32_MAX) end_search(s->search, OUT_OF_MEMORY);
    int64_t room = MIN(MAX(4 * needed, FIRST_ROOM), INT32_MAX);
    float *all = ALLOCATE(s->search, float, ARRAYS * room);
    Candidates larger = {all, all + room, (void *)(all + 2 * room), (void *)(all + 3 * room),
                         all + 4 * room, (void *)(all + 5 * room), all + 6 * room, all + 7 * room,
                         c->count, (int32_t)room, c->leader_count, c->repeat_count};
    if (c->room) {
        size_t found = sizeof(float) * (size_t)c->count;
        size_t led = sizeof(float) * (size_t)c->leader_count;
        memcpy(larger.estimates, c->estimates, found);
        memcpy(larger.upper_bounds, c->upper_bounds, found);
        memcpy(larger.positions, c->positions, found);
        memcpy(larger.leaders, c->leaders, led);
        memcpy(larger.leading, c->leading, led);
        memcpy(larger.repeats, c->repeats, sizeof(float) * (size_t)c->repeat_count);
    }
    *c = larger;
}

/* This has no branch, which the processor would often guess wrongly. */
static void drop_repeats(ListSearch *s) {
    Candidates c = s->found;
    uint64_t *is_met = s->is_met;
    int32_t first = s->visited, at = c.count = s->judged;
    while (s->milestones[first - 1].found > s->judged) first--;
    for (Milestone *next = s->milestones + first; next < s->milestones + s->visited; next++) {
        for (int32_t end = next->found; at < end; at++) {
            int32_t row = c.positions[c.count] = c.positions[at];
            bool is_repeat = holds(is_met, row);
            is_met[row >> 6] |= 1ull << (row & 63);
            c.repeats[c.repeat_count] = c.estimates[c.count] = c.estimates[at];
            c.upper_bounds[c.count] = c.upper_bounds[at];
            c.count += !is_repeat, c.repeat_count += is_repeat;
        }
        next->found = c.count;
    }
    s->found = c;
}

void identify_candidates(ListSearch *s) {
    const int32_t *ids = s->lists->ids;
    int32_t *positions = s->found.positions;
    for (int32_t at = s->judged, end = s->found.count; at < end; at++)
        positions[at] = positions[at] < 0 ? positions[at] - LATER : ids[positions[at]];
    if (s->is_met) drop_repeats(s);
}

void add_strays(ListSearch *s) {
    const Snapshot *snapshot = s->search->snapshot;
    Candidates *c = &s->found;
    for (int32_t number = 0; number < snapshot->segment_count; number++) {
        const Segment *segment = snapshot->segments[number];
        const Strays *strays = number ? NULL : s->lists->strays;
        if (segment->codes) strays = segment->codes->strays;
        if (!strays) continue;
        make_room(s, strays->count);
        for (const int32_t *row = strays->rows; row < strays->rows + strays->count; row++) {
            if (number && segment->live && !holds(segment->live, *row)) continue;
            c->estimates[c->count] = c->upper_bounds[c->count] = __FLT_MAX__;
            c->positions[c->count++] = segment->first + *row;
        }
    }
}

INLINED uint32_t at_least(const float *values, int32_t first, int32_t end, float line) {
    return bits_of(*(const f32x16 *)(values + first) >= line) & first_bits(end - first);
}

int32_t count_at_least(const float *values, int32_t count, float line) {
    i32x16 totals = 0;
    int32_t at = 0;
    for (; at + LANES <= count; at += LANES) totals -= *(const f32x16 *)(values + at) >= line;
    return __builtin_reduce_add(totals) + __builtin_popcount(at_least(values, at, count, line));
}

int32_t list_at_least(const float *values, int32_t first, int32_t end, float line,
                      int32_t *listed) {
    int32_t count = 0;
    for (; first < end; first += LANES) {
        uint32_t high = at_least(values, first, end, line);
        write_chosen(listed + count, LANE_NUMBERS + first, high);
        count += __builtin_popcount(high);
    }
    return count;
}

float line_of_best(const float *values, int32_t count, int32_t wanted) {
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

float trim_leaders(Candidates *c, int32_t wanted) {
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
