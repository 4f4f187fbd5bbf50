/* Reading a word's list of postings. All of a block's have one width, so any can be read alone. */

#pragma once

#include "../lanes.h"
#include "words.h"

enum { BLOCK_POSTINGS = 64, BEST_STEPS = 65535 };

static const double K1 = 1.2, B = 0.75;

typedef struct __attribute__((packed, may_alias)) {
    int32_t first; /* its documents count from this one */
    uint32_t end;  /* of its postings, in bytes from the list's first */
    uint8_t document_bits, value_bits;
    uint16_t best; /* at least its highest impact, in BEST_STEPS */
} BlockHead;

/* A list of one block stores no head, so `heads` is NULL and `only` stands for them. */
typedef struct {
    const BlockHead *heads;
    const uint8_t *bits;
    BlockHead only;
    int32_t count, blocks;
} PostingList;

typedef struct {
    const uint8_t *bits;
    int32_t first, count, width, value_bits;
} PostingBlock;

/* Returns a list with no blocks if no document has the word. */
PostingList find_word(const Postings *postings, uint64_t word);
/* Writes each document's value, or -1. Those that ascend are found much sooner. */
void find_values(const PostingList *list, const int32_t *documents, int32_t count, int32_t *values);

INLINED uint64_t load64(const uint8_t *at) {
    uint64_t value;
    return memcpy(&value, at, sizeof value), value;
}

INLINED const BlockHead *heads_of(const PostingList *list) {
    return list->heads ? list->heads : &list->only;
}

INLINED PostingBlock block_of(const PostingList *list, int32_t number) {
    const BlockHead *head = heads_of(list) + number;
    return (PostingBlock){list->bits + (number ? head[-1].end : 0), head->first,
                          MIN(list->count - number * BLOCK_POSTINGS, BLOCK_POSTINGS),
                          head->document_bits + head->value_bits, head->value_bits};
}

INLINED uint64_t posting_at(PostingBlock block, int32_t at) {
    uint32_t bit = (uint32_t)(at * block.width);
    return load64(block.bits + bit / 8) >> bit % 8 & ((1ull << block.width) - 1);
}

INLINED int32_t document_of(PostingBlock block, uint64_t posting) {
    return block.first + (int32_t)(posting >> block.value_bits);
}

INLINED int32_t value_of(PostingBlock block, uint64_t posting) {
    return (int32_t)(posting & ((1ull << block.value_bits) - 1));
}

/* A block's postings. The places past its count have a document that comes after any other. */
typedef struct {
    int32_t documents[BLOCK_POSTINGS], values[BLOCK_POSTINGS];
} Unpacked;

INLINED void unpack(PostingBlock block, Unpacked *to) {
    if (!UNPACKS_LANES || block.width > 31) {
        for (int32_t at = 0; at < BLOCK_POSTINGS; at++) {
            uint64_t posting = at < block.count ? posting_at(block, at) : 0;
            to->documents[at] = at < block.count ? document_of(block, posting) : INT32_MAX;
            to->values[at] = value_of(block, posting);
        }
        return;
    }
    for (int32_t at = 0; at < BLOCK_POSTINGS; at += LANES) {
        i32x16 some = unpack_lanes(block.bits + at / 8 * block.width, block.width);
        i32x16 documents = (i32x16)((u32x16)(some >> block.value_bits) + (uint32_t)block.first);
        *(i32x16 *)(to->documents + at) = LANE_NUMBERS + at < block.count ? documents : INT32_MAX;
        *(i32x16 *)(to->values + at) = some & ((1 << block.value_bits) - 1);
    }
}

INLINED int32_t length_of(const Postings *postings, int32_t document) {
    uint64_t bytes = load64(postings->lengths + (int64_t)document * postings->length_bytes);
    return (int32_t)(bytes & ((1ull << 8 * postings->length_bytes) - 1));
}

/* So many repeats of a word would give a document of this length half of the word's weight. */
INLINED double damping(int32_t length, double per_word) { return K1 * (1 - B) + length * per_word; }

INLINED double damping_per_word(double mean_length) { return K1 * B / mean_length; }

INLINED double impact(int32_t repeats, double damping) { return repeats / (repeats + damping); }

INLINED int32_t repeats_in(const Postings *postings, int32_t value) {
    return (value >> postings->marked_fields) + 1;
}

INLINED int32_t row_of_document(const WordLayer *layer, int32_t document) {
    return layer->rows ? layer->rows[document] : document;
}

INLINED bool is_living(const WordLayer *layer, int32_t document) {
    return !layer->live || holds(layer->live, document);
}

/* Runs its statement with `document` and `value` for each living holder in a list. */
#define FOR_LIVING(layer, list, ...)                                                       \
    for (int32_t number = 0; number < (list)->blocks; number++) {                          \
        PostingBlock block = block_of(list, number);                                       \
        for (int32_t at = 0; at < block.count; at++) {                                     \
            uint64_t posting = posting_at(block, at);                                      \
            int32_t document = document_of(block, posting);                                \
            __attribute__((unused)) int32_t value = value_of(block, posting);              \
            if (is_living(layer, document)) __VA_ARGS__;                                   \
        }                                                                                  \
    }
