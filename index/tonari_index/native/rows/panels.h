/* Scoring rows that are stored in 8 bits. */

#pragma once

#include "../page.h"

typedef VECTOR(int8_t, 32) i8x32;
typedef VECTOR(int16_t, 32) i16x32;
typedef VECTOR(int32_t, 8) i32x8;
typedef VECTOR(int32_t, 32) i32x32;

/* Far more than two ways to add up the product of unit vectors can differ in float32. */
static const float FLOAT_ERROR = 1e-4f;

/* A query in 16 bits, two dimensions to a word. */
typedef struct {
    const int32_t *pairs;
    float step;
} Rounded;

/* `pairs` needs room for `dim` + 1 halves. */
static inline Rounded round_query(const float *query, int32_t dim, void *pairs) {
    uint32_t largest = to_order(1e-20f);
    for (int32_t j = 0; j < dim; j++) largest = MAX(largest, to_order(fabsf(query[j])));
    /* A value must fit 16 bits, and a sum of products 32. */
    float total = sqrtf((float)dim * dot(query, query, dim));
    float step = MAX(from_order(largest) / INT16_MAX, total * INT8_MAX / (float)(INT32_MAX / 2));
    int16_t __attribute__((may_alias)) *halves = pairs;
    for (int32_t j = 0; j < dim; j++) halves[j] = (int16_t)__builtin_rintf(query[j] / step);
    halves[dim] = 0;
    return (Rounded){pairs, step};
}

/* The most that rounding the query and a row can move their product, over the row's scale. */
static inline float most_error(const float *query, int32_t dim, Rounded rounded) {
    float total = 0;
    for (int32_t j = 0; j < dim; j++) total += fabsf(query[j]);
    return (total + rounded.step * INT8_MAX * (float)dim) / 2;
}

/* Of 32 values and as many of a query's, added in twos. */
INLINED i32x16 products(const int8_t *values, i32x16 pairs) {
    i16x32 wide = __builtin_convertvector(*(const i8x32 *)values, i16x32);
#if defined(__AVX512BW__)
    return (i32x16)_mm512_madd_epi16((__m512i)wide, (__m512i)pairs);
#elif defined(__AVX2__)
    i32x16 sums;
    sums.lo = (i32x8)_mm256_madd_epi16((__m256i)wide.lo, (__m256i)pairs.lo);
    sums.hi = (i32x8)_mm256_madd_epi16((__m256i)wide.hi, (__m256i)pairs.hi);
    return sums;
#else
    i32x32 each = __builtin_convertvector(wide, i32x32) *
                  __builtin_convertvector((i16x32)pairs, i32x32);
    return each.even + each.odd;
#endif
}

/* Writes the scores of one panel's rows, less the centre's score. Each row has a lane of its own,
 * so no sum crosses lanes. */
static inline void score_panel(const Panels *panels, int32_t panel, Rounded query, float *scores) {
    enum { PARTS = PANEL_ROWS / LANES, PAIR_BYTES = 2 * PANEL_ROWS, BYTES_AHEAD = 4096 };
    int32_t pairs = (panels->dim + 1) / 2;
    const int8_t *values = panels->values + (int64_t)panel * pairs * PAIR_BYTES;
    i32x16 sums[PARTS] = {0};
    for (int32_t j = 0; j < pairs; j++, values += PAIR_BYTES) {
        __builtin_prefetch(values + BYTES_AHEAD);
        __builtin_prefetch(values + BYTES_AHEAD + CACHE_LINE);
        for (int32_t part = 0; part < PARTS; part++)
            sums[part] += products(values + part * 2 * LANES, query.pairs[j]);
    }
    const f32x16 *scales = (const f32x16 *)(panels->scales + panel * PANEL_ROWS);
    for (int32_t part = 0; part < PARTS; part++)
        ((f32x16 *)scores)[part] =
            __builtin_convertvector(sums[part], f32x16) * query.step * scales[part];
}
