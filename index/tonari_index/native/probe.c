/* The approximate search: visit lists until the stop rule expects few enough misses, then score
 * exactly every candidate whose estimate could belong on the page. */

#include "page.h"

#include "codes.h"
#include "scoring.h"

#include "route.h"

enum {
    /* Fewer rows than this say too little about a query, so smaller pages are searched as this. */
    SMALLEST_PAGE = 10,
    /* The stop rule asks how many of the best LEADERS_PER_RESULT x topn estimates came late. */
    LEADERS_PER_RESULT = 4,
    FIRST_STRETCH_LISTS = 4,
    STRETCH_GROWTH = 6,
    RESCORE_CHUNK = 128,
    PASSES = 3,
    IDS_AHEAD = 16,
    LISTS_AHEAD = 3,
    FACTORS_AHEAD = 128,
    CODE_BYTES_AHEAD = 9000,
    /* A candidate costs about as much as this many values of a scattered row. */
    VALUES_PER_CANDIDATE = 16,
    /* With more candidates than one in this many rows, the codes rule out too few. Most of them
     * would need true scores, and it is cheaper to give way at once. */
    ROWS_PER_CANDIDATE = 3,
    /* Enough rows to tell a depth of 5% from one of 10%. They are scored once a search is one part
     * in SAMPLE_AT of the way to its greatest depth. */
    SAMPLED = 512,
    SAMPLE_AT = 8,
    /* With a budget of fewer values, merely beginning a search costs much beside the scan. */
    FEW_VALUES = 600000,
};

/* Finer checks stop sooner but cost more; this overshoots by 7% on average. */
static const float CHECK_GROWTH = 1.15f;
/* Past this, queries are means of so many rows that they barely differ. A history stays below it. */
static const float CENTRAL = 0.7f;
/* With more of the leaders found late, a search is still finding its page. */
static const float MOST_LATE = 0.75f;
/* No list can have overtaken the next one by more than that one has moved. In s.d. of a cosine. */
static const float STALE = 0.25f;
/* The s.d. of rounding to a whole step. */
static const float ROUNDING_NOISE = 0.29f;

/* Most candidates never matter, so which row one is, a read from far away, is left until it does. */
typedef struct {
    const int64_t *id;
    float estimate;
    float doubt;            /* how far above that its true score may be */
    uint32_t found_at : 31; /* rows scanned by the end of its list */
    uint32_t settled : 1;   /* scored exactly, or known to be ineligible */
} Candidate;

static inline float hope(const Candidate *c, float benefit) {
    return c->estimate + benefit * c->doubt;
}

/* An estimate and a place among the candidates. Half as wide as an Entry, and so faster to rank. */
static inline uint64_t leader(float estimate, int32_t place) {
    return (uint64_t)to_order(estimate) << 32 | (uint32_t)~place;
}

#define ENTRY uint64_t
#define HEAP Leaders
#include "heap.h"

OVERLOADED float bar(const Leaders *best) {
    return best->size < best->capacity ? -INFINITY : from_order((uint32_t)(best->heap[0] >> 32));
}

typedef struct {
    const Vectors *vectors;
    const Lists *lists;
    const float *query;
    const Scoring *scoring;
    const Eligible *eligible;
    Tables tables;
    Route route;
    Best page;       /* by true score */
    Leaders leaders; /* by estimate */
    Candidate *candidates;
    int32_t found, judged, room, scanned, rescored, deepest;
    int64_t most_found;
    int64_t next_check;
    float margin, best_centroid, planned_for;
    int32_t waiting[RESCORE_CHUNK], waiting_count;
    bool out_of_memory, gives_way, sampled;
    void *scratch;
} Search;

static void *take(char **cursor, size_t bytes) {
    void *start = *cursor;
    *cursor += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return start;
}

