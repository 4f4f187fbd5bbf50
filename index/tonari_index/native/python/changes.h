/* Keys and vectors as a live index has them now. The caller holds the GIL.
 *
 * The dicts have only the latest entry for each key or row. One that is later than this snapshot
 * is left to Python, which knows the earlier ones. */

#pragma once

#include "strings.h"

static inline long entry_in(const void *dict, PyObject *name) {
    PyObject *found = name ? PyDict_GetItem((PyObject *)dict, name) : NULL;
    return found ? PyLong_AsLong(found) : -1;
}

/* Corrects the row that the files have for `key`. False if only Python can tell. */
static bool settle_row(const KeyedPlans *index, PyObject *key, int32_t *row) {
    const Changes *changes = index->changes;
    if (!changes || (*row >= 0 && holds(changes->alive, *row))) return true;
    Spelling spelling;
    if (!read_key(key, &spelling) || !is_exactly(key, &PyUnicode_Type) || may_be_respelt(spelling))
        return false;
    long place = entry_in(changes->key_places, key), own = index->keys->rows + place;
    if (place >= 0 && own >= changes->rows) return false;
    *row = place >= 0 && holds(changes->alive, (int32_t)own) ? (int32_t)own : -1;
    return true;
}

/* As `find_rows`, but false too where a key may have another spelling. */
static bool find_live_rows(const KeyedPlans *index, PyObject *list, int32_t count, int32_t *rows,
                           Misses *misses) {
    if (!find_rows(index->keys, list, count, rows, misses) || misses->respelt) return false;
    for (int32_t i = 0; index->changes && i < count; i++) {
        misses->unknown -= rows[i] < 0;
        if (!settle_row(index, PyList_GetItem(list, i), rows + i)) return false;
        misses->unknown += rows[i] < 0;
    }
    return true;
}

static inline bool is_unchanged(const KeyedPlans *index, int32_t row) {
    const uint8_t *unchanged = index->changes ? index->changes->unchanged : NULL;
    return row < index->keys->rows && (!unchanged || holds(unchanged, row));
}

/* Where a row's vector and its length lie. */
typedef struct {
    const float *unit;
    const double *norm;
} Held;

/* `unit` is NULL if only Python can tell. */
static inline Held held_by(const KeyedPlans *index, int32_t row) {
    const Vectors *vectors = index->plans->vectors;
    if (!is_unchanged(index, row)) {
        PyObject *name = PyLong_FromLong(row);
        long slot = entry_in(index->changes->row_slots, name);
        Py_DecRef(name);
        vectors = index->changes->slots, row = (int32_t)slot;
        if (slot < 0 || slot >= vectors->rows) return (Held){0};
    }
    return (Held){row_vector(vectors, row), vectors->norms + row};
}

/* As `spell_rows`, with scores. */
static PyObject *spell_live_rows(const KeyedPlans *index, const int32_t *rows, const double *scores,
                                 int32_t count) {
    if (!index->changes) return spell_rows(index->keys, rows, scores, count);
    PyObject *list = PyList_New(count), *new_keys = (PyObject *)index->changes->new_keys;
    for (int32_t i = 0; list && i < count; i++) {
        int32_t place = rows[i] - index->keys->rows;
        PyObject *key = place < 0 ? spell_row(index->keys, rows[i])
                                  : Py_NewRef(PyList_GetItem(new_keys, place));
        PyObject *pair = pair_of(key, scores[i]);
        if (!pair) return Py_DecRef(list), NULL;
        PyList_SetItem(list, i, pair);
    }
    return list;
}
