/* The order in which a query visits the lists.
 *
 * A list's distance is how far the page's lowest score lies above its centroid's score, in units
 * of the list's own spread: a wide list can hide a good row behind a poor centroid. The page
 * improves as the search goes, so lists are ordered a stretch at a time. Where the score is not
 * the cosine, each list has a level of its own: the cosine that its favoured rows would need. */

#pragma once

#include "../scoring.h"
#include "../rows/panels.h"

enum { BISECTIONS = 16, BUCKETS = 128 };

/* A query is remote if its best centroid gives it under this share of its own rows' mean score. */
static const float REMOTE = 0.6f;

/* Each array has a value for each list. The two of lists have room for LANES more. */
typedef struct {
    const Lists *lists;
    float *scores;    /* each centroid's score */
    float *distances; /* infinite once a list is in a stretch */
    int32_t *unsorted, *stretch;
    Favours favours;  /* with no bonuses, where the score is the cosine */
    float best;       /* of those scores */
    float contrast;   /* the s.d. of those scores: how much the lists tell this query */
    float centrality; /* the squared cosine with the centre, near 1 for a mean of many rows */
    int32_t length, next;
    int32_t ahead_list, ahead_row; /* the next block to fetch: in which of the stretch, and where */
} Route;

/* `pairs` is as for `round_query`. Returns the best score. */
static float score_centroids(Route *route, const float *query, void *pairs) {
    const Lists *lists = route->lists;
    const Panels *centroids = lists->centroids;
    int32_t dim = centroids->dim, count = lists->count / lists->parts;
    Rounded rounded = round_query(query, dim, pairs);
    for (int32_t panel = 0; panel < count / PANEL_ROWS; panel++)
        score_panel(centroids, panel, rounded, route->scores + panel * PANEL_ROWS);
    float base = dot(query, centroids->centre, dim);
    f32x16 squares = 0, best = -INFINITY, *scores = (f32x16 *)route->scores;
    for (int32_t at = 0; at < count / LANES; at++) {
        squares += scores[at] * scores[at];
        scores[at] += base;
        best = MAX(best, scores[at]);
    }
    if (lists->parts > 1) memcpy(route->scores + count, scores, sizeof(float) * (size_t)count);
    for (int32_t list = 0, all = lists->count; list < all; list++)
        route->distances[list] = lists->sizes[list] ? 0 : INFINITY;
    route->contrast = sqrtf(lane_sum(squares) / (float)centroids->count);
    route->centrality = base * base / (dot(centroids->centre, centroids->centre, dim) + 1e-20f);
    return route->best = highest_lane(best);
}

/* Whether the query lies far from every row, as a random vector does. */
static bool is_remote(const Route *route) {
    const float *spreads = route->lists->spreads;
    int32_t list = 0;
    while (list + 1 < route->lists->count && route->scores[list] != route->best) list++;
    return route->best < REMOTE * (1 - spreads[list] * spreads[list]);
}

static inline float needed(const Route *route, int32_t list, float level) {
    if (!route->favours.bonuses) return level;
    return needed_in(route->favours, list, route->lists->spreads[list], level);
}

static inline float distance(const Route *route, int32_t list, float level) {
    return (needed(route, list, level) - route->scores[list]) / route->lists->spreads[list];
}

/* The best score that a row at a centroid could have. */
static float weigh_centroids(const Route *route) {
    Favours f = route->favours;
    uint32_t best = 0;
    for (int32_t list = 0; list < f.lists; list++) {
        float longest = f.longest ? f.longest[list] : 1;
        float score = estimate_of(route->scores[list], f.up, f.down, longest);
        best = MAX(best, to_order(score + f.bonuses[list]) & -(route->lists->sizes[list] > 0));
    }
    return from_order(best);
}

INLINED void weigh_distances(Favours f, const float *scores, const float *spreads, float level,
                             float most_needed, float *restrict distances) {
    for (int32_t list = 0; list < f.lists; list++) {
        float away = (needed_in(f, list, spreads[list], level) - scores[list]) / spreads[list];
        bool left = (distances[list] != INFINITY) & (needed_at(f, 0, list, level) <= most_needed);
        distances[list] = left ? away : INFINITY;
    }
}

