/* The metrics, and how a query's inputs become the probes that are searched for.
 *
 * Rows are always stored as unit vectors. A metric says how to make a probe. It scores a row, and
 * bounds a list, by the probe's scale and by the column of lengths that it gives each segment. */

#include "../search.h"

/* What is left of inputs that cancel is float32 rounding, which points nowhere in particular. */
static const double CANCELLED = 1e-6, ROUNDING = 3e-7;
/* Past these lengths, a query's inner products are past float32's range. */
static const double MIN_LENGTH = 1e-37, MAX_LENGTH = 1e38;

struct Metric {
    const char *name;
    /* Returns what a stored unit vector is multiplied by, as an input. */
    double (*input_scale)(double norm);
    /* Returns what the inputs' weighted sum is divided by. */
    double (*divisor)(double length, double total_weight);
    /* Makes that vector a unit one, and returns the scale of its similarities. */
    double (*normalise)(float *vector, int32_t dim);
};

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

static double cosine_scale(double norm) { return 1; }

/* A unit vector is left as it is, so that a router's shards score as one index would. */
static double cosine_divisor(double length, double total_weight) {
    return fabs(length - 1) < ROUNDING ? 1 : length;
}

static double cosine_normalise(float *vector, int32_t dim) { return 1; }

static double dot_scale(double norm) { return norm; }

static double dot_divisor(double length, double total_weight) { return total_weight; }

static double dot_normalise(float *vector, int32_t dim) {
    double length = sqrt(squares_of_floats(vector, dim));
    for (int32_t i = 0; i < dim; i++) vector[i] = (float)(vector[i] / length);
    return length;
}

static const Metric METRICS[] = {
    {"cosine", cosine_scale, cosine_divisor, cosine_normalise},
    {"dot", dot_scale, dot_divisor, dot_normalise},
};

const Metric *metric_named(const char *name) {
    const Metric *metric = METRICS;
    while (strcmp(metric->name, name)) metric++;
    return metric;
}

double input_scale(const Search *s, const Input *input) {
    return s->snapshot->metric->input_scale(input->norm);
}

/* A weighted sum of inputs, with the sums of their weights and of their lengths in it. */
typedef struct {
    double *values;
    double weight, length;
} Sum;

static void add_input(const Search *s, Sum *sum, const Input *input, double weight) {
    int32_t dim = s->snapshot->dim;
    double scale = input_scale(s, input), *restrict values = sum->values;
    for (int32_t j = 0; j < dim; j++) values[j] += weight * (input->vector[j] * scale);
    double length = input->row < 0 ? sqrt(squares_of_floats(input->vector, dim)) : 1;
    sum->weight += fabs(weight), sum->length += fabs(weight) * scale * length;
}

static Sum sum_of(Search *s, const Input *inputs, int32_t count, double largest_weight) {
    enum { INPUTS_AHEAD = 4 };
    Sum sum = {ZEROS(s, double, s->snapshot->dim)};
    for (int32_t i = -INPUTS_AHEAD; i < count && largest_weight; i++) {
        if (i + INPUTS_AHEAD < count)
            prefetch(inputs[i + INPUTS_AHEAD].vector, s->snapshot->dim * (int32_t)sizeof(float));
        if (i >= 0) add_input(s, &sum, inputs + i, inputs[i].weight / largest_weight);
    }
    return sum;
}

static void write_vector(Search *s, Sum sum, float *vector) {
    int32_t dim = s->snapshot->dim;
    double length = sqrt(squares_of_doubles(sum.values, dim));
    if (!(length > sum.length * CANCELLED) && isfinite(length)) end_search(s, INPUTS_CANCEL);
    double divisor = s->snapshot->metric->divisor(length, sum.weight);
    s->page->query_length = length / divisor;
    if (!(length / divisor > MIN_LENGTH && length / divisor < MAX_LENGTH))
        end_search(s, QUERY_OUT_OF_RANGE);
    for (int32_t j = 0; j < dim; j++) vector[j] = (float)(sum.values[j] / divisor);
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
    const Input *inputs = s->query->inputs;
    int32_t count = s->query->input_count, positives = s->query->positives, dim = s->snapshot->dim;
    if (!count) return 0;
    if (s->query->strategy == MEAN) {
        write_vector(s, sum_of(s, inputs, count, largest_weight(inputs, count, 0)), vectors);
    } else if (s->query->strategy == COSMUL) {
        for (int32_t i = 0; i < count; i++, vectors += dim)
            memcpy(vectors, inputs[i].vector, sizeof(float) * (size_t)dim);
    } else {
        /* Each positive is joined with all the negatives. Its own weight is for its scores. */
        double largest = largest_weight(inputs + positives, count - positives, 1);
        Sum away = sum_of(s, inputs + positives, count - positives, largest);
        double *room = ALLOCATE(s, double, dim);
        for (int32_t i = 0; i < positives; i++, vectors += dim) {
            Sum own = away;
            own.values = memcpy(room, away.values, sizeof(double) * (size_t)dim);
            add_input(s, &own, inputs + i, 1 / largest);
            write_vector(s, own, vectors);
        }
    }
    return vector_count(s->query);
}

void make_probes(Search *s) {
    int32_t dim = s->snapshot->dim, count = s->probe_count = vector_count(s->query);
    float *vectors = ALLOCATE(s, float, (int64_t)count * dim);
    combine_inputs(s, vectors);
    s->probes = ALLOCATE(s, Probe, count);
    for (int32_t i = 0; i < count; i++, vectors += dim) {
        double scale = s->snapshot->metric->normalise(vectors, dim);
        double weight = s->query->strategy == BEST ? s->query->inputs[i].weight : 1;
        s->probes[i] = (Probe){vectors, scale * weight, scale / weight};
        s->highest_up = MAX(s->highest_up, scale * weight);
    }
}
