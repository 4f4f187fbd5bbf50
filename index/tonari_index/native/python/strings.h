/* Python's strings to rows, and rows back to strings. The caller holds the GIL. */

#pragma once

#include "../keys.h"
#include "abi.h"

/* False, with an exception set, for anything but a string of valid Unicode. */
static inline bool read_key(PyObject *object, Spelling *key) {
    Py_ssize_t size;
    key->text = (const uint8_t *)PyUnicode_AsUTF8AndSize(object, &size);
    if (key->text) key->size = size;
    return key->text;
}

static inline bool is_entity(Spelling key) {
    static const char PREFIX[] = "ENTITY/";
    return key.size >= (int64_t)sizeof PREFIX && !memcmp(key.text, PREFIX, sizeof PREFIX - 1);
}

/* As format/entities.py says, such a key has a second spelling, which is left to Python. */
static inline bool may_be_respelt(Spelling key) {
    return is_entity(key) && memchr(key.text, ' ', (size_t)key.size);
}

typedef struct {
    int32_t unknown;
    bool respelt; /* whether an unknown key may yet be known */
} Misses;

static inline void fetch_group(PyObject *list, int32_t first, int32_t end, PyObject **objects) {
    for (int32_t i = 0; i < MIN(end - first, KEY_GROUP); i++) {
        objects[i] = PyList_GetItem(list, first + i);
        __builtin_prefetch(objects[i]);
        __builtin_prefetch((char *)objects[i] + CACHE_LINE - 8);
    }
}

/* Writes the row of each of the list's `count` keys, or -1. Fails as `read_key` does. */
static bool find_rows(const Keys *keys, PyObject *list, int32_t count, int32_t *rows,
                      Misses *misses) {
    PyObject *objects[KEY_GROUP];
    Spelling wanted[KEY_GROUP];
    fetch_group(list, 0, count, objects);
    for (int32_t first = 0, size; first < count; first += size, rows += size) {
        size = MIN(count - first, KEY_GROUP);
        for (int32_t i = 0; i < size; i++) {
            if (!read_key(objects[i], wanted + i)) return false;
            __builtin_prefetch(wanted[i].text);
        }
        fetch_group(list, first + size, count, objects);
        find_group(keys, wanted, size, rows);
        for (int32_t i = 0; i < size; i++) {
            if (rows[i] >= 0) continue;
            misses->unknown++;
            misses->respelt |= may_be_respelt(wanted[i]);
        }
    }
    return true;
}

static inline PyObject *pair_of(PyObject *key, double score) {
    PyObject *number = key ? PyFloat_FromDouble(score) : NULL;
    PyObject *pair = number ? PyTuple_New(2) : NULL;
    if (!pair) return Py_DecRef(key), Py_DecRef(number), NULL;
    PyTuple_SetItem(pair, 0, key);
    PyTuple_SetItem(pair, 1, number);
    return pair;
}

static inline PyObject *spell_row(const Keys *keys, int32_t row) {
    Spelling key = spelling_of(keys, row);
    return PyUnicode_DecodeUTF8((const char *)key.text, key.size, NULL);
}

/* A list of the rows' keys or, given scores, of (key, score) pairs. NULL, with an exception set,
 * if memory runs out. */
static PyObject *spell_rows(const Keys *keys, const int32_t *rows, const double *scores,
                            int32_t count) {
    PyObject *list = PyList_New(count);
    for (int32_t first = 0, end; list && first < count; first = end) {
        end = first + MIN(count - first, KEY_GROUP);
        for (int32_t i = first; i < end; i++) __builtin_prefetch(keys->starts + rows[i]);
        for (int32_t i = first; i < end; i++)
            __builtin_prefetch(keys->text + keys->starts[rows[i]]);
        for (int32_t i = first; i < end; i++) {
            PyObject *item = spell_row(keys, rows[i]);
            if (scores) item = pair_of(item, scores[i]);
            if (!item) return Py_DecRef(list), NULL;
            PyList_SetItem(list, i, item);
        }
    }
    return list;
}
