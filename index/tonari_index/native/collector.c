/* The collectors, which take scored rows and make a page: the top N, the top N under a cap for each
 * group, and a varied choice among either. Pinned rows are then put in at their ranks. */

#include "search.h"

/* The binding reads these fields of a checked query, as numbers. */
const char *const COLLECTOR_OPTIONS[] = {"group_size", "diversity", NULL};
enum { GROUP_SIZE, DIVERSITY };

/* The nth pick of a varied page is made among the best max(50, 5n), whatever the page's size, so
 * that pages taken by `offset` continue one order. */
enum { MIN_POOL = 50, POOL_PER_PICK = 5 };

static Entry entry(double score, int32_t row, uint32_t position) {
    uint64_t bits;
    memcpy(&bits, &score, sizeof bits);
    bits = bits >> 63 ? ~bits : bits | 1ull << 63;
    return (Entry)bits << 64 | (uint64_t)(uint32_t)~row << 32 | position;
}

static int32_t entry_row(Entry e) { return (int32_t)~(uint32_t)(e >> 32); }

static double entry_score(Entry e) {
    uint64_t order = (uint64_t)(e >> 64), bits = order >> 63 ? order & ~(1ull << 63) : ~order;
    double score;
    memcpy(&score, &bits, sizeof score);
    return score;
}

/* So few entries are sorted by insertion. */
enum { FEW = 24, MAX_DIGIT_BITS = 10 };

/* How far an entry lies below the best, in so many steps that few entries share one. */
typedef struct {
    bool by_score; /* or else by row, as all the scores are equal */
    uint64_t best;
    int32_t shift, digit_bits;
} Scale;

INLINED uint64_t half_of(Entry e, bool by_score) { return by_score ? e >> 64 : (uint64_t)e; }

INLINED uint32_t step_of(Scale scale, Entry e) {
    return (uint32_t)((scale.best - half_of(e, scale.by_score)) >> scale.shift);
}

static Scale scale_for(const Entry *entries, int32_t count) {
    int32_t digit_bits = MIN(32 - __builtin_clz((uint32_t)count), MAX_DIGIT_BITS);
    for (bool by_score = true;; by_score = false) {
        uint64_t best = 0, worst = UINT64_MAX;
        for (int32_t i = 0; i < count; i++) {
            uint64_t half = half_of(entries[i], by_score);
            best = MAX(best, half), worst = MIN(worst, half);
        }
        if (best == worst && by_score) continue;
        int32_t bits = 64 - __builtin_clzll((best - worst) | 1);
        return (Scale){by_score, best, MAX(bits - 2 * digit_bits, 0), digit_bits};
    }
}

/* A radix sort in two digits. It is not inlined, so that its counts leave the stack with it. */
static __attribute__((noinline)) void sort_by_steps(Entry *entries, int32_t count, Scale scale,
                                                    Entry *room) {
    uint32_t digits = 1u << scale.digit_bits, mask = digits - 1;
    uint32_t low[1 << MAX_DIGIT_BITS], high[1 << MAX_DIGIT_BITS];
    memset(low, 0, sizeof *low * digits), memset(high, 0, sizeof *high * digits);
    for (int32_t i = 0; i < count; i++) {
        uint32_t step = step_of(scale, entries[i]);
        low[step & mask]++, high[step >> scale.digit_bits]++;
    }
    for (uint32_t digit = 0, lows = 0, highs = 0; digit < digits; digit++) {
        uint32_t own_low = low[digit], own_high = high[digit];
        low[digit] = lows, high[digit] = highs;
        lows += own_low, highs += own_high;
    }
    for (int32_t i = 0; i < count; i++) room[low[step_of(scale, entries[i]) & mask]++] = entries[i];
    for (int32_t i = 0; i < count; i++)
        entries[high[step_of(scale, room[i]) >> scale.digit_bits]++] = room[i];
}

/* Puts the best first. Sorts that compare are slower, as the processor cannot guess their branches.
 * Entries that share a step are sorted again on a finer scale, however the scores are spread. */
