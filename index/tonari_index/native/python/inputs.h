/* From a query's inputs to the vector that is searched for, as search/inputs.py has it.
 *
 * Only inputs that are plainly right are read here. For any other, Python finds the meaning or the
 * message. The caller holds the GIL. */

#pragma once

#include "changes.h"

/* As in search/inputs.py. */
static const double CANCELLED = 1e-6, ROUNDING = 3e-7;

typedef struct {
    PyObject *array; /* NULL for a key */
    int32_t row;
    double weight;   /* below zero for a negative */
    Held held;       /* of a key */
} Input;

/* How many inputs `positive` or `negative` holds, or -1. */
static Py_ssize_t count_inputs(const KeyedPlans *index, PyObject *given) {
    if (given == Py_None) return 0;
    if (is_exactly(given, &PyList_Type)) return PyList_Size(given);
    return is_exactly(given, &PyUnicode_Type) || is_exactly(given, index->array_type) ? 1 : -1;
}

/* Takes any `(value, weight)` apart. NULL if the weight is not a finite float. */
static PyObject *read_weight(PyObject *item, double *weight) {
    *weight = 1;
    if (!is_exactly(item, &PyTuple_Type)) return item;
    if (PyTuple_Size(item) != 2 || !is_exactly(PyTuple_GetItem(item, 1), &PyFloat_Type))
        return NULL;
    *weight = PyFloat_AsDouble(PyTuple_GetItem(item, 1));
    return isfinite(*weight) ? PyTuple_GetItem(item, 0) : NULL;
}

/* False unless each is an array, or the key of a row that is not zeros. */
static bool read_inputs(const KeyedPlans *index, PyObject *given, int32_t count, double sign,
                        Input *inputs) {
    bool is_list = count && is_exactly(given, &PyList_Type);
    for (int32_t first = 0; first < count; first += KEY_GROUP) {
        Spelling keys[KEY_GROUP];
        PyObject *values[KEY_GROUP];
        int32_t rows[KEY_GROUP], key_count = 0, end = MIN(count, first + KEY_GROUP);
        for (int32_t i = first; i < end; i++) {
            double weight;
            PyObject *value = read_weight(is_list ? PyList_GetItem(given, i) : given, &weight);
            if (!value || (sign < 0 && weight < 0)) return false;
            PyObject *array = is_exactly(value, index->array_type) ? value : NULL;
            inputs[i] = (Input){array, -1, sign * weight};
            values[i - first] = value;
            if (!array && !read_key(value, keys + key_count++)) return false;
        }
        find_group(index->keys, keys, key_count, rows);
        for (int32_t i = first, at = 0; i < end; i++) {
            if (inputs[i].array) continue;
            int32_t row = rows[at++];
            if (!settle_row(index, values[i - first], &row) || row < 0) return false;
            inputs[i].row = row, inputs[i].held = held_by(index, row);
            if (!inputs[i].held.unit) return false;
            __builtin_prefetch(inputs[i].held.norm);
            __builtin_prefetch(inputs[i].held.unit);
        }
    }
    for (int32_t i = 0; i < count; i++)
        if (!inputs[i].array && !*inputs[i].held.norm) return false;
    return true;
}

/* False unless it is `dim` values of float32, one after another. */
static bool copy_array(PyObject *array, int32_t dim, float *vector) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_FORMAT | PyBUF_ND)) return false;
    bool fits = view.ndim == 1 && view.shape[0] == dim && !strcmp(view.format, "f");
    if (fits) memcpy(vector, view.buf, sizeof(float) * (size_t)dim);
    PyBuffer_Release(&view);
    return fits;
}

/* Writes their weighted mean: of length 1 or, `by_dot`, of the vectors as the source had them.
 * `total` is room for as many doubles. False if they cancel, or are not finite. */
static bool write_mean(int32_t dim, const Input *inputs, int32_t count, bool by_dot,
                       double *restrict total, float *mean) {
    enum { INPUTS_AHEAD = 4 };
    double largest = 0, strength = 0, size = 0, squares = 0;
    for (int32_t i = 0; i < count; i++) largest = MAX(largest, fabs(inputs[i].weight));
    memset(total, 0, sizeof(double) * (size_t)dim);
    for (int32_t i = -INPUTS_AHEAD; i < count && largest; i++) {
        if (i + INPUTS_AHEAD < count && !inputs[i + INPUTS_AHEAD].array)
            fetch(inputs[i + INPUTS_AHEAD].held.unit, dim * (int32_t)sizeof(float));
        if (i < 0) continue;
        Input input = inputs[i];
        if (input.array && !copy_array(input.array, dim, mean)) return false;
        const float *vector = input.array ? mean : input.held.unit;
        double weight = input.weight / largest;
        double norm = by_dot && !input.array ? *input.held.norm : 1;
        for (int32_t j = 0; j < dim; j++) total[j] += weight * (vector[j] * norm);
        strength += fabs(weight);
        size += fabs(weight) * (input.array ? sqrt(squared_length(vector, dim)) : norm);
    }
    for (int32_t j = 0; j < dim; j++) squares += total[j] * total[j];
    double length = sqrt(squares);
    if (!(length > size * CANCELLED && isfinite(length))) return false;
    double divisor = by_dot ? strength : fabs(length - 1) < ROUNDING ? 1 : length;
    for (int32_t j = 0; j < dim; j++) mean[j] = (float)(total[j] / divisor);
    return true;
}
