/* The entrance: a query's way through a snapshot's segments, and the memory that it takes. */

#include "search.h"

#include <stdlib.h>

/* This many products take about ten milliseconds. */
enum { WORK_PER_POLL = 1 << 28 };

_Noreturn void end_search(Search *s, Outcome outcome) {
    s->outcome = outcome;
    _longjmp(s->exit, 1);
}

void *allocate(Search *s, size_t bytes) {
    void **block = malloc(CACHE_LINE + bytes);
    if (!block) end_search(s, OUT_OF_MEMORY);
    *block = s->allocations, s->allocations = block;
    return (void *)((uintptr_t)block / CACHE_LINE * CACHE_LINE + CACHE_LINE);
}

void release(Search *s, void *allocations) {
    for (void **block; (block = s->allocations) != allocations; free(block))
        s->allocations = *block;
}

void count_work(Search *s, int64_t values) {
    if ((s->unpolled_work += values) < WORK_PER_POLL) return;
    s->unpolled_work = 0;
    if (!s->query->host->is_wanted(s->query->host)) end_search(s, INTERRUPTED);
}

void enter_segment(Search *s, int32_t number) {
    const Terms *terms = &s->query->terms;
    s->segment = s->snapshot->segments[number];
    s->columns = terms->count ? terms->columns + number * terms->count : NULL;
}

int32_t enter_position(Search *s, int32_t position) {
    enter_segment(s, segment_number(s->snapshot, position));
    return position - s->segment->first;
}

/* Returns which of the query's reasons is most similar to the vector. */
static int32_t reason_for(Search *s, const float *vector) {
    const KernelQuery *query = s->query;
    int32_t reason = 0;
    double highest = -INFINITY;
    for (int32_t i = 0; i < query->reason_count; i++) {
        const Input *input = query->reasons + i;
        double similarity = dot(input->vector, vector, s->snapshot->dim) * input_scale(s, input);
        if (similarity > highest) highest = similarity, reason = i;
    }
    count_work(s, (int64_t)query->reason_count * s->snapshot->dim);
    return reason;
}

static void describe_results(Search *s, const uint32_t *positions) {
    const KernelQuery *query = s->query;
    for (int32_t i = 0; i < s->page->count; i++) {
        int32_t row = enter_position(s, positions[i]);
        if (query->terms.count) similarities_of(s, (Rows){&row, 1}, s->page->similarities + i);
        if (query->reason_count)
            s->page->reasons[i] = reason_for(s, row_vector(s->segment->vectors, row));
    }
}

/* Every segment adds to the one collector, so the page of the first rules out most of the next. */
static void search_segments(Search *s, void *unused) {
    const KernelQuery *query = s->query;
    const Snapshot *snapshot = s->snapshot;
    bool is_partial = query->rough && query->rough->end < snapshot->segments[0]->vectors->rows;
    s->passing = passing_rows(s);
    begin_collecting(s, snapshot->rows);
    for (int32_t number = 0; number < (is_partial ? 1 : snapshot->segment_count); number++) {
        enter_segment(s, number);
        if (s->segment->codes && s->has_searched_lists) continue;
        s->eligible = eligible_in_segment(s), s->scored = NULL;
        Plan plan = search_segment(s);
        if (query->trace) return;
        if (s->page->plan == PLAN_EXACT) s->page->plan = plan;
    }
    bool has_underflowed = s->offered > 1 && s->best_similarity < __FLT_MIN__;
    if (query->strategy == COSMUL && has_underflowed) end_search(s, COSMUL_OUT_OF_RANGE);
    const uint32_t *positions = write_page(s, is_partial);
    if (query->terms.count || query->reason_count) describe_results(s, positions);
}

/* Any step may end the search by a jump back to here, so no step needs to check for failure. */
static Outcome run(Search *s, void (*steps)(Search *s, void *given), void *given) {
    s->page->count = 0, s->page->plan = PLAN_EXACT;
    if (!_setjmp(s->exit)) steps(s, given);
    release(s, NULL);
    return s->outcome;
}

Outcome search(const Snapshot *snapshot, const KernelQuery *query, Page *page) {
    return run(&(Search){snapshot, query, page}, search_segments, NULL);
}

static void collect_scores(Search *s, void *scores) {
    enter_segment(s, 0);
    begin_collecting(s, s->snapshot->rows);
    for (int32_t row = 0; row < s->snapshot->rows; row++) collect(s, ((double *)scores)[row], row);
    write_page(s, false);
}

Outcome merge(const KernelQuery *query, const Vectors *unit, double *scores, Page *page) {
    const Segment *segment = &(Segment){unit};
    Snapshot snapshot = {&segment, NULL, 1, unit->rows, unit->dim};
    return run(&(Search){&snapshot, query, page}, collect_scores, scores);
}

static void write_vectors(Search *s, void *vectors) { s->page->count = combine_inputs(s, vectors); }

Outcome query_vectors(const Snapshot *snapshot, const KernelQuery *query, float *vectors,
                      Page *page) {
    return run(&(Search){snapshot, query, page}, write_vectors, vectors);
}
