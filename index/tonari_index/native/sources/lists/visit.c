/* Visiting a list: estimating its rows' scores from their codes. */

#include "blocks.h"

enum { CODE_BYTES_AHEAD = 9000, SWEPT_AHEAD = 8 };

/* This is the s.d. of rounding to a whole step. */
static const float ROUNDING_NOISE = 0.29f;
/* Factors have 8 bits of precision, so some error is left even where the probe is the row. */
static const float MIN_SQUARED_SINE = 1e-4f;

INLINED uint16_t as_sum(float sum) { return (uint16_t)MIN(MAX(sum, 0.0f), 65535.0f); }

INLINED const uint8_t *block_at(const Lists *lists, int32_t place) {
    return lists->codes + (int64_t)((uint32_t)place / BLOCK_ROWS) * lists->block_bytes;
}

/* Returns the first place of each block of the stretch in turn, before the visits get there. */
INLINED int32_t place_ahead(const Lists *lists, Route *route) {
    int32_t list = route->visits[route->ahead_visit].list, row = route->ahead_row;
    bool last = row + BLOCK_ROWS >= lists->sizes[list];
    route->ahead_row = last ? 0 : row + BLOCK_ROWS;
    route->ahead_visit += last & (route->ahead_visit + 1 < route->length);
    return lists->starts[list] + row;
}

/* A block's lengths and bonuses lie far from the last one's. */
INLINED void prefetch_columns(const Search *s, int32_t place) {
    enum { BYTES = sizeof(float) * BLOCK_ROWS };
    if (s->segment->lengths) prefetch(s->segment->lengths->by_place + place, BYTES);
    for (int32_t t = 0; t < s->query->terms.count; t++) {
        TermKind kind = s->query->terms.each[t].kind;
        if (kind == BY_NUMBER) prefetch(s->columns[t].numbers->by_place + place, BYTES);
        if (kind == BY_DATE) prefetch(s->columns[t].dates->by_place + place, 2 * BYTES);
    }
}

INLINED void prefetch_factors(const Factors *factors, int32_t place) {
    if (factors) __builtin_prefetch(factors + place), __builtin_prefetch(factors + place + LANES);
}

void prefetch_stretch(ListSearch *s) {
    const Lists *lists = s->lists;
    for (int32_t at = 0; lists->codes && at < CODE_BYTES_AHEAD; at += lists->block_bytes) {
        int32_t place = place_ahead(lists, &s->route);
        prefetch(block_at(lists, place), lists->block_bytes);
        prefetch_columns(s->search, place), prefetch_factors(lists->factors, place);
    }
}

/* In one list, a code's product with the probe is offset + step * its sum. A row's cosine is
 * estimated as that plus the centroid's score, each corrected by any factors. */
typedef struct {
    float centroid, offset, step;
    float doubt, code_doubt; /* how much too low the two parts may be */
    /* A row is worth keeping if its estimate, with those added, reaches this. */
    float line;
} Estimates;

/* This is for rows that are at most `longest`. The line hangs from true scores too: the best
 * estimates are the lucky ones, so theirs is too high. */
INLINED Estimates estimates_in(const ListSearch *s, Visit visit, float longest, bool has_factors) {
    const Lists *lists = s->lists;
    const Tables *tables = &s->probes[visit.probe].tables;
    ListBounds b = s->probes[visit.probe].bounds;
    float to_lead = s->to_lead, for_page = kth_score(s);
    if (b.bonuses) {
        float bonus = b.bonuses[visit.list], shortest = b.longest ? b.shortest[visit.list] : 1;
        to_lead = cosine_for(to_lead - bonus, b, shortest, longest);
        for_page = cosine_for(for_page - bonus, b, shortest, longest);
    }
    float centroid = s->probes[visit.probe].scores[visit.list], gain = lists->gains[visit.list];
    /* Factors leave no error along the row or its centroid, so a probe near either sees less. */
    float near = has_factors ? MAX(for_page, fabsf(centroid)) : 0;
    float variance = tables->noise * tables->noise * MAX(1 - near * near, MIN_SQUARED_SINE);
    float code_doubt = s->rule.margin * sqrtf(variance + tables->rounding * tables->rounding);
    float usual = code_doubt * lists->noises[visit.list];
    float doubt = s->rule.margin * lists->roundings[visit.list] * ROUNDING_NOISE;
    float line = MIN(to_lead + usual + doubt, for_page);
    return (Estimates){centroid, gain * tables->offset, gain * tables->step, doubt,
                       has_factors ? code_doubt : usual,
                       b.bonuses && for_page > HIGHEST_COSINE ? INFINITY : line};
}

