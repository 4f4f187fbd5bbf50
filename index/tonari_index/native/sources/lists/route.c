/* The order in which a search visits the lists.
 *
 * A list's distance is how far the page's lowest score lies above its centroid's score, in units
 * of the list's own spread: a wide list can hide a good row behind a poor centroid. The page
 * improves as the search goes, so lists are ordered a stretch at a time. Where the score is not
 * the cosine, each list has a level of its own: the cosine that its favoured rows would need. */

#include "lists.h"

enum { BISECTIONS = 16, BUCKETS = 128, FIRST_STRETCH_LISTS = 4, STRETCH_GROWTH = 6 };
/* FAISS reads a stretch in one call, and each doubles what has been read. */
enum { FIRST_FETCHED_LISTS = 16 };
/* What a boosted search overlooks lies in its nearest few lists, so a short stretch finds it. */
enum { SCANNED_PER_UNFAVOURED = 16 };

/* A few favoured rows have fewer chances than a whole list. On a bell curve, they are as likely to
 * hold a result as a list that needs about this many s.d. more. Stored rules were fitted under
 * these values and the ranks that they go with: an index searched under others loses recall. */
static const float FEWER_CHANCES[RANKS] = {1.8f, 0.9f, 0};

static void score_panels(const Panels *panels, Rounded rounded, float *scores) {
    for (int32_t first = 0; first < panels->count; first += PANEL_ROWS)
        score_panel(panels, first / PANEL_ROWS, rounded, scores + first);
}

/* Returns the probe in the lists' dimensions. */
static const float *projected(Search *s, const Probe *probe) {
    const Projection *projection = s->segment->lists->projection;
    if (!projection) return probe->vector;
    float *vector = ALLOCATE(s, float, projection->directions->count + PANEL_ROWS);
    score_panels(projection->directions, probe->rounded, vector);
    return vector;
}

static void score_centroids(ListSearch *s, ListProbe *probe, const float *whole) {
    const Lists *lists = s->lists;
    const Panels *centroids = lists->centroids;
    int32_t dim = centroids->dim, count = lists->count / lists->parts;
    float *routed = ALLOCATE(s->search, float, dim);
    for (int32_t j = 0; j < dim; j++) routed[j] = probe->vector[lists->routed[j]];
    score_panels(centroids, round_vector(s->search, routed, dim), probe->scores);
    /* Among crowded rows this is most of a score, so it is not taken from a rounded projection. */
    const float *centre = lists->projection ? lists->projection->centre : centroids->centre;
    float base = dot(whole, centre, s->search->snapshot->dim);
    f32x16 squares = 0, best = -INFINITY, *scores = (f32x16 *)probe->scores;
    for (int32_t at = 0; at < count / LANES; at++) {
        squares += scores[at] * scores[at];
        scores[at] += base;
        best = MAX(best, scores[at]);
    }
    if (lists->parts > 1) memcpy(probe->scores + count, scores, sizeof(float) * (size_t)count);
    float *restrict distances = probe->distances;
    for (int32_t list = 0, all = lists->count; list < all; list++)
        distances[list] = lists->sizes[list] ? 0 : INFINITY;
    probe->contrast = sqrtf(lane_sum(squares) / (float)centroids->count);
    probe->centrality = base * base / (dot(centre, centre, s->search->snapshot->dim) + 1e-20f);
    probe->best = highest_lane(best);
}

static ListBounds bound_lists(ListSearch *s) {
    const Search *search = s->search;
    if (s->by_cosine) return (ListBounds){.up = 1, .down = 1};
    const Column *lengths = search->segment->lengths;
    ListBounds bounds = {bonuses_at_ranks(s), .deviation = 1 / sqrtf((float)search->snapshot->dim),
                         .lists = s->lists->count};
    if (lengths) bounds.shortest = lengths->lowest, bounds.longest = lengths->highest;
    return bounds;
}

/* Makes a call that reads the bounds `b`, with what they lack as constants. So a loop in it is
 * compiled once for each kind of bounds, and does no work for the others. */
#define FOR_KIND(b, call)                   \
    ((b).radius    ? (call)                 \
     : (b).longest ? ((b).radius = 0, call) \
                   : ((b).radius = 0, (b).longest = NULL, call))

