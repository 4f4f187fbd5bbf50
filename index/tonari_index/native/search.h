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
 * `down`, times any length of the row's. Under a distance, it is `down` times minus the square of
 * the row's distance from `point`, which is `radius` along the vector from the segment's centre. */
typedef struct {
    const float *vector;
    double up, down;
    Rounded rounded; /* once it is needed */
    const double *point;
    double radius;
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
    struct Pinned *pinned; /* the rows that have ranks of their own, and are not in the page */
    int32_t pinned_count;
} Collector;

typedef struct {
    const Snapshot *snapshot;
    const KernelQuery *query;
    Page *page;
    Probe *probes; /* NULL until a source needs them */
    int32_t probe_count;
    double highest_up;
    const Vectors *aimed_at; /* whose centre the probes start from */
    Eligible passing; /* by the snapshot's rows */
    const uint64_t *passing_positions; /* once a segment needs them */
    bool has_searched_lists;           /* which covers every segment that has codes */
    const struct Words *words;         /* the keywords, unless they have been made a term */
    Collector collector;
    int64_t offered;       /* how many eligible rows came near enough to the page */
    float best_similarity; /* of those, or 0 */

    /* These are of the segment that is being searched. */
    const Segment *segment;
    const TermColumn *columns; /* one for each term */
    Eligible eligible;
    bool is_cosine;        /* the similarity is, with no length or weight */
    bool scores_by_cosine; /* and no term adds to it */
    uint64_t *scored;      /* where a source may offer a row twice, the positions it has offered */
    double best_refused;   /* the highest score of a row that was not similar enough */
    bool is_passing_through; /* its rows on disk, too many of them to keep in the cache */

    void *allocations;
    int64_t unpolled_work;
    Outcome outcome;
    jmp_buf exit;
} Search;

struct Sum;

/* A metric makes probes of a query's inputs, and scores rows by them. The lists and the other
 * bounds know its two shapes: a cosine times scales and lengths, or else a distance. */
struct Metric {
    const char *name;
    /* If so, it compares vectors as they were given. Otherwise it compares their directions. */
    bool is_distance;
    /* Returns what an input in that form is multiplied by. */
    double (*input_scale)(double norm);
    /* Writes the vector of a sum of inputs. Returns how many vectors that took. */
    int32_t (*write_vector)(Search *s, const struct Sum *sum, float *vector);
    Probe (*make_probe)(Search *s, float *vector, int32_t parts, double weight);
    /* Writes each row's similarity to the closest probe. */
    void (*score)(Search *s, Rows rows, double *similarities);
    /* Returns how alike two vectors in its form are. */
    double (*likeness)(const float *a, const float *b, int32_t dim);
};

INLINED bool by_distance(const Search *s) { return s->snapshot->metric->is_distance; }

/* Returns at least the similarity, under a distance, of a row with this cosine and length. The
 * small numbers allow for the rounding of the radius and of the length, which is never quite 0. */
INLINED double highest_nearness(const Probe *probe, double cosine, double length) {
    double radius = probe->radius, least = radius * radius * (1 - 1e-12) - 1e-150;
    return (length * (2 * radius * cosine - length * (1 - 1e-6)) - least) * probe->down;
}

/* This is a direction, unless the rows are `as_given`. */
INLINED const float *row_vector(const Vectors *vectors, int32_t row) {
    return vectors->values + (int64_t)row * vectors->dim;
}

/* Memory serves several streams at once much faster than one, even for rows that lie in order. So
 * rows are cut into stretches, which are scored side by side. */
enum { STRETCHES = 6, VALUES_AHEAD = 256, PAGES_AHEAD = 4 };

/* A row of each stretch, and a later one to ask memory for, line by line, while that is scored. */
typedef struct {
    const float *own[STRETCHES], *later[STRETCHES];
} Abreast;

INLINED const float *row_or_last(const Vectors *vectors, Rows rows, int64_t at) {
    return row_vector(vectors, rows.rows[MIN(at, rows.count - 1)]);
}

INLINED int32_t rows_ahead(const Vectors *vectors) {
    return MIN(MAX(VALUES_AHEAD / vectors->dim, 1), PAGES_AHEAD);
}