INLINED f32x16 stretches(const Factors *factors) { return *(const f32x16 *)factors; }

INLINED f32x16 overshoots(const Factors *factors) {
    return (f32x16)(*(const u32x16 *)factors << 16);
}

INLINED f32x16 as_floats(Sums sums, int32_t half) {
    i32x16 wide = __builtin_convertvector(half ? sums.hi : sums.lo, i32x16);
    return __builtin_convertvector(wide, f32x16);
}

/* Returns the least sum with which a row is worth keeping, for no factors or for LANES rows'. */
#define LEAST_SUM(e, stretch, overshoot)                                                      \
    ((((e).line - (e).doubt - (e).centroid + (e).centroid * (overshoot)) / (stretch) -        \
      (e).code_doubt - (e).offset) / (e).step)

/* Returns a bit for each row of the block that is worth keeping. */
INLINED uint32_t passing(Sums sums, Estimates e, const Factors *factors) {
    if (!factors) return reaching(sums, as_sum(LEAST_SUM(e, 1, 0)));
    float per_sum = 1 / e.step, lift = (e.offset + e.code_doubt) * per_sum;
    float least = (e.line - e.doubt - e.centroid) * per_sum;
    uint32_t passed = 0;
    for (int32_t half = 0; half < 2; half++, factors += LANES) {
        f32x16 highest = (as_floats(sums, half) + lift) * stretches(factors);
        f32x16 excess = overshoots(factors) * (e.centroid * per_sum);
        passed |= bits_of(highest - excess >= least) << half * LANES;
    }
    return passed;
}

/* Adds the chosen ones of LANES rows, from the place `first` on. */
INLINED void keep(Candidates *c, uint32_t chosen, f32x16 estimates, f32x16 bounds, int32_t first) {
#ifdef __AVX2__
    int32_t count = c->count;
    write_chosen(c->estimates + count, (i32x16)estimates, chosen);
    write_chosen(c->upper_bounds + count, (i32x16)bounds, chosen);
    write_chosen(c->positions + count, LANE_NUMBERS + first, chosen);
    c->count = count + __builtin_popcount(chosen);
#else
    for (; chosen; chosen &= chosen - 1, c->count++) {
        int32_t lane = __builtin_ctz(chosen);
        c->estimates[c->count] = ((float *)&estimates)[lane];
        c->upper_bounds[c->count] = ((float *)&bounds)[lane];
        c->positions[c->count] = first + lane;
    }
#endif
}

/* Keeps those of the LANES rows from `place` that `passed`, and whose own scores pass too. */
INLINED void keep_weighed(ListSearch *s, ListBounds b, uint32_t passed, f32x16 cosines,
                          f32x16 highest, int32_t place, int32_t shift) {
    const Search *search = s->search;
    const Column *column = search->segment->lengths;
    f32x16 up = b.up, down = b.down, bonuses = 0, slack = 0;
    f32x16 lengths = column ? *(const f32x16 *)(column->by_place + place) : 1;
    for (int32_t t = 0; t < search->query->terms.count; t++) {
        const Term *term = search->query->terms.each + t;
        if (term->kind == BY_LABEL) continue;
        bool is_date = term->kind == BY_DATE;
        f32x16 values = is_date ? freshness(term, search->columns[t].dates->by_place + place)
                                : *(const f32x16 *)(search->columns[t].numbers->by_place + place);
        f32x16 part = (float)term->weight * values;
        bonuses += part;
        slack += __builtin_elementwise_abs(part) * (is_date ? FRESHNESS_ERROR : BONUS_ROUNDING);
    }
    if (s->favoured.are_any) {
        f32x16 part = *(const f32x16 *)(s->favoured.bonuses + (place - s->favoured.first));
        bonuses += part;
        slack += __builtin_elementwise_abs(part) * BONUS_ROUNDING + s->favoured.slack;
    }
    f32x16 estimates, bounds;
    if (b.radius) {
        estimates = NEARNESS_AT(b, cosines, lengths), bounds = NEARNESS_AT(b, highest, lengths);
        slack += (lengths * lengths + b.radius * b.radius) * (b.down * DISTANCE_ROUNDING);
    } else {
        estimates = cosines * (cosines < 0 ? down : up) * lengths;
        bounds = highest * (highest < 0 ? down : up) * lengths;
    }
    estimates += bonuses, bounds = bounds + bonuses + slack;
    passed &= bits_of((estimates >= s->to_lead) | (bounds >= kth_score(s)));
    keep(&s->found, passed, estimates, bounds, place + shift);
}

