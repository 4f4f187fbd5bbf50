/* The extension module, and its functions of arrays. */

#include "binding.h"

void *values_of(PyObject *array, Py_ssize_t *bytes) {
    Py_buffer view = {0};
    if (array != Py_None && !PyObject_GetBuffer(array, &view, PyBUF_SIMPLE))
        PyBuffer_Release(&view);
    if (bytes) *bytes = view.len;
    return view.buf;
}

Rows rows_in(PyObject *array) {
    Py_ssize_t bytes;
    const int32_t *rows = values_of(array, &bytes);
    return (Rows){rows, (int32_t)(bytes / (Py_ssize_t)sizeof(int32_t))};
}

#define FUNCTION(name) \
    static PyObject *py_##name(PyObject *self, PyObject *const *a, Py_ssize_t count)

/* (an array): whether it is one run of finite float32 values. */
FUNCTION(is_plain_vector) {
    Py_buffer view;
    if (PyObject_GetBuffer(a[0], &view, PyBUF_FORMAT | PyBUF_ND))
        return PyErr_Clear(), PyBool_FromLong(false);
    const char *type = view.format + (*view.format == '=' || *view.format == '<');
    int32_t is_plain = view.ndim == 1 && !strcmp(type, "f");
    for (Py_ssize_t at = 0, end = is_plain ? view.len : 0; at < end; at += sizeof(float)) {
        float value;
        memcpy(&value, (char *)view.buf + at, sizeof value);
        is_plain &= fabsf(value) <= __FLT_MAX__;
    }
    PyBuffer_Release(&view);
    return PyBool_FromLong(is_plain);
}

/* (KeyMap, a list of keys, room for their rows): how many were unknown. */
FUNCTION(find_rows) {
    Rows room = rows_in(a[2]);
    int32_t unknown = find_rows(PyLong_AsVoidPtr(a[0]), a[1], room.count, (int32_t *)room.rows);
    return unknown < 0 ? NULL : PyLong_FromLong(unknown);
}

/* (KeyMap, rows): a list of their keys. */
FUNCTION(keys_of) {
    Rows rows = rows_in(a[1]);
    return PyErr_Occurred() ? NULL : keys_of(PyLong_AsVoidPtr(a[0]), rows, NULL);
}

/* (Keys, a prefix, its other spelling, a bitmap or None, room for rows): how many it wrote. */
FUNCTION(find_starting) {
    const Keys *keys = PyLong_AsVoidPtr(a[0]);
    Py_ssize_t size;
    const void *prefix = values_of(a[1], &size), *other = values_of(a[2], NULL);
    const uint64_t *among = values_of(a[3], NULL);
    Rows room = rows_in(a[4]);
    void *thread = PyEval_SaveThread();
    int32_t *rows = (int32_t *)room.rows;
    int32_t found = find_starting(keys, prefix, other, size, among, rows, room.count);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(found);
}

/* (Keys, how many keys and aliases, its empty buckets) */
FUNCTION(fill_buckets) {
    fill_buckets(PyLong_AsVoidPtr(a[0]), PyLong_AsLong(a[1]), values_of(a[2], NULL));
    return Py_NewRef(Py_None);
}

