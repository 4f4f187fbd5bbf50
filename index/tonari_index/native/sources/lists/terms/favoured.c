/* The rows that have a favoured label. Few are all given scores. More are found in the lists, by
 * each label's runs of places. */

#include "../lists.h"

/* These say how far into a list each rank lies, as in search/terms/scorer.py. */
static const int32_t RANK_SHIFTS[RANKS] = {31, 4, 2};

enum { FIRST_CHUNK = 32, CHUNK = 512 };

/* Returns the label's place among those that the layer has runs for, or -1. */
static int32_t find_label(const Labels *layer, int64_t label) {
    int32_t low = 0;
    for (int32_t end = layer->distinct_count, middle; end - low > 1;)
        if (layer->distinct[middle = (low + end) / 2] <= label) low = middle;
        else end = middle;
    return layer->distinct_count && layer->distinct[low] == label ? low : -1;
}

/* Lists where the favoured labels are held, in the terms' order. With no room, it only counts. */
static int64_t list_holdings(const Search *s, Holding *room) {
    const Terms *terms = &s->query->terms;
    int64_t count = 0;
    for (int32_t t = 0; t < terms->count; t++)
        for (int32_t i = 0; i < terms->each[t].count; i++)
            for (int32_t segment = 0; segment < s->snapshot->segment_count; segment++) {
                const Labels *top = terms->columns[segment * terms->count + t].labels;
                Favoured favoured = terms->each[t].favoured[i];
                for (const Labels *layer = top; layer; layer = layer->below) {
                    int32_t label = find_label(layer, favoured.label);
                    Holding own = {top, layer, label, t, segment, (float)favoured.weight};
                    if (label >= 0 && room) room[count] = own;
                    count += label >= 0;
                }
            }
    return count;
}

static Holdings holdings_of(Search *s) {
    Holding *each = ALLOCATE(s, Holding, list_holdings(s, NULL));
    return (Holdings){each, each + list_holdings(s, each)};
}

static Rows holders(const Holding *own) {
    const int32_t *starts = own->layer->first_holders + own->label;
    return (Rows){own->layer->holders + starts[0], starts[1] - starts[0]};
}

bool are_few_favoured(Search *s) {
    const Terms *terms = &s->query->terms;
    for (const Term *term = terms->each; term < terms->each + terms->count; term++)
        if (term->kind != BY_LABEL || demotes(term)) return false;
    Holdings all = holdings_of(s);
    int64_t count = 0;
    for (const Holding *own = all.first; own < all.end; own++) count += holders(own).count;
    return count <= s->segment->costs->max_favoured;
}

void score_favoured(Search *s) {
    Holdings all = holdings_of(s);
    Eligible in_first = s->eligible;
    int32_t rows[CHUNK], wanted = FIRST_CHUNK;
    s->eligible = (Eligible){.limit = INT32_MAX};
    for (const Holding *own = all.first; own < all.end; own++) {
        enter_segment(s, own->segment);
        const Segment *segment = s->segment;
        const Eligible *eligible = own->segment ? &s->passing : &in_first;
        Rows held = holders(own);
        for (int32_t at = 0; at < held.count; wanted = MIN(2 * wanted, CHUNK)) {
            int32_t count = 0;
            for (; at < held.count && count < wanted; at++) {
                int32_t row = rows[count] = held.rows[at];
                bool lives = !segment->live || holds(segment->live, row);
                count += lives && is_eligible(eligible, snapshot_row(segment, row));
            }
            offer_rows(s, rows, sieve_rows(s, rows, count, INFINITY));
        }
    }
    enter_segment(s, 0);
    s->eligible = in_first;
}

void link_favoured(ListSearch *s) {
    Search *search = s->search;
    FavouredPlaces *places = &s->favoured;
    Holdings all = places->holdings = holdings_of(search);
    int64_t count = 1, lists = s->lists->count;
    for (const Holding *own = all.first; own < all.end; own++)
        count += own->layer->first_runs[own->label + 1] - own->layer->first_runs[own->label];
    if (count == 1) return;
    if (count > INT32_MAX) end_search(search, OUT_OF_MEMORY);
    FavouredRun *runs = places->runs = ALLOCATE(search, FavouredRun, count);
    places->first_runs = ZEROS(search, int32_t, search->snapshot->segment_count * lists);
    int32_t next = 1;
    for (const Holding *own = all.first; own < all.end; own++) {
        const int32_t *starts = own->layer->run_starts, *owners = own->layer->run_lists;
        const int32_t *range = own->layer->first_runs + own->label;
        int32_t *firsts = places->first_runs + own->segment * lists;
        int32_t holding = (int32_t)(own - all.first);
        for (int32_t run = range[0], end = range[1]; run < end; run++) {
            runs[next] = (FavouredRun){firsts[owners[run]], holding, starts[run], starts[run + 1]};
            firsts[owners[run]] = next++;
        }
    }
}

