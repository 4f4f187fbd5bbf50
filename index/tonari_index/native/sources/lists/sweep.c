/* What stands in for a scan where the rows are on disk: estimate every eligible row from its code,
 * and read only those that could belong on the page. It needs no stop rule, so it has no reach. */

#include "lists.h"

#include <stdlib.h>

enum {
    /* The later the reading, the fewer rows are read in vain. But candidates take memory. */
    MOST_WAITING = 1 << 15,
    WAITING_PER_RESULT = 16,
    /* The disk is asked for at least this many rows at once. */
    FEWEST_READ = 16,
};

static bool is_hopeful(ListSearch *s, int32_t candidate) {
    Search *search = s->search;
    double bound = s->found.upper_bounds[candidate], least = search->query->min_similarity;
    int32_t position = s->found.positions[candidate];
    if (bound == SETTLED || (float)bound < kth_score(s)) return false;
    if (holds(search->scored, position) || !may_return(s, candidate)) return false;
    const Collector *collector = &search->collector;
    if (collector->groups && bound < (float)group_score(collector, row_of(s, candidate)))
        return false;
    if (least == -INFINITY) return true;
    double bonus = bonus_of(search, enter_position(search, position));
    enter_segment(search, 0);
    return bound - bonus >= least;
}

/* Returns how many candidates are left. */
static int32_t drop_hopeless(ListSearch *s) {
    Candidates *c = &s->found;
    int32_t left = 0;
    for (int32_t i = 0; i < c->count; i++) {
        if (!is_hopeful(s, i)) continue;
        c->estimates[left] = c->estimates[i], c->upper_bounds[left] = c->upper_bounds[i];
        c->positions[left++] = c->positions[i];
    }
    return s->judged = c->count = left;
}

static int by_value(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

/* Reads the `wanted` best, and counts them. In the file's order, neighbours share a read. */
static int32_t read_best(ListSearch *s, int64_t wanted, bool doubtful) {
    Candidates *c = &s->found;
    void *earlier = s->search->allocations;
    float line = line_of_best(c->estimates, c->count, (int32_t)MIN(wanted, c->count));
    int32_t count = list_at_least(c->estimates, 0, c->count, line, c->chosen);
    int64_t *pairs = ALLOCATE(s->search, int64_t, count);
    for (int32_t i = 0; i < count; i++)
        pairs[i] = (int64_t)c->positions[c->chosen[i]] << 32 | c->chosen[i];
    qsort(pairs, (size_t)count, sizeof *pairs, by_value);
    for (int32_t i = 0; i < count; i++) c->chosen[i] = (int32_t)pairs[i], c->ranked[i] = 0;
    release(s->search, earlier);
    rescore(s, count, 0, doubtful);
    settle(&s->search->collector, true);
    return count;
}

/* Reads the likeliest first, as they lift the page above the rest, until few enough are left. */
static void read_candidates(ListSearch *s, int64_t spared) {
    identify_candidates(s);
    int64_t wanted = s->search->collector.capacity, read = 0;
    for (int32_t left = drop_hopeless(s); left > spared;) {
        int32_t count = read_best(s, wanted, read > 0), unread = left - count;
        read += count, left = drop_hopeless(s);
        /* Once a round rules out fewer than it reads, the rest are best read in one. */
        bool has_settled = kth_score(s) > -INFINITY && unread - left < count;
        wanted = has_settled ? left - spared : MAX(read / 2, FEWEST_READ);
    }
}

/* Marks the eligible rows' entries. Where a row's second code is at hand, its first is enough. */
static const uint32_t *swept_entries(Search *search, const Lists *lists) {
    uint32_t *swept = ZEROS(search, uint32_t, lists->places / BLOCK_ROWS);
    const uint64_t *bitmap = search->eligible.bitmap;
    for (int32_t place = 0; !lists->twins && place < lists->places; place++) {
        uint32_t is_eligible = holds(bitmap, MAX(lists->ids[place], 0));
        swept[place / BLOCK_ROWS] |= is_eligible << place % BLOCK_ROWS;
    }
    for (int64_t first = 0; lists->twins && first < search->eligible.limit; first += 64)
        for (uint64_t bits = bitmap[first / 64]; bits; bits &= bits - 1) {
            int64_t row = first + __builtin_ctzll(bits);
            int32_t place = row < search->eligible.limit ? lists->twins[2 * row] : -1;
            if (place >= 0) swept[place / BLOCK_ROWS] |= 1u << place % BLOCK_ROWS;
        }
    return swept;
}

void sweep(ListSearch *s) {
    Search *search = s->search;
    int64_t most = MOST_WAITING + (int64_t)search->collector.capacity * WAITING_PER_RESULT;
    /* Leaders and repeats are there for the stop rule. */
    s->to_lead = INFINITY, s->is_met = NULL;
    s->swept = swept_entries(search, s->lists);
    while (s->route.next < s->route.length || next_stretch(s)) {
        visit_list(s);
        if (s->found.count > most) read_candidates(s, most / 2);
    }
    identify_candidates(s);
    if (s->needs_strays) add_strays(s);
    s->judged = s->found.count;
    read_candidates(s, 0);
}