/* Asks for the start of each stretch, and returns their length. The last ones may be shorter. */
INLINED int32_t begin_stretches(const Vectors *vectors, Rows rows) {
    int32_t length = (int32_t)(((int64_t)rows.count + STRETCHES - 1) / STRETCHES);
    int32_t bytes = (int32_t)sizeof(float) * MIN(vectors->dim, VALUES_AHEAD / 2);
    for (int32_t first = 0; first < MIN(rows_ahead(vectors), length); first++)
        for (int64_t at = first; at < rows.count; at += length)
            prefetch(row_vector(vectors, rows.rows[at]), bytes);
    return length;
}

INLINED Abreast rows_abreast(const Vectors *vectors, Rows rows, int32_t first, int32_t length) {
    Abreast each;
    for (int64_t r = 0, at = first; r < STRETCHES; r++, at += length) {
        each.own[r] = row_or_last(vectors, rows, at);
        each.later[r] = row_or_last(vectors, rows, at + rows_ahead(vectors));
        /* Touching a row earlier still has its page's address translated in time. */
        __builtin_prefetch(row_or_last(vectors, rows, at + PAGES_AHEAD));
        __builtin_prefetch(each.later[r] + vectors->dim - 1);
    }
    return each;
}

/* Returns the size of a row in `Vectors.bytes`. */
INLINED int32_t row_bytes(int32_t dim) {
    return (dim + (int32_t)sizeof(float) + BYTE_STEP - 1) / BYTE_STEP * BYTE_STEP;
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

/* Some rows, and vectors in memory that have them under those numbers. */
typedef struct {
    const Vectors *vectors;
    Rows rows;
} AtHand;

/* disk.c */
void announce_rows(const OnDisk *file, Rows rows);
const void *rows_from_disk(Search *s, const OnDisk *file, Rows rows);
AtHand vectors_from_disk(Search *s, const Vectors *stored, Rows rows);

INLINED AtHand at_hand(Search *s, const Vectors *vectors, Rows rows) {
    return vectors->on_disk ? vectors_from_disk(s, vectors, rows) : (AtHand){vectors, rows};
}

/* scoring/metric.c */
/* Writes the vectors that the query searches for, and returns how many. */
int32_t combine_inputs(Search *s, float *vectors);
void make_probes(Search *s);
/* Returns the input in the form that the metric compares. */
Input as_compared(Search *s, Input input);
/* Returns the vector of the current segment's row in that form. */
const float *compared_row(Search *s, int32_t row);

/* scoring/distance.c */
double nearness(const float *a, const float *b, int32_t dim);
/* Does as `score_rows` does, for rows that are stored as they were given. */
void score_points(const Vectors *vectors, const float *query, Rows rows, float *cosines);
void closest_distances(Search *s, Rows rows, double *similarities);
/* Gives the probes their directions from the current segment's centre. */
void aim_at_segment(Search *s);

/* eligible.c */
Eligible passing_rows(Search *s);
Eligible eligible_in_segment(Search *s);
/* Returns the same rows with none masked, and none set past the limit. */
Eligible as_bitmap(Search *s, Eligible eligible);

/* scoring/scores.c. Rows are the current segment's, and at most MAX_OFFERED at a time. */
/* Makes the probes ready to score them. */
void prepare_scores(Search *s);
void closest_products(Search *s, Rows rows, double *similarities);
void true_similarities(Search *s, Rows rows, double *similarities);
/* Leaves those of the rows that might make the page, and returns how many. A row's bytes are
 * taken to err by at most `max_error` of their steps. */
int32_t sieve_rows(Search *s, int32_t *rows, int32_t count, float max_error);
/* Gives the collector those of the rows that are eligible, with their true scores. */
void offer_rows(Search *s, int32_t *rows, int32_t count);
/* These two do the same for rows that each have a lift added to their bonus. */
int32_t sieve_lifted(Search *s, int32_t *rows, double *lifts, int32_t count);
void offer_lifted(Search *s, const int32_t *rows, const double *lifts, int32_t count);
/* Returns a bit for each of the 64 rows from `first` that might score `line`. */
uint64_t within_reach(const Search *s, int64_t first, const float *rough_cosines, double line);

/* scoring/terms.c */
double bonus_of(const Search *s, int32_t row);
void prefetch_bonuses(const Search *s, Rows rows);
/* Returns the most that this term could add to a row, or take from it. */
double largest_bonus(const Search *s, int32_t t);
/* Writes at least the bonus of each of the 64 rows from `first`. */
void highest_bonuses(const Search *s, int64_t first, double *bonuses);

INLINED bool demotes(const Term *term) {
    return term->count ? term->favoured[term->count - 1].weight < 0 : term->weight < 0;
}

/* `freshness` errs by less than this share, but gives 0 for anything below the least. */
static const float FRESHNESS_ERROR = 1e-5f, LEAST_FRESHNESS = 0x1p-63f;

/* Returns about the share of its weight that the term gives each of LANES dates. */
INLINED f32x16 freshness(const Term *term, const double *dates) {
    /* Adding this rounds a float to a whole number, which is then in its low bits. */
    const float ROUNDER = 0x1.8p23f;
    f64x16 half_lives = (*(const f64x16 *)dates - term->now) * term->rate;
    f32x16 power = __builtin_convertvector(half_lives, f32x16);
    i32x16 counts = power > -64;
    power = (f32x16)((i32x16)power & counts & (power < 0));
    f32x16 whole = power + ROUNDER, x = (power - (whole - ROUNDER)) * 0.69314718f;
    f32x16 rest = 1 + x * (1 + x * (0.5f + x * (1 / 6.0f + x * (1 / 24.0f + x * (1 / 120.0f)))));
    return (f32x16)(((u32x16)rest + ((u32x16)whole << 23)) & (u32x16)counts);
}

/* words/ */
const struct Words *weigh_words(Search *s);
/* Writes from 0 to 1 for each of at most MAX_OFFERED rows of the snapshot. */
void score_by_words(const Search *s, Rows rows, double *scores);
/* Gives the search an exact query, in which a column of every row's score is one more term. */
void make_words_a_term(Search *s);
/* Returns how many more rows it pays to find without the words. */
int32_t depth_for_words(const Search *s);
/* Turns the page that was found without the words into the page with them. */
void lift_by_words(Search *s);

/* pins.c */
void collect_pins(Search *s);

/* scoring/panels.c */
Rounded round_vector(Search *s, const float *vector, int32_t dim);
void round_probes(Search *s);
void score_panel(const Panels *panels, int32_t panel, Rounded query, float *scores);
/* Writes the highest cosine that each row could have, by its bytes. */
void highest_cosines(const Vectors *vectors, Rounded query, Rows rows, float *cosines);
/* Does the same for a panel of the segment's rows, and the closest of the probes. */
void highest_in_panel(Search *s, int32_t panel, float *cosines);

/* collector.c */
/* It keeps so many more rows than the page needs. */
void begin_collecting(Search *s, int32_t deeper);
void collect(Search *s, double score, int32_t row);
/* Pins come before any other row, and by ascending rank. */
void collect_pinned(Search *s, double score, Pin pin);
/* Brings `kth_score` and the groups' scores nearly up to date, or `fully`. Without groups,
 * `kth_score` is then behind by under a 256th of the page. */
void settle(Collector *collector, bool fully);
/* Returns what this row of the snapshot must score to get into its group. */
double group_score(const Collector *collector, int32_t row);
INLINED bool has_room_for(const Collector *collector, int32_t row, double score) {
    return score >= collector->kth_score &&
           (!collector->groups || score >= group_score(collector, row));
}
/* Begins again with only the pins, and returns what had been collected. */
Collector collect_anew(Search *s);
double best_score(const Collector *collector);
Rows rows_collected(Search *s, const Collector *collector);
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
    bool sweeps; /* if so, it reads every code, and has no other limit */
    bool scores_favoured; /* if so, it passes over the terms, and then scores the rows they lift */
} Budget;
/* Whether the terms only lift rows that have certain labels, and so few that all may be scored. */
bool are_few_favoured(Search *s);
bool search_lists(Search *s, Budget budget);
void trace_lists(Search *s);
void scan_rows(Search *s);
