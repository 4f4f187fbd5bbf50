/* From a query's words to the kernel's keywords, and the module's functions of postings. */

#include "binding.h"

/* These are the fields of text/documents.py's `Asked`, in order. */
enum { DOCUMENTS, WORDS, KEY_WORD, KEY_ROW, COUNTS };

static const uint64_t *words_in(PyObject *bytes, int32_t *count) {
    Py_ssize_t size;
    const uint64_t *words = values_of(bytes, &size);
    return *count = (int32_t)(size / (Py_ssize_t)sizeof *words), words;
}

Keywords keywords_in(PyObject *asked, double weight) {
    Keywords keywords = {PyLong_AsVoidPtr(PyTuple_GetItem(asked, DOCUMENTS)), .weight = weight};
    keywords.words = words_in(PyTuple_GetItem(asked, WORDS), &keywords.word_count);
    keywords.counts = values_of(PyTuple_GetItem(asked, COUNTS), NULL);
    keywords.key_word = *(const uint64_t *)values_of(PyTuple_GetItem(asked, KEY_WORD), NULL);
    keywords.key_row = (int32_t)PyLong_AsLong(PyTuple_GetItem(asked, KEY_ROW));
    return keywords;
}

/* (Postings, words, their documents, their values, zeros for the entries, room for their starts):
 * the entries' size. */
PyObject *py_encode_words(PyObject *self, PyObject *const *a, Py_ssize_t count) {
    Occurrences all = {.documents = values_of(a[2], NULL), .values = values_of(a[3], NULL)};
    all.words = words_in(a[1], &all.count);
    const Postings *postings = PyLong_AsVoidPtr(a[0]);
    uint8_t *entries = values_of(a[4], NULL);
    int64_t *starts = values_of(a[5], NULL);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(encode_words(postings, all, entries, starts));
}

/* (Documents, words, room for their counts) */
PyObject *py_count_words(PyObject *self, PyObject *const *a, Py_ssize_t count) {
    int32_t word_count;
    const uint64_t *words = words_in(a[1], &word_count);
    count_words(PyLong_AsVoidPtr(a[0]), words, word_count, values_of(a[2], NULL));
    return Py_NewRef(Py_None);
}

/* (Documents, a word, a field's number, a bitmap) */
PyObject *py_mark_holders(PyObject *self, PyObject *const *a, Py_ssize_t count) {
    const Documents *documents = PyLong_AsVoidPtr(a[0]);
    uint64_t word = *(const uint64_t *)values_of(a[1], NULL), *bitmap = values_of(a[3], NULL);
    int32_t field = (int32_t)PyLong_AsLong(a[2]);
    void *thread = PyEval_SaveThread();
    mark_holders(documents, word, field, bitmap);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}
