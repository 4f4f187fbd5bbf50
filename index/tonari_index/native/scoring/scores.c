/* True scores, and the bounds that rule a row out without one. No bound changes a page. */

#include "../search.h"

static const double MAX_SCORE = 1e38;
static const float COSMUL_EPSILON = 1e-6f;

/* Writes what `dot` would give for the row at `first` in each stretch. */
INLINED void score_abreast(const Vectors *vectors, const float *query, Rows rows, int32_t first,
                           int32_t length, float *cosines) {
    int32_t dim = vectors->dim, i = 0;
    Abreast each = rows_abreast(vectors, rows, first, length);
    f32x16 sums[STRETCHES] = {0};
    for (; i + LANES <= dim; i += LANES)
#pragma unroll
        for (int32_t r = 0; r < STRETCHES; r++) {
            __builtin_prefetch(each.later[r] + i);
            sums[r] += *(const f32x16 *)(query + i) * *(const f32x16 *)(each.own[r] + i);
        }
#pragma unroll
    for (int64_t r = 0, at = first; r < STRETCHES; r++, at += length) {
        if (i < dim) __builtin_prefetch(each.later[r] + i);
        if (at < rows.count) cosines[at] = finish_dot(sums[r], query, each.own[r], i, dim);
    }
}

void score_rows(const Vectors *vectors, const float *query, Rows rows, float *cosines) {
    /* A copy, which no cosine can be written over, stays in registers. */
    const Vectors own = *vectors;
    int32_t length = begin_stretches(&own, rows);
    if (own.as_given) return score_points(vectors, query, rows, cosines);
    bool is_little = rows.count == 1 || own.dim < LANES;
    for (int64_t at = 0; is_little && at < rows.count; at++) {
        __builtin_prefetch(row_or_last(&own, rows, at + STRETCHES * PAGES_AHEAD));
        cosines[at] = dot(query, row_vector(&own, rows.rows[at]), own.dim);
    }
    for (int32_t first = 0; !is_little && first < length; first++)
        score_abreast(&own, query, rows, first, length, cosines);
}

static void check_scores_fit(Search *s) {
    double highest = 0;
    for (int32_t i = 0; i < s->probe_count; i++)
        highest = MAX(highest, MAX(s->probes[i].up, s->probes[i].down));
    s->is_cosine = highest == 1 && !s->segment->lengths && s->query->strategy != COSMUL;
    s->scores_by_cosine = s->is_cosine && !s->query->terms.count;
    if (by_distance(s)) {
        highest = 0;
        for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++)
            highest = fmax(highest, -highest_nearness(probe, -1, s->segment->lengths->largest));
    } else if (s->segment->lengths) {
        highest *= s->segment->lengths->largest;
    }
    for (int32_t t = 0; t < s->query->terms.count; t++) highest += largest_bonus(s, t);
    if (s->words) highest += s->query->keywords->weight;
    if (!(highest < MAX_SCORE)) end_search(s, SCORES_OUT_OF_RANGE);
}

void prepare_scores(Search *s) {
    if (!s->probes) s->query->host->work_begins(s->query->host), make_probes(s);
    if (by_distance(s)) aim_at_segment(s);
    check_scores_fit(s);
}

/* Writes the rows' true cosines or, given a `max_error`, the highest that their bytes allow. */
static void measure(AtHand own, const Probe *probe, float max_error, float *cosines) {
    if (!max_error || !own.vectors->bytes)
        return score_rows(own.vectors, probe->vector, own.rows, cosines);
    Rounded rounded = probe->rounded;
    rounded.error = MIN(rounded.error, max_error);
    highest_cosines(own.vectors, rounded, own.rows, cosines);
}

/* Writes each row's similarity to the closest probe, from the cosines that `measure` gives. */
static void closest_similarities(Search *s, Rows rows, float max_error, double *similarities) {
    const Vectors *vectors = s->segment->vectors;
    const Column *lengths = s->segment->lengths;
    float cosines[MAX_OFFERED];
    for (int32_t i = 0; i < rows.count; i++) similarities[i] = -INFINITY;
    AtHand held = max_error ? (AtHand){vectors, rows} : at_hand(s, vectors, rows);
    for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        measure(held, probe, max_error, cosines);
        for (int32_t i = 0; i < rows.count; i++) {
            double scaled = cosines[i] * (cosines[i] < 0 ? probe->down : probe->up);
            /* Adding 0 makes -0 tie with 0. */
            float own = (float)(lengths ? scaled * lengths->by_row[rows.rows[i]] : scaled) + 0.0f;
            similarities[i] = MAX(similarities[i], own);
        }
        count_work(s, (int64_t)rows.count * vectors->dim);
    }
}

