/* Keywords as a score term. The page is first found without them, which bounds what any other row
 * scores without them. A row can then get in only if its words make up the difference. */

#include "scoring.h"

/* This is far more than the words' parts, or a score and its bound, can differ by rounding. */
static const double ROUNDING = 1e-10;

/* The best depth was measured to grow as the root of the number of rows that hold a word. */
static const double HOLDERS_PER_SQUARE = 36;

typedef struct {
    Taker taker;
    Search *search;
    Collector before; /* the page without the words, if the query has a vector */
    double base;      /* the most that a row which is not on that page scores without them */
    int32_t *tail, tail_mask; /* a hash table of the last segment's rows, once it is needed */
} Lifting;

INLINED int32_t *tail_slot(const Lifting *l, const int32_t *rows, int32_t row) {
    uint32_t at = (uint32_t)row * 0x9E3779B1u >> 7;
    while (l->tail[at & l->tail_mask] && rows[l->tail[at & l->tail_mask] - 1] != row) at++;
    return l->tail + (at & l->tail_mask);
}

static int32_t position_in_tail(Lifting *l, int32_t row) {
    const Snapshot *snapshot = l->search->snapshot;
    const Segment *tail = snapshot->segments[snapshot->segment_count - 1];
    if (!l->tail) {
        l->tail_mask = (int32_t)(UINT32_MAX >> (__builtin_clz(tail->vectors->rows) - 1));
        l->tail = ZEROS(l->search, int32_t, (int64_t)l->tail_mask + 1);
        for (int32_t at = 0; at < tail->vectors->rows; at++)
            *tail_slot(l, tail->rows, tail->rows[at]) = at + 1;
    }
    return tail->first + *tail_slot(l, tail->rows, row) - 1;
}

/* Returns where a living row's vector lies. */
static int32_t position_of_row(Lifting *l, int32_t row) {
    const Snapshot *snapshot = l->search->snapshot;
    const Segment *segment = *snapshot->segments;
    if (row < segment->vectors->rows && (!segment->live || holds(segment->live, row))) return row;
    if (row >= snapshot->stored_rows || !snapshot->positions) return position_in_tail(l, row);
    int32_t position = snapshot->positions[row];
    segment = snapshot->segments[segment_number(snapshot, position)];
    bool is_current = !segment->live || holds(segment->live, position - segment->first);
    return is_current ? position : position_in_tail(l, row);
}

static void raise_least(Lifting *l) {
    double line = l->search->collector.kth_score, weight = l->search->query->keywords->weight;
    double gap = line - l->base - ROUNDING * (fabs(line) + fabs(l->base));
    l->taker.least = gap > 0 ? gap / weight - ROUNDING : 0;
}

/* Gives the collector those of the rows that might make the page. */
static void offer_matches(Lifting *l, Matches all) {
    Search *s = l->search;
    int32_t positions[MAX_OFFERED], rows[MAX_OFFERED];
    double lifts[MAX_OFFERED];
    for (int32_t i = 0; i < all.count; i++) positions[i] = position_of_row(l, all.rows[i]);
    for (int32_t number = 0; number < s->snapshot->segment_count; number++) {
        const Segment *segment = s->snapshot->segments[number];
        int32_t count = 0;
        for (int32_t i = 0; i < all.count; i++) {
            lifts[count] = s->query->keywords->weight * all.scores[i];
            rows[count] = positions[i] - segment->first;
            count += (uint32_t)rows[count] < (uint32_t)segment->vectors->rows;
        }
        if (!count) continue;
        enter_segment(s, number), prepare_scores(s);
        offer_lifted(s, rows, lifts, sieve_lifted(s, rows, lifts, count));
    }
}

/* A row that a full group kept off the first page may score more than that page's last. */
static double base_of(const Lifting *l, int32_t row) {
    if (!l->before.groups) return l->base;
    return MIN(MAX(l->before.kth_score, group_score(&l->before, row)), l->base);
}

static void take_matches(Taker *taker, Matches all) {
    Lifting *l = (Lifting *)taker;
    Search *s = l->search;
    double weight = s->query->keywords->weight;
    for (int32_t first = 0, count, left; first < all.count; first += count) {
        /* Until the page is full, every row would be given a true score. */
        count = MIN(all.count - first, taker->least ? MAX_OFFERED : s->collector.capacity + 16);
        Matches some = {all.rows + first, all.scores + first};
        for (int32_t i = left = 0; i < count; i++) {
            int32_t row = some.rows[left] = some.rows[i];
            double score = some.scores[left] = some.scores[i];
            double most = base_of(l, row) + weight * score + ROUNDING * (fabs(l->base) + weight);
            left += score >= taker->least && has_room_for(&s->collector, row, most);
        }
        some.count = left;
        offer_matches(l, some), raise_least(l);
    }
}

/* Offers those of the rows that are wanted, whatever they score. */
static void offer_each(Lifting *l, Rows rows) {
    int32_t own[MAX_OFFERED];
    double scores[MAX_OFFERED];
    for (int32_t at = 0, count; at < rows.count;) {
        for (count = 0; at < rows.count && count < MAX_OFFERED; at++)
            count += holds(l->taker.wanted, own[count] = rows.rows[at]);
        mark_rows(l->taker.wanted, (Rows){own, count}, false);
        score_by_words(l->search, (Rows){own, count}, scores);
        /* The first few fill the page, and most of the others then need no true score. */
        int32_t few = MIN(count, l->search->collector.capacity);
        offer_matches(l, (Matches){own, scores, few});
        offer_matches(l, (Matches){own + few, scores + few, count - few});
    }
}

static double largest_bonuses(Search *s) {
    double largest = 0;
    for (int32_t number = 0; number < s->snapshot->segment_count; number++) {
        double sum = 0;
        enter_segment(s, number);
        for (int32_t t = 0; t < s->query->terms.count; t++) sum += largest_bonus(s, t);
        largest = MAX(largest, sum);
    }
    return largest;
}

/* A deeper page has a lower last score, and so spares many of a common word's rows their scores.
 * But a page of groups may not fill so deep, and a table may not reach. */
int32_t depth_for_words(const Search *s) {
    const KernelQuery *query = s->query;
    if (!query->input_count || !query->keywords->weight || query->collecting.groups) return 0;
    if (query->inputs->row >= 0 && s->snapshot->segments[0]->table) return 0;
    double holders = 0;
    for (int32_t w = 0; s->words->documents->layer_count && w < s->words->count; w++)
        holders += s->words->shares[w] * s->words->lists[w].count;
    return (int32_t)sqrt(holders / HOLDERS_PER_SQUARE);
}

void lift_by_words(Search *s) {
    const KernelQuery *query = s->query;
    if (!s->collector.capacity) return;
    Lifting l = {{take_matches, (uint64_t *)as_bitmap(s, s->passing).bitmap}, s};
    s->eligible = (Eligible){.limit = INT32_MAX};
    if (query->input_count) {
        l.before = collect_anew(s);
        offer_each(&l, rows_collected(s, &l.before));
        l.base = l.before.groups ? best_score(&l.before) : l.before.kth_score;
        bool is_too_low = !query->terms.count && l.base < query->min_similarity;
        if (l.base == -INFINITY || is_too_low || !query->keywords->weight) return;
    } else {
        l.base = largest_bonuses(s);
    }
    offer_each(&l, s->words->keyed);
    settle(&s->collector, true), raise_least(&l);
    find_matches(s, &l.taker);
}
