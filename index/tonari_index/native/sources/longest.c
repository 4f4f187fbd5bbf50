/* An exact search by inner product, over the longest rows alone.
 *
 * No row scores more than its length times the query's. Where a few rows are far longer than the
 * rest, as popular items are, the page is soon beyond the reach of all that are left. */

#include "../search.h"

enum {
    /* Reading this many values costs about as much as an easy search of the lists. */
    EASY_VALUES = 2 << 20,
    /* Such a search costs about this many rows more for each that is excluded, or on the page. */
    ROWS_PER_EXCLUDED = 16,
    ROWS_PER_RESULT = 128,
    /* And a scan of the eligible rows costs this many for each. */
    ROWS_PER_ELIGIBLE = 8,
    /* A search may give up only once it has read this many past the excluded and the page. */
    FIRST_ROWS = 512,
};

/* Lists the eligible rows of one panel whose similarity might reach `level`, in units of
 * the greatest that there could be. */
static int32_t hopeful_rows(Search *s, int32_t first, float level, int32_t *rows) {
    const Longest *longest = s->segment->longest;
    float cosines[PANEL_ROWS];
    uint64_t high = 0;
    for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        score_panel(longest->panels, first / PANEL_ROWS, probe->rounded, cosines);
        float own = (float)(level * (s->highest_up / probe->up));
        for (int32_t at = 0; at < PANEL_ROWS; at += LANES) {
            f32x16 scales = *(const f32x16 *)(longest->panels->scales + first + at);
            f32x16 doubt = probe->rounded.error * scales + FLOAT_ERROR;
            f32x16 lengths = *(const f32x16 *)(longest->lengths + first + at);
            high |= (uint64_t)bits_of((*(f32x16 *)(cosines + at) + doubt) * lengths >= own) << at;
        }
    }
    int32_t count = 0;
    for (; high; high &= high - 1) {
        int32_t row = rows[count] = longest->rows[first + __builtin_ctzll(high)];
        const int32_t *numbers = s->segment->rows;
        count += is_eligible(&s->eligible, row) &&
                 (!numbers || is_eligible(&s->passing, numbers[row]));
    }
    count_work(s, (int64_t)s->probe_count * PANEL_ROWS * s->snapshot->dim);
    return count;
}

bool search_longest(Search *s) {
    const Longest *longest = s->segment->longest;
    int32_t topn = s->collector.capacity, hopeful[PANEL_ROWS];
    int64_t eligible = s->eligible.estimated_count, excluded = s->segment->vectors->rows - eligible;
    int64_t worth = EASY_VALUES / s->snapshot->dim + (int64_t)topn * ROWS_PER_RESULT;
    worth = MIN(worth + excluded * ROWS_PER_EXCLUDED, eligible * ROWS_PER_ELIGIBLE);
    int32_t end = (int32_t)MIN(worth, longest->panels->count) / PANEL_ROWS * PANEL_ROWS;
    int64_t fewest = FIRST_ROWS + 4 * (int64_t)topn + excluded;
    round_probes(s);
    float pace = 0;
    for (int32_t first = 0, paced_to = 0;; first += PANEL_ROWS) {
        float level = (float)(s->collector.kth_score / (s->highest_up * longest->greatest));
        if (level > longest->lengths[first] * (HIGHEST_COSINE + FLOAT_ERROR)) return true;
        /* A page rises ever more slowly. One below this pace would not get there by the end. */
        if (first == end || (first >= fewest && level < pace)) return false;
        if (first >= paced_to) {
            paced_to = (int32_t)MIN(MAX(first + first / 2, fewest), end);
            pace = longest->lengths[end] * cbrtf((float)MAX(first, FIRST_ROWS) / (float)end);
        }
        float line = MAX(level, MIN(pace, longest->lengths[end]));
        int32_t count = hopeful_rows(s, first, line, hopeful);
        if (count) offer_rows(s, hopeful, count);
    }
}
