/* Keys to rows and back, over mapped files. */

#pragma once

#include "../lanes.h"

/* Every key, then every alias, each ended by the byte 0xFF, and a hash table over them. */
typedef struct {
    const uint8_t *text;
    const uint64_t *starts, *buckets;
    const int32_t *alias_rows;
    uint64_t bucket_mask;
    int32_t rows;
} Keys;

/* A look-up waits on memory three times, so a group of keys takes each step together. */
enum { KEY_GROUP = 64 };

/* A key in UTF-8. */
typedef struct {
    const uint8_t *text;
    int64_t size;
} Spelling;

static inline Spelling spelling_of(const Keys *keys, int64_t entry) {
    uint64_t start = keys->starts[entry];
    return (Spelling){keys->text + start, (int64_t)(keys->starts[entry + 1] - start - 1)};
}

/* Even a short key often lies across two cache lines. */
static inline void prefetch_key(Spelling key) {
    __builtin_prefetch(key.text), __builtin_prefetch(key.text + key.size);
}

void fill_buckets(const Keys *keys, int64_t entries, uint64_t *buckets);

/* Writes the row of each of up to KEY_GROUP keys, or -1. */
void find_group(const Keys *keys, const Spelling *wanted, int32_t count, int32_t *rows);

/* Writes the first `most` rows whose keys start with `prefix` or `other`, and returns how many it
 * wrote. The two have one size and one first byte. With a bitmap `among`, only its rows count. */
int32_t find_starting(const Keys *keys, const uint8_t *prefix, const uint8_t *other, int64_t size,
                      const uint64_t *among, int32_t *rows, int32_t most);
