/* The little that the binding uses of CPython's stable ABI, as of 3.11.
 *
 * It is declared here so that installing needs no Python headers, which many systems leave out.
 * One build serves every version. */

#pragma once

#include <stdint.h>

typedef intptr_t Py_ssize_t;

typedef struct PyObject {
    Py_ssize_t references;
    struct PyObject *type;
} PyObject;

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef PyObject *PyFunction(PyObject *self, PyObject *const *arguments, Py_ssize_t count);

typedef struct {
    const char *name;
    PyFunction *function;
    int flags;
    const char *doc;
} PyMethodDef;

typedef struct {
    PyObject head;
    void *init;
    Py_ssize_t index;
    void *copy;
    const char *name, *doc;
    Py_ssize_t size;
    PyMethodDef *methods;
    void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_FASTCALL = 0x80, Py_tp_hash = 59, PYTHON_ABI_VERSION = 3 };
enum { PyBUF_SIMPLE = 0, PyBUF_FORMAT = 4, PyBUF_ND = 8 };

extern PyObject _Py_NoneStruct, _Py_TrueStruct, PyLong_Type, PyTuple_Type, PyUnicode_Type;

#define Py_None (&_Py_NoneStruct)
#define Py_True (&_Py_TrueStruct)

void Py_DecRef(PyObject *object);
PyObject *Py_NewRef(PyObject *object);
PyObject *Py_BuildValue(const char *format, ...);
PyObject *PyModule_Create2(PyModuleDef *definition, int version);
int PyModule_AddIntConstant(PyObject *module, const char *name, long value);
PyObject *PyObject_CallFunction(PyObject *callable, const char *format, ...);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
void PyObject_GC_UnTrack(void *object);
Py_ssize_t PyObject_Hash(PyObject *object);
Py_ssize_t PyObject_Size(PyObject *object);
int PyObject_CheckBuffer(PyObject *object);
int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
void PyBuffer_Release(Py_buffer *view);
void PyErr_Clear(void);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *thread);
PyObject *PyBool_FromLong(long value);
PyObject *PyBytes_FromStringAndSize(const char *bytes, Py_ssize_t size);
PyObject *PyDict_GetItem(PyObject *dict, PyObject *key);
PyObject *PyDict_GetItemString(PyObject *dict, const char *key);
double PyFloat_AsDouble(PyObject *number);
PyObject *PyFloat_FromDouble(double value);
int PyList_Append(PyObject *list, PyObject *item);
PyObject *PyList_New(Py_ssize_t size);
Py_ssize_t PyList_Size(PyObject *list);
PyObject *PyList_GetItem(PyObject *list, Py_ssize_t at);
int PyList_SetItem(PyObject *list, Py_ssize_t at, PyObject *stolen);
long PyLong_AsLong(PyObject *number);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyLong_FromLong(long value);
PyObject *PyLong_FromVoidPtr(void *address);
PyObject *PyTuple_New(Py_ssize_t size);
Py_ssize_t PyTuple_Size(PyObject *tuple);
PyObject *PyTuple_GetItem(PyObject *tuple, Py_ssize_t at);
int PyTuple_SetItem(PyObject *tuple, Py_ssize_t at, PyObject *stolen);
void *PyType_GetSlot(PyObject *type, int slot);
int PyUnicode_Compare(PyObject *left, PyObject *right);
const char *PyUnicode_AsUTF8AndSize(PyObject *text, Py_ssize_t *size);
int PyUnicode_CompareWithASCIIString(PyObject *text, const char *other);
PyObject *PyUnicode_DecodeUTF8(const char *bytes, Py_ssize_t size, const char *errors);
PyObject *PyUnicode_FromObject(PyObject *text);
PyObject *PyUnicode_InternFromString(const char *text);