/* Makes candidates of the block's rows that `passed`. Each is known by its place plus `shift`. */
INLINED void keep_block(ListSearch *s, const ListProbe *probe, Estimates e, Sums sums,
                        const Factors *factors, uint32_t passed, int32_t place, int32_t shift,
                        bool is_weighed) {
    for (int32_t half = 0; half < 2; half++, passed >>= LANES, place += LANES) {
        if (!(passed & 0xFFFF)) continue;
        f32x16 cosines = e.offset + e.step * as_floats(sums, half), doubts = e.code_doubt;
        if (factors) {
            const Factors *own = factors + half * LANES;
            cosines = cosines * stretches(own) - e.centroid * overshoots(own);
            doubts *= stretches(own);
        }
        cosines += e.centroid, doubts += e.doubt;
        f32x16 highest = cosines + doubts;
        if (is_weighed) keep_weighed(s, probe->bounds, passed, cosines, highest, place, shift);
        else keep(&s->found, passed & 0xFFFF, cosines, highest, place + shift);
    }
}

INLINED const Factors *factors_at(const Factors *factors, int32_t place) {
    return factors ? factors + place : NULL;
}

/* Returns the first place of a block that a sweep will soon read, or else this one's. */
INLINED int32_t next_swept(const ListSearch *s, int32_t place) {
    int32_t end = MIN(place + SWEPT_AHEAD * BLOCK_ROWS, s->lists->places);
    for (int32_t next = place + BLOCK_ROWS; next < end; next += BLOCK_ROWS)
        if (s->swept[next / BLOCK_ROWS]) return next;
    return place;
}

/* Each caller gives constants for the flags, and so gets a loop of its own. */
INLINED void scan_list(ListSearch *s, Visit visit, bool is_weighed, bool is_fetched, bool sweeps) {
    const Lists *lists = s->lists;
    const ListProbe *probe = s->probes + visit.probe;
    const Tables *tables = &probe->tables;
    const Column *lengths = is_weighed ? s->search->segment->lengths : NULL;
    int32_t place = lists->starts[visit.list], end = place + lists->sizes[visit.list];
    Estimates e = lengths ? (Estimates){0} : estimates_in(s, visit, 1, lists->factors);
    if (is_weighed && s->favoured.first_runs) weigh_places(s, 0, visit.list, place, end);
    for (; place < end; place += BLOCK_ROWS) {
        int32_t ahead = place_ahead(lists, &s->route);
        uint32_t wanted = first_bits(end - place);
        if (sweeps && !(wanted &= s->swept[place / BLOCK_ROWS])) continue;
        if (sweeps) ahead = next_swept(s, place);
        /* A list holds its longest rows first. */
        if (lengths) e = estimates_in(s, visit, lengths->by_place[place], lists->factors);
        if (is_weighed && e.line == INFINITY) continue;
        if (is_weighed) prefetch_columns(s->search, ahead);
        prefetch_factors(lists->factors, ahead);
        const Factors *factors = factors_at(lists->factors, place);
        const uint8_t *own = is_fetched ? NULL : block_at(lists, place);
        Sums sums = is_fetched            ? *(const Sums *)(s->fetched + place)
                    : end - place > LANES ? sum_block(tables, own, block_at(lists, ahead), false)
                                          : sum_block(tables, own, block_at(lists, ahead), true);
        uint32_t passed = passing(sums, e, factors) & wanted;
        if (is_fetched) passed &= reaching(sums, 1);
        if (!passed) continue;
        __builtin_prefetch(lists->ids + place);
        __builtin_prefetch(lists->ids + place + LANES);
        keep_block(s, probe, e, sums, factors, passed, place, 0, is_weighed);
    }
}

