/* From candidates to the page: which are eligible, which lead, and which need their true scores. */

#include "lists.h"

enum { RESCORE_CHUNK = 256 };

/* The roundings of a row's bytes do not all go the probe's way. This many steps are 8 s.d. of their
 * sum, and far less than the bound that a scan must allow. */
static const float LIKELY_BYTE_ERROR = 2.3f;

/* Leaves the eligible ones of `count` chosen candidates, and settles the rest. */
static int32_t sift(ListSearch *s, int32_t count) {
    const Candidates c = s->found;
    const Eligible eligible = s->search->eligible;
    bool has_later = s->search->snapshot->positions;
    int32_t left = 0;
    /* This has no branch that the processor would often guess wrongly. */
    for (int32_t i = 0; i < count; i++) {
        int32_t candidate = c.chosen[left] = c.chosen[i], position = c.positions[candidate];
        bool passes = has_later ? may_return(s, candidate) : is_eligible(&eligible, position);
        *(passes ? c.ranked : c.upper_bounds + candidate) = SETTLED;
        left += passes;
    }
    return left;
}

/* Leaves those of the candidates whose values would get them into their groups. To the stop rule,
 * the others are as excluded rows are. */
static int32_t leave_uncrowded(ListSearch *s, int32_t *candidates, int32_t count,
                               const float *values) {
    const Collector *collector = &s->search->collector;
    if (!collector->groups) return count;
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t candidate = candidates[left] = candidates[i];
        left += values[candidate] >= (float)group_score(collector, row_of(s, candidate));
    }
    return left;
}

/* Several probes may find one row. It leads once: from when it was first found, and with the best
 * of its estimates. */
static void merge_repeated_leaders(ListSearch *s) {
    Candidates *c = &s->found;
    void *earlier = s->search->allocations;
    int32_t bits = 33 - __builtin_clz((uint32_t)c->leader_count), count = 0;
    int32_t *buckets = ZEROS(s->search, int32_t, 1ull << bits);
    for (int32_t i = 0; i < c->leader_count; i++) {
        int32_t position = c->positions[c->leaders[i]];
        uint64_t at = (uint64_t)position * 0x9E3779B97F4A7C15ull >> (64 - bits);
        while (buckets[at] && c->positions[c->leaders[buckets[at] - 1]] != position)
            at = (at + 1) & ((1ull << bits) - 1);
        if (!buckets[at]) {
            c->leaders[count] = c->leaders[i], c->leading[count] = c->leading[i];
            buckets[at] = ++count;
        }
        float *best = c->leading + buckets[at] - 1;
        c->estimates[c->leaders[buckets[at] - 1]] = *best = MAX(*best, c->leading[i]);
    }
    c->leader_count = count;
    release(s->search, earlier);
}

/* Lets the chosen candidates compete to be leaders. All others that reach `line` have done so. */
static void judge(ListSearch *s, int32_t count, float line) {
    Candidates *c = &s->found;
    count = leave_uncrowded(s, c->chosen, sift(s, count), c->estimates);
    for (int32_t i = 0; i < count; i++) {
        c->leaders[c->leader_count + i] = c->chosen[i];
        c->leading[c->leader_count + i] = c->estimates[c->chosen[i]];
    }
    c->leader_count += count;
    if (count && s->probe_count > 1) merge_repeated_leaders(s);
    s->to_lead = count ? fmaxf(line, trim_leaders(c, s->max_leaders)) : line;
}

static void offer(Search *s, int32_t *rows, int32_t count, bool doubtful) {
    if (doubtful) count = sieve_rows(s, rows, count, LIKELY_BYTE_ERROR);
    if (count) offer_rows(s, rows, count);
}

/* Offers the eligible positions that lie in later segments. Returns how many others are left. */
static int32_t offer_later(Search *s, int32_t *positions, int32_t count, bool doubtful) {
    Eligible in_first = s->eligible;
    s->eligible = (Eligible){.limit = INT32_MAX};
    for (int32_t number = s->snapshot->segment_count - 1; number; number--) {
        int32_t rows[RESCORE_CHUNK], own = 0, left = 0;
        enter_segment(s, number);
        for (int32_t i = 0; i < count; i++) {
            int32_t row = rows[own] = (positions[left] = positions[i]) - s->segment->first;
            own += row >= 0, left += row < 0;
        }
        offer(s, rows, own, doubtful);
        count = left;
    }
    enter_segment(s, 0);
    s->eligible = in_first;
    return count;
}

