/* The binding turns keys into rows, and rows into a page. Only kernel.py calls it, so it checks
 * neither how many arguments there are nor their types. A struct is passed as its address. */

#pragma once

#include "../kernel.h"
#include "../keys/keys.h"
#include "abi.h"

/* The first `count` of a live index's `Entries`, whose lists and dict later changes add to. */
typedef struct {
    PyObject *names, *latest, *earlier;
    int32_t count;
} Entries;

/* The keys as a snapshot has them. All but the first may be NULL. */
typedef struct {
    const Keys *table;
    PyObject *respell;        /* gives the stored spelling of a key that has a space */
    const uint64_t *alive;
    const Keys *const *later; /* the keys of the rows that follow the table's, up to a NULL */
    const Entries *added;     /* those of the rows that follow theirs */
    int32_t first_added;
} KeyMap;

/* A snapshot, and the way from a query's keys to its rows. All but the first may be NULL. */
typedef struct {
    const Snapshot *snapshot;
    const KeyMap *keys, *user_keys;
    const Vectors *users;
    const Entries *tail; /* for each row whose vector was written since the files, its place */
} Searcher;

static inline PyObject *bytes_of(const void *values, size_t size) {
    return PyBytes_FromStringAndSize(values, (Py_ssize_t)size);
}

/* module.c */
/* Returns an array's values, which last as long as it does, or NULL for None or after an error. */
void *values_of(PyObject *array, Py_ssize_t *bytes);
Rows rows_in(PyObject *array);

/* keys.c */
/* Returns the number of the name's latest entry, or -1. */
int32_t find_entry(const Entries *entries, PyObject *name);
/* Writes the row of each of the list's first `count` keys, or -1. Returns how many were unknown,
 * or -1 with an exception set. */
int32_t find_rows(const KeyMap *keys, PyObject *list, int32_t count, int32_t *rows);
/* Does the same for up to KEY_GROUP keys, which the caller keeps alive. */
int32_t find_few(const KeyMap *keys, PyObject *const *objects, int32_t count, int32_t *rows);
/* Returns a list of the rows' keys or, given scores, of (key, score) pairs. */
PyObject *keys_of(const KeyMap *keys, Rows rows, const double *scores);
/* (a list): whether it holds only strings of valid Unicode. */
PyFunction py_are_keys;
/* (a few (key, score) pairs, a tuple of keys, a number): the pairs whose keys are not in the tuple.
 * It stops looking once fewer than that number are left. */
PyFunction py_without_keys;

/* terms.c. Each of the `given` is a `Boost`, and then its column in each segment. */
size_t room_for_terms(PyObject *given, int32_t segments);
Terms terms_in(PyObject *given, int32_t segments, PyObject *now, void *room);

/* words.c */
Keywords keywords_in(PyObject *asked, double weight);
PyFunction py_encode_words, py_count_words, py_mark_holders;

/* wire.c */
/* (a list of (key, score) pairs): the bytes of a `Result` that has those neighbours. */
PyFunction py_encode_pairs;

/* host.c */
typedef struct {
    Host host;
    PyObject *stop_if_gone;
    void *thread; /* set while the GIL is released */
} PythonHost;

PythonHost python_host(PyObject *stop_if_gone);
void take_gil_back(PythonHost *host);

/* query.c and layout.c */
PyFunction py_learn_fields, py_search, py_query_vectors, py_merge, py_fill_table, py_layouts;