/* If a page already reaches `level`, the lists that cannot are dropped. */
static void measure_distances(Route *route, float level, bool reached) {
    const float *scores = route->scores, *spreads = route->lists->spreads;
    float *distances = route->distances, most_needed = reached ? HIGHEST_COSINE : INFINITY;
    Favours f = route->favours;
    if (!f.bonuses)
        for (int32_t list = 0, count = route->lists->count; list < count; list++) {
            float away = (level - scores[list]) / spreads[list];
            distances[list] = distances[list] != INFINITY ? away : INFINITY;
        }
    /* The same call twice, so that each is compiled for its own case. */
    else if (f.longest) weigh_distances(f, scores, spreads, level, most_needed, distances);
    else weigh_distances(f, scores, spreads, level, most_needed, distances);
}

/* A distance from `low` to `cut` within which the lists left hold about `rows` rows. */
static float distance_holding(const Route *route, int64_t rows, float low, float cut) {
    const int32_t *sizes = route->lists->sizes;
    for (int32_t i = 0; i < BISECTIONS && low < cut; i++) {
        float middle = (low + cut) / 2;
        int32_t within = 0;
        for (int32_t list = 0, count = route->lists->count; list < count; list++)
            within += sizes[list] & -(route->distances[list] <= middle);
        if (within < rows) low = middle;
        else cut = middle;
        if (within >= rows && within <= rows + rows / 2) break;
    }
    return cut;
}

/* Makes the nearest lists left, about `rows` rows in all, the next stretch. */
static void plan_stretch(Route *route, float level, bool reached, int64_t rows) {
    measure_distances(route, level, reached);
    int32_t count = route->lists->count, length = 0;
    float *distances = route->distances;
    f32x16 least = INFINITY, most = -INFINITY;
    for (int32_t first = 0; first < count; first += LANES) {
        f32x16 some = *(f32x16 *)(distances + first), left = some != INFINITY ? some : -INFINITY;
        least = MIN(least, some);
        most = MAX(most, left);
    }
    route->length = route->next = route->ahead_list = route->ahead_row = 0;
    float nearest = lowest_lane(least);
    if (nearest == INFINITY) return;
    float cut = distance_holding(route, rows, nearest, highest_lane(most));
    for (int32_t first = 0; first < count; first += LANES) {
        uint32_t near = bits_of(*(f32x16 *)(distances + first) <= cut);
        write_chosen(route->unsorted + length, LANE_NUMBERS + first, near);
        length += __builtin_popcount(near);
    }
    /* A counting sort is close enough, and far cheaper than a true one. */
    int32_t starts[BUCKETS + 1] = {0};
    float scale = (BUCKETS - 1) / MAX(cut - nearest, 1e-6f);
    for (int32_t i = 0; i < length; i++)
        starts[(int32_t)((distances[route->unsorted[i]] - nearest) * scale) + 1]++;
    for (int32_t bucket = 0; bucket < BUCKETS; bucket++) starts[bucket + 1] += starts[bucket];
    for (int32_t i = 0; i < length; i++) {
        int32_t list = route->unsorted[i];
        route->stretch[starts[(int32_t)((distances[list] - nearest) * scale)]++] = list;
        distances[list] = INFINITY;
    }
    route->length = length;
}

/* Returns the rest of the stretch to the lists that are left. */
static void abandon_stretch(Route *route) {
    for (; route->length > route->next; route->length--)
        route->distances[route->stretch[route->length - 1]] = 0;
}

/* The first place of each block of the stretch in turn, to fetch it before the scan gets there. */
INLINED int32_t place_ahead(Route *route) {
    int32_t list = route->stretch[route->ahead_list], row = route->ahead_row;
    bool last = row + BLOCK_ROWS >= route->lists->sizes[list];
    route->ahead_row = last ? 0 : row + BLOCK_ROWS;
    route->ahead_list += last & (route->ahead_list + 1 < route->length);
    return route->lists->starts[list] + row;
}
