/* The functions that take Python's own objects. The first argument of each is a struct's address.
 * Only kernel.py calls them, so nothing checks how many arguments there are. */

#include "direct.h"

/* (KeyedPlans, then the fields of Asked) */
static PyObject *ask(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Asked asked;
    memcpy(&asked, arguments + 1, sizeof asked);
    return answer(PyLong_AsVoidPtr(arguments[0]), &asked);
}

/* (Keys, a list of strings, int32 room for their rows): how many were unknown. */
static PyObject *find(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Py_buffer rows;
    Misses misses = {0};
    if (PyObject_GetBuffer(arguments[2], &rows, PyBUF_WRITABLE)) return NULL;
    /* Another thread may have shortened the list since the room was made. */
    int32_t room = (int32_t)(rows.len / 4), size = (int32_t)MIN(room, PyList_Size(arguments[1]));
    bool found = find_rows(PyLong_AsVoidPtr(arguments[0]), arguments[1], size, rows.buf, &misses);
    for (; size < room; size++) ((int32_t *)rows.buf)[size] = -1;
    PyBuffer_Release(&rows);
    return found ? PyLong_FromLong(misses.unknown) : NULL;
}

/* (Keys, int32 rows): a list of their keys. */
static PyObject *spell(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Py_buffer rows;
    if (PyObject_GetBuffer(arguments[1], &rows, PyBUF_SIMPLE)) return NULL;
    int32_t size = (int32_t)(rows.len / 4);
    PyObject *keys = spell_rows(PyLong_AsVoidPtr(arguments[0]), rows.buf, NULL, size);
    PyBuffer_Release(&rows);
    return keys;
}

PyObject *python_functions(void) {
    static PyMethodDef methods[] = {
        {"ask", ask, METH_FASTCALL},
        {"find", find, METH_FASTCALL},
        {"spell", spell, METH_FASTCALL},
    };
    PyObject *made[3];
    for (int32_t i = 0; i < 3; i++) made[i] = PyCMethod_New(methods + i, NULL, NULL, NULL);
    return Py_BuildValue("(NNN)", made[0], made[1], made[2]);
}
