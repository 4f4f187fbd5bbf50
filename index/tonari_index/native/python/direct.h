/* One call from a query's own objects to its page. It declines whatever is unusual or wrong. */

#pragma once

#include "../plans.h"
#include "inputs.h"
#include "sparing.h"

/* Past these, Python's share of the time is nothing, and it lets other threads have a turn. */
enum { MAX_INPUTS = 4096, MAX_RESULTS = 4096, MAX_KEYS = 1 << 16 };

/* The arguments, in order. */
typedef struct {
    PyObject *positive, *negative, *topn, *exclude, *allow, *user, *filter, *most_scanned;
    PyObject *most_counted; /* the unknown keys of a longer `exclude` may go uncounted */
} Asked;

/* One call's sizes, its memory, and the question that they become. */
typedef struct {
    const KeyedPlans *index;
    int32_t positives, input_count, excluded, allowed; /* `allowed` is -1 for all */
    int32_t arrays; /* among the inputs, once those are read */
    Input *inputs;
    double *total, *scores;
    float *mean, *unit;
    int32_t *listed, *rows;
    uint64_t *bitmap, *in_files;
    Scoring scoring, slot_scoring;
    Question question;
    int32_t table_row;
    Misses misses;
} Call;

/* How many keys `exclude` or `allow` holds, or -1. */
static Py_ssize_t count_keys(PyObject *given) {
    if (is_exactly(given, &PyList_Type)) return PyList_Size(given);
    return is_exactly(given, &PyTuple_Type) && !PyTuple_Size(given) ? 0 : -1;
}

static inline int32_t rows_of(const KeyedPlans *index) {
    return index->changes ? index->changes->rows : index->plans->vectors->rows;
}

static bool read_sizes(Call *c, const Asked *asked) {
    Py_ssize_t positives = count_inputs(c->index, asked->positive);
    Py_ssize_t negatives = count_inputs(c->index, asked->negative);
    Py_ssize_t excluded = asked->exclude == Py_None ? 0 : count_keys(asked->exclude);
    Py_ssize_t allowed = asked->allow == Py_None ? 0 : count_keys(asked->allow);
    long topn = is_exactly(asked->topn, &PyLong_Type) ? PyLong_AsLong(asked->topn) : -1;
    if ((positives | negatives | excluded | allowed) < 0) return false;
    if (topn < 1 || topn > MAX_RESULTS - c->index->offset) return false;
    if (positives + negatives > MAX_INPUTS || excluded + allowed > MAX_KEYS) return false;
    c->positives = (int32_t)positives, c->input_count = (int32_t)(positives + negatives);
    c->excluded = (int32_t)excluded, c->allowed = asked->allow == Py_None ? -1 : (int32_t)allowed;
    c->question.topn = MIN((int32_t)topn + c->index->offset, rows_of(c->index));
    c->question.most_scanned = (int32_t)PyLong_AsLong(asked->most_scanned);
    /* Inputs, or a user, but not both. */
    return c->question.topn && (asked->user == Py_None) == (c->input_count > 0);
}

static inline size_t words_of(const Call *c) { return ((size_t)rows_of(c->index) + 63) / 64; }

static inline bool has_long_list(const Call *c) {
    return c->input_count - c->arrays + c->excluded > c->index->plans->costs->most_masked;
}

/* Returns where the parts end. */
static uintptr_t lay_out(Call *c, uintptr_t at) {
    size_t dim = (size_t)c->index->plans->vectors->dim, topn = (size_t)c->question.topn;
    c->inputs = take(&at, sizeof(Input) * (size_t)c->input_count);
    c->total = take(&at, sizeof(double) * dim);
    c->mean = take(&at, sizeof(float) * dim);
    c->unit = take(&at, sizeof(float) * dim);
    c->scores = take(&at, sizeof(double) * topn);
    c->rows = take(&at, sizeof(int32_t) * topn);
    size_t listed = (size_t)(c->input_count + c->excluded + MAX(c->allowed, 0));
    c->listed = take(&at, sizeof(int32_t) * listed);
    c->bitmap = take(&at, c->allowed >= 0 || has_long_list(c) ? sizeof(uint64_t) * words_of(c) : 0);
    c->in_files = take(&at, c->index->changes ? sizeof(uint64_t) * words_of(c) : 0);
    return at;
}

