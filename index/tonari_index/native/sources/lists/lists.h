/* The state of one search of the lists, and the steps that its parts offer one another.
 *
 * With several probes, each has every list once, and all of those are searched as one index.
 * A list is the first segment's blocks, and then a run of rows in each later one that has codes.
 * Only the first segment's rows count towards how far the search has come. */

#pragma once

#include "../../search.h"

/* Entries have six bits, so that four can be added before a byte overflows. That rounding adds
 * about 1% to the codes' own error. */
enum { CODE_VALUES = 16, HIGHEST_ENTRY = 63 };

/* A row's estimate is its centroid's score + offset + step * (the sum of its table entries). */
typedef struct {
    uint8_t *bytes;
    int32_t block_bytes;
    float offset, step;
    float noise;         /* the s.d. of an estimate's error, for a usual row far from the probe */
    float rounding;      /* and that of the entries' own rounding */
    float concentration; /* 1 over the number of subspaces that the probe really uses */
    float dropped;       /* the square of what the projection leaves out of the probe */
} Tables;

/* What the lengths and the terms do for each list's rows. The arrays are [RANKS][list]. */
typedef struct {
    const float *bonuses;            /* rounded up; NULL where the score is the cosine */
    const float *shortest, *longest; /* or NULL */
    float up, down;
    float radius;                    /* the probe's, under a distance; or else 0 */
    float deviation;                 /* the s.d. of a row's cosine, in a list whose spread is 1 */
    int32_t lists;
} ListBounds;

/* A probe, as the lists see it. */
typedef struct {
    const float *vector; /* in the lists' dimensions */
    Tables tables;
    ListBounds bounds;
    float *scores;       /* each centroid's score */
    float *distances;    /* infinite once a list is in a stretch */
    float best;          /* of those scores */
    float contrast;      /* the s.d. of those scores: how much the lists tell this probe */
    float centrality;    /* the squared cosine with the centre, near 1 for a mean of many rows */
} ListProbe;

/* One probe's visit to one list. */
typedef struct {
    int32_t list;
    int16_t probe;
    int16_t bucket; /* for sorting */
} Visit;

/* The next stretch of visits, nearest first. */
typedef struct {
    Visit *visits, *unsorted;
    int32_t *near;
    int32_t length, next;
    int32_t ahead_visit, ahead_row; /* the next block to prefetch */
    float planned_for;              /* the page's lowest score, when they were put in order */
    float at_centroid;              /* what stands in for that until the page is full */
} Route;

/* The rows whose estimates could matter, in the order that they were found, and the best of them.
 * They are kept and chosen LANES at a time, so each array has room for LANES more than it holds. */
typedef struct {
    float *estimates;
    float *upper_bounds; /* how high the true score may be; SETTLED once known, or of no use */
    int32_t *positions;  /* of those that are not yet judged: the place, or LATER plus that */
    int32_t *leaders;    /* the eligible candidates with the best estimates */
    float *leading;      /* their estimates */
    int32_t *chosen;     /* for whichever step is running */
    float *ranked;       /* likewise */
    float *repeats;      /* the estimates of rows that a second list gave again */
    int32_t count, room, leader_count, repeat_count;
} Candidates;

#define SETTLED (-INFINITY)
enum { LATER = INT32_MIN };

/* How far a search had come by the end of a visit. */
typedef struct {
    int64_t covered;
    int32_t found;
} Milestone;

/* One favoured label, in one layer of a segment's labels. */
typedef struct {
    const Labels *top, *layer;
    int32_t label, term, segment;
    float weight;
} Holding;

typedef struct {
    const Holding *first, *end;
} Holdings;

/* A holding's places in one list, and the number of that list's next run, or 0. */
typedef struct {
    int32_t next, holding, start, end;
} FavouredRun;

typedef struct {
    Holdings holdings;
    FavouredRun *runs;
    int32_t *first_runs; /* [segment][list]; NULL unless some place has a favoured label */
    float slack;         /* what float32 may lose of a place's sum */
    /* If the list that is being read has any: the labels' sum at each place from `first` on. */
    bool are_any;
    float *bonuses;
    int32_t first, room;
} FavouredPlaces;