/* Returns the best score that a row at a centroid could have. */
INLINED float best_at_centroid(const Lists *lists, const ListProbe *probe, ListBounds b) {
    uint32_t best = 0;
    for (int32_t list = 0; list < b.lists; list++) {
        float cosine = probe->scores[list], longest = b.radius || b.longest ? b.longest[list] : 1;
        float score = cosine * (cosine < 0 ? b.down : b.up) * longest;
        if (b.radius) {
            float length = MAX(b.radius * cosine, b.shortest[list]);
            score = NEARNESS_AT(b, cosine, MIN(length, longest));
        }
        best = MAX(best, to_order(score + b.bonuses[list]) & -(lists->sizes[list] > 0));
    }
    return from_order(best);
}

void begin_route(ListSearch *s, Probe *probes) {
    Search *search = s->search;
    const Lists *lists = s->lists;
    int32_t visits = lists->count * s->probe_count;
    ListBounds bounds = bound_lists(s);
    float *scores = ALLOCATE(search, float, 2 * visits);
    Visit *room = ALLOCATE(search, Visit, 2 * visits);
    s->route = (Route){room, room + visits, ALLOCATE(search, int32_t, lists->count + LANES),
                       .at_centroid = -INFINITY};
    s->probes = ALLOCATE(search, ListProbe, s->probe_count);
    for (int32_t p = 0; p < s->probe_count; p++, scores += 2 * lists->count) {
        const float *vector = projected(search, probes + p);
        Tables tables = make_tables(search, vector, lists->centroids->centre);
        bounds.up = (float)probes[p].up, bounds.down = (float)probes[p].down;
        bounds.radius = (float)probes[p].radius;
        ListProbe *probe = s->probes + p;
        *probe = (ListProbe){vector, tables, bounds, scores};
        probe->distances = scores + lists->count;
        score_centroids(s, probe, probes[p].vector);
        float best = probe->best;
        if (bounds.bonuses) best = FOR_KIND(bounds, best_at_centroid(lists, probe, bounds));
        s->route.at_centroid = MAX(s->route.at_centroid, best);
    }
}

/* Returns the cosine at which the list's row of that rank scores `level`. */
INLINED float needed_at(ListBounds b, int32_t rank, int32_t list, float level) {
    int32_t at = rank * b.lists + list;
    bool has_lengths = b.radius || b.longest;
    float shortest = has_lengths ? b.shortest[at] : 1, longest = has_lengths ? b.longest[at] : 1;
    return cosine_for(level - b.bonuses[at], b, shortest, longest);
}

INLINED float needed_in(ListBounds b, int32_t list, float spread, float level) {
    /* Far beyond any cosine, one list would squeeze all the others into one bucket. */
    float least = 2;
    for (int32_t rank = 0; rank < RANKS; rank++) {
        float own = needed_at(b, rank, list, level) + FEWER_CHANCES[rank] * b.deviation * spread;
        least = MIN(least, own);
    }
    return MAX(least, -2.0f);
}

float needed_cosine(const ListSearch *s, Visit visit, float level) {
    ListBounds b = s->probes[visit.probe].bounds;
    return b.bonuses ? needed_in(b, visit.list, s->lists->spreads[visit.list], level) : level;
}

float distance(const ListSearch *s, Visit visit, float level) {
    float score = s->probes[visit.probe].scores[visit.list];
    return (needed_cosine(s, visit, level) - score) / s->lists->spreads[visit.list];
}

INLINED void weigh_distances(ListBounds b, const float *scores, const float *spreads, float level,
                             float max_needed, float *restrict distances) {
    for (int32_t list = 0; list < b.lists; list++) {
        float away = (needed_in(b, list, spreads[list], level) - scores[list]) / spreads[list];
        bool left = (distances[list] != INFINITY) & (needed_at(b, 0, list, level) <= max_needed);
        distances[list] = left ? away : INFINITY;
    }
}

/* If a page already reaches `level`, the lists that cannot are dropped. */
static void measure_distances(const Lists *lists, ListProbe *probe, const float *bonuses,
                              float level, bool reached) {
    const float *scores = probe->scores, *spreads = lists->spreads;
    float *restrict distances = probe->distances, max_needed = reached ? HIGHEST_COSINE : INFINITY;
    ListBounds b = probe->bounds;
    b.bonuses = bonuses;
    if (!bonuses)
        for (int32_t list = 0, count = lists->count; list < count; list++) {
            float away = (level - scores[list]) / spreads[list];
            distances[list] = distances[list] != INFINITY ? away : INFINITY;
        }
    else FOR_KIND(b, weigh_distances(b, scores, spreads, level, max_needed, distances));
}

/* Returns a distance from `low` to `cut` within which the lists left hold about `rows` rows.
 * The `middle` is a first guess. */
