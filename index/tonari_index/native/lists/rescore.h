/* From candidates to the page: which are eligible, which lead, and which need their true scores. */

#pragma once

#include "search.h"

enum { RESCORE_CHUNK = 256 };

static inline int32_t row_of(const Search *s, int32_t candidate) {
    return s->lists->ids[s->found.places[candidate]];
}

/* Leaves the eligible ones of `count` chosen candidates, and settles the rest. */
static int32_t sift(Search *s, int32_t count) {
    Candidates *c = &s->found;
    int32_t left = 0;
    /* Without a branch, which the processor would often guess wrongly. */
    for (int32_t i = 0; i < count; i++) {
        int32_t candidate = c->chosen[left] = c->chosen[i];
        bool eligible = is_eligible(&s->eligible, row_of(s, candidate));
        *(eligible ? c->ranked : c->hopes + candidate) = SETTLED;
        left += eligible;
    }
    return left;
}

/* Lets the new candidates compete to be leaders. */
static void judge(Search *s) {
    Candidates *c = &s->found;
    int32_t high = list_at_least(c->estimates, s->judged, c->count, s->to_lead, c->chosen);
    int32_t count = sift(s, high);
    s->judged = c->count;
    for (int32_t i = 0; i < count; i++) {
        c->leaders[c->leader_count + i] = c->chosen[i];
        c->leading[c->leader_count + i] = c->estimates[c->chosen[i]];
    }
    c->leader_count += count;
    if (count) s->to_lead = trim_leaders(c, s->most_leaders);
}

/* Offers the page those of `count` chosen candidates whose rank is at least `line`, by their true
 * scores. Returns how many others are left chosen. `doubtful` says that most will fall short. */
static int32_t rescore(Search *s, int32_t count, float line, bool doubtful) {
    Candidates *c = &s->found;
    int32_t left = 0, rows[RESCORE_CHUNK];
    float cosines[RESCORE_CHUNK];
    for (int32_t i = 0; i < count;) {
        int32_t waiting = 0;
        for (; i < count && waiting < RESCORE_CHUNK; i++) {
            int32_t candidate = c->chosen[left] = c->chosen[i];
            bool due = (c->ranked[left] = c->ranked[i]) >= line;
            rows[waiting] = row_of(s, candidate);
            *(due ? c->hopes + candidate : cosines) = SETTLED;
            waiting += due, left += !due;
        }
        s->rescored += waiting;
        if (doubtful) waiting = sieve_rows(&s->sieve, s->scoring, bar(&s->page), waiting, rows);
        score_rows(s->vectors, s->query, rows, waiting, cosines);
        for (int32_t at = 0; at < waiting; at++)
            offer(&s->page, entry(score_of(s->scoring, rows[at], cosines[at]), rows[at]));
    }
    return left;
}

/* Scores the leaders whose estimates reach the page. The best go first, as they lift its line. */
static void rescore_leaders(Search *s) {
    Candidates *c = &s->found;
    int32_t count = 0, wanted = s->page.capacity;
    float line = (float)bar(&s->page);
    for (int32_t i = 0; i < c->leader_count; i++) {
        c->chosen[count] = c->leaders[i];
        c->ranked[count] = c->leading[i];
        count += (c->leading[i] >= line) & (c->hopes[c->leaders[i]] != SETTLED);
    }
    if (count > wanted) count = rescore(s, count, line_of_best(c->ranked, count, wanted), false);
    rescore(s, count, (float)bar(&s->page), false);
}

/* Scores the candidates within the margin, the likeliest first, as they lift the line for the
 * rest. False, before the work is done, if that would take more than `budget` rows. */
static bool rescore_hopeful(Search *s, int32_t budget) {
    enum { PASSES = 3 };
    Candidates *c = &s->found;
    if (!c->count) return true;
    /* A settled candidate reaches no line, not even that of a page which is still empty. */
    float line = MAX((float)bar(&s->page), -__FLT_MAX__);
    int32_t count = sift(s, list_at_least(c->hopes, 0, c->count, line, c->chosen));
    for (int32_t pass = 0; pass < PASSES; pass++) {
        float benefit = (float)pass / (PASSES - 1);
        for (int32_t i = 0; i < count; i++) {
            float estimate = c->estimates[c->chosen[i]], hope = c->hopes[c->chosen[i]];
            c->ranked[i] = hope - (1 - benefit) * (hope - estimate);
        }
        line = (float)bar(&s->page);
        if ((int64_t)s->rescored + count_at_least(c->ranked, count, line) > budget) return false;
        count = rescore(s, count, line, true);
    }
    return true;
}
