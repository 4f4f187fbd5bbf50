/* The precomputed table of each key's nearest rows: reading a page from it, and filling it. */

#include "../search.h"

#include <stdlib.h>

bool read_table(Search *s) {
    const Table *table = s->segment->table;
    Collector *collector = &s->collector;
    const int32_t *rows = table->rows + (int64_t)s->query->inputs->row * table->width;
    const float *scores = table->scores + (rows - table->rows);
    int32_t at = 0;
    for (; at < table->width && rows[at] >= 0 && scores[at] >= collector->kth_score; at++)
        if (is_eligible(&s->eligible, rows[at])) collect(s, scores[at], rows[at]);
    settle(collector, true);
    /* No row that is left, in the table or not, scores more than the last one that was read. */
    return at && scores[at - 1] <= collector->kth_score;
}

Outcome fill_table(const Snapshot *snapshot, Rows asked, double strictness, int32_t width,
                   Host *host, int32_t *rows, float *scores) {
    const Vectors *vectors = snapshot->segments[0]->vectors;
    const double options[MAX_COLLECTOR_OPTIONS] = {0};
    double *found = malloc(sizeof(double) * (size_t)width);
    Outcome outcome = found ? FOUND : OUT_OF_MEMORY;
    for (int32_t i = 0; i < asked.count && outcome < INTERRUPTED; i++) {
        int32_t row = asked.rows[i];
        Input input = {row_vector(vectors, row), vectors->norms[row], 1, row};
        KernelQuery query = {&input, .input_count = 1, .positives = 1,
                             .filter = {.limit = vectors->rows, .excluded = {&row, 1}},
                             .collecting = {width, .options = options},
                             .min_similarity = -INFINITY, .strictness = strictness, .host = host};
        Page page = {rows + (int64_t)i * width, found};
        outcome = search(snapshot, &query, &page);
        if (page.count < width) page.rows[0] = -1;
        for (int32_t at = 0; at < page.count; at++)
            scores[(int64_t)i * width + at] = (float)found[at];
    }
    free(found);
    return outcome < INTERRUPTED ? FOUND : outcome;
}