int32_t rescore(ListSearch *s, int32_t count, float line, bool doubtful) {
    const Candidates c = s->found;
    int32_t left = 0, rows[RESCORE_CHUNK];
    for (int32_t i = 0; i < count;) {
        int32_t waiting = 0;
        for (; i < count && waiting < RESCORE_CHUNK; i++) {
            rows[waiting] = c.chosen[left] = c.chosen[i];
            bool due = (c.ranked[left] = c.ranked[i]) >= line;
            waiting += due, left += !due;
        }
        for (int32_t at = 0; at < waiting; at++) c.upper_bounds[rows[at]] = SETTLED;
        s->rescored += waiting;
        waiting = sieve_by_twins(s, rows, waiting);
        for (int32_t at = 0; at < waiting; at++) rows[at] = c.positions[rows[at]];
        if (s->search->snapshot->positions)
            waiting = offer_later(s->search, rows, waiting, doubtful);
        offer(s->search, rows, waiting, doubtful);
    }
    return left;
}

/* Scores the leaders whose estimates reach the page. The best go first, as they lift its line. */
static void rescore_leaders(ListSearch *s) {
    Candidates *c = &s->found;
    int32_t *restrict chosen = c->chosen, wanted = s->search->collector.capacity, count = 0;
    int32_t high = list_at_least(c->leading, 0, c->leader_count, kth_score(s), chosen);
    for (int32_t i = 0; i < high; i++) {
        int32_t leader = chosen[i];
        if (c->upper_bounds[c->leaders[leader]] == SETTLED) continue;
        chosen[count] = c->leaders[leader], c->ranked[count++] = c->leading[leader];
    }
    if (count > wanted) count = rescore(s, count, line_of_best(c->ranked, count, wanted), false);
    rescore(s, count, kth_score(s), false);
}

void choose_leaders(ListSearch *s) {
    Candidates *c = &s->found;
    identify_candidates(s);
    judge(s, list_at_least(c->estimates, s->judged, c->count, s->to_lead, c->chosen), s->to_lead);
    s->judged = c->count;
    if (s->defers) return guess_page(s);
    rescore_leaders(s);
    /* Where a group has filled, the candidates that its rows kept from leading get their turn. */
    if (!s->search->collector.groups) return;
    for (int64_t more = s->max_leaders;; more = MIN(2 * more, c->count)) {
        c->leader_count = leave_uncrowded(s, c->leaders, c->leader_count, c->estimates);
        for (int32_t i = 0; i < c->leader_count; i++) c->leading[i] = c->estimates[c->leaders[i]];
        float tried = s->to_lead;
        if (c->leader_count == s->max_leaders || tried == -INFINITY) return;
        int64_t wanted = count_at_least(c->estimates, c->count, tried) + more;
        float line = wanted < c->count ? line_of_best(c->estimates, c->count, wanted) : -INFINITY;
        int32_t high = list_at_least(c->estimates, 0, c->count, line, c->chosen), count = 0;
        for (int32_t i = 0; i < high; i++)
            count += c->estimates[c->chosen[count] = c->chosen[i]] < tried;
        judge(s, count, line);
        rescore_leaders(s);
    }
}

/* The likeliest go first, as they lift the line for the rest. Each pass gives the candidates more
 * of the benefit of their doubt. */
bool rescore_hopeful(ListSearch *s) {
    static const float BENEFITS[] = {0, 0.15f, 0.3f, 0.5f, 1};
    Candidates *c = &s->found;
    if (!c->count) return true;
    /* A settled candidate reaches no line, not even that of a page which is still empty. */
    float line = MAX(kth_score(s), -__FLT_MAX__);
    int32_t count = sift(s, list_at_least(c->upper_bounds, 0, c->count, line, c->chosen));
    count = leave_uncrowded(s, c->chosen, count, c->upper_bounds);
    for (size_t pass = 0; pass < sizeof BENEFITS / sizeof *BENEFITS; pass++) {
        if (!s->defers && pass && BENEFITS[pass] < 0.5f) continue;
        for (int32_t i = 0; i < count; i++) {
            float estimate = c->estimates[c->chosen[i]], bound = c->upper_bounds[c->chosen[i]];
            c->ranked[i] = pass ? bound - (1 - BENEFITS[pass]) * (bound - estimate) : estimate;
        }
        line = kth_score(s);
        if (s->rescored + count_at_least(c->ranked, count, line) > s->budget.max_rescored)
            return false;
        count = rescore(s, count, line, !s->defers || pass);
    }
    return true;
}
