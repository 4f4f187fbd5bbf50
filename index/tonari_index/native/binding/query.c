/* From a checked query's keys to the kernel's rows, and from its page back to keys. */

#include "binding.h"

#include <stdlib.h>

/* These are the fields of a `CheckedQuery` that are read, beside the collectors' options. */
static const char *const FIELD_NAMES[] = {
    "positive", "negative", "user", "explain", "explained_by", "strategy", "exclude",
    "allow", "topn", "offset", "min_score", "exact", "keep_inputs", "pin", "now", "keyword_weight",
};
enum {
    POSITIVE, NEGATIVE, USER, EXPLAIN, EXPLAINED_BY, STRATEGY, EXCLUDE,
    ALLOW, TOPN, OFFSET, MIN_SCORE, EXACT, KEEP_INPUTS, PIN, NOW, KEYWORD_WEIGHT, FIELDS
};
/* These are the fields of kernel.py's `Resolved`, in order. */
enum { REQUIRED, FORBIDDEN, UNWANTED, LIMIT, TERMS, GROUPS, KEYWORDS, MAX_SCANNED, ROUGH, TRACE };

static Py_ssize_t field_places[FIELDS + MAX_COLLECTOR_OPTIONS];
static PyObject *stop_if_gone, *strictness_name;

/* (the place of each of CheckedQuery's fields by its name, stop_if_gone) */
PyObject *py_learn_fields(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    for (int32_t i = 0; i < FIELDS || COLLECTOR_OPTIONS[i - FIELDS]; i++) {
        const char *name = i < FIELDS ? FIELD_NAMES[i] : COLLECTOR_OPTIONS[i - FIELDS];
        if ((field_places[i] = PyLong_AsLong(PyDict_GetItemString(arguments[0], name))) < 0)
            return NULL;
    }
    stop_if_gone = Py_NewRef(arguments[1]);
    strictness_name = PyUnicode_InternFromString("overall_strictness");
    return strictness_name ? Py_NewRef(Py_None) : NULL;
}

enum { MAX_PARTS = 16 };

/* One call, with all the memory that it takes. */
typedef struct {
    const Searcher *searcher;
    PyObject *checked, *resolved;
    KernelQuery query;
    Keywords keywords;
    Page page;
    PythonHost host;
    Outcome outcome;
    int32_t unknown_filtered, part_count;
    int32_t *reason_places; /* in `positive` */
    double options[MAX_COLLECTOR_OPTIONS];
    void *parts[MAX_PARTS];
} Call;

static PyObject *field(const Call *c, int32_t name) {
    return PyTuple_GetItem(c->checked, field_places[name]);
}

static int32_t whole(PyObject *number) { return (int32_t)PyLong_AsLong(number); }

static int32_t size_of(PyObject *given) {
    return given == Py_None ? 0 : (int32_t)PyObject_Size(given);
}

/* Each step is taken only while the outcome is still FOUND. */
static bool fail(Call *c, Outcome outcome) {
    if (!c->outcome) c->outcome = outcome;
    return false;
}

static void *take(Call *c, size_t size, int64_t count) {
    void *part = c->parts[c->part_count++] = malloc(size * (size_t)count + 1);
    return part ? part : (fail(c, OUT_OF_MEMORY), NULL);
}

/* A row's vector is in the first segment, unless it was written since. */
static int32_t position_of(const Searcher *searcher, int32_t row) {
    const Snapshot *snapshot = searcher->snapshot;
    const Segment *first = *snapshot->segments;
    if (row < first->vectors->rows && (!first->live || holds(first->live, row))) return row;
    PyObject *name = PyLong_FromLong(row);
    int32_t entry = find_entry(searcher->tail, name);
    Py_DecRef(name);
    return entry < 0 ? snapshot->positions[row] : snapshot->stored_positions + entry;
}

