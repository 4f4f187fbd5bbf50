/* A query's words with their weights, and the steps that score by them. */

#pragma once

#include "../search.h"
#include "postings.h"

/* Reading a posting costs about as much as this many products of values. */
enum { VALUES_PER_POSTING = 64 };

/* The words that some item holds, rarest first. */
typedef struct Words {
    const Documents *documents;
    const double *shares;     /* of the score, which add up to 1 */
    const PostingList *lists; /* [layer][word] */
    Rows keyed;               /* the items whose key is the whole query */
    double mean_length, per_word;
    int32_t count;
} Words;

/* Rounds to a multiple of 2^-50, so that the words' parts add up alike in any order. */
INLINED double part_of_score(double share, int32_t repeats, double damping) {
    return share * impact(repeats, damping) + 4 - 4;
}

/* Rows of the snapshot, and their scores by the words. */
typedef struct {
    int32_t *rows;
    double *scores;
    int32_t count;
} Matches;

/* What a search for the best matches asks of whoever takes them. */
typedef struct Taker {
    /* It may reorder them, and raise `least`. There are at most MAX_OFFERED. */
    void (*take)(struct Taker *taker, Matches matches);
    uint64_t *wanted; /* the rows that are eligible, and have not been met */
    double least;     /* no lower score is of use */
} Taker;

/* Gives the taker every wanted row that holds a word and scores its least, best words first. */
void find_matches(Search *s, Taker *taker);
