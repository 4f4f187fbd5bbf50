/* Scoring rows that are stored in 8 bits, which are a quarter as much to read. */

#include "../search.h"

typedef VECTOR(int8_t, 32) i8x32;

Rounded round_vector(Search *s, const float *vector, int32_t dim) {
    int32_t total = 0;
    uint32_t largest = to_order(1e-20f);
    for (int32_t j = 0; j < dim; j++) largest = MAX(largest, to_order(fabsf(vector[j])));
    /* A value must fit 16 bits, and a sum of products 32. */
    float bound = sqrtf((float)dim * dot(vector, vector, dim));
    float step = MAX(from_order(largest) / INT16_MAX, bound * INT8_MAX / (float)(INT32_MAX / 2));
    /* It is as long as a row in bytes, with zeros where that has its scale. */
    int16_t __attribute__((may_alias)) *halves = ZEROS(s, int16_t, row_bytes(dim));
    for (int32_t j = 0; j < dim; j++) {
        halves[j] = (int16_t)__builtin_rintf(vector[j] / step);
        total += __builtin_abs(halves[j]);
    }
    return (Rounded){(void *)halves, step, step * ((float)total + (INT8_MAX + 1) * (float)dim) / 2};
}

void round_probes(Search *s) {
    if (s->probes->rounded.pairs) return;
    for (int32_t i = 0; i < s->probe_count; i++)
        s->probes[i].rounded = round_vector(s, s->probes[i].vector, s->snapshot->dim);
}

/* Multiplies 32 values by as many of a query's, and adds them in twos. */
INLINED i32x16 products(const int8_t *values, i32x16 pairs) {
    return pair_products((i32x16)__builtin_convertvector(*(const i8x32 *)values, i16x32), pairs);
}

/* Writes the scores of one panel's rows, less the centre's score. Each row has a lane of its own,
 * so no sum crosses lanes. */
void score_panel(const Panels *panels, int32_t panel, Rounded query, float *scores) {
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

void highest_cosines(const Vectors *vectors, Rounded query, Rows rows, float *cosines) {
    enum { MIN_AHEAD = 3, BYTES_AHEAD = 4096 };
    int32_t size = row_bytes(vectors->dim), lead = MAX(MIN_AHEAD, BYTES_AHEAD / size);
    for (int32_t i = 0; i < MIN(lead, rows.count); i++)
        prefetch(vectors->bytes + (int64_t)rows.rows[i] * size, size);
    for (int32_t i = 0; i < rows.count; i++) {
        if (i + lead < rows.count)
            prefetch(vectors->bytes + (int64_t)rows.rows[i + lead] * size, size);
        const int8_t *values = vectors->bytes + (int64_t)rows.rows[i] * size;
        i32x16 sums = 0;
        for (int32_t at = 0; at < size; at += BYTE_STEP)
            sums += products(values + at, *(const i32x16 *)(query.pairs + at / 2));
        float scale, sum = (float)__builtin_reduce_add(sums);
        memcpy(&scale, values + size - sizeof scale, sizeof scale);
        cosines[i] = (sum * query.step + query.error) * scale + FLOAT_ERROR;
    }
}

void highest_in_panel(Search *s, int32_t panel, float *cosines) {
    const Panels *panels = s->segment->panels;
    const f32x16 *scales = (const f32x16 *)(panels->scales + panel * PANEL_ROWS);
    f32x16 own[PANEL_ROWS / LANES], *highest = (f32x16 *)cosines;
    round_probes(s);
    for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        score_panel(panels, panel, probe->rounded, (float *)own);
        for (int32_t part = 0; part < PANEL_ROWS / LANES; part++) {
            /* Below 0, each probe has a weight of its own. */
            f32x16 least = probe > s->probes ? highest[part] : s->probe_count > 1 ? 0.0f : -1.0f;
            highest[part] = MAX(least, own[part] + probe->rounded.error * scales[part]);
        }
    }
    count_work(s, (int64_t)s->probe_count * PANEL_ROWS * panels->dim);
}
