/* The score terms, as the lists see them: what they add at each list's ranks, and how strictly they
 * must be searched for. No step here looks at every row. */

#include "../lists.h"

/* Once this share of the leaders owe their places to the terms, a search is as strict as the
 * builder found that boosts need. With none, it is a plain search. */
static const float LIFTED_SHARE = 1 / 3.0f;
/* A few in a hundred rows may share one high bonus, and the ranks then take each list's for one
 * row. So past this share of such leaders a search grows stricter, by up to so many times. */
static const float SINGLED_OUT_SHARE = 0.7f, ALL_SINGLED_OUT = 1.7f;

static void bound_numbers(const Term *term, const Column *column, int32_t count,
                          float *restrict bonuses) {
    float weight = (float)term->weight;
    const float *ends = weight > 0 ? column->highest : column->lowest;
    for (int32_t at = 0; at < count; at++) bonuses[at] += rounded_up(weight * ends[at]);
}

static void bound_dates(const Term *term, const Dates *dates, int32_t count, float *bonuses) {
    const Term own = *term;
    float weight = (float)own.weight;
    const double *ends = weight > 0 ? dates->highest : dates->lowest;
    weight += fabsf(weight) * FRESHNESS_ERROR;
    for (int32_t at = 0; at < count; at += LANES)
        *(f32x16 *)(bonuses + at) += weight * freshness(&own, ends + at);
}

const float *bonuses_at_ranks(ListSearch *s) {
    Search *search = s->search;
    int32_t count = RANKS * s->lists->count;
    float *bonuses = ZEROS(search, float, count);
    if (s->budget.scores_favoured) return bonuses;
    link_favoured(s);
    for (int32_t t = 0; t < search->query->terms.count; t++) {
        const Term *term = search->query->terms.each + t;
        TermColumn column = search->columns[t];
        if (term->kind == BY_NUMBER) bound_numbers(term, column.numbers, count, bonuses);
        if (term->kind == BY_DATE) bound_dates(term, column.dates, count, bonuses);
        if (term->kind == BY_LABEL) bound_labels(s, t, bonuses);
    }
    return bonuses;
}

bool adapts_strictness(const Search *s) {
    const Terms *terms = &s->query->terms;
    for (int32_t t = 0; t < terms->count; t++)
        if (terms->each[t].kind != BY_NUMBER) return true;
    return false;
}

/* Rows that are demoted, or not similar enough, are no leaders, so those cannot tell of them. */
float least_strictness(const Search *s) {
    const Terms *terms = &s->query->terms;
    bool only_lifts = s->query->min_similarity == -INFINITY;
    for (int32_t t = 0; t < terms->count; t++)
        only_lifts &= terms->each[t].kind != BY_NUMBER && !demotes(terms->each + t);
    return only_lifts ? 1 : (float)s->segment->costs->boosted_strictness;
}

/* Returns the mean of the lists' bonuses at their last rank. */
static float usual_bonus(const ListSearch *s) {
    int32_t lists = s->lists->count;
    const float *last = s->probes->bounds.bonuses + (RANKS - 1) * lists;
    f32x16 sums = 0;
    for (int32_t at = 0; at < lists; at += LANES) sums += *(const f32x16 *)(last + at);
    return lane_sum(sums) / (float)lists;
}

float strictness_for_leaders(ListSearch *s) {
    Search *search = s->search;
    const Candidates *c = &s->found;
    /* These count the leaders that would not lead with no bonus, and with only the usual one. */
    float lifted = (float)(s->max_leaders - c->leader_count), singled_out = lifted;
    float usual = usual_bonus(s), all = (float)s->max_leaders;
    for (int32_t i = 0; i < c->leader_count; i++) {
        int32_t row = enter_position(search, c->positions[c->leaders[i]]);
        float similarity = c->leading[i] - (float)bonus_of(search, row);
        lifted += similarity < s->to_lead, singled_out += similarity + usual < s->to_lead;
    }
    enter_segment(search, 0);
    float measured = (float)search->segment->costs->boosted_strictness;
    float strictness = 1 + (measured - 1) * MIN(lifted / (LIFTED_SHARE * all), 1.0f);
    float excess = MAX(singled_out / all - SINGLED_OUT_SHARE, 0.0f) / (1 - SINGLED_OUT_SHARE);
    return MAX(strictness, least_strictness(search)) * (1 + excess * (ALL_SINGLED_OUT - 1));
}