static void sort_entries(Entry *entries, int32_t count, Entry *room) {
    for (int32_t i = 1, at; count <= FEW && i < count; i++) {
        Entry e = entries[i];
        for (at = i; at && entries[at - 1] < e; at--) entries[at] = entries[at - 1];
        entries[at] = e;
    }
    if (count <= FEW) return;
    Scale scale = scale_for(entries, count);
    sort_by_steps(entries, count, scale, room);
    for (int32_t first = 0, end; first < count && (scale.by_score || scale.shift); first = end) {
        uint32_t step = step_of(scale, entries[first]);
        for (end = first + 1; end < count && step_of(scale, entries[end]) == step;) end++;
        if (end - first > 1) sort_entries(entries + first, end - first, room);
    }
}

/* Sorts the newcomers into the page, from its end, where most of them belong. */
static void admit_newcomers(Collector *c) {
    Entry *page = c->entries;
    sort_entries(c->newcomers, c->waiting, page + c->size);
    int64_t earlier = c->size;
    for (int64_t left = c->waiting; left; left--) {
        Entry e = c->newcomers[left - 1];
        for (; earlier && page[earlier - 1] < e; earlier--)
            page[earlier - 1 + left] = page[earlier - 1];
        page[earlier - 1 + left] = e;
    }
}

typedef struct {
    int64_t group;
    int32_t size;   /* 0 for an empty bucket */
    double lowest;  /* -INFINITY until the group is full */
} Bucket;

typedef struct Groups {
    const int64_t *of_rows;
    Bucket *buckets;
    int32_t bucket_bits, cap;
} Groups;

/* At most half of the buckets are in use. */
static int32_t bits_for(int64_t groups) { return 65 - __builtin_clzll((uint64_t)groups + 1); }

static Bucket *bucket_of(const Groups *groups, int64_t group) {
    uint64_t at = (uint64_t)group * 0x9E3779B97F4A7C15ull >> (64 - groups->bucket_bits);
    while (groups->buckets[at].size && groups->buckets[at].group != group)
        at = (at + 1) & ((1ull << groups->bucket_bits) - 1);
    return groups->buckets + at;
}

double group_score(const Collector *collector, int32_t row) {
    const Bucket *bucket = bucket_of(collector->groups, collector->groups->of_rows[row]);
    return bucket->size ? bucket->lowest : -INFINITY;
}

typedef struct Pinned {
    Entry entry;
    int32_t rank;
} Pinned;

/* A pinned row takes a place in its group, whatever it scores, and stays even if there is none. */
static void seat_pinned(const Collector *c) {
    const Groups *groups = c->groups;
    for (int32_t i = 0; i < c->pinned_count; i++) {
        int64_t group = groups->of_rows[entry_row(c->pinned[i].entry)];
        if (group == -1) continue;
        Bucket *bucket = bucket_of(groups, group);
        int32_t size = MIN(bucket->size + 1, groups->cap);
        *bucket = (Bucket){group, size, size == groups->cap ? INFINITY : -INFINITY};
    }
}

/* Makes the page of those of the first `count` entries that their groups have room for. */
static void apply_cap(Collector *c, int32_t count) {
    Groups *groups = c->groups;
    groups->bucket_bits = bits_for(MIN(count, c->capacity) + c->pinned_count);
    memset(groups->buckets, 0, sizeof(Bucket) << groups->bucket_bits);
    seat_pinned(c);
    c->size = 0;
    for (int32_t i = 0; i < count && c->size < c->capacity; i++) {
        Entry e = c->entries[i];
        int64_t group = groups->of_rows[entry_row(e)];
        if (group != -1) {
            Bucket *bucket = bucket_of(groups, group);
            if (bucket->size == groups->cap) continue;
            int32_t size = bucket->size + 1;
            *bucket = (Bucket){group, size, size == groups->cap ? entry_score(e) : -INFINITY};
        }
        c->entries[c->size++] = e;
    }
}

