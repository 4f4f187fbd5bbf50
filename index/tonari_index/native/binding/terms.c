/* From a checked query's boosts to the kernel's score terms. */

#include "binding.h"

#include "../lanes.h"

/* These are the fields of a `Boost`, in order. */
enum { ATTRIBUTE, LOG, WEIGHT, HALF_LIFE, VALUES };

/* Within these, no age times a rate is NaN. */
static const double MIN_RATE = 1e-300, MAX_RATE = 1e300, MICROSECONDS = 1e6;

static PyObject *boost_field(PyObject *given, int32_t t, int32_t name) {
    return PyTuple_GetItem(PyTuple_GetItem(PyList_GetItem(given, t), 0), name);
}

/* Nearly every label is not favoured, and should meet an empty bucket at once. */
static size_t buckets_for(size_t labels) {
    return (size_t)16 << (64 - __builtin_clzll(labels | 1));
}

static size_t room_for_labels(PyObject *values) {
    size_t count = values == Py_None ? 0 : (size_t)PyTuple_Size(values);
    return values == Py_None ? 0 : sizeof(Favoured) * count + sizeof(int16_t) * buckets_for(count);
}

size_t room_for_terms(PyObject *given, int32_t segments) {
    size_t room = 0;
    for (int32_t t = 0; t < PyList_Size(given); t++)
        room += sizeof(Term) + sizeof(TermColumn) * (size_t)segments +
                room_for_labels(boost_field(given, t, VALUES));
    return room;
}

static Term label_term(PyObject *values, Favoured *favoured) {
    int32_t count = (int32_t)PyTuple_Size(values), mask = (int32_t)buckets_for((size_t)count) - 1;
    int16_t *buckets = memset(favoured + count, 0xFF, sizeof(int16_t) * ((size_t)mask + 1));
    Term term = {BY_LABEL, .favoured = favoured, buckets, count, mask};
    for (int16_t i = 0; i < count; i++) {
        PyObject *pair = PyTuple_GetItem(values, i);
        uint64_t at = favoured[i].label = PyObject_Hash(PyTuple_GetItem(pair, 0));
        term.weight += fabs(favoured[i].weight = PyFloat_AsDouble(PyTuple_GetItem(pair, 1)));
        while (buckets[at & mask] >= 0) at++;
        buckets[at & mask] = i;
    }
    return term;
}

static Term date_term(double weight, double half_life, PyObject *now) {
    double rate = MIN(MAX(1 / (half_life * MICROSECONDS), MIN_RATE), MAX_RATE);
    return (Term){BY_DATE, weight, round(PyFloat_AsDouble(now) * MICROSECONDS), rate};
}

Terms terms_in(PyObject *given, int32_t segments, PyObject *now, void *room) {
    int32_t count = (int32_t)PyList_Size(given);
    Term *each = room;
    TermColumn *columns = (TermColumn *)(each + count);
    char *rest = (char *)(columns + (int64_t)count * segments);
    for (int32_t t = 0; t < count; t++) {
        PyObject *values = boost_field(given, t, VALUES), *own = PyList_GetItem(given, t);
        double weight = PyFloat_AsDouble(boost_field(given, t, WEIGHT));
        double half_life = PyFloat_AsDouble(boost_field(given, t, HALF_LIFE));
        each[t] = values != Py_None ? label_term(values, (Favoured *)rest)
                  : half_life       ? date_term(weight, half_life, now)
                                    : (Term){BY_NUMBER, weight};
        rest += room_for_labels(values);
        for (int32_t at = 0; at < segments; at++)
            columns[at * count + t].numbers = PyLong_AsVoidPtr(PyTuple_GetItem(own, 1 + at));
    }
    return (Terms){each, columns, count};
}
