/* What a search can tell of its own progress: whether it may stop, or had better give way. */

#include "lists.h"

/* These are enough rows to tell a depth of 5% from one of 10%. They are scored once a search is
 * one part in SAMPLE_AT of the way to its greatest depth. */
enum { SAMPLED = 512, SAMPLE_AT = 8 };
/* With at most this many excluded rows above it, a page is found as a plain one is. */
enum { SHALLOW = 50 };
/* A fit sees few pages this long that lie under this many times their own length of other rows. */
enum { LONG_PAGE = 50, DEEP = 5 };

/* Several probes are searched more strictly, by their number to the first power, over the mean
 * visits to a list to the second. The first is the greater, because the page lies higher for each
 * probe than any page that the rule was fitted on. */
static const float PER_PROBE = 0.85f, PER_REVISIT = 0.77f;
/* Past this, queries are means of so many rows that they barely differ. A history stays below. */
static const float CENTRAL = 0.7f;
/* With more of the leaders found late, a search is still finding its page. */
static const float MAX_LATE = 0.75f;
/* A query is remote if its best centroid gives it under this share of its own rows' mean score. */
static const float REMOTE = 0.6f;
/* At this cosine with a row, the query is that row, however far that lies from its centroid. */
static const float SAME_ROW = 0.99f;
/* This many rows of any kind may come late, for each eligible one that may. */
static const float ROWS_PER_LATE = 10;

/* Returns a rule that misses at most 1 / `times` as many. */
StopRule stricter(StopRule rule, double times) {
    if (times == 1) return rule;
    /* Newton's method finds the margin past which a bell curve's tail is that much thinner. */
    double margin = rule.margin, wanted = log(erfc(margin / M_SQRT2) / times);
    for (int32_t i = 0; i < 5; i++) {
        double tail = erfc(margin / M_SQRT2);
        margin += (log(tail) - wanted) * tail * exp(margin * margin / 2) * sqrt(M_PI / 2);
    }
    rule.tolerance -= rule.per_strictness * (float)log(times);
    rule.margin = (float)margin, rule.max_late /= (float)times;
    return rule;
}

static const ListProbe *next_probe(const ListSearch *s) {
    return s->probes + s->route.visits[s->route.next].probe;
}

void read_next_list(const ListSearch *s, float *features) {
    Visit visit = s->route.visits[s->route.next];
    float away = features[FEATURE_NEXT_DISTANCE] = distance(s, visit, kth_score(s));
    features[FEATURE_LOWEST_SCORE] = needed_cosine(s, visit, kth_score(s));
    features[FEATURE_CONTRAST] = next_probe(s)->contrast;
    features[FEATURE_CENTRALITY] = MAX(next_probe(s)->centrality - CENTRAL, 0.0f) / (1 - CENTRAL);
    features[FEATURE_DISTANCE_BY_CONTRAST] = away * features[FEATURE_CONTRAST];
    features[FEATURE_DISTANCE_BY_SCANNED] = away * features[FEATURE_SCANNED];
}

/* Counts the leaders that are missing, or came from a list that ended in the scan's later half.
 * A list that another probe has read says little of the others, so it does not lengthen the scan. */
static int32_t late_leaders(ListSearch *s) {
    while (s->milestones[s->halfway + 1].covered <= s->covered / 2) s->halfway++;
    int32_t early = s->milestones[s->halfway].found, late = s->max_leaders;
    for (int32_t i = 0; i < s->found.leader_count; i++) late -= s->found.leaders[i] < early;
    /* Along one subspace the estimates level off, so the early lists seem to hold the best. */
    float concentration = 0;
    for (int32_t p = 0; p < s->probe_count; p++)
        concentration = MAX(concentration, s->probes[p].tables.concentration);
    return MAX(late, (int32_t)(concentration * concentration * (float)s->max_leaders));
}

