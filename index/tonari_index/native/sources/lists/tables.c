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

Tables make_tables(Search *s, const float *query) {
    const Lists *lists = s->segment->lists;
    f32x16 *exact = ALLOCATE(s, f32x16, lists->subspaces);
    const f32x16 *codebook = (const f32x16 *)lists->codebook;
    int32_t subspaces = lists->subspaces, last = s->snapshot->dim / subspaces - 1;
    float offset = 0, widest = 1e-20f, total = 1e-20f, variance = 0, squares = 0;
    for (int32_t m = 0, j = 0; m < subspaces; m++, j += last + 1) {
        /* A subspace has one dimension, or two. */
        float first = query[j], second = last ? query[j + 1] : 0;
        f32x16 table = first * codebook[j] + second * codebook[j + last];
        float part = first * first * lists->errors[j] + second * second * lists->errors[j + last];
        variance += part;
        squares += part * part;
        float low = lowest_lane(table), range = highest_lane(table) - low;
        exact[m] = table - low;
        offset += low;
        total += range;
        widest = MAX(widest, range);
    }
    /* A row's sum must fit 16 bits, with room for rounding up. */
    float step = MAX(widest / HIGHEST_ENTRY, total / (float)(65535 - subspaces));
    Tables tables = round_tables(s, exact, subspaces, offset, step);
    /* The errors of many subspaces add up to a bell curve. Those of one or two have long tails,
     * and the best rows for such a query are the very outliers that the codes cut short. */
    float concentration = variance > 1e-15f ? squares / (variance * variance) : 0;
    float tails = 1 + LONG_TAILS * concentration * sqrtf(concentration);
    variance += step * step * (float)subspaces / 12;
    tables.noise = tails * sqrtf(variance), tables.concentration = concentration;
    return tables;
}
