/* Python's strings to rows, and rows back to strings. */

#include "binding.h"

/* A look-up holds the GIL, so a long one lets other threads have a turn this often. */
enum { KEYS_PER_TURN = 16384 };

int32_t find_entry(const Entries *entries, PyObject *name) {
    PyObject *latest = PyDict_GetItem(entries->latest, name);
    long entry = latest ? PyLong_AsLong(latest) : -1;
    while (entry >= entries->count) entry = PyLong_AsLong(PyList_GetItem(entries->earlier, entry));
    return (int32_t)entry;
}

/* Returns false, with an exception set, for anything but a string of valid Unicode. */
static bool read_key(PyObject *object, Spelling *key) {
    Py_ssize_t size = 0;
    key->text = object ? (const uint8_t *)PyUnicode_AsUTF8AndSize(object, &size) : NULL;
    key->size = size;
    return key->text;
}

static bool is_alive(const KeyMap *keys, int32_t row) {
    return row >= 0 && (!keys->alive || holds(keys->alive, row));
}

/* Finds a key that came after the table's. One that was deleted and added again has two rows. */
static int32_t find_new(const KeyMap *keys, PyObject *name, Spelling spelling) {
    int32_t first = keys->table->rows, row;
    for (const Keys *const *table = keys->later; *table; first += (*table++)->rows) {
        find_group(*table, &spelling, 1, &row);
        if (row >= 0 && is_alive(keys, first + row)) return first + row;
    }
    return (row = find_entry(keys->added, name)) < 0 ? -1 : first + row;
}

/* Looks further for a key that has no living row in the table. Returns false after an error. */
static bool find_elsewhere(const KeyMap *keys, PyObject *key, int32_t *row) {
    Spelling spelling;
    if (!read_key(key, &spelling)) return false;
    bool respells = keys->respell && memchr(spelling.text, ' ', (size_t)spelling.size);
    if (!respells && !keys->added) return *row = -1, true;
    /* A subclass of str could have a hash of its own. */
    PyObject *name = PyUnicode_FromObject(key), *typed = name;
    if (respells && typed) name = PyObject_CallFunction(keys->respell, "(N)", typed);
    if (!read_key(name, &spelling)) return Py_DecRef(name), false;
    if (respells && *row < 0) find_group(keys->table, &spelling, 1, row);
    if (keys->added && !is_alive(keys, *row)) *row = find_new(keys, name, spelling);
    if (!is_alive(keys, *row)) *row = -1;
    Py_DecRef(name);
    return true;
}

int32_t find_few(const KeyMap *keys, PyObject *const *objects, int32_t count, int32_t *rows) {
    Spelling wanted[KEY_GROUP];
    for (int32_t i = 0; i < count; i++) {
        if (!read_key(objects[i], wanted + i)) return -1;
        prefetch_key(wanted[i]);
    }
    find_group(keys->table, wanted, count, rows);
    /* Respelling runs Python code, in which another thread could drop the keys that are left. */
    uint64_t missed = 0;
    for (int32_t i = 0; i < count; i++)
        if (!is_alive(keys, rows[i])) missed |= 1ull << i, Py_NewRef(objects[i]);
    int32_t unknown = 0;
    for (; missed; missed &= missed - 1) {
        int32_t i = __builtin_ctzll(missed);
        if (unknown >= 0 && !find_elsewhere(keys, objects[i], rows + i)) unknown = -1;
        unknown += unknown >= 0 && rows[i] < 0;
        Py_DecRef(objects[i]);
    }
    return unknown;
}

int32_t find_rows(const KeyMap *keys, PyObject *list, int32_t count, int32_t *rows) {
    PyObject *objects[KEY_GROUP];
    int32_t unknown = 0, first = 0;
    for (int32_t size;; first += size) {
        if (first && first % KEYS_PER_TURN == 0) PyEval_RestoreThread(PyEval_SaveThread());
        /* Another thread may have shortened the list. */
        if ((size = (int32_t)MIN(MIN(count, PyList_Size(list)) - first, KEY_GROUP)) <= 0) break;
        for (int32_t i = 0; i < size; i++)
            prefetch(objects[i] = PyList_GetItem(list, first + i), CACHE_LINE);
        int32_t missed = find_few(keys, objects, size, rows + first);
        if (missed < 0) return -1;
        unknown += missed;
    }
    for (; first < count; first++) rows[first] = -1;
    return unknown;
}

