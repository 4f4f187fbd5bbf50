/* One query's way through a segment's plans, with no Python between the steps. */

#pragma once

#include "page.h"

typedef struct {
    const float *vector;    /* of length 1 */
    const Scoring *scoring;
    Eligible eligible;
    int32_t about;          /* how many rows are eligible, near enough to plan by */
    int32_t topn;
    int32_t most_scanned;   /* it declines rather than scan more rows */
} Question;

/* Under "dot": makes `vector` times `times` a unit vector and a scoring. False if the lists'
 * float32 estimates could not stand for its scores. */
bool aim_by_dot(const Plans *plans, const float *vector, double times, float *unit,
                Scoring *scoring);

/* Adds the changed rows that belong on a page of `length` others, and returns its new length.
 * The question's scoring is by slot, and its eligible rows are by row. */
int32_t add_changed(const Changes *changes, const Question *question, bool exactly, int32_t length,
                    int32_t *rows, double *scores);

/* Writes a page from the lists or else by a scan, and which it was. Returns the page's length. */
int32_t search_or_scan(const Plans *plans, const Question *question, int32_t *rows, double *scores,
                       int32_t *plan);