static bool aim(Call *c, const float *vector, double norm) {
    const Plans *plans = c->index->plans;
    c->question.vector = plans->lengths ? c->unit : vector;
    c->question.scoring = plans->lengths ? &c->scoring : NULL;
    return !plans->lengths || aim_by_dot(plans, vector, norm, c->unit, &c->scoring);
}

static bool aim_at_user(Call *c, PyObject *user) {
    const Vectors *users = c->index->users;
    double weight;
    Spelling key;
    int32_t row;
    if (!users || !(user = read_weight(user, &weight)) || weight != 1 || !read_key(user, &key))
        return false;
    find_group(c->index->user_keys, &key, 1, &row);
    return row >= 0 && users->norms[row] && aim(c, row_vector(users, row), users->norms[row]);
}

static bool aim_at_inputs(Call *c, const Asked *asked) {
    const Plans *plans = c->index->plans;
    Input *inputs = c->inputs;
    int32_t count = c->input_count, positives = c->positives;
    if (!read_inputs(c->index, asked->positive, positives, 1, inputs) ||
        !read_inputs(c->index, asked->negative, count - positives, -1, inputs + positives))
        return false;
    for (int32_t i = 0; i < count; i++) c->arrays += (c->listed[i] = inputs[i].row) < 0;
    if (count == 1 && positives && !inputs->array && inputs->weight > 0) {
        c->table_row = is_unchanged(c->index, inputs->row) ? inputs->row : -1;
        return aim(c, inputs->held.unit, *inputs->held.norm);
    }
    return write_mean(plans->vectors->dim, inputs, count, plans->lengths, c->total, c->mean) &&
           aim(c, c->mean, 1);
}

static bool read_keys(Call *c, const Asked *asked) {
    int32_t *excluded = c->listed + c->input_count, *allowed = excluded + c->excluded;
    return find_live_rows(c->index, asked->exclude, c->excluded, excluded, &c->misses) &&
           find_live_rows(c->index, asked->allow, MAX(c->allowed, 0), allowed, &c->misses);
}

static bool read_filter(PyObject *given, Py_buffer *filter) {
    return given == Py_None || !PyObject_GetBuffer(given, filter, PyBUF_SIMPLE);
}

/* As search/eligible.py does. `filter` may be NULL. */
static void settle_eligible(Call *c, const uint64_t *filter) {
    int32_t rows = rows_of(c->index), masked = c->input_count + c->excluded;
    size_t words = words_of(c);
    if (c->allowed >= 0) {
        memset(c->bitmap, 0, sizeof(uint64_t) * words);
        mark_rows((uint8_t *)c->bitmap, c->listed + masked, c->allowed, true);
        for (size_t i = 0; filter && i < words; i++) c->bitmap[i] &= filter[i];
        filter = c->bitmap;
    } else if (has_long_list(c)) {
        filter = filter ? memcpy(c->bitmap, filter, sizeof(uint64_t) * words)
                        : memset(c->bitmap, 0xFF, sizeof(uint64_t) * words);
    }
    if (has_long_list(c)) mark_rows((uint8_t *)c->bitmap, c->listed, masked, false), masked = 0;
    c->question.eligible = (Eligible){(const uint8_t *)filter, c->listed, masked, rows};
    int64_t about = filter ? 0 : rows;
    for (size_t i = 0; filter && i < words; i++) about += __builtin_popcountll(filter[i]);
    c->question.about = (int32_t)MIN(about, INT32_MAX);
}

/* The question, as it is put to the files of a live index. */
static Question of_files(const Call *c) {
    const Changes *changes = c->index->changes;
    Question q = c->question;
    q.eligible.limit = c->index->plans->vectors->rows;
    q.topn = MIN(q.topn, q.eligible.limit), q.about = MIN(q.about, q.eligible.limit);
    if (q.eligible.bitmap) {
        const uint64_t *asked = (const void *)q.eligible.bitmap;
        const uint64_t *left = changes->unchanged ? (const void *)changes->unchanged : asked;
        int64_t about = 0;
        for (int32_t i = 0; i < ((int64_t)q.eligible.limit + 63) / 64; i++)
            about += __builtin_popcountll(c->in_files[i] = asked[i] & left[i]);
        q.eligible.bitmap = (const uint8_t *)c->in_files, q.about = (int32_t)MIN(about, INT32_MAX);
    } else if (changes->unchanged) {
        q.eligible.bitmap = changes->unchanged, q.about = changes->unchanged_count;
    }
    return q;
}