void closest_products(Search *s, Rows rows, double *similarities) {
    closest_similarities(s, rows, 0, similarities);
}

/* Writes how near each row could be to the closest probe. */
static void highest_nearnesses(Search *s, Rows rows, float max_error, double *restrict highest) {
    const Vectors *vectors = s->segment->vectors;
    float cosines[MAX_OFFERED];
    for (int32_t i = 0; i < rows.count; i++) highest[i] = -INFINITY;
    for (const Probe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        measure((AtHand){vectors, rows}, probe, max_error, cosines);
        const Probe fixed = *probe;
        for (int32_t i = 0; i < rows.count; i++) {
            double length = vectors->norms[rows.rows[i]];
            double own = highest_nearness(&fixed, cosines[i] + FLOAT_ERROR, length);
            highest[i] = MAX(highest[i], own);
        }
        count_work(s, (int64_t)rows.count * vectors->dim);
    }
}

/* This is 3CosMul, as in gensim. */
static void cosmul_similarities(Search *s, Rows rows, double *similarities) {
    float cosines[MAX_OFFERED], toward[MAX_OFFERED], away[MAX_OFFERED];
    for (int32_t i = 0; i < rows.count; i++) toward[i] = away[i] = 1;
    AtHand held = at_hand(s, s->segment->vectors, rows);
    for (int32_t p = 0; p < s->probe_count; p++) {
        score_rows(held.vectors, s->probes[p].vector, held.rows, cosines);
        float *product = p < s->query->positives ? toward : away;
        for (int32_t i = 0; i < rows.count; i++) product[i] *= (1 + cosines[i]) / 2;
        count_work(s, (int64_t)rows.count * s->snapshot->dim);
    }
    for (int32_t i = 0; i < rows.count; i++)
        similarities[i] = toward[i] / (away[i] + COSMUL_EPSILON);
}

void true_similarities(Search *s, Rows rows, double *similarities) {
    void *earlier = s->allocations;
    if (s->query->strategy == COSMUL) cosmul_similarities(s, rows, similarities);
    else if (s->probe_count) s->snapshot->metric->score(s, rows, similarities);
    else memset(similarities, 0, sizeof(double) * (size_t)rows.count);
    if (s->allocations != earlier) release(s, earlier);
}

/* Leaves the rows that the greatest bonus would lift to the line. Their own lie far apart. */
INLINED int32_t leave_in_reach(const Search *s, int32_t *rows, double *lifts, double *highest,
                               int32_t count) {
    double most = 0;
    for (int32_t t = 0; t < s->query->terms.count; t++) most += largest_bonus(s, t);
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        rows[left] = rows[i];
        double lift = lifts ? lifts[left] = lifts[i] : 0;
        left += (highest[left] = highest[i]) + (most + lift) >= s->collector.kth_score;
    }
    prefetch_bonuses(s, (Rows){rows, left});
    return left;
}

INLINED int32_t sieve(Search *s, int32_t *rows, double *lifts, int32_t count, float max_error) {
    const Collector *collector = &s->collector;
    bool has_line = collector->kth_score > -INFINITY || collector->groups;
    if (!has_line || !count || !s->probe_count || s->query->strategy == COSMUL) return count;
    const Vectors *vectors = s->segment->vectors;
    /* A unit vector's cosine costs much less than its distance, for which it must be scaled. */
    if (!vectors->bytes && (!by_distance(s) || vectors->as_given || vectors->on_disk)) return count;
    if (vectors->bytes) round_probes(s);
    double highest[MAX_OFFERED];
    if (by_distance(s)) highest_nearnesses(s, (Rows){rows, count}, max_error, highest);
    else closest_similarities(s, (Rows){rows, count}, max_error, highest);
    bool has_terms = s->query->terms.count;
    if (has_terms) count = leave_in_reach(s, rows, lifts, highest, count);
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t row = rows[left] = rows[i];
        double bonus = (has_terms ? bonus_of(s, row) : 0) + (lifts ? lifts[left] = lifts[i] : 0);
        left += has_room_for(collector, snapshot_row(s->segment, row), highest[i] + bonus);
    }
    return left;
}

int32_t sieve_rows(Search *s, int32_t *rows, int32_t count, float max_error) {
    return sieve(s, rows, NULL, count, max_error);
}

