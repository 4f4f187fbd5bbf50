/* The precomputed table of each key's nearest rows: reading a page from it, and filling it. */

#include "../search.h"

bool read_table(Search *s) {
    const Table *table = s->segment->table;
    Collector *collector = &s->collector;
    int64_t first = (int64_t)s->query->inputs->row * table->width;
    double last = INFINITY;
    for (int64_t at = first; at < first + table->width && table->rows[at] >= 0; at++) {
        double score = table->scores ? table->scores[at] : table->precise_scores[at];
        if (score < collector->kth_score) break;
        if (is_eligible(&s->eligible, table->rows[at])) collect(s, score, table->rows[at]);
        last = score;
    }
    settle(collector, true);
    /* No row that is left, in the table or not, scores more than the last one that was read. */
    return last <= collector->kth_score;
}

Outcome fill_table(const Snapshot *snapshot, Rows asked, double strictness, int32_t width,
                   Host *host, int32_t *rows, double *scores) {
    const Vectors *vectors = snapshot->segments[0]->vectors;
    const double options[MAX_COLLECTOR_OPTIONS] = {0};
    Outcome outcome = FOUND;
    for (int32_t i = 0; i < asked.count && outcome < INTERRUPTED; i++) {
        int32_t row = asked.rows[i];
        Input input = stored_input(vectors, row, 1, row);
        KernelQuery query = {&input, .input_count = 1, .positives = 1,
                             .filter = {.limit = vectors->rows, .excluded = {&row, 1}},
                             .collecting = {width, .options = options},
                             .min_similarity = -INFINITY, .strictness = strictness, .host = host};
        Page page = {rows + (int64_t)i * width, scores + (int64_t)i * width};
        outcome = search(snapshot, &query, &page);
        if (page.count < width) page.rows[0] = -1;
    }
    return outcome < INTERRUPTED ? FOUND : outcome;
}
