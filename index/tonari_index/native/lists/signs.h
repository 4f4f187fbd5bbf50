/* What a search can tell of its own progress: whether it may stop, or had better give way. */

#pragma once

#include "rescore.h"

/* Enough rows to tell a depth of 5% from one of 10%. They are scored once a search is one part
 * in SAMPLE_AT of the way to its greatest depth. */
enum { SAMPLED = 512, SAMPLE_AT = 8 };

/* Past this, queries are means of so many rows that they barely differ. A history stays below. */
static const float CENTRAL = 0.7f;
/* With more of the leaders found late, a search is still finding its page. */
static const float MAX_LATE = 0.75f;
/* With at most this many excluded rows above it, a page is found as a plain one is. */
enum { SHALLOW = 50 };
/* At this cosine with a row, the query is that row, however far that lies from its centroid. */
static const float SAME_ROW = 0.99f;
/* How many rows of any kind may come late, for each eligible one that may. */
static const float ROWS_PER_LATE = 10;

/* Writes the signs that tell of the list to be scanned next. */
static void read_next_list(const Search *s, float *signs) {
    int32_t list = s->route.stretch[s->route.next];
    signs[SIGN_NEXT_DISTANCE] = distance(&s->route, list, (float)bar(&s->page));
    signs[SIGN_LOWEST_SCORE] = needed(&s->route, list, (float)bar(&s->page));
    signs[SIGN_DISTANCE_BY_CONTRAST] = signs[SIGN_NEXT_DISTANCE] * s->route.contrast;
    signs[SIGN_DISTANCE_BY_SCANNED] = signs[SIGN_NEXT_DISTANCE] * signs[SIGN_SCANNED];
}

/* How many leaders are missing, or were found in a list that ended in the scan's later half. */
static int32_t late_leaders(Search *s) {
    while (s->milestones[s->halfway + 1].scanned <= s->scanned / 2) s->halfway++;
    int32_t early = s->milestones[s->halfway].found, late = s->most_leaders;
    for (int32_t i = 0; i < s->found.leader_count; i++) late -= s->found.leaders[i] < early;
    /* Along one subspace the estimates level off, so the early lists seem to hold the best. */
    float blind = s->tables.concentration * s->tables.concentration;
    return MAX(late, (int32_t)(blind * (float)s->most_leaders));
}

static void read_signs(Search *s, float *signs) {
    float share = (float)s->scanned / (float)s->lists->rows;
    float late = ((float)late_leaders(s) + 0.5f) / ((float)s->most_leaders + 0.5f);
    signs[SIGN_CONSTANT] = 1;
    signs[SIGN_LATE_LEADERS] = logf(late);
    signs[SIGN_SCANNED] = logf(share);
    signs[SIGN_UNSCANNED] = logf(1.001f - share);
    signs[SIGN_CONTRAST] = s->route.contrast;
    signs[SIGN_PAGE_SIZE] = logf(SMALLEST_PAGE);
    signs[SIGN_CENTRALITY] = MAX(s->route.centrality - CENTRAL, 0.0f) / (1 - CENTRAL);
    read_next_list(s, signs);
}

/* The rule is not fitted to searches that have barely begun, and can misjudge them. */
static bool is_too_early(const float *signs) {
    bool next_centroid_makes_page = signs[SIGN_NEXT_DISTANCE] < 0;
    bool still_finding = signs[SIGN_LATE_LEADERS] > logf(MAX_LATE);
    return next_centroid_makes_page || still_finding;
}

/* The log of how many times too many misses the rule expects. */
static float excess_misses(const StopRule *rule, const float *signs) {
    float misses = 0;
    for (int32_t i = 0; i < SIGNS; i++) misses += MAX(rule->weights[i] * signs[i], rule->least[i]);
    return misses - rule->tolerance;
}

