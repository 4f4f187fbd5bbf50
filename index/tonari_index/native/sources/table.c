/* The precomputed table of each key's nearest rows: reading a page from it, and filling it. */

#include "../search.h"

/* Returns a table whose first row is the one that was asked for. */
static Table entries_of(Search *s, const Table *whole, int32_t row) {
    Table own = *whole;
    int64_t first = (int64_t)row * own.width;
    const OnDisk *rows = own.rows_on_disk, *scores = own.scores_on_disk;
    own.rows = rows ? rows_from_disk(s, rows, (Rows){&row, 1}) : own.rows + first;
    if (scores && scores->row_bytes == own.width * (int32_t)sizeof(float))
        own.scores = rows_from_disk(s, scores, (Rows){&row, 1});
    else if (scores) own.precise_scores = rows_from_disk(s, scores, (Rows){&row, 1});
    else if (own.scores) own.scores += first;
    else own.precise_scores += first;
    return own;
}

bool read_table(Search *s) {
    Table own = entries_of(s, s->segment->table, s->query->inputs->row);
    Collector *collector = &s->collector;
    double last = INFINITY;
    for (int32_t at = 0; at < own.width && own.rows[at] >= 0; at++) {
        double score = own.scores ? own.scores[at] : own.precise_scores[at];
        if (score < collector->kth_score) break;
        if (is_eligible(&s->eligible, own.rows[at])) collect(s, score, own.rows[at]);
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