/* Positive weights come greatest first, and fill the ranks from the top of a list. `counts` has how
 * many of its rows have come before. An item's tags add up, and so do theirs at the top rank. */
static void rank_from_top(const Lists *lists, const Holding *own, int32_t *restrict counts,
                          float *restrict ranks) {
    const Labels layer = *own->layer;
    const int32_t *sizes = lists->sizes, all = lists->count, end = layer.first_runs[own->label + 1];
    const float weights[] = {0, own->weight};
    for (int32_t run = layer.first_runs[own->label]; run < end; run++) {
        int32_t list = layer.run_lists[run], before = counts[list];
        uint32_t size = (uint32_t)(layer.run_starts[run + 1] - layer.run_starts[run]);
        counts[list] += size, ranks[list] += weights[!before | !!layer.starts];
        for (int32_t rank = 1; rank < RANKS; rank++) {
            int32_t depth = sizes[list] >> RANK_SHIFTS[rank];
            ranks[rank * all + list] += weights[(uint32_t)(depth - before) < size];
        }
    }
}

/* Negative weights come least first, and fill them from its bottom. The top rank is a bound, which
 * only exact counts can lower. */
static void rank_from_bottom(const Lists *lists, const Holding *own, bool are_exact,
                             int32_t *restrict counts, float *restrict ranks) {
    const Labels layer = *own->layer;
    const int32_t *runs = layer.first_runs + own->label;
    for (int32_t run = runs[0]; run < runs[1]; run++) {
        int32_t list = layer.run_lists[run], size = lists->sizes[list];
        int32_t after = counts[list] += layer.run_starts[run + 1] - layer.run_starts[run];
        for (int32_t rank = RANKS - 1; rank >= !are_exact; rank--) {
            if (after < size - (size >> RANK_SHIFTS[rank])) break;
            if (!ranks[rank * lists->count + list]) ranks[rank * lists->count + list] = own->weight;
        }
    }
}

void bound_labels(ListSearch *s, int32_t t, float *restrict bonuses) {
    Search *search = s->search;
    Holdings all = s->favoured.holdings;
    int32_t lists = s->lists->count, *counts = ZEROS(search, int32_t, 2 * lists);
    float *ranks = ZEROS(search, float, RANKS * lists);
    const Labels *first = search->columns[t].labels;
    bool are_exact = !first->starts && !first->below && !search->snapshot->positions;
    for (const Holding *own = all.first; own < all.end; own++)
        if (own->term == t && own->weight > 0) rank_from_top(s->lists, own, counts, ranks);
    for (const Holding *own = all.end; own > all.first; own--)
        if (own[-1].term == t && own[-1].weight < 0)
            rank_from_bottom(s->lists, own - 1, are_exact, counts + lists, ranks);
    for (int32_t at = 0; at < RANKS * lists; at++) bonuses[at] += rounded_up(ranks[at]);
    /* Weights of both signs may cancel in a place's sum, and leave their rounding. */
    s->favoured.slack += (float)search->query->terms.each[t].weight * BONUS_ROUNDING;
}

/* Whether a layer above this one has given the row other labels. */
INLINED bool is_replaced(const Holding *own, int32_t row) {
    for (const Labels *above = own->top; above != own->layer; above = above->below)
        if (holds(above->changed, row)) return true;
    return false;
}

void weigh_places(ListSearch *s, int32_t segment, int32_t list, int32_t start, int32_t end) {
    FavouredPlaces *places = &s->favoured;
    int32_t next = places->first_runs[(int64_t)segment * s->lists->count + list];
    if (!(places->are_any = next)) return;
    int32_t first = places->first = start - start % BLOCK_ROWS, size = end - first + BLOCK_ROWS;
    if (size > places->room) places->bonuses = ALLOCATE(s->search, float, places->room = 2 * size);
    float *restrict bonuses = memset(places->bonuses, 0, sizeof(float) * (size_t)size);
    for (FavouredRun run; next; next = run.next) {
        run = places->runs[next];
        const Holding own = places->holdings.first[run.holding];
        for (const int32_t *at = own.layer->places + run.start; run.start++ < run.end; at++)
            if (own.top == own.layer || !is_replaced(&own, segment ? *at : s->lists->ids[*at]))
                bonuses[*at - first] += own.weight;
    }
}

void prefetch_favoured(const ListSearch *s, int32_t list, int32_t later) {
    const FavouredPlaces *places = &s->favoured;
    __builtin_prefetch(places->runs + places->first_runs[later]);
    for (int32_t next = places->first_runs[list]; next; next = places->runs[next].next) {
        FavouredRun run = places->runs[next];
        const int32_t *own = places->holdings.first[run.holding].layer->places;
        __builtin_prefetch(own + run.start), __builtin_prefetch(own + run.end - 1);
    }
}