typedef struct {
    Search *search;
    const Lists *lists;
    StopRule rule;
    Budget budget;
    ListProbe *probes;
    int32_t probe_count;
    Route route;
    Candidates found;
    FavouredPlaces favoured;
    uint16_t *fetched;        /* by place: the sums that FAISS gave, or else 0 */
    double last_fetch_cost;
    const uint32_t *swept;    /* by block: a bit for each entry that a sweep estimates */
    Milestone *milestones;
    int32_t visited, halfway; /* how many milestones there are, and which is in the middle */
    int32_t max_leaders, judged;
    uint64_t *is_visited;     /* by list */
    uint64_t *is_met;         /* by row, where one probe may meet a row twice */
    int64_t covered;          /* the rows of those lists, each counted once */
    int64_t scanned, rescored, max_found, next_check;
    float to_lead;            /* the estimate that makes a leader */
    float guess;              /* where the page seems to end, while true scores are deferred */
    float ease;               /* what the terms add to the rule's tolerance */
    bool by_cosine;           /* an estimate is a cosine alone */
    bool defers, guessed_too_high;
    bool gives_way, sampled, needs_strays;
} ListSearch;

/* Returns the page's lowest score so far, or a guess at that. */
INLINED float kth_score(const ListSearch *s) {
    return MAX((float)s->search->collector.kth_score, s->guess);
}

INLINED bool is_later(const ListSearch *s, int32_t position) {
    return position >= s->search->segment->vectors->rows;
}

/* Returns the candidate's row in the snapshot. */
INLINED int32_t row_of(const ListSearch *s, int32_t candidate) {
    int32_t position = s->found.positions[candidate];
    if (!is_later(s, position)) return position;
    const Snapshot *snapshot = s->search->snapshot;
    const Segment *segment = snapshot->segments[segment_number(snapshot, position)];
    return segment->rows[position - segment->first];
}

/* A later segment's dead rows never become candidates. */
INLINED bool may_return(const ListSearch *s, int32_t candidate) {
    const Search *search = s->search;
    bool in_later = is_later(s, s->found.positions[candidate]);
    return is_eligible(in_later ? &search->passing : &search->eligible, row_of(s, candidate));
}

/* Returns the cosine that a row needs to add `gap` to its bonus, if its length is within these. */
INLINED float cosine_for(float gap, ListBounds b, float shortest, float longest) {
    if (!b.radius) return gap / (gap < 0 ? b.down * shortest : b.up * longest);
    /* Of the rows near enough, those at the widest angle lie where a tangent meets their ball. */
    float tangent = b.radius * b.radius + gap * (1 / b.down);
    float length = sqrtf(MAX(tangent, 0.0f));
    length = MAX(length, shortest), length = MIN(length, longest);
    return (tangent + length * length) / (2 * b.radius * length);
}

/* Under a distance, this is the similarity of a row, or of LANES, with this cosine and length. */
#define NEARNESS_AT(b, cosine, length) \
    (((length) * (2 * (b).radius * (cosine) - (length)) - (b).radius * (b).radius) * (b).down)

/* This share of the sum of its terms' sizes is more than float32 can lose of a bonus. */
static const float BONUS_ROUNDING = 1e-6f;
/* And this share of the squares in a distance is about what it loses of that. */
static const float DISTANCE_ROUNDING = 2e-7f;

/* route.c */
void begin_route(ListSearch *s, Probe *probes);
/* Plans the next stretch. Returns false if no list is left that could add to the page. */
bool next_stretch(ListSearch *s);
/* Does the same for a short stretch, as if no row had more than the usual bonus of its list. */
bool unfavoured_stretch(ListSearch *s);
/* Gives the rest of the stretch back to the lists that are left. */
void abandon_stretch(ListSearch *s);
/* Returns the cosine at which a plain list would be as likely as this one to score `level`. */
float needed_cosine(const ListSearch *s, Visit visit, float level);
float distance(const ListSearch *s, Visit visit, float level);

