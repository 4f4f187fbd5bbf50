/* Ruling rows out by the signs of a random projection, at one bit a dimension.
 *
 * The projection is random, so the error is known for any rows and needs no calibration. */

#pragma once

#include "../lists/codes.h"

enum { SIGNS_PER_CODE = 4 };

/* The mean size of a standard normal value, by which a sign shrinks a cosine. */
static const float SHRINKAGE = 0.79788f;
/* In s.d. A row that would only just make the page is missed 5 times in 10,000. */
static const float SIGN_MARGIN = 3.3f;

/* The sum of a row's entries estimates SHRINKAGE times its cosine. `room` is for one block. */
static inline Tables sign_tables(const Sketches *sketches, const float *query, int32_t dim,
                                 uint8_t *room) {
    int32_t count = sketches->signs, codes = count / SIGNS_PER_CODE;
    float projected[MAX_SIGNS], scale = sqrtf((float)dim) / (float)count, widest = 1e-20f;
    for (int32_t i = 0; i < count; i++)
        projected[i] = scale * dot(query, sketches->projection + (int64_t)i * dim, dim);
    f32x16 exact[MAX_SIGNS / SIGNS_PER_CODE];
    float offset = 0;
    for (int32_t m = 0; m < codes; m++) {
        f32x16 table = 0;
        for (int32_t bit = 0; bit < SIGNS_PER_CODE; bit++) {
            float value = projected[m * SIGNS_PER_CODE + bit];
            table += (LANE_NUMBERS >> bit & 1) != 0 ? (f32x16)value : (f32x16)-value;
        }
        float low = lowest_lane(table);
        exact[m] = table - low, offset += low, widest = MAX(widest, -2 * low);
    }
    float step = widest / HIGHEST_ENTRY;
    for (int32_t m = 0; m < codes; m++) write_entries(room, m, exact[m], step);
    float variance = (1 - SHRINKAGE * SHRINKAGE * (float)count / (float)dim) / (float)count;
    float noise = sqrtf(variance + step * step * (float)codes / 12);
    return (Tables){room, codes * CODE_VALUES, offset, step, noise};
}

/* A bit for each of the BLOCK_ROWS rows from `first` whose cosine may be `cosine`. */
INLINED uint32_t may_reach(const Sketches *sketches, const Tables *tables, int32_t first,
                           float cosine) {
    enum { BLOCKS_AHEAD = 4 };
    const uint8_t *block = sketches->blocks + (int64_t)(first / BLOCK_ROWS) * tables->block_bytes;
    float estimate = SHRINKAGE * cosine - SIGN_MARGIN * tables->noise;
    float least = (estimate - tables->offset) / tables->step;
    uintptr_t ahead = (uintptr_t)block + BLOCKS_AHEAD * (uintptr_t)tables->block_bytes;
    Sums sums = sum_block(tables, block, (const uint8_t *)ahead);
    return reaching(sums, (uint16_t)MIN(MAX(least, 0.0f), 65535.0f));
}