Estimate estimate_entry(ListSearch *s, int32_t list, int32_t place) {
    const Lists *lists = s->lists;
    const Column *lengths = s->search->segment->lengths;
    int32_t lane = place % BLOCK_ROWS, first = place - lane, at = s->found.count;
    float length = lengths ? lengths->by_place[place] : 1;
    Estimates e = estimates_in(s, (Visit){list}, length, lists->factors);
    int32_t start = lists->starts[list];
    if (s->favoured.first_runs) weigh_places(s, 0, list, start, start + lists->sizes[list]);
    const uint8_t *block = block_at(lists, first);
    Sums sums = sum_block(&s->probes->tables, block, block, false);
    /* The entry is made a candidate whatever it scores, and is then taken back. */
    float to_lead = s->to_lead;
    s->to_lead = -INFINITY;
    keep_block(s, s->probes, e, sums, factors_at(lists->factors, first), 1u << lane, first, 0,
               !s->by_cosine);
    s->to_lead = to_lead, s->found.count = at;
    return (Estimate){s->found.estimates[at], s->found.upper_bounds[at] - s->found.estimates[at]};
}

/* Returns the list at this many visits from the next, or the nearest one that later rows join. */
INLINED int32_t list_ahead(const ListSearch *s, int32_t visits) {
    int32_t list = s->route.visits[MIN(s->route.next + visits, s->route.length - 1)].list;
    return MIN(list, s->lists->centroids->count - 1);
}

/* Scans the list's run in each later segment. Where a list has two parts, they join the first. */
static void scan_later_segments(ListSearch *s, Visit visit) {
    Search *search = s->search;
    const ListProbe *probe = s->probes + visit.probe;
    if (visit.list >= s->lists->centroids->count) return;
    const float *longest = probe->bounds.longest;
    int32_t next = list_ahead(s, 0), after_next = list_ahead(s, 1);
    int64_t size = probe->tables.block_bytes;
    for (int32_t number = 1; number < search->snapshot->segment_count; number++) {
        const Segment *segment = search->snapshot->segments[number];
        const Codes *codes = segment->codes;
        if (!codes) continue;
        __builtin_prefetch(codes->starts + after_next);
        int32_t start = codes->starts[visit.list], end = codes->starts[visit.list + 1];
        const uint8_t *next_run = codes->blocks + codes->starts[next] / BLOCK_ROWS * size;
        if (start == end) continue;
        Estimates e = estimates_in(s, visit, longest ? longest[visit.list] : 1, codes->factors);
        if (e.line == INFINITY) return enter_segment(search, 0);
        prefetch_factors(codes->factors, codes->starts[next] / BLOCK_ROWS * BLOCK_ROWS);
        make_room(s, end - start);
        enter_segment(search, number);
        if (s->favoured.first_runs) weigh_places(s, number, visit.list, start, end);
        for (int32_t place = start - start % BLOCK_ROWS; place < end; place += BLOCK_ROWS) {
            const uint8_t *block = codes->blocks + place / BLOCK_ROWS * size;
            const uint8_t *ahead = end - place > BLOCK_ROWS ? block + size : next_run;
            Sums sums = sum_block(&probe->tables, block, ahead, false);
            const Factors *factors = factors_at(codes->factors, place);
            uint32_t passed = passing(sums, e, factors) & first_bits(end - place);
            if (place < start) passed &= ~first_bits(start - place);
            if (passed && segment->live) passed &= segment->live[place / 64] >> place % 64;
            if (!passed) continue;
            int32_t shift = LATER + segment->first;
            keep_block(s, probe, e, sums, factors, passed, place, shift, !s->by_cosine);
        }
    }
    enter_segment(search, 0);
}

