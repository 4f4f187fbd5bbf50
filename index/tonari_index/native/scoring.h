/* Scores other than the cosine: true ones by row, and their bounds by list. */

#pragma once

#include "page.h"

/* Two unit vectors in float32 can have a product a little past 1. */
static const float HIGHEST_COSINE = 1.0001f;
/* Of the sum of its terms' sizes: more than float32 can lose of a bonus. */
static const float BONUS_ROUNDING = 1e-6f;
/* A few favoured rows have fewer chances than a whole list. On a bell curve, they are as likely to
 * hold a result as a list that needs about this many s.d. more. Stored rules were fitted under
 * these values and the ranks that they go with: an index searched under others loses recall. */
static const float FEWER_CHANCES[RANKS] = {1.8f, 0.9f, 0};

static inline float similarity_of(const Scoring *scoring, int32_t row, float cosine) {
    double scaled = cosine * (cosine < 0 ? scoring->down : scoring->up);
    /* Adding 0 makes -0 tie with 0. */
    return (float)(scoring->lengths ? scaled * scoring->lengths->by_row[row] : scaled) + 0.0f;
}

static inline double bonus_of(const Scoring *scoring, int32_t row) {
    double bonus = 0;
    for (int32_t t = 0; t < scoring->term_count; t++)
        bonus += scoring->weights[t] * scoring->terms[t]->by_row[row];
    return bonus;
}

/* -INFINITY for a row that is not similar enough. */
static inline double score_of(const Scoring *scoring, int32_t row, float cosine) {
    if (!scoring) return cosine;
    float similarity = similarity_of(scoring, row, cosine);
    return similarity < scoring->least ? -INFINITY : similarity + bonus_of(scoring, row);
}

/* The cosine that a row needs to add `gap` to its bonus, if its length is within these. */
static inline float cosine_for(float gap, float up, float down, float shortest, float longest) {
    return gap / (gap < 0 ? down * shortest : up * longest);
}

static inline float estimate_of(float cosine, float up, float down, float length) {
    return cosine * (cosine < 0 ? down : up) * length;
}

/* What one query's scoring does for each list's rows. The arrays are [RANKS][list]. */
typedef struct {
    const float *bonuses;            /* rounded up */
    const float *shortest, *longest; /* or NULL */
    float up, down;
    float deviation;                 /* the s.d. of a row's cosine, in a list whose spread is 1 */
    int32_t lists;
} Favours;

static inline Favours favours_of(const Scoring *scoring, int32_t lists, int32_t dim,
                                 float *restrict bonuses) {
    memset(bonuses, 0, sizeof(float) * RANKS * (size_t)lists);
    for (int32_t t = 0; t < scoring->term_count; t++) {
        float weight = (float)scoring->weights[t];
        const float *ends = weight > 0 ? scoring->terms[t]->highest : scoring->terms[t]->lowest;
        for (int32_t at = 0; at < RANKS * lists; at++)
            bonuses[at] += weight * ends[at] + fabsf(weight * ends[at]) * BONUS_ROUNDING;
    }
    const Factor *lengths = scoring->lengths;
    return (Favours){bonuses, lengths ? lengths->lowest : NULL, lengths ? lengths->highest : NULL,
                     (float)scoring->up, (float)scoring->down, 1 / sqrtf((float)dim), lists};
}

/* The cosine at which the list's row of that rank scores `level`. */
INLINED float needed_at(Favours f, int32_t rank, int32_t list, float level) {
    int32_t at = rank * f.lists + list;
    float shortest = f.longest ? f.shortest[at] : 1, longest = f.longest ? f.longest[at] : 1;
    return cosine_for(level - f.bonuses[at], f.up, f.down, shortest, longest);
}

/* The cosine at which a list with no lengths or bonuses would be as likely to hold a result. */
INLINED float needed_in(Favours f, int32_t list, float spread, float level) {
    /* Far beyond any cosine, one list would squeeze all the others into one bucket. */
    float least = 2;
    for (int32_t rank = 0; rank < RANKS; rank++) {
        float own = needed_at(f, rank, list, level) + FEWER_CHANCES[rank] * f.deviation * spread;
        least = MIN(least, own);
    }
    return MAX(least, -2.0f);
}
