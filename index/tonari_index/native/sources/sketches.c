/* Ruling rows out by the signs of a random projection, at one bit a dimension.
 *
 * The projection is random, so the error is known for any rows and needs no calibration. */

#include "lists/lists.h"

/* Fewer rows cost less to read than the query does to project. */
enum { SIGNS_PER_CODE = 4, MIN_SKETCHED = 512 };

/* The mean size of a standard normal value, by which a sign shrinks a cosine. */
static const float SHRINKAGE = 0.79788f;
/* In s.d. A row that would only just make the page is missed 5 times in 10,000. */
static const float SIGN_MARGIN = 3.3f;

/* The sum of a row's entries estimates SHRINKAGE times its cosine. */
const Tables *sketch_tables(Search *s) {
    const Sketches *sketches = s->segment->sketches;
    if (!sketches || s->segment->vectors->rows < MIN_SKETCHED) return NULL;
    if (s->probe_count != 1 || s->query->terms.count) return NULL;
    const float *query = s->probes->vector;
    int32_t dim = s->snapshot->dim, count = sketches->signs, codes = count / SIGNS_PER_CODE;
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
    float variance = (1 - SHRINKAGE * SHRINKAGE * (float)count / (float)dim) / (float)count;
    Tables *tables = ALLOCATE(s, Tables, 1);
    *tables = round_tables(s, exact, codes, offset, step);
    tables->noise = sqrtf(variance + step * step * (float)codes / 12);
    return tables;
}

uint64_t sketched_within_reach(const Search *s, const Tables *tables, int64_t first) {
    const Segment *segment = s->segment;
    double line = s->collector.kth_score;
    double longest = segment->lengths ? segment->lengths->largest : 1;
    float cosine = line > 0 ? (float)MIN(line / (s->probes->up * longest), 2.0) : -1;
    float estimate = SHRINKAGE * cosine - SIGN_MARGIN * tables->noise;
    float least = (estimate - tables->offset) / tables->step;
    uint64_t bits = 0;
    for (int64_t row = first; row < MIN(first + 64, segment->vectors->rows); row += BLOCK_ROWS) {
        const uint8_t *block = segment->sketches->blocks + row / BLOCK_ROWS * tables->block_bytes;
        bits |= (uint64_t)block_reaching(tables, block, least) << (row - first);
    }
    return bits;
}