/* (a bitmap, rows, True or False) */
FUNCTION(mark_rows) {
    mark_rows(values_of(a[0], NULL), rows_in(a[1]), a[2] == Py_True);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* (places, each one's partner or None, a byte for each partner, counts): adds each partner's byte
 * to its place's count. The first count is that of the place -1. */
FUNCTION(tally) {
    Rows places = rows_in(a[0]);
    const int32_t *partners = values_of(a[1], NULL);
    const uint8_t *marks = values_of(a[2], NULL);
    int32_t *counts = values_of(a[3], NULL);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    for (int32_t at = 0; at < places.count; at++)
        counts[places.rows[at] + 1] += marks[partners ? partners[at] : at];
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* (Vectors, a vector, rows, room for their cosines) */
FUNCTION(score_rows) {
    const Vectors *vectors = PyLong_AsVoidPtr(a[0]);
    float *query = values_of(a[1], NULL), *cosines = values_of(a[3], NULL);
    Rows rows = rows_in(a[2]);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    score_rows(vectors, query, rows, cosines);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* (Vectors, queries, their steps, the first row, the end, room for PANEL_ROWS queries, cosines) */
FUNCTION(multiply_bytes) {
    const Vectors *vectors = PyLong_AsVoidPtr(a[0]);
    Py_ssize_t bytes;
    int32_t *queries = values_of(a[1], NULL), *room = values_of(a[5], NULL);
    float *steps = values_of(a[2], &bytes), *cosines = values_of(a[6], NULL);
    int32_t first = (int32_t)PyLong_AsLong(a[3]), end = (int32_t)PyLong_AsLong(a[4]);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    multiply_bytes(vectors, queries, steps, (int32_t)(bytes / 4), first, end, room, cosines);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* (a codebook, its subspaces, their width, rows of values, their count, zeros for their codes, room
 * for what those stand for) */
FUNCTION(choose_codes) {
    float *codebook = values_of(a[0], NULL), *values = values_of(a[3], NULL);
    float *decoded = values_of(a[6], NULL);
    uint8_t *codes = values_of(a[5], NULL);
    int32_t subspaces = (int32_t)PyLong_AsLong(a[1]), width = (int32_t)PyLong_AsLong(a[2]);
    int32_t rows = (int32_t)PyLong_AsLong(a[4]);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    choose_codes(codebook, subspaces, width, values, rows, codes, decoded);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* (OnDisk, rows, room for them): 0, or the error. */
FUNCTION(read_rows) {
    const OnDisk *file = PyLong_AsVoidPtr(a[0]);
    Rows rows = rows_in(a[1]);
    uint8_t *room = values_of(a[2], NULL);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    int32_t error = read_rows(file, rows, false, room);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(error);
}

/* (OnDisk, where a block begins, room for it and later ones, whether in passing): likewise. */
FUNCTION(read_blocks) {
    const OnDisk *file = PyLong_AsVoidPtr(a[0]);
    Py_ssize_t from = PyLong_AsLong(a[1]), size;
    uint8_t *room = values_of(a[2], &size);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    int32_t error = read_blocks(file, from, size, a[3] == Py_True, room);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(error);
}

/* (bytes, room for the checksum of each of their blocks) */
FUNCTION(sum_blocks) {
    Py_ssize_t size;
    const uint8_t *bytes = values_of(a[0], &size);
    uint32_t *sums = values_of(a[1], NULL);
    if (PyErr_Occurred()) return NULL;
    void *thread = PyEval_SaveThread();
    sum_blocks(bytes, size, sums);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

/* (a metric's name): its address. */
FUNCTION(metric_named) {
    const char *name = PyUnicode_AsUTF8AndSize(a[0], NULL);
    return name ? PyLong_FromVoidPtr((void *)metric_named(name)) : NULL;
}

#define METHOD(name) {#name, py_##name, METH_FASTCALL}
#define CONSTANT(name) PyModule_AddIntConstant(module, #name, name)

__attribute__((visibility("default"))) PyObject *PyInit_kernel(void) {
    static PyMethodDef methods[] = {
        METHOD(learn_fields), METHOD(layouts), METHOD(metric_named), METHOD(search), METHOD(merge),
        METHOD(query_vectors), METHOD(fill_table), METHOD(find_rows), METHOD(keys_of),
        METHOD(find_starting), METHOD(fill_buckets), METHOD(are_keys), METHOD(without_keys),
        METHOD(mark_rows), METHOD(score_rows), METHOD(tally), METHOD(multiply_bytes),
        METHOD(choose_codes), METHOD(read_rows), METHOD(read_blocks), METHOD(sum_blocks),
        METHOD(is_plain_vector), METHOD(encode_pairs), METHOD(encode_words), METHOD(count_words),
        METHOD(mark_holders), {0},
    };
    static PyModuleDef definition = {{1}, .name = "kernel", .size = -1, .methods = methods};
    PyObject *module = PyModule_Create2(&definition, PYTHON_ABI_VERSION);
    if (!module) return NULL;
    PyModule_AddIntConstant(module, "SIMD_LEVEL", simd_level());
    CONSTANT(BLOCK_ROWS), CONSTANT(BYTE_STEP), CONSTANT(PANEL_ROWS), CONSTANT(DISK_BLOCK);
    CONSTANT(FEATURES), CONSTANT(FEATURE_CONSTANT), CONSTANT(FEATURE_CENTRALITY);
    CONSTANT(FEATURE_SCANNED), CONSTANT(FEATURE_LOWEST_SCORE);
    CONSTANT(MAX_CHECKS), CONSTANT(DECLINED), CONSTANT(GAVE_WAY), CONSTANT(BAD_INPUT);
    CONSTANT(INPUTS_CANCEL), CONSTANT(QUERY_OUT_OF_RANGE), CONSTANT(SCORES_OUT_OF_RANGE);
    CONSTANT(COSMUL_OUT_OF_RANGE), CONSTANT(FILE_DAMAGED);
    CONSTANT(MAX_REPEATS), CONSTANT(BYTES_PER_TALLY);
    return module;
}
