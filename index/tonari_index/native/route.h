/* The order in which a query visits the lists.
 *
 * A list's distance is how far the page's lowest score lies above its centroid's score, in units
 * of the list's own spread: a wide list can hide a good row behind a poor centroid. The page
 * improves as the search goes, so lists are ordered a stretch at a time. Where the score is not
 * the cosine, each list has a level of its own: the cosine that its favoured rows would need. */

enum { BISECTIONS = 16, BUCKETS = 128, CENTROID_BYTES_AHEAD = 4096 };

typedef VECTOR(int8_t, 32) i8x32;
typedef VECTOR(int16_t, 32) i16x32;
typedef VECTOR(int32_t, 16) i32x16;
typedef VECTOR(int32_t, 32) i32x32;

typedef struct {
    const Lists *lists;
    float *scores;    /* each centroid's score */
    float *distances; /* infinite once a list is in a stretch */
    int32_t *unsorted, *stretch;
    Favours favours;  /* with no bonuses, where the score is the cosine */
    float contrast;   /* the s.d. of those scores: how much the lists tell this query */
    float centrality; /* the squared cosine with the centre, near 1 for a mean of many rows */
    int32_t length, next;
    int32_t ahead_place, ahead_row; /* the next block to fetch: in which list of the stretch, where */
} Route;

/* `rounded` needs room for `stride` values. Returns the best score. */
static float score_centroids(Route *route, const float *query, int32_t dim, int16_t *rounded) {
    const Lists *lists = route->lists;
    float largest = 1e-20f, total = 0, squares = 0, best = -INFINITY, base = dot(query, lists->centre, dim);
    for (int32_t j = 0; j < dim; j++) {
        largest = MAX(largest, fabsf(query[j]));
        total += fabsf(query[j]);
    }
    /* A value must fit 16 bits, and a sum of products 32. */
    float step = MAX(largest / INT16_MAX, total * INT8_MAX / (float)(INT32_MAX / 2));
    for (int32_t j = 0; j < lists->stride; j++)
        rounded[j] = j < dim ? (int16_t)__builtin_rintf(query[j] / step) : 0;
    const int8_t *centroid = lists->centroids;
    for (int32_t list = 0; list < lists->count; list += lists->parts, centroid += lists->stride) {
        i32x16 sums = 0;
        for (int32_t j = 0; j < lists->stride; j += 32) {
            __builtin_prefetch(centroid + j + CENTROID_BYTES_AHEAD);
            i32x32 products = __builtin_convertvector(*(const i16x32 *)(rounded + j), i32x32) *
                              __builtin_convertvector(*(const i8x32 *)(centroid + j), i32x32);
            sums += products.even + products.odd;
        }
        float score = (float)__builtin_reduce_add(sums) * step * lists->centroid_scales[list];
        /* Without a branch: with one part, both are the same place. */
        route->scores[list] = route->scores[list + lists->parts - 1] = base + score;
        squares += score * score;
        best = MAX(best, base + score);
    }
    for (int32_t list = 0, count = lists->count; list < count; list++)
        route->distances[list] = lists->sizes[list] ? 0 : INFINITY;
    route->contrast = sqrtf(squares / (float)(lists->count / lists->parts));
    route->centrality = base * base / (dot(lists->centre, lists->centre, dim) + 1e-20f);
    return best;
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

/* Makes the nearest lists left, about `rows` rows in all, the next stretch. If a page already
 * reaches `level`, the lists that cannot are dropped. */
static void plan_stretch(Route *route, float level, bool reached, int64_t rows) {
    int32_t count = route->lists->count;
    const int32_t *sizes = route->lists->sizes;
    const float *scores = route->scores, *spreads = route->lists->spreads;
    float *distances = route->distances;
    float most_needed = reached ? HIGHEST_COSINE : INFINITY;
    Favours f = route->favours;
    if (!f.bonuses)
        for (int32_t list = 0; list < count; list++) {
            float away = (level - scores[list]) / spreads[list];
            distances[list] = distances[list] != INFINITY ? away : INFINITY;
        }
    /* The same call twice, so that each is compiled for its own case. */
    else if (f.longest) weigh_distances(f, scores, spreads, level, most_needed, distances);
    else weigh_distances(f, scores, spreads, level, most_needed, distances);
    /* The extremes are taken as integers, which the compiler will do many at a time. */
    uint32_t least = UINT32_MAX, most = 0;
    for (int32_t list = 0; list < count; list++) {
        uint32_t order = to_order(distances[list]);
        least = MIN(least, order);
        most = MAX(most, order & -(distances[list] != INFINITY));
    }
    route->length = route->next = route->ahead_place = route->ahead_row = 0;
    if (least > most) return;
    float nearest = from_order(least), cut = from_order(most);
    float low = nearest;
    for (int32_t i = 0; i < BISECTIONS && low < cut; i++) {
        float middle = (low + cut) / 2;
        int32_t within = 0;
        for (int32_t list = 0; list < count; list++)
            within += sizes[list] & -(distances[list] <= middle);
        if (within < rows) low = middle;
        else cut = middle;
        if (within >= rows && within <= rows + rows / 2) break;
    }
    int32_t length = 0;
    for (int32_t first = 0; first < count; first += 32) {
        uint32_t near = 0;
        for (int32_t i = 0; i < MIN(count - first, 32); i++)
            near |= (uint32_t)(distances[first + i] <= cut) << i;
        for (; near; near &= near - 1) route->unsorted[length++] = first + __builtin_ctz(near);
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

/* The blocks of the stretch in turn, for fetching them before the scan gets there. */
static inline const uint8_t *block_ahead(Route *route, int32_t bytes) {
    int32_t list = route->stretch[route->ahead_place], row = route->ahead_row;
    route->ahead_row += BLOCK_ROWS;
    if (route->ahead_row >= route->lists->sizes[list]) {
        route->ahead_row = 0;
        route->ahead_place += route->ahead_place + 1 < route->length;
    }
    return route->lists->codes[list] + (int64_t)(row / BLOCK_ROWS) * bytes;
}
