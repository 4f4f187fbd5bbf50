/* What the calls from Python need of keys.c. */

#pragma once

#include "page.h"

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

/* Writes the row of each of up to KEY_GROUP keys, or -1. */
void find_group(const Keys *keys, const Spelling *wanted, int32_t count, int32_t *rows);
