/* True scores: of chosen rows, of every eligible row, and from the precomputed table. */

#include "sieve.h"

/* Scattered rows wait on memory, so ask for this many ahead of the one being scored. */
enum { ROWS_AHEAD = 3, BYTES_AHEAD = 4096, PAGES_AHEAD = 16 };
/* A scan takes few rows at first, as its line is still rising fast. */
enum { FIRST_CHUNK = 16, CHUNK = 512 };

void score_rows(const Vectors *vectors, const float *query, const int32_t *rows, int32_t count,
                float *scores) {
    int32_t bytes = vectors->dim * (int32_t)sizeof(float);
    int32_t lead = MIN(MAX(ROWS_AHEAD, BYTES_AHEAD / bytes), PAGES_AHEAD);
    for (int32_t i = -lead; i < count; i++) {
        /* Touching a row earlier still has its page's address translated in time. */
        if (i + PAGES_AHEAD < count) __builtin_prefetch(row_vector(vectors, rows[i + PAGES_AHEAD]));
        if (i + lead < count) fetch(row_vector(vectors, rows[i + lead]), bytes);
        if (i >= 0) scores[i] = dot(query, row_vector(vectors, rows[i]), vectors->dim);
    }
}

double make_unit(const float *vector, double times, int32_t dim, float *unit) {
    for (int32_t i = 0; i < dim; i++) unit[i] = (float)(vector[i] * times);
    double squares = squared_length(unit, dim);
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

/* A bit for each of 64 rows from `first` that might score `line`, by its length and bonus. */
INLINED uint64_t within_reach(const Scoring *scoring, const float *rough_cosines, int64_t first,
                              double line) {
    const int32_t count = 64;
    double most[64], bonuses[64] = {0};
    for (int32_t i = 0; i < count; i++) {
        double cosine = rough_cosines ? rough_cosines[i] + FLOAT_ERROR : HIGHEST_COSINE;
        most[i] = cosine * (cosine < 0 ? scoring->down : scoring->up);
    }
    if (scoring->lengths)
        for (int32_t i = 0; i < count; i++) most[i] *= scoring->lengths->by_row[first + i];
    for (int32_t t = 0; t < scoring->term_count; t++)
        for (int32_t i = 0; i < count; i++)
            bonuses[i] += scoring->weights[t] * scoring->terms[t]->by_row[first + i];
    int32_t high[64];
    /* Rounded as a similarity is, which never reverses an order. */
    for (int32_t i = 0; i < count; i++) high[i] = (float)most[i] + bonuses[i] >= line;
    uint64_t bits = 0;
    for (int32_t i = 0; i < 64; i += LANES) bits |= (uint64_t)bits_of(*(i32x16 *)(high + i)) << i;
    return bits;
}

INLINED uint64_t reaching(const float *values, float least) {
    uint64_t bits = 0;
    for (int32_t i = 0; i < 64; i += LANES)
        bits |= (uint64_t)bits_of(*(const f32x16 *)(values + i) >= least) << i;
    return bits;
}

/* Lists about `wanted` rows from `*next` on, and at most 63 more, that the bitmap allows and that
 * might reach `line`. */
static int32_t next_rows(const Scoring *scoring, const Eligible *eligible, const Rough *rough,
                         double line, int32_t wanted, int64_t *next, int32_t *rows) {
    int32_t count = 0;
    int64_t row = *next;
    for (; row < eligible->limit && count < wanted; row += 64) {
        int32_t left = (int32_t)MIN(eligible->limit - row, 64);
        uint64_t bits = ~0ull;
        if (eligible->bitmap) memcpy(&bits, eligible->bitmap + row / 8, sizeof bits);
        bits &= ~0ull >> (64 - left);
        const float *rough_cosines = rough ? rough->cosines + (row - rough->first) : NULL;
        /* The last few rows are not worth ruling out. */
        if (left == 64 && scoring && bits) {
            bits &= within_reach(scoring, rough_cosines, row, line);
        } else if (left == 64 && rough_cosines) {
            bits &= reaching(rough_cosines, (float)line - FLOAT_ERROR);
        }
        for (; bits; bits &= bits - 1) rows[count++] = (int32_t)row + __builtin_ctzll(bits);
    }
    *next = row;
    return count;
}

int32_t list_reaching(const Scoring *scoring, const Eligible *eligible, const Rough *rough,
                      double line, int32_t *rows) {
    int64_t next = rough->first;
    return next_rows(scoring, eligible, rough, line, INT32_MAX, &next, rows);
}

int32_t scan_exactly(const Vectors *vectors, const float *query, const Scoring *scoring,
                     const Eligible *eligible, const Rough *rough, int32_t topn,
                     int32_t *rows, double *scores) {
    Best best = {malloc(sizeof(Entry) * (size_t)topn + sieve_room(vectors->dim)), 0, topn};
    if (!best.heap) return OUT_OF_MEMORY;
    /* Where the bonus alone ranks, no vector need be read. */
    bool reads = !scoring || scoring->up > 0;
    Sieve sieve = reads && !rough ? make_sieve(vectors, query, best.heap + topn) : (Sieve){0};
    float cosines[CHUNK + 64] = {0};
    int32_t chunk[CHUNK + 64], wanted = FIRST_CHUNK;
    for (int32_t i = 0; rough && i < rough->kept; i++) offer(&best, entry(scores[i], rows[i]));
    for (int64_t next = rough ? rough->first : 0; next < eligible->limit;) {
        double line = bar(&best);
        int32_t count = next_rows(scoring, eligible, rough, line, wanted, &next, chunk);
        wanted = MIN(2 * wanted, CHUNK);
        count = sieve_rows(&sieve, scoring, line, count, chunk);
        if (reads) score_rows(vectors, query, chunk, count, cosines);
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
