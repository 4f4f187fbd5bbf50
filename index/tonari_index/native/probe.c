/* The approximate search: visit lists until the stop rule expects few enough misses, then score
 * exactly every candidate whose estimate could belong on the page. */

#include "page.h"

#include "codes.h"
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

typedef struct {
    const Vectors *vectors;
    const Lists *lists;
    const float *query;
    const Eligible *eligible;
    Tables tables;
    Route route;
    Best page;    /* by true score */
    Best leaders; /* by estimate; an entry's "row" is a place in `candidates` */
    Candidate *candidates;
    int32_t found, judged, room, scanned, rescored, deepest;
    int64_t most_found;
    int64_t next_check;
    float margin, best_centroid;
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
                      sizeof(Entry) * (size_t)wanted, sizeof(Entry) * (size_t)leaders,
                      (size_t)block_bytes(lists) + WIDTH, sizeof(f32x16) * (size_t)lists->subspaces,
                      sizeof(int16_t) * (size_t)lists->stride};
    enum { PARTS = sizeof sizes / sizeof *sizes };
    size_t total = CACHE_LINE;
    for (int32_t i = 0; i < PARTS; i++) total += sizes[i] + CACHE_LINE;
    if (!(s->scratch = malloc(total))) return false;
    char *cursor = (char *)s->scratch + (-(uintptr_t)s->scratch & (CACHE_LINE - 1));
    void *parts[PARTS];
    for (int32_t i = 0; i < PARTS; i++) parts[i] = take(&cursor, sizes[i]);

    s->route = (Route){lists, parts[0], parts[1], parts[2], parts[3]};
    s->page = (Best){parts[4], 0, wanted};
    s->leaders = (Best){parts[5], 0, leaders};
    s->tables = make_tables(lists, turned, s->vectors->dim, parts[6], parts[7]);
    s->best_centroid = score_centroids(&s->route, turned, s->vectors->dim, parts[8]);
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
    float scores[RESCORE_CHUNK];
    score_rows(s->vectors, s->query, s->waiting, s->waiting_count, scores);
    for (int32_t i = 0; i < s->waiting_count; i++) offer(&s->page, entry(scores[i], s->waiting[i]));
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
        offer(&s->leaders, entry(c->estimate, s->judged));
        line = bar(&s->leaders);
    }
}

static void scan_list(Search *s, int32_t list) {
    int32_t size = s->lists->sizes[list], earlier = s->found;
    const uint8_t *block = s->lists->codes[list];
    const int64_t *ids = s->lists->ids[list];
    float gain = s->lists->gains[list], step = gain * s->tables.step;
    float base = s->route.scores[list] + gain * s->tables.offset, line = bar(&s->leaders);
    float noise = s->tables.noise * s->lists->noises[list];
    float doubt = s->margin * (noise + s->lists->centroid_scales[list] * ROUNDING_NOISE);
    /* What is worth keeping hangs from true scores: the best estimates are the lucky ones, so a
     * line drawn from them would sit too high. */
    float worth = (MIN(line, bar(&s->page) - doubt) - base) / step;
    uint16_t least = (uint16_t)MIN(MAX(worth, 0.0f), 65535.0f), sums[BLOCK_ROWS];
    s->scanned += size;
    for (int32_t first = 0; first < size; first += BLOCK_ROWS, block += s->tables.block_bytes) {
        int32_t left = size - first;
        const uint8_t *ahead = block_ahead(&s->route, s->tables.block_bytes);
        uint32_t passed = sum_block(&s->tables, block, ahead, least, sums);
        if (left < BLOCK_ROWS) passed &= (1u << left) - 1;
        for (; passed; passed &= passed - 1) {
            int32_t i = __builtin_ctz(passed);
            float estimate = base + step * sums[i];
            __builtin_prefetch(estimate >= line ? (const void *)(ids + first + i) : sums);
            s->candidates[s->found++] = (Candidate){ids + first + i, estimate, doubt, s->scanned};
        }
    }
    /* The last list's ids have arrived by now. */
    judge(s, earlier);
}