PyObject *py_are_keys(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    enum { KEYS_AHEAD = 32 };
    Spelling key;
    PyObject *waiting[KEYS_AHEAD];
    for (Py_ssize_t at = 0, size = PyList_Size(arguments[0]); at < size + KEYS_AHEAD; at++) {
        PyObject **own = waiting + at % KEYS_AHEAD;
        if (at >= KEYS_AHEAD && !read_key(*own, &key)) return PyErr_Clear(), PyBool_FromLong(false);
        if (at < size) prefetch(*own = PyList_GetItem(arguments[0], at), CACHE_LINE);
    }
    return PyBool_FromLong(true);
}

PyObject *py_without_keys(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    enum { MAX_PAIRS = 64, SIEVE_SIZE = 4096 };
    PyObject *pairs = arguments[0], *excluded = arguments[1], *keys[MAX_PAIRS];
    /* This is a string's own hash, which it keeps, and which no subclass can replace. */
    Py_ssize_t (*hash_of)(PyObject *) = PyType_GetSlot(&PyUnicode_Type, Py_tp_hash);
    Py_ssize_t size = MIN(PyList_Size(pairs), MAX_PAIRS), left = size, hashes[MAX_PAIRS];
    bool sieve[SIEVE_SIZE] = {0};
    for (Py_ssize_t i = 0; i < size; i++) {
        hashes[i] = hash_of(keys[i] = PyTuple_GetItem(PyList_GetItem(pairs, i), 0));
        sieve[(size_t)hashes[i] % SIEVE_SIZE] = true;
    }
    Py_ssize_t wanted = PyLong_AsLong(arguments[2]), end = PyTuple_Size(excluded);
    for (Py_ssize_t at = 0; at < end && left >= wanted; at++) {
        PyObject *key = PyTuple_GetItem(excluded, at);
        Spelling checked;
        if (key->type != &PyUnicode_Type && !read_key(key, &checked)) return NULL;
        Py_ssize_t hash = hash_of(key);
        for (Py_ssize_t i = 0; sieve[(size_t)hash % SIEVE_SIZE] && i < size; i++)
            if (keys[i] && hashes[i] == hash && !PyUnicode_Compare(key, keys[i]))
                keys[i] = NULL, left--;
    }
    PyObject *kept = PyList_New(left);
    for (Py_ssize_t i = 0, at = 0; kept && i < size; i++)
        if (keys[i]) PyList_SetItem(kept, at++, Py_NewRef(PyList_GetItem(pairs, i)));
    return kept;
}

static PyObject *pair_of(PyObject *key, double score) {
    PyObject *number = key ? PyFloat_FromDouble(score) : NULL;
    PyObject *pair = number ? PyTuple_New(2) : NULL;
    if (!pair) return Py_DecRef(key), Py_DecRef(number), NULL;
    PyTuple_SetItem(pair, 0, key);
    PyTuple_SetItem(pair, 1, number);
    /* It can be in no cycle. Python would find that out, but only by a collection. */
    PyObject_GC_UnTrack(pair);
    return pair;
}

static PyObject *key_of(const KeyMap *keys, int32_t row) {
    if (keys->added && row >= keys->first_added)
        return Py_NewRef(PyList_GetItem(keys->added->names, row - keys->first_added));
    const Keys *table = keys->table, *const *later = keys->later;
    for (; keys->added && row >= table->rows; table = *later++) row -= table->rows;
    Spelling key = spelling_of(table, row);
    return PyUnicode_DecodeUTF8((const char *)key.text, key.size, NULL);
}

PyObject *keys_of(const KeyMap *keys, Rows rows, const double *scores) {
    /* A key waits on memory twice: for where it starts, and then for its text. */
    enum { TEXTS_AHEAD = 12, STARTS_AHEAD = 24 };
    const Keys *table = keys->table;
    PyObject *list = PyList_New(rows.count);
    for (int64_t i = -STARTS_AHEAD; list && i < rows.count; i++) {
        if (i + STARTS_AHEAD < rows.count)
            prefetch(table->starts + MIN(rows.rows[i + STARTS_AHEAD], table->rows), 16);
        int64_t next = i + TEXTS_AHEAD;
        if (next >= 0 && next < rows.count && rows.rows[next] < table->rows)
            prefetch_key(spelling_of(table, rows.rows[next]));
        if (i < 0) continue;
        PyObject *item = key_of(keys, rows.rows[i]);
        if (scores) item = pair_of(item, scores[i]);
        if (!item) return Py_DecRef(list), NULL;
        PyList_SetItem(list, i, item);
    }
    return list;
}
