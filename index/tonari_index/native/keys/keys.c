/* The hash and the buckets are part of the index format. */

#include "keys.h"

static const uint64_t FNV_OFFSET = 0xCBF29CE484222325ull, FNV_PRIME = 0x100000001B3ull;

/* FNV-1a, folded because its low bits alone mix poorly. */
static inline uint64_t hash_key(Spelling key) {
    uint64_t hash = FNV_OFFSET;
    for (int64_t i = 0; i < key.size; i++) hash = (hash ^ key.text[i]) * FNV_PRIME;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15ull;
    return hash ^ hash >> 32;
}

/* A bucket is 0 when empty; otherwise the hash's upper half, above the entry's number plus 1. */
static inline int64_t bucket_entry(uint64_t bucket) { return (int64_t)(uint32_t)bucket - 1; }

void fill_buckets(const Keys *keys, int64_t entries, uint64_t *buckets) {
    for (int64_t number = 0; number < entries; number++) {
        uint64_t hash = hash_key(spelling_of(keys, number)), place = hash & keys->bucket_mask;
        while (buckets[place]) place = (place + 1) & keys->bucket_mask;
        buckets[place] = hash >> 32 << 32 | (uint64_t)(number + 1);
    }
}

/* The first place from `place` on that is empty or might hold this hash. */
static inline uint64_t seek(const Keys *keys, uint64_t hash, uint64_t place) {
    for (;; place++) {
        uint64_t bucket = keys->buckets[place & keys->bucket_mask];
        if (!bucket || bucket >> 32 == hash >> 32) return place & keys->bucket_mask;
    }
}

static inline int32_t find_row(const Keys *keys, Spelling key, uint64_t hash, uint64_t place) {
    for (; keys->buckets[place]; place = seek(keys, hash, place + 1)) {
        int64_t number = bucket_entry(keys->buckets[place]);
        Spelling stored = spelling_of(keys, number);
        if (stored.size == key.size && !memcmp(stored.text, key.text, (size_t)key.size))
            return number < keys->rows ? (int32_t)number : keys->alias_rows[number - keys->rows];
    }
    return -1;
}

void find_group(const Keys *keys, const Spelling *wanted, int32_t count, int32_t *rows) {
    uint64_t hashes[KEY_GROUP], places[KEY_GROUP];
    for (int32_t i = 0; i < count; i++) {
        hashes[i] = hash_key(wanted[i]);
        __builtin_prefetch(keys->buckets + (hashes[i] & keys->bucket_mask));
    }
    for (int32_t i = 0; i < count; i++) {
        places[i] = seek(keys, hashes[i], hashes[i]);
        __builtin_prefetch(keys->starts + MAX(bucket_entry(keys->buckets[places[i]]), 0));
    }
    for (int32_t i = 0; i < count; i++)
        prefetch_key(spelling_of(keys, MAX(bucket_entry(keys->buckets[places[i]]), 0)));
    for (int32_t i = 0; i < count; i++) rows[i] = find_row(keys, wanted[i], hashes[i], places[i]);
}

#define ROWS_A_BLOCK 64
#define KEY_END 0xff

/* Whether a key in `text` might start with either spelling, by the first byte and the last two. It
 * has no branch, so it is vectorised. It reads one byte before `text`, and `size` after it. */
static int may_hold(const uint8_t *text, int64_t length, const uint8_t *prefix,
                    const uint8_t *other, int64_t size) {
    int64_t y = MAX(size - 2, 0), z = size - 1;
    uint8_t any = 0;
    for (int64_t at = 0; at < length; at++)
        any |= (text[at - 1] == KEY_END) & (text[at] == prefix[0]) &
               ((text[at + y] == prefix[y]) | (text[at + y] == other[y])) &
               ((text[at + z] == prefix[z]) | (text[at + z] == other[z]));
    return any;
}

int32_t find_starting(const Keys *keys, const uint8_t *prefix, const uint8_t *other, int64_t size,
                      const uint64_t *among, int32_t *rows, int32_t most) {
    int32_t found = 0;
    for (int64_t first = 0; first < keys->rows && found < most; first += ROWS_A_BLOCK) {
        int64_t end = MIN(first + ROWS_A_BLOCK, keys->rows);
        /* Rounded up, so that no bytes are left for a scalar loop. */
        int64_t from = (int64_t)keys->starts[first];
        int64_t length = ((int64_t)keys->starts[end] - from + 127) / 128 * 128;
        /* The processor's own prefetch stops at the end of each page. */
        for (int64_t at = 0; at < length; at += 64)
            __builtin_prefetch((const void *)((uintptr_t)keys->text + from + 4096 + at));
        __builtin_prefetch((const void *)((uintptr_t)(keys->starts + end) + 4096));
        int is_inside = first && from + length + size <= (int64_t)keys->starts[keys->rows];
        if (size && is_inside && !may_hold(keys->text + from, length, prefix, other, size))
            continue;
        for (int32_t row = (int32_t)first; row < end && found < most; row++) {
            Spelling key = spelling_of(keys, row);
            if (key.size < size || (among && !holds(among, row))) continue;
            if (!memcmp(key.text, prefix, (size_t)size) || !memcmp(key.text, other, (size_t)size))
                rows[found++] = row;
        }
    }
    return found;
}