int32_t sieve_lifted(Search *s, int32_t *rows, double *lifts, int32_t count) {
    return sieve(s, rows, lifts, count, INFINITY);
}

static int32_t leave_unscored(Search *s, int32_t *rows, int32_t count) {
    uint64_t *scored = s->scored + s->segment->first / 64;
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t row = rows[left] = rows[i];
        left += !holds(scored, row);
        scored[row >> 6] |= 1ull << (row & 63);
    }
    return left;
}

INLINED void offer(Search *s, const int32_t *rows, const double *lifts, int32_t count) {
    double similarities[MAX_OFFERED];
    bool has_terms = s->query->terms.count;
    if (has_terms) prefetch_bonuses(s, (Rows){rows, count});
    true_similarities(s, (Rows){rows, count}, similarities);
    /* Without terms, rows that are not similar enough come last, and the page is cut there. */
    double least = has_terms || lifts ? s->query->min_similarity : -INFINITY;
    bool is_cosmul = s->query->strategy == COSMUL;
    for (int32_t i = 0; i < count; i++) {
        int32_t row = rows[i];
        double bonus = (has_terms ? bonus_of(s, row) : 0) + (lifts ? lifts[i] : 0);
        double score = similarities[i] + bonus;
        if (score < s->collector.kth_score || !is_eligible(&s->eligible, row)) continue;
        bool may_be_zeros = (!similarities[i] && !by_distance(s)) || is_cosmul;
        if (may_be_zeros && !s->segment->vectors->norms[row]) continue;
        if (is_cosmul && !isfinite(similarities[i])) end_search(s, COSMUL_OUT_OF_RANGE);
        s->offered++, s->best_similarity = MAX(s->best_similarity, (float)similarities[i]);
        if (similarities[i] >= least) collect(s, score, row);
        else s->best_refused = MAX(s->best_refused, score);
    }
    settle(&s->collector, false);
}

void offer_rows(Search *s, int32_t *rows, int32_t count) {
    offer(s, rows, NULL, s->scored ? leave_unscored(s, rows, count) : count);
}

void offer_lifted(Search *s, const int32_t *rows, const double *lifts, int32_t count) {
    offer(s, rows, lifts, count);
}

/* Writes the highest similarity that each of the 64 rows from `first` could have. */
INLINED void highest_products(const Search *s, int64_t first, const float *rough, double *most) {
    double up = s->highest_up, down = rough ? s->probes->down : 0;
    for (int32_t i = 0; i < 64; i++) {
        double cosine = rough ? rough[i] + FLOAT_ERROR : HIGHEST_COSINE;
        most[i] = cosine * (cosine < 0 ? down : up);
    }
    if (s->segment->lengths)
        for (int32_t i = 0; i < 64; i++) most[i] *= s->segment->lengths->by_row[first + i];
    /* This rounds as a similarity is rounded, which never reverses an order. */
    for (int32_t i = 0; i < 64; i++) most[i] = (float)most[i];
}

/* Does the same under a distance. */
INLINED void nearest_possible(const Search *s, int64_t first, const float *rough, double *most) {
    const double *lengths = s->segment->lengths->by_row + first;
    for (int32_t i = 0; i < 64; i++) most[i] = s->probe_count ? -INFINITY : 0;
    for (int32_t p = 0; p < s->probe_count; p++) {
        Probe probe = s->probes[p];
        for (int32_t i = 0; i < 64; i++) {
            float cosine = rough ? rough[i] + FLOAT_ERROR : HIGHEST_COSINE;
            double own = highest_nearness(&probe, cosine, lengths[i]);
            most[i] = MAX(most[i], own);
        }
    }
}

uint64_t within_reach(const Search *s, int64_t first, const float *rough_cosines, double line) {
    int32_t high[64];
    if (s->scores_by_cosine) {
        float least = (float)line - FLOAT_ERROR;
        for (int32_t i = 0; i < 64; i++) high[i] = rough_cosines[i] >= least;
    } else {
        double most[64], bonuses[64];
        if (by_distance(s)) nearest_possible(s, first, rough_cosines, most);
        else highest_products(s, first, rough_cosines, most);
        highest_bonuses(s, first, bonuses);
        for (int32_t i = 0; i < 64; i++) high[i] = most[i] + bonuses[i] >= line;
    }
    uint64_t bits = 0;
    for (int32_t i = 0; i < 64; i += LANES) bits |= (uint64_t)bits_of(*(i32x16 *)(high + i)) << i;
    return bits;
}
