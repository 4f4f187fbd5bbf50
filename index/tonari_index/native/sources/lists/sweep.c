/* What stands in for a scan where the rows are on disk: estimate every eligible row from its code,
 * and read only those that could belong on the page. It needs no stop rule, so it has no reach. */

#include "lists.h"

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

/* Reads the likeliest first, as they lift the page above the rest, until few enough are left. */
static void read_candidates(ListSearch *s, int64_t spared) {
    Candidates *c = &s->found;
    identify_candidates(s);
    int64_t wanted = s->search->collector.capacity;
    for (int64_t read = 0; drop_hopeless(s) > spared; wanted = MAX(read / 2, FEWEST_READ)) {
        float line = line_of_best(c->estimates, c->count, (int32_t)MIN(wanted, c->count));
        int32_t count = list_at_least(c->estimates, 0, c->count, line, c->chosen);
        memset(c->ranked, 0, sizeof(float) * (size_t)count);
        rescore(s, count, 0, read > 0);
        settle(&s->search->collector, true);
        read += count;
    }
}

void sweep(ListSearch *s) {
    Search *search = s->search;
    int64_t most = MOST_WAITING + (int64_t)search->collector.capacity * WAITING_PER_RESULT;
    /* Leaders and repeats are there for the stop rule. */
    s->to_lead = INFINITY, s->is_met = NULL;
    while (s->route.next < s->route.length || next_stretch(s)) {
        visit_list(s);
        if (s->found.count > most) read_candidates(s, most / 2);
    }
    identify_candidates(s);
    if (s->needs_strays) add_strays(s);
    s->judged = s->found.count;
    read_candidates(s, 0);
}
