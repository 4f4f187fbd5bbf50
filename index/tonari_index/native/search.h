/* The state of one search, and the steps that its parts offer one another. */

#pragma once

#include <setjmp.h>

#include "kernel.h"
#include "lanes.h"

/* Two unit vectors in float32 can have a product a little past 1. */
static const float HIGHEST_COSINE = 1.0001f;
/* This is far more than two ways to add up the product of unit vectors can differ in float32. */
static const float FLOAT_ERROR = 1e-4f;

/* Stop rules are fitted on pages this long. Fewer rows say too little, so shorter pages are
 * searched as these are. */
enum { FITTED_PAGE = 10, MAX_OFFERED = 576 };

/* A vector in 16 bits, two dimensions to a word. */
typedef struct {
    const int32_t *pairs;
    float step;
    float error; /* the most that rounding moves its product with a row, over the row's scale */
} Rounded;

/* A unit vector to search for. A row's similarity to it is their cosine, times `up` or, below 0,
 * `down`, times any length of the row's. */
typedef struct {
    const float *vector;
    double up, down;
    Rounded rounded; /* once it is needed */
} Probe;

/* A row is eligible if it is below `limit`, set in `bitmap` (if any) and not masked. */
typedef struct {
    const uint64_t *bitmap;
    Rows masked;
    int32_t limit, estimated_count;
} Eligible;

/* A score, a row, and where its vector lies among all the segments'. It is greater for a higher
 * score, and then for an earlier row. A double leaves room for a similarity beside a big bonus. */
typedef unsigned __int128 Entry;

/* The page so far, best first, and the newcomers that wait to be sorted into it. */
typedef struct {
    Entry *entries, *newcomers;
    int32_t size, capacity, waiting, max_waiting;
    double kth_score;      /* what a newcomer must reach: -INFINITY until it is full */
    struct Groups *groups; /* NULL unless some rows must reach more than that */
} Collector;

typedef struct {
    const Snapshot *snapshot;
    const KernelQuery *query;
    Page *page;
    Probe *probes; /* NULL until a source needs them */
    int32_t probe_count;
    double highest_up;
    Eligible passing; /* by the snapshot's rows */
    const uint64_t *passing_positions; /* once a segment needs them */
    bool has_searched_lists;           /* which covers every segment that has codes */
    Collector collector;
    int64_t offered;       /* how many eligible rows came near enough to the page */
    float best_similarity; /* of those, or 0 */

    /* These are of the segment that is being searched. */
    const Segment *segment;
    const Column **columns; /* one for each term */
    Eligible eligible;
    bool scores_by_cosine; /* alone: with no length, weight or term */
    uint64_t *scored;      /* where a source may offer a row twice, the positions it has offered */
    double best_refused;   /* the highest score of a row that was not similar enough */

    void *allocations;
    int64_t unpolled_work;
    Outcome outcome;
    jmp_buf exit;
} Search;

INLINED const float *row_vector(const Vectors *vectors, int32_t row) {
    return vectors->unit + (int64_t)row * vectors->dim;
}

INLINED int32_t snapshot_row(const Segment *segment, int32_t row) {
    return segment->rows ? segment->rows[row] : row;
}

INLINED bool is_eligible(const Eligible *eligible, int32_t row) {
    if (row >= eligible->limit || (eligible->bitmap && !holds(eligible->bitmap, row))) return false;
    int32_t matches = 0;
    for (int32_t i = 0; i < eligible->masked.count; i++) matches |= eligible->masked.rows[i] == row;
    return !matches;
}

/* search.c */
_Noreturn void end_search(Search *s, Outcome outcome);
/* The memory starts a cache line, and lasts until the search ends or releases it. */
void *allocate(Search *s, size_t bytes);
#define ALLOCATE(s, type, count) ((type *)allocate(s, sizeof(type) * (size_t)(count)))
#define ZEROS(s, type, count) \
    ((type *)memset(ALLOCATE(s, type, count), 0, sizeof(type) * (size_t)(count)))
/* Frees all that was allocated since `allocations` had this value. */
void release(Search *s, void *allocations);
/* Counts products of values, and now and then asks whether the search is still wanted. */
void count_work(Search *s, int64_t values);
void enter_segment(Search *s, int32_t number);
/* Makes the segment with this position current, and returns the position's row in it. */
int32_t enter_position(Search *s, int32_t position);

/* scoring/metric.c */
/* Writes the vectors that the query searches for, and returns how many. */
int32_t combine_inputs(Search *s, float *vectors);
void make_probes(Search *s);
double input_scale(const Search *s, const Input *input);

/* eligible.c */
Eligible passing_rows(Search *s);
Eligible eligible_in_segment(Search *s);
/* Returns the same rows with none masked, and none set past the limit. */
Eligible as_bitmap(Search *s, Eligible eligible);

/* scoring/scores.c. Rows are the current segment's, and at most MAX_OFFERED at a time. */
void check_scores_fit(Search *s);
void similarities_of(Search *s, Rows rows, float *similarities);
double bonus_of(const Search *s, int32_t row);
/* Leaves those of the rows that might make the page, and returns how many. */
int32_t sieve_rows(Search *s, int32_t *rows, int32_t count);
/* Gives the collector those of the rows that are eligible, with their true scores. */
void offer_rows(Search *s, int32_t *rows, int32_t count);
/* Returns a bit for each of the 64 rows from `first` that might score `line`. */
uint64_t within_reach(const Search *s, int64_t first, const float *rough_cosines, double line);

/* scoring/panels.c */
Rounded round_vector(Search *s, const float *vector);
void round_probes(Search *s);
void score_panel(const Panels *panels, int32_t panel, Rounded query, float *scores);
/* Writes the highest cosine that each row could have, by its bytes. */
void highest_cosines(const Vectors *vectors, const Probe *probe, Rows rows, float *cosines);
/* Does the same for a panel of the segment's rows, and the closest of the probes. */
void highest_in_panel(Search *s, int32_t panel, float *cosines);

/* collector.c */
void begin_collecting(Search *s, int32_t rows);
void collect(Search *s, double score, int32_t row);
/* Brings `kth_score` and the groups' scores nearly up to date, or `fully`. Without groups,
 * `kth_score` is then behind by under a 256th of the page. */
void settle(Collector *collector, bool fully);
/* Returns what this row of the snapshot must score to get into its group. */
double group_score(const Collector *collector, int32_t row);
void widen_collector(Collector *collector, int32_t capacity);
/* Drops what a source that gave way had found in this segment. */
void forget_segment(Search *s);
/* Writes the page's rows and scores, and returns each one's position. */
uint32_t *write_page(Search *s, bool is_partial);

/* plan.c */
Plan search_segment(Search *s);

/* The sources of candidates. One that returns false has given way. */
bool read_table(Search *s);
bool search_longest(Search *s);
/* A search of the lists gives way past any of these: the rows with true scores, the cost of the
 * calls to FAISS, and the rows, eligible or not, that seem to score above the page. */
typedef struct {
    int64_t max_rescored;
    double for_faiss;
    int32_t max_depth;
    double strictness;
} Budget;
bool search_lists(Search *s, Budget budget);
void trace_lists(Search *s);
void scan_rows(Search *s);