/* Rules are fitted on short pages, and with exclusions only for queries that lie among the rows. */
static bool is_fitted(const Search *s) {
    if (s->page.capacity > SMALLEST_PAGE) return false;
    const Candidates *c = &s->found;
    int32_t above = list_at_least(c->estimates, 0, c->count, (float)bar(&s->page), c->chosen);
    if (above <= SHALLOW || !is_remote(&s->route)) return true;
    int32_t excluded = 0, best = c->chosen[0];
    for (int32_t i = 0; i < above; i++) {
        excluded += !is_eligible(&s->eligible, row_of(s, c->chosen[i]));
        if (c->estimates[c->chosen[i]] > c->estimates[best]) best = c->chosen[i];
    }
    const float *nearest = row_vector(s->vectors, row_of(s, best));
    return excluded <= SHALLOW || dot(s->query, nearest, s->vectors->dim) > SAME_ROW;
}

/* Whether the later half of the scan brought at most the share `max_late` of the page. */
static bool is_settled(const Search *s, float max_late) {
    const Candidates *c = &s->found;
    float line = line_of_best(c->leading, c->leader_count, s->page.capacity);
    int32_t early = s->milestones[s->halfway].found, late = 0;
    for (int32_t i = 0; i < c->leader_count; i++)
        late += (c->leading[i] >= line) & (c->leaders[i] >= early);
    return !late || (float)late + 0.5f <= max_late * (float)s->page.capacity;
}

/* A filter may pass whole lists and shut others, so finding no eligible row late proves little.
 * The rows that it shuts out show whether lists so far away still reach the page. */
static bool is_still_in_reach(const Search *s, float max_late) {
    bool is_filtered = s->deepest < s->lists->rows;
    if (!is_filtered) return false;
    const Candidates *c = &s->found;
    int32_t early = s->milestones[s->halfway].found;
    int32_t late = count_at_least(c->estimates + early, c->count - early, (float)bar(&s->page));
    return (float)late > ROWS_PER_LATE * max_late * (float)s->page.capacity;
}

/* Beyond what it was fitted on, a rule's word needs the search's own evidence too. */
static bool may_stop(const Search *s, const StopRule *rule, const float *signs) {
    if (is_too_early(signs) || excess_misses(rule, signs) > 0) return false;
    if (is_still_in_reach(s, rule->max_late)) return false;
    return is_fitted(s) || is_settled(s, rule->max_late);
}

/* About how many rows score above every eligible one, judged by an even sample. */
static int64_t sampled_depth(const Search *s) {
    int32_t rows[SAMPLED], eligible = 0, above = 0;
    float cosines[SAMPLED];
    double scores[SAMPLED], best = -INFINITY;
    for (int32_t i = 0; i < SAMPLED; i++)
        rows[i] = (int32_t)((int64_t)i * s->lists->rows / SAMPLED);
    score_rows(s->vectors, s->query, rows, SAMPLED, cosines);
    for (int32_t i = 0; i < SAMPLED; i++) {
        scores[i] = score_of(s->scoring, rows[i], cosines[i]);
        if (!is_eligible(&s->eligible, rows[i])) continue;
        best = MAX(best, scores[i]);
        eligible++;
    }
    if (!eligible) return 0;
    for (int32_t i = 0; i < SAMPLED; i++) above += scores[i] > best;
    /* Where few rows are eligible, chance alone puts some of the sample above them all. */
    return (int64_t)(above - 3 * SAMPLED / eligible) * s->lists->rows / SAMPLED;
}

/* Whether more than `deepest` rows, eligible or not, seem to score above the page. */
static bool is_too_deep(Search *s) {
    int32_t enough = s->sampled ? s->deepest : s->deepest / SAMPLE_AT;
    if (s->deepest >= s->lists->rows || s->found.count <= enough) return false;
    int32_t above = count_at_least(s->found.estimates, s->found.count, (float)bar(&s->page));
    if (above <= enough) return false;
    s->sampled = true;
    return above > s->deepest || sampled_depth(s) > s->deepest;
}