static void read_rows_above(const ListSearch *s, float *features) {
    const Candidates *c = &s->found;
    int32_t early = s->milestones[s->halfway].found;
    float line = kth_score(s), late = count_at_least(c->estimates + early, c->count - early, line);
    float above = count_at_least(c->estimates, early, line) + late + 0.5f;
    float repeats = count_at_least(c->repeats, c->repeat_count, line);
    features[FEATURE_ABOVE] = logf(above + 1);
    features[FEATURE_LATE_ABOVE] = logf((late + 0.5f) / above);
    features[FEATURE_MET_ONCE] = logf(MAX(above - repeats, 0.5f) / above);
}

void read_features(ListSearch *s, float *features) {
    float share = (float)s->scanned / ((float)s->lists->entries * (float)s->probe_count);
    float late = ((float)late_leaders(s) + 0.5f) / ((float)s->max_leaders + 0.5f);
    features[FEATURE_CONSTANT] = 1;
    features[FEATURE_LATE_LEADERS] = logf(late);
    features[FEATURE_SCANNED] = logf(share);
    features[FEATURE_UNSCANNED] = logf(1.001f - share);
    features[FEATURE_PAGE_SIZE] = logf(MIN(s->search->collector.capacity, s->rule.longest_page));
    read_rows_above(s, features);
    read_next_list(s, features);
}

/* The rule is not fitted to searches that have barely begun, and can misjudge them. */
bool is_too_early(const float *features) {
    bool next_centroid_makes_page = features[FEATURE_NEXT_DISTANCE] < 0;
    bool still_finding = features[FEATURE_LATE_LEADERS] > logf(MAX_LATE);
    return next_centroid_makes_page || still_finding;
}

/* A rule tells of one probe, and the misses of several add up. But probes that visit the same
 * lists find one another's rows, and so count as fewer. */
float excess_misses(const ListSearch *s, const float *features) {
    const StopRule *rule = &s->rule;
    float misses = 0;
    if (s->probe_count > 1)
        misses = rule->per_strictness * (PER_PROBE * logf((float)s->probe_count) -
                                         PER_REVISIT * logf((float)s->scanned / (float)s->covered));
    for (int32_t i = 0; i < FEATURES; i++)
        misses += MAX(rule->weights[i] * features[i], rule->least[i]);
    return misses - rule->tolerance - s->ease;
}

/* Whether the probe lies far from every row, as a random vector does. */
static bool is_remote(const Lists *lists, const ListProbe *probe) {
    int32_t list = 0;
    while (list + 1 < lists->count && probe->scores[list] != probe->best) list++;
    return probe->best < REMOTE * (1 - lists->spreads[list] * lists->spreads[list]);
}

/* A rule that was fitted only on short pages saw exclusions only for queries among the rows. */
static bool is_fitted(const ListSearch *s) {
    Search *search = s->search;
    if (search->collector.capacity > s->rule.longest_page) return false;
    const Candidates *c = &s->found;
    if (s->rule.longest_page > FITTED_PAGE) {
        int32_t page = search->collector.capacity;
        if (page < LONG_PAGE) return true;
        return count_at_least(c->estimates, c->count, kth_score(s)) <= DEEP * page;
    }
    int32_t above = list_at_least(c->estimates, 0, c->count, kth_score(s), c->chosen);
    if (above <= SHALLOW || !is_remote(s->lists, next_probe(s))) return true;
    int32_t excluded = 0, best = c->chosen[0];
    for (int32_t i = 0; i < above; i++) {
        excluded += search->collector.groups || !may_return(s, c->chosen[i]);
        if (c->estimates[c->chosen[i]] > c->estimates[best]) best = c->chosen[i];
    }
    if (excluded <= SHALLOW) return true;
    int32_t position = c->positions[best];
    const Segment *own = search->snapshot->segments[segment_number(search->snapshot, position)];
    float cosine;
    int32_t row = position - own->first;
    AtHand held = at_hand(search, own->vectors, (Rows){&row, 1});
    score_rows(held.vectors, search->probes->vector, held.rows, &cosine);
    return cosine > SAME_ROW && search->probe_count == 1;
}

