/* The approximate search: visit lists until the stop rule expects few enough misses, then score
 * exactly every candidate whose estimate could belong on the page. */

#include "rescore.h"
#include "scan.h"
#include "signs.h"

enum {
    FIRST_STRETCH_LISTS = 4,
    STRETCH_GROWTH = 6,
    CODE_BYTES_AHEAD = 9000,
    /* A candidate costs about as much as this many values of a scattered row. */
    VALUES_PER_CANDIDATE = 16,
    /* With more candidates than one in this many rows, the codes rule out too few. Most of them
     * would need true scores, and it is cheaper to give way at once. */
    ROWS_PER_CANDIDATE = 3,
    /* With a budget of fewer values, merely beginning a search costs much beside the scan. */
    FEW_VALUES = 600000,
};

/* Finer checks stop sooner but cost more; this overshoots by 7% on average. */
static const float CHECK_GROWTH = 1.15f;
/* Misses seldom fall faster than the fourth power of the rows scanned. So where the rule expects
 * far too many, the next few checks would all fail, and are passed over. */
static const float GROWTH_PER_EXCESS = 0.25f, MAX_GROWTH = 2;
/* No list can have overtaken the next one by more than that one has moved. In s.d. of a cosine. */
static const float STALE = 0.25f;

/* False if no list is left that could add to the page. */
static bool next_stretch(Search *s) {
    Route *route = &s->route;
    const Lists *lists = s->lists;
    int64_t first = (int64_t)FIRST_STRETCH_LISTS * lists->rows / lists->centroids->count;
    bool reached = bar(&s->page) > -INFINITY;
    s->planned_for = reached ? (float)bar(&s->page) : s->best_centroid;
    plan_stretch(route, s->planned_for, reached, MAX(first, (int64_t)STRETCH_GROWTH * s->scanned));
    if (!route->length) return false;
    for (int32_t at = 0; at < CODE_BYTES_AHEAD; at += lists->block_bytes) {
        int32_t place = place_ahead(route);
        fetch(block_at(lists, place), lists->block_bytes);
        if (s->scoring) fetch_factors(s->scoring, place);
    }
    return true;
}

/* Lists are reordered by a page that fills lower than was planned for and, under lengths and
 * bonuses, by one that rises. So the next list of an earlier stretch may be far from the nearest
 * left. This makes it the nearest. False if there is none. */
static bool replan(Search *s, float *signs) {
    bool risen = (float)bar(&s->page) >= s->planned_for;
    if (risen && !s->scoring) return true;
    int32_t list = s->route.stretch[s->route.next];
    float moved = signs[SIGN_NEXT_DISTANCE] - distance(&s->route, list, s->planned_for);
    if (risen && moved <= STALE * s->route.favours.deviation) return true;
    abandon_stretch(&s->route);
    if (!next_stretch(s)) return false;
    read_next_list(s, signs);
    return true;
}

static void check_after(Search *s, float growth) {
    s->next_check = (int64_t)((float)s->scanned * growth) + 1;
}

/* Scans up to the next check at which the page is full. False if the search cannot go on. */
static bool advance(Search *s, float *signs) {
    Route *route = &s->route;
    for (;;) {
        bool is_due = s->scanned >= s->next_check;
        if (is_due || (route->next == route->length && s->scanned)) {
            judge(s);
            rescore_leaders(s);
        }
        if (route->next == route->length && !next_stretch(s)) return false;
        if (is_due) {
            check_after(s, CHECK_GROWTH);
            if ((s->gives_way = s->found.count > s->most_found || is_too_deep(s))) return false;
            if (bar(&s->page) > -INFINITY) return read_signs(s, signs), true;
        }
        int32_t list = route->stretch[route->next++];
        if ((s->out_of_memory = !make_room(&s->found, s->lists->sizes[list]))) return false;
        s->scoring ? scan_weighed_list(s, list) : scan_list(s, list);
        s->scanned += s->lists->sizes[list];
        s->milestones[s->visited++] = (Milestone){s->scanned, s->found.count};
    }
}

int32_t probe_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const Scoring *scoring, const Eligible *eligible,
                    int32_t most_rescored, int32_t deepest, int32_t topn, int32_t *rows,
                    double *scores) {
    Search s = {vectors, lists, query, scoring, *eligible, .deepest = deepest};
    s.most_found = MIN((int64_t)most_rescored * vectors->dim / VALUES_PER_CANDIDATE,
                       MAX(lists->rows / ROWS_PER_CANDIDATE, most_rescored));
    s.sampled = deepest < lists->rows && (int64_t)most_rescored * vectors->dim < FEW_VALUES;
    if (s.sampled && sampled_depth(&s) > deepest) return DECLINED;
    if (!begin(&s, rule, topn)) return OUT_OF_MEMORY;
    /* Until the first check there is no line, so every row is a candidate. */
    s.most_found += s.next_check;
    float signs[SIGNS];
    while (advance(&s, signs)) {
        if (may_stop(&s, rule, signs) && (!replan(&s, signs) || may_stop(&s, rule, signs))) break;
        float growth = 1 + GROWTH_PER_EXCESS * excess_misses(rule, signs);
        check_after(&s, MIN(MAX(growth, CHECK_GROWTH), MAX_GROWTH));
    }
    if (s.gives_way || !rescore_hopeful(&s, most_rescored)) return end(&s, DECLINED);
    return end(&s, write_page(&s.page, topn, rows, scores));
}

int32_t trace_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const Scoring *scoring, const Eligible *eligible,
                    int32_t topn, double floor, int32_t enough, float *trace) {
    Search s = {vectors, lists, query, scoring, *eligible};
    s.most_found = s.deepest = INT32_MAX;
    if (!begin(&s, rule, topn)) return OUT_OF_MEMORY;
    int32_t checks = 0, seen = 0, hits = 0;
    while (checks < MAX_CHECKS && hits < enough && advance(&s, trace) && replan(&s, trace)) {
        /* No search stops at such a check. Counting it makes the tolerance a little more cautious
         * by cosine, and several times so where lengths differ. */
        if (scoring && is_too_early(trace)) continue;
        for (; seen < s.found.count && hits < topn; seen++) {
            float hope = s.found.hopes[seen];
            if (hope != SETTLED && hope < (float)floor) continue;
            int32_t row = row_of(&s, seen);
            if (!is_eligible(&s.eligible, row)) continue;
            float cosine = dot(query, row_vector(vectors, row), vectors->dim);
            hits += score_of(scoring, row, cosine) >= floor;
        }
        trace[TRACE_HITS] = (float)hits;
        checks++, trace += TRACE_WIDTH;
    }
    return end(&s, checks);
}
