/* An exact search by inner product, over the longest rows alone.
 *
 * No row scores more than its length times the query's. Where a few rows are far longer than the
 * rest, as popular items are, the page is soon beyond the reach of all that are left. */

#include "panels.h"
#include "../scoring.h"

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

/* Lists the eligible rows of one panel that might reach `level`. */
static int32_t hopeful_rows(const Longest *longest, int32_t first, Rounded query, float error,
                            const Eligible *eligible, float level, int32_t *rows) {
    float cosines[PANEL_ROWS];
    score_panel(longest->panels, first / PANEL_ROWS, query, cosines);
    uint64_t high = 0;
    for (int32_t at = 0; at < PANEL_ROWS; at += LANES) {
        f32x16 scales = *(const f32x16 *)(longest->panels->scales + first + at);
        f32x16 doubt = error * scales + FLOAT_ERROR;
        f32x16 lengths = *(const f32x16 *)(longest->lengths + first + at);
        high |= (uint64_t)bits_of((*(f32x16 *)(cosines + at) + doubt) * lengths >= level) << at;
    }
    int32_t count = 0;
    for (; high; high &= high - 1) {
        rows[count] = longest->rows[first + __builtin_ctzll(high)];
        count += is_eligible(eligible, rows[count]);
    }
    return count;
}

int32_t search_longest(const Vectors *vectors, const Longest *longest, const float *query,
                       const Scoring *scoring, const Eligible *eligible, int32_t about,
                       int32_t topn, int32_t *rows, double *scores) {
    int32_t dim = vectors->dim, length = DECLINED, hopeful[PANEL_ROWS];
    int64_t worth = EASY_VALUES / dim + (int64_t)topn * ROWS_PER_RESULT +
                    (int64_t)(vectors->rows - about) * ROWS_PER_EXCLUDED;
    worth = MIN(worth, (int64_t)about * ROWS_PER_ELIGIBLE);
    int32_t end = (int32_t)MIN(worth, longest->panels->count) / PANEL_ROWS * PANEL_ROWS;
    int64_t fewest = FIRST_ROWS + 4 * (int64_t)topn + (vectors->rows - about);
    Best best = {malloc(sizeof(Entry) * (size_t)topn + sizeof(int16_t) * (dim + 1)), 0, topn};
    if (!best.heap) return OUT_OF_MEMORY;
    Rounded rounded = round_query(query, dim, best.heap + topn);
    float error = most_error(query, dim, rounded), cosines[PANEL_ROWS], pace = 0;
    for (int32_t first = 0, paced_to = 0;; first += PANEL_ROWS) {
        float level = (float)(bar(&best) / (scoring->up * longest->greatest));
        if (level > longest->lengths[first] * (HIGHEST_COSINE + FLOAT_ERROR)) {
            length = write_page(&best, topn, rows, scores);
            break;
        }
        /* A page rises ever more slowly. One below this pace would not get there by the end. */
        if (first == end || (first >= fewest && level < pace)) break;
        if (first >= paced_to) {
            paced_to = (int32_t)MIN(MAX(first + first / 2, fewest), end);
            pace = longest->lengths[end] * cbrtf((float)MAX(first, FIRST_ROWS) / (float)end);
        }
        float line = MAX(level, MIN(pace, longest->lengths[end]));
        int32_t count = hopeful_rows(longest, first, rounded, error, eligible, line, hopeful);
        if (count) score_rows(vectors, query, hopeful, count, cosines);
        for (int32_t i = 0; i < count; i++)
            offer(&best, entry(score_of(scoring, hopeful[i], cosines[i]), hopeful[i]));
    }
    free(best.heap);
    return length;
}