/* Brings the page up to date with the leaders, and writes what the stop rule goes by. */
static void read_signs(Search *s, int32_t next_list, float *signs) {
    judge(s, s->found);
    int32_t late = s->leaders.capacity - s->leaders.size;
    float line = bar(&s->page);
    for (int32_t i = 0; i < s->leaders.size; i++) {
        Candidate *leader = s->candidates + entry_row(s->leaders.heap[i]);
        late += leader->found_at > s->scanned / 2;
        if (!leader->settled && leader->estimate >= line) rescore(s, leader);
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
    signs[SIGN_NEXT_DISTANCE] = distance(&s->route, next_list, bar(&s->page));
    signs[SIGN_LOWEST_SCORE] = bar(&s->page);
    signs[SIGN_CONTRAST] = s->route.contrast;
    signs[SIGN_DISTANCE_BY_CONTRAST] = signs[SIGN_NEXT_DISTANCE] * s->route.contrast;
    signs[SIGN_DISTANCE_BY_SCANNED] = signs[SIGN_NEXT_DISTANCE] * signs[SIGN_SCANNED];
    signs[SIGN_PAGE_SIZE] = logf((float)s->page.capacity);
    signs[SIGN_CENTRALITY] = MAX(s->route.centrality - CENTRAL, 0.0f) / (1 - CENTRAL);
}

/* About how many rows score above every eligible one, judged by an even sample. */
static int64_t sampled_depth(const Search *s) {
    int32_t rows[SAMPLED], eligible = 0, above = 0;
    float scores[SAMPLED], best = -INFINITY;
    for (int32_t i = 0; i < SAMPLED; i++)
        rows[i] = (int32_t)((int64_t)i * s->lists->rows / SAMPLED);
    score_rows(s->vectors, s->query, rows, SAMPLED, scores);
    for (int32_t i = 0; i < SAMPLED; i++) {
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

/* Scans up to the next check at which the page is full. False if the search cannot go on. */
static bool advance(Search *s, float *signs) {
    Route *route = &s->route;
    for (;;) {
        if (route->next == route->length) {
            int64_t first = (int64_t)FIRST_STRETCH_LISTS * s->lists->rows / s->lists->count;
            float level = bar(&s->page) > -INFINITY ? bar(&s->page) : s->best_centroid;
            plan_stretch(route, level, MAX(first, (int64_t)STRETCH_GROWTH * s->scanned));
            if (!route->length) return false;
            for (int32_t size = s->tables.block_bytes, at = 0; at < CODE_BYTES_AHEAD; at += size) {
                const uint8_t *block = block_ahead(route, size);
                for (int32_t i = 0; i < size; i += CACHE_LINE) __builtin_prefetch(block + i);
            }
        }
        int32_t list = route->stretch[route->next];
        if (s->scanned >= s->next_check) {
            s->next_check = (int64_t)((float)s->scanned * CHECK_GROWTH) + 1;
            read_signs(s, list, signs);
            if ((s->gives_way = s->found > s->most_found || is_too_deep(s))) return false;
            if (bar(&s->page) > -INFINITY) return true;
        }
        if (!make_room(s, s->lists->sizes[list])) return false;
        route->next++;
        scan_list(s, list);
    }
}

static bool may_stop(const StopRule *rule, const float *signs) {
    /* The rule is not fitted to searches that have barely begun, and can misjudge them. */
    bool next_centroid_makes_page = signs[SIGN_NEXT_DISTANCE] < 0;
    bool still_finding = signs[SIGN_LATE_LEADERS] > logf(MOST_LATE);
    if (next_centroid_makes_page || still_finding) return false;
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
                    const float *query, const float *turned, const Eligible *eligible,
                    int32_t most_rescored, int32_t deepest, int32_t topn, int32_t *rows,
                    float *scores) {
    Search s = {vectors, lists, query, eligible, .deepest = deepest};
    s.most_found = MIN((int64_t)most_rescored * vectors->dim / VALUES_PER_CANDIDATE,
                       MAX(lists->rows / ROWS_PER_CANDIDATE, most_rescored));
    s.sampled = deepest < lists->rows && (int64_t)most_rescored * vectors->dim < FEW_VALUES;
    if (s.sampled && sampled_depth(&s) > deepest) return DECLINED;
    if (!begin(&s, rule, turned, topn)) return OUT_OF_MEMORY;
    float signs[SIGNS];
    while (advance(&s, signs) && !may_stop(rule, signs)) {}
    if (s.gives_way || !finish(&s, most_rescored)) return end(&s, DECLINED);
    return end(&s, write_page(&s.page, topn, rows, scores));
}

int32_t trace_lists(const Vectors *vectors, const Lists *lists, const StopRule *rule,
                    const float *query, const float *turned, const Eligible *eligible,
                    int32_t topn, float floor, float *trace) {
    Search s = {vectors, lists, query, eligible, .deepest = INT32_MAX, .most_found = INT32_MAX};
    if (!begin(&s, rule, turned, topn)) return OUT_OF_MEMORY;
    int32_t checks = 0, seen = 0, hits = 0;
    for (; checks < MAX_CHECKS && advance(&s, trace); checks++, trace += TRACE_WIDTH) {
        for (; seen < s.found && hits < topn; seen++) {
            Candidate *c = s.candidates + seen;
            if (hope(c, 1) < floor || !is_eligible(eligible, (int32_t)*c->id)) continue;
            hits += dot(query, row_vector(vectors, (int32_t)*c->id), vectors->dim) >= floor;
        }
        trace[TRACE_HITS] = (float)hits;
    }
    return end(&s, checks);
}
