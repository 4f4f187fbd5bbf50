/* The approximate search: visit lists until the stop rule expects few enough misses, then score
 * exactly every candidate whose estimate could belong on the page. */

#include "lists.h"

enum {
    /* The stop rule asks how many of the best LEADERS_PER_RESULT x topn estimates came late. */
    LEADERS_PER_RESULT = 4,
    /* Where it was fitted on longer pages, it needs only this many beyond the page. */
    SPARE_LEADERS = 30,
    /* Each probe takes memory for every list, so more than this many are searched in turns. */
    MAX_PROBES = 32,
    /* A candidate costs about as much as this many values of a scattered row. */
    VALUES_PER_CANDIDATE = 16,
    /* With more candidates than one in this many rows, the codes rule out too few. Most of them
     * would need true scores, and it is cheaper to give way at once. */
    ROWS_PER_CANDIDATE = 3,
    /* With a budget of fewer values, merely beginning a search costs much beside the scan. */
    FEW_VALUES = 600000,
    /* Filling a bitmap of this many rows costs about as much as one more masked row does. */
    ROWS_PER_MASKED = 8192,
    FEW_MASKED = 16,
};

/* Finer checks stop sooner but cost more; this overshoots by 7% on average. */
static const float CHECK_GROWTH = 1.15f;
/* Misses seldom fall faster than the fourth power of the rows scanned. So where the rule expects
 * far too many, the next few checks would all fail, and are passed over. */
static const float GROWTH_PER_EXCESS = 0.25f, MAX_GROWTH = 2;
/* No list can have overtaken the next one by more than that one has moved, in s.d. of a cosine. */
static const float STALE = 0.25f;

static void expect_repeats(Search *s) {
    int32_t positions = MAX(s->segment->vectors->rows, s->snapshot->stored_positions);
    if (!s->scored) s->scored = ZEROS(s, uint64_t, words_for(positions));
}

/* Makes what every turn of probes shares. */
static void prepare(Search *s, bool sweeps) {
    const Lists *lists = s->segment->lists;
    int64_t masked = s->eligible.masked.count;
    bool bitmap_pays = masked > FEW_MASKED && s->snapshot->rows <= masked * ROWS_PER_MASKED;
    if (bitmap_pays || lists->faiss || sweeps) s->eligible = as_bitmap(s, s->eligible);
    if (s->probe_count > 1 || sweeps) expect_repeats(s);
    widen_collector(&s->collector, MIN(FITTED_PAGE, lists->rows));
    round_probes(s);
    s->best_refused = -INFINITY;
}

static bool asks_by_keys(const KernelQuery *query) {
    bool are_keys = !query->keeps_inputs;
    for (int32_t i = 0; i < query->input_count; i++) are_keys &= query->inputs[i].row >= 0;
    return are_keys;
}

static ListSearch begin(Search *search, Budget budget, Probe *probes, int32_t count, bool defers) {
    const Lists *lists = search->segment->lists;
    ListSearch s = {search, lists, stricter(*search->segment->rule, budget.strictness), budget,
                    .probe_count = count, .visited = 1, .to_lead = -INFINITY, .guess = -INFINITY};
    s.by_cosine = budget.scores_favoured ? search->is_cosine : search->scores_by_cosine;
    if (defers) defer(&s);
    if (asks_by_keys(search->query))
        s.rule.weights += FEATURES, s.rule.least += FEATURES, s.rule.ceiling += FEATURES;
    double page = search->collector.capacity, leaders = page * LEADERS_PER_RESULT;
    if (page <= s.rule.longest_page) leaders = MIN(leaders, page + SPARE_LEADERS);
    if (lists->faiss) leaders = MAX(leaders, round(1 / s.rule.max_late));
    s.max_leaders = (int32_t)MIN(leaders, lists->rows);
    s.next_check = 2 * (int64_t)s.max_leaders;
    if (lists->faiss) s.fetched = ALLOCATE(search, uint16_t, lists->places);
    int64_t affordable = budget.max_rescored * search->snapshot->dim / VALUES_PER_CANDIDATE;
    affordable = MIN(affordable, MAX(lists->rows / ROWS_PER_CANDIDATE, budget.max_rescored));
    /* Until the first check there is no line, so every row is a candidate. */
    s.max_found = affordable * count + s.next_check;
    s.milestones = ALLOCATE(search, Milestone, (int64_t)lists->count * count + 1);
    s.milestones[0] = (Milestone){0, 0};
    s.is_visited = ZEROS(search, uint64_t, words_for(lists->count));
    if (lists->entries > lists->rows && count == 1)
        s.is_met = ZEROS(search, uint64_t, words_for(search->segment->vectors->rows));
    begin_route(&s, probes);
    for (int32_t p = 0; lists->projection && p < count; p++)
        s.needs_strays |= s.probes[p].tables.dropped > lists->projection->max_dropped;
    if (s.needs_strays) expect_repeats(search);
    return s;
}

/* Lists are reordered by a page that fills lower than was planned for and, under lengths and
 * bonuses, by one that rises. So the next list of an earlier stretch may be far from the nearest
 * left. This makes it the nearest, and returns false if there is none. */
static bool replan(ListSearch *s, float *features) {
    Route *route = &s->route;
    bool risen = kth_score(s) >= route->planned_for;
    if (risen && s->by_cosine) return true;
    float planned = distance(s, route->visits[route->next], route->planned_for);
    if (risen && features[FEATURE_NEXT_DISTANCE] - planned <= STALE * s->probes->bounds.deviation)
        return true;
    abandon_stretch(s);
    if (!next_stretch(s)) return false;
    read_next_list(s, features);
    return true;
}

static void check_after(ListSearch *s, float growth) {
    s->next_check = (int64_t)((float)s->scanned * growth) + 1;
}