static Input item_input(const Searcher *searcher, int32_t row, double weight) {
    int32_t position = position_of(searcher, row);
    const Snapshot *snapshot = searcher->snapshot;
    const Segment *segment = snapshot->segments[segment_number(snapshot, position)];
    return stored_input(segment->vectors, position - segment->first, weight, row);
}

/* A vector of zeros has no direction, but it is a point. */
static void check_usable(Call *c, Input input) {
    if (!input.norm && !is_distance(c->searcher->snapshot->metric)) fail(c, BAD_INPUT);
}

/* Reads a row, a vector, or a (unit vector, length) pair. Returns false for a key. */
static bool read_unkeyed(Call *c, PyObject *value, Input *input) {
    if (value->type == &PyLong_Type)
        return *input = item_input(c->searcher, whole(value), input->weight), true;
    if (value->type == &PyTuple_Type) {
        input->norm = PyFloat_AsDouble(PyTuple_GetItem(value, 1));
        value = PyTuple_GetItem(value, 0);
    }
    if (!PyObject_CheckBuffer(value)) return false;
    Py_ssize_t bytes;
    input->vector = values_of(value, &bytes);
    if (bytes != c->searcher->snapshot->dim * (Py_ssize_t)sizeof(float)) fail(c, BAD_INPUT);
    return true;
}

static void read_inputs(Call *c, PyObject *terms, int32_t count, double sign, Input *inputs) {
    PyObject *keys[KEY_GROUP];
    int32_t rows[KEY_GROUP], places[KEY_GROUP], waiting = 0;
    for (int32_t i = 0; i < count && !c->outcome; i++) {
        PyObject *term = PyList_GetItem(terms, i), *value = PyTuple_GetItem(term, 0);
        inputs[i] = (Input){NULL, 1, sign * PyFloat_AsDouble(PyTuple_GetItem(term, 1)), -1};
        if (value->type == &PyUnicode_Type || !read_unkeyed(c, value, inputs + i))
            keys[waiting] = value, places[waiting++] = i;
        if (!waiting || (waiting < KEY_GROUP && i + 1 < count)) continue;
        if (find_few(c->searcher->keys, keys, waiting, rows)) fail(c, BAD_INPUT);
        while (waiting-- && !c->outcome) {
            Input *input = inputs + places[waiting];
            check_usable(c, *input = item_input(c->searcher, rows[waiting], input->weight));
        }
        waiting = 0;
    }
}

static void read_user(Call *c, PyObject *user, Input *input) {
    const Vectors *users = c->searcher->users;
    PyObject *key = PyTuple_GetItem(user, 0);
    int32_t row;
    if (!users || find_few(c->searcher->user_keys, &key, 1, &row)) return (void)fail(c, BAD_INPUT);
    double weight = PyFloat_AsDouble(PyTuple_GetItem(user, 1));
    check_usable(c, *input = stored_input(users, row, weight, -1));
}

/* The reasons are the positive keys, or else the vectors that a router gives in their place. */
static void read_reasons(Call *c, int32_t keyed) {
    PyObject *given = field(c, EXPLAINED_BY);
    int32_t routed = size_of(given), count = routed ? routed : keyed;
    Input *reasons = take(c, sizeof(Input), count);
    c->reason_places = take(c, sizeof(int32_t), count);
    read_inputs(c, given, routed, 1, reasons);
    for (int32_t i = 0; i < count && !c->outcome; i++) {
        Input input = routed ? reasons[i] : c->query.inputs[i];
        if (!routed && (input.row < 0 || input.weight <= 0)) continue;
        c->reason_places[c->query.reason_count] = i, reasons[c->query.reason_count++] = input;
    }
    c->query.reasons = reasons;
}