static bool begin(Search *s, const StopRule *rule, const float *turned, int32_t topn) {
    const Lists *lists = s->lists;
    int32_t wanted = MIN(MAX(topn, SMALLEST_PAGE), lists->rows);
    int32_t leaders = (int32_t)MIN((int64_t)wanted * LEADERS_PER_RESULT, lists->rows);
    size_t per_list = sizeof(float) * ((size_t)lists->count + 1);
    size_t sizes[] = {per_list, per_list, per_list, per_list,
                      sizeof(Entry) * (size_t)wanted, sizeof(uint64_t) * (size_t)leaders,
                      (size_t)block_bytes(lists) + WIDTH, sizeof(f32x16) * (size_t)lists->subspaces,
                      sizeof(int16_t) * (size_t)lists->stride, s->scoring ? RANKS * per_list : 0};
    enum { PARTS = sizeof sizes / sizeof *sizes };
    size_t total = CACHE_LINE;
    for (int32_t i = 0; i < PARTS; i++) total += sizes[i] + CACHE_LINE;
    if (!(s->scratch = malloc(total))) return false;
    char *cursor = (char *)s->scratch + (-(uintptr_t)s->scratch & (CACHE_LINE - 1));
    void *parts[PARTS];
    for (int32_t i = 0; i < PARTS; i++) parts[i] = take(&cursor, sizes[i]);

    s->route = (Route){lists, parts[0], parts[1], parts[2], parts[3]};
    s->page = (Best){parts[4], 0, wanted};
    s->leaders = (Leaders){parts[5], 0, leaders};
    s->tables = make_tables(lists, turned, s->vectors->dim, parts[6], parts[7]);
    s->best_centroid = score_centroids(&s->route, turned, s->vectors->dim, parts[8]);
    if (s->scoring) {
        s->route.favours = favours_of(s->scoring, lists->count, s->vectors->dim, parts[9]);
        s->best_centroid = weigh_centroids(&s->route);
    }
    s->margin = rule->margin;
    s->next_check = 2 * (int64_t)leaders;
    return true;
}

static int32_t end(Search *s, int32_t outcome) {
    free(s->scratch);
    free(s->candidates);
    return s->out_of_memory ? OUT_OF_MEMORY : outcome;
}

static void flush(Search *s) {
    float cosines[RESCORE_CHUNK];
    score_rows(s->vectors, s->query, s->waiting, s->waiting_count, cosines);
    for (int32_t i = 0; i < s->waiting_count; i++)
        offer(&s->page, entry(score_of(s->scoring, s->waiting[i], cosines[i]), s->waiting[i]));
    s->rescored += s->waiting_count;
    s->waiting_count = 0;
}

static inline void rescore(Search *s, Candidate *candidate) {
    s->waiting[s->waiting_count++] = (int32_t)*candidate->id;
    candidate->settled = true;
    if (s->waiting_count == RESCORE_CHUNK) flush(s);
}

static bool make_room(Search *s, int32_t more) {
    if ((int64_t)s->found + more <= s->room) return true;
    s->room = (int32_t)MIN(2 * ((int64_t)s->found + more) + 1024, INT32_MAX);
    Candidate *larger = realloc(s->candidates, sizeof(Candidate) * (size_t)s->room);
    if (larger) s->candidates = larger;
    s->out_of_memory = !larger;
    return larger;
}

/* Lets the candidates before `end` compete to be leaders. */
static void judge(Search *s, int32_t end) {
    float line = bar(&s->leaders);
    for (; s->judged < end; s->judged++) {
        Candidate *c = s->candidates + s->judged;
        if (c->estimate < line) continue;
        c->settled = !is_eligible(s->eligible, (int32_t)*c->id);
        if (c->settled) continue;
        offer(&s->leaders, leader(c->estimate, s->judged));
        line = bar(&s->leaders);
    }
}

/* In one list, a cosine is estimated as base + step * a row's sum, and may be `doubt` higher. */
typedef struct {
    float base, step, doubt;
} Estimates;

static inline Estimates estimates_in(const Search *s, int32_t list) {
    float gain = s->lists->gains[list], noise = s->tables.noise * s->lists->noises[list];
    return (Estimates){s->route.scores[list] + gain * s->tables.offset, gain * s->tables.step,
                       s->margin * (noise + s->lists->centroid_scales[list] * ROUNDING_NOISE)};
}

static inline uint16_t sum_for(Estimates e, float cosine) {
    return (uint16_t)MIN(MAX((cosine - e.base) / e.step, 0.0f), 65535.0f);
}

static void scan_list(Search *s, int32_t list) {
    int32_t size = s->lists->sizes[list], earlier = s->found;
    const uint8_t *block = s->lists->codes[list];
    const int64_t *ids = s->lists->ids[list];
    Estimates e = estimates_in(s, list);
    float line = bar(&s->leaders);
    /* What is worth keeping hangs from true scores: the best estimates are the lucky ones, so a
     * line drawn from them would sit too high. */
    uint16_t least = sum_for(e, MIN(line, (float)bar(&s->page) - e.doubt)), sums[BLOCK_ROWS];
    s->scanned += size;
    for (int32_t first = 0; first < size; first += BLOCK_ROWS, block += s->tables.block_bytes) {
        int32_t left = size - first;
        const uint8_t *ahead = block_ahead(&s->route, s->tables.block_bytes);
        uint32_t passed = sum_block(&s->tables, block, ahead, least, sums);
        if (left < BLOCK_ROWS) passed &= (1u << left) - 1;
        for (; passed; passed &= passed - 1) {
            int32_t i = __builtin_ctz(passed);
            float estimate = e.base + e.step * sums[i];
            __builtin_prefetch(estimate >= line ? (const void *)(ids + first + i) : sums);
            s->candidates[s->found++] = (Candidate){ids + first + i, estimate, e.doubt, s->scanned};
        }
    }
    /* The last list's ids have arrived by now. */
    judge(s, earlier);
}