static void update_page(Collector *c) {
    int32_t count = c->size + c->waiting;
    admit_newcomers(c);
    c->size = MIN(count, c->capacity), c->waiting = 0;
    if (c->groups) apply_cap(c, count);
    bool is_full = c->size && c->size == c->capacity;
    c->kth_score = is_full ? entry_score(c->entries[c->size - 1]) : -INFINITY;
}

void settle(Collector *c, bool fully) {
    /* An update may cost as much as the page is long, so a long page waits for more newcomers. */
    enum { PAGE_PER_NEWCOMER = 256, CAPPED_PAGE_PER_NEWCOMER = 16 };
    int64_t waiting = c->waiting;
    bool is_due = c->groups               ? waiting * CAPPED_PAGE_PER_NEWCOMER >= c->size
                  : c->size < c->capacity ? c->size + waiting >= c->capacity
                                          : waiting * PAGE_PER_NEWCOMER >= c->size;
    if (waiting && (fully || is_due)) update_page(c);
}

static void add_entry(Collector *c, Entry e) {
    if (c->groups && entry_score(e) < group_score(c, entry_row(e))) return;
    /* Rows that tie with the last may be any number, and most come after it. */
    if (c->size == c->capacity && e < c->entries[c->size - 1]) return;
    c->newcomers[c->waiting++] = e;
    if (c->waiting == c->max_waiting) update_page(c);
}

void collect(Search *s, double score, int32_t row) {
    if (!s->collector.capacity) return;
    add_entry(&s->collector, entry(score, snapshot_row(s->segment, row), s->segment->first + row));
}

void collect_pinned(Search *s, double score, Pin pin) {
    Collector *c = &s->collector;
    if (!c->pinned) c->pinned = ALLOCATE(s, Pinned, s->query->collecting.pin_count);
    c->pinned[c->pinned_count++] = (Pinned){entry(score, pin.row, pin.position), pin.rank};
}

static int64_t pool_for(int64_t picks) { return MAX(MIN_POOL, POOL_PER_PICK * picks); }

int32_t page_room(const Collecting *collecting, int32_t rows) {
    int64_t end = collecting->topn ? (int64_t)collecting->offset + collecting->topn : 0;
    return (int32_t)MIN(end && collecting->options[DIVERSITY] ? pool_for(end) : end, rows);
}

void begin_collecting(Search *s, int32_t deeper) {
    const Collecting *collecting = &s->query->collecting;
    int32_t rows = s->snapshot->rows, capacity = page_room(collecting, rows);
    capacity += capacity ? MIN(deeper, rows - capacity) : 0;
    int32_t room = MAX(capacity, FITTED_PAGE);
    Groups *groups = collecting->groups ? ALLOCATE(s, Groups, 1) : NULL;
    int32_t bucket_bits = bits_for((int64_t)room + collecting->pin_count);
    if (groups)
        *groups = (Groups){collecting->groups, ALLOCATE(s, Bucket, 1ull << bucket_bits),
                           .cap = (int32_t)collecting->options[GROUP_SIZE]};
    int32_t max_waiting = MIN(room, INT32_MAX - room);
    /* The page has room behind it for as many as may wait. */
    Entry *entries = ALLOCATE(s, Entry, room + 2 * (int64_t)max_waiting);
    s->collector = (Collector){entries, entries + room + max_waiting, .capacity = capacity,
                               .max_waiting = max_waiting, .groups = groups};
    update_page(&s->collector);
}

Collector collect_anew(Search *s) {
    Collector *c = &s->collector;
    settle(c, true);
    Collector before = *c;
    begin_collecting(s, 0);
    c->pinned = before.pinned, c->pinned_count = before.pinned_count;
    return before;
}

double best_score(const Collector *c) { return c->size ? entry_score(*c->entries) : -INFINITY; }

Rows rows_collected(Search *s, const Collector *c) {
    int32_t *rows = ALLOCATE(s, int32_t, c->size);
    for (int32_t i = 0; i < c->size; i++) rows[i] = entry_row(c->entries[i]);
    return (Rows){rows, c->size};
}

