/* The metrics, and how a query's inputs become the probes that are searched for.
 *
 * A metric says how to make a probe. It scores a row, and bounds a list, by the probe's scale and
 * by the column of lengths that it gives each segment. */

#include "../search.h"

/* What is left of inputs that cancel is float32 rounding, which points nowhere in particular. */
static const double CANCELLED = 1e-6, ROUNDING = 3e-7;
/* Past these lengths, a query's inner products are past float32's range. */
static const double MIN_LENGTH = 1e-37, MAX_LENGTH = 1e38;

/* A weighted sum of inputs, with the sums of their weights and of their lengths in it. */
typedef struct Sum {
    double *values;
    double weight, length;
} Sum;

#define SQUARED_LENGTH(name, type)                                                     \
    static double name(const type *vector, int32_t dim) {                              \
        f64x8 sums = 0;                                                                \
        int32_t i = 0;                                                                 \
        for (; i + 8 <= dim; i += 8) {                                                 \
            typedef VECTOR(type, 8) Eight;                                             \
            f64x8 wide = __builtin_convertvector(*(const Eight *)(vector + i), f64x8); \
            sums += wide * wide;                                                       \
        }                                                                              \
        __auto_type four = sums.lo + sums.hi;                                          \
        double sum = (four.x + four.z) + (four.y + four.w);                            \
        for (; i < dim; i++) sum += (double)vector[i] * vector[i];                     \
        return sum;                                                                    \
    }
SQUARED_LENGTH(squares_of_floats, float)
SQUARED_LENGTH(squares_of_doubles, double)

static double no_scale(double norm) { return 1; }

static double own_length(double norm) { return norm; }

static double uncancelled_length(Search *s, const Sum *sum) {
    double length = sqrt(squares_of_doubles(sum->values, s->snapshot->dim));
    if (!(length > sum->length * CANCELLED) && isfinite(length)) end_search(s, INPUTS_CANCEL);
    return length;
}

static int32_t write_divided(Search *s, const Sum *sum, double length, double divisor,
                             float *vector) {
    s->page->query_length = length / divisor;
    if (!(length / divisor > MIN_LENGTH && length / divisor < MAX_LENGTH))
        end_search(s, QUERY_OUT_OF_RANGE);
    for (int32_t j = 0, dim = s->snapshot->dim; j < dim; j++)
        vector[j] = (float)(sum->values[j] / divisor);
    return 1;
}

/* A unit vector is left as it is, so that a router's shards score as one index would. */
static int32_t write_unit(Search *s, const Sum *sum, float *vector) {
    double length = uncancelled_length(s, sum);
    return write_divided(s, sum, length, fabs(length - 1) < ROUNDING ? 1 : length, vector);
}

static int32_t write_mean(Search *s, const Sum *sum, float *vector) {
    return write_divided(s, sum, uncancelled_length(s, sum), sum->weight, vector);
}

/* Inputs that cancel give the origin, which is a point like any other. Far from there, float32
 * would move a mean by much beside the distances, so it is written as the mean of two vectors. */
static int32_t write_point(Search *s, const Sum *sum, float *vector) {
    int32_t dim = s->snapshot->dim, is_rounded = 0;
    if (!sum->weight) end_search(s, INPUTS_CANCEL);
    if (!(sqrt(squares_of_doubles(sum->values, dim)) / sum->weight < MAX_LENGTH))
        end_search(s, SCORES_OUT_OF_RANGE);
    double *restrict mean = sum->values, weight = sum->weight;
    for (int32_t j = 0; j < dim; j++) {
        vector[j] = (float)(mean[j] /= weight);
        is_rounded |= vector[j] != mean[j];
    }
    if (!is_rounded || s->query->strategy != MEAN) return 1;
    for (int32_t j = 0; j < dim; j++) {
        vector[dim + j] = 2 * (float)(mean[j] - vector[j]);
        vector[j] *= 2;
    }
    return 2;
}

static Probe cosine_probe(Search *s, float *vector, int32_t parts, double weight) {
    return (Probe){vector, weight, 1 / weight};
}

static Probe dot_probe(Search *s, float *vector, int32_t parts, double weight) {
    int32_t dim = s->snapshot->dim;
    double length = sqrt(squares_of_floats(vector, dim));
    for (int32_t i = 0; i < dim; i++) vector[i] = (float)(vector[i] / length);
    return (Probe){vector, length * weight, length / weight};
}

/* It gets a direction for each segment. */
static Probe point_probe(Search *s, float *vector, int32_t parts, double weight) {
    int32_t dim = s->snapshot->dim;
    double *restrict point = ALLOCATE(s, double, dim);
    const float *second = vector + (parts - 1) * dim;
    for (int32_t j = 0; j < dim; j++) point[j] = ((double)vector[j] + second[j]) / 2;
    return (Probe){NULL, 1 / weight, 1 / weight, .point = point};
}

static double cosine_of(const float *a, const float *b, int32_t dim) { return dot(a, b, dim); }

static const Metric METRICS[] = {
    {"cosine", false, no_scale, write_unit, cosine_probe, closest_products, cosine_of},
    {"dot", false, own_length, write_mean, dot_probe, closest_products, cosine_of},
    {"euclidean", true, no_scale, write_point, point_probe, closest_distances, nearness},
};

