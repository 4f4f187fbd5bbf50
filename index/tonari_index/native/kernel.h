/* The compiled inner loops. Python reads this file too (cffi), so it holds declarations only.
 * Nothing here keeps state, so any number of threads may call at once. */

enum { BYTE_STEP = 32 };

/* Unit vectors in source row order. A row whose norm is 0 is never returned. */
typedef struct {
    const float *unit;
    const double *norms;
    /* If any: each row in 8 bits, then zeros, then its scale as a float, in whole BYTE_STEPs. */
    const int8_t *bytes;
    int32_t rows;
    int32_t dim;
} Vectors;

/* A row may be returned if it is below `limit`, set in `bitmap` (if any) and not in `masked`. */
typedef struct {
    const uint8_t *bitmap;
    const int32_t *masked;
    int32_t masked_count;
    int32_t limit;
} Eligible;

/* A list's rows are summed up by three: the most extreme, and those a 16th and a quarter of the
 * way in. */
enum { RANKS = 3 };

/* A number for each row: its length, or what a boost weighs. Only the lists read the last three. */
typedef struct {
    const double *by_row;
    const float *by_place;         /* in the lists' order */
    const float *lowest, *highest; /* [RANKS][list], from either end */
} Factor;

/* A row's similarity is its cosine, times `up` or, below 0, `down`, times any length. Its score
 * adds each term times its weight. Where a call is given none of this, the score is the cosine. */
typedef struct {
    const Factor *lengths;        /* the lists must then hold their longest rows first */
    const Factor **terms;
    const double *weights;
    int32_t term_count;
    double up, down;
    double least;                 /* the lowest similarity on a page. Only a scan may have one */
} Scoring;

/* One query's cosines with the rows from `first` on, from a matrix product. They spare a scan the
 * rows that cannot make the page, and change nothing in it. `first` is a multiple of 64. */
typedef struct {
    const float *cosines;
    int32_t first;
    int32_t kept;                 /* the length of the earlier rows' page, which a scan adds to */
} Rough;

/* Every key, then every alias, each ended by the byte 0xFF, and a hash table over them. */
typedef struct {
    const uint8_t *text;
    const uint64_t *starts;
    const uint64_t *slots;
    const int32_t *alias_rows;
    uint64_t slot_mask;
    int32_t rows;
} Keys;

/* Rows in 8 bits, less any `centre` and over their scales. `values` is
 * [panel][pair of dimensions][PANEL_ROWS][2]. The last panel is filled up with zeros. */
enum { PANEL_ROWS = 64 };

typedef struct {
    const int8_t *values;
    const float *scales;
    const float *centre;
    int32_t count;
    int32_t dim;
} Panels;

/* The longest rows, longest first, in whole panels. */
typedef struct {
    const Panels *panels;
    const int32_t *rows;
    const float *lengths;         /* over the greatest; and then the longest other row's */
    double greatest;
} Longest;

/* FAISS's inverted lists, end to end in whole blocks, and what the builder measured about them.
 * A row's place is where it lies in that order. There is a list, perhaps empty, for each row of
 * the centroids' panels. With two parts, the first blocks come first, as lists of their own. */
enum { BLOCK_ROWS = 32 };

typedef struct {
    const uint8_t *codes;
    const int32_t *ids;           /* the row at each place */
    const int32_t *sizes;
    const int32_t *starts;        /* each list's first place */
    const float *spreads;         /* how far each list's rows lie from its centroid */
    const float *gains;           /* what makes each list's estimates unbiased */
    const float *noises;          /* each list's error, as a multiple of the usual */
    const float *roundings;       /* the scale of each list's centroid */
    const Panels *centroids;
    const float *rotation;        /* if any: the lists hold each row's product with it */
    const float *codebook;        /* [dimension][16] */
    const float *errors;          /* the codes' mean squared error in each dimension */
    int32_t count;
    int32_t parts;
    int32_t rows;
    int32_t subspaces;
    int32_t block_bytes;
} Lists;

/* Each row's `width` nearest, best first; -1 where it has fewer. */
typedef struct {
    const int32_t *rows;
    const float *scores;
    int32_t width;
} Table;

/* What a search reads at each check. Stored rules weigh them in this order. */
enum {
    SIGN_CONSTANT,             /* 1 */
    SIGN_LATE_LEADERS,         /* log share of the best estimates found in the scan's later half */
    SIGN_SCANNED,              /* log share of the rows scanned */
    SIGN_UNSCANNED,            /* log share of the rows left */
    SIGN_NEXT_DISTANCE,        /* how far the next list lies from the page, in its own spreads */
    SIGN_LOWEST_SCORE,         /* the cosine that the next list needs to reach the page */
    SIGN_CONTRAST,             /* how much the centroids' scores differ */
    SIGN_DISTANCE_BY_CONTRAST, /* the product of those two signs */
    SIGN_DISTANCE_BY_SCANNED,  /* likewise */
    SIGN_PAGE_SIZE,            /* the log of the size that rules are fitted on, for any page */
    SIGN_CENTRALITY,           /* 0, rising to 1 for a query that is the mean of all the rows */
    SIGNS
};

enum { TRACE_HITS = SIGNS, TRACE_WIDTH, MAX_CHECKS = 192, OUT_OF_MEMORY = -1, DECLINED = -2 };

/* Stop once weights . signs, the log of the expected share of misses, is at most `tolerance`. */
typedef struct {
    float weights[SIGNS];
    float least[SIGNS];           /* no term is trusted below the least that the fit saw */
    float tolerance;
    float margin;                 /* rescore estimates within this many s.d. of the page */
    float max_late;               /* where no rule is fitted, the share of a page that may be late */
} StopRule;

