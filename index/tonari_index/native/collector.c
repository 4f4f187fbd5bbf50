/* The collectors, which take scored rows and make a page: the top N, the top N under a cap for each
 * group, and a varied choice among either. */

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

/* A heap has its worst entry on top. */
static void push(Entry *heap, int32_t at, Entry e) {
    for (; at && heap[(at - 1) / 2] > e; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = e;
}

static void replace_worst(Entry *heap, int32_t size, Entry e) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= e) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = e;
}

/* Puts the best first. Few entries are nearly in order, or else too few for that to matter. */
static void sort_entries(Entry *entries, int32_t size) {
    enum { FEW = 48 };
    for (int32_t i = 1, at; size <= FEW && i < size; i++) {
        Entry e = entries[i];
        for (at = i; at && entries[at - 1] < e; at--) entries[at] = entries[at - 1];
        entries[at] = e;
    }
    if (size <= FEW) return;
    for (int32_t i = 1; i < size; i++) push(entries, i, entries[i]);
    while (--size) {
        Entry worst = entries[0];
        replace_worst(entries, size, entries[size]);
        entries[size] = worst;
    }
}

typedef struct {
    int64_t group;
    int32_t size;   /* 0 for an empty bucket */
    double lowest;  /* -INFINITY until the group is full */
} Bucket;

/* Under a cap, newcomers wait behind the page until it is sorted and capped again. */
typedef struct Groups {
    const int64_t *of_rows;
    Bucket *buckets;
    int32_t bucket_bits, cap, waiting, max_waiting;
} Groups;

/* At most half of the buckets are in use. */
static int32_t bits_for(int32_t groups) { return 65 - __builtin_clzll((uint64_t)groups + 1); }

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

static void apply_cap(Collector *c) {
    Groups *groups = c->groups;
    int32_t count = c->size + groups->waiting;
    sort_entries(c->entries, count);
    groups->bucket_bits = bits_for(MIN(count, c->capacity));
    memset(groups->buckets, 0, sizeof(Bucket) << groups->bucket_bits);
    c->size = groups->waiting = 0;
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
    bool is_full = c->size && c->size == c->capacity;
    c->kth_score = is_full ? entry_score(c->entries[c->size - 1]) : -INFINITY;
}

void settle(Collector *c, bool fully) {
    /* A sort costs as much as the page is long, so a long page waits for more newcomers. */
    enum { PAGE_PER_NEWCOMER = 16 };
    int64_t waiting = c->groups ? c->groups->waiting : 0;
    if (waiting && (fully || waiting * PAGE_PER_NEWCOMER >= c->size)) apply_cap(c);
}

static void add_entry(Collector *c, Entry e) {
    if (c->groups) {
        if (entry_score(e) < group_score(c, entry_row(e))) return;
        c->entries[c->size + c->groups->waiting++] = e;
        if (c->groups->waiting == c->groups->max_waiting) apply_cap(c);
        return;
    }
    if (c->size < c->capacity) push(c->entries, c->size++, e);
    else if (e > c->entries[0]) replace_worst(c->entries, c->size, e);
    if (c->size == c->capacity) c->kth_score = entry_score(c->entries[0]);
}

void collect(Search *s, double score, int32_t row) {
    if (!s->collector.capacity) return;
    add_entry(&s->collector, entry(score, snapshot_row(s->segment, row), s->segment->first + row));
}

static int64_t pool_for(int64_t picks) { return MAX(MIN_POOL, POOL_PER_PICK * picks); }

int32_t page_room(const Collecting *collecting, int32_t rows) {
    int64_t end = collecting->topn ? (int64_t)collecting->offset + collecting->topn : 0;
    return (int32_t)MIN(end && collecting->options[DIVERSITY] ? pool_for(end) : end, rows);
}

void begin_collecting(Search *s, int32_t rows) {
    const Collecting *collecting = &s->query->collecting;
    int32_t capacity = page_room(collecting, rows), room = MAX(capacity, FITTED_PAGE);
    Groups *groups = collecting->groups ? ALLOCATE(s, Groups, 1) : NULL;
    if (groups)
        *groups = (Groups){collecting->groups, ALLOCATE(s, Bucket, 1ull << bits_for(room)),
                           .cap = (int32_t)collecting->options[GROUP_SIZE],
                           .max_waiting = MIN(room, INT32_MAX - room)};
    Entry *entries = ALLOCATE(s, Entry, groups ? 2 * (int64_t)room : room);
    s->collector = (Collector){entries, 0, capacity, -INFINITY, groups};
    if (groups) apply_cap(&s->collector);
}

void widen_collector(Collector *c, int32_t capacity) {
    if (capacity > c->capacity) c->capacity = capacity, c->kth_score = -INFINITY;
}

/* Whatever those rows pushed out stays out, since the next source finds them again. */
void forget_segment(Search *s) {
    Collector *c = &s->collector;
    settle(c, true);
    int32_t count = c->size;
    c->size = 0, c->kth_score = -INFINITY, s->scored = NULL;
    if (c->groups) apply_cap(c);
    for (int32_t i = 0; i < count; i++)
        if ((int32_t)c->entries[i] < s->segment->first) add_entry(c, c->entries[i]);
}

static const float *vector_of(Search *s, Entry e) {
    int32_t row = enter_position(s, (int32_t)e);
    return row_vector(s->segment->vectors, row);
}

/* Maximal marginal relevance: the best first, then whatever best trades score for novelty. */
static Entry *varied(Search *s, const Entry *pool, int32_t size, int32_t count) {
    double diversity = s->query->collecting.options[DIVERSITY];
    Entry *picks = ALLOCATE(s, Entry, count);
    const float **vectors = ALLOCATE(s, const float *, size);
    float *nearest = ALLOCATE(s, float, size);
    for (int32_t i = 0; i < size; i++) vectors[i] = vector_of(s, pool[i]), nearest[i] = -INFINITY;
    for (int32_t n = 0, pick = 0; n < count; n++) {
        const float *last = vectors[pick];
        picks[n] = pool[pick], vectors[pick] = NULL;
        double best = -INFINITY;
        for (int32_t i = 0; i < size && n + 1 < count; i++) {
            if (!vectors[i]) continue;
            float cosine = dot(last, vectors[i], s->snapshot->dim);
            nearest[i] = MAX(nearest[i], cosine);
            double worth = (1 - diversity) * entry_score(pool[i]) - diversity * nearest[i];
            if (i < pool_for(n + 2) && worth > best) best = worth, pick = i;
        }
        count_work(s, (int64_t)size * s->snapshot->dim);
    }
    return picks;
}

uint32_t *write_page(Search *s, bool is_partial) {
    const Collecting *collecting = &s->query->collecting;
    Collector *c = &s->collector;
    settle(c, true);
    if (!c->groups) sort_entries(c->entries, c->size);
    const Entry *entries = c->entries;
    int32_t first = 0, end = MIN(c->size, page_room(collecting, s->snapshot->rows));
    double least = s->query->terms.count ? -INFINITY : s->query->min_similarity;
    while (end && entry_score(entries[end - 1]) < least) end--;
    if (!is_partial) {
        int32_t size = end;
        end = (int32_t)MIN(size, (int64_t)collecting->offset + collecting->topn);
        first = MIN(collecting->offset, end);
        if (collecting->options[DIVERSITY]) entries = varied(s, entries, size, end);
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
