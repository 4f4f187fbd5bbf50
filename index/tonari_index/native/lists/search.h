/* The state of one search of the lists, from its beginning to its end. */

#pragma once

#include "../rows/sieve.h"
#include "candidates.h"
#include "codes.h"
#include "route.h"

enum {
    /* Stop rules are fitted on this. Fewer rows say too little, so smaller pages are searched so. */
    SMALLEST_PAGE = 10,
    /* The stop rule asks how many of the best LEADERS_PER_RESULT x topn estimates came late. */
    LEADERS_PER_RESULT = 4,
    /* Filling this much of a bitmap costs about as much as one more masked row to compare with. */
    BITMAP_BYTES_PER_MASKED = 1024,
    FEW_MASKED = 16,
};

/* How far a search had come by the end of a list. */
typedef struct {
    int32_t scanned, found;
} Milestone;

typedef struct {
    const Vectors *vectors;
    const Lists *lists;
    const float *query;
    const Scoring *scoring;
    Eligible eligible;
    Tables tables;
    Route route;
    Sieve sieve;
    Best page; /* by true score */
    Candidates found;
    Milestone *milestones;
    int32_t visited, halfway; /* how many milestones there are, and which is in the middle */
    int32_t most_leaders, judged, scanned, rescored, deepest;
    int64_t most_found, next_check;
    float to_lead; /* the estimate that makes a leader */
    float margin, best_centroid, planned_for;
    bool out_of_memory, gives_way, sampled;
    void *scratch;
} Search;

/* What only the beginning of a search needs. */
typedef struct {
    f32x16 *exact_tables;
    float *turned, *bonuses;
    void *pairs, *sieve;
    uint8_t *bitmap;
} Workbench;

static size_t bitmap_bytes(const Eligible *eligible) {
    int64_t bytes = eligible->limit / 8 + 1;
    bool pays = eligible->masked_count > FEW_MASKED && !eligible->bitmap &&
                bytes <= (int64_t)eligible->masked_count * BITMAP_BYTES_PER_MASKED;
    return pays ? (size_t)bytes : 0;
}

/* Returns where the parts end. */
static uintptr_t lay_out(Search *s, Workbench *bench, uintptr_t at) {
    size_t lists = (size_t)s->lists->count + LANES, dim = (size_t)s->vectors->dim;
    s->route.scores = take(&at, sizeof(float) * lists);
    s->route.distances = take(&at, sizeof(float) * lists);
    s->route.unsorted = take(&at, sizeof(int32_t) * lists);
    s->route.stretch = take(&at, sizeof(int32_t) * lists);
    s->milestones = take(&at, sizeof(Milestone) * lists);
    s->page.heap = take(&at, sizeof(Entry) * (size_t)s->page.capacity);
    s->tables.bytes = take(&at, (size_t)s->lists->block_bytes);
    bench->exact_tables = take(&at, sizeof(f32x16) * (size_t)s->lists->subspaces);
    bench->turned = take(&at, sizeof(float) * dim);
    bench->pairs = take(&at, sizeof(int16_t) * (dim + 1));
    bench->sieve = take(&at, sieve_room(s->vectors->dim));
    bench->bonuses = take(&at, s->scoring ? sizeof(float) * RANKS * lists : 0);
    bench->bitmap = take(&at, bitmap_bytes(&s->eligible));
    return at;
}

static void mask_by_bitmap(Eligible *eligible, uint8_t *bitmap, size_t bytes) {
    memset(bitmap, 0xFF, bytes);
    for (int32_t i = 0; i < eligible->masked_count; i++) {
        int32_t row = eligible->masked[i];
        if (row >= 0 && row < eligible->limit) bitmap[row >> 3] &= (uint8_t)~(1 << (row & 7));
    }
    *eligible = (Eligible){bitmap, NULL, 0, eligible->limit};
}

static bool begin(Search *s, const StopRule *rule, int32_t topn) {
    const Lists *lists = s->route.lists = s->lists;
    int32_t dim = s->vectors->dim;
    s->page.capacity = MIN(MAX(topn, SMALLEST_PAGE), lists->rows);
    s->most_leaders = (int32_t)MIN((int64_t)s->page.capacity * LEADERS_PER_RESULT, lists->rows);
    Workbench bench;
    if (!(s->scratch = malloc(lay_out(s, &bench, 0) + CACHE_LINE))) return false;
    lay_out(s, &bench, (uintptr_t)s->scratch);

    size_t bytes = bitmap_bytes(&s->eligible);
    if (bytes) mask_by_bitmap(&s->eligible, bench.bitmap, bytes);
    const float *turned = lists->rotation ? bench.turned : s->query;
    for (int32_t j = 0; lists->rotation && j < dim; j++)
        bench.turned[j] = dot(s->query, lists->rotation + (int64_t)j * dim, dim);
    s->tables = make_tables(lists, turned, dim, s->tables.bytes, bench.exact_tables);
    s->best_centroid = score_centroids(&s->route, turned, bench.pairs);
    if (s->scoring) {
        s->route.favours = favours_of(s->scoring, lists->count, dim, bench.bonuses);
        s->best_centroid = weigh_centroids(&s->route);
    }
    s->sieve = make_sieve(s->vectors, s->query, bench.sieve);
    s->margin = rule->margin;
    s->to_lead = -INFINITY;
    s->milestones[s->visited++] = (Milestone){0, 0};
    s->next_check = 2 * (int64_t)s->most_leaders;
    return true;
}

static int32_t end(Search *s, int32_t outcome) {
    free(s->scratch);
    free(s->found.estimates);
    return s->out_of_memory ? OUT_OF_MEMORY : outcome;
}