typedef struct {
    Fetch fetch;
    ListSearch *search;
} OwnFetch;

static void note_fetched(Fetch *fetch, int32_t place, float product) {
    ListSearch *s = ((OwnFetch *)fetch)->search;
    const Tables *tables = &s->probes->tables;
    s->fetched[place] = MAX(as_sum((product - tables->offset) / tables->step + 0.5f), 1);
}

/* Returns the least sum with which any of the list's rows is worth keeping. */
static float least_sum(const ListSearch *s, Visit visit) {
    const Lists *lists = s->lists;
    const float *longest = s->probes->bounds.longest;
    Estimates e = estimates_in(s, visit, longest ? longest[visit.list] : 1, lists->factors);
    if (!lists->factors) return LEAST_SUM(e, 1, 0);
    f32x16 least = INFINITY;
    for (int32_t at = 0, size = lists->sizes[visit.list]; at < size; at += LANES) {
        const Factors *own = lists->factors + lists->starts[visit.list] + at;
        f32x16 some = LEAST_SUM(e, stretches(own), overshoots(own));
        least = ((LANE_NUMBERS < size - at) & (some < least)) ? some : least;
    }
    return lowest_lane(least);
}

/* Has FAISS read the stretch for the one probe, and puts the next check at its end. */
static void fetch_from_faiss(ListSearch *s) {
    Search *search = s->search;
    Route *route = &s->route;
    const ListProbe *probe = s->probes;
    int32_t *numbers = ALLOCATE(search, int32_t, route->length), count = 0;
    float *floors = ALLOCATE(search, float, route->length);
    s->next_check = s->scanned;
    for (int32_t i = 0; i < route->length; i++) {
        Visit visit = route->visits[i];
        size_t blocks = ((size_t)s->lists->sizes[visit.list] + BLOCK_ROWS - 1) / BLOCK_ROWS;
        memset(s->fetched + s->lists->starts[visit.list], 0, blocks * sizeof(Sums));
        uint16_t least = as_sum(least_sum(s, visit));
        numbers[count] = visit.list;
        floors[count] = least ? probe->tables.offset + probe->tables.step * least : -INFINITY;
        count += least < UINT16_MAX, s->next_check += s->lists->sizes[visit.list];
    }
    OwnFetch own = {{s->lists, probe->vector, floors, numbers, search->eligible.bitmap, count,
                     search->eligible.limit, note_fetched}, s};
    Host *host = search->query->host;
    if (count && !host->fetch(host, &own.fetch)) end_search(search, INTERRUPTED);
    s->budget.for_faiss -= s->last_fetch_cost = own.fetch.cost;
}

void visit_list(ListSearch *s) {
    if (s->fetched && !s->route.next) fetch_from_faiss(s);
    Visit visit = s->route.visits[s->route.next++];
    int32_t next = s->route.visits[MIN(s->route.next, s->route.length - 1)].list;
    __builtin_prefetch(s->lists->gains + next), __builtin_prefetch(s->lists->noises + next);
    if (s->favoured.first_runs) {
        int32_t later = s->route.visits[MIN(s->route.next + 1, s->route.length - 1)].list;
        prefetch_favoured(s, next, later);
    }
    make_room(s, s->lists->sizes[visit.list]);
    if (s->fetched) scan_list(s, visit, true, true, false);
    else if (s->budget.sweeps) scan_list(s, visit, true, false, true);
    else if (s->by_cosine) scan_list(s, visit, false, false, false);
    else scan_list(s, visit, true, false, false);
    if (s->search->snapshot->positions) scan_later_segments(s, visit);
    s->scanned += s->lists->sizes[visit.list];
    if (!holds(s->is_visited, visit.list)) s->covered += s->lists->sizes[visit.list];
    s->is_visited[visit.list >> 6] |= 1ull << (visit.list & 63);
    s->milestones[s->visited++] = (Milestone){s->covered, s->found.count};
}
