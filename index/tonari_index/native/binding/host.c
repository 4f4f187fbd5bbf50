/* What a search may ask of Python. The GIL is released when the work begins, since giving it up
 * would cost more than a look-up in the table does. */

#include "binding.h"

static void work_begins(Host *host) {
    PythonHost *own = (PythonHost *)host;
    if (!own->thread) own->thread = PyEval_SaveThread();
}

void take_gil_back(PythonHost *host) {
    if (host->thread) PyEval_RestoreThread(host->thread);
    host->thread = NULL;
}

static bool is_wanted(Host *host) {
    take_gil_back((PythonHost *)host);
    PyObject *none = PyObject_CallFunction(((PythonHost *)host)->stop_if_gone, NULL);
    Py_DecRef(none);
    work_begins(host);
    return none;
}

/* The lists' `faiss` is a `FaissFetch`. */
static bool fetch(Host *host, Fetch *asked) {
    take_gil_back((PythonHost *)host);
    const Lists *lists = asked->lists;
    size_t size = sizeof(float) * (size_t)asked->count;
    PyObject *found = PyObject_CallFunction(
        lists->faiss, "NNNN", bytes_of(asked->vector, sizeof(float) * lists->dim),
        bytes_of(asked->numbers, size), bytes_of(asked->floors, size),
        bytes_of(asked->bitmap, sizeof(uint64_t) * words_for(asked->rows)));
    if (found) {
        Rows places = rows_in(PyTuple_GetItem(found, 0));
        const float *products = values_of(PyTuple_GetItem(found, 1), NULL);
        for (int32_t i = 0; i < places.count; i++) asked->found(asked, places.rows[i], products[i]);
        asked->cost = PyFloat_AsDouble(PyTuple_GetItem(found, 2));
        Py_DecRef(found);
    }
    work_begins(host);
    return found;
}

/* The file's `fail` raises the error. */
static void cannot_read(Host *host, const OnDisk *file, int32_t error) {
    take_gil_back((PythonHost *)host);
    Py_DecRef(PyObject_CallFunction(file->fail, "i", error));
}

PythonHost python_host(PyObject *stop_if_gone) {
    return (PythonHost){{work_begins, is_wanted, fetch, cannot_read}, stop_if_gone};
}
