/* A page past a long exclusion list whose keys are never looked up.
 *
 * A look-up waits on memory several times. Where the few best rows come cheaply, testing them
 * against the list reads each key's own object and nothing else. The caller holds the GIL. */

#pragma once

#include "../plans.h"
#include "strings.h"

enum {
    MAX_TESTED = 64,
    SIEVE_SIZE = 4096,
    KEYS_AHEAD = 24,
    /* Fewer keys cost less to look up than a search that may be in vain. */
    MIN_WORTH_A_SEARCH = 2048,
    SPARE_ROWS = 4,
};

/* The best rows before any is excluded, best first. */
typedef struct {
    int32_t rows[MAX_TESTED], count;
    double scores[MAX_TESTED];
    PyObject *keys; /* a list */
    Py_ssize_t hashes[MAX_TESTED];
} Neighbours;

static void copy_from_table(const Table *table, int32_t row, Neighbours *n) {
    int64_t at = (int64_t)row * table->width, end = at + MIN(table->width, MAX_TESTED);
    for (; at < end && table->rows[at] >= 0; at++, n->count++)
        n->rows[n->count] = table->rows[at], n->scores[n->count] = table->scores[at];
}

/* Finds enough to outlast a list that is unrelated to the query, or else none. */
static void find_among_longest(const Plans *plans, const Question *q, int32_t excluded,
                               Neighbours *n) {
    int32_t rows = plans->vectors->rows;
    int64_t wanted = q->topn + SPARE_ROWS + (int64_t)SPARE_ROWS * q->topn * excluded / rows;
    if (excluded < MIN_WORTH_A_SEARCH || wanted > MIN(MAX_TESTED, rows)) return;
    int32_t length = search_longest(plans->vectors, plans->longest, q->vector, q->scoring,
                                    &q->eligible, rows, (int32_t)wanted, n->rows, n->scores);
    n->count = MAX(length, 0);
}

/* False if one has a second spelling. */
static bool spell_neighbours(const Keys *keys, Neighbours *n) {
    if (!(n->keys = spell_rows(keys, n->rows, NULL, n->count))) return false;
    for (int32_t i = 0; i < n->count; i++)
        if (is_entity(spelling_of(keys, n->rows[i]))) return false;
    return true;
}

/* Strikes out, as row -1, those that `excluded` names. False once fewer than `topn` are left, or
 * where `read_key` fails. */
static bool strike_out(Neighbours *n, PyObject *excluded, int32_t count, int32_t topn) {
    /* A string's own hash, which it keeps, and which no subclass can replace. */
    Py_ssize_t (*hash_of)(PyObject *) = PyType_GetSlot(&PyUnicode_Type, Py_tp_hash);
    bool sieve[SIEVE_SIZE] = {0};
    for (int32_t i = 0; i < n->count; i++) {
        n->hashes[i] = hash_of(PyList_GetItem(n->keys, i));
        sieve[(size_t)n->hashes[i] % SIEVE_SIZE] = true;
    }
    int32_t left = n->count;
    for (int32_t at = 0; at < count && left >= topn; at++) {
        fetch(PyList_GetItem(excluded, MIN(at + KEYS_AHEAD, count - 1)), CACHE_LINE);
        PyObject *key = PyList_GetItem(excluded, at);
        Spelling checked;
        if (!read_key(key, &checked)) return false;
        Py_ssize_t hash = hash_of(key);
        for (int32_t i = 0; sieve[(size_t)hash % SIEVE_SIZE] && i < n->count; i++) {
            if (n->hashes[i] != hash || n->rows[i] < 0) continue;
            if (!PyUnicode_Compare(key, PyList_GetItem(n->keys, i))) n->rows[i] = -1, left--;
        }
    }
    return left >= topn;
}

/* Writes the first `topn` that are not excluded, or returns false. The index must have no
 * aliases. */
static bool write_unlisted(Neighbours *n, const Keys *keys, PyObject *excluded, int32_t topn,
                           int32_t *rows, double *scores) {
    if (n->count < topn) return false;
    bool full = spell_neighbours(keys, n) &&
                strike_out(n, excluded, (int32_t)PyList_Size(excluded), topn);
    Py_DecRef(n->keys);
    for (int32_t i = 0, length = 0; full && length < topn; i++)
        if (n->rows[i] >= 0) rows[length] = n->rows[i], scores[length++] = n->scores[i];
    return PyErr_Clear(), full;
}
