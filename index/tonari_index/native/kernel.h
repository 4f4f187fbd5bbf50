/* The kernel: what it reads, and its one entrance. It uses no Python object and keeps no state, so
 * any number of threads may call at once. It checks no bounds: the rows in a query must be those
 * of the snapshot that it is put to. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "scoring/terms.h"
#include "words/words.h"

enum { BYTE_STEP = 32, PANEL_ROWS = 64, BLOCK_ROWS = 32, RANKS = 3, DISK_BLOCK = 4096 };

/* A file of rows that is not in memory. */
typedef struct {
    const uint32_t *sums; /* if any: the CRC-32C of each DISK_BLOCK */
    void *fail;           /* what the host needs to report an error */
    int64_t start, size;  /* where the first row lies, and where the file ends */
    int32_t descriptor, row_bytes;
} OnDisk;

/* Rows, each with its direction and its length from the centre. One whose length is 0 is never
 * returned, unless the metric is a distance. */
typedef struct {
    const float *values; /* the directions, which are unit vectors; or else the rows `as_given` */
    const double *norms;
    /* If any: each direction in 8 bits, then zeros, then its float scale, in whole BYTE_STEPs. */
    const int8_t *bytes;
    const float *centre; /* NULL for the origin */
    int32_t rows, dim, as_given;
    const OnDisk *on_disk; /* if any, it stands for the `values` */
} Vectors;

/* Rows in 8 bits, less any `centre` and over their scales. `values` is
 * [panel][pair of dimensions][PANEL_ROWS][2]. The last panel is filled up with zeros. */
typedef struct {
    const int8_t *values;
    const float *scales, *centre;
    int32_t count, dim;
} Panels;

/* The longest rows, longest first, in whole panels. */
typedef struct {
    const Panels *panels;
    const int32_t *rows;
    const float *lengths; /* over the greatest; and then the longest other row's */
    double greatest;
} Longest;

/* What corrects one row's code, as two floats of 16 bits. The upper stretches it to reach the row
 * from its centroid. The lower is by how many times the centroid it then overshoots. */
typedef uint32_t Factors;

/* The directions along which the lists hold the rows. */
typedef struct {
    const Panels *directions;
    const float *centre; /* that of the centroids, among the rows' own dimensions */
    float dropped_error; /* the rows' mean square along each direction that is left out */
    float max_dropped;   /* a probe of which a greater square is left out is given the strays */
} Projection;

/* The rows of which the projection leaves out so much that their codes may not tell of them. */
typedef struct {
    const int32_t *rows;
    int32_t count;
} Strays;

/* FAISS's inverted lists, end to end in whole blocks, and what the builder measured about them.
 * A row may lie in two lists. Each of its places is where it lies in that order. There is a list,
 * perhaps empty, for each row of the centroids' panels. With two parts, the first blocks come
 * first, as lists of their own. */
typedef struct {
    const uint8_t *codes;   /* NULL where FAISS reads them */
    void *faiss;            /* if so, what the host needs to ask it */
    const Factors *factors; /* if any, by place */
    const int32_t *ids;     /* the row at each place */
    const int32_t *twins;   /* if any: [row][2], each row's two places */
    const int32_t *sizes;
    const int32_t *starts;  /* each list's first place */
    const float *spreads;   /* how far each list's rows lie from its centroid */
    const float *gains;     /* what makes each list's estimates unbiased */
    const float *noises;    /* each list's error, as a multiple of the usual */
    const float *roundings; /* the scale of each list's centroid */
    const Projection *projection; /* if any */
    const Strays *strays;         /* likewise */
    const Panels *centroids;
    const int32_t *routed;  /* the dimensions that the centroids have, among the `dim` */
    const float *codebook;  /* [dimension][16] */
    const float *errors;    /* the codes' mean squared error in each dimension */
    int32_t count, parts, rows, entries, places, dim, subspaces, block_bytes;
} Lists;