/* What the plans cost, in rows scored. search/planner.py gives each its value and its reason. */
typedef struct {
    double lists, per_result, in_order, selected, most_rescored, most_passed_over;
    int32_t rows, deepest, most_masked;
} Costs;

/* A search of the lists gives way if it would score more than `most_rescored` rows, or if more
 * than `deepest` rows, eligible or not, seem to score above the page. */
typedef struct {
    int32_t most_rescored, deepest;
} Bounds;

/* All that a segment needs to answer a query under one metric. The last five may be NULL. */
typedef struct {
    const Vectors *vectors;
    const Costs *costs;
    const Lists *lists;
    const StopRule *rule;
    const Table *table;
    const Factor *lengths;        /* under "dot" */
    const Longest *longest;       /* likewise */
} Plans;

/* The signs of some rows' projections, four to a code, in blocks as the lists' codes are. */
enum { MAX_SIGNS = 512 };

typedef struct {
    const float *projection;      /* [signs][dim], orthonormal */
    const uint8_t *blocks;
    int32_t signs;                /* a multiple of 16 */
} Sketches;

/* How a live index differs from its files. New keys have the rows after those of the files, and a
 * vector that was written since is in a slot. */
typedef struct {
    const Vectors *slots;
    const Factor *lengths;        /* of the slots, under "dot" */
    double longest;               /* of those */
    const Sketches *sketches;     /* of the slots, if any */
    const int32_t *slot_rows;
    const uint8_t *current;       /* by slot: neither replaced nor deleted */
    const uint8_t *alive;         /* by row */
    const uint8_t *unchanged;     /* by row: the files have its vector. NULL if they have all */
    int32_t rows, unchanged_count;
    /* Python's own objects, which later changes add to: the list of new keys, a dict of their
     * latest places in it, and a dict of each row's latest slot. */
    const void *new_keys, *key_places, *row_slots;
} Changes;

/* The same, from keys to keys. */
typedef struct {
    const Plans *plans;
    const Keys *keys;
    const Keys *user_keys;        /* NULL, with `users`, where there are none */
    const Vectors *users;
    const void *array_type;       /* Python's object for NumPy's arrays */
    int32_t offset;               /* how many of the best rows come before the page */
    const Changes *changes;       /* if any */
} KeyedPlans;

enum { PLAN_EXACT, PLAN_OVERFETCH, PLAN_SELECTOR, PLAN_TABLE };

int32_t simd_level(void);

/* For `eligible` rows, which are `selected` by a bitmap or else lie in one run. `most_rescored` is
 * DECLINED where a scan is cheaper than the lists. */
Bounds bound_search(const Costs *costs, int32_t eligible, int32_t selected, int32_t topn);

void fill_slots(const Keys *keys, int64_t entries, uint64_t *slots);

/* Writes the first `most` rows whose keys start with `prefix` or `other`, and returns how many it
 * wrote. The two have one size and one first byte. With a bitmap `among`, only its rows count. */
int32_t find_starting(const Keys *keys, const uint8_t *prefix, const uint8_t *other, int64_t size,
                      const uint8_t *among, int32_t *rows, int32_t most);

void mark_rows(uint8_t *bitmap, const int32_t *rows, int32_t count, int32_t value);

void score_rows(const Vectors *vectors, const float *query, const int32_t *rows, int32_t count,
                float *scores);

/* Of `vector` times `times`, which is not zeros, in float32. Returns its length. */
double make_unit(const float *vector, double times, int32_t dim, float *unit);

/* From these rows' cosines. */
void weigh_rows(const Scoring *scoring, const int32_t *rows, const float *cosines, int32_t count,
                float *similarities, double *scores);

/* These write a page, best first, and return its length. All but the first may decline instead. */
int32_t scan_exactly(const Vectors *vectors, const float *query, const Scoring *scoring,
                     const Eligible *eligible, const Rough *rough, int32_t topn,
                     int32_t *rows, double *scores);
int32_t probe_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const Scoring *scoring, const Eligible *eligible,
                    int32_t most_rescored, int32_t deepest, int32_t topn, int32_t *rows,
                    double *scores);
int32_t search_longest(const Vectors *vectors, const Longest *longest, const float *query,
                       const Scoring *scoring, const Eligible *eligible, int32_t about,
                       int32_t topn, int32_t *rows, double *scores);
int32_t read_table(const Table *table, int32_t row, const Eligible *eligible, int32_t topn,
                   int32_t *rows, double *scores);

/* Lists the rows that might score `line`, some of them masked, and returns how many. `rows` needs
 * room for all. */
int32_t list_reaching(const Scoring *scoring, const Eligible *eligible, const Rough *rough,
                      double line, int32_t *rows);

/* Searches the lists for each of `count` rows, and writes its `width` nearest, or else -1 first.
 * Returns OUT_OF_MEMORY or 0. */
int32_t find_neighbours(const Plans *plans, const int32_t *asked, int32_t count, int32_t width,
                        int32_t *rows, float *scores);

/* Probes every list, or until it has `enough` hits. At each check it writes the signs, and the
 * hits: how many rows scoring at least `floor` a search that stopped there would have found.
 * Returns the number of checks. */
int32_t trace_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const Scoring *scoring, const Eligible *eligible,
                    int32_t topn, double floor, int32_t enough, float *trace);
