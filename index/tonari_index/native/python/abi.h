/* The little that the kernel uses of CPython's stable ABI, as of 3.11.
 *
 * It is declared here so that installing needs no Python headers, which many systems leave out.
 * No object's layout is relied on, so one build serves every version. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct PyObject PyObject;
typedef intptr_t Py_ssize_t;

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
    int flags;
    const char *doc;
} PyMethodDef;

enum { METH_FASTCALL = 0x80, PyBUF_SIMPLE = 0, PyBUF_WRITABLE = 1, PyBUF_FORMAT = 4, PyBUF_ND = 8 };
enum { Py_tp_hash = 59 };

extern PyObject _Py_NoneStruct;
extern PyObject PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type, PyUnicode_Type;

#define Py_None (&_Py_NoneStruct)

void Py_DecRef(PyObject *object);
PyObject *Py_NewRef(PyObject *object);
PyObject *Py_BuildValue(const char *format, ...);
PyObject *PyCMethod_New(PyMethodDef *method, PyObject *self, PyObject *module, PyObject *type);
PyObject *PyObject_Type(PyObject *object);
int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
void PyBuffer_Release(Py_buffer *view);
void PyErr_Clear(void);
PyObject *PyErr_NoMemory(void);
int PyGC_Disable(void);
int PyGC_Enable(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *thread);
PyObject *PyBytes_FromStringAndSize(const char *bytes, Py_ssize_t size);
PyObject *PyDict_GetItem(PyObject *dict, PyObject *key);
double PyFloat_AsDouble(PyObject *number);
PyObject *PyFloat_FromDouble(double value);
PyObject *PyList_AsTuple(PyObject *list);
PyObject *PyList_New(Py_ssize_t size);
Py_ssize_t PyList_Size(PyObject *list);
PyObject *PyList_GetItem(PyObject *list, Py_ssize_t at);
int PyList_SetItem(PyObject *list, Py_ssize_t at, PyObject *stolen);
long PyLong_AsLong(PyObject *number);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyLong_FromLong(long value);
PyObject *PyTuple_New(Py_ssize_t size);
Py_ssize_t PyTuple_Size(PyObject *tuple);
PyObject *PyTuple_GetItem(PyObject *tuple, Py_ssize_t at);
int PyTuple_SetItem(PyObject *tuple, Py_ssize_t at, PyObject *stolen);
void *PyType_GetSlot(PyObject *type, int slot);
int PyUnicode_Compare(PyObject *left, PyObject *right);
const char *PyUnicode_AsUTF8AndSize(PyObject *text, Py_ssize_t *size);
PyObject *PyUnicode_DecodeUTF8(const char *bytes, Py_ssize_t size, const char *errors);

/* A subclass does not count: it could run Python code, or mean something else. */
static inline bool is_exactly(PyObject *object, const void *type) {
    PyObject *own = PyObject_Type(object);
    Py_DecRef(own);
    return own == type;
}
