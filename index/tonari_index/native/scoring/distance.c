/* The metric "euclidean": a row's similarity is minus its squared distance from a point.
 *
 * Bounds and estimates go by the triangle of the point, the row and the segment's centre, and so by
 * a cosine. That cancels where the two lie close, so a true score comes from differences. */

#include "../search.h"

/* The products of a shorter row would vanish in float32. */
static const double SHORT = 1e-25;

INLINED f64x8 widened(const float *values) {
    return __builtin_convertvector(*(const f32x8 *)values, f64x8);
}

INLINED double sum_of_eight(f64x8 sums) {
    __auto_type four = sums.lo + sums.hi;
    return (four.x + four.z) + (four.y + four.w);
}

/* Writes the squared distances of `width` rows, and asks for as many `later` ones. The order of
 * additions is fixed, so equal rows tie exactly. */
INLINED void measure(const double *point, const float **own, const float **later, int32_t width,
                     int32_t dim, double *squares) {
    f64x8 sums[STRETCHES] = {0};
    int32_t i = 0;
    for (; i + 8 <= dim; i += 8)
#pragma unroll
        for (int32_t r = 0; r < width; r++) {
            if (later) __builtin_prefetch(later[r] + i);
            f64x8 apart = widened(own[r] + i) - *(const f64x8 *)(point + i);
            sums[r] += apart * apart;
        }
#pragma unroll
    for (int32_t r = 0; r < width; r++) {
        double sum = sum_of_eight(sums[r]);
        for (int32_t j = i; j < dim; j++) sum += (own[r][j] - point[j]) * (own[r][j] - point[j]);
        squares[r] = sum;
    }
}

static double squared_distance(const double *point, const float *row, int32_t dim) {
    double square;
    return measure(point, &row, NULL, 1, dim, &square), square;
}

/* `squares` has room for STRETCHES more than the rows. */
static void measure_points(const Vectors *vectors, const double *point, Rows rows,
                           double *squares) {
    int32_t dim = vectors->dim, length = begin_stretches(vectors, rows);
    bool are_few = rows.count <= STRETCHES / 2;
    for (int32_t at = 0; are_few && at < rows.count; at++)
        squares[at] = squared_distance(point, row_vector(vectors, rows.rows[at]), dim);
    for (int32_t first = 0; !are_few && first < length; first++) {
        Abreast each = rows_abreast(vectors, rows, first, length);
        double own[STRETCHES];
        measure(point, each.own, each.later, STRETCHES, dim, own);
        for (int32_t r = 0; r < STRETCHES; r++) squares[first + r * length] = own[r];
    }
}

/* On an index of another metric, a row is first given its length back. */
static void measure_scaled(Search *s, const double *point, AtHand held, double *squares) {
    void *earlier = s->allocations;
    for (int32_t at = 0; at < held.rows.count; at++) {
        Input row = as_compared(s, stored_input(held.vectors, held.rows.rows[at], 1, -1));
        squares[at] = squared_distance(point, row.vector, s->snapshot->dim);
        release(s, earlier);
    }
}

void closest_distances(Search *s, Rows rows, double *similarities) {
    const Vectors *vectors = s->segment->vectors;
    double squares[MAX_OFFERED + STRETCHES];
    for (int32_t i = 0; i < rows.count; i++) similarities[i] = -INFINITY;
    AtHand held = at_hand(s, vectors, rows);
    for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        if (vectors->as_given) measure_points(held.vectors, probe->point, held.rows, squares);
        else measure_scaled(s, probe->point, held, squares);
        /* Unlike a minus sign, this gives no -0. */
        for (int32_t i = 0; i < rows.count; i++)
            similarities[i] = MAX(similarities[i], 0 - squares[i] * probe->down);
        count_work(s, (int64_t)rows.count * vectors->dim);
    }
}

double nearness(const float *a, const float *b, int32_t dim) {
    f64x8 sums = 0;
    int32_t i = 0;
    for (; i + 8 <= dim; i += 8) {
        f64x8 apart = widened(a + i) - widened(b + i);
        sums += apart * apart;
    }
    double sum = sum_of_eight(sums);
    for (; i < dim; i++) sum += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
    return -sum;
}

INLINED float product_from(const float *centre, const float *row, const float *query, int32_t dim) {
    if (!centre) return dot(row, query, dim);
    f32x16 sums = 0;
    int32_t i = 0;
#define PRODUCT(type) \
    ((*(const type *)(row + i) - *(const type *)(centre + i)) * *(const type *)(query + i))
    for (; i + LANES <= dim; i += LANES) sums += PRODUCT(f32x16);
    __auto_type four = (sums.lo + sums.hi).lo + (sums.lo + sums.hi).hi;
    for (; i + 4 <= dim; i += 4) four += PRODUCT(f32x4);
    float sum = (four.x + four.z) + (four.y + four.w);
    for (; i < dim; i++) sum += PRODUCT(float);
    return sum;
}

static float short_cosine(const Vectors *vectors, const float *query, int32_t row) {
    const float *values = row_vector(vectors, row), *centre = vectors->centre;
    double sum = 0, norm = vectors->norms[row];
    for (int32_t j = 0; j < vectors->dim; j++)
        sum += (double)query[j] * (values[j] - (centre ? centre[j] : 0));
    return norm ? (float)(sum / norm) : 0;
}

void score_points(const Vectors *vectors, const float *query, Rows rows, float *cosines) {
    int32_t dim = vectors->dim, bytes = dim * (int32_t)sizeof(float);
    for (int32_t at = 0; at < rows.count; at++) {
        int32_t row = rows.rows[at];
        if (dim > LANES) prefetch(row_or_last(vectors, rows, at + STRETCHES), bytes);
        float product = product_from(vectors->centre, row_vector(vectors, row), query, dim);
        double norm = vectors->norms[row];
        cosines[at] = norm < SHORT ? short_cosine(vectors, query, row) : product / (float)norm;
    }
}

void aim_at_segment(Search *s) {
    const Vectors *vectors = s->segment->vectors;
    if (s->aimed_at && s->aimed_at->centre == vectors->centre) return;
    s->aimed_at = vectors;
    int32_t dim = vectors->dim;
    const float *centre = vectors->centre ? vectors->centre : ZEROS(s, float, dim);
    for (Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        float *restrict direction = ALLOCATE(s, float, dim);
        const double *point = probe->point;
        double radius = sqrt(squared_distance(point, centre, dim)), scale = radius ? 1 / radius : 0;
        for (int32_t j = 0; j < dim; j++) direction[j] = (float)((point[j] - centre[j]) * scale);
        /* At the centre, any direction will do. */
        if (!radius) direction[0] = 1;
        probe->vector = direction, probe->radius = radius, probe->rounded = (Rounded){0};
    }
}
