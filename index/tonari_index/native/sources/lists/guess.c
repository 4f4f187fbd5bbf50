/* Most rows that join a long page are pushed out again. So its search may leave all the true scores
 * to its end, and until then guess from the estimates where the page ends. */

#include "lists.h"

enum { MIN_DEFERRED = 32, SHUT_OUT_PER_DEFERRED = 2 };

/* A page of 1,000 has two thirds of the margin of a page of 10. */
static const float NARROWER_PER_LOG = 0.07f;
/* Of the share of a page that may come late, this much may come from below the guess. */
static const float UNHOPED_PER_LATE = 0.3f;

/* Unbiased estimates tell where a long page ends. But past many rows that are shut out, the scores
 * lie so close that the best estimates are merely the luckiest. */
bool can_defer(const Search *s) {
    int64_t page = s->collector.capacity, rows = s->segment->vectors->rows;
    int64_t shut_out = rows - s->eligible.estimated_count + s->eligible.masked.count;
    bool takes_any = !s->collector.groups && s->query->min_similarity == -INFINITY;
    return page >= MIN_DEFERRED && shut_out <= SHUT_OUT_PER_DEFERRED * page && takes_any &&
           s->segment->lists->factors && s->probe_count == 1;
}

void defer(ListSearch *s) {
    s->defers = true;
    /* Few of a long page's rows lie near its end, but each counts for more in a strict search. */
    float page = (float)MIN(s->search->collector.capacity, s->rule.longest_page);
    if (s->budget.strictness == 1)
        s->rule.margin *= 1 - NARROWER_PER_LOG * logf(page / FITTED_PAGE);
}

void guess_page(ListSearch *s) {
    const Candidates *c = &s->found;
    int32_t wanted = s->search->collector.capacity;
    if (c->leader_count >= wanted) s->guess = line_of_best(c->leading, c->leader_count, wanted);
}

bool rescore_below_guess(ListSearch *s) {
    const Search *search = s->search;
    if (search->collector.kth_score >= s->guess) return true;
    int64_t offered = search->offered;
    s->guess = -INFINITY, s->defers = false;
    bool has_finished = rescore_hopeful(s);
    /* Where many such rows made the page, so would others that never became candidates. */
    float allowed = 1 + UNHOPED_PER_LATE * s->rule.max_late * (float)search->collector.capacity;
    s->guessed_too_high = search->offered - offered > allowed;
    return has_finished;
}
