/* Where each field of the kernel's structs lies, so that kernel.py can fill them in. */

#include "binding.h"

#include <stddef.h>

/* A number has the code of Python's `struct`, and an array has its NumPy type after a star. */
#define CODE(field)                                                                               \
    _Generic((field), int32_t: "i", int64_t: "q", uint64_t: "Q", float: "f", double: "d",         \
             float *: "*f4", const float *: "*f4", const double *: "*f8", const int8_t *: "*i1",  \
             const uint8_t *: "*u1", const int32_t *: "*i4", const uint64_t *: "*u8",             \
             const int64_t *: "*i8",                                                              \
             const Segment *const *: "*u8", const Keys *const *: "*u8", PyObject *: "O",          \
             const WordLayer *const *: "*u8", uint64_t *: "*u8", const Factors *: "*u4",          \
             void *: "O", default: "P")
#define F(name) {#name, offsetof(T, name), CODE(((T *)0)->name)}
#define LAYOUT(type, ...)                                                                         \
    {                                                                                             \
        typedef type T;                                                                           \
        const Field fields[] = {__VA_ARGS__};                                                     \
        for (const Field *f = fields; f < fields + sizeof fields / sizeof *f; f++)                \
            add(list, Py_BuildValue("(snsns)", #type, sizeof(T), f->name, f->offset, f->code));   \
    }

typedef struct {
    const char *name;
    size_t offset;
    const char *code;
} Field;

static void add(PyObject *list, PyObject *item) {
    if (list && item) PyList_Append(list, item);
    Py_DecRef(item);
}

/* Returns a list of (struct, its size, field, its offset, its code). */
PyObject *py_layouts(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *list = PyList_New(0);
    LAYOUT(OnDisk, F(sums), F(fail), F(start), F(size), F(descriptor), F(row_bytes))
    LAYOUT(Vectors, F(values), F(norms), F(bytes), F(centre), F(rows), F(dim), F(as_given),
           F(on_disk))
    LAYOUT(Column, F(by_row), F(by_place), F(lowest), F(highest), F(largest))
    LAYOUT(Dates, F(by_row), F(by_place), F(lowest), F(highest))
    LAYOUT(Labels, F(labels), F(starts), F(distinct), F(first_runs), F(run_lists), F(run_starts),
           F(places), F(below), F(rows), F(changed), F(row_count), F(distinct_count),
           F(first_holders), F(holders))
    LAYOUT(Panels, F(values), F(scales), F(centre), F(count), F(dim))
    LAYOUT(Longest, F(panels), F(rows), F(lengths), F(greatest))
    LAYOUT(Projection, F(directions), F(centre), F(dropped_error), F(max_dropped))
    LAYOUT(Strays, F(rows), F(count))
    LAYOUT(Lists, F(codes), F(faiss), F(factors), F(ids), F(sizes), F(starts), F(spreads), F(gains),
           F(noises), F(roundings), F(projection), F(centroids), F(routed), F(codebook), F(errors),
           F(count), F(parts), F(rows), F(entries), F(places), F(dim), F(subspaces), F(block_bytes),
           F(strays), F(twins))
    LAYOUT(StopRule, F(weights), F(ceiling), F(least), F(tolerance), F(per_strictness), F(margin),
           F(max_late), F(longest_page))
    LAYOUT(Costs, F(lists), F(per_result), F(in_order), F(selected), F(max_rescored),
           F(max_passed_over), F(all_by_faiss), F(max_strictness), F(boosted_strictness),
           F(read), F(sweep), F(read_per_result), F(max_depth), F(max_favoured))
    LAYOUT(Table, F(rows), F(scores), F(precise_scores), F(rows_on_disk), F(scores_on_disk),
           F(width))
    LAYOUT(Codes, F(blocks), F(factors), F(strays), F(starts))
    LAYOUT(Segment, F(vectors), F(costs), F(rows), F(live), F(lengths), F(lists), F(rule), F(table),
           F(longest), F(codes), F(panels), F(first), F(live_count))
    LAYOUT(Snapshot, F(segments), F(metric), F(segment_count), F(rows), F(dim), F(max_masked),
           F(positions), F(stored_rows), F(stored_positions))
    LAYOUT(Postings, F(entries), F(buckets), F(lengths), F(mean_length), F(documents),
           F(bucket_bits), F(length_bytes), F(marked_fields))
    LAYOUT(WordLayer, F(postings), F(rows), F(live), F(tallies), F(retired), F(retired_count))
    LAYOUT(Documents, F(layers), F(items), F(length), F(layer_count))
    LAYOUT(Rough, F(cosines), F(first), F(end), F(earlier), F(earlier_count), F(error), F(scales),
           F(scores))
    LAYOUT(Trace, F(checks), F(floor), F(wanted), F(more_checks), F(max_scanned))
    LAYOUT(Keys, F(text), F(starts), F(buckets), F(alias_rows), F(bucket_mask), F(rows))
    LAYOUT(Entries, F(names), F(latest), F(earlier), F(count))
    LAYOUT(KeyMap, F(table), F(respell), F(alive), F(later), F(added), F(first_added))
    LAYOUT(Searcher, F(snapshot), F(keys), F(user_keys), F(users), F(tail))
    return PyErr_Occurred() ? Py_DecRef(list), NULL : list;
}
