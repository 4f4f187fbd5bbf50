/* The compiled inner loops. Python reads this file too (cffi), so it holds declarations only.
 * Nothing here keeps state, so any number of threads may call at once. */

/* Unit vectors in source row order. A row whose norm is 0 is never returned. */
typedef struct {
    const float *unit;
    const double *norms;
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
    const float *by_place;         /* in the lists' order, and a block more */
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

/* Every key, then every alias, each ended by the byte 0xFF, and a hash table over them. */
typedef struct {
    const uint8_t *text;
    const uint64_t *starts;
    const uint64_t *slots;
    const int32_t *alias_rows;
    uint64_t slot_mask;
    int32_t rows;
} Keys;

/* A view of FAISS's inverted lists, and what the builder measured about them. */
typedef struct {
    const uint8_t **codes;
    const int64_t **ids;
    const int32_t *sizes;
    const int32_t *starts;        /* each list's first place in a Factor */
    const float *spreads;         /* how far each list's rows lie from its centroid */
    const float *gains;           /* what makes each list's estimates unbiased */
    const float *noises;          /* each list's error, as a multiple of the usual */
    const int8_t *centroids;      /* less `centre`, over `centroid_scales`; `stride` apart */
    const float *centroid_scales;
    const float *centre;
    const float *codebook;        /* [dimension][16] */
    const float *errors;          /* the codes' mean squared error in each dimension */
    int32_t count;
    int32_t parts;                /* 1, or 2 where each of FAISS's lists is cut in two */
    int32_t rows;
    int32_t stride;
    int32_t subspaces;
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
    SIGN_PAGE_SIZE,            /* its log */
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
} StopRule;

int32_t simd_level(void);

void fill_slots(const Keys *keys, int64_t entries, uint64_t *slots);
int64_t find_rows(const Keys *keys, const char *text, int64_t length, int32_t separator,
                  int32_t count, int32_t *rows);
int64_t spell_rows(const Keys *keys, const int32_t *rows, int32_t count, char *text, int64_t room);

void mark_rows(uint8_t *bitmap, const int32_t *rows, int32_t count, int32_t value);

void score_rows(const Vectors *vectors, const float *query, const int32_t *rows, int32_t count,
                float *scores);

/* Of `vector` times `times`, which is not zeros, in float32. Returns its length. */
double make_unit(const float *vector, double times, int32_t dim, float *unit);

/* From these rows' cosines. */
void weigh_rows(const Scoring *scoring, const int32_t *rows, const float *cosines, int32_t count,
                float *similarities, double *scores);

/* These write a page, best first, and return its length. The last two may decline instead.
 * `turned` is the query under the lists' rotation, or the query itself where they have none. */
int32_t scan_exactly(const Vectors *vectors, const float *query, const Scoring *scoring,
                     const Eligible *eligible, const float *rough_cosines, int32_t topn,
                     int32_t *rows, double *scores);
int32_t probe_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const float *turned, const Scoring *scoring,
                    const Eligible *eligible, int32_t most_rescored, int32_t deepest, int32_t topn,
                    int32_t *rows, double *scores);
int32_t read_table(const Table *table, int32_t row, const Eligible *eligible, int32_t topn,
                   int32_t *rows, double *scores);

/* Probes every list. At each check it writes the signs, and how many rows scoring at least
 * `floor` a search that stopped there would have found. Returns the number of checks. */
int32_t trace_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const float *turned, const Scoring *scoring,
                    const Eligible *eligible, int32_t topn, double floor, float *trace);
