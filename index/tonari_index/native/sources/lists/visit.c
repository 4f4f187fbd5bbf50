/* Visiting a list: estimating its rows' scores from FAISS's 4-bit fast-scan codes.
 *
 * A block holds 32 rows, 16 bytes for each subspace, and zeros up to a whole cache line. Byte j
 * has the code of row j/2 + 8*(j%2) in its low half, and that of the row 16 later in its high
 * half. One byte shuffle looks a whole register of codes up in the query's tables. */

#include "lists.h"

#if defined(__AVX512BW__)
#define WIDTH 64
#define SHUFFLE(table, codes) _mm512_shuffle_epi8((__m512i)(table), (__m512i)(codes))
#elif defined(__AVX2__)
#define WIDTH 32
#define SHUFFLE(table, codes) _mm256_shuffle_epi8((__m256i)(table), (__m256i)(codes))
#elif defined(__SSSE3__)
#define WIDTH 16
#define SHUFFLE(table, codes) _mm_shuffle_epi8((__m128i)(table), (__m128i)(codes))
#else
#define WIDTH 16
#define SHUFFLE(table, codes) vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(codes))
#endif

enum { ADDED_AS_BYTES = 4, CODE_BYTES_AHEAD = 9000 };

/* This is the s.d. of rounding to a whole step. */
static const float ROUNDING_NOISE = 0.29f;

typedef VECTOR(uint16_t, WIDTH / 2) Words;
typedef VECTOR(uint16_t, BLOCK_ROWS) Sums;

/* Adds up each one's subspaces, which leaves eight rows' sums of each. */
INLINED Sums fold(Words a, Words b, Words c, Words d) {
#if WIDTH == 64
#define PICK(x, y, order) ((Words)_mm512_shuffle_i64x2((__m512i)(x), (__m512i)(y), order))
    Words first = PICK(a, b, 0x44) + PICK(a, b, 0xEE), second = PICK(c, d, 0x44) + PICK(c, d, 0xEE);
    return PICK(first, second, 0x88) + PICK(first, second, 0xDD);
#else
    union {
        VECTOR(uint16_t, 8) parts[4];
        Sums whole;
#if WIDTH == 32
    } sums = {{a.lo + a.hi, b.lo + b.hi, c.lo + c.hi, d.lo + d.hi}};
#else
    } sums = {{a, b, c, d}};
#endif
    return sums.whole;
#endif
}

/* Each word adds two rows' bytes at once. `odd` has the odd row's share, to be taken out. */
typedef struct {
    Words low, low_odd, high, high_odd;
} Totals;

INLINED void add_registers(Totals *totals, const uint8_t *tables, const uint8_t *block,
                           const uint8_t *ahead, int32_t count, bool is_half) {
    Words low = 0, high = 0;
    for (int32_t at = 0; at < count * WIDTH; at += WIDTH) {
        if (at % CACHE_LINE == 0) __builtin_prefetch(ahead + at);
        Words codes = *(const Words *)(block + at), table = *(const Words *)(tables + at);
        low += (Words)SHUFFLE(table, codes & 0x0F0F);
        if (!is_half) high += (Words)SHUFFLE(table, codes >> 4 & 0x0F0F);
    }
    totals->low += low;
    totals->low_odd += low >> 8;
    totals->high += high;
    totals->high_odd += high >> 8;
}

/* Returns the sums of the 32 rows, or the first 16, and prefetches the block at `ahead`. */
INLINED Sums sum_block(const Tables *tables, const uint8_t *block, const uint8_t *ahead,
                       bool is_half) {
    Totals t = {0};
    int32_t size = tables->block_bytes, at = 0;
    for (; at + ADDED_AS_BYTES * WIDTH <= size; at += ADDED_AS_BYTES * WIDTH)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, ADDED_AS_BYTES, is_half);
    for (; at < size; at += CACHE_LINE)
        add_registers(&t, tables->bytes + at, block + at, ahead + at, CACHE_LINE / WIDTH, is_half);
    return fold(t.low - (t.low_odd << 8), t.low_odd, t.high - (t.high_odd << 8), t.high_odd);
}