void widen_collector(Collector *c, int32_t capacity) {
    settle(c, true);
    if (capacity > c->capacity) c->capacity = capacity, c->kth_score = -INFINITY;
}

/* Whatever those rows pushed out stays out, since the next source finds them again. */
void forget_segment(Search *s) {
    Collector *c = &s->collector;
    settle(c, true);
    int32_t left = 0;
    for (int32_t i = 0; i < c->size; i++)
        left += (int32_t)(c->entries[left] = c->entries[i]) < s->segment->first;
    c->size = left, s->scored = NULL;
    update_page(c);
}

static const float *vector_of(Search *s, Entry e) {
    return compared_row(s, enter_position(s, (int32_t)e));
}

/* Maximal marginal relevance: the best first, then whatever best trades score for novelty. */
static Entry *varied(Search *s, const Entry *pool, int32_t size, int32_t count) {
    double diversity = s->query->collecting.options[DIVERSITY];
    Entry *picks = ALLOCATE(s, Entry, count);
    const float **vectors = ALLOCATE(s, const float *, size);
    double *nearest = ALLOCATE(s, double, size);
    for (int32_t i = 0; i < size; i++) vectors[i] = vector_of(s, pool[i]), nearest[i] = -INFINITY;
    for (int32_t n = 0, pick = 0; n < count; n++) {
        const float *last = vectors[pick];
        picks[n] = pool[pick], vectors[pick] = NULL;
        double best = -INFINITY;
        for (int32_t i = 0; i < size && n + 1 < count; i++) {
            if (!vectors[i]) continue;
            double likeness = s->snapshot->metric->likeness(last, vectors[i], s->snapshot->dim);
            nearest[i] = MAX(nearest[i], likeness);
            double worth = (1 - diversity) * entry_score(pool[i]) - diversity * nearest[i];
            if (i < pool_for(n + 2) && worth > best) best = worth, pick = i;
        }
        count_work(s, (int64_t)size * s->snapshot->dim);
    }
    return picks;
}

/* Returns the first `count` of the ranking. Where the other rows run out, the pinned close up. */
static Entry *with_pinned(Search *s, const Entry *others, int32_t size, int32_t count) {
    const Collector *c = &s->collector;
    Entry *all = ALLOCATE(s, Entry, count);
    for (int32_t at = 0, placed = 0; at < count; at++) {
        bool is_due = placed < c->pinned_count && c->pinned[placed].rank == at + 1;
        all[at] = is_due || at - placed == size ? c->pinned[placed++].entry : others[at - placed];
    }
    return all;
}

uint32_t *write_page(Search *s, bool is_partial) {
    const Collecting *collecting = &s->query->collecting;
    Collector *c = &s->collector;
    settle(c, true);
    const Entry *entries = c->entries;
    int32_t first = 0, end = MIN(c->size, page_room(collecting, s->snapshot->rows));
    double least = s->query->terms.count || s->words ? -INFINITY : s->query->min_similarity;
    while (end && entry_score(entries[end - 1]) < least) end--;
    if (!is_partial) {
        int64_t wanted = collecting->topn ? (int64_t)collecting->offset + collecting->topn : 0;
        int32_t size = end, others = (int32_t)MIN(size, wanted);
        end = (int32_t)MIN((int64_t)size + c->pinned_count, wanted);
        first = MIN(collecting->offset, end);
        if (collecting->options[DIVERSITY]) entries = varied(s, entries, size, others);
        if (c->pinned_count) entries = with_pinned(s, entries, others, end);
    }
    Page *page = s->page;
    uint32_t *positions = ALLOCATE(s, uint32_t, end - first);
    for (; first < end; first++, page->count++) {
        page->rows[page->count] = entry_row(entries[first]);
        page->scores[page->count] = entry_score(entries[first]);
        positions[page->count] = (uint32_t)entries[first];
    }
    return positions;
}