/* What a search of the lists reads at each check. Stored rules weigh them in this order. */
enum {
    FEATURE_CONSTANT,      /* 1 */
    FEATURE_LATE_LEADERS,  /* the log share of the best estimates found in the scan's later half */
    FEATURE_SCANNED,       /* the log share of the rows scanned */
    FEATURE_UNSCANNED,     /* the log share of the rows left */
    FEATURE_NEXT_DISTANCE, /* how far the next list lies from the page, in its own spreads */
    FEATURE_LOWEST_SCORE,  /* the cosine that the next list needs to reach the page */
    FEATURE_CONTRAST,      /* how much the centroids' scores differ */
    FEATURE_DISTANCE_BY_CONTRAST, /* the product of those two features */
    FEATURE_DISTANCE_BY_SCANNED,  /* likewise */
    FEATURE_PAGE_SIZE,     /* the log of the page's size, up to the longest that was fitted */
    FEATURE_CENTRALITY,    /* 0, rising to 1 for a query that is the mean of all the rows */
    FEATURE_ABOVE,         /* the log of how many rows, eligible or not, seem to reach the page */
    FEATURE_LATE_ABOVE,    /* the log share of those found in the scan's later half */
    FEATURE_MET_ONCE,      /* the log share of those that only one of their two lists has given */
    FEATURES
};

/* Stop once weights . features, which falls with the log of the expected misses, is at most
 * `tolerance`, and ceiling . features is at most 0. Each array has a second row, which serves a
 * query whose inputs are all items. */
typedef struct {
    const float *weights, *ceiling;
    const float *least; /* no product is trusted below the least that the fit saw */
    float tolerance;
    float per_strictness; /* the tolerance falls by this, times the log of the strictness */
    float margin;       /* rescore estimates within this many s.d. of the page */
    float max_late;     /* where no rule is fitted, the share of a page that may be late */
    int32_t longest_page; /* of those that it was fitted on */
} StopRule;

/* What the plans cost, in rows scored, and how far the lists reach. search/planner.py gives each
 * its value and its reason. */
typedef struct {
    double lists, per_result, in_order, selected, max_rescored, max_passed_over, all_by_faiss;
    double max_strictness, boosted_strictness;
    double read, sweep, read_per_result; /* `read` is 0 unless a sweep may replace a scan */
    int32_t max_depth, max_favoured;
} Costs;

/* Each row's `width` nearest, best first; -1 where it has fewer. */
typedef struct {
    const int32_t *rows;
    const float *scores;
    const double *precise_scores; /* in their place, where the metric's are no floats */
    const OnDisk *rows_on_disk, *scores_on_disk; /* if any, they stand for those */
    int32_t width;
} Table;

/* A later segment's rows, encoded for the first segment's lists. The rows lie in the lists' order,
 * so a row is its own place, and a list may begin or end in the middle of a block. */
typedef struct {
    const uint8_t *blocks;
    const Factors *factors; /* if any */
    const Strays *strays;   /* likewise */
    const int32_t *starts; /* of each centroid's list, and then the end of the last */
} Codes;

/* One matrix, and its sources of candidates under one metric. All but the first two may be NULL.
 * A row's position is its number plus `first`, which is a multiple of 64. */
typedef struct {
    const Vectors *vectors;
    const Costs *costs;
    const int32_t *rows;   /* the snapshot's number for each row, where that is not its own */
    const uint64_t *live;  /* the rows that are neither deleted nor replaced */
    const Column *lengths; /* where the metric weighs them */
    const Lists *lists;
    const StopRule *rule;
    const Table *table;
    const Longest *longest;
    const Codes *codes;
    const Panels *panels;  /* its whole panels of rows, where every query scans it */
    int32_t first, live_count;
} Segment;

typedef struct Metric Metric;

/* An index at one moment, under one metric. */
typedef struct {
    const Segment *const *segments;
    const Metric *metric;
    int32_t segment_count, rows, dim;
    const int32_t *positions; /* if any: where the files hold the vector of each of their rows */
    int32_t stored_rows, stored_positions;
    int32_t max_masked; /* more excluded rows than this are kept in a bitmap */
} Snapshot;

static inline int32_t segment_number(const Snapshot *snapshot, int32_t position) {
    int32_t number = snapshot->segment_count - 1;
    while (snapshot->segments[number]->first > position) number--;
    return number;
}