/* Returns the page's length. */
static int32_t find_page(Call *c, int32_t *plan) {
    const Plans *plans = c->index->plans;
    const Changes *changes = c->index->changes;
    Question q = changes ? of_files(c) : c->question;
    int32_t length = q.topn ? DECLINED : 0;
    *plan = q.topn ? PLAN_TABLE : PLAN_EXACT;
    if (plans->table && c->table_row >= 0)
        length = read_table(plans->table, c->table_row, &q.eligible, q.topn, c->rows, c->scores);
    /* Giving up the GIL would cost more than that. */
    if (length != DECLINED && !changes) return length;
    void *thread = PyEval_SaveThread();
    if (length == DECLINED) length = search_or_scan(plans, &q, c->rows, c->scores, plan);
    if (changes && length >= 0) {
        c->slot_scoring = c->scoring, c->slot_scoring.lengths = changes->lengths;
        c->question.scoring = plans->lengths ? &c->slot_scoring : NULL;
        bool exactly = *plan == PLAN_EXACT || !plans->lists;
        length = add_changed(changes, &c->question, exactly, length, c->rows, c->scores);
    }
    PyEval_RestoreThread(thread);
    return length;
}

/* Whether that gave the page. */
static bool spare_look_ups(Call *c, const Asked *asked, int32_t *plan) {
    const Plans *plans = c->index->plans;
    if (c->allowed >= 0 || asked->filter != Py_None) return false;
    if (c->excluded <= PyLong_AsLong(asked->most_counted)) return false;
    Neighbours best;
    best.count = 0;
    if (plans->table && c->table_row >= 0) {
        *plan = PLAN_TABLE;
        copy_from_table(plans->table, c->table_row, &best);
    } else if (plans->longest) {
        *plan = PLAN_EXACT;
        c->question.eligible = (Eligible){NULL, c->listed, c->input_count, plans->vectors->rows};
        find_among_longest(plans, &c->question, c->excluded, &best);
    }
    return write_unlisted(&best, c->index->keys, asked->exclude, c->question.topn, c->rows,
                          c->scores);
}

/* (pairs, plan, how many filtered keys were unknown, the rows as bytes), or None. In place of
 * that number there may be a tuple of the keys, for the caller to count. */
static PyObject *answer(const KeyedPlans *index, const Asked *asked) {
    Call c = {index, .table_row = -1};
    Py_buffer filter = {0};
    PyObject *page = NULL, *unknown = NULL;
    void *memory = NULL;
    int32_t length = DECLINED, plan;
    bool ready = false;
    /* A collection runs Python code, in which another thread could change the caller's lists. */
    bool was_collecting = PyGC_Disable();
    if (read_sizes(&c, asked) && (memory = malloc(lay_out(&c, 0) + CACHE_LINE))) {
        lay_out(&c, (uintptr_t)memory);
        bool aimed = c.input_count ? aim_at_inputs(&c, asked) : aim_at_user(&c, asked->user);
        if (aimed && spare_look_ups(&c, asked, &plan)) {
            unknown = PyList_AsTuple(asked->exclude);
            length = c.question.topn;
        } else {
            ready = aimed && read_keys(&c, asked) && read_filter(asked->filter, &filter);
        }
    }
    if (was_collecting) PyGC_Enable();
    if (ready) {
        settle_eligible(&c, filter.buf);
        length = find_page(&c, &plan);
        PyBuffer_Release(&filter);
        unknown = PyLong_FromLong(c.misses.unknown);
    }
    if (length >= 0 && unknown) {
        int32_t first = MIN(index->offset, length), shown = length - first;
        PyObject *pairs = spell_live_rows(index, c.rows + first, c.scores + first, shown);
        char *bytes = (char *)(c.rows + first);
        PyObject *rows = pairs ? PyBytes_FromStringAndSize(bytes, 4 * shown) : NULL;
        page = rows ? Py_BuildValue("(OiOO)", pairs, plan, unknown, rows) : NULL;
        Py_DecRef(pairs), Py_DecRef(rows);
    }
    free(memory), Py_DecRef(unknown);
    if (length == DECLINED) return PyErr_Clear(), Py_NewRef(Py_None);
    return length == OUT_OF_MEMORY ? PyErr_NoMemory() : page;
}