/* The next call to FAISS reads twice as many rows as the last. */
static bool can_fetch_more(const ListSearch *s) {
    return 2 * s->last_fetch_cost <= s->budget.for_faiss;
}

/* Visits lists up to the next check at which the page is full. Returns false if it cannot go on. */
static bool advance(ListSearch *s, float *features) {
    Route *route = &s->route;
    for (;; visit_list(s)) {
        bool is_due = s->scanned >= s->next_check, is_spent = route->next == route->length;
        if (is_due || (is_spent && s->scanned)) choose_leaders(s);
        if (is_spent && !next_stretch(s)) return false;
        if (!is_due) continue;
        if ((s->gives_way = s->found.count > s->max_found || is_too_deep(s))) return false;
        check_after(s, CHECK_GROWTH);
        if (kth_score(s) > -INFINITY) return read_features(s, features), true;
        if ((s->gives_way = !can_fetch_more(s))) return false;
    }
}

/* Lists that were read for one favoured row count as reading to the rule, which may then stop
 * before the probe's own neighbourhood has had its share. */
static void read_unfavoured(ListSearch *s) {
    if (s->gives_way || s->fetched || !unfavoured_stretch(s)) return;
    while (s->route.next < s->route.length) visit_list(s);
    choose_leaders(s);
}

static void ease_to(ListSearch *s, float strictness) {
    float measured = (float)s->search->segment->costs->boosted_strictness;
    s->ease = s->rule.per_strictness * logf(measured / strictness);
}

/* The leaders are looked at only when the search would stop on what they last showed. */
static bool may_stop_eased(ListSearch *s, const float *features, bool eases) {
    if (!may_stop(s, features)) return false;
    return !eases || (ease_to(s, strictness_for_leaders(s)), may_stop(s, features));
}

static bool search_probes(ListSearch *s) {
    float features[FEATURES];
    if (s->budget.sweeps) return sweep(s), true;
    bool weighs_terms = s->search->query->terms.count && !s->budget.scores_favoured;
    bool eases = weighs_terms && !s->fetched && adapts_strictness(s->search);
    if (eases) ease_to(s, least_strictness(s->search));
    while (advance(s, features)) {
        bool seems_done = may_stop_eased(s, features, eases);
        if (seems_done && (!replan(s, features) || may_stop(s, features))) break;
        float growth = 1 + GROWTH_PER_EXCESS * excess_misses(s, features);
        check_after(s, MIN(MAX(growth, CHECK_GROWTH), MAX_GROWTH));
        if (!can_fetch_more(s)) return false;
    }
    if (weighs_terms) read_unfavoured(s);
    if (s->needs_strays) add_strays(s);
    return !s->gives_way && rescore_hopeful(s) && rescore_below_guess(s);
}

bool search_lists(Search *s, Budget budget) {
    const Lists *lists = s->segment->lists;
    /* FAISS shows no excluded row, so only a sample can tell its search how deep the page lies. */
    bool is_short = budget.max_rescored * s->snapshot->dim < FEW_VALUES;
    bool samples_first = budget.max_depth < lists->rows && (is_short || lists->faiss);
    if (samples_first && sampled_depth(s) > budget.max_depth) return false;
    bool defers = !budget.sweeps && can_defer(s);
    prepare(s, budget.sweeps);
    int32_t step = lists->faiss ? 1 : MAX_PROBES;
    /* Each turn may miss its share of what the whole page may. */
    if (!lists->faiss) budget.strictness *= (s->probe_count + step - 1) / step;
    for (int32_t first = 0; first < s->probe_count;) {
        if (budget.scores_favoured) expect_repeats(s);
        void *shared = s->allocations;
        int32_t count = MIN(step, s->probe_count - first);
        ListSearch turn = begin(s, budget, s->probes + first, count, defers);
        turn.sampled = samples_first;
        bool has_finished = search_probes(&turn);
        release(s, shared);
        if (s->probe_count == 1 && !budget.scores_favoured) s->scored = NULL;
        if (!has_finished) return false;
        count_work(s, (turn.scanned + (int64_t)lists->count * count) * s->snapshot->dim);
        settle(&s->collector, true);
        if (turn.guessed_too_high) forget_segment(s), defers = false;
        else first += count;
    }
    /* No rule says how far to search for rows that are similar enough, only for the best. And only
     * a scan or a sweep can say that a page is short. */
    if (!budget.sweeps && s->best_refused >= s->collector.kth_score) return false;
    if (budget.scores_favoured) score_favoured(s);
    return true;
}

void trace_lists(Search *search) {
    const Trace *trace = search->query->trace;
    int32_t seen = 0, hits = 0, left = trace->more_checks, *checks = &search->page->count;
    bool defers = can_defer(search);
    prepare(search, false);
    Budget budget = {INT32_MAX, INFINITY, INT32_MAX, search->query->strictness};
    ListSearch s = begin(search, budget, search->probes, 1, defers);
    float *features = trace->checks;
    while (*checks < MAX_CHECKS && left && s.scanned <= trace->max_scanned &&
           advance(&s, features) && replan(&s, features)) {
        /* No search stops at such a check. */
        if (is_too_early(features)) continue;
        for (; seen < s.found.count && hits < trace->wanted; seen++) {
            float bound = s.found.upper_bounds[seen];
            int32_t row = row_of(&s, seen);
            if (bound != SETTLED && bound < (float)trace->floor) continue;
            if (!is_eligible(&search->eligible, row)) continue;
            double similarity;
            true_similarities(search, (Rows){&row, 1}, &similarity);
            hits += similarity + bonus_of(search, row) >= trace->floor;
        }
        features[TRACE_HITS] = (float)hits;
        ++*checks, features += TRACE_WIDTH, left -= hits == trace->wanted;
    }
}
