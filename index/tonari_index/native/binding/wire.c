/* A page's keys and scores in protobuf's binary form, as search.proto's `Result` has them. */

#include "binding.h"

#include <stdlib.h>

/* A tag is a field's number, and then how its value is written. */
enum { NEIGHBOR = 1 << 3 | 2, KEY = 1 << 3 | 2, SCORE = 2 << 3 | 5, PRECISE_SCORE = 5 << 3 | 1 };
/* A neighbour's tags, lengths and scores take fewer bytes than this. */
enum { BESIDE_KEY = 40, USUAL_KEY = 24 };

static uint8_t *write_length(uint8_t *to, uint8_t tag, size_t length) {
    for (*to++ = tag; length > 127; length >>= 7) *to++ = (uint8_t)length | 128;
    *to++ = (uint8_t)length;
    return to;
}

static uint8_t *write_number(uint8_t *to, uint8_t tag, const void *number, size_t size) {
    *to++ = tag;
    return (uint8_t *)memcpy(to, number, size) + size;
}

static uint8_t *write_neighbor(uint8_t *to, const char *key, size_t size, double precise) {
    float score = (float)precise;
    uint8_t head[BESIDE_KEY];
    size_t length = (size_t)(write_length(head, KEY, size) - head) + size + 1 + sizeof score;
    if (score != precise) length += 1 + sizeof precise;
    to = write_length(write_length(to, NEIGHBOR, length), KEY, size);
    to = write_number((uint8_t *)memcpy(to, key, size) + size, SCORE, &score, sizeof score);
    return score != precise ? write_number(to, PRECISE_SCORE, &precise, sizeof precise) : to;
}

PyObject *py_encode_pairs(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Py_ssize_t pairs = PyList_Size(arguments[0]), size;
    size_t used = 0, room = 0;
    uint8_t *bytes = NULL;
    for (Py_ssize_t at = 0; at < pairs; at++) {
        PyObject *pair = PyList_GetItem(arguments[0], at), *score = PyTuple_GetItem(pair, 1);
        const char *key = score ? PyUnicode_AsUTF8AndSize(PyTuple_GetItem(pair, 0), &size) : NULL;
        if (!key) break;
        if (used + (size_t)size + BESIDE_KEY > room) {
            room = 2 * (used + (size_t)size) + (size_t)(pairs - at) * (BESIDE_KEY + USUAL_KEY);
            uint8_t *larger = realloc(bytes, room);
            if (!larger) return free(bytes), PyErr_NoMemory();
            bytes = larger;
        }
        uint8_t *end = write_neighbor(bytes + used, key, (size_t)size, PyFloat_AsDouble(score));
        used = (size_t)(end - bytes);
    }
    PyObject *encoded = PyErr_Occurred() ? NULL : bytes_of(bytes, used);
    free(bytes);
    return encoded;
}