const Metric *metric_named(const char *name) {
    const Metric *metric = METRICS;
    while (strcmp(metric->name, name)) metric++;
    return metric;
}

bool is_distance(const Metric *metric) { return metric->is_distance; }

Input as_compared(Search *s, Input input) {
    if (!input.vector) input.vector = rows_from_disk(s, input.stored->on_disk, (Rows){&input.at, 1});
    if (input.as_given == by_distance(s) || input.norm == 1) return input;
    int32_t dim = s->snapshot->dim;
    float *restrict vector = ALLOCATE(s, float, dim);
    double scale = input.as_given && input.norm ? 1 / input.norm : input.norm;
    for (int32_t j = 0; j < dim; j++) vector[j] = (float)(input.vector[j] * scale);
    input.vector = vector;
    return input;
}

const float *compared_row(Search *s, int32_t row) {
    const Vectors *vectors = s->segment->vectors;
    if (vectors->as_given == by_distance(s) && !vectors->on_disk) return row_vector(vectors, row);
    return as_compared(s, stored_input(vectors, row, 1, row)).vector;
}

static void add_input(Search *s, Sum *sum, const Input *input, double weight) {
    int32_t dim = s->snapshot->dim;
    void *earlier = s->allocations;
    const float *vector = as_compared(s, *input).vector;
    double scale = s->snapshot->metric->input_scale(input->norm), *restrict values = sum->values;
    for (int32_t j = 0; j < dim; j++) values[j] += weight * (vector[j] * scale);
    double length = input->row < 0 ? sqrt(squares_of_floats(vector, dim)) : 1;
    sum->weight += fabs(weight), sum->length += fabs(weight) * scale * length;
    if (s->allocations != earlier) release(s, earlier);
}

static Sum sum_of(Search *s, const Input *inputs, int32_t count, double largest_weight) {
    enum { INPUTS_AHEAD = 4 };
    Sum sum = {ZEROS(s, double, s->snapshot->dim)};
    for (int32_t i = -INPUTS_AHEAD; i < count && largest_weight; i++) {
        if (i + INPUTS_AHEAD < count && inputs[i + INPUTS_AHEAD].vector)
            prefetch(inputs[i + INPUTS_AHEAD].vector, s->snapshot->dim * (int32_t)sizeof(float));
        if (i >= 0) add_input(s, &sum, inputs + i, inputs[i].weight / largest_weight);
    }
    return sum;
}

/* Only the weights' ratios matter, and huge ones would overflow. */
static double largest_weight(const Input *inputs, int32_t count, double largest) {
    for (int32_t i = 0; i < count; i++) largest = MAX(largest, fabs(inputs[i].weight));
    return largest;
}

static int32_t vector_count(const KernelQuery *query) {
    if (query->strategy == MEAN) return query->input_count > 0;
    return query->strategy == BEST ? query->positives : query->input_count;
}

int32_t combine_inputs(Search *s, float *vectors) {
    const Metric *metric = s->snapshot->metric;
    const Input *inputs = s->query->inputs;
    int32_t count = s->query->input_count, positives = s->query->positives, dim = s->snapshot->dim;
    if (!count) return 0;
    for (const Input *it = inputs; count > 1 && it < inputs + count; it++) {
        if (it->vector) continue;
        s->query->host->work_begins(s->query->host);
        announce_rows(it->stored->on_disk, (Rows){&it->at, 1});
    }
    if (s->query->strategy == MEAN) {
        Sum sum = sum_of(s, inputs, count, largest_weight(inputs, count, 0));
        return metric->write_vector(s, &sum, vectors);
    }
    if (s->query->strategy == COSMUL) {
        for (int32_t i = 0; i < count; i++, vectors += dim)
            memcpy(vectors, as_compared(s, inputs[i]).vector, sizeof(float) * (size_t)dim);
        return count;
    }
    /* Each positive is joined with all the negatives. Its own weight is for its scores. */
    double largest = largest_weight(inputs + positives, count - positives, 1);
    Sum away = sum_of(s, inputs + positives, count - positives, largest);
    double *room = ALLOCATE(s, double, dim);
    for (int32_t i = 0; i < positives; i++, vectors += dim) {
        Sum own = away;
        own.values = memcpy(room, away.values, sizeof(double) * (size_t)dim);
        add_input(s, &own, inputs + i, 1 / largest);
        metric->write_vector(s, &own, vectors);
    }
    return positives;
}

void make_probes(Search *s) {
    int32_t dim = s->snapshot->dim, count = s->probe_count = vector_count(s->query);
    float *vectors = ALLOCATE(s, float, ((int64_t)count + by_distance(s)) * dim);
    int32_t parts = combine_inputs(s, vectors) / MAX(count, 1);
    s->probes = ALLOCATE(s, Probe, count);
    for (int32_t i = 0; i < count; i++, vectors += dim) {
        double weight = s->query->strategy == BEST ? s->query->inputs[i].weight : 1;
        s->probes[i] = s->snapshot->metric->make_probe(s, vectors, parts, weight);
        s->highest_up = MAX(s->highest_up, s->probes[i].up);
    }
}