/* A list's lengths and bonuses lie far from the last one's. */
static void fetch_factors(const Search *s) {
    const Route *route = &s->route;
    int32_t list = route->stretch[MIN(route->next + LISTS_AHEAD, route->length - 1)];
    int32_t start = s->lists->starts[list], end = start + MIN(s->lists->sizes[list], FACTORS_AHEAD);
    for (int32_t at = start; at < end; at += CACHE_LINE / sizeof(float)) {
        if (s->scoring->lengths) __builtin_prefetch(s->scoring->lengths->by_place + at);
        for (int32_t t = 0; t < s->scoring->term_count; t++)
            __builtin_prefetch(s->scoring->terms[t]->by_place + at);
    }
}

/* As `scan_list`, where each row has a length and a bonus of its own. */
static void scan_weighed_list(Search *s, int32_t list) {
    const Scoring *scoring = s->scoring;
    int32_t size = s->lists->sizes[list], start = s->lists->starts[list], earlier = s->found;
    const uint8_t *block = s->lists->codes[list];
    const int64_t *ids = s->lists->ids[list];
    Estimates e = estimates_in(s, list);
    Favours f = s->route.favours;
    float line = bar(&s->leaders), level = bar(&s->page), bonus = f.bonuses[list];
    const float *lengths = scoring->lengths ? scoring->lengths->by_place + start : NULL;
    float shortest = lengths ? f.shortest[list] : 1;
    uint16_t sums[BLOCK_ROWS];
    s->scanned += size;
    fetch_factors(s);
    for (int32_t first = 0; first < size; first += BLOCK_ROWS, block += s->tables.block_bytes) {
        float longest = lengths ? lengths[first] : 1;
        float for_page = cosine_for(level - bonus, f.up, f.down, shortest, longest);
        if (for_page > HIGHEST_COSINE) break;
        float to_lead = cosine_for(line - bonus, f.up, f.down, shortest, longest);
        uint16_t least = sum_for(e, MIN(to_lead, for_page - e.doubt));
        int32_t left = size - first;
        const uint8_t *ahead = block_ahead(&s->route, s->tables.block_bytes);
        uint32_t passed = sum_block(&s->tables, block, ahead, least, sums);
        if (left < BLOCK_ROWS) passed &= (1u << left) - 1;
        for (; passed; passed &= passed - 1) {
            int32_t i = __builtin_ctz(passed), at = first + i;
            float cosine = e.base + e.step * sums[i], length = lengths ? lengths[at] : 1;
            float own = 0, slack = 0;
            for (int32_t t = 0; t < scoring->term_count; t++) {
                float part = (float)scoring->weights[t] * scoring->terms[t]->by_place[start + at];
                own += part;
                slack += fabsf(part) * BONUS_ROUNDING;
            }
            float estimate = estimate_of(cosine, f.up, f.down, length) + own;
            float most = estimate_of(cosine + e.doubt, f.up, f.down, length) + own + slack;
            if (estimate < line && most < level) continue;
            __builtin_prefetch(estimate >= line ? (const void *)(ids + at) : sums);
            s->candidates[s->found++] = (Candidate){ids + at, estimate, most - estimate, s->scanned};
        }
    }
    judge(s, earlier);
}

/* Writes the signs that tell of the list to be scanned next. */
static void read_next_list(const Search *s, float *signs) {
    int32_t list = s->route.stretch[s->route.next];
    signs[SIGN_NEXT_DISTANCE] = distance(&s->route, list, bar(&s->page));
    signs[SIGN_LOWEST_SCORE] = needed(&s->route, list, bar(&s->page));
    signs[SIGN_DISTANCE_BY_CONTRAST] = signs[SIGN_NEXT_DISTANCE] * s->route.contrast;
    signs[SIGN_DISTANCE_BY_SCANNED] = signs[SIGN_NEXT_DISTANCE] * signs[SIGN_SCANNED];
}