static void read_all_inputs(Call *c) {
    PyObject *positive = field(c, POSITIVE), *negative = field(c, NEGATIVE), *user = field(c, USER);
    int32_t named = (int32_t)PyList_Size(positive), negatives = (int32_t)PyList_Size(negative);
    KernelQuery *query = &c->query;
    query->positives = named + (user != Py_None), query->input_count = query->positives + negatives;
    Input *inputs = take(c, sizeof(Input), query->input_count);
    if (!(query->inputs = inputs)) return;
    read_inputs(c, positive, named, 1, inputs);
    if (user != Py_None) read_user(c, user, inputs + named);
    read_inputs(c, negative, negatives, -1, inputs + query->positives);
    if (field(c, EXPLAIN) == Py_True && !c->outcome) read_reasons(c, named);
    PyObject *strategy = field(c, STRATEGY);
    query->strategy = !PyUnicode_CompareWithASCIIString(strategy, "mean")   ? MEAN
                      : !PyUnicode_CompareWithASCIIString(strategy, "best") ? BEST
                                                                            : COSMUL;
}

/* `keys` is a list of keys, or an array of rows. Returns how many were unknown. */
static int32_t rows_of_keys(Call *c, PyObject *keys, int32_t count, int32_t *rows) {
    if (!count || c->outcome) return 0;
    if (PyObject_CheckBuffer(keys))
        return memcpy(rows, rows_in(keys).rows, sizeof(int32_t) * (size_t)count), 0;
    int32_t unknown = find_rows(c->searcher->keys, keys, count, rows);
    return unknown < 0 ? fail(c, INTERRUPTED) : unknown;
}

static const uint64_t **read_bitmaps(Call *c, int32_t name, int32_t *count) {
    PyObject *given = PyTuple_GetItem(c->resolved, name);
    const uint64_t **bitmaps = (*count = size_of(given)) ? take(c, 8, *count) : NULL;
    for (int32_t i = 0; bitmaps && i < *count; i++)
        bitmaps[i] = values_of(PyList_GetItem(given, i), NULL);
    return bitmaps;
}

/* The inputs are excluded too, but for kept ones. Only the query's own keys count as unknown. */
static void read_filter(Call *c) {
    PyObject *exclude = field(c, EXCLUDE), *allow = field(c, ALLOW);
    PyObject *unwanted = PyTuple_GetItem(c->resolved, UNWANTED);
    int32_t own = size_of(exclude), more = size_of(unwanted), allowed = size_of(allow);
    int32_t *rows = take(c, sizeof(int32_t), (int64_t)allowed + own + more + c->query.input_count);
    if (c->outcome) return;
    int32_t *excluded = rows + allowed, count = own + more;
    c->unknown_filtered =
        rows_of_keys(c, allow, allowed, rows) + rows_of_keys(c, exclude, own, excluded);
    rows_of_keys(c, unwanted, more, excluded + own);
    c->query.keeps_inputs = field(c, KEEP_INPUTS) == Py_True;
    for (int32_t i = c->query.keeps_inputs ? c->query.positives : 0; i < c->query.input_count; i++)
        count += (excluded[count] = c->query.inputs[i].row) >= 0;
    Filter *filter = &c->query.filter;
    *filter = (Filter){.limit = whole(PyTuple_GetItem(c->resolved, LIMIT)),
                       .excluded = {excluded, count},
                       .allowed = {allow == Py_None ? NULL : rows, allowed}};
    filter->required = read_bitmaps(c, REQUIRED, &filter->required_count);
    filter->forbidden = read_bitmaps(c, FORBIDDEN, &filter->forbidden_count);
}

static void read_terms(Call *c) {
    PyObject *given = PyTuple_GetItem(c->resolved, TERMS);
    if (!size_of(given)) return;
    int32_t segments = c->searcher->snapshot->segment_count;
    void *room = take(c, 1, (int64_t)room_for_terms(given, segments));
    if (room) c->query.terms = terms_in(given, segments, field(c, NOW), room);
}

