/* What every plan shares: who is eligible, the one scoring routine, and the order of a page. */

#pragma once

#include <math.h>
#include <stdlib.h>

#include "lanes.h"

#include "kernel.h"

static inline bool holds(const uint8_t *bitmap, int32_t row) {
    return bitmap[row >> 3] >> (row & 7) & 1;
}

static inline bool is_eligible(const Eligible *eligible, int32_t row) {
    if (row >= eligible->limit) return false;
    if (eligible->bitmap && !holds(eligible->bitmap, row)) return false;
    int32_t matches = 0;
    for (int32_t i = 0; i < eligible->masked_count; i++) matches |= eligible->masked[i] == row;
    return !matches;
}

/* The order of additions is fixed, so equal rows tie exactly, on every plan and processor. */
static inline float dot(const float *a, const float *b, int32_t dim) {
    f32x16 sums = 0;
    int32_t i = 0;
    for (; i + 16 <= dim; i += 16) sums += *(const f32x16 *)(a + i) * *(const f32x16 *)(b + i);
    __auto_type eight = sums.lo + sums.hi;
    __auto_type four = eight.lo + eight.hi;
    for (; i + 4 <= dim; i += 4) four += *(const f32x4 *)(a + i) * *(const f32x4 *)(b + i);
    float sum = (four.x + four.z) + (four.y + four.w);
    for (; i < dim; i++) sum += a[i] * b[i];
    return sum;
}

static inline double squared_length(const float *vector, int32_t dim) {
    f64x8 sums = 0;
    int32_t i = 0;
    for (; i + 8 <= dim; i += 8) {
        f64x8 wide = __builtin_convertvector(*(const f32x8 *)(vector + i), f64x8);
        sums += wide * wide;
    }
    __auto_type four = sums.lo + sums.hi;
    double sum = (four.x + four.z) + (four.y + four.w);
    for (; i < dim; i++) sum += (double)vector[i] * vector[i];
    return sum;
}

static inline const float *row_vector(const Vectors *vectors, int32_t row) {
    return vectors->unit + (int64_t)row * vectors->dim;
}

/* A float as an integer that sorts the same way, and back. */
static inline uint32_t to_order(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

static inline float from_order(uint32_t order) {
    uint32_t bits = order >> 31 ? order & 0x7FFFFFFFu : ~order;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A score and a row in one integer, greater for a higher score and then for an earlier row.
 * The score is a double, so that a large bonus leaves room for the similarity. */
typedef unsigned __int128 Entry;

static inline Entry entry(double score, int32_t row) {
    uint64_t bits;
    memcpy(&bits, &score, sizeof bits);
    return (Entry)(bits >> 63 ? ~bits : bits | 1ull << 63) << 64 | (uint32_t)~row;
}

static inline int32_t entry_row(Entry e) { return (int32_t)~(uint32_t)e; }

static inline double entry_score(Entry e) {
    uint64_t order = (uint64_t)(e >> 64), bits = order >> 63 ? order & ~(1ull << 63) : ~order;
    double score;
    memcpy(&score, &bits, sizeof score);
    return score;
}

#define ENTRY Entry
#define HEAP Best
#include "heap.h"

/* The score that a newcomer must reach. */
OVERLOADED double bar(const Best *best) {
    return best->size < best->capacity ? -INFINITY : entry_score(best->heap[0]);
}

/* Empties `best` into a page of its first `topn` entries. */
static inline int32_t write_page(Best *best, int32_t topn, int32_t *rows, double *scores) {
    int32_t length = MIN(best->size, topn);
    while (best->size) {
        int32_t last = --best->size;
        if (last < length) {
            rows[last] = entry_row(best->heap[0]);
            scores[last] = entry_score(best->heap[0]);
        }
        replace_worst(best->heap, last, best->heap[last]);
    }
    return length;
}
