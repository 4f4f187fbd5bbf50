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

/* To a search, a deleted or replaced row is an excluded one. */
Eligible eligible_in_segment(Search *s) {
    const Segment *segment = s->segment;
    Eligible passing = s->passing;
    int32_t rows = segment->vectors->rows, limit = MIN(passing.limit, rows);
    /* Rows that have other numbers are tested against the filter one by one, as they come. */
    if (segment->rows) return counted(segment->live, (Rows){0}, rows);
    if (!segment->live && limit == passing.limit) return passing;
    if (!segment->live || !passing.bitmap)
        return counted(segment->live ? segment->live : passing.bitmap, passing.masked, limit);
    size_t words = words_for(limit);
    uint64_t *both = memcpy(ALLOCATE(s, uint64_t, words), passing.bitmap, sizeof(uint64_t) * words);
    intersect(both, segment->live, words, false);
    return counted(both, passing.masked, limit);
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
