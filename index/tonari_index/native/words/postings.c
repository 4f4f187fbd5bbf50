/* Writing postings, finding a word among them, and counting the items that hold it. */

#include "postings.h"

/* With its bucket's number, so much of a word's hash tells it from every other. */
enum { STORED_HASH_BYTES = 6 };
static const uint64_t STORED_HASH = (1ull << 8 * STORED_HASH_BYTES) - 1;

/* A shorter list is counted anew each time. Looking for one document costs so many postings. */
enum { MIN_TALLIED = 8 * BYTES_PER_TALLY, POSTINGS_PER_LOOK = 16 };

static uint8_t bits_in(uint32_t value) { return value ? (uint8_t)(32 - __builtin_clz(value)) : 0; }

static uint32_t size_of_block(BlockHead head, int32_t count) {
    return ((uint32_t)count * (head.document_bits + head.value_bits) + 7) / 8;
}

/* Returns the block's head, whose `end` is only its own size. */
static BlockHead pack_block(const Postings *postings, Occurrences own, int32_t first, uint8_t *to) {
    BlockHead head = {first, .document_bits = bits_in(own.documents[own.count - 1] - first)};
    double best = 0, per_word = damping_per_word(postings->mean_length);
    for (int32_t i = 0; i < own.count; i++) {
        double damped = damping(length_of(postings, own.documents[i]), per_word);
        best = MAX(best, impact(repeats_in(postings, own.values[i]), damped));
        head.value_bits = MAX(head.value_bits, bits_in(own.values[i]));
    }
    for (int32_t i = 0, bit = 0; i < own.count; i++, bit += head.document_bits + head.value_bits) {
        uint64_t posting = (uint64_t)(own.documents[i] - first) << head.value_bits | own.values[i];
        uint64_t bytes = load64(to + bit / 8) | posting << bit % 8;
        memcpy(to + bit / 8, &bytes, sizeof bytes);
    }
    head.best = (uint16_t)ceil(best * BEST_STEPS), head.end = size_of_block(head, own.count);
    return head;
}

static Occurrences part_of(Occurrences all, int32_t first, int32_t count) {
    return (Occurrences){all.words + first, all.documents + first, all.values + first, count};
}

static uint8_t *write_entry(const Postings *postings, Occurrences own, uint8_t *to) {
    to = (uint8_t *)memcpy(to, own.words, STORED_HASH_BYTES) + STORED_HASH_BYTES;
    for (int32_t left = own.count; left; left >>= 7) *to++ = (left & 127) | (left > 127) << 7;
    if (own.count <= BLOCK_POSTINGS) {
        BlockHead head = pack_block(postings, own, 0, to + 2);
        to[0] = head.document_bits, to[1] = head.value_bits;
        return to + 2 + head.end;
    }
    BlockHead *head = (BlockHead *)to;
    uint8_t *bits = (uint8_t *)(head + (own.count - 1) / BLOCK_POSTINGS + 1);
    uint32_t end = 0;
    for (int32_t at = 0; at < own.count; at += BLOCK_POSTINGS, head++) {
        Occurrences block = part_of(own, at, MIN(own.count - at, BLOCK_POSTINGS));
        *head = pack_block(postings, block, own.documents[at], bits + end);
        end = head->end += end;
    }
    return bits + end;
}

int64_t encode_words(const Postings *postings, Occurrences all, uint8_t *entries, int64_t *starts) {
    uint8_t *to = entries;
    for (int32_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && all.words[end] == all.words[first]) end++;
        *starts++ = to - entries;
        to = write_entry(postings, part_of(all, first, end - first), to);
    }
    return to - entries;
}

INLINED PostingList read_list(const uint8_t *at) {
    int32_t count = 0;
    for (int32_t shift = 0; count |= (*at & 127) << shift, *at++ & 128;) shift += 7;
    int32_t blocks = (count - 1) / BLOCK_POSTINGS + 1;
    if (blocks > 1)
        return (PostingList){(void *)at, at + blocks * sizeof(BlockHead), {0}, count, blocks};
    BlockHead only = {0, 0, at[0], at[1], BEST_STEPS};
    only.end = size_of_block(only, count);
    return (PostingList){NULL, at + 2, only, count, 1};
}

PostingList find_word(const Postings *postings, uint64_t word) {
    const int64_t *bucket = postings->buckets + (word >> 1 >> (63 - postings->bucket_bits));
    for (const uint8_t *at = postings->entries + bucket[0]; at < postings->entries + bucket[1];) {
        PostingList list = read_list(at + STORED_HASH_BYTES);
        if (!((load64(at) ^ word) & STORED_HASH)) return list;
        at = list.bits + heads_of(&list)[list.blocks - 1].end;
    }
    return (PostingList){0};
}

/* Returns the last block that starts at or before the document, or else the first. */
static int32_t block_for(const PostingList *list, int32_t document) {
    int32_t number = 0;
    for (int32_t left = list->blocks, half; (half = left / 2); left -= half)
        number += list->heads[number + half].first <= document ? half : 0;
    return number;
}

