/* True scores: of chosen rows, of every eligible row, and from the precomputed table. */

#include "page.h"

#include "scoring.h"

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

double make_unit(const float *vector, double times, int32_t dim, float *unit) {
    double squares = 0;
    for (int32_t i = 0; i < dim; i++) unit[i] = (float)(vector[i] * times);
    for (int32_t i = 0; i < dim; i++) squares += (double)unit[i] * unit[i];
    double length = sqrt(squares);
    for (int32_t i = 0; i < dim; i++) unit[i] = (float)(unit[i] / length);
    return length;
}

void weigh_rows(const Scoring *scoring, const int32_t *rows, const float *cosines, int32_t count,
                float *similarities, double *scores) {
    for (int32_t i = 0; i < count; i++) {
        similarities[i] = scoring ? similarity_of(scoring, rows[i], cosines[i]) : cosines[i];
        scores[i] = score_of(scoring, rows[i], cosines[i]);
    }
}

/* A bit for each of `count` rows from `first` that might score `line`, by its length and bonus. */
static uint64_t within_reach(const Scoring *scoring, const float *rough_cosines, int64_t first,
                             int32_t count, double line) {
    double most[64], bonuses[64] = {0};
    for (int32_t i = 0; i < count; i++) {
        double cosine = rough_cosines ? rough_cosines[first + i] + ROUGH_ERROR : HIGHEST_COSINE;
        most[i] = cosine * (cosine < 0 ? scoring->down : scoring->up);
    }
    if (scoring->lengths)
        for (int32_t i = 0; i < count; i++) most[i] *= scoring->lengths->by_row[first + i];
    for (int32_t t = 0; t < scoring->term_count; t++)
        for (int32_t i = 0; i < count; i++)
            bonuses[i] += scoring->weights[t] * scoring->terms[t]->by_row[first + i];
    uint64_t high = 0;
    /* Rounded as a similarity is, which never reverses an order. */
    for (int32_t i = 0; i < count; i++) high |= (uint64_t)((float)most[i] + bonuses[i] >= line) << i;
    return high;
}

/* Lists up to CHUNK rows from `*next` on that the bitmap allows and that might reach `line`. */
static int32_t next_rows(const Scoring *scoring, const Eligible *eligible,
                         const float *rough_cosines, double line, int64_t *next, int32_t *rows) {
    int32_t count = 0;
    int64_t row = *next;
    for (; row < eligible->limit && count + 64 <= CHUNK; row += 64) {
        int32_t left = (int32_t)MIN(eligible->limit - row, 64);
        uint64_t bits = ~0ull;
        if (eligible->bitmap) memcpy(&bits, eligible->bitmap + row / 8, sizeof bits);
        bits &= ~0ull >> (64 - left);
        if (scoring && bits) {
            bits &= within_reach(scoring, rough_cosines, row, left, line);
        } else if (rough_cosines) {
            uint64_t high = 0;
            float least = (float)line - ROUGH_ERROR;
            for (int32_t i = 0; i < left; i++)
                high |= (uint64_t)(rough_cosines[row + i] >= least) << i;
            bits &= high;
        }
        for (; bits; bits &= bits - 1) rows[count++] = (int32_t)row + __builtin_ctzll(bits);
    }
    *next = row;
    return count;
}

/* `rough_cosines`, if given, are this query's from a matrix product: they spare the scan the rows
 * that cannot make the page, and change nothing in it. */
int32_t scan_exactly(const Vectors *vectors, const float *query, const Scoring *scoring,
                     const Eligible *eligible, const float *rough_cosines, int32_t topn,
                     int32_t *rows, double *scores) {
    Best best = {malloc(sizeof(Entry) * (size_t)topn), 0, topn};
    if (!best.heap) return OUT_OF_MEMORY;
    int32_t chunk[CHUNK];
    float cosines[CHUNK] = {0};
    for (int64_t next = 0; next < eligible->limit;) {
        double line = bar(&best);
        int32_t count = next_rows(scoring, eligible, rough_cosines, line, &next, chunk);
        /* Where the bonus alone ranks, no vector need be read. */
        if (!scoring || scoring->up > 0) score_rows(vectors, query, chunk, count, cosines);
        for (int32_t i = 0; i < count; i++) {
            double score = score_of(scoring, chunk[i], cosines[i]);
            if (score < line || score == -INFINITY || !is_eligible(eligible, chunk[i])) continue;
            if (cosines[i] == 0 && vectors->norms[chunk[i]] == 0) continue;
            offer(&best, entry(score, chunk[i]));
            line = bar(&best);
        }
    }
    int32_t length = write_page(&best, topn, rows, scores);
    free(best.heap);
    return length;
}

int32_t read_table(const Table *table, int32_t row, const Eligible *eligible, int32_t topn,
                   int32_t *rows, double *scores) {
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
