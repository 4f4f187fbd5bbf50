/* A row that lies in two lists has two codes, whose errors are largely unrelated. Together they
 * rule out many rows that one could not, for less than a read from disk costs. */

#include "lists.h"

/* This is above the correlation that was measured between the two errors. */
static const float RELATED = 0.25f;

/* Returns the last list before `end` that starts at or before the place. */
static int32_t list_from(const Lists *lists, int32_t end, int32_t place) {
    int32_t low = 0;
    for (int32_t middle; end - low > 1;)
        if (lists->starts[middle = (low + end) / 2] <= place) low = middle;
        else end = middle;
    return low;
}

static Estimate estimate_at(ListSearch *s, int32_t place) {
    const Lists *lists = s->lists;
    int32_t per_part = lists->count / lists->parts, list = list_from(lists, per_part, place);
    bool is_past_front = place >= lists->starts[list] + lists->sizes[list];
    return estimate_entry(s, list + is_past_front * per_part, place);
}

/* Weighs each estimate by the inverse of its variance. */
static float highest_by_both(Estimate a, Estimate b) {
    float share = b.doubt * b.doubt / (a.doubt * a.doubt + b.doubt * b.doubt);
    float own = share * a.doubt, other = (1 - share) * b.doubt;
    float doubt = sqrtf(own * own + other * other + 2 * RELATED * own * other);
    return share * a.score + (1 - share) * b.score + doubt;
}

int32_t sieve_by_twins(ListSearch *s, int32_t *candidates, int32_t count) {
    const Vectors *vectors = s->search->segment->vectors;
    float line = kth_score(s);
    bool pays = vectors->on_disk && !vectors->bytes && line > -INFINITY;
    if (!pays || !s->lists->twins || s->probe_count > 1) return count;
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t candidate = candidates[left] = candidates[i], row = s->found.positions[candidate];
        const int32_t *places = s->lists->twins + 2 * (int64_t)row;
        /* A stray's codes say nothing. Nor does a bound that is not a number. */
        bool is_stray = s->found.estimates[candidate] == __FLT_MAX__;
        left += is_stray || is_later(s, row) ||
                !(highest_by_both(estimate_at(s, places[0]), estimate_at(s, places[1])) < line);
    }
    return left;
}