typedef struct {
    const float *vector; /* NULL while it is on disk */
    double norm;   /* its length in the source; 1 for a vector that the caller gave */
    double weight; /* below zero for a negative */
    int32_t row;   /* -1 unless it is an item */
    bool as_given; /* if so, the vector is a row that has its length already */
    const Vectors *stored; /* if any: where it lies, */
    int32_t at;            /* and as which row */
} Input;

static inline Input stored_input(const Vectors *vectors, int32_t at, double weight, int32_t row) {
    const float *vector = vectors->on_disk ? NULL : vectors->values + (int64_t)at * vectors->dim;
    return (Input){vector, vectors->norms[at], weight, row, vectors->as_given, vectors, at};
}

typedef struct {
    const int32_t *rows; /* -1 stands for an unknown key */
    int32_t count;
} Rows;

/* A row may be returned if it is below `limit`, in every required bitmap and no forbidden one, not
 * excluded, and allowed, unless the allowed rows are NULL. */
typedef struct {
    const uint64_t **required, **forbidden;
    int32_t required_count, forbidden_count, limit;
    Rows excluded, allowed;
} Filter;

/* A row that is to have this rank, from 1, if it may be returned at all. */
typedef struct {
    int32_t rank, row, position;
} Pin;

/* How scored rows become a page. */
typedef struct {
    int32_t topn, offset;
    const int64_t *groups; /* if any: each row's, or -1 */
    const double *options; /* in the order of COLLECTOR_OPTIONS */
    const Pin *pins;       /* by ascending rank */
    int32_t pin_count;
} Collecting;

/* The query's cosines with the first segment's rows from `first`, a multiple of 64, to `end`, from
 * a matrix product. They spare a scan the rows that cannot make the page, and change nothing in
 * it. Short of the segment's end, the page is only the `earlier` rows for the next part. */
typedef struct {
    const float *cosines;
    const int32_t *earlier;
    int32_t first, end, earlier_count;
    float error;         /* a cosine may be too low by this, times its row's scale */
    const float *scales; /* NULL where the product was in float32 */
    float *scores;       /* if any, each row's rough similarity goes here, and the page is empty */
} Rough;

enum { TRACE_HITS = FEATURES, TRACE_WIDTH, MAX_CHECKS = 192 };

/* Has the lists searched without a stop rule. Each check writes the features, and how many rows
 * that score `floor` a search would have found if it stopped there. The page is empty. */
typedef struct {
    float *checks; /* [MAX_CHECKS][TRACE_WIDTH] */
    double floor;
    int32_t wanted, more_checks; /* it ends so many checks after it has found so many, */
    int32_t max_scanned;         /* or past so many rows */
} Trace;

/* Asks FAISS for the rows of some lists that are in `bitmap`, and whose codes' products with
 * `vector` reach their list's floor. Each goes to `found`, with its place. */
typedef struct Fetch {
    const Lists *lists;
    const float *vector, *floors;
    const int32_t *numbers;
    const uint64_t *bitmap;
    int32_t count, rows;
    void (*found)(struct Fetch *fetch, int32_t place, float product);
    double cost; /* what it came to, in rows scored */
} Fetch;

/* What a search needs of its caller. A false return ends the search as INTERRUPTED. */
typedef struct Host {
    void (*work_begins)(struct Host *host); /* before anything longer than a look-up */
    bool (*is_wanted)(struct Host *host);   /* every few milliseconds of a long search */
    bool (*fetch)(struct Host *host, Fetch *fetch);
    void (*cannot_read)(struct Host *host, const OnDisk *file, int32_t error);
} Host;

typedef enum { MEAN, BEST, COSMUL } Strategy;

