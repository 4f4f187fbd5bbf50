/* The part of kernel.h that describes score terms, and the columns that they read. */

#pragma once

#include <stdint.h>

/* A number for each row of a segment: its length, or what a score term weighs. Three ranks sum up
 * each list: its most extreme row, and those a 16th and a quarter of the way in. The first
 * segment's ranks, and its `largest`, also cover the rows that later ones add to its lists. */
typedef struct {
    const double *by_row;
    const float *by_place;         /* in the lists' order */
    const float *lowest, *highest; /* [RANKS][list], from either end */
    double largest;                /* of any row, whatever its sign */
} Column;

/* The same for dates, in microseconds, which need a double. A missing one is -INFINITY. */
typedef struct {
    const double *by_row, *by_place, *lowest, *highest;
} Dates;

/* The texts or tags of a segment's rows, each known by its hash. A layer of changes lies over the
 * labels `below`, and has entries only for its own `rows`. Where the segment is in the lists, each
 * label has a run of places for each list that holds it. */
typedef struct Labels {
    const int64_t *labels;
    const int64_t *starts;     /* of each entry's labels; NULL where none has more than one */
    const int64_t *distinct;   /* the labels that have runs, ascending */
    const int32_t *first_runs; /* of each of those, and then the end of the last */
    const int32_t *run_lists, *run_starts, *places;
    const int32_t *first_holders, *holders; /* likewise, each label's rows */
    const struct Labels *below;
    const int32_t *rows;       /* ascending */
    const uint64_t *changed;   /* the same rows */
    int32_t row_count, distinct_count;
} Labels;

typedef enum { BY_NUMBER, BY_DATE, BY_LABEL } TermKind;
enum { MAX_FAVOURED = 1024 };

typedef struct {
    int64_t label;
    double weight;
} Favoured;

/* A score term adds to a row's similarity: its weight times the row's number; or its weight, halved
 * for each half-life of the row's age; or the weights of the row's favoured labels. */
typedef struct {
    TermKind kind;
    double weight;            /* for labels, the most that theirs could add up to, either way */
    double now, rate;         /* in microseconds, and half-lives for each of those */
    const Favoured *favoured; /* the greatest weight first */
    const int16_t *buckets;   /* each label's place, at or after its low bits; or else -1 */
    int32_t count, bucket_mask;
} Term;

typedef union {
    const Column *numbers;
    const Dates *dates;
    const Labels *labels;
} TermColumn;

typedef struct {
    const Term *each;
    const TermColumn *columns; /* [segment][term] */
    int32_t count;
} Terms;