static void read_keywords(Call *c) {
    PyObject *asked = PyTuple_GetItem(c->resolved, KEYWORDS);
    if (asked == Py_None) return;
    c->keywords = keywords_in(asked, PyFloat_AsDouble(field(c, KEYWORD_WEIGHT)));
    c->query.keywords = &c->keywords;
}

/* Each pin is a rank and a key or, for a merge, a row. An unknown key is left out. */
static void read_pins(Call *c) {
    PyObject *given = field(c, PIN);
    int32_t count = size_of(given), *known = &c->query.collecting.pin_count;
    Pin *pins = count ? take(c, sizeof(Pin), count) : NULL;
    for (int32_t i = 0, row; i < count && !c->outcome; i++) {
        PyObject *pin = PyTuple_GetItem(given, i), *key = PyTuple_GetItem(pin, 1);
        if (!c->searcher) row = whole(key);
        else if (find_few(c->searcher->keys, &key, 1, &row)) continue;
        int32_t position = c->searcher ? position_of(c->searcher, row) : row;
        pins[(*known)++] = (Pin){whole(PyTuple_GetItem(pin, 0)), row, position};
    }
    c->query.collecting.pins = pins;
}

/* Also makes room for a page of up to `rows`. */
static void read_collecting(Call *c, PyObject *groups, int32_t rows) {
    for (int32_t i = 0; COLLECTOR_OPTIONS[i]; i++)
        c->options[i] = PyFloat_AsDouble(field(c, FIELDS + i));
    c->query.collecting = (Collecting){whole(field(c, TOPN)), whole(field(c, OFFSET)),
                                       values_of(groups, NULL), c->options};
    read_pins(c);
    int64_t room = page_room(&c->query.collecting, rows);
    double *scores = take(c, sizeof(double) + 3 * sizeof(int32_t), room);
    int32_t *rest = scores ? (int32_t *)(scores + room) : NULL;
    if (rest) c->page = (Page){rest, scores, (float *)(rest + room), rest + 2 * room};
}

static void begin(Call *c, const Searcher *searcher, PyObject *checked) {
    c->searcher = searcher, c->checked = checked, c->outcome = FOUND, c->part_count = 0;
    c->host = python_host(stop_if_gone), c->page = (Page){0};
    c->query = (KernelQuery){.min_similarity = -INFINITY, .host = &c->host.host};
}

/* `answer` makes the value of a call that succeeded. Any other gives (outcome, query length). */
static PyObject *end(Call *c, PyObject *(*answer)(const Call *c)) {
    take_gil_back(&c->host);
    PyObject *value = PyErr_Occurred()              ? NULL
                      : c->outcome == OUT_OF_MEMORY ? PyErr_NoMemory()
                      : c->outcome ? Py_BuildValue("(id)", c->outcome, c->page.query_length)
                                   : answer(c);
    while (c->part_count) free(c->parts[--c->part_count]);
    return value;
}

static PyObject *bytes_if(bool is_written, const void *values, size_t size) {
    return is_written ? bytes_of(values, size) : Py_NewRef(Py_None);
}

/* Returns the fields of kernel.py's `Found`. */
static PyObject *found_page(const Call *c) {
    const Page *page = &c->page;
    const KeyMap *keys = c->searcher ? c->searcher->keys : NULL;
    size_t count = c->query.trace ? 0 : (size_t)page->count;
    for (size_t i = 0; c->query.reason_count && i < count; i++)
        page->reasons[i] = c->reason_places[page->reasons[i]];
    bool has_bonuses = c->query.terms.count || c->query.keywords;
    PyObject *fields[] = {
        PyLong_FromLong(FOUND),
        keys ? keys_of(keys, (Rows){page->rows, (int32_t)count}, page->scores)
             : bytes_of(page->scores, sizeof(double) * count),
        bytes_of(page->rows, sizeof(int32_t) * count),
        PyLong_FromLong(page->plan),
        PyLong_FromLong(c->query.trace ? page->count : c->unknown_filtered),
        bytes_if(has_bonuses, page->similarities, sizeof(float) * count),
        bytes_if(c->query.reason_count, page->reasons, sizeof(int32_t) * count),
    };
    PyObject *found = PyTuple_New(sizeof fields / sizeof *fields);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        found ? (void)PyTuple_SetItem(found, (Py_ssize_t)i, fields[i]) : Py_DecRef(fields[i]);
    return PyErr_Occurred() ? Py_DecRef(found), NULL : found;
}

