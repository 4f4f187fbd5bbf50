/* The part of kernel.h that describes keywords. docs/internals/index-format.md has the layout of
 * the postings. A word is known by its hash. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

/* With up to 8 marked fields, a posting is then read in one load, whichever bit it starts at. */
enum { MAX_REPEATS = 1 << 18 };
/* A list that is long enough to need a tally takes more bytes than this. */
enum { BYTES_PER_TALLY = 256 };

/* For each word of some documents, which of them hold it, how often, and in which fields. */
typedef struct {
    const uint8_t *entries;
    const int64_t *buckets; /* where the entries start for each value of a word's top bits */
    const uint8_t *lengths; /* each document's, in `length_bytes` */
    double mean_length;     /* by which the blocks' bounds were worked out */
    int32_t documents, bucket_bits, length_bytes, marked_fields;
} Postings;

/* Postings, as one snapshot has them. All but the first may be NULL. */
typedef struct {
    const Postings *postings;
    const int32_t *rows;    /* each document's, ascending, where that is not its own number */
    const uint64_t *live;   /* the documents that are neither deleted nor replaced */
    uint64_t *tallies;      /* snapshots share these counts of each long list's living documents */
    const int32_t *retired; /* those that have died since the tallies were new, in that order */
    int32_t retired_count;
} WordLayer;

/* A snapshot's items. Each has a living document in exactly one layer. */
typedef struct {
    const WordLayer *const *layers;
    int64_t items, length;
    int32_t layer_count;
} Documents;

/* What `count_words` writes: these two, and then how many items hold each word. */
enum { COUNT_OF_ITEMS, COUNT_OF_WORDS, COUNTS_OF_HOLDERS };

typedef struct {
    const Documents *documents;
    const uint64_t *words;
    const int64_t *counts; /* if any: those of all the shards */
    uint64_t key_word;     /* the word of the keys that are the whole query in another case */
    int32_t key_row;       /* the item whose key is the whole query as it is, or -1 */
    int32_t word_count;
    double weight;
} Keywords;

/* Sorted by word and then by document. A value is the repeats less one, above the fields' marks. */
typedef struct {
    const uint64_t *words;
    const int32_t *documents, *values;
    int32_t count;
} Occurrences;

/* Writes each word's entry into zeros, and where it starts. Returns their size. Of the postings it
 * reads only the lengths and the number of marked fields. */
int64_t encode_words(const Postings *postings, Occurrences all, uint8_t *entries, int64_t *starts);
void count_words(const Documents *documents, const uint64_t *words, int32_t count, int64_t *counts);
/* Sets the rows that hold the word in the field with that number or, for -1, anywhere. */
void mark_holders(const Documents *documents, uint64_t word, int32_t field, uint64_t *bitmap);
