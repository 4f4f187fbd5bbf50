/* Which rows a query may return. Every kind of filter meets here. */

#include "search.h"

void mark_rows(uint64_t *bitmap, Rows rows, bool value) {
    for (int32_t i = 0; i < rows.count; i++) {
        int32_t row = rows.rows[i];
        if (row < 0) continue;
        uint64_t bit = 1ull << (row & 63), *word = bitmap + (row >> 6);
        *word = value ? *word | bit : *word & ~bit;
    }
}

/* The count may be up to 63 too high. */
static Eligible counted(const uint64_t *bitmap, Rows masked, int32_t limit) {
    int64_t count = bitmap ? 0 : limit;
    for (size_t i = 0; bitmap && i < words_for(limit); i++)
        count += __builtin_popcountll(bitmap[i]);
    return (Eligible){bitmap, masked, limit, (int32_t)MIN(count, limit)};
}

static void intersect(uint64_t *restrict bitmap, const uint64_t *other, size_t words, bool flip) {
    for (size_t i = 0; i < words; i++) bitmap[i] &= flip ? ~other[i] : other[i];
}

static uint64_t *filled(Search *s, size_t words, bool value) {
    return memset(ALLOCATE(s, uint64_t, words), value ? 0xFF : 0, sizeof(uint64_t) * words);
}

Eligible passing_rows(Search *s) {
    const Filter *filter = &s->query->filter;
    int32_t limit = MIN(filter->limit, s->snapshot->rows);
    bool is_masked = filter->excluded.count <= s->snapshot->max_masked && !filter->allowed.rows;
    /* A lone bitmap, which other queries may share, is read where it lies. */
    if (is_masked && !filter->forbidden_count && filter->required_count < 2)
        return counted(filter->required_count ? *filter->required : NULL, filter->excluded, limit);
    size_t words = words_for(s->snapshot->rows);
    uint64_t *bitmap = filled(s, words, !filter->allowed.rows);
    mark_rows(bitmap, filter->allowed, true);
    for (int32_t i = 0; i < filter->required_count; i++)
        intersect(bitmap, filter->required[i], words, false);
    for (int32_t i = 0; i < filter->forbidden_count; i++)
        intersect(bitmap, filter->forbidden[i], words, true);
    mark_rows(bitmap, filter->excluded, false);
    return counted(bitmap, (Rows){0}, limit);
}

/* Returns the positions of the stored rows that are in the filter's bitmap. */
static const uint64_t *passing_positions(Search *s) {
    const Snapshot *snapshot = s->snapshot;
    uint64_t *positions = filled(s, words_for(snapshot->stored_positions), false);
    int32_t end = MIN(s->passing.limit, snapshot->stored_rows);
    for (int64_t first = 0; first < end; first += 64)
        for (uint64_t bits = s->passing.bitmap[first / 64]; bits; bits &= bits - 1) {
            int64_t row = first + __builtin_ctzll(bits);
            if (row < end) mark_rows(positions, (Rows){snapshot->positions + row, 1}, true);
        }
    return positions;
}

/* To a search, a deleted or replaced row is an excluded one. */
static Eligible living(Search *s, Eligible passing) {
    const Segment *segment = s->segment;
    int32_t rows = segment->vectors->rows, limit = MIN(passing.limit, rows);
    if (!segment->live && limit == passing.limit) return passing;
    if (!passing.bitmap && limit == rows)
        return (Eligible){segment->live, passing.masked, rows, segment->live_count};
    if (!segment->live || !passing.bitmap)
        return counted(segment->live ? segment->live : passing.bitmap, passing.masked, limit);
    size_t words = words_for(limit);
    uint64_t *both = memcpy(ALLOCATE(s, uint64_t, words), passing.bitmap, sizeof(uint64_t) * words);
    intersect(both, segment->live, words, false);
    return counted(both, passing.masked, limit);
}

Eligible eligible_in_segment(Search *s) {
    const Segment *segment = s->segment;
    const Snapshot *snapshot = s->snapshot;
    if (!segment->rows) return living(s, s->passing);
    /* Rows that have other numbers are tested against the filter one by one, as they come. Where
     * it passes fewer rows than there are to test, it is quicker to go the other way first. */
    int32_t to_test = snapshot->stored_positions - snapshot->segments[0]->vectors->rows;
    bool is_narrow = s->passing.bitmap && s->passing.estimated_count < to_test;
    Eligible all = {.limit = segment->vectors->rows, .estimated_count = segment->vectors->rows};
    if (!is_narrow || segment->first >= snapshot->stored_positions) return living(s, all);
    if (!s->passing_positions) s->passing_positions = passing_positions(s);
    return living(s, counted(s->passing_positions + segment->first / 64, (Rows){0}, all.limit));
}

Eligible as_bitmap(Search *s, Eligible eligible) {
    size_t words = words_for(s->snapshot->rows), used = words_for(eligible.limit);
    uint64_t *bitmap = filled(s, words, true);
    if (eligible.bitmap) intersect(bitmap, eligible.bitmap, used, false);
    memset(bitmap + used, 0, sizeof(uint64_t) * (words - used));
    if (eligible.limit % 64) bitmap[used - 1] &= (1ull << eligible.limit % 64) - 1;
    mark_rows(bitmap, eligible.masked, false);
    return (Eligible){bitmap, {0}, eligible.limit, eligible.estimated_count};
}