static float distance_holding(const ListSearch *s, int64_t rows, float low, float cut,
                              float middle) {
    const int32_t *sizes = s->lists->sizes, count = s->lists->count;
    for (int32_t i = 0; i < BISECTIONS && low < cut; i++, middle = (low + cut) / 2) {
        int64_t within = 0;
        for (const ListProbe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
            int32_t own = 0;
            for (int32_t list = 0; list < count; list++)
                own += sizes[list] & -(probe->distances[list] <= middle);
            within += own;
        }
        if (within < rows) low = middle;
        else cut = middle;
        if (within >= rows && within <= rows + rows / 2) break;
    }
    return cut;
}

/* Makes the lists from `nearest` to `cut` the stretch. A counting sort is close enough, and far
 * cheaper than a true one. */
static void order_stretch(ListSearch *s, float nearest, float cut) {
    Route *route = &s->route;
    Visit *restrict unsorted = route->unsorted;
    int32_t *restrict near = route->near, length = 0, starts[BUCKETS] = {0};
    float scale = (BUCKETS - 1) / MAX(cut - nearest, 1e-6f);
    for (int16_t p = 0; p < s->probe_count; p++) {
        float *distances = s->probes[p].distances;
        int32_t count = 0;
        for (int32_t first = 0, all = s->lists->count; first < all; first += LANES) {
            uint32_t chosen = bits_of(*(f32x16 *)(distances + first) <= cut);
            if (chosen) write_chosen(near + count, LANE_NUMBERS + first, chosen);
            count += __builtin_popcount(chosen);
        }
        for (int32_t i = 0; i < count; i++) {
            int16_t bucket = (int16_t)((distances[near[i]] - nearest) * scale);
            unsorted[length++] = (Visit){near[i], p, bucket};
            starts[bucket]++, distances[near[i]] = INFINITY;
        }
    }
    for (int32_t bucket = 0, start = 0, size; bucket < BUCKETS; bucket++, start += size)
        size = starts[bucket], starts[bucket] = start;
    for (int32_t i = 0; i < length; i++) route->visits[starts[unsorted[i].bucket]++] = unsorted[i];
    route->length = length;
}

/* Plans a stretch of about so many rows, as if the lists had these bonuses. */
static bool plan_stretch(ListSearch *s, const float *bonuses, int64_t rows) {
    Route *route = &s->route;
    const Lists *lists = s->lists;
    bool reached = kth_score(s) > -INFINITY;
    route->planned_for = reached ? kth_score(s) : route->at_centroid;
    route->length = route->next = route->ahead_visit = route->ahead_row = 0;
    f32x16 least = INFINITY, most = -INFINITY;
    for (ListProbe *probe = s->probes; probe < s->probes + s->probe_count; probe++) {
        measure_distances(lists, probe, bonuses, route->planned_for, reached);
        for (int32_t first = 0; first < lists->count; first += LANES) {
            f32x16 some = *(f32x16 *)(probe->distances + first);
            f32x16 left = some != INFINITY ? some : -INFINITY;
            least = MIN(least, some);
            most = MAX(most, left);
        }
    }
    float nearest = lowest_lane(least);
    if (nearest == INFINITY) return false;
    /* Each lane's nearest list is among the nearest few dozen of all. */
    float farthest = highest_lane(most), guess = MIN(lane_sum(least) / LANES, farthest);
    order_stretch(s, nearest, distance_holding(s, rows, nearest, farthest, MAX(guess, nearest)));
    prefetch_stretch(s);
    return true;
}

bool next_stretch(ListSearch *s) {
    int64_t first = s->fetched ? FIRST_FETCHED_LISTS : FIRST_STRETCH_LISTS * s->probe_count;
    int64_t rows = MAX(first * s->lists->entries / s->lists->centroids->count,
                       s->scanned * (s->fetched ? 1 : STRETCH_GROWTH));
    return plan_stretch(s, s->probes->bounds.bonuses, rows);
}

bool unfavoured_stretch(ListSearch *s) {
    int32_t lists = s->lists->count;
    const float *usual = s->probes->bounds.bonuses + (RANKS - 1) * lists;
    float *bonuses = ALLOCATE(s->search, float, RANKS * lists);
    for (int32_t rank = 0; rank < RANKS; rank++)
        memcpy(bonuses + rank * lists, usual, sizeof(float) * (size_t)lists);
    abandon_stretch(s);
    return plan_stretch(s, bonuses, s->scanned / SCANNED_PER_UNFAVOURED + 1);
}

void abandon_stretch(ListSearch *s) {
    Route *route = &s->route;
    while (route->length > route->next) {
        Visit visit = route->visits[--route->length];
        s->probes[visit.probe].distances[visit.list] = 0;
    }
}
