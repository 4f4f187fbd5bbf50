/* Ruling rows out by `Vectors.bytes`, which are a quarter as much to read. No page changes. */

#pragma once

#include "panels.h"
#include "../scoring.h"

typedef struct {
    const int8_t *bytes; /* NULL where there are none */
    int32_t row_bytes;
    Rounded query;       /* as long as a row, with zeros */
    float error;
} Sieve;

static inline int32_t row_bytes(int32_t dim) {
    return (dim + (int32_t)sizeof(float) + BYTE_STEP - 1) / BYTE_STEP * BYTE_STEP;
}

static inline size_t sieve_room(int32_t dim) { return sizeof(int16_t) * (size_t)row_bytes(dim); }

static inline Sieve make_sieve(const Vectors *vectors, const float *query, void *room) {
    if (!vectors->bytes) return (Sieve){0};
    int32_t dim = vectors->dim;
    Rounded rounded = round_query(query, dim, memset(room, 0, sieve_room(dim)));
    return (Sieve){vectors->bytes, row_bytes(dim), rounded, most_error(query, dim, rounded)};
}

INLINED float highest_cosine(const Sieve *sieve, int32_t row) {
    const int8_t *values = sieve->bytes + (int64_t)row * sieve->row_bytes;
    i32x16 sums = 0;
    for (int32_t at = 0; at < sieve->row_bytes; at += BYTE_STEP)
        sums += products(values + at, *(const i32x16 *)(sieve->query.pairs + at / 2));
    float scale, sum = (float)__builtin_reduce_add(sums);
    memcpy(&scale, values + sieve->row_bytes - sizeof scale, sizeof scale);
    return (sum * sieve->query.step + sieve->error) * scale + FLOAT_ERROR;
}

/* Leaves those of the rows that might score `line`, and returns how many. */
static inline int32_t sieve_rows(const Sieve *sieve, const Scoring *scoring, double line,
                                 int32_t count, int32_t *rows) {
    enum { MIN_AHEAD = 3, BYTES_AHEAD = 4096 };
    if (!sieve->bytes || line == -INFINITY) return count;
    int32_t size = sieve->row_bytes, lead = MAX(MIN_AHEAD, BYTES_AHEAD / size), left = 0;
    for (int32_t i = 0; i < MIN(lead, count); i++)
        fetch(sieve->bytes + (int64_t)rows[i] * size, size);
    for (int32_t i = 0; i < count; i++) {
        if (i + lead < count) fetch(sieve->bytes + (int64_t)rows[i + lead] * size, size);
        int32_t row = rows[left] = rows[i];
        left += score_of(scoring, row, highest_cosine(sieve, row)) >= line;
    }
    return left;
}
