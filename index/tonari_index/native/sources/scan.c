/* The exact search: a true score for every eligible row that no bound rules out. */

#include "../search.h"

enum {
    /* A scan takes few rows at first, as the page's lowest score is still rising fast. */
    FIRST_CHUNK = 16,
    CHUNK = MAX_OFFERED - 64,
    /* With many probes, fewer rows at a time stay in the nearest cache for all of them. */
    CHUNK_FOR_MANY = 32,
    /* A scan for a long page scores and drops many rows before it learns how high the page ends. */
    LONG_PAGE = 64,
};

/* A sample tells that sooner. It has a margin of this many s.d. */
static const double SAMPLE_MARGIN = 3;

/* A scan of more bytes than this leaves none of them in the cache. */
static const int64_t MAX_CACHED = 16 << 20;

typedef struct {
    const Rough *rough;
    int64_t next, end;
    double floor;
} Scan;

/* Lists about `wanted` more rows, and at most 63 over, that might make the page. */
static int32_t next_rows(Search *s, Scan *scan, int32_t wanted, int32_t *rows) {
    const Rough *rough = scan->rough;
    const int32_t *numbers = s->segment->rows;
    double line = MAX(s->collector.kth_score, scan->floor);
    bool has_panels = s->segment->panels && s->probe_count && line > -INFINITY;
    bool is_bounded = (rough || has_panels || !s->scores_by_cosine) && s->query->strategy != COSMUL;
    float in_panel[PANEL_ROWS];
    int32_t count = 0;
    for (; scan->next < scan->end && count < wanted; scan->next += 64) {
        int64_t first = scan->next, left = MIN(scan->end - first, 64);
        uint64_t bits = (s->eligible.bitmap ? s->eligible.bitmap[first / 64] : ~0ull) &
                        ~0ull >> (64 - left);
        const float *cosines = rough ? rough->cosines + (first - rough->first) : NULL;
        /* The last few rows are not worth ruling out. */
        if (bits && left == 64 && is_bounded) {
            if (has_panels) highest_in_panel(s, first / PANEL_ROWS, in_panel), cosines = in_panel;
            else if (rough && rough->scales) {
                const float *scales = rough->scales + first;
                for (int32_t i = 0; i < 64; i++)
                    in_panel[i] = cosines[i] + rough->error * scales[i];
                cosines = in_panel;
            }
            bits &= within_reach(s, first, cosines, line);
        }
        for (; bits; bits &= bits - 1) {
            int32_t row = rows[count] = (int32_t)first + __builtin_ctzll(bits);
            count += !numbers || is_eligible(&s->passing, numbers[row]);
        }
    }
    return count;
}

static void run_scan(Search *s, Scan scan) {
    int32_t rows[MAX_OFFERED], most = CHUNK;
    if (s->probe_count > 1 && !s->segment->vectors->on_disk) most = CHUNK_FOR_MANY;
    for (int32_t at = 0, count; scan.rough && at < scan.rough->earlier_count; at += count) {
        count = MIN(scan.rough->earlier_count - at, CHUNK);
        memcpy(rows, scan.rough->earlier + at, sizeof(int32_t) * (size_t)count);
        offer_rows(s, rows, count);
    }
    for (int32_t wanted = FIRST_CHUNK; scan.next < scan.end; wanted = MIN(2 * wanted, most)) {
        int32_t count = next_rows(s, &scan, wanted, rows);
        offer_rows(s, rows, scan.rough ? count : sieve_rows(s, rows, count, INFINITY));
        /* Where every score is 0, the first rows to fill the page keep it. */
        bool is_unranked = !s->probe_count && !s->query->terms.count && !s->segment->rows;
        if (is_unranked && s->collector.kth_score == 0) return;
    }
}

INLINED double rough_similarity(Probe probe, bool is_distance, double cosine, double length) {
    return is_distance ? highest_nearness(&probe, cosine, length) : cosine * probe.up * length;
}

/* Returns a score that a long page very likely ends above, by an even sample of the rows. */
static double likely_floor(Search *s, const Scan *scan) {
    const Column *lengths = s->segment->lengths;
    int32_t capacity = s->collector.capacity, count = 0;
    /* A larger sample would cost more than its narrower margin saves. */
    int32_t step = (int32_t)(4 * cbrt(capacity));
    double on_page = (double)capacity / step;
    int32_t wanted = (int32_t)(on_page + SAMPLE_MARGIN * sqrt(on_page)) + 1;
    double *best = ALLOCATE(s, double, wanted);
    for (int64_t row = 0; row < scan->end; row += step) {
        double score = rough_similarity(*s->probes, by_distance(s), scan->rough->cosines[row],
                                        lengths ? lengths->by_row[row] : 1);
        if (s->query->terms.count) score += bonus_of(s, (int32_t)row);
        if (count == wanted && score <= best[count - 1]) continue;
        if (!is_eligible(&s->eligible, (int32_t)row)) continue;
        int32_t at = (count += count < wanted) - 1;
        for (; at && best[at - 1] < score; at--) best[at] = best[at - 1];
        best[at] = score;
    }
    return count == wanted ? best[count - 1] : -INFINITY;
}

static void write_rough_scores(const Search *s, Rough rough) {
    const double *lengths = s->segment->lengths ? s->segment->lengths->by_row : NULL;
    Probe probe = *s->probes;
    bool is_distance = by_distance(s);
    for (int32_t row = 0; row < rough.end; row++)
        rough.scores[row] = (float)rough_similarity(probe, is_distance, rough.cosines[row],
                                                    lengths ? lengths[row] : 1);
}

void scan_rows(Search *s) {
    const Rough *rough = s->segment->rows ? NULL : s->query->rough;
    if (rough && rough->scores) return write_rough_scores(s, *rough);
    Scan scan = {rough, 0, s->eligible.limit, -INFINITY};
    if (rough) scan.next = rough->first, scan.end = MIN(scan.end, rough->end);
    if (rough && !rough->first && s->collector.capacity >= LONG_PAGE && !s->collector.groups) {
        Scan hopeful = scan;
        hopeful.floor = likely_floor(s, &scan);
        run_scan(s, hopeful);
        settle(&s->collector, true);
        if (s->collector.kth_score >= hopeful.floor) return;
        forget_segment(s);
    }
    const OnDisk *file = s->segment->vectors->on_disk;
    s->is_passing_through =
        file && !rough && (int64_t)s->eligible.estimated_count * file->row_bytes > MAX_CACHED;
    run_scan(s, scan);
    s->is_passing_through = false;
}
