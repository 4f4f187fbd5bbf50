/* The choice among a segment's sources of candidates: the cheapest that keeps the promise. */

#include "search.h"

/* The lists estimate in float32. Within these bounds no product of theirs overflows or vanishes. */
static const double MIN_LISTED = 1e-15, MAX_LISTED = 1e15;

static bool is_listed(double size) { return size >= MIN_LISTED && size <= MAX_LISTED; }

/* A sweep is for the queries that are hardest on the codes, so it has a wider margin. */
static const double SWEEP_STRICTNESS = 3;

/* Seen from much further away than this many times their lengths, all rows are equally far. */
static const double MAX_RADIUS = 1e5;

static bool can_estimate_distance(const Probe *probe, double longest) {
    bool is_near = probe->radius < MAX_RADIUS * longest;
    return is_near && is_listed(probe->radius) && is_listed(probe->radius * probe->down);
}

/* Whether estimates in float32 can stand for the scores. */
static bool can_estimate(const Search *s) {
    bool can = s->probe_count && s->query->strategy != COSMUL;
    for (int32_t i = 0; i < s->probe_count; i++)
        can &= is_listed(s->probes[i].up) && is_listed(s->probes[i].down);
    for (int32_t i = 0; by_distance(s) && i < s->probe_count; i++)
        can &= can_estimate_distance(s->probes + i, s->segment->lengths->largest);
    for (int32_t t = 0; t < s->query->terms.count; t++) {
        const Term *term = s->query->terms.each + t;
        can &= fabs(term->weight) <= MAX_LISTED;
        can &= term->kind != BY_NUMBER || s->columns[t].numbers->largest <= MAX_LISTED;
    }
    return can && (!s->segment->lengths || is_listed(s->segment->lengths->largest));
}

/* The table was filled no more strictly than a plain page needs, unless by scans. */
static bool table_serves(const Search *s) {
    const KernelQuery *query = s->query;
    const Input *input = query->inputs;
    if (!s->segment->table || (s->segment->lists && query->strictness != 1)) return false;
    if (query->input_count != 1 || query->terms.count || query->strategy == COSMUL) return false;
    /* A row is not among its own neighbours. */
    if (query->keeps_inputs) return false;
    bool keeps_scores = query->strategy == MEAN ? input->weight > 0 : input->weight == 1;
    return keeps_scores && input->stored == s->segment->vectors && input->at == input->row;
}

/* The rows that the lists hold, in every segment. */
typedef struct {
    int32_t all, eligible, ineligible;
} Listed;

static Listed listed_rows(const Search *s) {
    int32_t eligible = s->eligible.estimated_count;
    Listed listed = {s->segment->live_count, eligible, s->segment->vectors->rows - eligible};
    for (int32_t number = 1; number < s->snapshot->segment_count; number++) {
        const Segment *later = s->snapshot->segments[number];
        int64_t living = later->codes ? later->live_count : 0;
        int32_t passing = (int32_t)(living * s->passing.estimated_count / s->snapshot->rows);
        listed.all += living, listed.eligible += passing, listed.ineligible += living - passing;
    }
    return listed;
}

/* Returns false where a scan is cheaper, or the lists were not seen to keep their recall. */
static bool budget_for_lists(Search *s, Budget *budget) {
    const Costs *costs = s->segment->costs;
    const KernelQuery *query = s->query;
    double strictness = query->strictness;
    if (!s->segment->lists || strictness > costs->max_strictness) return false;
    Listed listed = listed_rows(s);
    int32_t rows = s->segment->vectors->rows, eligible = listed.eligible;
    /* The rule knows lists as full as the first segment's. Fuller ones hide more rows, but also
     * lift the page, which the rule does see. */
    if (listed.all > rows) strictness *= sqrt((double)listed.all / rows);
    bool scores_favoured = query->terms.count && are_few_favoured(s);
    if (query->terms.count && !scores_favoured && !(strictness *= costs->boosted_strictness))
        return false;
    double scan = eligible * (s->eligible.bitmap ? costs->selected : costs->in_order);
    if (scan <= costs->lists + s->collector.capacity * costs->per_result) return false;
    /* So few exclusions cannot put the page past the reach, however crowded the rows are. But a
     * full group, or a least similarity, may shut out any number of rows. */
    bool is_shallow = listed.ineligible <= costs->max_depth && !s->collector.groups &&
                      !(query->terms.count && query->min_similarity > -INFINITY);
    int32_t depth = (int32_t)MIN(costs->max_depth, eligible * costs->max_passed_over);
    /* Where FAISS could read every list for the price of a scan, giving way never pays. */
    double for_faiss = costs->all_by_faiss <= scan ? INFINITY : scan * costs->max_rescored;
    *budget = (Budget){(int64_t)(eligible * costs->max_rescored), for_faiss,
                       is_shallow ? rows : depth, strictness, .scores_favoured = scores_favoured};
    return true;
}

/* Returns false where the rows are in memory, or so few that a sweep would spare little reading. */
static bool budget_for_sweep(const Search *s, Budget *budget) {
    const Costs *costs = s->segment->costs;
    double strictness = s->query->strictness * SWEEP_STRICTNESS;
    *budget = (Budget){INT32_MAX, INFINITY, INT32_MAX, strictness, .sweeps = true};
    double spared = listed_rows(s).eligible - s->collector.capacity * costs->read_per_result;
    return s->query->max_scanned && spared * costs->read > costs->sweep;
}

/* Returns whether the source gave the page. If not, what it found is dropped. */
static bool kept(Search *s, bool gave_page) {
    if (!gave_page) forget_segment(s);
    return gave_page;
}

Plan search_segment(Search *s) {
    const KernelQuery *query = s->query;
    /* `exact` is there to check the other plans, so it takes no short cut at all. */
    bool may_skip = !query->exact && s->collector.capacity;
    if (may_skip && table_serves(s) && kept(s, read_table(s))) return PLAN_TABLE;
    prepare_scores(s);
    if (!s->collector.capacity) return PLAN_EXACT;
    if (query->trace && by_distance(s) && !can_estimate(s)) return PLAN_EXACT;
    if (query->trace) return trace_lists(s), PLAN_OVERFETCH;
    Outcome declined = DECLINED;
    if (may_skip && can_estimate(s)) {
        if (s->segment->longest && !query->terms.count && kept(s, search_longest(s)))
            return PLAN_EXACT;
        /* One plan leaves out a few listed rows, and the other selects rows by a bitmap. */
        Plan plan = s->eligible.bitmap ? PLAN_SELECTOR : PLAN_OVERFETCH;
        Budget budget;
        if (budget_for_lists(s, &budget)) {
            if ((s->has_searched_lists = kept(s, search_lists(s, budget)))) return plan;
            declined = GAVE_WAY;
        }
        if (budget_for_sweep(s, &budget) && (s->has_searched_lists = search_lists(s, budget)))
            return plan;
    }
    /* The caller may have a matrix product for a long scan, but only for one vector's cosines. */
    bool may_share = !s->segment->rows && s->probe_count == 1 && query->strategy != COSMUL;
    if (may_share && s->eligible.estimated_count > query->max_scanned) end_search(s, declined);
    scan_rows(s);
    return PLAN_EXACT;
}