/* Returns a bit for each row whose sum is at least `least`. */
INLINED uint32_t reaching(Sums sums, uint16_t least) {
    typedef bool Rows __attribute__((ext_vector_type(BLOCK_ROWS)));
    Rows flags = __builtin_convertvector(sums >= least, Rows);
    uint32_t bits;
    memcpy(&bits, &flags, sizeof bits);
    return bits;
}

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
    for (int32_t t = 0; t < s->query->terms.count; t++)
        prefetch(s->columns[t]->by_place + place, BYTES);
}

void prefetch_stretch(ListSearch *s) {
    const Lists *lists = s->lists;
    for (int32_t at = 0; lists->codes && at < CODE_BYTES_AHEAD; at += lists->block_bytes) {
        int32_t place = place_ahead(lists, &s->route);
        prefetch(block_at(lists, place), lists->block_bytes);
        prefetch_columns(s->search, place);
    }
}

/* In one list, a cosine is estimated as base + step * a row's sum, and may be `doubt` higher. */
typedef struct {
    float base, step, doubt;
} Estimates;

INLINED Estimates estimates_in(const ListSearch *s, Visit visit) {
    const ListProbe *probe = s->probes + visit.probe;
    const Tables *tables = &probe->tables;
    float gain = s->lists->gains[visit.list], noise = tables->noise * s->lists->noises[visit.list];
    return (Estimates){probe->scores[visit.list] + gain * tables->offset, gain * tables->step,
                       s->rule.margin * (noise + s->lists->roundings[visit.list] * ROUNDING_NOISE)};
}

/* Returns the least sum that is worth keeping, in a list whose rows are at most `longest`. That
 * hangs from true scores too: the best estimates are the lucky ones, so their line is too high. */
INLINED uint16_t least_sum(const ListSearch *s, Visit visit, Estimates e, float longest) {
    ListBounds b = s->probes[visit.probe].bounds;
    float to_lead = s->to_lead, for_page = kth_score(s);
    if (b.bonuses) {
        float bonus = b.bonuses[visit.list], shortest = b.longest ? b.shortest[visit.list] : 1;
        to_lead = cosine_for(to_lead - bonus, b, shortest, longest);
        for_page = cosine_for(for_page - bonus, b, shortest, longest);
        if (for_page > HIGHEST_COSINE) return UINT16_MAX;
    }
    return as_sum((MIN(to_lead, for_page - e.doubt) - e.base) / e.step);
}

/* Adds the chosen ones of LANES rows, from the place `first` on. */
INLINED void keep(Candidates *c, uint32_t chosen, f32x16 estimates, f32x16 bounds, int32_t first) {
#ifdef __AVX2__
    int32_t count = c->count;
    write_chosen(c->estimates + count, (i32x16)estimates, chosen);
    write_chosen(c->upper_bounds + count, (i32x16)bounds, chosen);
    write_chosen(c->places + count, LANE_NUMBERS + first, chosen);
    c->count = count + __builtin_popcount(chosen);
#else
    for (; chosen; chosen &= chosen - 1, c->count++) {
        int32_t lane = __builtin_ctz(chosen);
        c->estimates[c->count] = ((float *)&estimates)[lane];
        c->upper_bounds[c->count] = ((float *)&bounds)[lane];
        c->places[c->count] = first + lane;
    }
#endif
}

