/* Keys to rows and back, over mapped files. The hash and the slots are part of the index format. */

#include "page.h"

/* A look-up waits on memory three times, so a group of keys takes each step together. */
enum { GROUP = 32, TERMINATOR = 0xFF };

static const uint64_t FNV_OFFSET = 0xCBF29CE484222325ull, FNV_PRIME = 0x100000001B3ull;

/* FNV-1a up to the separator, folded because its low bits alone mix poorly. */
static inline uint64_t hash_key(const uint8_t **cursor, const uint8_t *end, uint8_t separator) {
    uint64_t hash = FNV_OFFSET;
    const uint8_t *at = *cursor;
    for (; at < end && *at != separator; at++) hash = (hash ^ *at) * FNV_PRIME;
    *cursor = at;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15ull;
    return hash ^ hash >> 32;
}

/* A slot is 0 when empty; otherwise the hash's upper half, above the entry's number plus 1. */
static inline int64_t slot_entry(uint64_t slot) { return (int64_t)(uint32_t)slot - 1; }

void fill_slots(const Keys *keys, int64_t entries, uint64_t *slots) {
    const uint8_t *at = keys->text, *end = keys->text + keys->starts[entries];
    for (int64_t number = 0; number < entries; number++, at++) {
        uint64_t hash = hash_key(&at, end, TERMINATOR), place = hash & keys->slot_mask;
        while (slots[place]) place = (place + 1) & keys->slot_mask;
        slots[place] = hash >> 32 << 32 | (uint64_t)(number + 1);
    }
}

/* The first place from `place` on that is empty or might hold this hash. */
static inline uint64_t seek(const Keys *keys, uint64_t hash, uint64_t place) {
    for (;; place++) {
        uint64_t slot = keys->slots[place & keys->slot_mask];
        if (!slot || slot >> 32 == hash >> 32) return place & keys->slot_mask;
    }
}

static inline int32_t find_row(const Keys *keys, const uint8_t *key, uint64_t length,
                               uint64_t hash, uint64_t place) {
    for (; keys->slots[place]; place = seek(keys, hash, place + 1)) {
        int64_t number = slot_entry(keys->slots[place]);
        uint64_t start = keys->starts[number];
        if (keys->starts[number + 1] - start == length + 1 &&
            !memcmp(keys->text + start, key, length))
            return number < keys->rows ? (int32_t)number : keys->alias_rows[number - keys->rows];
    }
    return -1;
}

/* Writes the row of each of `count` keys, or -1. Returns how many were unknown, or -1 if `text`
 * holds more than `count` keys, as it does when a key contains the separator. */
int64_t find_rows(const Keys *keys, const char *text, int64_t length, int32_t separator,
                  int32_t count, int32_t *rows) {
    const uint8_t *at = (const uint8_t *)text, *end = at + length, *starts[GROUP + 1];
    uint64_t hashes[GROUP], places[GROUP];
    int64_t unknown = 0;
    for (int32_t done = 0; done < count; done += GROUP) {
        int32_t size = MIN(GROUP, count - done);
        for (int32_t i = 0; i < size; i++, at++) {
            starts[i] = at;
            hashes[i] = hash_key(&at, end, (uint8_t)separator);
            __builtin_prefetch(keys->slots + (hashes[i] & keys->slot_mask));
        }
        starts[size] = at;
        for (int32_t i = 0; i < size; i++) {
            places[i] = seek(keys, hashes[i], hashes[i]);
            __builtin_prefetch(keys->starts + MAX(slot_entry(keys->slots[places[i]]), 0));
        }
        for (int32_t i = 0; i < size; i++)
            __builtin_prefetch(keys->text + keys->starts[MAX(slot_entry(keys->slots[places[i]]), 0)]);
        for (int32_t i = 0; i < size; i++) {
            uint64_t size_of_key = (uint64_t)(starts[i + 1] - starts[i] - 1);
            rows[done + i] = find_row(keys, starts[i], size_of_key, hashes[i], places[i]);
            unknown += rows[done + i] < 0;
        }
    }
    return at <= end ? -1 : unknown;
}

/* Returns the size of the rows' terminated keys, and writes them if that fits in `room`. */
int64_t spell_rows(const Keys *keys, const int32_t *rows, int32_t count, char *text, int64_t room) {
    int64_t size = 0;
    for (int32_t i = 0; i < count; i++) {
        __builtin_prefetch(keys->text + keys->starts[rows[i]]);
        size += (int64_t)(keys->starts[rows[i] + 1] - keys->starts[rows[i]]);
    }
    for (int32_t i = 0; i < count && size <= room; i++) {
        uint64_t start = keys->starts[rows[i]], length = keys->starts[rows[i] + 1] - start;
        memcpy(text, keys->text + start, length);
        text += length;
    }
    return size;
}
