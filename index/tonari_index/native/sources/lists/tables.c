/* A probe's tables, in which the codes of a row are looked up to estimate its cosine. */

#include "lists.h"

/* The errors of one subspace have tails this many s.d. longer than a bell curve's. */
enum { LONG_TAILS = 4 };

static Tables round_tables(Search *s, const f32x16 *exact, int32_t subspaces, float offset,
                           float step) {
    typedef VECTOR(uint8_t, CODE_VALUES) Entries;
    int32_t size = (subspaces * CODE_VALUES + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    uint8_t *bytes = ALLOCATE(s, uint8_t, size);
    memset(bytes + size - CACHE_LINE, 0, CACHE_LINE);
    for (int32_t m = 0; m < subspaces; m++) {
        i32x16 entries = __builtin_convertvector(exact[m] * (1 / step) + 0.5f, i32x16);
        ((Entries *)bytes)[m] = __builtin_convertvector(entries, Entries);
    }
    return (Tables){bytes, size, offset, step};
}

/* Returns the s.d. of the codes' error along a unit vector that has these values in the lists'
 * dimensions, and the square `dropped` outside them. */
static float noise_along(const Lists *lists, const float *vector, float dropped,
                         float *concentration) {
    int32_t width = lists->dim / lists->subspaces;
    float variance = 0, squares = 0;
    for (int32_t j = 0; j < lists->dim; j += width) {
        float part = 0;
        for (int32_t at = j; at < j + width; at++)
            part += vector[at] * vector[at] * lists->errors[at];
        variance += part, squares += part * part;
    }
    if (lists->projection) variance += dropped * lists->projection->dropped_error;
    /* The errors of many subspaces add up to a bell curve. Those of one or two have long tails,
     * and the best rows for such a query are the very outliers that the codes cut short. */
    *concentration = variance > 1e-15f ? squares / (variance * variance) : 0;
    return (1 + LONG_TAILS * *concentration * sqrtf(*concentration)) * sqrtf(variance);
}

/* A row's factors take out the error along the row itself. What is left lies along the difference
 * of the probe from the row, in which what all rows share has no part. */
static float noise_across(Search *s, const float *vector, const float *centre, float dropped) {
    const Lists *lists = s->segment->lists;
    int32_t dim = lists->dim;
    float *across = ALLOCATE(s, float, dim), unused;
    float shared = dot(vector, centre, dim) / (dot(centre, centre, dim) + 1e-20f);
    for (int32_t j = 0; j < dim; j++) across[j] = vector[j] - shared * centre[j];
    float length = sqrtf(dot(across, across, dim) + dropped + 1e-20f);
    return noise_along(lists, across, dropped, &unused) / length;
}

Tables make_tables(Search *s, const float *vector, const float *centre) {
    const Lists *lists = s->segment->lists;
    f32x16 *exact = ALLOCATE(s, f32x16, lists->subspaces);
    const f32x16 *codebook = (const f32x16 *)lists->codebook;
    int32_t subspaces = lists->subspaces, width = lists->dim / subspaces;
    float offset = 0, widest = 1e-20f, total = 1e-20f;
    for (int32_t m = 0, j = 0; m < subspaces; m++, j += width) {
        f32x16 table = vector[j] * codebook[j];
        for (int32_t at = j + 1; at < j + width; at++) table += vector[at] * codebook[at];
        float low = lowest_lane(table), range = highest_lane(table) - low;
        exact[m] = table - low;
        offset += low;
        total += range;
        widest = MAX(widest, range);
    }
    /* A row's sum must fit 16 bits, with room for rounding up. */
    float step = MAX(widest / HIGHEST_ENTRY, total / (float)(65535 - subspaces));
    Tables tables = round_tables(s, exact, subspaces, offset, step);
    float dropped = tables.dropped = MAX(1 - dot(vector, vector, lists->dim), 0.0f);
    tables.noise = noise_along(lists, vector, dropped, &tables.concentration);
    if (lists->factors)
        tables.noise = fmaxf(tables.noise, noise_across(s, vector, centre, dropped));
    tables.rounding = step * sqrtf((float)subspaces / 12);
    return tables;
}