typedef struct {
    const Input *inputs;  /* the positives first; none, where terms or keywords alone rank */
    const Input *reasons; /* each result is told which of these it is most similar to */
    int32_t input_count, positives, reason_count;
    Strategy strategy;
    Filter filter;
    Terms terms;
    const Keywords *keywords; /* if any */
    Collecting collecting;
    double min_similarity;
    double strictness;    /* the search may miss only 1 / this of its usual share */
    bool exact;
    bool keeps_inputs;    /* the filter may pass the items among the positives */
    int32_t max_scanned;  /* it declines rather than scan more rows, or sweep if it is 0 */
    const Rough *rough;   /* if any */
    const Trace *trace;   /* likewise */
    Host *host;
} KernelQuery;

typedef enum { PLAN_EXACT, PLAN_OVERFETCH, PLAN_SELECTOR, PLAN_TABLE } Plan;

/* The caller gives each array room for `page_room` values. */
typedef struct {
    int32_t *rows;
    double *scores;
    float *similarities; /* written only where there are terms or keywords */
    int32_t *reasons;    /* likewise, where there are reasons */
    int32_t count;       /* of results; or of checks, for a trace */
    Plan plan;
    double query_length; /* for QUERY_OUT_OF_RANGE */
} Page;

typedef enum {
    FOUND,
    DECLINED, /* by `max_scanned` */
    GAVE_WAY, /* likewise, after a search of the lists */
    BAD_INPUT,
    INPUTS_CANCEL,
    QUERY_OUT_OF_RANGE,
    SCORES_OUT_OF_RANGE,
    COSMUL_OUT_OF_RANGE,
    INTERRUPTED,
    OUT_OF_MEMORY,
} Outcome;

Outcome search(const Snapshot *snapshot, const KernelQuery *query, Page *page);

/* A router has no segment, and takes only the first and the last step of a search. */

/* Writes what the query searches for: one vector, or one for each input that its strategy keeps
 * apart. Their number is the page's count. Under a distance, a snapshot that has segments gives
 * directions from the first one's centre, and one that has none may give a mean as two vectors. */
Outcome query_vectors(const Snapshot *snapshot, const KernelQuery *query, float *vectors,
                      Page *page);
/* Makes a page of rows that have their scores. Only diversity reads their vectors. */
Outcome merge(const KernelQuery *query, const Metric *metric, const Vectors *vectors,
              double *scores, Page *page);

const Metric *metric_named(const char *name);
bool is_distance(const Metric *metric);
/* The last is NULL. */
extern const char *const COLLECTOR_OPTIONS[];
enum { MAX_COLLECTOR_OPTIONS = 8 };

int32_t page_room(const Collecting *collecting, int32_t rows);

/* Writes the `width` nearest of each row, or else -1 first where only a scan would find them. */
Outcome fill_table(const Snapshot *snapshot, Rows asked, double strictness, int32_t width,
                   Host *host, int32_t *rows, double *scores);
void score_rows(const Vectors *vectors, const float *query, Rows rows, float *cosines);
/* Writes the products of `count` queries with the bytes of the rows from `first` to `end`, times
 * each query's step and each row's scale, into a matrix that has a column for every row. A query
 * has 16 bits a value, and the middle two of every four values are swapped. */
void multiply_bytes(const Vectors *vectors, const int32_t *queries, const float *steps,
                    int32_t count, int32_t first, int32_t end, int32_t *room, float *cosines);
/* Adds each row's nearest codes to `codes`, which are zeros, two to a byte. Also writes what they
 * stand for. The codebook is [subspace][width][16]. */
void choose_codes(const float *codebook, int32_t subspaces, int32_t width, const float *values,
                  int32_t count, uint8_t *codes, float *decoded);
/* These return 0, an `errno`, or FILE_DAMAGED. What is read `in_passing` is not kept in the cache.
 * Blocks are whole, but for the file's last. */
enum { FILE_DAMAGED = -1 };
int32_t read_rows(const OnDisk *file, Rows rows, bool in_passing, uint8_t *to);
int32_t read_blocks(const OnDisk *file, int64_t from, int64_t size, bool in_passing, uint8_t *to);
void sum_blocks(const uint8_t *bytes, int64_t size, uint32_t *sums);
void mark_rows(uint64_t *bitmap, Rows rows, bool value);
/* Which build of the kernel this processor can run: 0 (baseline), 1 (AVX2) or 2 (AVX-512). */
int32_t simd_level(void);