INLINED float rounded_up(float bonus) { return bonus + fabsf(bonus) * BONUS_ROUNDING; }

/* terms/bonuses.c */
/* Returns what the terms add, [RANKS][list]. */
const float *bonuses_at_ranks(ListSearch *s);
/* The builder measures boosts by numbers. Under dates and labels, how strict a search must be
 * also depends on what they do to its leaders. */
bool adapts_strictness(const Search *s);
float least_strictness(const Search *s);
float strictness_for_leaders(ListSearch *s);

/* terms/favoured.c */
/* Offers the collector every row in the lists that has a favoured label. */
void score_favoured(Search *s);
void link_favoured(ListSearch *s);
/* Adds what the term's labels do at each list's ranks. */
void bound_labels(ListSearch *s, int32_t t, float *bonuses);
/* Asks for what the next visit, and the one after, will read. */
void prefetch_favoured(const ListSearch *s, int32_t list, int32_t later);
/* Works out what the labels add in one segment's part of a list, which has those places. */
void weigh_places(ListSearch *s, int32_t segment, int32_t list, int32_t start, int32_t end);

/* tables.c */
/* `centre` is the centroids', in the lists' dimensions. */
Tables make_tables(Search *s, const float *vector, const float *centre);

/* visit.c */
void prefetch_stretch(ListSearch *s);
/* Makes the next visit. A row becomes a candidate if it could lead, or could make the page. */
void visit_list(ListSearch *s);
/* What one code says of a row's score, and how much too low that may be. */
typedef struct {
    float score, doubt;
} Estimate;
/* Estimates the list's entry at that place, for the first probe. It needs room for a candidate. */
Estimate estimate_entry(ListSearch *s, int32_t list, int32_t place);

/* twins.c */
/* Leaves those of the candidates that could still make the page, by both of their codes. */
int32_t sieve_by_twins(ListSearch *s, int32_t *candidates, int32_t count);

/* candidates.c */
void make_room(ListSearch *s, int32_t more);
/* Gives the candidates that are not yet judged their positions, and drops any row's second. */
void identify_candidates(ListSearch *s);
/* Makes every stray a candidate that nothing but its true score can rule out. */
void add_strays(ListSearch *s);
int32_t count_at_least(const float *values, int32_t count, float line);
/* Lists which of the values from `first` to `end` are at least `line`, and returns how many. */
int32_t list_at_least(const float *values, int32_t first, int32_t end, float line, int32_t *listed);
/* Returns a line that the best `wanted` of the values reach. No others do, but those that tie. */
float line_of_best(const float *values, int32_t count, int32_t wanted);
/* Leaves the best `wanted` leaders. Returns the estimate that a new one needs. */
float trim_leaders(Candidates *c, int32_t wanted);

/* sweep.c */
void sweep(ListSearch *s);

/* rescore.c */
/* Offers the collector those of `count` chosen candidates whose rank is at least `line`. Returns
 * how many others are left chosen. `doubtful` says that most will fall short. */
int32_t rescore(ListSearch *s, int32_t count, float line, bool doubtful);
void choose_leaders(ListSearch *s);
/* Returns false, before the work is done, if the candidates are too many for the budget. */
bool rescore_hopeful(ListSearch *s);

/* guess.c */
bool can_defer(const Search *s);
void defer(ListSearch *s);
void guess_page(ListSearch *s);
/* If the page ended below the guess, does as `rescore_hopeful` for the rest of the candidates. */
bool rescore_below_guess(ListSearch *s);

/* stop.c */
StopRule stricter(StopRule rule, double times);
void read_features(ListSearch *s, float *features);
void read_next_list(const ListSearch *s, float *features);
bool is_too_early(const float *features);
/* Returns the log of how many times too many misses the rule expects. */
float excess_misses(const ListSearch *s, const float *features);
bool may_stop(ListSearch *s, const float *features);
/* Estimates how many rows score above every eligible one, from an even sample. */
int64_t sampled_depth(Search *s);
bool is_too_deep(ListSearch *s);
