/* The score terms, as the lists see them: what each adds at each list's ranks, and which of a
 * list's places have a favoured label. No step here looks at every row. */

#include "../lists.h"

/* These say how far into a list each rank lies, as in search/terms/scorer.py. */
static const int32_t RANK_SHIFTS[RANKS] = {31, 4, 2};

INLINED float rounded_up(float bonus) { return bonus + fabsf(bonus) * BONUS_ROUNDING; }

static void bound_dates(const Term *term, const Dates *dates, int32_t count, float *bonuses) {
    float weight = (float)term->weight;
    const double *ends = weight > 0 ? dates->highest : dates->lowest;
    weight += fabsf(weight) * FRESHNESS_ERROR;
    for (int32_t at = 0; at < count; at += LANES)
        *(f32x16 *)(bonuses + at) += weight * freshness(term, ends + at);
}

/* Returns the numbers of the layer's runs that have the label: the first, and then the end. */
static const int32_t *runs_of(const Labels *layer, int64_t label) {
    int32_t low = 0;
    for (int32_t end = layer->distinct_count, middle; end - low > 1;)
        if (layer->distinct[middle = (low + end) / 2] <= label) low = middle;
        else end = middle;
    return layer->distinct_count && layer->distinct[low] == label ? layer->first_runs + low : NULL;
}

/* How many of each list's rows have had a label so far, and the bonus at each of its ranks. */
typedef struct {
    int32_t *counts;
    float *ranks;
    bool counts_exactly;
} Tally;

/* Positive weights come greatest first, and fill the ranks from the top of a list. Negative ones
 * come least first, and fill them from its bottom. An item's tags add up, so their top rank does. */
static void tally_runs(const Lists *lists, const Labels *layer, const int32_t *runs, float weight,
                       Tally tally) {
    int32_t all = lists->count;
    for (int32_t run = runs[0]; run < runs[1]; run++) {
        int32_t list = layer->run_lists[run], size = lists->sizes[list];
        int32_t before = tally.counts[list];
        int32_t after = tally.counts[list] += layer->run_starts[run + 1] - layer->run_starts[run];
        for (int32_t rank = 0; rank < RANKS; rank++) {
            int32_t depth = size >> RANK_SHIFTS[rank];
            if (weight < 0) depth = rank || tally.counts_exactly ? size - 1 - depth : -1;
            bool adds = (before <= depth || (!rank && layer->starts)) && depth < after && depth >= 0;
            float *own = tally.ranks + rank * all + list;
            *own += adds && (weight > 0 || !*own) ? weight : 0;
        }
    }
}

static void link_runs(ListSearch *s, int32_t segment, FavouredRun like, const int32_t *runs) {
    const Labels *layer = like.layer;
    FavouredRun *links = ALLOCATE(s->search, FavouredRun, runs[1] - runs[0]);
    FavouredRun **first = s->favoured.first_runs + (int64_t)segment * s->lists->count;
    for (like.run = runs[0]; like.run < runs[1]; like.run++, links++) {
        like.next = first[layer->run_lists[like.run]];
        *(first[layer->run_lists[like.run]] = links) = like;
    }
}

static void add_label(ListSearch *s, int32_t t, Favoured favoured, Tally tally) {
    const Snapshot *snapshot = s->search->snapshot;
    const Terms *terms = &s->search->query->terms;
    for (int32_t number = 0; number < snapshot->segment_count; number++) {
        const Labels *top = terms->columns[number * terms->count + t].labels;
        for (const Labels *layer = top; layer; layer = layer->below) {
            const int32_t *runs = runs_of(layer, favoured.label);
            if (!runs) continue;
            tally_runs(s->lists, layer, runs, (float)favoured.weight, tally);
            link_runs(s, number, (FavouredRun){top, layer, .weight = (float)favoured.weight}, runs);
        }
    }
}

static void bound_labels(ListSearch *s, int32_t t, float *bonuses) {
    Search *search = s->search;
    const Term *term = search->query->terms.each + t;
    const Labels *own = search->columns[t].labels;
    int32_t lists = s->lists->count, segments = search->snapshot->segment_count, positives = 0;
    if (!s->favoured.first_runs)
        s->favoured.first_runs = ZEROS(search, FavouredRun *, (int64_t)segments * lists);
    Tally tally = {ZEROS(search, int32_t, lists), ZEROS(search, float, RANKS * lists),
                   !own->starts && !own->below && !search->snapshot->positions};
    for (; positives < term->count && term->favoured[positives].weight > 0; positives++)
        add_label(s, t, term->favoured[positives], tally);
    memset(tally.counts, 0, sizeof(int32_t) * (size_t)lists);
    for (int32_t i = term->count - 1; i >= positives; i--) add_label(s, t, term->favoured[i], tally);
    for (int32_t at = 0; at < RANKS * lists; at++) bonuses[at] += rounded_up(tally.ranks[at]);
    /* Weights of both signs may cancel in a place's sum, and leave their rounding. */
    if (term->count > 1) s->favoured.slack += (float)term->weight * BONUS_ROUNDING;
}

const float *bonuses_at_ranks(ListSearch *s) {
    Search *search = s->search;
    int32_t count = RANKS * s->lists->count;
    float *restrict bonuses = ZEROS(search, float, count);
    for (int32_t t = 0; t < search->query->terms.count; t++) {
        const Term *term = search->query->terms.each + t;
        if (term->kind == BY_DATE) bound_dates(term, search->columns[t].dates, count, bonuses);
        if (term->kind == BY_LABEL) bound_labels(s, t, bonuses);
        if (term->kind != BY_NUMBER) continue;
        const Column *column = search->columns[t].numbers;
        float weight = (float)term->weight;
        const float *ends = weight > 0 ? column->highest : column->lowest;
        for (int32_t at = 0; at < count; at++) bonuses[at] += rounded_up(weight * ends[at]);
    }
    return bonuses;
}

/* Whether a layer above the run's has given the row other labels. */
INLINED bool is_replaced(const FavouredRun *link, int32_t row) {
    for (const Labels *above = link->top; above != link->layer; above = above->below)
        if (holds(above->changed, row)) return true;
    return false;
}

void weigh_places(ListSearch *s, int32_t segment, int32_t list, int32_t start, int32_t end) {
    FavouredPlaces *own = &s->favoured;
    const FavouredRun *link = own->first_runs[(int64_t)segment * s->lists->count + list];
    if (!(own->are_any = link)) return;
    own->first = start - start % BLOCK_ROWS;
    int32_t size = end - own->first + BLOCK_ROWS;
    if (size > own->room) own->bonuses = ALLOCATE(s->search, float, own->room = 2 * size);
    memset(own->bonuses, 0, sizeof(float) * (size_t)size);
    for (; link; link = link->next) {
        const int32_t *starts = link->layer->run_starts + link->run;
        for (int32_t at = starts[0]; at < starts[1]; at++) {
            int32_t place = link->layer->places[at];
            if (link->top != link->layer && is_replaced(link, segment ? place : s->lists->ids[place]))
                continue;
            own->bonuses[place - own->first] += link->weight;
        }
    }
}