/* All the documents take each step together, so that memory serves them at once. */
static void find_blocks(const PostingList *list, const int32_t *documents, int32_t count,
                        int32_t *restrict numbers) {
    int32_t lowest = INT32_MAX, highest = 0;
    for (int32_t i = 0; i < count; i++)
        lowest = MIN(lowest, documents[i]), highest = MAX(highest, documents[i]);
    int32_t first = block_for(list, lowest), left = block_for(list, highest) + 1 - first;
    for (int32_t i = 0; i < count; i++) numbers[i] = first;
    for (int32_t half; (half = left / 2); left -= half)
        for (int32_t i = 0; i < count; i++)
            numbers[i] += half & -(list->heads[numbers[i] + half].first <= documents[i]);
}

INLINED int32_t value_among(const Unpacked *block, int32_t document) {
    uint64_t equal = 0;
    for (int32_t at = 0; at < BLOCK_POSTINGS; at += LANES)
        equal |= (uint64_t)bits_of(*(const i32x16 *)(block->documents + at) == document) << at;
    return block->values[__builtin_ctzll(equal | 1ull << 63)] | -!equal;
}

INLINED int32_t value_by_halves(PostingBlock block, int32_t document) {
    int32_t at = 0;
    for (int32_t left = block.count, half; (half = left / 2); left -= half)
        at += half & -(document_of(block, posting_at(block, at + half)) <= document);
    uint64_t posting = posting_at(block, at);
    return document_of(block, posting) == document ? value_of(block, posting) : -1;
}

void find_values(const PostingList *given, const int32_t *documents, int32_t count,
                 int32_t *values) {
    enum { AHEAD = 8 };
    const PostingList own = *given, *list = &own;
    find_blocks(list, documents, count, values);
    Unpacked all;
    for (int32_t i = 0, unpacked = -1; i < count; i++) {
        prefetch(block_of(list, values[MIN(i + AHEAD, count - 1)]).bits, CACHE_LINE);
        if (UNPACKS_LANES && values[i] != unpacked)
            unpack(block_of(list, unpacked = values[i]), &all);
        values[i] = UNPACKS_LANES ? value_among(&all, documents[i])
                                  : value_by_halves(block_of(list, values[i]), documents[i]);
    }
}

static int32_t holders_among(const PostingList *list, const int32_t *documents, int32_t count) {
    int32_t values[BLOCK_POSTINGS], holders = 0;
    for (int32_t first = 0, some; first < count; first += some) {
        find_values(list, documents + first, some = MIN(count - first, BLOCK_POSTINGS), values);
        for (int32_t i = 0; i < some; i++) holders += values[i] >= 0;
    }
    return holders;
}

/* A tally has how many documents had been retired when it was made, above its count. */
static int32_t living_holders(const WordLayer *layer, const PostingList *list) {
    if (!layer->live) return list->count;
    uint64_t *place = NULL;
    if (layer->tallies && list->count >= MIN_TALLIED)
        place = layer->tallies + (list->bits - layer->postings->entries) / BYTES_PER_TALLY;
    uint64_t tally = place ? __atomic_load_n(place, __ATOMIC_RELAXED) : 0;
    int32_t then = (int32_t)(tally >> 32) - 1, now = layer->retired_count, count = 0;
    if (tally && then <= now && now - then < list->count / POSTINGS_PER_LOOK) {
        count = (int32_t)tally - holders_among(list, layer->retired + then, now - then);
    } else {
        FOR_LIVING(layer, list, count++)
    }
    if (place && then < now)
        __atomic_store_n(place, (uint64_t)(now + 1) << 32 | (uint32_t)count, __ATOMIC_RELAXED);
    return count;
}

void count_words(const Documents *documents, const uint64_t *words, int32_t count,
                 int64_t *counts) {
    counts[COUNT_OF_ITEMS] = documents->items, counts[COUNT_OF_WORDS] = documents->length;
    for (int32_t w = 0; w < count; w++) {
        counts[COUNTS_OF_HOLDERS + w] = 0;
        for (int32_t l = 0; l < documents->layer_count; l++) {
            PostingList list = find_word(documents->layers[l]->postings, words[w]);
            counts[COUNTS_OF_HOLDERS + w] += living_holders(documents->layers[l], &list);
        }
    }
}

void mark_holders(const Documents *documents, uint64_t word, int32_t field, uint64_t *bitmap) {
    for (int32_t l = 0; l < documents->layer_count; l++) {
        const WordLayer *layer = documents->layers[l];
        PostingList list = find_word(layer->postings, word);
        FOR_LIVING(layer, &list, {
            int32_t row = row_of_document(layer, document);
            bitmap[row >> 6] |= (uint64_t)(field < 0 || value >> field & 1) << (row & 63);
        })
    }
}
