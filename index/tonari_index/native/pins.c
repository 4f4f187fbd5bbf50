/* Pinned rows: which of them the query may return, and their true scores. The collector places
 * them, and the sources of candidates pass over them as they do over excluded rows. */

#include "search.h"

/* Returns false if the filter, or the least similarity, shuts the row out. */
static bool score_pin(Search *s, Pin pin, double *score) {
    const KernelQuery *query = s->query;
    if (!is_eligible(&s->passing, pin.row)) return false;
    int32_t row = enter_position(s, pin.position);
    if (!by_distance(s) && !s->segment->vectors->norms[row]) return false;
    prepare_scores(s);
    double similarity;
    true_similarities(s, (Rows){&row, 1}, &similarity);
    if (query->strategy == COSMUL && !isfinite(similarity)) end_search(s, COSMUL_OUT_OF_RANGE);
    double by_words = 0;
    if (s->words) score_by_words(s, (Rows){&pin.row, 1}, &by_words);
    if (s->words && !query->input_count && !by_words) return false;
    *score = similarity + (bonus_of(s, row) + (s->words ? query->keywords->weight * by_words : 0));
    return similarity >= query->min_similarity;
}

void collect_pins(Search *s) {
    const Collecting *collecting = &s->query->collecting;
    Rows masked = s->passing.masked;
    int32_t *rows = ALLOCATE(s, int32_t, (int64_t)masked.count + collecting->pin_count);
    if (masked.count) memcpy(rows, masked.rows, sizeof(int32_t) * (size_t)masked.count);
    s->passing.masked.rows = rows;
    double score;
    /* A row is masked as soon as it is pinned, so one that is named twice has its first rank. */
    for (const Pin *pin = collecting->pins; pin < collecting->pins + collecting->pin_count; pin++)
        if (score_pin(s, *pin, &score))
            collect_pinned(s, score, *pin), rows[s->passing.masked.count++] = pin->row;
    if (s->passing.masked.count > s->snapshot->max_masked) s->passing = as_bitmap(s, s->passing);
}
