/* Scanning one list: its rows become candidates if they could lead, or could make the page. */

#pragma once

#include "search.h"

/* The s.d. of rounding to a whole step. */
static const float ROUNDING_NOISE = 0.29f;

/* In one list, a cosine is estimated as base + step * a row's sum, and may be `doubt` higher. */
typedef struct {
    float base, step, doubt;
} Estimates;

INLINED Estimates estimates_in(const Search *s, int32_t list) {
    float gain = s->lists->gains[list], noise = s->tables.noise * s->lists->noises[list];
    return (Estimates){s->route.scores[list] + gain * s->tables.offset, gain * s->tables.step,
                       s->margin * (noise + s->lists->roundings[list] * ROUNDING_NOISE)};
}

INLINED uint16_t sum_for(Estimates e, float cosine) {
    return (uint16_t)MIN(MAX((cosine - e.base) / e.step, 0.0f), 65535.0f);
}

INLINED f32x16 cosines_in(Estimates e, Sums sums, int32_t half) {
    i32x16 wide = __builtin_convertvector(half ? sums.hi : sums.lo, i32x16);
    return e.base + e.step * __builtin_convertvector(wide, f32x16);
}

INLINED const uint8_t *block_at(const Lists *lists, int32_t place) {
    return lists->codes + (int64_t)((uint32_t)place / BLOCK_ROWS) * lists->block_bytes;
}

INLINED void fetch_ids(const Lists *lists, int32_t place) {
    __builtin_prefetch(lists->ids + place);
    __builtin_prefetch(lists->ids + place + LANES);
}

static inline void scan_list(Search *s, int32_t list) {
    const Lists *lists = s->lists;
    int32_t place = lists->starts[list], end = place + lists->sizes[list];
    Estimates e = estimates_in(s, list);
    /* What is worth keeping hangs from true scores: the best estimates are the lucky ones, so a
     * line drawn from them would sit too high. */
    uint16_t least = sum_for(e, MIN(s->to_lead, (float)bar(&s->page) - e.doubt));
    for (; place < end; place += BLOCK_ROWS) {
        const uint8_t *ahead = block_at(lists, place_ahead(&s->route));
        Sums sums = sum_block(&s->tables, block_at(lists, place), ahead);
        uint32_t passed = reaching(sums, least) & first_bits(end - place);
        if (!passed) continue;
        fetch_ids(lists, place);
        for (int32_t half = 0; half < 2; half++, passed >>= LANES) {
            f32x16 cosines = cosines_in(e, sums, half);
            keep(&s->found, passed & 0xFFFF, cosines, cosines + e.doubt, place + half * LANES);
        }
    }
}

/* A block's lengths and bonuses lie far from the last one's. */
INLINED void fetch_factors(const Scoring *scoring, int32_t place) {
    if (scoring->lengths) fetch(scoring->lengths->by_place + place, sizeof(float) * BLOCK_ROWS);
    for (int32_t t = 0; t < scoring->term_count; t++)
        fetch(scoring->terms[t]->by_place + place, sizeof(float) * BLOCK_ROWS);
}

/* Keeps those of the LANES rows from `place` that `passed`, and whose own scores pass too. */
INLINED void keep_weighed(Search *s, uint32_t passed, f32x16 cosines, float doubt, int32_t place,
                          float level) {
    const Scoring *scoring = s->scoring;
    f32x16 up = s->route.favours.up, down = s->route.favours.down, bonuses = 0, slack = 0;
    f32x16 lengths = scoring->lengths ? *(const f32x16 *)(scoring->lengths->by_place + place) : 1;
    for (int32_t t = 0; t < scoring->term_count; t++) {
        f32x16 terms = *(const f32x16 *)(scoring->terms[t]->by_place + place);
        f32x16 part = (float)scoring->weights[t] * terms;
        bonuses += part;
        slack += __builtin_elementwise_abs(part) * BONUS_ROUNDING;
    }
    f32x16 highest = cosines + doubt;
    f32x16 estimates = cosines * (cosines < 0 ? down : up) * lengths + bonuses;
    f32x16 hopes = highest * (highest < 0 ? down : up) * lengths + bonuses + slack;
    passed &= bits_of((estimates >= s->to_lead) | (hopes >= level));
    keep(&s->found, passed, estimates, hopes, place);
}

/* As `scan_list`, where each row has a length and a bonus of its own. */
static inline void scan_weighed_list(Search *s, int32_t list) {
    const Lists *lists = s->lists;
    int32_t place = lists->starts[list], end = place + lists->sizes[list];
    Estimates e = estimates_in(s, list);
    Favours f = s->route.favours;
    const float *lengths = s->scoring->lengths ? s->scoring->lengths->by_place : NULL;
    float level = (float)bar(&s->page), bonus = f.bonuses[list];
    float shortest = lengths ? f.shortest[list] : 1;
    for (; place < end; place += BLOCK_ROWS) {
        int32_t ahead = place_ahead(&s->route);
        float longest = lengths ? lengths[place] : 1;
        float for_page = cosine_for(level - bonus, f.up, f.down, shortest, longest);
        if (for_page > HIGHEST_COSINE) continue;
        fetch_factors(s->scoring, ahead);
        float to_lead = cosine_for(s->to_lead - bonus, f.up, f.down, shortest, longest);
        Sums sums = sum_block(&s->tables, block_at(lists, place), block_at(lists, ahead));
        uint32_t passed = reaching(sums, sum_for(e, MIN(to_lead, for_page - e.doubt)));
        if (!(passed &= first_bits(end - place))) continue;
        fetch_ids(lists, place);
        for (int32_t half = 0; half < 2; half++, passed >>= LANES) {
            f32x16 cosines = cosines_in(e, sums, half);
            keep_weighed(s, passed, cosines, e.doubt, place + half * LANES, level);
        }
    }
}