/* Brings the page up to date with the leaders, and writes what the stop rule goes by. */
static void read_signs(Search *s, float *signs) {
    judge(s, s->found);
    int32_t late = s->leaders.capacity - s->leaders.size;
    float line = bar(&s->page);
    for (int32_t i = 0; i < s->leaders.size; i++) {
        Candidate *c = s->candidates + entry_row(s->leaders.heap[i]);
        late += c->found_at > s->scanned / 2;
        /* Without a branch, which the processor would often guess wrongly. */
        bool due = !c->settled & (c->estimate >= line);
        s->waiting[s->waiting_count] = (int32_t)*c->id;
        c->settled |= due;
        if ((s->waiting_count += due) == RESCORE_CHUNK) flush(s);
    }
    flush(s);
    /* Along one subspace the estimates level off, so the early lists would seem to hold the best. */
    float blind = s->tables.concentration * s->tables.concentration;
    late = MAX(late, (int32_t)(blind * (float)s->leaders.capacity));
    float share = (float)s->scanned / (float)s->lists->rows;
    signs[SIGN_CONSTANT] = 1;
    signs[SIGN_LATE_LEADERS] = logf(((float)late + 0.5f) / ((float)s->leaders.capacity + 0.5f));
    signs[SIGN_SCANNED] = logf(share);
    signs[SIGN_UNSCANNED] = logf(1.001f - share);
    signs[SIGN_CONTRAST] = s->route.contrast;
    signs[SIGN_PAGE_SIZE] = logf((float)s->page.capacity);
    signs[SIGN_CENTRALITY] = MAX(s->route.centrality - CENTRAL, 0.0f) / (1 - CENTRAL);
    read_next_list(s, signs);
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
        if (!is_eligible(s->eligible, rows[i])) continue;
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
    int32_t enough = s->sampled ? s->deepest : s->deepest / SAMPLE_AT, above = 0;
    if (s->deepest >= s->lists->rows || s->found <= enough) return false;
    float line = bar(&s->page);
    for (int32_t i = 0; i < s->found; i++) above += s->candidates[i].estimate >= line;
    if (above <= enough) return false;
    s->sampled = true;
    return above > s->deepest || sampled_depth(s) > s->deepest;
}

/* False if no list is left that could add to the page. */
static bool next_stretch(Search *s) {
    Route *route = &s->route;
    const Lists *lists = s->lists;
    int64_t first = (int64_t)FIRST_STRETCH_LISTS * lists->parts * lists->rows / lists->count;
    bool reached = bar(&s->page) > -INFINITY;
    s->planned_for = reached ? bar(&s->page) : s->best_centroid;
    plan_stretch(route, s->planned_for, reached, MAX(first, (int64_t)STRETCH_GROWTH * s->scanned));
    if (!route->length) return false;
    for (int32_t size = s->tables.block_bytes, at = 0; at < CODE_BYTES_AHEAD; at += size) {
        const uint8_t *block = block_ahead(route, size);
        for (int32_t i = 0; i < size; i += CACHE_LINE) __builtin_prefetch(block + i);
    }
    return true;
}

/* Lengths and bonuses reorder the lists as the page rises, so the next one of an earlier stretch
 * may be far from the nearest left. This makes it the nearest. False if there is none. */
static bool replan(Search *s, float *signs) {
    if (!s->scoring) return true;
    int32_t list = s->route.stretch[s->route.next];
    float moved = signs[SIGN_NEXT_DISTANCE] - distance(&s->route, list, s->planned_for);
    bool risen = (float)bar(&s->page) >= s->planned_for;
    if (risen && moved <= STALE * s->route.favours.deviation) return true;
    abandon_stretch(&s->route);
    if (!next_stretch(s)) return false;
    read_next_list(s, signs);
    return true;
}

/* Scans up to the next check at which the page is full. False if the search cannot go on. */
static bool advance(Search *s, float *signs) {
    Route *route = &s->route;
    for (;;) {
        if (route->next == route->length && !next_stretch(s)) return false;
        int32_t list = route->stretch[route->next];
        if (s->scanned >= s->next_check) {
            s->next_check = (int64_t)((float)s->scanned * CHECK_GROWTH) + 1;
            read_signs(s, signs);
            if ((s->gives_way = s->found > s->most_found || is_too_deep(s))) return false;
            if (bar(&s->page) > -INFINITY) return true;
        }
        if (!make_room(s, s->lists->sizes[list])) return false;
        route->next++;
        s->scoring ? scan_weighed_list(s, list) : scan_list(s, list);
    }
}