static void *struct_in(PyObject *tuple, int32_t name) {
    PyObject *address = PyTuple_GetItem(tuple, name);
    return address == Py_None ? NULL : PyLong_AsVoidPtr(address);
}

/* (Searcher, CheckedQuery, Resolved) */
PyObject *py_search(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Call c;
    begin(&c, PyLong_AsVoidPtr(arguments[0]), arguments[1]);
    c.resolved = arguments[2];
    read_all_inputs(&c);
    if (!c.outcome) read_filter(&c);
    read_terms(&c), read_keywords(&c);
    read_collecting(&c, PyTuple_GetItem(c.resolved, GROUPS), c.searcher->snapshot->rows);
    KernelQuery *query = &c.query;
    if (field(&c, MIN_SCORE) != Py_None)
        query->min_similarity = PyFloat_AsDouble(field(&c, MIN_SCORE));
    PyObject *strictness = PyObject_GetAttr(c.checked, strictness_name);
    if (strictness) query->strictness = PyFloat_AsDouble(strictness), Py_DecRef(strictness);
    query->rough = struct_in(c.resolved, ROUGH), query->trace = struct_in(c.resolved, TRACE);
    query->exact = field(&c, EXACT) == Py_True || query->rough;
    query->max_scanned = whole(PyTuple_GetItem(c.resolved, MAX_SCANNED));
    if (!c.outcome && !PyErr_Occurred()) c.outcome = search(c.searcher->snapshot, query, &c.page);
    return end(&c, found_page);
}

static PyObject *found_count(const Call *c) { return Py_BuildValue("(ii)", FOUND, c->page.count); }

/* (Searcher, CheckedQuery, room for a vector of each input and one more) */
PyObject *py_query_vectors(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Call c;
    begin(&c, PyLong_AsVoidPtr(arguments[0]), arguments[1]);
    read_all_inputs(&c);
    float *vectors = values_of(arguments[2], NULL);
    if (!c.outcome) c.outcome = query_vectors(c.searcher->snapshot, &c.query, vectors, &c.page);
    return end(&c, found_count);
}

/* (CheckedQuery, scores, groups or None, a Metric, vectors in its form or None) */
PyObject *py_merge(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Call c;
    begin(&c, NULL, arguments[0]);
    Py_ssize_t score_bytes, bytes;
    double *scores = values_of(arguments[1], &score_bytes);
    const Metric *metric = PyLong_AsVoidPtr(arguments[3]);
    Vectors vectors = {values_of(arguments[4], &bytes), .rows = (int32_t)(score_bytes / 8),
                       .as_given = is_distance(metric)};
    vectors.dim = (int32_t)(bytes / 4 / MAX(vectors.rows, 1)), c.unknown_filtered = 0;
    read_collecting(&c, arguments[2], vectors.rows);
    if (!c.outcome) c.outcome = merge(&c.query, metric, &vectors, scores, &c.page);
    return end(&c, found_page);
}

/* (Searcher, rows, strictness, width, room for the table's rows, and for its scores) */
PyObject *py_fill_table(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Call c;
    begin(&c, PyLong_AsVoidPtr(arguments[0]), NULL);
    c.outcome = fill_table(c.searcher->snapshot, rows_in(arguments[1]),
                           PyFloat_AsDouble(arguments[2]), whole(arguments[3]), &c.host.host,
                           values_of(arguments[4], NULL), values_of(arguments[5], NULL));
    return end(&c, found_count);
}
