/* The score terms: what each adds to a row's similarity, and bounds on that. */

#include "../search.h"

/* Past this many half-lives, a double holds only 0. */
static const double MAX_HALF_LIVES = 1075;

double largest_bonus(const Search *s, int32_t t) {
    const Term *term = s->query->terms.each + t;
    return fabs(term->weight) * (term->kind == BY_NUMBER ? s->columns[t].numbers->largest : 1);
}

/* Returns the label's place among the term's, or -1. */
INLINED int32_t find_favoured(const Term *term, int64_t label) {
    for (uint64_t at = (uint64_t)label;; at++) {
        int32_t place = term->buckets[at & term->bucket_mask];
        if (place < 0 || term->favoured[place].label == label) return place;
    }
}

/* Returns the row's place among a layer's own. */
static int32_t entry_of(const Labels *layer, int32_t row) {
    int32_t low = 0;
    for (int32_t end = layer->row_count, middle; end - low > 1;)
        if (layer->rows[middle = (low + end) / 2] <= row) low = middle;
        else end = middle;
    return low;
}

/* Adds in the term's order, so rows that have the same tags in any order tie exactly. */
static double label_bonus(const Term *term, const Labels *layer, int32_t row) {
    while (layer->below && !holds(layer->changed, row)) layer = layer->below;
    int32_t entry = layer->below ? entry_of(layer, row) : row, place;
    if (!layer->starts)
        return (place = find_favoured(term, layer->labels[entry])) < 0
                   ? 0
                   : term->favoured[place].weight;
    uint64_t held[MAX_FAVOURED / 64], words = 0;
    for (int64_t at = layer->starts[entry]; at < layer->starts[entry + 1]; at++) {
        if ((place = find_favoured(term, layer->labels[at])) < 0) continue;
        held[place / 64] = (holds(&words, place / 64) ? held[place / 64] : 0) | 1ull << place % 64;
        words |= 1ull << place / 64;
    }
    double bonus = 0;
    for (; words; words &= words - 1)
        for (uint64_t word = __builtin_ctzll(words), bits = held[word]; bits; bits &= bits - 1)
            bonus += term->favoured[64 * word + __builtin_ctzll(bits)].weight;
    return bonus;
}

static double date_bonus(const Term *term, double date) {
    double half_lives = MAX(term->now - date, 0) * term->rate;
    return half_lives < MAX_HALF_LIVES ? term->weight * exp2(-half_lives) : 0;
}

double bonus_of(const Search *s, int32_t row) {
    double bonus = 0;
    for (int32_t t = 0; t < s->query->terms.count; t++) {
        const Term *term = s->query->terms.each + t;
        TermColumn column = s->columns[t];
        bonus += term->kind == BY_NUMBER ? term->weight * column.numbers->by_row[row]
                 : term->kind == BY_DATE ? date_bonus(term, column.dates->by_row[row])
                                         : label_bonus(term, column.labels, row);
    }
    return bonus;
}

void prefetch_bonuses(const Search *s, Rows rows) {
    for (int32_t t = 0; t < s->query->terms.count; t++) {
        TermKind kind = s->query->terms.each[t].kind;
        TermColumn column = s->columns[t];
        if (kind == BY_LABEL && column.labels->below) continue;
        /* Each of these has eight bytes for a row. */
        const int64_t *by_row = kind == BY_NUMBER       ? (const void *)column.numbers->by_row
                                : kind == BY_DATE       ? (const void *)column.dates->by_row
                                : column.labels->starts ? column.labels->starts
                                                        : column.labels->labels;
        for (int32_t i = 0; i < rows.count; i++) __builtin_prefetch(by_row + rows.rows[i]);
    }
}

void highest_bonuses(const Search *s, int64_t first, double *restrict bonuses) {
    for (int32_t i = 0; i < 64; i++) bonuses[i] = 0;
    for (int32_t t = 0; t < s->query->terms.count; t++) {
        const Term *term = s->query->terms.each + t;
        TermColumn column = s->columns[t];
        double weight = term->weight;
        const double *numbers = term->kind == BY_NUMBER ? column.numbers->by_row + first : NULL;
        for (int32_t i = 0; numbers && i < 64; i++) bonuses[i] += weight * numbers[i];
        for (int32_t i = 0; term->kind == BY_LABEL && i < 64; i++)
            bonuses[i] += label_bonus(term, column.labels, (int32_t)first + i);
        for (int32_t i = 0; term->kind == BY_DATE && i < 64; i += LANES) {
            f32x16 some = freshness(term, column.dates->by_row + first + i);
            some = weight > 0 ? some * (1 + FRESHNESS_ERROR) + LEAST_FRESHNESS
                              : some * (1 - FRESHNESS_ERROR);
            *(f64x16 *)(bonuses + i) += weight * __builtin_convertvector(some, f64x16);
        }
    }
}
