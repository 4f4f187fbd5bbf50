/* The choice among the longest rows, the lists and a scan. */

#include "plans.h"

/* As in search/scoring.py. */
static const double MIN_LISTED = 1e-15, MAX_LISTED = 1e15;

Bounds bound_search(const Costs *costs, int32_t eligible, int32_t selected, int32_t topn) {
    double scan = eligible * (selected ? costs->selected : costs->in_order);
    if (scan <= costs->lists + topn * costs->per_result) return (Bounds){DECLINED};
    int32_t most_rescored = (int32_t)MIN(eligible * costs->most_rescored, INT32_MAX);
    /* So few exclusions cannot put the page past the reach, however crowded the rows are. */
    if (costs->rows - eligible <= costs->deepest) return (Bounds){most_rescored, costs->rows};
    int32_t most_passed_over = (int32_t)(eligible * costs->most_passed_over);
    return (Bounds){most_rescored, MIN(costs->deepest, most_passed_over)};
}

bool aim_by_dot(const Plans *plans, const float *vector, double times, float *unit,
                Scoring *scoring) {
    if (!(times >= MIN_LISTED && times <= MAX_LISTED)) return false;
    double length = make_unit(vector, times, plans->vectors->dim, unit);
    *scoring = (Scoring){plans->lengths, .up = length, .down = length, .least = -INFINITY};
    return length >= MIN_LISTED && length <= MAX_LISTED;
}

int32_t search_or_scan(const Plans *plans, const Question *q, int32_t *rows, double *scores,
                       int32_t *plan) {
    *plan = PLAN_EXACT;
    if (plans->longest) {
        int32_t length = search_longest(plans->vectors, plans->longest, q->vector, q->scoring,
                                        &q->eligible, q->about, q->topn, rows, scores);
        if (length != DECLINED) return length;
    }
    Bounds bounds = bound_search(plans->costs, q->about, q->eligible.bitmap != NULL, q->topn);
    if (plans->lists && bounds.most_rescored != DECLINED) {
        *plan = q->eligible.bitmap ? PLAN_SELECTOR : PLAN_OVERFETCH;
        int32_t length = probe_lists(plans->vectors, plans->lists, plans->rule, q->vector,
                                     q->scoring, &q->eligible, bounds.most_rescored,
                                     bounds.deepest, q->topn, rows, scores);
        if (length != DECLINED) return length;
    }
    if (q->about > q->most_scanned) return DECLINED;
    *plan = PLAN_EXACT;
    return scan_exactly(plans->vectors, q->vector, q->scoring, &q->eligible, NULL, q->topn, rows,
                        scores);
}

int32_t find_neighbours(const Plans *plans, const int32_t *asked, int32_t count, int32_t width,
                        int32_t *rows, float *scores) {
    const Vectors *vectors = plans->vectors;
    double *found = malloc(sizeof(double) * (size_t)width + sizeof(float) * (size_t)vectors->dim);
    if (!found) return OUT_OF_MEMORY;
    int32_t length = 0, plan;
    for (int32_t i = 0; i < count && length != OUT_OF_MEMORY; i++, rows += width, scores += width) {
        Eligible others = {NULL, asked + i, 1, vectors->rows};
        Question question = {row_vector(vectors, asked[i]), NULL, others, vectors->rows, width};
        double norm = vectors->norms[asked[i]];
        float *unit = (float *)(found + width);
        Scoring scoring;
        rows[0] = -1;
        if (!norm || (plans->lengths && !aim_by_dot(plans, question.vector, norm, unit, &scoring)))
            continue;
        if (plans->lengths) question.vector = unit, question.scoring = &scoring;
        length = search_or_scan(plans, &question, rows, found, &plan);
        if (length < width) rows[0] = -1;
        for (int32_t at = 0; at < length; at++) scores[at] = (float)found[at];
    }
    free(found);
    return length == OUT_OF_MEMORY ? length : 0;
}
