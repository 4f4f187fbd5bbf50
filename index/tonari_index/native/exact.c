/* True scores: of chosen rows, of every eligible row, and from the precomputed table. */

#include "page.h"

/* Scattered rows wait on memory, so ask for this many ahead of the one being scored. */
enum { ROWS_AHEAD = 3, PAGES_AHEAD = 10, CHUNK = 256 };

/* Far more than a BLAS product of unit vectors can differ from dot(). */
static const float ROUGH_ERROR = 1e-4f;

void score_rows(const Vectors *vectors, const float *query, const int32_t *rows, int32_t count,
                float *scores) {
    int32_t bytes = vectors->dim * (int32_t)sizeof(float);
    for (int32_t i = -ROWS_AHEAD; i < count; i++) {
        /* Touching a row earlier still has its page's address translated in time. */
        if (i + PAGES_AHEAD < count) __builtin_prefetch(row_vector(vectors, rows[i + PAGES_AHEAD]));
        if (i + ROWS_AHEAD < count) {
            const char *ahead = (const char *)row_vector(vectors, rows[i + ROWS_AHEAD]);
            for (int32_t at = 0; at < bytes + CACHE_LINE - 1; at += CACHE_LINE)
                __builtin_prefetch(ahead + at);
        }
        if (i >= 0) scores[i] = dot(query, row_vector(vectors, rows[i]), vectors->dim);
    }
}

/* Lists up to CHUNK rows from `*next` on that the bitmap allows and that might reach `line`. */
static int32_t next_rows(const Eligible *eligible, const float *rough_scores, float line,
                         int64_t *next, int32_t *rows) {
    int32_t count = 0;
    int64_t row = *next;
    for (; row < eligible->limit && count + 64 <= CHUNK; row += 64) {
        int32_t left = (int32_t)MIN(eligible->limit - row, 64);
        uint64_t bits = ~0ull;
        if (eligible->bitmap) memcpy(&bits, eligible->bitmap + row / 8, sizeof bits);
        bits &= ~0ull >> (64 - left);
        if (rough_scores) {
            uint64_t high = 0;
            for (int32_t i = 0; i < left; i++) high |= (uint64_t)(rough_scores[row + i] >= line) << i;
            bits &= high;
        }
        for (; bits; bits &= bits - 1) rows[count++] = (int32_t)row + __builtin_ctzll(bits);
    }
    *next = row;
    return count;
}

/* `rough_scores`, if given, are this query's scores from a matrix product: they spare the scan
 * the rows that cannot make the page, and change nothing in it. */
int32_t scan_exactly(const Vectors *vectors, const float *query, const Eligible *eligible,
                     const float *rough_scores, int32_t topn, int32_t *rows, float *scores) {
    Best best = {malloc(sizeof(Entry) * (size_t)topn), 0, topn};
    if (!best.heap) return OUT_OF_MEMORY;
    int32_t chunk[CHUNK];
    float chunk_scores[CHUNK];
    for (int64_t next = 0; next < eligible->limit;) {
        int32_t count = next_rows(eligible, rough_scores, bar(&best) - ROUGH_ERROR, &next, chunk);
        score_rows(vectors, query, chunk, count, chunk_scores);
        float line = bar(&best);
        for (int32_t i = 0; i < count; i++) {
            if (chunk_scores[i] < line || !is_eligible(eligible, chunk[i])) continue;
            if (chunk_scores[i] == 0 && vectors->norms[chunk[i]] == 0) continue;
            offer(&best, entry(chunk_scores[i], chunk[i]));
            line = bar(&best);
        }
    }
    int32_t length = write_page(&best, topn, rows, scores);
    free(best.heap);
    return length;
}

int32_t read_table(const Table *table, int32_t row, const Eligible *eligible, int32_t topn,
                   int32_t *rows, float *scores) {
    int64_t at = (int64_t)row * table->width, end = at + table->width;
    for (int32_t length = 0; at < end && table->rows[at] >= 0; at++) {
        if (!is_eligible(eligible, table->rows[at])) continue;
        rows[length] = table->rows[at];
        scores[length] = table->scores[at];
        if (++length == topn) return topn;
    }
    return DECLINED;
}

/* Sets or clears the bits of `rows`, skipping unknown ones (-1). */
void mark_rows(uint8_t *bitmap, const int32_t *rows, int32_t count, int32_t value) {
    for (int32_t i = 0; i < count; i++) {
        if (rows[i] < 0) continue;
        uint8_t bit = (uint8_t)(1 << (rows[i] & 7)), *byte = bitmap + (rows[i] >> 3);
        *byte = value ? *byte | bit : *byte & ~bit;
    }
}