/* The rule is not fitted to searches that have barely begun, and can misjudge them. */
static bool is_too_early(const float *signs) {
    bool next_centroid_makes_page = signs[SIGN_NEXT_DISTANCE] < 0;
    bool still_finding = signs[SIGN_LATE_LEADERS] > logf(MOST_LATE);
    return next_centroid_makes_page || still_finding;
}

static bool may_stop(const StopRule *rule, const float *signs) {
    if (is_too_early(signs)) return false;
    float misses = 0;
    for (int32_t i = 0; i < SIGNS; i++) misses += MAX(rule->weights[i] * signs[i], rule->least[i]);
    return misses <= rule->tolerance;
}

/* Scores the candidates within the margin, the likeliest first, as each pass lifts the line for
 * the next. False, before the work is done, if that would take more than `budget` rows. */
static bool finish(Search *s, int32_t budget) {
    int32_t *chosen = malloc(sizeof(int32_t) * ((size_t)s->found + 1));
    bool affordable = chosen;
    s->out_of_memory |= !chosen;
    for (int32_t pass = 0; pass < PASSES && affordable; pass++) {
        float benefit = (float)pass / (PASSES - 1), line = bar(&s->page);
        int32_t high = 0, eligible = 0;
        for (int32_t i = 0; i < s->found; i++) {
            chosen[high] = i;
            high += !s->candidates[i].settled & (hope(s->candidates + i, benefit) >= line);
        }
        for (int32_t i = 0; i < high; i++) {
            __builtin_prefetch(s->candidates[chosen[MIN(i + IDS_AHEAD, high - 1)]].id);
            Candidate *c = s->candidates + (chosen[eligible] = chosen[i]);
            c->settled = !is_eligible(s->eligible, (int32_t)*c->id);
            eligible += !c->settled;
        }
        affordable = (int64_t)s->rescored + eligible <= budget;
        for (int32_t i = 0; i < eligible && affordable; i++)
            if (hope(s->candidates + chosen[i], benefit) >= bar(&s->page))
                rescore(s, s->candidates + chosen[i]);
        flush(s);
    }
    free(chosen);
    return affordable;
}

int32_t probe_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const float *turned, const Scoring *scoring,
                    const Eligible *eligible, int32_t most_rescored, int32_t deepest, int32_t topn,
                    int32_t *rows, double *scores) {
    Search s = {vectors, lists, query, scoring, eligible, .deepest = deepest};
    s.most_found = MIN((int64_t)most_rescored * vectors->dim / VALUES_PER_CANDIDATE,
                       MAX(lists->rows / ROWS_PER_CANDIDATE, most_rescored));
    s.sampled = deepest < lists->rows && (int64_t)most_rescored * vectors->dim < FEW_VALUES;
    if (s.sampled && sampled_depth(&s) > deepest) return DECLINED;
    if (!begin(&s, rule, turned, topn)) return OUT_OF_MEMORY;
    float signs[SIGNS];
    while (advance(&s, signs))
        if (may_stop(rule, signs) && (!replan(&s, signs) || may_stop(rule, signs))) break;
    if (s.gives_way || !finish(&s, most_rescored)) return end(&s, DECLINED);
    return end(&s, write_page(&s.page, topn, rows, scores));
}

int32_t trace_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const float *turned, const Scoring *scoring,
                    const Eligible *eligible, int32_t topn, double floor, float *trace) {
    Search s = {vectors, lists, query, scoring, eligible};
    s.most_found = s.deepest = INT32_MAX;
    if (!begin(&s, rule, turned, topn)) return OUT_OF_MEMORY;
    int32_t checks = 0, seen = 0, hits = 0;
    while (checks < MAX_CHECKS && advance(&s, trace) && replan(&s, trace)) {
        /* No search stops at such a check. Counting it makes the tolerance a little more cautious
         * by cosine, and several times so where lengths differ. */
        if (scoring && is_too_early(trace)) continue;
        for (; seen < s.found && hits < topn; seen++) {
            Candidate *c = s.candidates + seen;
            if (hope(c, 1) < (float)floor || !is_eligible(eligible, (int32_t)*c->id)) continue;
            float cosine = dot(query, row_vector(vectors, (int32_t)*c->id), vectors->dim);
            hits += score_of(scoring, (int32_t)*c->id, cosine) >= floor;
        }
        trace[TRACE_HITS] = (float)hits;
        checks++, trace += TRACE_WIDTH;
    }
    return end(&s, checks);
}