/* Whether the later half of the scan brought at most the share `max_late` of the page. */
static bool is_settled(const ListSearch *s) {
    const Candidates *c = &s->found;
    int32_t wanted = s->search->collector.capacity;
    if (!c->leader_count) return false;
    float line = line_of_best(c->leading, c->leader_count, wanted);
    int32_t early = s->milestones[s->halfway].found, late = 0;
    for (int32_t i = 0; i < c->leader_count; i++)
        late += (c->leading[i] >= line) & (c->leaders[i] >= early);
    return !late || (float)late + 0.5f <= s->rule.max_late * (float)wanted;
}

/* A filter may pass whole lists and shut others, so finding no eligible row late proves little.
 * The rows that it shuts out show whether lists so far away still reach the page. */
static bool is_still_in_reach(const ListSearch *s) {
    bool is_filtered = s->budget.max_depth < s->lists->rows;
    if (!is_filtered) return false;
    const Candidates *c = &s->found;
    int32_t early = s->milestones[s->halfway].found;
    int32_t late = count_at_least(c->estimates + early, c->count - early, kth_score(s));
    return (float)late > ROWS_PER_LATE * s->rule.max_late * (float)s->search->collector.capacity;
}

bool may_stop(ListSearch *s, const float *features) {
    if (is_too_early(features)) return false;
    /* FAISS shows no excluded row, so its search stops by a plainer rule, which needs no fit. */
    if (s->fetched)
        return (float)late_leaders(s) + 1 <= roundf(s->rule.max_late * (float)s->max_leaders);
    if (dot(s->rule.ceiling, features, FEATURES) > 0) return false;
    if (excess_misses(s, features) > 0 || is_still_in_reach(s)) return false;
    /* Beyond what it was fitted on, a rule's word needs the search's own evidence too. */
    return is_fitted(s) || is_settled(s);
}

int64_t sampled_depth(Search *s) {
    /* On disk a sample costs more than it can save, and the estimates show the depth soon enough. */
    if (s->segment->vectors->on_disk && !s->segment->lists->faiss) return 0;
    int32_t rows[SAMPLED], all = s->segment->lists->rows, eligible = 0, above = 0;
    double scores[SAMPLED], best = -INFINITY;
    for (int32_t i = 0; i < SAMPLED; i++) rows[i] = (int32_t)((int64_t)i * all / SAMPLED);
    true_similarities(s, (Rows){rows, SAMPLED}, scores);
    for (int32_t i = 0; i < SAMPLED; i++) {
        scores[i] += bonus_of(s, rows[i]);
        if (!is_eligible(&s->eligible, rows[i])) continue;
        if (s->collector.groups && scores[i] < group_score(&s->collector, rows[i])) continue;
        best = MAX(best, scores[i]);
        eligible++;
    }
    /* Where the few groups are all full, only a scan can tell that no other is left. */
    if (!eligible) return s->collector.groups ? all : 0;
    for (int32_t i = 0; i < SAMPLED; i++) above += scores[i] > best;
    /* Where few rows are eligible, chance alone puts some of the sample above them all. */
    return (int64_t)(above - 3 * SAMPLED / eligible) * all / SAMPLED;
}

/* Whether more rows than the budget allows, eligible or not, seem to score above the page. */
bool is_too_deep(ListSearch *s) {
    int32_t deepest = s->budget.max_depth, enough = s->sampled ? deepest : deepest / SAMPLE_AT;
    if (deepest >= s->lists->rows || s->found.count <= enough) return false;
    int32_t above = count_at_least(s->found.estimates, s->found.count, kth_score(s));
    if (above <= enough) return false;
    s->sampled = true;
    return above > deepest || sampled_depth(s->search) > deepest;
}