/* Keeps those of the LANES rows from `place` that `passed`, and whose own scores pass too. */
INLINED void keep_weighed(ListSearch *s, ListBounds b, uint32_t passed, f32x16 cosines, float doubt,
                          int32_t place, int32_t shift) {
    const Search *search = s->search;
    const Column *column = search->segment->lengths;
    f32x16 up = b.up, down = b.down, bonuses = 0, slack = 0, highest = cosines + doubt;
    f32x16 lengths = column ? *(const f32x16 *)(column->by_place + place) : 1;
    for (int32_t t = 0; t < search->query->terms.count; t++) {
        f32x16 values = *(const f32x16 *)(search->columns[t]->by_place + place);
        f32x16 part = (float)search->query->terms.weights[t] * values;
        bonuses += part;
        slack += __builtin_elementwise_abs(part) * BONUS_ROUNDING;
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
                        uint32_t passed, int32_t place, int32_t shift, bool is_weighed) {
    for (int32_t first = place; first < place + BLOCK_ROWS; first += LANES, passed >>= LANES) {
        i32x16 wide = __builtin_convertvector(first == place ? sums.lo : sums.hi, i32x16);
        f32x16 cosines = e.base + e.step * __builtin_convertvector(wide, f32x16);
        if (is_weighed) keep_weighed(s, probe->bounds, passed, cosines, e.doubt, first, shift);
        else keep(&s->found, passed & 0xFFFF, cosines, cosines + e.doubt, first + shift);
    }
}

/* Each caller gives constants for the flags, and so gets a loop of its own. */
INLINED void scan_list(ListSearch *s, Visit visit, bool is_weighed, bool is_fetched) {
    const Lists *lists = s->lists;
    const ListProbe *probe = s->probes + visit.probe;
    const Tables *tables = &probe->tables;
    const Column *lengths = is_weighed ? s->search->segment->lengths : NULL;
    int32_t place = lists->starts[visit.list], end = place + lists->sizes[visit.list];
    Estimates e = estimates_in(s, visit);
    uint16_t least = lengths ? 0 : least_sum(s, visit, e, 1);
    for (; place < end; place += BLOCK_ROWS) {
        int32_t ahead = place_ahead(lists, &s->route);
        /* A list holds its longest rows first. */
        if (lengths) least = least_sum(s, visit, e, lengths->by_place[place]);
        if (is_weighed && least == UINT16_MAX) continue;
        if (is_weighed) prefetch_columns(s->search, ahead);
        const uint8_t *own = is_fetched ? NULL : block_at(lists, place);
        Sums sums = is_fetched            ? *(const Sums *)(s->fetched + place)
                    : end - place > LANES ? sum_block(tables, own, block_at(lists, ahead), false)
                                          : sum_block(tables, own, block_at(lists, ahead), true);
        uint32_t passed = reaching(sums, MAX(least, is_fetched)) & first_bits(end - place);
        if (!passed) continue;
        __builtin_prefetch(lists->ids + place);
        __builtin_prefetch(lists->ids + place + LANES);
        keep_block(s, probe, e, sums, passed, place, 0, is_weighed);
    }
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
    Estimates e = estimates_in(s, visit);
    const float *longest = probe->bounds.longest;
    uint16_t least = least_sum(s, visit, e, longest ? longest[visit.list] : 1);
    int32_t next = list_ahead(s, 0), after_next = list_ahead(s, 1);
    int64_t size = probe->tables.block_bytes;
    for (int32_t number = 1; number < search->snapshot->segment_count; number++) {
        const Segment *segment = search->snapshot->segments[number];
        const Codes *codes = segment->codes;
        if (!codes) continue;
        __builtin_prefetch(codes->starts + after_next);
        int32_t start = codes->starts[visit.list], end = codes->starts[visit.list + 1];
        const uint8_t *next_run = codes->blocks + codes->starts[next] / BLOCK_ROWS * size;
        if (start == end || least == UINT16_MAX) continue;
        make_room(s, end - start);
        enter_segment(search, number);
        for (int32_t place = start - start % BLOCK_ROWS; place < end; place += BLOCK_ROWS) {
            const uint8_t *block = codes->blocks + place / BLOCK_ROWS * size;
            const uint8_t *ahead = end - place > BLOCK_ROWS ? block + size : next_run;
            Sums sums = sum_block(&probe->tables, block, ahead, false);
            uint32_t passed = reaching(sums, least) & first_bits(end - place);
            if (place < start) passed &= ~first_bits(start - place);
            if (passed && segment->live) passed &= segment->live[place / 64] >> place % 64;
            if (!passed) continue;
            int32_t shift = LATER + segment->first;
            keep_block(s, probe, e, sums, passed, place, shift, !search->scores_by_cosine);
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
        float longest = probe->bounds.longest ? probe->bounds.longest[visit.list] : 1;
        uint16_t least = least_sum(s, visit, estimates_in(s, visit), longest);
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
    make_room(s, s->lists->sizes[visit.list]);
    if (s->fetched) scan_list(s, visit, true, true);
    else if (s->search->scores_by_cosine) scan_list(s, visit, false, false);
    else scan_list(s, visit, true, false);
    if (s->search->snapshot->positions) scan_later_segments(s, visit);
    s->scanned += s->lists->sizes[visit.list];
    if (!holds(s->is_visited, visit.list)) s->covered += s->lists->sizes[visit.list];
    s->is_visited[visit.list >> 6] |= 1ull << (visit.list & 63);
    s->milestones[s->visited++] = (Milestone){s->covered, s->found.count};
}
