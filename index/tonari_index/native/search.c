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

/* Returns which of the query's reasons is most similar to the row. */
static int32_t reason_for(Search *s, const Input *reasons, int32_t row) {
    const Metric *metric = s->snapshot->metric;
    void *earlier = s->allocations;
    const float *vector = compared_row(s, row);
    int32_t reason = 0, count = s->query->reason_count, dim = s->snapshot->dim;
    double highest = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        double scale = metric->input_scale(reasons[i].norm);
        double similarity = metric->likeness(reasons[i].vector, vector, dim) * scale;
        if (similarity > highest) highest = similarity, reason = i;
    }
    release(s, earlier);
    count_work(s, (int64_t)count * dim);
    return reason;
}

static void describe_results(Search *s, const uint32_t *positions) {
    const KernelQuery *query = s->query;
    Input *reasons = query->reason_count ? ALLOCATE(s, Input, query->reason_count) : NULL;
    for (int32_t i = 0; i < query->reason_count; i++)
        reasons[i] = as_compared(s, query->reasons[i]);
    for (int32_t i = 0; i < s->page->count; i++) {
        int32_t row = enter_position(s, positions[i]);
        if (reasons) s->page->reasons[i] = reason_for(s, reasons, row);
        if (!query->terms.count && !query->keywords) continue;
        double similarity;
        true_similarities(s, (Rows){&row, 1}, &similarity);
        s->page->similarities[i] = (float)similarity;
    }
}

/* Every segment adds to the one collector, so the page of the first rules out most of the next. */
static void search_segments(Search *s, int32_t count) {
    for (int32_t number = 0; number < count; number++) {
        enter_segment(s, number);
        if (s->segment->codes && s->has_searched_lists) continue;
        s->eligible = eligible_in_segment(s), s->scored = NULL;
        Plan plan = search_segment(s);
        if (s->query->trace) return;
        if (s->page->plan == PLAN_EXACT) s->page->plan = plan;
    }
}

static void find_page(Search *s, void *unused) {
    const Keywords *keywords = s->query->keywords;
    if (keywords) s->query->host->work_begins(s->query->host), s->words = weigh_words(s);
    /* Words that demote could let in a row from any depth. */
    if (keywords && (s->query->exact || keywords->weight < 0)) make_words_a_term(s);
    const KernelQuery *query = s->query;
    const Snapshot *snapshot = s->snapshot;
    bool is_partial = query->rough && query->rough->end < snapshot->segments[0]->vectors->rows;
    s->passing = passing_rows(s);
    begin_collecting(s, s->words ? depth_for_words(s) : 0);
    if (query->collecting.pin_count) collect_pins(s);
    if (query->input_count || !s->words)
        search_segments(s, is_partial ? 1 : snapshot->segment_count);
    if (query->trace) return;
    if (s->words) lift_by_words(s);
    bool has_underflowed = s->offered > 1 && s->best_similarity < __FLT_MIN__;
    if (query->strategy == COSMUL && has_underflowed) end_search(s, COSMUL_OUT_OF_RANGE);
    const uint32_t *positions = write_page(s, is_partial);
    if (query->terms.count || keywords || query->reason_count) describe_results(s, positions);
}

/* Any step may end the search by a jump back to here, so no step needs to check for failure. */
static Outcome run(Search *s, void (*steps)(Search *s, void *given), void *given) {
    s->page->count = 0, s->page->plan = PLAN_EXACT;
    if (!_setjmp(s->exit)) steps(s, given);
    release(s, NULL);
    return s->outcome;
}

Outcome search(const Snapshot *snapshot, const KernelQuery *query, Page *page) {
    return run(&(Search){snapshot, query, page}, find_page, NULL);
}

static void collect_scores(Search *s, void *scores) {
    enter_segment(s, 0);
    begin_collecting(s, 0);
    const Collecting *collecting = &s->query->collecting;
    bool *is_pinned = ZEROS(s, bool, s->snapshot->rows);
    for (int32_t i = 0; i < collecting->pin_count; i++) {
        Pin pin = collecting->pins[i];
        collect_pinned(s, ((double *)scores)[pin.row], pin), is_pinned[pin.row] = true;
    }
    for (int32_t row = 0; row < s->snapshot->rows; row++)
        if (!is_pinned[row]) collect(s, ((double *)scores)[row], row);
    write_page(s, false);
}

Outcome merge(const KernelQuery *query, const Metric *metric, const Vectors *vectors,
              double *scores, Page *page) {
    const Segment *segment = &(Segment){vectors};
    Snapshot snapshot = {&segment, metric, 1, vectors->rows, vectors->dim};
    return run(&(Search){&snapshot, query, page}, collect_scores, scores);
}

static void write_vectors(Search *s, void *vectors) {
    if (!by_distance(s) || !s->snapshot->segment_count)
        return (void)(s->page->count = combine_inputs(s, vectors));
    size_t bytes = sizeof(float) * (size_t)s->snapshot->dim;
    enter_segment(s, 0), make_probes(s), aim_at_segment(s);
    for (int32_t *count = &s->page->count; *count < s->probe_count; ++*count)
        memcpy((char *)vectors + (size_t)*count * bytes, s->probes[*count].vector, bytes);
}

Outcome query_vectors(const Snapshot *snapshot, const KernelQuery *query, float *vectors,
                      Page *page) {
    return run(&(Search){snapshot, query, page}, write_vectors, vectors);
}
