/* The vectors that a live index was given since its files were written. */

#include "../plans.h"
#include "sieve.h"
#include "sketches.h"

enum {
    CHUNK = 64,
    /* Fewer cost less to read than the query does to project. */
    MIN_SKETCHED = 512,
};

/* The lowest cosine at which any slot could score `line`. */
static float cosine_needed(const Changes *changes, const Scoring *scoring, double line) {
    if (!scoring) return (float)MAX(line, -1.0);
    return line > 0 ? (float)MIN(line / (scoring->up * changes->longest), 2.0) : -1;
}

static void offer_slots(const Changes *changes, const Question *q, const Sieve *sieve,
                        int32_t *chunk, int32_t count, Best *best) {
    float cosines[CHUNK + BLOCK_ROWS];
    count = sieve_rows(sieve, q->scoring, bar(best), count, chunk);
    score_rows(changes->slots, q->vector, chunk, count, cosines);
    for (int32_t i = 0; i < count; i++) {
        int32_t slot = chunk[i], row = changes->slot_rows[slot];
        double score = score_of(q->scoring, slot, cosines[i]);
        if (score >= bar(best) && changes->slots->norms[slot] && is_eligible(&q->eligible, row))
            offer(best, entry(score, row));
    }
}

int32_t add_changed(const Changes *changes, const Question *q, bool exactly, int32_t length,
                    int32_t *rows, double *scores) {
    const Vectors *slots = changes->slots;
    Best best = {malloc(sizeof(Entry) * (size_t)q->topn + sieve_room(slots->dim)), 0, q->topn};
    if (!best.heap) return OUT_OF_MEMORY;
    for (int32_t i = 0; i < length; i++) offer(&best, entry(scores[i], rows[i]));
    Sieve sieve = make_sieve(slots, q->vector, best.heap + q->topn);
    const Sketches *sketches = exactly || slots->rows < MIN_SKETCHED ? NULL : changes->sketches;
    uint8_t room[MAX_SIGNS / SIGNS_PER_CODE * CODE_VALUES];
    Tables tables = sketches ? sign_tables(sketches, q->vector, slots->dim, room) : (Tables){0};
    float needed = cosine_needed(changes, q->scoring, bar(&best));
    int32_t chunk[CHUNK + BLOCK_ROWS], count = 0;
    for (int32_t first = 0; first < slots->rows; first += BLOCK_ROWS) {
        uint32_t left;
        memcpy(&left, changes->current + first / 8, sizeof left);
        left &= first_bits(slots->rows - first);
        if (sketches) left &= may_reach(sketches, &tables, first, needed);
        for (; left; left &= left - 1) {
            int32_t slot = chunk[count] = first + __builtin_ctz(left);
            count += !q->eligible.bitmap || holds(q->eligible.bitmap, changes->slot_rows[slot]);
        }
        if (count < CHUNK && first + BLOCK_ROWS < slots->rows) continue;
        offer_slots(changes, q, &sieve, chunk, count, &best);
        count = 0, needed = cosine_needed(changes, q->scoring, bar(&best));
    }
    length = write_page(&best, q->topn, rows, scores);
    free(best.heap);
    return length;
}
